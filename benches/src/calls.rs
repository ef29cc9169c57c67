//! Calls from the host into a confined domain.

use std::hint::black_box;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;

use crate::domain::{CalleeAsyncClient, CalleeClient, launch};
use crate::processes::Forked;
use crate::{Subject, latency, repeat, time};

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
    let (monitor, runtime) = (launch("", "")?, runtime()?);
    let client: CalleeAsyncClient = monitor.client("callee")?;
    Ok(Box::new(move |count| {
        let (_running, client) = (&monitor, client.clone());
        runtime.block_on(in_flight(count, move || {
            let client = client.clone();
            async move { Ok(client.next(black_box(1)).await?) }
        }))
    }))
}

pub fn runtime() -> Result<Runtime> {
    Ok(Builder::new_current_thread().enable_all().build()?)
}

/// Makes `count` calls from 64 tasks, each of which waits for its answer before it makes the next.
pub async fn in_flight<F>(
    count: u64,
    call: impl Fn() -> F + Clone + Send + 'static,
) -> Result<Duration>
where
    F: Future<Output = Result<u64>> + Send,
{
    const TASKS: u64 = 64;
    let (each, start) = (count.div_ceil(TASKS), Instant::now());
    let task = |_| {
        let call = call.clone();
        async move {
            let mut times = Vec::new();
            for _ in 0..each {
                let start = latency::is_recording().then(Instant::now);
                ensure!(call().await? == 2);
                times.extend(start.map(|start| start.elapsed()));
            }
            latency::record(&times);
            Ok(())
        }
    };
    let results = JoinSet::from_iter((0..TASKS).map(task)).join_all().await;
    let elapsed = start.elapsed();
    results.into_iter().collect::<Result<()>>()?;
    Ok(elapsed.mul_f64(count as f64 / (each * TASKS) as f64))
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

/// Eight pairs at once, beside a busy process for each core. One operation is a round trip on each.
pub fn crowded<F>(pair: impl Fn() -> Result<F>) -> Result<Subject>
where
    F: FnMut() -> Result<()> + Send + 'static,
{
    let mut pairs = (0..8).map(|_| pair()).collect::<Result<Vec<F>>>()?;
    let cores = thread::available_parallelism()?.get();
    Ok(Box::new(move |count| {
        // They last for one turn, so their CPU time is not counted as the calls'.
        let spinner = |_| {
            Forked::new(|| {
                loop {
                    black_box(())
                }
            })
        };
        let _busy = (0..cores).map(spinner).collect::<Result<Vec<_>>>()?;
        thread::scope(|scope| {
            let start = Instant::now();
            let callers = pairs
                .iter_mut()
                .map(|pair| scope.spawn(move || time(count, pair)));
            let results = Vec::from_iter(Vec::from_iter(callers).into_iter().map(|it| it.join()));
            let elapsed = start.elapsed();

            for result in results {
                result.map_err(|_| anyhow!("a caller panicked"))??;
            }
            Ok(elapsed)
        })
    }))
}
