//! What each poll of a request's future costs its thread.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use axum::extract::Request;
use axum::middleware::Next;
use axum::response::Response;
use nix::sys::resource::{UsageWho, getrusage};
use nix::time::ClockId;

static POLLS: AtomicU64 = AtomicU64::new(0);
/// Those that took over 1 ms of processor time, and the most that one took, in microseconds.
static COSTLY: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];
/// Those in which the thread slept, for any lock of the process or the kernel, and the longest of them.
static SLEPT: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];

fn sample() -> (Duration, i64) {
    let cpu = ClockId::CLOCK_THREAD_CPUTIME_ID
        .now()
        .map_or(Duration::ZERO, Duration::from);
    (
        cpu,
        getrusage(UsageWho::RUSAGE_THREAD).map_or(0, |usage| usage.voluntary_context_switches()),
    )
}

pub async fn watch(request: Request, next: Next) -> Response {
    let mut future = pin!(next.run(request));
    let micros = |time: Duration| time.as_micros().try_into().unwrap_or(u64::MAX);
    poll_fn(|context| {
        let (start, before) = (Instant::now(), sample());
        let (poll, after) = (future.as_mut().poll(context), sample());
        let cpu = micros(after.0 - before.0);
        POLLS.fetch_add(1, Relaxed);
        COSTLY[0].fetch_add((cpu > 1000).into(), Relaxed);
        COSTLY[1].fetch_max(cpu, Relaxed);
        if after.1 > before.1 {
            SLEPT[0].fetch_add(1, Relaxed);
            SLEPT[1].fetch_max(micros(start.elapsed()), Relaxed);
        }
        poll
    })
    .await
}

pub fn reset() {
    COSTLY
        .iter()
        .chain(&SLEPT)
        .chain([&POLLS])
        .for_each(|count| count.store(0, Relaxed));
}

pub fn summary() -> String {
    let [polls, costly, most, slept, longest] =
        [&POLLS, &COSTLY[0], &COSTLY[1], &SLEPT[0], &SLEPT[1]].map(|count| count.load(Relaxed));
    format!(
        "of {polls} polls, {costly} took over 1 ms of CPU (at most {most} µs), and {slept} slept (at most {longest} µs)"
    )
}
