//! The time of each single operation, taken in a turn of its own because reading the clock costs.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};

static IS_RECORDING: AtomicBool = AtomicBool::new(false);
static TIMES: Mutex<Vec<Duration>> = Mutex::new(Vec::new());

pub(crate) fn is_recording() -> bool {
    IS_RECORDING.load(Ordering::Relaxed)
}

pub(crate) fn record(times: &[Duration]) {
    let mut all = TIMES.lock().unwrap_or_else(PoisonError::into_inner);
    all.extend(times);
}

/// The 99th percentile of the operations that `turn` makes.
pub fn p99(turn: impl FnOnce() -> Result<Duration>) -> Result<Duration> {
    IS_RECORDING.store(true, Ordering::Relaxed);
    let result = turn();
    IS_RECORDING.store(false, Ordering::Relaxed);
    let mut times = std::mem::take(&mut *TIMES.lock().unwrap_or_else(PoisonError::into_inner));
    result?;
    times.sort_unstable();
    let at = times.get(times.len() * 99 / 100);
    at.copied().context("no operation was timed")
}
