//! Restores, calls into confined domains, the labelled heap and tiles, each beside a floor or a peer.
//!
//! The floors pass a word between two threads, by spinning or through a shared futex, with no
//! message and no confinement.

#![expect(
    clippy::unwrap_used,
    reason = "a benchmark that cannot run has nothing to report"
)]

use std::hint::{black_box, spin_loop};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use criterion::{Bencher, Criterion};
use difc_guest::{Buffer, Right, Tile};
use difc_guest_sys::sys::futex;
use difc_guest_sys::sys::pages::Pages;
use difc_monitor::{Application, Monitor};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::{ForkResult, Pid};

#[difc_guest::service]
trait Callee {
    fn next(&mut self, number: u64) -> u64;
    fn measure(&mut self, buffer: Buffer) -> usize;
}

impl Callee for () {
    fn next(&mut self, number: u64) -> u64 {
        number + 1
    }

    fn measure(&mut self, buffer: Buffer) -> usize {
        buffer.len()
    }
}

const POLICY: &str = "
    version = 1
    host.calls = ['callee']
    regions.heap.size = '64MiB'
    domains.callee = { exec = 'self', syscalls.base = 'compute', entries = { next = {}, measure = {} } }
";

fn launch() -> (Monitor, CalleeClient) {
    let application = Application::parse(POLICY, "/", &Default::default()).unwrap();
    let monitor = Monitor::start(&application).unwrap();
    let client: CalleeClient = monitor.client("callee").unwrap();
    client.next(0).unwrap();
    (monitor, client)
}

/// A thread that hands a word back whenever it is handed it.
struct Floor {
    turn: Arc<AtomicU64>,
    sleeps: bool,
    peer: Option<JoinHandle<()>>,
}

impl Floor {
    const OURS: u64 = 0;
    const THEIRS: u64 = 1;
    const OVER: u64 = 2;

    fn new(sleeps: bool) -> Self {
        let turn = Arc::new(AtomicU64::new(Self::OURS));
        let shared = Arc::clone(&turn);
        let peer = thread::spawn(move || {
            while Self::outlast(&shared, Self::OURS, sleeps) != Self::OVER {
                Self::pass(&shared, Self::OURS, sleeps);
            }
        });
        Self {
            turn,
            sleeps,
            peer: Some(peer),
        }
    }

    fn pass(turn: &AtomicU64, value: u64, sleeps: bool) {
        turn.store(value, Ordering::Release);
        if sleeps {
            futex::wake(turn, 1);
        }
    }

    fn outlast(turn: &AtomicU64, value: u64, sleeps: bool) -> u64 {
        loop {
            match turn.load(Ordering::Acquire) {
                seen if seen != value => return seen,
                _ if sleeps => futex::wait(turn, value, None),
                _ => spin_loop(),
            }
        }
    }

    fn round_trip(&self) -> u64 {
        Self::pass(&self.turn, Self::THEIRS, self.sleeps);
        Self::outlast(&self.turn, Self::THEIRS, self.sleeps)
    }
}

impl Drop for Floor {
    fn drop(&mut self) {
        Self::pass(&self.turn, Self::OVER, self.sleeps);
        self.peer.take().map(JoinHandle::join);
    }
}

fn hot(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("hot");
    let (monitor, client) = launch();
    group.bench_function("call", |bench| {
        bench.iter(|| client.next(black_box(1)).unwrap())
    });
    let block = monitor.region("heap").unwrap().alloc(1 << 20).unwrap();
    group.bench_function("call with 1 MiB", |bench| {
        bench.iter(|| client.measure(block.clone()).unwrap())
    });

    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    let client: CalleeAsyncClient = monitor.client("callee").unwrap();
    let calls = async |count: u64| {
        let start = Instant::now();
        for _ in 0..count {
            client.next(black_box(1)).await.unwrap();
        }
        start.elapsed()
    };
    group.bench_function("async call", |bench| {
        bench.iter_custom(|count| runtime.block_on(calls(count)))
    });
    let floor = Floor::new(false);
    group.bench_function("spin floor", |bench| bench.iter(|| floor.round_trip()));
}

fn one_core(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("one core");
    let (this, mut one) = (Pid::from_raw(0), CpuSet::new());
    let all = sched_getaffinity(this).unwrap();
    one.set(nix::sched::sched_getcpu().unwrap()).unwrap();
    // Whatever is started from here on inherits it.
    sched_setaffinity(this, &one).unwrap();
    let ((_monitor, client), floor) = (launch(), Floor::new(true));
    group.bench_function("call", |bench| {
        bench.iter(|| client.next(black_box(1)).unwrap())
    });
    group.bench_function("futex floor", |bench| bench.iter(|| floor.round_trip()));
    sched_setaffinity(this, &all).unwrap();
}

