//! The one table of instances, from an instance's start until nothing refers to it any more.

use std::collections::{HashMap, HashSet};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use difc_core::run::{InstanceId, SecurityContext};
use difc_guest_sys::wire::Ending;
use difc_sandbox::deferred_close;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};

use crate::answer::Refusal;
use crate::child::Child;
use crate::control::Control;
use crate::findings::{Fault, Finding, Violation};
use crate::identity::Identity;
use crate::later::{Later, ProcessId};
use crate::rights::Requester;
use crate::server::Server;

/// How many of an instance's violations are passed on, so that it cannot drown out other news.
const MAX_VIOLATIONS: u32 = 100;

#[derive(Debug)]
pub(crate) struct Instance {
    pub party: Requester,
    /// Its place in its domain's pool.
    pub slot: usize,
    pub identity: Identity,
    /// Present if a guest has spawned it, until it is gone and its parent has let go of it.
    pub child: Option<Child>,
    state: State,
}

#[derive(Debug)]
enum State {
    /// It has no control socket.
    Unconnected,
    Connected(Box<Guest>),
    /// All its processes have ended.
    Gone(Remains),
}

#[derive(Debug)]
pub(crate) struct Guest {
    pub control: Control,
    /// Whether the first process has begun to use its socket.
    pub has_greeted: bool,
    /// The control sockets of its other processes.
    pub forks: HashMap<ProcessId, Control>,
    pub server: Option<Server>,
    /// By key, the input of its coming spawns.
    pub staged: HashMap<u64, Vec<u8>>,
    pub later: Later,
    /// What it has reported of its own end.
    pub last_words: Ending,
    violations: u32,
}

impl Guest {
    /// Whether several of its processes use the monitor, so that none can speak for all.
    pub(crate) fn is_shared(&self) -> bool {
        usize::from(self.has_greeted) + self.forks.len() > 1
    }
}

#[derive(Debug)]
struct Remains {
    last_labels: Option<SecurityContext>,
    /// The instances that may still be in a call from it, at work on memory that it lent.
    callees: Vec<InstanceId>,
    /// Whether its arenas are to be freed as soon as `callees` is empty.
    arenas_are_due: bool,
}

impl Instance {
    pub(crate) fn guest(&self) -> Option<&Guest> {
        if let State::Connected(guest) = &self.state {
            Some(guest)
        } else {
            None
        }
    }

    fn guest_mut(&mut self) -> Option<&mut Guest> {
        if let State::Connected(guest) = &mut self.state {
            Some(guest)
        } else {
            None
        }
    }

    pub(crate) fn is_gone(&self) -> bool {
        matches!(self.state, State::Gone(_))
    }

    pub(crate) fn last_labels(&self) -> Option<&SecurityContext> {
        if let State::Gone(remains) = &self.state {
            remains.last_labels.as_ref()
        } else {
            None
        }
    }

