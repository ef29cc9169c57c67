//! What one instance needs so that its limits hold and its readiness is heard.

use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::sync::{Arc, Weak};

use difc_policy::{Diagnostic, Limits, Ready};
use nix::sys::eventfd::EventFd;
use nix::sys::socket::{getsockopt, sockopt};
use nix::sys::stat::fstat;

use crate::error::{Error, ErrorKind, reason};
use crate::plan::Plan;
use crate::service::{Alarm, Cgroup, Home, Limit, Meter, Meters, Notices, meter};
use difc_sandbox::sys::keeper::Keeper;
use difc_sandbox::unotify::Hooks;

#[derive(Debug, Default)]
pub(crate) struct LimitResources {
    alarm: Option<Arc<Alarm>>,
    pub notices: Option<Notices>,
    cgroup: Option<Arc<Cgroup>>,
}

impl LimitResources {
    /// Refuses a plan whose limits cannot be enforced here.
    pub(crate) fn probe(plan: &Plan) -> Result<(), Error> {
        let Limits { memory, cpu, .. } = plan.service.limits;
        let metered = memory
            .map(|limit| limit.span)
            .or(cpu.map(|limit| limit.span));
        if let Some(span) = metered.filter(|_| !meter::is_possible()) {
            let problem = Diagnostic::error("this kernel does not list the children of a process")
                .help("this limit needs a kernel with CONFIG_PROC_CHILDREN");
            return Err(Error::new(ErrorKind::Unsupported, problem.at(span, "")));
        }
        if let Some(memory) = memory.filter(|_| meter::can_be_hidden_from()) {
            let problem = Diagnostic::error("a process could hide its memory in this /proc")
                .help("this limit needs /proc without `hidepid`, which `ProtectProc=` sets");
            return Err(Error::new(
                ErrorKind::Unsupported,
                problem.at(memory.span, ""),
            ));
        }
        cgroup(plan).map(drop)
    }

    /// `bell` is rung when it reaches a limit.
    pub(crate) fn new(plan: &Plan, bell: &Arc<EventFd>) -> Result<Self, Error> {
        let failed = |errno| Error::cannot(format!("watch domain `{}`", plan.name.value), errno);
        let alarm = is_metered(plan.service.limits).then(|| Arc::new(Alarm::new(bell)));
        let notices = (plan.service.ready == Ready::Notify).then(Notices::new);
        Ok(Self {
            alarm,
            notices: notices.transpose().map_err(failed)?,
            cgroup: cgroup(plan)?.map(Arc::new),
        })
    }

    /// What the first process writes `0` to, to join its cgroup.
    pub(crate) fn cgroup(&self) -> Option<BorrowedFd<'_>> {
        self.cgroup.as_ref().map(AsFd::as_fd)
    }

    /// For the routed calls of an instance that has these further `descriptors`.
    pub(crate) fn hooks(&self, plan: &Plan, descriptors: &[(RawFd, BorrowedFd<'_>)]) -> Hooks {
        let sockets = descriptors.iter().map(|(_, fd)| fd);
        let listening = sockets.filter(|fd| getsockopt(fd, sockopt::AcceptConn) == Ok(true));
        Hooks {
            notices: self
                .notices
                .as_ref()
                .map(|notices| Arc::clone(&notices.theirs)),
            alone: self
                .alarm
                .clone()
                .filter(|_| plan.domain().syscalls.single_process)
                .map(|alarm| alarm as _),
            listening: listening.flat_map(fstat).map(|stat| stat.st_ino).collect(),
        }
    }

    /// Begins to watch the instance beneath `keeper`, until this is dropped.
    pub(crate) fn watch(
        &self,
        plan: &Plan,
        keeper: &Keeper,
        meters: &mut Meters,
    ) -> Result<(), Error> {
        let mut limits = plan.service.limits;
        limits.processes = limits.processes.filter(|_| self.cgroup.is_some());
        let Some(alarm) = self.alarm.as_ref().filter(|_| is_metered(limits)) else {
            return Ok(());
        };
        let syscalls = &plan.domain().syscalls;
        let meter = Meter {
            limits,
            keeper: keeper.pid(),
            first: keeper.first(),
            init: keeper.init(),
            is_alone: (syscalls.single_process || syscalls.compute && syscalls.allow.is_empty())
                && !syscalls.checkpoint,
            alarm: Arc::downgrade(alarm),
            cgroup: self.cgroup.as_ref().map_or_else(Weak::new, Arc::downgrade),
        };
        meters
            .add(meter)
            .map_err(|error| Error::cannot("start a thread", error))
    }

    /// Each is readable when there is news of readiness.
    pub(crate) fn watched(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.notices.iter().flat_map(Notices::watched)
    }

    pub(crate) fn has_reached_a_limit(&self) -> bool {
        self.alarm.as_ref().is_some_and(|alarm| alarm.has_news())
    }

    /// The limits that it has reached since the last call.
    pub(crate) fn reached(&self) -> Vec<Limit> {
        let Some(alarm) = &self.alarm else {
            return Vec::new();
        };
        if self
            .cgroup
            .as_ref()
            .is_some_and(|cgroup| cgroup.has_refused())
        {
            alarm.raise(Limit::Processes);
        }
        alarm.take().collect()
    }
}

/// The supervisor keeps the time itself.
fn is_metered(mut limits: Limits) -> bool {
    limits.wall = None;
    limits != Limits::default()
}

fn cgroup(plan: &Plan) -> Result<Option<Cgroup>, Error> {
    let Some(most) = plan.service.limits.processes.filter(|most| **most > 1) else {
        return Ok(None);
    };
    let refuse = |note: String| {
        let problem = Diagnostic::error("`processes` above 1 needs a delegated cgroup")
            .at(most.span, "")
            .note(note)
            .help("run difc in a unit with `Delegate=pids`; `processes = 1` needs no cgroup");
        Error::new(ErrorKind::Unsupported, problem)
    };
    let home = Home::find().map_err(|error| refuse(reason(error)))?;
    Cgroup::new(&home, *most).map(Some).map_err(|error| {
        let (folder, why) = (home.folder.display(), reason(error));
        refuse(format!(
            "difc cannot make one with the `pids` controller in `{folder}`: {why}"
        ))
    })
}
