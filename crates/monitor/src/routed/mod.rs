//! The system calls that need a decision for each object, which the filter routes to the monitor.
//!
//! Each instance that makes one gets a thread, so a call that stalls delays no other instance.
//! The thread has no capabilities, so a guest of root's borrows none.

mod caller;
mod metadata;
mod sockets;
mod threads;
mod tmpfile;
mod watch;

use std::os::fd::AsFd;
use std::sync::{Arc, OnceLock, Weak};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::Pid;
use syscalls::Sysno;

use self::caller::Caller;
use self::sockets::Sockets;
use crate::confine::calls;
use crate::resolve::Place;
use crate::sys::notify::{Answer, Listener};
use crate::sys::process;

/// What an instance's routed calls are checked against.
#[derive(Debug)]
pub(crate) struct Grants {
    pub readable: Vec<Arc<Place>>,
    pub writable: Vec<Arc<Place>>,
    pub scratch: Option<Arc<Place>>,
    pub listen: Vec<u16>,
    /// Every process of the instance descends from this one.
    pub keeper: Pid,
    /// The first process, once it has taken a checkpoint.
    pub template: OnceLock<Pid>,
}

impl Grants {
    /// The process whose descendants may act on each other.
    fn root(&self) -> Pid {
        *self.template.get().unwrap_or(&self.keeper)
    }
}

/// Answers an instance's calls until it has no process left. If this returns early, the listener
/// closes, and the kernel fails the calls.
pub(crate) fn serve(listener: &Listener, grants: &Weak<Grants>) -> nix::Result<()> {
    process::drop_capabilities()?;
    let mut sockets = Sockets::default();
    loop {
        match listener.receive() {
            Ok(call) => {
                // The grants end with the instance, which a process outlives if its keeper is killed.
                let Some(grants) = grants.upgrade() else {
                    return Ok(());
                };
                let answer = Caller::new(listener, &call)
                    .and_then(|caller| dispatch(&caller, &grants, &mut sockets));
                listener.answer(call.id, answer);
            }
            Err(Errno::ENOENT) if is_deserted(listener) => return Ok(()),
            Err(Errno::ENOENT | Errno::EINTR) => {}
            Err(errno) => return Err(errno),
        }
    }
}

fn is_deserted(listener: &Listener) -> bool {
    let mut fds = [PollFd::new(listener.as_fd(), PollFlags::empty())];
    let _ = poll(&mut fds, PollTimeout::ZERO);
    fds[0]
        .revents()
        .is_some_and(|events| events.contains(PollFlags::POLLHUP))
}

fn dispatch(caller: &Caller<'_>, grants: &Grants, sockets: &mut Sockets) -> nix::Result<Answer> {
    match caller.call {
        Sysno::socket => sockets.create(caller),
        Sysno::bind => Ok(sockets.before_bind()),
        Sysno::connect => Ok(sockets.before_connect(caller)),
        Sysno::listen => sockets.listen(caller, &grants.listen),
        Sysno::openat => tmpfile::open(caller, grants.scratch.as_deref()),
        Sysno::setpgid => threads::admit_group(caller.int(1), grants.root()),
        Sysno::inotify_add_watch => watch::add(caller, grants),
        call if calls::METADATA.contains(&call) => metadata::change(caller, &grants.writable),
        call if calls::ON_A_THREAD.contains(&call) => threads::admit(caller.int(0), grants.root()),
        call if calls::ON_A_TARGET.iter().any(|(other, _)| *other == call) => {
            threads::admit(caller.int(1), grants.root())
        }
        _ => Err(Errno::ENOSYS),
    }
}
