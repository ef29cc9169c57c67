//! What idle domains cost, and how that grows with their number.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use difc_monitor::EventKind;
use nix::sys::resource::{Resource, getrlimit};
use nix::time::{ClockId, clock_gettime};

use crate::domain::launch_program;
use crate::processes::{cpu_time, field, generations};

/// For each domain, with its keeper and its share of the monitor.
pub struct Cost {
    /// Until it serves.
    pub start: Duration,
    pub private_kib: u64,
    /// In one idle second.
    pub cpu: Duration,
}

/// A thousand, or as many hundreds as the limit on open files lets the monitor start.
pub fn most(private: bool) -> Result<u32> {
    let each = if private { 22 } else { 16 };
    let (_, limit) = getrlimit(Resource::RLIMIT_NOFILE)?;
    Ok((limit.saturating_sub(150) / each / 100 * 100)
        .min(1000)
        .try_into()?)
}

pub fn measure(domains: u32, private: bool) -> Result<Cost> {
    // SAFETY: takes only a number. What an earlier monitor has freed would hide what this one takes.
    unsafe { libc::malloc_trim(0) };
    let (own, start) = (std::process::id(), Instant::now());
    let before = private_kib(own)?;
    let exec = format!("[{:?}]", std::env::current_exe()?.with_file_name("idle"));
    let monitor = launch_program(
        &exec,
        "",
        &format!("instances = {domains}\nprivate = {private}"),
    )?;
    let serving = monitor
        .events()
        .filter(|event| matches!(event.kind, EventKind::Serving));
    serving.take(domains as usize).for_each(drop);
    let start = start.elapsed();

    // Keepers share this process's memory. So does each view's process 1.
    let generations = generations()?;
    let is_guest = |pid: &&u32| {
        std::fs::read_to_string(format!("/proc/{pid}/environ"))
            .is_ok_and(|variables| variables.contains("DIFC_DOMAIN=callee"))
    };
    let guests = generations.get(2).context("no domain runs")?;
    let guests = Vec::from_iter(guests.iter().filter(is_guest));
    ensure!(guests.len() == domains as usize, "domains are missing");
    let memory = guests
        .into_iter()
        .chain([&own])
        .map(|pid| private_kib(*pid))
        .sum::<Result<u64>>()?;

    let all = generations.concat();
    // Less this thread's, which measures.
    let cpu = || -> Result<Duration> {
        let used = cpu_time(&all[1..]) + cpu_time(&[own]);
        Ok(used.saturating_sub(clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID)?.into()))
    };
    std::thread::sleep(Duration::from_millis(200));
    let idle_from = cpu()?;
    std::thread::sleep(Duration::from_secs(1));
    Ok(Cost {
        start: start / domains,
        private_kib: memory.saturating_sub(before) / u64::from(domains),
        cpu: cpu()?.saturating_sub(idle_from) / domains,
    })
}

fn private_kib(pid: u32) -> Result<u64> {
    field(&format!("/proc/{pid}/smaps_rollup"), "Private_Dirty:")
}
