//! How instances have ended, for the callers who ask why their call failed.

use std::collections::{HashMap, VecDeque};

use difc_core::run::{InstanceId, Run, SecurityContext};
use difc_guest_sys::wire::{Ending, Reply};

use crate::answer::{Granted, plain};

/// How many are kept.
const RECENT: usize = 1024;
/// A slot is taken to be failing when this many of its instances in a row have failed before they served.
const ATTEMPTS: u32 = 3;

#[derive(Clone, Debug)]
pub(crate) struct Record {
    pub ending: Ending,
    pub labels: SecurityContext,
    /// Its callers and its parent.
    pub peers: Vec<InstanceId>,
}

#[derive(Debug, Default)]
pub(crate) struct Endings {
    recent: VecDeque<Record>,
    /// By domain.
    last: HashMap<usize, Record>,
    /// By domain and slot.
    failures: HashMap<(usize, usize), u32>,
}

impl Endings {
    pub(crate) fn add(&mut self, slot: (usize, usize), record: Record, failed_to_serve: bool) {
        *self.failures.entry(slot).or_default() += u32::from(failed_to_serve);
        self.last.insert(slot.0, record.clone());
        self.recent.truncate(RECENT - 1);
        self.recent.push_front(record);
    }

    pub(crate) fn on_serving(&mut self, slot: (usize, usize)) {
        self.failures.remove(&slot);
    }

    pub(crate) fn is_failing(&self, slot: (usize, usize)) -> bool {
        self.failures
            .get(&slot)
            .is_some_and(|count| *count >= ATTEMPTS)
    }

    pub(crate) fn of_instance(&self, run: &Run, asker: InstanceId, instance: u64) -> Granted {
        let record = self
            .recent
            .iter()
            .find(|record| record.ending.instance == instance);
        tell(
            run,
            asker,
            record.filter(|record| record.peers.contains(&asker)),
        )
    }

    pub(crate) fn of_domain(&self, run: &Run, asker: InstanceId, domain: Option<usize>) -> Granted {
        tell(run, asker, domain.and_then(|domain| self.last.get(&domain)))
    }
}

fn tell(run: &Run, asker: InstanceId, record: Option<&Record>) -> Granted {
    let asker = run.instances.context(asker)?;
    plain(Reply::Ending(record.map(|record| {
        let mut ending = record.ending.clone();
        // The instance chose these words.
        if !run.rules.may_see_panic(asker, &record.labels) {
            (ending.panic, ending.violation) = (None, None);
        }
        ending
    })))
}
