//! Who serves, and the channels to them.

use difc_core::run::{InstanceId, Run};
use difc_core::spec::Recycle;
use difc_guest_sys::channel::{self, Parts};
use difc_guest_sys::run;
use difc_guest_sys::wire::{Notice, Reply};
use difc_sandbox::limits::can_spare;

use crate::answer::{Granted, Refusal, denied, plain, plain_run};
use crate::convert::wire_recycle;
use crate::findings::{Fault, Finding};
use crate::instances::Instances;
use crate::later::{Asker, ProcessId};
use crate::pools::{Pools, Slot};
use crate::restore;
use crate::rights::{HOST, Requester, Rights};
use crate::server::Server;
use crate::watchdog::Watchdog;

/// What the requests about calls work on.
pub(crate) struct Calls<'a> {
    pub rights: &'a Rights,
    pub run: &'a mut Run,
    pub instances: &'a mut Instances,
    pub pools: &'a mut Pools,
    pub watchdog: &'a mut Watchdog,
}

impl Calls<'_> {
    pub(crate) fn begin_serving(
        &mut self,
        id: InstanceId,
        domain: usize,
        implemented: &[String],
        room: Option<u32>,
    ) -> Granted {
        let (declared, slot) = (self.rights.domain(domain), self.instances.get(id)?.slot);
        let name = &declared.name.value;
        if let Some(entry) = declared
            .entries
            .iter()
            .find(|entry| !implemented.contains(&entry.name))
        {
            return denied(format!(
                "the policy declares `{name}.{}`, which the service lacks",
                entry.name
            ));
        }
        let guest = self.instances.guest(id).ok_or(Refusal::Illegal)?;
        if guest.server.is_some() {
            return denied(format!("`{name}` already serves"));
        } else if declared.entries.is_empty() {
            return denied(format!("`{name}` has no `entries` in the policy"));
        }
        let (server, fds) = Server::new(room)?;
        guest.server = Some(server);
        self.pools.set(domain, slot, Slot::Serving(id));
        self.instances.report(id, Finding::Serving);
        self.release_if_unwanted(domain);
        if self
            .instances
            .child(id)
            .is_some_and(|child| child.is_awaited)
        {
            tell_to_stop_serving(self.instances, id);
        }
        Ok((Reply::Serving(wire_recycle(declared.recycle)), fds))
    }

    /// What `party` may call in a domain that starts with the run.
    pub(crate) fn describe_pool(&self, party: Requester, name: &str) -> Granted {
        let callee = self.rights.named(name)?;
        let (entries, domain) = (
            self.rights.entries(party, callee)?,
            self.rights.domain(callee),
        );
        if domain.is_on_demand() {
            return denied(format!(
                "`{name}` starts on demand: spawn an instance, and call that"
            ));
        }
        let slots = u32::try_from(domain.instances).or(Err(Refusal::Illegal))?;
        plain(Reply::Callee {
            slots,
            entries,
            recycle: wire_recycle(domain.recycle),
        })
    }

    /// The terms on which `party` may keep a keyed pool.
    pub(crate) fn describe_keyed(&self, party: Requester, name: &str) -> Granted {
        let callee = self.rights.named(name)?;
        let (entries, domain) = (
            self.rights.entries(party, callee)?,
            self.rights.domain(callee),
        );
        let (Some(keyed), [param]) = (domain.keyed, &domain.params[..]) else {
            return denied(format!("`{name}` has no `pool` in the policy"));
        };
        if !self.rights.spawns(party).any(|listed| listed == callee) {
            return denied(format!(
                "`{}` does not list `{name}` in `spawns`",
                self.rights.name(party).unwrap_or("host")
            ));
        }
        plain(Reply::Keyed {
            param: param.clone(),
            idle: keyed.idle,
            max_instances: keyed.max_instances,
            entries,
        })
    }

    /// What `party` may call in one instance.
    pub(crate) fn describe_instance(&self, party: Requester, instance: InstanceId) -> Granted {
        let Some(callee) = self.run.instances.context(instance)?.domain() else {
            return denied("the host has no entries");
        };
        let domain = self.rights.domain(callee).name.value.clone();
        plain_run(run::Reply::Callee {
            domain,
            entries: self.rights.entries(party, callee)?,
        })
    }

    /// Links the caller to whichever instance in `slots` has the fewest channels.
    pub(crate) fn connect(
        &mut self,
        Asker { id, process, .. }: Asker,
        party: Requester,
        callee: usize,
        slots: &[u32],
        has_lifeline: bool,
    ) -> Granted {
        let (domain, entries) = (
            self.rights.domain(callee),
            self.rights.entries(party, callee)?,
        );
        let state = |slot: &u32| Some((*slot, self.pools.get(callee, *slot as usize)?));
        let slots: Vec<(u32, Slot)> = slots
            .iter()
            .map(state)
            .collect::<Option<_>>()
            .ok_or(Refusal::Illegal)?;
        for (_, state) in &slots {
            // A caller that asks again for an instance that it holds has failed to open the channel.
            if let Slot::Held { instance, .. } = *state {
                restore::release_held(
                    self.rights,
                    self.pools,
                    self.instances,
                    (id, party),
                    Some(process),
                    Some(instance),
                );
            }
        }
        let (mut refusal, mut no_room) = (None, None);
        let candidates = slots.iter().filter_map(|(slot, state)| {
            let Slot::Serving(instance) = *state else {
                return None;
            };
            self.run
                .instances
                .may_link(id, instance)
                .map_err(|why| refusal = Some(why))
                .ok()?;
            let server = self.instances.server(instance)?;
            self.check_room(server, (id, party, process), callee)
                .map_err(|why| no_room = Some(why))
                .ok()?;
            Some((server.load_for(process)?, *slot, instance))
        });
        let is_recycled = domain.recycle != Recycle::Never;
        let has_room = |_: &_| !is_recycled || self.pools.may_hold_more(party, callee);
        let Some((_, slot, instance)) = candidates.min().filter(has_room) else {
            // A caller that has a channel into the pool waits for that one.
            let waits = || {
                !domain.is_on_demand()
                    && self
                        .pools
                        .serving(callee)
                        .any(|server| self.instances.has_channel(id, server))
            };
            if let Some(refusal) = refusal.filter(|_| !waits()) {
                return Err(refusal.into());
            }
            let has_channel = |server| {
                self.instances
                    .server(server)
                    .is_some_and(|server| server.number_of(id, process).is_some())
            };
            if let Some(no_room) = no_room
                .filter(|_| domain.is_on_demand() || !self.pools.serving(callee).any(has_channel))
            {
                return Err(no_room);
            }
            let is_gone = slots.iter().all(|(_, state)| *state == Slot::Retired);
            return plain(if is_gone { Reply::Gone } else { Reply::NotYet });
        };

        let mut parts = Parts::new(channel::capacity(&entries))?;
        if !has_lifeline {
            parts.caller.pop();
        }
        self.run.instances.link(id, instance);
        let server = self
            .instances
            .server_mut(instance)
            .ok_or(Refusal::Illegal)?;
        let domain = self.rights.name(party).map(str::to_owned);
        server.add_channel(
            (id, party, process),
            has_lifeline.then_some(parts.lifeline),
            (domain, entries, parts.callee),
        );
        if is_recycled {
            self.pools.set(
                callee,
                slot as usize,
                Slot::Held {
                    instance,
                    caller: id,
                    process,
                    party,
                },
            );
        }
        Ok((
            Reply::Linked {
                slot,
                instance: instance.0,
            },
            parts.caller,
        ))
    }

    /// Each channel costs its callee descriptors, so a caller that forks gets only its domain's share of the callee's room.
    fn check_room(
        &self,
        server: &Server,
        (id, party, process): (InstanceId, Requester, ProcessId),
        callee: usize,
    ) -> Result<(), Refusal> {
        let Some(further) = server.further_channels(id, process) else {
            return Ok(());
        };
        let (name, caller) = (
            &self.rights.domain(callee).name.value,
            self.rights.name(party).unwrap_or("host"),
        );
        let Some(room) = server.room else {
            return denied(format!(
                "`{name}` takes calls from only one process of an instance; build it with a later guest library"
            ));
        };
        let share = room as usize / self.rights.callers(callee).len().max(1);
        if further >= share {
            return Err(Refusal::Quota(format!(
                "`{name}` has room for {share} further channels from the processes of `{caller}`; raise its `limits.files`"
            )));
        }
        // The lifeline, and both ends until they are fetched.
        can_spare(8)
            .then_some(())
            .ok_or(Refusal::Os(nix::Error::EMFILE.into()))
    }

    /// Links the caller to one instance, as if that were a pool of one.
    pub(crate) fn connect_to(
        &mut self,
        asker: Asker,
        party: Requester,
        instance: InstanceId,
        has_lifeline: bool,
    ) -> Granted {
        let Some(target) = self.instances.connected(instance) else {
            return plain(Reply::Gone);
        };
        let callee = target.party.ok_or(Refusal::Illegal)?;
        // Its slot may have gone to another by now.
        if matches!(self.pools.get(callee, target.slot), Some(Slot::Serving(other)) if other != instance)
        {
            return plain(Reply::NotYet);
        }
        let slot = u32::try_from(target.slot).or(Err(Refusal::Illegal))?;
        let (mut reply, fds) = self.connect(asker, party, callee, &[slot], has_lifeline)?;
        if let Reply::Linked { slot, .. } = &mut reply {
            *slot = 0;
        }
        Ok((reply, fds))
    }

    /// Acts on a caller's report that its call has missed the deadline.
    pub(crate) fn on_overdue(&mut self, caller: InstanceId, callee: InstanceId) {
        // The host is trusted, and if it is the only caller, nobody else's call was in the way.
        let domain = self
            .instances
            .connected(callee)
            .and_then(|instance| instance.party);
        let is_alone = |domain| {
            self.rights.callers(domain).len() == 1
                || restore::is_spent(self.rights, self.instances, callee)
        };
        let is_conclusive = caller == HOST && domain.is_some_and(is_alone);
        match self.instances.server_mut(callee) {
            Some(server) if is_conclusive && server.has_caller(caller) => {
                // So that a late answer does not win the instance another call.
                server.cut(caller);
                self.kill(callee, Fault::MissedDeadline);
            }
            _ => self.suspect(caller, callee),
        }
    }

    /// Looks into a callee, if the one who reports it is its caller.
    pub(crate) fn suspect(&mut self, caller: InstanceId, callee: InstanceId) {
        if let Some(server) = self
            .instances
            .server_mut(callee)
            .filter(|server| server.has_caller(caller))
        {
            self.watchdog.suspect(callee, server);
        }
    }

    pub(crate) fn kill(&mut self, id: InstanceId, fault: Fault) {
        self.pools.withdraw(self.instances, id);
        self.instances.kill(id, fault);
    }

    /// Takes down the channels of a caller that has ended, and gives the callees that may be at work for it.
    pub(crate) fn hang_up(&mut self, id: InstanceId, party: Requester) -> Vec<InstanceId> {
        restore::release_held(
            self.rights,
            self.pools,
            self.instances,
            (id, party),
            None,
            None,
        );
        let mut callees = Vec::new();
        if self.rights.callees(party).is_empty() {
            return callees;
        }
        for (callee, server) in self
            .instances
            .servers_mut()
            .filter(|(callee, _)| *callee != id)
        {
            if server.hang_up(id) {
                callees.push(callee);
                // Nobody is left to report a call that misses its deadline.
                if server.status.due().is_some() {
                    self.watchdog.suspect(callee, server);
                }
            }
        }
        callees
    }

    /// Takes down the channels of a forked process that has ended.
    pub(crate) fn close(&mut self, id: InstanceId, party: Requester, process: ProcessId) {
        restore::release_held(
            self.rights,
            self.pools,
            self.instances,
            (id, party),
            Some(process),
            None,
        );
        for (callee, server) in self.instances.servers_mut() {
            if server.close(id, process) && server.status.due().is_some() {
                self.watchdog.suspect(callee, server);
            }
        }
    }

    /// For a party that may just have made its last call.
    pub(crate) fn release_callees(&mut self, caller: Requester) {
        let callers = self
            .rights
            .offspring(caller)
            .into_iter()
            .map(Some)
            .chain([caller]);
        for callee in callers.flat_map(|caller| self.rights.callees(caller)) {
            self.release_if_unwanted(callee);
        }
    }

    /// Lets a domain stop serving once nobody is left to call it, as a pipe's reader sees its end.
    fn release_if_unwanted(&mut self, domain: usize) {
        if self
            .rights
            .callers(domain)
            .iter()
            .all(|caller| self.pools.is_over(*caller))
        {
            self.pools
                .serving(domain)
                .for_each(|id| tell_to_stop_serving(self.instances, id));
        }
    }
}

/// Lets an instance stop serving.
pub(crate) fn tell_to_stop_serving(instances: &mut Instances, id: InstanceId) {
    if let Some(server) = instances.server_mut(id) {
        server.notify(Notice::Done, Vec::new());
    }
}