/// Times round trips on all of `pairs` at once, beside a busy thread for each core.
fn crowded<T: Sync>(bench: &mut Bencher<'_>, pairs: &[T], round_trip: fn(&T) -> u64) {
    let busy = AtomicBool::new(true);
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().unwrap().get() {
            scope.spawn(|| while black_box(&busy).load(Ordering::Relaxed) {});
        }
        bench.iter_custom(|count| {
            let start = Instant::now();
            thread::scope(|scope| {
                for pair in pairs {
                    scope.spawn(move || (0..count).map(|_| round_trip(pair)).max());
                }
            });
            start.elapsed()
        });
        busy.store(false, Ordering::Relaxed);
    });
}

fn busy(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("busy");
    group.sample_size(10);
    let (ours, floors) = ([(); 8].map(|()| launch()), [true; 8].map(Floor::new));
    group.bench_function("8 calls", |bench| {
        crowded(bench, &ours, |(_, client)| client.next(1).unwrap())
    });
    group.bench_function("8 futex floors", |bench| {
        crowded(bench, &floors, Floor::round_trip)
    });
}

/// Replaces the oldest of 256 live blocks with one of 16 bytes to 2 KiB, the small ones most often.
fn churn<T>(bench: &mut Bencher<'_>, alloc: impl Fn(usize) -> T) {
    let (mut live, mut step) = (Vec::from_iter((0..256).map(|_| alloc(16))), 0_usize);
    bench.iter(|| {
        step += 1;
        let random = step.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40;
        live[step % 256] = black_box(alloc(16 + random % (16 << ((random >> 16) % 8))));
    });
}

fn heap(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("heap");
    let (monitor, _) = launch();
    let region = monitor.region("heap").unwrap();
    group.bench_function("labelled", |bench| {
        churn(bench, |len| region.alloc(len).unwrap())
    });
    group.bench_function("malloc", |bench| churn(bench, Vec::<u8>::with_capacity));
}

/// Sustained calls that each get a clean instance, beside a fork of this small process.
fn restore(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("restore");
    group.bench_function("fork and wait", |bench| {
        bench.iter(|| {
            // SAFETY: the child only exits.
            #[expect(unsafe_code, reason = "the peer is the bare system call")]
            match unsafe { nix::unistd::fork() }.unwrap() {
                ForkResult::Child => difc_guest_sys::sys::template::exit(0),
                ForkResult::Parent { child } => nix::sys::wait::waitpid(child, None).unwrap(),
            }
        })
    });
    for (name, keys) in [
        ("checkpoint", "checkpoint = true"),
        (
            "checkpoint, compute",
            "checkpoint = true\nsyscalls = 'compute'",
        ),
        ("warm pool", ""),
    ] {
        let policy = format!(
            "version = 1\nhost.calls = ['callee']\n[domains.callee]\nexec = 'self'\nrecycle = 'call'
            instances = 4\nstdout = 'null'\nstderr = 'null'\nentries.next = {{}}\n{keys}"
        );
        group.bench_function(name, |bench| {
            let application = Application::parse(&policy, "/", &Default::default()).unwrap();
            let monitor = Monitor::start(&application).unwrap();
            let client: CalleeClient = monitor.client("callee").unwrap();
            // Uses up the instances that the pool started with.
            (0..16).for_each(|_| _ = client.next(0).unwrap());
            bench.iter(|| client.next(black_box(1)).unwrap())
        });
    }
}

/// Unlocks a tile, stores a byte and locks it again.
fn tiles(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("tile");
    let mut blocks = Vec::from_iter((0..64).map(|_| Tile::new("", 1).unwrap().alloc(1).unwrap()));
    for (name, count) in [("one", 1), ("64 in turn", 64)] {
        let mut turns = (0..count).cycle();
        group.bench_function(name, |bench| {
            bench.iter(|| {
                blocks[turns.next().unwrap()]
                    .write(|it| it[0] = black_box(1))
                    .unwrap()
            })
        });
    }
    let pages = Pages::new(1).unwrap();
    group.bench_function("mprotect", |bench| {
        bench.iter(|| {
            pages.protect(Right::ReadWrite, None).unwrap();
            // SAFETY: the page is writable.
            #[expect(unsafe_code, reason = "the peer is the bare system call")]
            unsafe {
                pages.as_ptr().write_volatile(1);
            }
            pages.protect(Right::None, None).unwrap();
        })
    });
}

fn main() {
    difc_guest::dispatch([("callee", || difc_guest::serve(CalleeServer(())))]);
    let criterion = Criterion::default().warm_up_time(Duration::from_secs(1));
    let mut criterion = criterion
        .measurement_time(Duration::from_secs(3))
        .configure_from_args();
    for group in [restore, hot, one_core, busy, heap, tiles] {
        group(&mut criterion);
    }
}
