//! The broker as its supervisor sees it: requests go in, and findings and spawns come out.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use difc_core::paths::Params;
use difc_core::run::{InstanceId, Run};
use difc_guest_sys::run;
use difc_guest_sys::wire::{self, Provenance, Reply, Request, Right};
use difc_sandbox::{Error, ErrorKind};
use nix::errno::Errno;
use nix::sys::eventfd::{EfdFlags, EventFd};

use crate::answer::{Answer, Granted, Refusal, failed, plain_run};
use crate::auth::{Authenticators, Permits};
use crate::control::Incoming;
use crate::endings::Record;
use crate::findings::{Act, Ending, Fault, Finding};
use crate::identity::Identity;
use crate::instances::Instances;
use crate::later::{Asker, ProcessId};
use crate::memory::RegionMemory;
use crate::pools::{Pools, Slot};
use crate::rights::{HOST, Requester, Rights};
use crate::server::Server;
use crate::spawns::{Bind, Demand, PendingSpawn, Step};
use crate::table::{Completion, Dispatcher, Outcome};
use crate::tasks::BlockingTasks;
use crate::{forks, record, restore};

/// How many requests are still heard from an instance that has ended.
const MAX_AFTER_EXIT: usize = 1024;

#[derive(Debug)]
pub struct Broker<B: Bind> {
    table: Dispatcher<B>,
    /// Rung by the threads of authenticators and blocking tasks.
    bell: Arc<EventFd>,
    packet: Vec<u8>,
    last_ticket: u64,
}

