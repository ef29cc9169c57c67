//! What follows the end of an instance: a replacement, or in time the end of the run.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use difc_policy::Ready;

use super::{Event, Exit, Instance, Seat, Supervisor, Who};
use crate::plan::Plan;
use crate::requests::{Broker, Offence};

/// The delay before a replacement, when one instance after another fails to be of use.
const FIRST_DELAY: Duration = Duration::from_millis(10);
const LONGEST_DELAY: Duration = Duration::from_secs(5);
/// An instance that ran for this long was of use.
const PROVEN_AFTER: Duration = Duration::from_secs(10);
/// A domain that has closed its output, or lost its last caller, is usually about to exit, and its
/// status is worth having.
const LAST_WORDS: Duration = Duration::from_millis(100);
/// How long domains that pipe into each other get, since they would never see their input end.
const CIRCLING: Duration = Duration::from_secs(2);

/// A seat that waits for its next instance.
#[derive(Debug)]
pub(super) struct Restart {
    seat: Seat,
    previous: Who,
    exit: Exit,
    /// Absent until every process of the previous instance is gone.
    when: Option<Instant>,
}

impl Restart {
    /// Never while what the previous instance has spawned is still being ended.
    fn due(&self, broker: &Broker) -> Option<Instant> {
        let Seat { domain, slot, .. } = self.seat;
        self.when.filter(|_| !broker.has_descendants(domain, slot))
    }

    fn schedule(&mut self) {
        self.when = Some(Instant::now() + self.seat.delay);
        self.seat.delay = (self.seat.delay * 2).clamp(FIRST_DELAY, LONGEST_DELAY);
    }
}

impl Supervisor {
    /// Kills an instance, for a clean one to take its seat.
    pub(crate) fn restore(&mut self, id: u64) {
        if let Some(index) = self.index(id) {
            self.broker.withdraw(id);
            self.instances[index].restore();
        }
    }

    pub(super) fn judge(&self, index: usize, status: ExitStatus) -> Exit {
        let instance = &self.instances[index];
        let (who, offence) = (instance.who(), instance.offence());
        let plan = &self.blueprint.plans[who.domain];
        // A writer that dies because the next domain has stopped reading has not failed.
        let cut_off = status.signal() == Some(libc::SIGPIPE) && plan.readers().next().is_some();
        let is_done = status.success() && self.broker.is_spent(who.instance);
        let made_way = offence.is_none() && (instance.is_restoring() || is_done);
        let restored = made_way && !self.is_last(instance);
        let was_late = instance.outlived_grace() && status.signal() == Some(libc::SIGKILL);
        let excused = status.success() || cut_off || made_way || instance.was_told_to_end();
        Exit {
            status,
            failed: offence.is_some() || !excused,
            restored,
            offence: offence.or(was_late.then_some(Offence::OutlivedGrace)),
        }
    }

    /// Whether it has been told to end, which it must not undo by a restore or an offence. A
    /// recycled one that has had its caller is replaced however it ends.
    fn is_last(&self, instance: &Instance) -> bool {
        instance.is_ending() && !self.broker.is_spent(instance.who().instance)
    }

    /// Until the broker has dismissed the instance.
    pub(super) fn is_replaced(&self, index: usize, exit: Exit) -> bool {
        let instance = &self.instances[index];
        let who = instance.who();
        let restarts = exit.failed && self.blueprint.plans[who.domain].restart;
        self.renewable[who.domain]
            && !self.is_last(instance)
            && (restarts || exit.restored || self.broker.is_spent(who.instance))
    }

    pub(super) fn exited(&mut self, index: usize, status: ExitStatus) {
        let (instance, exit) = (&self.instances[index], self.judge(index, status));
        let (who, seat) = (instance.who(), instance.seat());
        self.events.push(Event::Exited(who, exit));
        self.broker.exited(who.instance, exit);
        let restarts = self.is_replaced(index, exit);
        if status.success() && !exit.failed && !restarts && !instance.was_told_to_end() {
            self.ready_by(who.instance, Ready::Exit);
        }
        if restarts && !(exit.failed && self.is_hopeless(seat)) {
            self.restarts.push(Restart {
                seat,
                previous: who,
                exit,
                when: None,
            });
        } else {
            self.retire(who, seat, exit);
        }
        // It may be the turn of those that it came after.
        self.end_domains(|_| false);
    }

    pub(super) fn gone(&mut self, instance: &Instance) {
        let Who {
            instance: id,
            domain,
        } = instance.who();
        let had_callers = self.broker.dismiss(id);
        if self.blueprint.plans[domain].is_on_demand() {
            self.broker.free_arenas(id);
        }
        if let Some(restart) = self
            .restarts
            .iter_mut()
            .find(|restart| restart.previous.instance == id)
        {
            // Else whoever can send a worker bad input could keep its seat empty.
            if had_callers || restart.exit.restored || instance.age() >= PROVEN_AFTER {
                restart.seat.delay = Duration::ZERO;
            }
            restart.schedule();
        }
    }

