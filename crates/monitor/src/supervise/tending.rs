//! Hears when an instance is ready, and when it has reached a limit.

use std::collections::HashSet;
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::sync::Weak;

use difc_core::net::Address;
use difc_policy::Ready;

use super::order::Settling;
use super::poller::Token;
use super::{Event, Seat, Supervisor, Who};
use crate::decision::Act;
use crate::error::Error;
use crate::plan::Plan;
use crate::requests::Offence;
use crate::service::{Fittings, Limit};

/// An instance as a service, until its processes are gone.
#[derive(Debug)]
pub(super) struct Tended {
    who: Who,
    seat: Seat,
    fittings: Fittings,
    /// Its output files, for as long as something is on its way to them.
    files: Vec<Weak<File>>,
    is_ready: bool,
    listening: HashSet<String>,
}

impl Tended {
    fn watched(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let Fittings { alarm, notices, .. } = &self.fittings;
        let alarm = alarm.iter().map(AsFd::as_fd);
        alarm.chain(notices.iter().flat_map(|it| it.watched()))
    }
}

impl Supervisor {
    /// For an instance that has just been started.
    pub(super) fn tend(
        &mut self,
        who: Who,
        seat: Seat,
        fittings: Fittings,
        files: Vec<Weak<File>>,
    ) -> Result<(), Error> {
        let tended = self.tended.entry(who.instance).or_insert(Tended {
            who,
            seat,
            fittings,
            files,
            is_ready: false,
            listening: HashSet::new(),
        });
        for fd in tended.watched() {
            self.poller.add(fd, Token::Service(who.instance))?;
        }
        self.start_clock(who);
        self.ready_by(who.instance, Ready::Started);
        Ok(())
    }

    /// For the next copy of a checkpoint, which takes over the fittings of the `previous`.
    pub(super) fn tend_next(&mut self, previous: u64, who: Who) {
        if let Some(tended) = self.tended.remove(&previous) {
            for fd in tended.watched() {
                self.poller.rename(fd, Token::Service(who.instance));
            }
            self.tended.insert(who.instance, Tended { who, ..tended });
        }
        self.start_clock(who);
    }

    fn start_clock(&mut self, who: Who) {
        let wall = self.blueprint.plans[who.domain].service.limits.wall;
        if let Some(wall) = wall {
            self.kill(who.instance, *wall, Some(Offence::Exceeded(Limit::Wall)));
        }
    }

    /// Notes that an instance has done `what`, which may be how its domain becomes ready.
    pub(super) fn ready_by(&mut self, id: u64, what: Ready) {
        let Some(tended) = self.tended.get_mut(&id) else {
            return;
        };
        let (who, seat) = (tended.who, tended.seat);
        if self.blueprint.plans[who.domain].service.ready == what && !tended.is_ready {
            tended.is_ready = true;
            let files = std::mem::take(&mut tended.files);
            match what {
                Ready::Exit => self.order.settling.push(Settling { who, seat, files }),
                _ => self.note_ready(who, seat),
            }
        }
    }

    /// Passes on what the threads that serve routed calls have decided.
    pub(super) fn hear_decisions(&mut self) {
        for (who, decision) in self.workers.decisions() {
            let grant = match &decision.act {
                Act::Listen(address) if decision.allowed => listen_grant(
                    &self.blueprint.plans[who.domain],
                    &address.lower(Path::to_owned),
                ),
                _ => None,
            };
            self.events.push(Event::Decided(who, decision));
            grant
                .into_iter()
                .for_each(|grant| self.listens(who.instance, grant.to_string()));
        }
    }

    /// Notes that an instance listens on the address of one of its grants.
    fn listens(&mut self, id: u64, address: String) {
        let Some(tended) = self.tended.get_mut(&id) else {
            return;
        };
        tended.listening.insert(address);
        if tended.listening.len() >= self.blueprint.plans[tended.who.domain].service.addresses {
            self.ready_by(id, Ready::Listen);
        }
    }

    pub(super) fn hear_service(&mut self, id: u64) {
        let Some(Tended { who, fittings, .. }) = self.tended.get_mut(&id) else {
            return;
        };
        let (who, reached) = (*who, fittings.reached());
        if let Some(notices) = &mut fittings.notices {
            let heard = notices.hear();
            if heard.is_last {
                self.poller.remove(notices.socket());
            }
            if heard.is_ready {
                self.ready_by(id, Ready::Notify);
            }
        }
        for limit in reached {
            if !limit.is_fatal() {
                self.events.push(Event::Reached(who, limit));
            } else if let Some(index) = self.index(id) {
                // With its template, which may be to blame, and whose alarm would not ring again.
                self.instances[index].abort(Some(Offence::Exceeded(limit)));
            }
        }
    }

    pub(super) fn untend(&mut self, id: u64) {
        if let Some(tended) = self.tended.remove(&id) {
            tended.watched().for_each(|fd| self.poller.remove(fd));
        }
    }

    /// Signals the instances of the domains that list this signal.
    pub(crate) fn signal_listers(&self, signal: i32) {
        let lists = |domain: usize| self.blueprint.plans[domain].service.lists(signal);
        let listers = self.instances.iter().filter(|it| lists(it.who().domain));
        listers.for_each(|instance| instance.signal(signal));
    }
}

/// The `listen` grant by which an instance listens at `address`: a bare port if there is one, else
/// the address itself, else a wildcard.
fn listen_grant(plan: &Plan, address: &Address) -> Option<Address> {
    let grants = plan
        .domain()
        .addresses()
        .filter_map(|(grant, connects)| (!connects && grant.covers(address)).then_some(grant));
    grants
        .min_by_key(|grant| (!matches!(grant, Address::Port(_)), *grant != address))
        .cloned()
}
