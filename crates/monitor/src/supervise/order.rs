//! The order in which domains start and stop: `after` and `ready`.

use std::collections::BTreeSet;
use std::fs::File;
use std::sync::{Arc, Weak};
use std::time::Duration;

use difc_core::run::InstanceId;

use super::slots::Slot;
use crate::decision::Who;
use crate::plan::{Blueprint, Plan};

/// How often each instance of a domain that restarts may fail while others wait for it.
const ATTEMPTS: usize = 5;

/// How often output that is on its way to a file is looked after.
const SETTLING: Duration = Duration::from_millis(1);

/// An instance that is ready by its exit, once its processes are gone and its files complete.
#[derive(Debug)]
pub(super) struct Settling {
    pub who: Who,
    pub slot: Slot,
    pub files: Vec<Weak<File>>,
}

#[derive(Debug)]
pub(super) struct StartOrder {
    blueprint: Arc<Blueprint>,
    settling: Vec<Settling>,
    /// The domains that start with the run, and have not yet.
    waiting: BTreeSet<usize>,
    /// By position, the slots in which no instance has yet been ready.
    unready: Vec<BTreeSet<usize>>,
    /// By position, how many instances have failed in those.
    failures: Vec<usize>,
    /// By position, whether a domain is to end once those that came after it have.
    stopping: Vec<bool>,
}

impl StartOrder {
    pub(super) fn new(blueprint: &Arc<Blueprint>) -> Self {
        let plans = &blueprint.plans;
        let launched = (0..plans.len()).filter(|domain| !plans[*domain].is_on_demand());
        Self {
            blueprint: Arc::clone(blueprint),
            settling: Vec::new(),
            waiting: launched.collect(),
            unready: plans
                .iter()
                .map(|plan| (0..plan.instances).collect())
                .collect(),
            failures: vec![0; plans.len()],
            stopping: vec![false; plans.len()],
        }
    }

