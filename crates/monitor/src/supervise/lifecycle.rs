//! When instances start, what follows the end of one, and in time the end of the run.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::{Duration, Instant};

use difc_broker::Demand;
use difc_core::run::InstanceId;
use difc_policy::{Diagnostic, Ready};
use difc_sandbox::limits;

use super::Supervisor;
use super::event::{Event, Exit, Offence};
use super::instance::Instance;
use super::launch::Services;
use super::order::Settling;
use super::slots::Slot;
use crate::decision::Who;
use crate::error::{Error, ErrorKind};
use crate::plan::Plan;
use crate::service::Limit;

/// An instance that ran for this long was of use.
const PROVEN_AFTER: Duration = Duration::from_secs(10);
/// A domain that has closed its output, or lost its last caller, is usually about to exit, and its
/// status is worth having.
pub(super) const TIME_TO_EXIT: Duration = Duration::from_millis(100);
/// How long domains that pipe into each other get, since they would never see their input end.
const CIRCLING: Duration = Duration::from_secs(2);

impl Supervisor {
    fn launch(
        &mut self,
        slot: Slot,
        mut demand: Option<Demand<Plan>>,
    ) -> Result<InstanceId, Error> {
        let (who, blueprint) = (
            Who {
                instance: self.next_id(),
                domain: slot.domain,
            },
            Arc::clone(&self.blueprint),
        );
        let (params, bound) = demand
            .as_mut()
            .map(|demand| (demand.params.clone(), demand.bound.take()))
            .unwrap_or_default();
        let current = match bound.is_none() && self.has_launched {
            true => blueprint.current(slot.domain)?.0,
            false => None,
        };
        let plan = bound
            .as_ref()
            .or(current.as_deref())
            .unwrap_or(&blueprint.plans[slot.domain]);
        let warnings = blueprint.renewal.take_warnings(slot.domain).into_iter();
        self.events
            .extend(warnings.map(|warning| Event::Outdated(who, warning)));
        self.events.extend(
            plan.spec_hash
                .clone()
                .map(|hash| Event::Reverified(who, hash, plan.program.clone())),
        );
        self.broker.enter(
            who.instance,
            (Some(slot.domain), slot.index),
            &params,
            plan.provenance(),
        );
        let services = Services {
            broker: &mut self.broker,
            workers: &mut self.workers,
            poller: &mut self.poller,
        };
        let instance = self.launcher.spawn(who, slot, plan, demand, services);
        self.instances
            .push(instance.inspect_err(|_| self.broker.on_gone(who.instance))?);
        self.on_started(who);
        self.ready_by(who.instance, Ready::Started);
        Ok(who.instance)
    }

    pub(super) fn on_started(&mut self, who: Who) {
        self.events.push(Event::Started(who));
        if let Some(wall) = self.blueprint.plans[who.domain].service.limits.wall {
            self.kill(who.instance, *wall, Some(Offence::Exceeded(Limit::Wall)));
        }
    }

    /// Starts an instance of an on-demand domain, and gives its id.
    pub(crate) fn start_on_demand(&mut self, demand: Demand<Plan>) -> Result<InstanceId, Error> {
        let (domain, timeout) = (demand.domain, demand.timeout);
        if !self.slots.is_renewable(domain) {
            return Err(Error::ended());
        }
        if self.instances.len() + self.slots.pending_restarts() >= self.blueprint.spec.max_instances
        {
            let problem = Diagnostic::error(format!(
                "the limit of {} running instances has been reached",
                self.blueprint.spec.max_instances
            ))
            .help("raise `max_instances` in the policy");
            return Err(Error::new(ErrorKind::System, problem));
        }
        limits::make_room(limits::PER_DOMAIN)?;
        let id = self.launch(Slot::new(domain, 0), Some(demand))?;
        self.slots
            .set_occupied(domain, self.slots.occupied(domain) + 1);
        if let Some(timeout) = timeout {
            self.kill(id, timeout, Some(Offence::MissedDeadline));
        }
        Ok(id)
    }

    /// Starts each domain that has nothing left to wait for. One that fails to start still waits.
    pub(super) fn start_due(&mut self) -> Result<(), (usize, Error)> {
        while let Some(domain) = self.order.next_due() {
            for index in 0..self.blueprint.plans[domain].instances {
                self.launch(Slot::new(domain, index), None)
                    .map_err(|error| (domain, error))?;
            }
            self.order.on_started(domain);
            if !self.blueprint.plans[domain].restart
                && !self.launcher.is_operated()
                && self.blueprint.rights.may_be_restored(domain).is_err()
            {
                self.slots.close(domain);
            }
        }
        Ok(())
    }

    /// The same once the run is under way, when a failure is only an event. Says when to look again,
    /// if nothing else will tell.
    pub(super) fn start_late(&mut self) -> Option<Duration> {
        let (settled, again) = self.order.take_settled(|id| {
            self.instances
                .binary_search_by_key(&id, |instance| instance.who().instance)
                .is_err()
        });
        settled
            .into_iter()
            .for_each(|settled| self.on_ready(settled.who, settled.slot));
        if self.order.next_due().is_some() {
            while let Err((failed, error)) = self.start_due() {
                self.events.push(Event::Failed(error));
                self.call_off(|domain| domain == failed);
                self.end_domains(|domain| domain == failed);
            }
            self.trim_wiring();
        }
        again
    }