    /// Whether it can still ask, or a call of its may be at work.
    pub(crate) fn is_at_work(&self) -> bool {
        match &self.state {
            State::Unconnected => false,
            State::Connected(_) => true,
            State::Gone(remains) => !remains.callees.is_empty(),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Instances {
    table: HashMap<InstanceId, Instance>,
    /// Those in the table that have a `child` part, and those that are gone while a call of theirs may be
    /// at work. Most runs have neither, and then no exit costs a pass over the table.
    children: HashSet<InstanceId>,
    departed: HashSet<InstanceId>,
    /// The instances of the processes that are in some guest's `forks`.
    forks: HashMap<ProcessId, InstanceId>,
    /// The control sockets, each under its process's id.
    sockets: Epoll,
    findings: Vec<(InstanceId, Finding)>,
}

impl Instances {
    pub(crate) fn new(bell: BorrowedFd<'_>) -> io::Result<Self> {
        let sockets = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        sockets.add(bell, EpollEvent::new(EpollFlags::EPOLLIN, 0))?;
        Ok(Self {
            table: HashMap::new(),
            children: HashSet::new(),
            departed: HashSet::new(),
            forks: HashMap::new(),
            sockets,
            findings: Vec::new(),
        })
    }

    /// Those that have sent something, and `None` for the bell.
    pub(crate) fn ready(&self) -> impl Iterator<Item = Option<ProcessId>> + use<> {
        let mut events = [EpollEvent::empty(); 64];
        let count = self
            .sockets
            .wait(&mut events, EpollTimeout::ZERO)
            .unwrap_or(0);
        events
            .into_iter()
            .take(count)
            .map(|event| (event.data() != 0).then(|| ProcessId(event.data())))
    }

    pub(crate) fn enter(
        &mut self,
        id: InstanceId,
        party: Requester,
        slot: usize,
        identity: Identity,
    ) {
        self.table.insert(
            id,
            Instance {
                party,
                slot,
                identity,
                child: None,
                state: State::Unconnected,
            },
        );
    }

    /// Makes the control socket of an instance, and gives its end.
    pub(crate) fn connect(&mut self, id: InstanceId) -> io::Result<OwnedFd> {
        let instance = self.table.get_mut(&id).ok_or(io::ErrorKind::NotFound)?;
        let (control, theirs) = Control::pair()?;
        self.sockets
            .add(&control, EpollEvent::new(EpollFlags::EPOLLIN, id.0))?;
        instance.state = State::Connected(Box::new(Guest {
            control,
            has_greeted: false,
            forks: HashMap::new(),
            server: None,
            staged: HashMap::new(),
            later: Later::default(),
            last_words: Ending::default(),
            violations: 0,
        }));
        Ok(theirs)
    }

    /// Makes a control socket for a further process of an instance, and gives its end.
    pub(crate) fn connect_fork(
        &mut self,
        id: InstanceId,
        process: ProcessId,
    ) -> io::Result<OwnedFd> {
        let guest = self
            .table
            .get_mut(&id)
            .and_then(Instance::guest_mut)
            .ok_or(io::ErrorKind::NotFound)?;
        let (control, theirs) = Control::pair()?;
        self.sockets
            .add(&control, EpollEvent::new(EpollFlags::EPOLLIN, process.0))?;
        guest.forks.insert(process, control);
        self.forks.insert(process, id);
        Ok(theirs)
    }

    /// Forgets a further process, and kills the children that it had spawned.
    pub(crate) fn disconnect_fork(&mut self, process: ProcessId) {
        let id = self.of_process(process);
        self.forks.remove(&process);
        if let Some(guest) = self.table.get_mut(&id).and_then(Instance::guest_mut) {
            guest.later.forget(process);
            // Closing is not enough if the host has forked.
            guest
                .forks
                .remove(&process)
                .inspect(|control| _ = self.sockets.delete(control));
        }
        let is_orphan = |other: &InstanceId| {
            self.is_parent(id, *other)
                && self
                    .child(*other)
                    .is_some_and(|child| child.spawner == process)
        };
        for orphan in Vec::from_iter(self.children.iter().copied().filter(is_orphan)) {
            self.abandon(orphan);
        }
    }

    /// The instance of a process. That of a fork which has ended is one that never was.
    pub(crate) fn of_process(&self, process: ProcessId) -> InstanceId {
        self.forks
            .get(&process)
            .copied()
            .unwrap_or(InstanceId(process.0))
    }

    pub(crate) fn control(&self, process: ProcessId) -> Option<&Control> {
        let guest = self.table.get(&self.of_process(process))?.guest()?;
        Some(guest.forks.get(&process).unwrap_or(&guest.control))
    }

    pub(crate) fn get(&self, id: InstanceId) -> Result<&Instance, Refusal> {
        self.table.get(&id).ok_or(Refusal::Illegal)
    }

    pub(crate) fn get_mut(&mut self, id: InstanceId) -> Result<&mut Instance, Refusal> {
        self.table.get_mut(&id).ok_or(Refusal::Illegal)
    }

    /// An instance, if it has a control socket now.
    pub(crate) fn connected(&self, id: InstanceId) -> Option<&Instance> {
        self.table
            .get(&id)
            .filter(|instance| instance.guest().is_some())
    }

    pub(crate) fn guest(&mut self, id: InstanceId) -> Option<&mut Guest> {
        self.table.get_mut(&id)?.guest_mut()
    }

    pub(crate) fn server(&self, id: InstanceId) -> Option<&Server> {
        self.table.get(&id)?.guest()?.server.as_ref()
    }

    pub(crate) fn server_mut(&mut self, id: InstanceId) -> Option<&mut Server> {
        self.guest(id)?.server.as_mut()
    }

    pub(crate) fn servers_mut(&mut self) -> impl Iterator<Item = (InstanceId, &mut Server)> {
        self.table
            .iter_mut()
            .filter_map(|(id, instance)| Some((*id, instance.guest_mut()?.server.as_mut()?)))
    }

    /// The instances that serve and are in a call, by their own account.
    pub(crate) fn busy(&self) -> impl Iterator<Item = InstanceId> {
        self.table.keys().copied().filter(|id| {
            self.server(*id)
                .is_some_and(|server| server.status.due().is_some())
        })
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Instance> {
        self.table.values()
    }

    /// The instances that guests have spawned, each with that part of it.
    pub(crate) fn children(&self) -> impl Iterator<Item = (&Instance, &Child)> {
        self.children.iter().filter_map(|id| {
            let instance = self.table.get(id)?;
            Some((instance, instance.child.as_ref()?))
        })
    }

    pub(crate) fn adopt(&mut self, id: InstanceId, child: Child) -> Result<&mut Instance, Refusal> {
        let instance = self.table.get_mut(&id).ok_or(Refusal::Illegal)?;
        instance.child = Some(child);
        self.children.insert(id);
        Ok(instance)
    }

    pub(crate) fn has_channel(&self, caller: InstanceId, callee: InstanceId) -> bool {
        self.server(callee)
            .is_some_and(|server| server.has_caller(caller))
    }

    /// How many processes of `caller` have a channel to `callee`.
    pub(crate) fn channels(&self, caller: InstanceId, callee: InstanceId) -> usize {
        self.server(callee)
            .map_or(0, |server| server.channels_of(caller))
    }

    pub(crate) fn had_callers(&self, id: InstanceId) -> bool {
        self.server(id).is_some_and(Server::had_callers)
    }

    pub(crate) fn child(&self, id: InstanceId) -> Option<&Child> {
        self.table.get(&id)?.child.as_ref()
    }

    pub(crate) fn is_parent(&self, id: InstanceId, child: InstanceId) -> bool {
        self.child(child)
            .is_some_and(|child| child.parent == Some(id))
    }

    pub(crate) fn report(&mut self, id: InstanceId, finding: impl Into<Option<Finding>>) {
        self.findings
            .extend(finding.into().map(|finding| (id, finding)));
    }

    pub(crate) fn report_violation(&mut self, id: InstanceId, violation: Violation) {
        if let Some(guest) = self
            .guest(id)
            .filter(|guest| guest.violations < MAX_VIOLATIONS)
        {
            guest.violations += 1;
            guest.last_words.violation = Some(violation.to_string());
            self.report(id, Finding::Violation(violation));
        }
    }

    pub(crate) fn take_findings(&mut self) -> Vec<(InstanceId, Finding)> {
        std::mem::take(&mut self.findings)
    }

    pub(crate) fn stop_listening(&self, id: InstanceId) {
        if let Some(guest) = self.table.get(&id).and_then(Instance::guest) {
            let _ = self.sockets.delete(&guest.control);
        }
    }

    /// Closes the control sockets of an instance's further processes.
    fn drop_forks(&mut self, id: InstanceId) {
        let forks = self.guest(id).map(|guest| std::mem::take(&mut guest.forks));
        for (process, control) in forks.unwrap_or_default() {
            let _ = self.sockets.delete(&control);
            self.forks.remove(&process);
        }
    }

    /// Hears no more from an instance, and asks for it to be killed.
    pub(crate) fn kill(&mut self, id: InstanceId, fault: Fault) {
        self.stop_listening(id);
        self.drop_forks(id);
        if let Some(guest) = self.guest(id) {
            guest.control.ignore();
            self.report(id, Finding::Kill(Some(fault)));
        }
    }

    /// Has a child killed that nobody will join. It counts against the quota until it is gone.
    pub(crate) fn abandon(&mut self, id: InstanceId) {
        self.report(id, Finding::Kill(None));
        if let Some(child) = self
            .table
            .get_mut(&id)
            .and_then(|instance| instance.child.as_mut())
        {
            child.parent = None;
        }
        self.forget_if_unused(id);
    }

    /// Notes that all processes of an instance have ended, kills its orphans and wakes its parent.
    /// Gives the instances whose arenas can now be freed.
    pub(crate) fn on_gone(
        &mut self,
        id: InstanceId,
        last_labels: Option<SecurityContext>,
        callees: Vec<InstanceId>,
    ) -> Vec<InstanceId> {
        for orphan in Vec::from_iter(
            self.children
                .iter()
                .copied()
                .filter(|other| self.is_parent(id, *other)),
        ) {
            self.abandon(orphan);
        }
        self.stop_listening(id);
        self.drop_forks(id);
        let Some(instance) = self.table.get_mut(&id) else {
            return Vec::new();
        };
        let is_done = callees.is_empty();
        self.departed.extend((!is_done).then_some(id));
        let remains = State::Gone(Remains {
            last_labels,
            callees,
            arenas_are_due: false,
        });
        if let State::Connected(guest) = std::mem::replace(&mut instance.state, remains)
            && !guest.staged.is_empty()
        {
            deferred_close::close(guest.staged);
        }
        instance.identity.drop_public_section();
        instance.child.iter().for_each(Child::wake_parent);
        self.forget_if_unused(id);
        if is_done {
            self.end_work(id, None)
        } else {
            Vec::new()
        }
    }

    /// Says whether the arenas of `id` have to wait. If so, `end_work` or `on_gone` gives `id` once they
    /// can be freed.
    pub(crate) fn defer_arenas(&mut self, id: InstanceId) -> bool {
        match self.table.get_mut(&id).map(|instance| &mut instance.state) {
            Some(State::Gone(remains)) => {
                remains.arenas_are_due = !remains.callees.is_empty();
                remains.arenas_are_due
            }
            _ => false,
        }
    }

    /// Notes that `callee` no longer works for the ended caller `only`, or for any. Gives the
    /// instances whose arenas can now be freed.
    pub(crate) fn end_work(
        &mut self,
        callee: InstanceId,
        only: Option<InstanceId>,
    ) -> Vec<InstanceId> {
        let (mut pending, mut due) = (vec![(callee, only)], Vec::new());
        while let Some((callee, only)) = pending.pop() {
            self.departed.retain(|id| {
                let Some(State::Gone(remains)) =
                    self.table.get_mut(id).map(|caller| &mut caller.state)
                else {
                    return false;
                };
                remains
                    .callees
                    .retain(|other| *other != callee || only.is_some_and(|only| only != *id));
                if remains.callees.is_empty() {
                    // It may have been at work for a caller of its own.
                    pending.push((*id, None));
                    due.extend(remains.arenas_are_due.then_some(*id));
                }
                !remains.callees.is_empty()
            });
            self.forget_if_unused(callee);
        }
        due
    }

    fn forget_if_unused(&mut self, id: InstanceId) {
        if let Some(instance) = self
            .table
            .get_mut(&id)
            .filter(|instance| instance.is_gone())
        {
            if instance
                .child
                .take_if(|child| child.parent.is_none() || child.key.is_some())
                .is_some()
            {
                self.children.remove(&id);
            }
            if instance.child.is_none() && !instance.is_at_work() {
                self.table.remove(&id);
            }
        }
    }
}

/// Readable when [`Instances::ready`] has something to give.
impl AsFd for Instances {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.sockets.0.as_fd()
    }
}