    pub(super) fn is_done(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Whether an instance has exited well, and is about to count as ready.
    pub(super) fn is_settling(&self) -> bool {
        !self.settling.is_empty()
    }

    /// Whether a domain has still to be started.
    pub(super) fn is_waiting(&self, domain: usize) -> bool {
        self.waiting.contains(&domain)
    }

    /// Whether every domain that starts with the run has been ready.
    pub(super) fn is_ready(&self) -> bool {
        self.unready.iter().all(BTreeSet::is_empty)
    }

    /// The domains that have started, and for which another still waits.
    pub(super) fn awaited(&self) -> BTreeSet<usize> {
        let all = self
            .waiting
            .iter()
            .flat_map(|domain| &self.blueprint.plans[*domain].service.after);
        all.copied()
            .filter(|other| !self.unready[*other].is_empty() && !self.is_waiting(*other))
            .collect()
    }

    /// Counts a failure, and says whether those who wait for this slot have waited long enough.
    pub(super) fn is_hopeless(&mut self, slot: Slot) -> bool {
        let is_awaited = self.unready[slot.domain].contains(&slot.index)
            && !self.followers(|domain| domain == slot.domain).is_empty();
        self.failures[slot.domain] += usize::from(is_awaited);
        let instances = self.blueprint.plans[slot.domain].instances;
        is_awaited && self.failures[slot.domain] >= ATTEMPTS * instances
    }

    /// The domains that wait for one of the chosen, directly or not.
    fn followers(&self, chosen: impl Fn(usize) -> bool) -> BTreeSet<usize> {
        let mut found = BTreeSet::new();
        loop {
            let is_blocking = |domain: &usize| {
                (chosen(*domain) || found.contains(domain)) && !self.unready[*domain].is_empty()
            };
            let follows = |domain: &usize| {
                self.blueprint.plans[*domain]
                    .service
                    .after
                    .iter()
                    .any(is_blocking)
            };
            let more = Vec::from_iter(self.waiting.difference(&found).copied().filter(follows));
            if more.is_empty() {
                return found;
            }
            found.extend(more);
        }
    }

    pub(super) fn on_ready(&mut self, slot: Slot) {
        self.unready[slot.domain].remove(&slot.index);
    }

    pub(super) fn on_started(&mut self, domain: usize) {
        self.waiting.remove(&domain);
    }

    /// A domain that has nothing left to wait for.
    pub(super) fn next_due(&self) -> Option<usize> {
        let is_due = |domain: &usize| {
            self.blueprint.plans[*domain]
                .service
                .after
                .iter()
                .all(|other| self.unready[*other].is_empty())
        };
        self.waiting.iter().copied().find(is_due)
    }

    pub(super) fn expect_settling(&mut self, settling: Settling) {
        self.settling.push(settling);
    }

    /// Those that have settled, and when to look again if nothing else will tell.
    pub(super) fn take_settled(
        &mut self,
        is_gone: impl Fn(InstanceId) -> bool,
    ) -> (Vec<Settling>, Option<Duration>) {
        let is_complete =
            |settling: &Settling| settling.files.iter().all(|file| file.strong_count() == 0);
        let settled = self
            .settling
            .extract_if(.., |settling| {
                is_gone(settling.who.instance) && is_complete(settling)
            })
            .collect();
        (
            settled,
            self.settling
                .iter()
                .any(|settling| is_gone(settling.who.instance))
                .then_some(SETTLING),
        )
    }

    /// The domains that wait in vain, now that this slot will stay empty.
    pub(super) fn stranded_by(&self, id: InstanceId, slot: Slot) -> BTreeSet<usize> {
        let settles = self
            .settling
            .iter()
            .any(|settling| settling.who.instance == id);
        let is_awaited = !settles && self.unready[slot.domain].contains(&slot.index);
        if is_awaited {
            self.followers(|domain| domain == slot.domain)
        } else {
            BTreeSet::new()
        }
    }

    /// Never starts those of the chosen domains that still wait, nor any that wait for those. Gives them all.
    pub(super) fn call_off(&mut self, chosen: impl Fn(usize) -> bool) -> BTreeSet<usize> {
        let mut domains = BTreeSet::from_iter(
            self.waiting
                .iter()
                .copied()
                .filter(|domain| chosen(*domain)),
        );
        domains.extend(self.followers(|domain| domains.contains(&domain)));
        self.waiting.retain(|domain| !domains.contains(domain));
        domains
    }

    /// Notes that the chosen domains are to end. Gives by position whether a domain's turn has come:
    /// it is to end, and no `running` domain that is to end came after it.
    pub(super) fn turns_to_end(
        &mut self,
        chosen: impl Fn(usize) -> bool,
        running: impl Iterator<Item = usize>,
    ) -> Vec<bool> {
        (0..)
            .zip(&mut self.stopping)
            .for_each(|(domain, stops)| *stops |= chosen(domain));
        let mut turns = self.stopping.clone();
        for domain in running.filter(|domain| self.stopping[*domain]) {
            self.blueprint.plans[domain]
                .service
                .after
                .iter()
                .for_each(|other| turns[*other] = false);
        }
        turns
    }

    /// By position, once `main` has ended: whether a domain is still needed, and whether it reads from a
    /// cycle of pipes. Those are needed that have `main`'s output to work through, and those that they may
    /// call, spawn or still wait for.
    pub(super) fn after_main(
        &self,
        main: usize,
        is_occupied: impl Fn(usize) -> bool,
    ) -> (Vec<bool>, Vec<bool>) {
        let (plans, rights) = (&self.blueprint.plans, &self.blueprint.rights);
        let downstream = reachable(plans.len(), [main], |domain| plans[domain].readers());
        let working = (0..plans.len()).filter(|domain| downstream[*domain] && is_occupied(*domain));
        let needed = reachable(plans.len(), working, |domain| {
            let awaited = plans[domain]
                .service
                .after
                .iter()
                .copied()
                .filter(move |_| self.is_waiting(domain));
            rights
                .callees(Some(domain))
                .into_iter()
                .chain(rights.spawns(Some(domain)))
                .chain(awaited)
        });
        (
            needed,
            behind_a_cycle(plans, |domain| downstream[domain] && domain != main),
        )
    }
}

/// By position, whether a domain is one of `from` or follows from one.
pub(crate) fn reachable<I: Iterator<Item = usize>>(
    domains: usize,
    from: impl IntoIterator<Item = usize>,
    next: impl Fn(usize) -> I,
) -> Vec<bool> {
    let (mut reached, mut pending) = (vec![false; domains], Vec::from_iter(from));
    while let Some(domain) = pending.pop() {
        if !std::mem::replace(&mut reached[domain], true) {
            pending.extend(next(domain));
        }
    }
    reached
}

/// By position, whether one of the `chosen` domains reads from a cycle of pipes among them.
fn behind_a_cycle(plans: &[Plan], is_chosen: impl Fn(usize) -> bool) -> Vec<bool> {
    let chosen = || (0..plans.len()).filter(|domain| is_chosen(*domain));
    let mut writers = vec![0; plans.len()];
    chosen()
        .flat_map(|domain| plans[domain].readers())
        .for_each(|reader| writers[reader] += 1);
    let mut ending: Vec<usize> = chosen().filter(|domain| writers[*domain] == 0).collect();
    while let Some(domain) = ending.pop() {
        for reader in plans[domain].readers() {
            writers[reader] -= 1;
            ending.extend((writers[reader] == 0 && is_chosen(reader)).then_some(reader));
        }
    }
    writers.into_iter().map(|left| left > 0).collect()
}