    /// Starts the replacements that are due, and says when the next will be.
    pub(super) fn restart_due(&mut self, now: Instant) -> Option<Instant> {
        // Never while what the previous instance has spawned is still being ended.
        for restart in self.slots.take_due(now, |slot| {
            !self.broker.has_descendants(slot.domain, slot.index)
        }) {
            self.broker.free_arenas(restart.previous.instance);
            if let Err(error) = self.launch(restart.slot, None) {
                let mut cause = difc_guest_sys::wire::Ending::default();
                cause.reason = Some(format!("could not be started: {}", error.summary()));
                self.broker
                    .on_not_started((restart.slot.domain, restart.slot.index), cause);
                self.events
                    .push(Event::NotReplaced(restart.previous, error));
                self.slots.retry(restart);
            }
        }
        self.slots
            .next_due(|slot| !self.broker.has_descendants(slot.domain, slot.index))
    }

    /// Notes that an instance has done `what`, which may be how its domain becomes ready.
    pub(super) fn ready_by(&mut self, id: InstanceId, what: Ready) {
        let Some(instance) = self.index(id).map(|index| &mut self.instances[index]) else {
            return;
        };
        let (who, slot) = (instance.who(), instance.slot());
        let reached = instance
            .readiness
            .reach(&self.blueprint.plans[who.domain], what);
        instance.ready_due.take_if(|_| reached.is_some());
        match reached {
            Some(files) if what == Ready::Exit => {
                self.order.expect_settling(Settling { who, slot, files })
            }
            Some(_) => self.on_ready(who, slot),
            None => {}
        }
    }

    fn on_ready(&mut self, who: Who, slot: Slot) {
        self.order.on_ready(slot);
        if self.blueprint.plans[who.domain].service.ready != Ready::Started {
            self.events.push(Event::Ready(who));
        }
    }

    pub(super) fn judge(&self, index: usize, status: ExitStatus) -> Exit {
        let instance = &self.instances[index];
        let (who, offence) = (instance.who(), instance.offence());
        let plan = &self.blueprint.plans[who.domain];
        let is_too_big =
            status.signal() == Some(libc::SIGXFSZ) && plan.service.limits.file_size.is_some();
        let (status, offence) = match offence {
            // It may have ended by itself first, as when its folders were full.
            Some(Offence::Exceeded(_)) => (ExitStatus::from_raw(libc::SIGKILL), offence),
            None if is_too_big => (status, Some(Offence::Exceeded(Limit::FileSize))),
            _ => (status, offence),
        };
        // A writer that dies because the next domain has stopped reading has not failed.
        let cut_off = status.signal() == Some(libc::SIGPIPE) && plan.readers().next().is_some();
        let is_done = status.success() && self.broker.is_spent(who.instance);
        let made_way = offence.is_none() && (instance.is_restoring() || is_done);
        let restored = made_way && !self.is_last(instance);
        let was_late = instance.outlived_grace() && status.signal() == Some(libc::SIGKILL);
        let excused = status.success() || cut_off || made_way || instance.was_told_to_end();
        Exit {
            status,
            age: instance.age(),
            failed: offence.is_some() || !excused,
            restored,
            offence: offence.or(was_late.then_some(Offence::OutlivedGrace)),
        }
    }

    /// Whether it has been told to end, which it must not undo by a restore or an offence. A
    /// recycled one that has had its caller is replaced however it ends.
    fn is_last(&self, instance: &Instance) -> bool {
        instance.is_ending()
            && !instance.is_restarting
            && !self.broker.is_spent(instance.who().instance)
    }

    /// To be asked before the broker hears that the instance is gone.
    pub(super) fn is_replaced(&self, index: usize, exit: Exit) -> bool {
        let instance = &self.instances[index];
        let who = instance.who();
        let Plan {
            restart, service, ..
        } = &self.blueprint.plans[who.domain];
        let failures = if self.was_of_use(instance) {
            0
        } else {
            instance.slot().failures
        };
        let restarts = *restart
            && (exit.failed || service.restarts_always)
            && service.max_restarts.is_none_or(|most| failures < most);
        self.slots.is_renewable(who.domain)
            && !self.is_last(instance)
            && (restarts || exit.restored || self.broker.is_spent(who.instance))
    }

    pub(super) fn on_exit(&mut self, index: usize, status: ExitStatus) {
        let (instance, exit) = (&self.instances[index], self.judge(index, status));
        let (who, slot) = (instance.who(), instance.slot());
        self.events.push(Event::Exited(who, exit));
        self.events
            .extend(exit.failed.then(|| instance.outdated()).flatten());
        self.broker
            .on_exit(who.instance, exit.ending(), exit.cause(who), exit.failed);
        let restarts = self.is_replaced(index, exit);
        if status.success() && !exit.failed && !restarts && !instance.was_told_to_end() {
            self.ready_by(who.instance, Ready::Exit);
        }
        let service = &self.blueprint.plans[who.domain].service;
        if restarts
            && !(!exit.restored
                && (exit.failed || service.restarts_always)
                && service.max_restarts.is_none()
                && self.order.is_hopeless(slot))
        {
            let least = if exit.restored {
                Duration::ZERO
            } else {
                service.restart_delay
            };
            self.slots.expect_restart(slot, who, exit, least);
        } else {
            self.retire(who, slot, exit);
        }
        // A domain that this one was `after` may have been waiting to stop.
        self.end_domains(|_| false);
    }

