//! Who serves, and the channels to them.

use std::collections::{HashMap, VecDeque};
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use difc_guest_sys::bell::{self, Ringer};
use difc_guest_sys::channel::{self, Lifeline, Parts};
use difc_guest_sys::status::Status;
use difc_guest_sys::wire::{Notice, Recycle, Reply};

use super::table::{Granted, Refusal, plain};
use super::trial::Trial;
use super::{Broker, Finding, Party};
use difc_sandbox::aside::Aside;

/// A caller needs a second channel to an instance only if it failed to open the first. This keeps
/// a hostile one from occupying the callee with new channels.
const RECONNECT_AFTER: Duration = Duration::from_secs(1);

/// A place in a pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Slot {
    /// Its instance does not serve yet, or is to be replaced.
    Awaited,
    Serving(u64),
    /// Its instance is recycled, and has its one caller.
    Held {
        instance: u64,
        caller: u64,
        party: Party,
    },
    /// Its last instance has ended.
    Retired,
}

/// An instance that serves.
#[derive(Debug)]
pub(super) struct Server {
    bell: Ringer,
    pub status: Status,
    pub trial: Trial,
    pub had_callers: bool,
    /// By the caller's instance id.
    links: HashMap<u64, Link>,
    /// At most one notice for each caller, one probe and one `Done`, however long it goes unread.
    notices: VecDeque<(Notice, Vec<OwnedFd>)>,
}

#[derive(Debug)]
struct Link {
    _lifeline: Lifeline,
    made: Instant,
    /// Whether the callee may have an earlier channel from the same caller.
    replaces: bool,
    /// The connection that the caller has passed, until the callee takes it.
    passed: Option<Aside<OwnedFd>>,
}

impl Server {
    pub(super) fn has_caller(&self, caller: u64) -> bool {
        self.links.contains_key(&caller)
    }

    pub(super) fn passed_by(&mut self, caller: u64) -> Option<&mut Option<Aside<OwnedFd>>> {
        self.links.get_mut(&caller).map(|link| &mut link.passed)
    }

    /// Tells a caller that this instance has ended, ahead of the event.
    pub(super) fn cut(&mut self, caller: u64) {
        self.links.remove(&caller);
    }

    /// Queues a notice in place of an unread one on the same matter.
    pub(super) fn notify(&mut self, notice: Notice, fds: Vec<OwnedFd>) {
        self.retract(|queued| match (caller_in(queued), caller_in(&notice)) {
            (None, None) => std::mem::discriminant(queued) == std::mem::discriminant(&notice),
            (queued, new) => queued == new,
        });
        self.notices.push_back((notice, fds));
        self.bell.ring();
    }

    /// Removes the unread notices that match, and says whether there were any.
    fn retract(&mut self, matches: impl Fn(&Notice) -> bool) -> bool {
        let before = self.notices.len();
        self.notices.retain(|(queued, _)| !matches(queued));
        self.notices.len() < before
    }
}

fn caller_in(notice: &Notice) -> Option<u64> {
    match notice {
        Notice::Accept { instance, .. } | Notice::Hangup { instance } => Some(*instance),
        Notice::Probe(_) | Notice::Done => None,
    }
}

impl Broker {
    pub(super) fn server(&mut self, id: u64) -> Option<&mut Server> {
        self.guests.get_mut(&id)?.server.as_mut()
    }

    /// The instances of a domain that serve.
    fn serving(&self, domain: usize) -> Vec<u64> {
        let id = |slot: &Slot| {
            if let Slot::Serving(id) = slot {
                Some(*id)
            } else {
                None
            }
        };
        self.pools[domain].iter().filter_map(id).collect()
    }

    pub(super) fn begin_serving(
        &mut self,
        id: u64,
        domain: usize,
        implemented: &[String],
    ) -> Granted {
        let stated = self.rights.domain(domain);
        let name = &stated.name.value;
        if let Some(entry) = stated
            .entries
            .iter()
            .find(|entry| !implemented.contains(&entry.name))
        {
            let entry = &entry.name.value;
            return Err(Refusal::Denied(format!(
                "the policy declares `{name}.{entry}`, which the service lacks"
            )));
        }
        let guest = self.guests.get_mut(&id).ok_or(Refusal::Illegal)?;
        if stated.entries.is_empty() || guest.server.is_some() {
            let why = if guest.server.is_some() {
                "already serves"
            } else {
                "has no `entries` in the policy"
            };
            return Err(Refusal::Denied(format!("`{name}` {why}")));
        }
        let ((status, page), (bell, listener)) = (Status::create()?, bell::pair()?);
        let (links, notices) = Default::default();
        guest.server = Some(Server {
            bell,
            status,
            trial: Trial::default(),
            had_callers: false,
            links,
            notices,
        });
        self.pools[domain][guest.slot] = Slot::Serving(id);
        self.findings.push((id, Finding::Serving));
        self.release_if_unwanted(domain);
        self.release_if_awaited(id);
        Ok((Reply::Serving(self.recycle(domain)), vec![page, listener.0]))
    }