impl<B: Bind> Broker<B> {
    /// `sizes` are those of the declared regions.
    pub fn new(
        rights: &Arc<Rights>,
        binder: Arc<B>,
        sizes: &[usize],
        authenticators: Authenticators,
    ) -> Result<Self, Error> {
        let cannot_wait = |error: io::Error| Error::cannot("wait for requests", error);
        let bell = Arc::new(
            EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)
                .map_err(|errno| cannot_wait(errno.into()))?,
        );
        let memory = RegionMemory::new(&rights.spec, sizes).ok_or_else(|| {
            Error::new(
                ErrorKind::Unsupported,
                "the regions do not fit the address space",
            )
        })?;
        let run = Run::new(&rights.spec);
        let table = Dispatcher {
            binder,
            rights: Arc::clone(rights),
            instances: Instances::new(bell.as_fd()).map_err(cannot_wait)?,
            pools: Pools::new(rights),
            watchdog: Default::default(),
            permits: Permits::new(rights, authenticators, &bell),
            memory,
            bells: Default::default(),
            attachments: Default::default(),
            relays: Default::default(),
            endings: Default::default(),
            spawn_requests: VecDeque::new(),
            tasks: BlockingTasks::new(&run.rules, &bell),
            run,
        };
        Ok(Self {
            table,
            bell,
            packet: Vec::new(),
            last_ticket: 0,
        })
    }

    /// The memory of a declared region that is not per instance, to load it from its file and save it.
    pub fn region(&mut self, index: usize) -> io::Result<File> {
        self.table
            .memory
            .open(index, HOST, Right::ReadWrite)
            .map(File::from)
    }

    /// Gives a new instance its declared labels, or does nothing if `id` is known. An on-demand instance
    /// takes any free slot.
    pub fn enter(
        &mut self,
        id: InstanceId,
        (party, slot): (Requester, usize),
        params: &Params,
        provenance: Provenance,
    ) {
        let Dispatcher {
            rights,
            run,
            instances,
            pools,
            ..
        } = &mut self.table;
        if instances.get(id).is_err() {
            let on_demand = party.filter(|domain| rights.domain(*domain).is_on_demand());
            let slot = on_demand.map_or(slot, |domain| pools.vacant_slot(instances, domain));
            run.instances
                .enter(id, run.rules.at_launch(party).with_params(params));
            instances.enter(id, party, slot, Identity::new(provenance));
        }
    }

    /// Makes the control socket of an instance that has been entered, and gives its end.
    pub fn open_control_socket(&mut self, id: InstanceId) -> io::Result<OwnedFd> {
        self.table.instances.connect(id)
    }

    /// Welcomes a copy of a checkpoint before it asks, which spares it a round trip.
    pub fn welcome(&mut self, id: InstanceId) {
        let asker = Asker {
            id,
            process: ProcessId::first(id),
            ticket: None,
        };
        let outcome = self.table.decide(
            asker,
            Request::Hello {
                version: wire::VERSION,
            },
            None,
            &mut None,
        );
        self.conclude(asker, None, outcome);
    }

    /// Hears one request from each process that has one, so that none can crowd out another.
    pub fn serve(&mut self) {
        for ready in self.table.instances.ready() {
            if let Some(process) = ready {
                self.on_request(process);
                continue;
            }
            let _ = self.bell.read();
            self.table
                .permits
                .conclude_attempts(&mut self.table.instances);
            for (asker, completion) in self.table.tasks.take_completed(&self.table.instances) {
                let (act, outcome) = self.table.resume(asker, completion);
                self.conclude(asker, act, outcome);
            }
        }
    }

    /// False if the process has sent nothing.
    fn on_request(&mut self, process: ProcessId) -> bool {
        let id = self.table.instances.of_process(process);
        let Some(control) = self.table.instances.control(process) else {
            return false;
        };
        let mut connection = None;
        let request = match control.receive(&mut self.packet) {
            Incoming::Nothing => return false,
            Incoming::Closed => {
                self.on_closed(id, process);
                return false;
            }
            Incoming::Frame(request) => Ok(request),
            Incoming::WithDescriptors(
                request @ (Request::Pass { .. }
                | Request::Fork { .. }
                | Request::Detached(run::Request::Attach { .. })),
            ) => {
                connection = control.take_descriptor();
                if connection.is_some() {
                    Ok(request)
                } else if id == HOST {
                    // The host is trusted not to make closing slow, so it survives a lack of descriptors.
                    control.skip();
                    Err(Refusal::Os(Errno::EMFILE.into()))
                } else {
                    Err(Refusal::Illegal)
                }
            }
            Incoming::Malformed | Incoming::WithDescriptors(_) => Err(Refusal::Illegal),
        };
        self.last_ticket += 1;
        let is_fork_request = matches!(request, Ok(Request::Fork { .. }));
        let asker = Asker {
            id,
            process,
            ticket: matches!(request, Ok(Request::Detached(_))).then_some(self.last_ticket),
        };
        let act = if let Ok(Request::Run(request) | Request::Detached(request)) = &request {
            record::act_of(request)
        } else {
            None
        };
        let outcome = request.and_then(|request| {
            self.table
                .decide(asker, request, act.as_ref(), &mut connection)
        });
        if !is_fork_request {
            self.conclude(asker, act, outcome);
        } else if let Some(answer) = outcome.transpose().and_then(answer_to) {
            forks::answer(connection, answer);
        } else {
            self.table.calls().kill(id, Fault::MalformedRequest);
        }
        self.table.bells.ring(&mut self.table.run);
        true
    }

    fn on_closed(&mut self, id: InstanceId, process: ProcessId) {
        let table = &mut self.table;
        if process == ProcessId::first(id) {
            return table.instances.stop_listening(id);
        }
        table
            .spawn_requests
            .retain(|request| request.asker.process != process);
        table.instances.disconnect_fork(process);
        if let Ok(party) = table.instances.get(id).map(|instance| instance.party) {
            table.calls().close(id, party, process);
        }
    }

    /// Records `act` and sends the answer. An illegal request ends the one who asked, and nothing else.
    fn conclude(&mut self, asker: Asker, act: Option<Act>, outcome: Outcome) {
        let (id, instances) = (asker.id, &mut self.table.instances);
        let granted = outcome.transpose();
        if let Some(granted) = &granted {
            instances.report(
                id,
                act.and_then(|act| record::finding(act, granted.as_ref().err())),
            );
        }
        // A fork can end while its request is worked on.
        if instances.control(asker.process).is_none() {
            return;
        }
        let Some(guest) = instances.guest(id) else {
            return;
        };
        let answer = match granted.map(answer_to) {
            None if self.table.tasks.is_running(asker) => guest.later.put_off(asker),
            None => None,
            Some(Some(answer)) => guest.later.keep(asker, answer),
            Some(None) => return self.table.calls().kill(id, Fault::MalformedRequest),
        };
        if answer
            .zip(instances.control(asker.process))
            .is_some_and(|(answer, control)| !control.send(answer))
        {
            self.table.calls().kill(id, Fault::MalformedRequest);
        }
    }

    /// The next spawn to start. Those that are refused are answered on the way.
    pub fn next_spawn(&mut self) -> Option<(PendingSpawn, Demand<B::Plan>)> {
        while let Some(request) = self.table.spawn_requests.pop_front() {
            let (parent, asked, binder) = (
                request.asker,
                request.describe(&self.table.rights),
                Arc::clone(&self.table.binder),
            );
            let started = match self
                .table
                .spawns(parent.id)
                .and_then(|mut spawns| spawns.consider(request, &binder))
            {
                Ok(Step::Start(spawn)) => return Some(*spawn),
                Ok(Step::Prepare(bytes, prepare)) => {
                    self.table
                        .tasks
                        .start(&self.table.instances, parent, bytes, || {
                            Completion::Prepared(prepare())
                        })
                }
                Ok(Step::NotStarted(why)) => {
                    self.not_started(parent, &asked, why);
                    continue;
                }
                Ok(Step::Wait) => {
                    self.conclude(parent, None, plain_run(run::Reply::Pending).map(Some));
                    continue;
                }
                Err(refusal) => Err(refusal),
            };
            self.conclude(parent, Some(Act::Spawn(asked)), started.map(|()| None));
        }
        None
    }

    /// Tells a parent how the start of its child went.
    pub fn on_spawned(&mut self, pending: PendingSpawn, started: Result<InstanceId, String>) {
        let parent = pending.asker;
        match started {
            Ok(id) => {
                let act = Act::Spawn(format!("{} (instance {id})", pending.asked));
                let granted = self
                    .table
                    .spawns(parent.id)
                    .and_then(|mut spawns| spawns.adopt(pending, id));
                self.conclude(parent, Some(act), granted.map(Some));
                if parent.is_fork() && self.table.instances.control(parent.process).is_none() {
                    self.table.instances.abandon(id);
                }
            }
            Err(why) => self.not_started(parent, &pending.asked, why),
        }
    }

    fn not_started(&mut self, parent: Asker, asked: &str, why: String) {
        let act = Act::Spawn(format!("{asked} (not started)"));
        self.conclude(
            parent,
            Some(act),
            plain_run(run::Reply::NotStarted(why)).map(Some),
        );
    }

    /// Gives an instance no new callers.
    pub fn withdraw(&mut self, id: InstanceId) {
        self.table.pools.withdraw(&self.table.instances, id);
    }

    /// Hears what an instance that has exited still had to say, and gives it no new callers.
    pub fn drain(&mut self, id: InstanceId) {
        (0..MAX_AFTER_EXIT)
            .take_while(|_| self.on_request(ProcessId::first(id)))
            .for_each(drop);
        self.withdraw(id);
    }

    /// Notes that the instance `cause` names could not be started in a slot.
    pub fn on_not_started(&mut self, slot: (usize, usize), cause: wire::Ending) {
        let labels = self.table.run.rules.at_launch(Some(slot.0));
        self.table.endings.add(
            slot,
            Record {
                ending: cause,
                labels,
                peers: Vec::new(),
            },
            true,
        );
    }

    /// `cause` is what the supervisor knows of how it ended.
    pub fn on_exit(
        &mut self,
        id: InstanceId,
        ending: Ending,
        mut cause: wire::Ending,
        failed: bool,
    ) {
        let Dispatcher {
            run,
            instances,
            endings,
            ..
        } = &mut self.table;
        if let (Ok(instance), Ok(labels)) = (instances.get(id), run.instances.context(id)) {
            let (words, server) = (
                instance.guest().map(|guest| &guest.last_words),
                instances.server(id),
            );
            // A panic that was caught, or a violation that was handled, is not what it died of.
            let has_panicked = cause.code == Some(101) || cause.signal == Some(libc::SIGABRT);
            cause.panic = words
                .and_then(|words| words.panic.clone())
                .filter(|_| has_panicked);
            cause.violation = words
                .and_then(|words| words.violation.clone())
                .filter(|_| cause.signal == Some(libc::SIGSEGV));
            let peers = server
                .into_iter()
                .flat_map(Server::callers)
                .chain(instance.child.as_ref().and_then(|child| child.parent));
            let record = Record {
                ending: cause,
                labels: labels.clone(),
                peers: peers.collect(),
            };
            endings.add(
                (instance.party.unwrap_or_default(), instance.slot),
                record,
                failed && server.is_none(),
            );
        }
        self.table
            .spawn_requests
            .retain(|request| request.asker.id != id);
        if let Some(child) = self
            .table
            .instances
            .get_mut(id)
            .ok()
            .and_then(|instance| instance.child.as_mut())
        {
            child.ending = Some(ending);
        }
    }

    /// Forgets an instance, all of whose processes have ended.
    pub fn on_gone(&mut self, id: InstanceId) {
        self.withdraw(id);
        let table = &mut self.table;
        let last_labels = table.run.leave(id);
        table.bells.forget(id);
        table.attachments.on_gone(id);
        table.relays.on_gone(id);
        table.bells.ring(&mut table.run);
        table.regions(id).release_unused();
        table.memory.forget_private(id);
        let party = table.instances.connected(id).map(|instance| instance.party);
        let callees = party
            .map(|party| table.calls().hang_up(id, party))
            .unwrap_or_default();
        for caller in table.instances.on_gone(id, last_labels, callees) {
            table.memory.free_arenas(caller);
        }
    }

    /// Lets others allocate what an instance that is gone had, once no call of its is at work.
    pub fn free_arenas(&mut self, id: InstanceId) {
        if !self.table.instances.defer_arenas(id) {
            self.table.memory.free_arenas(id);
        }
    }

    /// Notes that a slot will get no further instance.
    pub fn retire(&mut self, domain: usize, slot: usize) {
        self.table.pools.set(domain, slot, Slot::Retired);
        self.table.calls().release_callees(Some(domain));
    }

    /// Notes that the host will make no further call.
    pub fn retire_host(&mut self) {
        self.table.pools.retire_host();
        self.table.calls().release_callees(None);
    }

    /// Whether a domain will never ask for anything again.
    pub fn is_over(&self, domain: usize) -> bool {
        self.table.pools.is_over(Some(domain))
    }

    /// The instances that are in a call, by their own account.
    pub fn busy(&self) -> impl Iterator<Item = InstanceId> {
        self.table.instances.busy()
    }

    pub fn had_callers(&self, id: InstanceId) -> bool {
        self.table.instances.had_callers(id)
    }

    /// Whether an instance is recycled and has had its caller.
    pub fn is_spent(&self, id: InstanceId) -> bool {
        restore::is_spent(&self.table.rights, &self.table.instances, id)
    }

    /// Whether anything still runs that was spawned from this slot, directly or not.
    pub fn has_descendants(&self, domain: usize, slot: usize) -> bool {
        self.table
            .instances
            .children()
            .any(|(instance, child)| !instance.is_gone() && child.root == (Some(domain), slot))
    }

    /// Does what is due, and says how long it is until the next thing.
    pub fn tick(&mut self) -> Option<Duration> {
        for id in self.table.watchdog.review(&mut self.table.instances) {
            self.table.calls().kill(id, Fault::MissedDeadline);
        }
        self.table.watchdog.next_review()
    }

    pub fn take_findings(&mut self) -> Vec<(InstanceId, Finding)> {
        self.table.instances.take_findings()
    }
}

/// `None` for an illegal request.
fn answer_to(granted: Granted) -> Option<Answer> {
    let refused = |reply| Some((reply, Vec::new()));
    match granted {
        Ok(answer) => Some(answer),
        Err(Refusal::Denied(reason)) => refused(Reply::Denied(reason)),
        Err(Refusal::Quota(reason)) => refused(Reply::Run(run::Reply::Quota(reason))),
        Err(Refusal::Os(error)) => refused(failed(&error)),
        Err(Refusal::Illegal) => None,
    }
}

/// Readable when [`Broker::serve`] has something to do.
impl<B: Bind> AsFd for Broker<B> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.table.instances.as_fd()
    }
}
