//! What idle domains cost, and how that grows with their number.

use std::collections::HashMap;
use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use difc_monitor::EventKind;

use crate::domain::launch;

/// For each domain, with its keeper and its share of the monitor.
pub struct Cost {
    /// Until it serves.
    pub start: Duration,
    pub private_kib: u64,
    /// In one idle second.
    pub cpu: Duration,
}

pub fn measure(domains: u32) -> Result<Cost> {
    let (own, start) = (std::process::id(), Instant::now());
    let before = private_kib(own)?;
    let monitor = launch("", &format!("instances = {domains}"))?;
    let serving = monitor
        .events()
        .filter(|event| matches!(event.kind, EventKind::Serving));
    serving.take(domains as usize).for_each(drop);
    let start = start.elapsed();

    // Keepers share this process's memory, and their children are the domains.
    let parents = parents()?;
    let children = |of: &[u32]| {
        Vec::from_iter(
            parents
                .iter()
                .filter(|it| of.contains(it.1))
                .map(|it| *it.0),
        )
    };
    let keepers = children(&[own]);
    let guests = children(&keepers);
    let memory = guests
        .iter()
        .chain([&own])
        .map(|pid| private_kib(*pid))
        .sum::<Result<u64>>()?;

    let cpu = || {
        guests
            .iter()
            .chain(&keepers)
            .chain([&own])
            .map(|pid| cpu_time(*pid))
            .sum::<Result<Duration>>()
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

fn field(file: &str, name: &str) -> Result<u64> {
    let text = fs::read_to_string(file)?;
    let value = text
        .lines()
        .find_map(|line| line.strip_prefix(name)?.split_whitespace().next());
    Ok(value
        .with_context(|| format!("{file} has no {name}"))?
        .parse()?)
}

fn private_kib(pid: u32) -> Result<u64> {
    field(&format!("/proc/{pid}/smaps_rollup"), "Private_Dirty:")
}

fn parents() -> Result<HashMap<u32, u32>> {
    let parent = |entry: fs::DirEntry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        Some((
            pid,
            field(&format!("/proc/{pid}/status"), "PPid:")
                .ok()?
                .try_into()
                .ok()?,
        ))
    };
    Ok(fs::read_dir("/proc")?
        .flatten()
        .filter_map(parent)
        .collect())
}

/// Of all its threads, but the one that measures.
fn cpu_time(pid: u32) -> Result<Duration> {
    let mut nanos = 0;
    for thread in fs::read_dir(format!("/proc/{pid}/task"))?.flatten() {
        if thread.file_name() != *std::process::id().to_string() {
            nanos += field(&format!("{}/schedstat", thread.path().display()), "").unwrap_or(0);
        }
    }
    Ok(Duration::from_nanos(nanos))
}