    /// Links the caller to whichever instance in `slots` has the fewest callers.
    pub(super) fn connect(
        &mut self,
        id: u64,
        party: Party,
        domain: &str,
        slots: &[u32],
    ) -> Granted {
        let (callee, entries) = self
            .rights
            .entries(party, domain)
            .map_err(Refusal::Denied)?;
        let state = |slot: &u32| Some((*slot, *self.pools[callee].get(*slot as usize)?));
        let slots: Vec<(u32, Slot)> = slots
            .iter()
            .map(state)
            .collect::<Option<_>>()
            .ok_or(Refusal::Illegal)?;
        for (_, state) in &slots {
            // It would not ask for one that it holds, had it managed to open the channel.
            if let Slot::Held { instance, .. } = *state {
                self.finish(id, party, Some(instance));
            }
        }
        let mut refusal = None;
        let candidates = slots.iter().filter_map(|(slot, state)| {
            let Slot::Serving(instance) = *state else {
                return None;
            };
            (self
                .run
                .may_link(id, instance)
                .map_err(|why| refusal = Some(why)))
            .ok()?;
            let links = &self.guests.get(&instance)?.server.as_ref()?.links;
            let too_soon = links
                .get(&id)
                .is_some_and(|link| link.made.elapsed() < RECONNECT_AFTER);
            (!too_soon).then_some((links.len(), *slot, instance))
        });
        let is_recycled = self.recycle(callee) != Recycle::Never;
        let has_room = |_: &_| !is_recycled || self.may_hold_more(party, callee);
        let Some((_, slot, instance)) = candidates.min().filter(has_room) else {
            // A caller that has a channel into the pool waits for that one.
            let is_linked = |it: &u64| {
                self.guests[it]
                    .server
                    .as_ref()
                    .is_some_and(|it| it.has_caller(id))
            };
            let waits = || !self.is_on_demand(callee) && self.serving(callee).iter().any(is_linked);
            if let Some(refusal) = refusal.filter(|_| !waits()) {
                return Err(refusal.into());
            }
            let gone = slots.iter().all(|(_, state)| *state == Slot::Retired);
            return plain(if gone { Reply::Gone } else { Reply::NotYet });
        };
        let parts = Parts::new(channel::capacity(&entries))?;
        self.run.link(id, instance);
        let domain = self.rights.name(party).map(str::to_owned);
        let server = self.server(instance).ok_or(Refusal::Illegal)?;
        server.had_callers = true;
        let replaces = server.has_caller(id);
        server.links.insert(
            id,
            Link {
                _lifeline: parts.lifeline,
                made: Instant::now(),
                replaces,
                passed: None,
            },
        );
        server.notify(
            Notice::Accept {
                instance: id,
                domain,
                entries,
            },
            parts.callee,
        );
        if is_recycled {
            self.pools[callee][slot as usize] = Slot::Held {
                instance,
                caller: id,
                party,
            };
        }
        Ok((Reply::Linked { slot, instance }, parts.caller))
    }

    /// Gives an instance no new callers.
    pub(crate) fn withdraw(&mut self, id: u64) {
        let place = self
            .guests
            .get(&id)
            .and_then(|guest| Some((guest.party?, guest.slot)));
        if let Some(slot) = place.and_then(|(domain, slot)| self.pools[domain].get_mut(slot))
            && matches!(*slot, Slot::Serving(instance) | Slot::Held { instance, .. } if instance == id)
        {
            *slot = Slot::Awaited;
        }
    }

    /// Gives an instance that serves its oldest news.
    pub(super) fn next_notice(&mut self, id: u64) -> Granted {
        let server = self.server(id).ok_or(Refusal::Illegal)?;
        let (notice, fds) = server.notices.pop_front().unzip();
        // It asks between calls, and drops that caller's channel next.
        if let Some(Notice::Hangup { instance }) = notice {
            for id in self.departed.release(id, Some(instance)) {
                self.regions.free_arenas(id);
            }
        }
        Ok((Reply::Notice(notice), fds.unwrap_or_default()))
    }

    /// Takes down the channels of a caller that has ended, and gives the callees that had one.
    pub(super) fn hang_up(&mut self, id: u64, party: Party) -> Vec<u64> {
        self.finish(id, party, None);
        let mut callees = Vec::new();
        if self.rights.callees(party).next().is_none() {
            return callees;
        }
        for (&callee, guest) in &mut self.guests {
            let Some(server) = &mut guest.server else {
                continue;
            };
            let Some(link) = server.links.remove(&id) else {
                continue;
            };
            // A callee that never learnt of the caller need not learn of its end.
            if !server.retract(|notice| caller_in(notice) == Some(id)) || link.replaces {
                server.notify(Notice::Hangup { instance: id }, Vec::new());
                callees.push(callee);
                // Nobody is left to report a call that misses its deadline.
                if server.status.due().is_some() {
                    server.trial.report();
                    self.suspects.insert(callee);
                }
            }
        }
        callees
    }

    /// Notes that a slot will get no further instance.
    pub(crate) fn retire(&mut self, domain: usize, slot: usize) {
        self.pools[domain][slot] = Slot::Retired;
        self.release_callees(Some(domain));
    }

    /// Notes that the host will make no further call.
    pub(crate) fn retire_host(&mut self) {
        self.host_has_retired = true;
        self.release_callees(None);
    }

    fn release_callees(&mut self, caller: Party) {
        let callers = self.offspring(caller).into_iter().map(Some).chain([caller]);
        for callee in Vec::from_iter(callers.flat_map(|it| self.rights.callees(it))) {
            self.release_if_unwanted(callee);
        }
    }

    /// Lets a domain stop serving once nobody is left to call it, as a pipe's reader sees its end.
    fn release_if_unwanted(&mut self, domain: usize) {
        if self
            .rights
            .callers(domain)
            .iter()
            .all(|caller| self.is_over(*caller))
        {
            for id in self.serving(domain) {
                self.server(id)
                    .into_iter()
                    .for_each(|server| server.notify(Notice::Done, Vec::new()));
            }
        }
    }
}