    /// Starts the replacements that are due, and says when the next will be.
    pub(super) fn restart_due(&mut self, now: Instant) -> Option<Instant> {
        let is_due =
            |restart: &mut Restart| restart.due(&self.broker).is_some_and(|when| when <= now);
        for mut restart in Vec::from_iter(self.restarts.extract_if(.., is_due)) {
            self.broker.free_arenas(restart.previous.instance);
            if let Err(error) = self.launch(restart.seat, None) {
                self.events
                    .push(Event::NotReplaced(restart.previous, error));
                restart.schedule();
                self.restarts.push(restart);
            }
        }
        self.restarts
            .iter()
            .filter_map(|restart| restart.due(&self.broker))
            .min()
    }

    fn retire(&mut self, who: Who, seat: Seat, exit: Exit) {
        self.events.push(Event::Retired(who, exit));
        self.occupied[who.domain] -= 1;
        if self.blueprint.plans[who.domain].is_on_demand() {
            return;
        }
        self.broker.retire(who.domain, seat.slot);
        self.strand_followers(who, seat, exit);
        if self.occupied[who.domain] == 0 {
            if std::mem::take(&mut self.renewable[who.domain]) {
                self.trim_wiring();
            }
            self.follow_main();
            self.stop_unspawnable();
        }
    }

    /// Lets go of the streams of the on-demand domains that nobody is left to spawn.
    pub(super) fn stop_unspawnable(&mut self) {
        let plans = self.blueprint.plans.iter().enumerate();
        let over = plans.map(|(it, plan)| plan.is_on_demand() && self.broker.is_over(Some(it)));
        let over = Vec::from_iter(over);
        self.stop_renewing(|domain| over[domain]);
    }

    /// Closes the ends of pipes that no instance to come will need, so that others see the end.
    pub(super) fn trim_wiring(&mut self) {
        self.passed.keep_for(|domain| self.renewable[domain]);
        self.wiring
            .keep_for((0..self.renewable.len()).filter(|domain| self.renewable[*domain]));
    }

    /// Once `main` has ended, ends every domain but those that still have its output to work
    /// through, and those that they may call, spawn or still wait for.
    pub(super) fn follow_main(&mut self) {
        let Some(main) = self.blueprint.main.filter(|main| self.occupied[*main] == 0) else {
            return;
        };
        let (plans, rights) = (&self.blueprint.plans, &self.blueprint.rights);
        let downstream = reachable(plans.len(), [main], |domain| plans[domain].readers());
        let working =
            (0..plans.len()).filter(|domain| downstream[*domain] && self.occupied[*domain] > 0);
        let needed = reachable(plans.len(), working, |domain| {
            let awaited = plans[domain]
                .service
                .after
                .iter()
                .filter(|_| self.is_waiting(domain));
            let awaited = Vec::from_iter(awaited.copied());
            rights
                .callees(Some(domain))
                .chain(rights.spawns(Some(domain)))
                .chain(awaited)
        });
        let circled = behind_a_cycle(plans, |domain| downstream[domain] && domain != main);
        for instance in self
            .instances
            .iter_mut()
            .filter(|instance| circled[instance.who().domain])
        {
            instance.end(CIRCLING, &plans[instance.who().domain].service);
        }
        self.end_domains(|domain| !needed[domain]);
    }

    /// Ends every domain.
    pub(crate) fn end_all(&mut self) {
        self.broker.retire_host();
        self.end_domains(|_| true);
    }

    /// Ends the chosen domains, each after those of them that came after it.
    pub(crate) fn end_domains(&mut self, chosen: impl Fn(usize) -> bool) {
        let turns = self.turns_to_end(&chosen);
        for instance in self
            .instances
            .iter_mut()
            .filter(|instance| turns[instance.who().domain])
        {
            let domain = instance.who().domain;
            let has_more_to_say = self.blueprint.plans[domain].readers().next().is_some()
                || !self.blueprint.rights.domain(domain).entries.is_empty();
            instance.end(
                if has_more_to_say {
                    LAST_WORDS
                } else {
                    Duration::ZERO
                },
                &self.blueprint.plans[domain].service,
            );
        }
        self.stop_renewing(chosen);
    }

    /// Gives the chosen domains no further instance.
    pub(crate) fn stop_renewing(&mut self, chosen: impl Fn(usize) -> bool) {
        self.call_off(&chosen);
        let renewable = self
            .renewable
            .iter_mut()
            .enumerate()
            .filter(|(domain, it)| **it && chosen(*domain));
        if renewable.map(|(_, it)| *it = false).count() == 0 {
            return;
        }
        self.trim_wiring();
        for restart in Vec::from_iter(
            self.restarts
                .extract_if(.., |restart| chosen(restart.seat.domain)),
        ) {
            self.retire(restart.previous, restart.seat, restart.exit);
        }
    }
}

/// By position, whether a domain is one of `from` or follows from one.
fn reachable<I: Iterator<Item = usize>>(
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
