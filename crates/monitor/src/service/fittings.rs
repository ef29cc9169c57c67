//! What one instance needs so that its limits hold and its readiness is heard.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::{Arc, Weak};

use difc_guest_sys::sys::socket::receive;
use difc_policy::{Diagnostic, Limits, Ready};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{AddressFamily, SockFlag, SockType, getsockopt, socketpair, sockopt};
use nix::sys::stat::fstat;

use super::cgroup::{Cgroup, Home};
use super::meter::{self, Meter};
use super::{Alarm, Limit};
use crate::aside;
use crate::error::{Error, ErrorKind, reason};
use crate::plan::Plan;
use crate::routed::Hooks;
use crate::sys::keeper::Keeper;

/// What a domain gets as NOTIFY_SOCKET. Nothing can ever be at this path.
pub(crate) const NOTIFY_PATH: &str = "/proc/difc/notify";
/// As long as systemd lets a notice be.
const NOTICE_BYTES: usize = 4096;

#[derive(Debug, Default)]
pub(crate) struct Fittings {
    pub alarm: Option<Arc<Alarm>>,
    /// Our end, and the end that the instance gets whenever it makes a Unix datagram socket.
    pub notices: Option<(OwnedFd, Arc<OwnedFd>)>,
    cgroup: Option<Arc<Cgroup>>,
}

impl Fittings {
    /// Refuses a plan whose limits cannot be enforced here.
    pub(crate) fn probe(plan: &Plan) -> Result<(), Error> {
        let Limits { memory, cpu, .. } = plan.service.limits;
        let metered = memory.map(|it| it.span).or(cpu.map(|it| it.span));
        if let Some(span) = metered.filter(|_| !meter::is_possible()) {
            let problem = Diagnostic::error("this kernel does not list the children of a process")
                .help("this limit needs a kernel with CONFIG_PROC_CHILDREN");
            return Err(Error::new(ErrorKind::Unsupported, problem.at(span, "")));
        }
        cgroup(plan).map(drop)
    }

    pub(crate) fn new(plan: &Plan) -> Result<Self, Error> {
        let failed = |errno| Error::cannot(format!("watch domain `{}`", plan.name.value), errno);
        let notices = || {
            // This type ignores the address in a message, so it can reach nobody but us.
            let (kind, flags) = (SockType::SeqPacket, SockFlag::SOCK_CLOEXEC);
            let (ours, theirs) = socketpair(AddressFamily::Unix, kind, None, flags)?;
            fcntl(&ours, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
            Ok((ours, Arc::new(theirs)))
        };
        let alarm = is_metered(plan.service.limits).then(|| Alarm::new().map(Arc::new));
        let notices = (plan.service.ready == Ready::Notify).then(notices);
        Ok(Self {
            alarm: alarm.transpose().map_err(failed)?,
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
            notices: self.notices.as_ref().map(|(_, theirs)| Arc::clone(theirs)),
            alone: self.alarm.clone().filter(|_| plan.syscalls.alone),
            listening: listening.flat_map(fstat).map(|it| it.st_ino).collect(),
        }
    }

    /// Begins to watch the instance beneath `keeper`, until this is dropped.
    pub(crate) fn watch(&self, plan: &Plan, keeper: &Keeper) -> Result<(), Error> {
        let mut limits = plan.service.limits;
        limits.processes = limits.processes.filter(|_| self.cgroup.is_some());
        let Some(alarm) = self.alarm.as_ref().filter(|_| is_metered(limits)) else {
            return Ok(());
        };
        let meter = Meter {
            limits,
            keeper: keeper.pid(),
            first: keeper.first(),
            alarm: Arc::downgrade(alarm),
            cgroup: self.cgroup.as_ref().map_or_else(Weak::new, Arc::downgrade),
        };
        meter
            .start()
            .map_err(|error| Error::cannot("start a thread", error))
    }

    /// The limits that it has reached since the last call.
    pub(crate) fn reached(&self) -> Vec<Limit> {
        let Some(alarm) = &self.alarm else {
            return Vec::new();
        };
        if self.cgroup.as_ref().is_some_and(|it| it.has_refused()) {
            alarm.raise(Limit::Processes);
        }
        alarm.take().collect()
    }

    /// Takes one notice, and says whether it has `READY=1`. `UnexpectedEof` means that it was
    /// empty, as all are once the instance has shut the socket down.
    pub(crate) fn notice(&self) -> io::Result<bool> {
        let (socket, _) = self.notices.as_ref().ok_or(io::ErrorKind::WouldBlock)?;
        let mut bytes = Vec::with_capacity(NOTICE_BYTES);
        let fds = receive(socket.as_fd(), &mut bytes)?;
        if !fds.is_empty() {
            // Closing them is the answer to `BARRIER=1`.
            aside::close(fds);
        }
        if bytes.is_empty() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(bytes
            .split(|&byte| byte == b'\n')
            .any(|line| line == b"READY=1"))
    }

    /// Whether the instance has shut its socket down, so that no further notice can come.
    pub(crate) fn is_shut(&self) -> bool {
        // Any event at all is the one that was asked for, which nix has no name for.
        let hung_up = PollFlags::from_bits_retain(libc::POLLRDHUP);
        self.notices.as_ref().is_none_or(|(ours, _)| {
            poll(&mut [PollFd::new(ours.as_fd(), hung_up)], PollTimeout::ZERO) == Ok(1)
        })
    }
}

impl Drop for Fittings {
    fn drop(&mut self) {
        // Notices that were never read may hold descriptors.
        self.notices.take().into_iter().for_each(aside::close);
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
    let overlaps =
        |path: &std::path::Path| path.starts_with(&home.mount) || home.mount.starts_with(path);
    if let Some(grant) = plan.write.iter().find(|grant| overlaps(&grant.real)) {
        let problem = Diagnostic::error(format!("`{}` could lift this limit", plan.name.value))
            .at(most.span, "")
            .note(format!(
                "its write grant on `{}` reaches the cgroups",
                grant.real.display()
            ));
        return Err(Error::new(ErrorKind::Policy, problem));
    }
    Cgroup::new(&home, *most).map(Some).map_err(|error| {
        let (folder, why) = (home.folder.display(), reason(error));
        refuse(format!(
            "difc cannot make one with the `pids` controller in `{folder}`: {why}"
        ))
    })
}
