//! The processor time of a whole instance, where no cgroup counts it.
//!
//! The kernel adds the time of a process to the parent that waits for it, but forgets it if the parent ignores
//! SIGCHLD. So the meter keeps its own account too, and once that shows a loss it estimates the rest by sampling.

use std::collections::HashSet;
use std::time::Duration;

use super::process::{Census, TICK};

/// Less than any process takes to start and end.
const LEAST: Duration = Duration::from_micros(50);

#[derive(Default)]
pub(super) struct CpuAccount {
    /// What the processes that are gone had used when they were last seen.
    seen: Duration,
    /// What they would have used since, had each that was running gone on until the next reading.
    sampled: Duration,
    /// In how many readings in a row the kernel had less than `seen`. One can be a race with a `wait`.
    losses: u32,
}

impl CpuAccount {
    /// The total, given the census of `interval` ago and the one of now.
    pub(super) fn update(
        &mut self,
        last: &Census,
        now: &Census,
        interval: Duration,
        cores: u32,
    ) -> Duration {
        let alive = HashSet::<_>::from_iter(now.processes.iter().map(|process| process.id()));
        let mut running = now.missed;
        self.seen += LEAST * now.missed;
        for gone in last
            .processes
            .iter()
            .filter(|process| !alive.contains(&process.id()))
        {
            self.seen += gone.cpu.max(LEAST);
            running += u32::from(!gone.is_asleep);
        }
        self.sampled += interval * running.min(cores);
        // /proc rounds down two times for each process, and for the keeper and process 1.
        let rounding = TICK * 2 * (now.threads() + 2);
        let is_short = self.seen > now.reaped + rounding;
        self.losses = if is_short {
            self.losses.saturating_add(1)
        } else {
            0
        };
        let ended = if self.losses > 1 {
            self.seen + self.sampled
        } else {
            now.reaped
        };
        ended
            + now
                .processes
                .iter()
                .map(|process| process.cpu)
                .sum::<Duration>()
    }
}
