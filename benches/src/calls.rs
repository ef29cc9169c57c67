//! Calls from the host into a confined domain.

use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

use crate::domain::{CalleeAsyncClient, CalleeClient, launch};
use crate::{Subject, repeat, time};

pub fn round_trips(keys: &str) -> Result<impl FnMut() -> Result<()> + Send + use<>> {
    let monitor = launch("", keys)?;
    let client: CalleeClient = monitor.client("callee")?;
    Ok(move || {
        let _running = &monitor;
        ensure!(client.next(black_box(1))? == 2);
        Ok(())
    })
}

pub fn hot() -> Result<Subject> {
    repeat(round_trips("")?)
}

pub fn busy() -> Result<Subject> {
    crowded(|| round_trips(""))
}

pub fn from_tokio() -> Result<Subject> {
    let monitor = launch("", "")?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    Ok(Box::new(move |count| {
        let client: CalleeAsyncClient = monitor.client("callee")?;
        runtime.block_on(async {
            let start = Instant::now();
            for _ in 0..count {
                ensure!(client.next(black_box(1)).await? == 2);
            }
            Ok(start.elapsed())
        })
    }))
}

pub fn bulk() -> Result<Subject> {
    let monitor = launch("regions.heap.size = '4MiB'", "")?;
    let client: CalleeClient = monitor.client("callee")?;
    let block = monitor.region("heap")?.alloc_copy(&vec![0xff; 1 << 20])?;
    repeat(move || {
        let _running = &monitor;
        ensure!(client.last(block.clone())? == Some(u64::MAX));
        Ok(())
    })
}

/// A request that the monitor itself answers.
pub fn request() -> Result<Subject> {
    let monitor = launch("", "")?;
    repeat(move || {
        ensure!(monitor.region("none").is_err());
        Ok(())
    })
}

/// As if every call took as long as the one at that percentile, reading the clock included.
pub fn percentile(rank: usize) -> Result<Subject> {
    let mut call = round_trips("")?;
    Ok(Box::new(move |count| {
        let times = (0..count).map(|_| time(1, &mut call));
        let mut times = times.collect::<Result<Vec<_>>>()?;
        let at = times.len() * rank / 100;
        Ok(times.select_nth_unstable(at).1.mul_f64(count as f64))
    }))
}

pub fn after_idling(set_up: fn() -> Result<Subject>) -> Result<Subject> {
    let mut subject = set_up()?;
    Ok(Box::new(move |count| {
        let late = |_| {
            thread::sleep(Duration::from_millis(1));
            subject(1)
        };
        (0..count).map(late).sum()
    }))
}

pub fn on_one_core(set_up: fn() -> Result<Subject>) -> Result<Subject> {
    // Whatever is started meanwhile inherits the core.
    let mut subject = pinned(set_up)?;
    Ok(Box::new(move |count| pinned(|| subject(count))))
}

fn pinned<T>(act: impl FnOnce() -> Result<T>) -> Result<T> {
    let (this, mut one) = (Pid::from_raw(0), CpuSet::new());
    let all = sched_getaffinity(this)?;
    let first = (0..CpuSet::count()).find(|cpu| all.is_set(*cpu) == Ok(true));
    one.set(first.unwrap_or(0))?;
    sched_setaffinity(this, &one)?;
    let result = act();
    sched_setaffinity(this, &all)?;
    result
}

/// Eight pairs at once, beside a busy thread for each core. One operation is a round trip on each.
pub fn crowded<F>(pair: impl Fn() -> Result<F>) -> Result<Subject>
where
    F: FnMut() -> Result<()> + Send + 'static,
{
    let mut pairs = (0..8).map(|_| pair()).collect::<Result<Vec<F>>>()?;
    let cores = thread::available_parallelism()?.get();
    Ok(Box::new(move |count| {
        let busy = AtomicBool::new(true);
        thread::scope(|scope| {
            for _ in 0..cores {
                scope.spawn(|| while black_box(&busy).load(Ordering::Relaxed) {});
            }
            let start = Instant::now();
            let callers = pairs
                .iter_mut()
                .map(|pair| scope.spawn(move || time(count, pair)));
            let results = Vec::from_iter(Vec::from_iter(callers).into_iter().map(|it| it.join()));
            let elapsed = start.elapsed();
            busy.store(false, Ordering::Relaxed);
            for result in results {
                result.map_err(|_| anyhow!("a caller panicked"))??;
            }
            Ok(elapsed)
        })
    }))
}
