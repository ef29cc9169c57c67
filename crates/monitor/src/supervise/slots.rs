//! The places in each domain's pool, and the restarts that fill them again.

use std::time::{Duration, Instant};

use difc_core::run::InstanceId;

use super::event::Exit;
use crate::decision::Who;
use crate::plan::Plan;

/// The delay before a replacement, when one instance after another fails to be of use.
const FIRST_DELAY: Duration = Duration::from_millis(10);
const LONGEST_DELAY: Duration = Duration::from_secs(5);

/// A place in a domain's pool, which one instance after another takes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Slot {
    pub domain: usize,
    pub index: usize,
    /// How long it stays empty after the next failure.
    pub delay: Duration,
    /// How many times it has been filled again since an instance was of use.
    pub failures: u32,
}

impl Slot {
    pub(super) fn new(domain: usize, index: usize) -> Self {
        Self {
            domain,
            index,
            delay: Duration::ZERO,
            failures: 0,
        }
    }
}

/// A slot that waits for its next instance.
#[derive(Debug)]
pub(super) struct Restart {
    pub slot: Slot,
    pub previous: Who,
    pub exit: Exit,
    /// The policy's `restart_delay`, where that applies.
    least: Duration,
    /// Absent until every process of the previous instance is gone.
    when: Option<Instant>,
}

impl Restart {
    fn schedule(&mut self) {
        self.when = Some(Instant::now() + self.slot.delay.max(self.least));
        self.slot.delay = (self.slot.delay * 2).clamp(FIRST_DELAY, LONGEST_DELAY);
    }
}

#[derive(Debug)]
pub(super) struct Slots {
    /// By domain, how many of its slots have, or will get, a running instance.
    occupied: Vec<usize>,
    /// By domain, whether it can get any further instance.
    renewable: Vec<bool>,
    restarts: Vec<Restart>,
}

impl Slots {
    pub(super) fn new(plans: &[Plan]) -> Self {
        Self {
            occupied: plans.iter().map(|plan| plan.instances).collect(),
            renewable: vec![true; plans.len()],
            restarts: Vec::new(),
        }
    }

    pub(super) fn occupied(&self, domain: usize) -> usize {
        self.occupied[domain]
    }

    pub(super) fn set_occupied(&mut self, domain: usize, count: usize) {
        self.occupied[domain] = count;
    }

    pub(super) fn is_renewable(&self, domain: usize) -> bool {
        self.renewable[domain]
    }

    /// Gives a domain no further instance. True if it could have had one.
    pub(super) fn close(&mut self, domain: usize) -> bool {
        std::mem::take(&mut self.renewable[domain])
    }

    pub(super) fn pending_restarts(&self) -> usize {
        self.restarts.len()
    }

    pub(super) fn expect_restart(
        &mut self,
        slot: Slot,
        previous: Who,
        exit: Exit,
        least: Duration,
    ) {
        self.restarts.push(Restart {
            slot,
            previous,
            exit,
            // So that no policy can overflow the clock.
            least: least.min(Duration::from_secs(1 << 30)),
            when: None,
        });
    }

    /// Starts the delay before the replacement of an instance that is gone, if it is to have one.
    pub(super) fn on_gone(&mut self, id: InstanceId, was_of_use: bool) {
        if let Some(restart) = self
            .restarts
            .iter_mut()
            .find(|restart| restart.previous.instance == id)
        {
            // Else whoever can send a worker bad input could keep its slot empty.
            if was_of_use || restart.exit.restored {
                (restart.slot.delay, restart.slot.failures) = (Duration::ZERO, 0);
            }
            restart.slot.failures = restart
                .slot
                .failures
                .saturating_add((!restart.exit.restored).into());
            restart.schedule();
        }
    }

    /// The restarts that are due, but for those whose slots are not `free` yet.
    pub(super) fn take_due(
        &mut self,
        now: Instant,
        is_free: impl Fn(Slot) -> bool,
    ) -> Vec<Restart> {
        self.restarts
            .extract_if(.., |restart| {
                restart.when.is_some_and(|when| when <= now) && is_free(restart.slot)
            })
            .collect()
    }

    pub(super) fn next_due(&self, is_free: impl Fn(Slot) -> bool) -> Option<Instant> {
        self.restarts
            .iter()
            .filter_map(|restart| restart.when.filter(|_| is_free(restart.slot)))
            .min()
    }

    pub(super) fn retry(&mut self, mut restart: Restart) {
        restart.schedule();
        self.restarts.push(restart);
    }

    pub(super) fn cancel_restarts(&mut self, chosen: impl Fn(usize) -> bool) -> Vec<Restart> {
        self.restarts
            .extract_if(.., |restart| chosen(restart.slot.domain))
            .collect()
    }
}