    fn was_of_use(&self, instance: &Instance) -> bool {
        self.broker.had_callers(instance.who().instance) || instance.age() >= PROVEN_AFTER
    }

    pub(super) fn on_gone(&mut self, instance: &Instance) {
        let Who {
            instance: id,
            domain,
        } = instance.who();
        self.slots.on_gone(id, self.was_of_use(instance));
        self.broker.on_gone(id);
        if self.blueprint.plans[domain].is_on_demand() {
            self.broker.free_arenas(id);
        }
    }

    /// Leaves a slot empty for good.
    fn retire(&mut self, who: Who, slot: Slot, exit: Exit) {
        self.events.push(Event::Retired(who, exit));
        self.slots
            .set_occupied(who.domain, self.slots.occupied(who.domain) - 1);
        if self.blueprint.plans[who.domain].is_on_demand() {
            return;
        }
        self.broker.retire(who.domain, slot.index);
        let stranded = self.order.stranded_by(who.instance, slot);
        self.events.extend(
            stranded
                .iter()
                .map(|domain| Event::Stranded(who, exit, *domain)),
        );
        self.call_off(|domain| stranded.contains(&domain));
        if self.slots.occupied(who.domain) == 0 {
            if self.slots.close(who.domain) {
                self.trim_wiring();
            }
            self.follow_main();
            self.stop_unspawnable();
        }
    }

    fn call_off(&mut self, chosen: impl Fn(usize) -> bool) {
        let domains = self.order.call_off(chosen);
        for &domain in &domains {
            self.slots.close(domain);
            // Part of a pool runs if the rest could not be started.
            let running = self
                .instances
                .iter()
                .filter(|instance| instance.who().domain == domain)
                .count();
            self.slots.set_occupied(domain, running);
            (running..self.blueprint.plans[domain].instances)
                .for_each(|slot| self.broker.retire(domain, slot));
        }
        if !domains.is_empty() {
            self.trim_wiring();
            self.follow_main();
        }
    }

    /// Lets go of the streams of the on-demand domains that nobody is left to spawn.
    pub(super) fn stop_unspawnable(&mut self) {
        let plans = self.blueprint.plans.iter().enumerate();
        let over = Vec::from_iter(
            plans.map(|(domain, plan)| plan.is_on_demand() && self.broker.is_over(domain)),
        );
        self.stop_renewing(|domain| over[domain]);
    }

    pub(super) fn trim_wiring(&mut self) {
        self.launcher
            .keep_for(|domain| self.slots.is_renewable(domain));
    }

    /// Once `main` has ended, ends every domain that is no longer needed.
    fn follow_main(&mut self) {
        let Some(main) = self
            .blueprint
            .main
            .filter(|main| self.slots.occupied(*main) == 0)
        else {
            return;
        };
        let (needed, circled) = self
            .order
            .after_main(main, |domain| self.slots.occupied(domain) > 0);
        for instance in self
            .instances
            .iter_mut()
            .filter(|instance| circled[instance.who().domain])
        {
            instance.end(
                CIRCLING,
                &self.blueprint.plans[instance.who().domain].service,
            );
        }
        self.end_domains(|domain| !needed[domain]);
    }

    /// Ends the chosen domains, each after those of them that came after it.
    pub(crate) fn end_domains(&mut self, chosen: impl Fn(usize) -> bool) {
        let running = self
            .instances
            .iter()
            .filter(|instance| instance.is_running());
        let turns = self
            .order
            .turns_to_end(&chosen, running.map(|instance| instance.who().domain));
        for instance in self
            .instances
            .iter_mut()
            .filter(|instance| turns[instance.who().domain])
        {
            let plan = &self.blueprint.plans[instance.who().domain];
            let has_more_to_say =
                plan.readers().next().is_some() || !plan.domain().entries.is_empty();
            instance.end(
                if has_more_to_say {
                    TIME_TO_EXIT
                } else {
                    Duration::ZERO
                },
                &plan.service,
            );
        }
        self.stop_renewing(chosen);
    }

    /// Gives the chosen domains no further instance.
    pub(crate) fn stop_renewing(&mut self, chosen: impl Fn(usize) -> bool) {
        self.call_off(&chosen);
        if (0..self.blueprint.plans.len())
            .filter(|domain| chosen(*domain) && self.slots.close(*domain))
            .count()
            > 0
        {
            self.trim_wiring();
            for restart in self.slots.cancel_restarts(chosen) {
                self.retire(restart.previous, restart.slot, restart.exit);
            }
        }
    }
}
