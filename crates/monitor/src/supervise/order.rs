//! The order in which domains start and stop: `after` and `ready`.

use std::collections::BTreeSet;
use std::fs::File;
use std::sync::{Arc, Weak};
use std::time::Duration;

use difc_policy::Ready;

use super::{Event, Exit, Seat, Supervisor, Who};
use crate::error::Error;
use crate::plan::Plan;

/// How often each instance of a domain that restarts may fail while others wait for it.
const ATTEMPTS: usize = 5;

/// How often output that is on its way to a file is looked after.
const SETTLING: Duration = Duration::from_millis(1);

/// An instance that is ready by its exit, once its processes are gone and its files complete.
#[derive(Debug)]
pub(super) struct Settling {
    pub who: Who,
    pub seat: Seat,
    pub files: Vec<Weak<File>>,
}

#[derive(Debug)]
pub(super) struct Order {
    pub settling: Vec<Settling>,
    /// The domains that start with the run, and have not yet.
    waiting: BTreeSet<usize>,
    /// By position, the seats in which no instance has yet been ready.
    unready: Vec<BTreeSet<usize>>,
    /// By position, how many instances have failed in those.
    failures: Vec<usize>,
    /// By position, whether a domain is to end once those that came after it have.
    stopping: Vec<bool>,
}

impl Order {
    pub(super) fn new(plans: &[Plan]) -> Self {
        let launched = (0..plans.len()).filter(|domain| !plans[*domain].is_on_demand());
        Self {
            settling: Vec::new(),
            waiting: launched.collect(),
            unready: plans.iter().map(|it| (0..it.instances).collect()).collect(),
            failures: vec![0; plans.len()],
            stopping: vec![false; plans.len()],
        }
    }

    pub(super) fn is_done(&self) -> bool {
        self.waiting.is_empty()
    }
}

impl Supervisor {
    /// Whether a domain has still to be started.
    pub(crate) fn is_waiting(&self, domain: usize) -> bool {
        self.order.waiting.contains(&domain)
    }

    /// Whether every domain that starts with the run has been ready.
    pub(crate) fn is_ready(&self) -> bool {
        self.order.unready.iter().all(BTreeSet::is_empty)
    }

    pub(super) fn note_ready(&mut self, who: Who, seat: Seat) {
        self.order.unready[seat.domain].remove(&seat.slot);
        if self.blueprint.plans[seat.domain].service.ready != Ready::Started {
            self.events.push(Event::Ready(who));
        }
    }

    /// Starts each domain that has nothing left to wait for. One that fails to start still waits.
    pub(super) fn start_due(&mut self) -> Result<(), (usize, Error)> {
        let blueprint = Arc::clone(&self.blueprint);
        loop {
            let is_due = |domain: &usize| {
                let mut after = blueprint.plans[*domain].service.after.iter();
                after.all(|other| self.order.unready[*other].is_empty())
            };
            let Some(domain) = self.order.waiting.iter().copied().find(is_due) else {
                return Ok(());
            };
            let plan = &blueprint.plans[domain];
            for slot in 0..plan.instances {
                let delay = Duration::ZERO;
                let launched = self.launch(
                    Seat {
                        domain,
                        slot,
                        delay,
                    },
                    None,
                );
                launched.map_err(|error| (domain, error))?;
            }
            self.order.waiting.remove(&domain);
            self.renewable[domain] =
                plan.restart || blueprint.rights.may_be_restored(domain).is_ok();
        }
    }

    /// The same once the run is under way, when a failure is only an event. Says when to look
    /// again, if nothing else will tell.
    pub(super) fn start_late(&mut self) -> Option<Duration> {
        let mut again = None;
        for settling in std::mem::take(&mut self.order.settling) {
            let is_gone = self.index(settling.who.instance).is_none();
            if is_gone && settling.files.iter().all(|it| it.strong_count() == 0) {
                self.note_ready(settling.who, settling.seat);
            } else {
                again = again.or(is_gone.then_some(SETTLING));
                self.order.settling.push(settling);
            }
        }
        let waiting = self.order.waiting.len();
        while let Err((domain, error)) = self.start_due() {
            self.events.push(Event::Failed(error));
            self.call_off(|it| it == domain);
            self.end_domains(|it| it == domain);
        }
        if self.order.waiting.len() < waiting {
            self.trim_wiring();
        }
        again
    }

    /// Counts a failure, and says whether those who wait for this seat have waited long enough.
    pub(super) fn is_hopeless(&mut self, seat: Seat) -> bool {
        let is_awaited = self.order.unready[seat.domain].contains(&seat.slot)
            && !self.followers(|it| it == seat.domain).is_empty();
        self.order.failures[seat.domain] += usize::from(is_awaited);
        let instances = self.blueprint.plans[seat.domain].instances;
        is_awaited && self.order.failures[seat.domain] >= ATTEMPTS * instances
    }

    /// Gives up on the domains that wait for a seat which will stay empty.
    pub(super) fn strand_followers(&mut self, who: Who, seat: Seat, exit: Exit) {
        let settles = self
            .order
            .settling
            .iter()
            .any(|it| it.who.instance == who.instance);
        if !settles && self.order.unready[seat.domain].contains(&seat.slot) {
            let stranded = self.followers(|it| it == seat.domain);
            let events = stranded.iter().map(|it| Event::Stranded(who, exit, *it));
            self.events.extend(events);
            self.call_off(|it| stranded.contains(&it));
        }
    }

    /// The domains that wait for one of the chosen, directly or not.
    fn followers(&self, chosen: impl Fn(usize) -> bool) -> BTreeSet<usize> {
        let mut found = BTreeSet::new();
        loop {
            let is_blocking = |it: &usize| {
                (chosen(*it) || found.contains(it)) && !self.order.unready[*it].is_empty()
            };
            let follows = |it: &usize| {
                self.blueprint.plans[*it]
                    .service
                    .after
                    .iter()
                    .any(is_blocking)
            };
            let more = Vec::from_iter(
                self.order
                    .waiting
                    .difference(&found)
                    .copied()
                    .filter(follows),
            );
            if more.is_empty() {
                return found;
            }
            found.extend(more);
        }
    }

    /// Never starts those of the chosen domains that still wait, nor any that wait for those.
    pub(super) fn call_off(&mut self, chosen: impl Fn(usize) -> bool) {
        let mut domains =
            BTreeSet::from_iter(self.order.waiting.iter().copied().filter(|it| chosen(*it)));
        if domains.is_empty() {
            return;
        }
        domains.extend(self.followers(|it| domains.contains(&it)));
        for domain in domains {
            self.order.waiting.remove(&domain);
            self.renewable[domain] = false;
            // Part of a pool runs if the rest could not be started.
            let running = self.instances.iter().filter(|it| it.who().domain == domain);
            self.occupied[domain] = running.count();
            for slot in self.occupied[domain]..self.blueprint.plans[domain].instances {
                self.broker.retire(domain, slot);
            }
        }
        self.trim_wiring();
        self.follow_main();
    }

    /// Notes that the chosen domains are to end. Gives by position whether a domain's turn has
    /// come: it is to end, and none that is to end, and came after it, still runs.
    pub(super) fn turns_to_end(&mut self, chosen: impl Fn(usize) -> bool) -> Vec<bool> {
        let stopping = &mut self.order.stopping;
        (0..)
            .zip(&mut *stopping)
            .for_each(|(domain, it)| *it |= chosen(domain));
        let mut turns = stopping.clone();
        let running = self.instances.iter().filter(|it| it.is_running());
        for domain in running.map(|it| it.who().domain).filter(|it| stopping[*it]) {
            let after = &self.blueprint.plans[domain].service.after;
            after.iter().for_each(|other| turns[*other] = false);
        }
        turns
    }
}
