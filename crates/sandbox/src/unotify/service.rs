//! The calls that concern a domain as a service, or its limits.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;

use difc_core::spec::NOTIFY_PATH;
use nix::errno::Errno;
use nix::sys::stat::fstat;
use nix::unistd::Pid;
use syscalls::Sysno;

use super::{Caller, SharedMemory, Where, inode_at};
use crate::confine::calls;

use crate::sys::notify::Answer;

pub trait ForkAlarm: std::fmt::Debug + Send + Sync {
    fn fork_refused(&self);
}

#[derive(Clone, Debug, Default)]
pub struct Hooks {
    /// What it gets for a Unix datagram socket, if it is to notify.
    pub notices: Option<Arc<OwnedFd>>,
    /// Told when it tries to start a process, if it may start none.
    pub alone: Option<Arc<dyn ForkAlarm>>,
    /// The inodes of the sockets that it was given listening.
    pub listening: Vec<u64>,
    /// Told of the shared memory that it makes, if a meter has to count that.
    pub shared_memory: Option<Arc<SharedMemory>>,
}

impl Hooks {
    /// `None` for a call that is another's to answer. A checkpoint's `template` may fork its copies.
    pub(super) fn answer(
        &self,
        caller: &Caller<'_>,
        template: Option<&Pid>,
    ) -> Option<nix::Result<Answer>> {
        const FLAGS: i32 = libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
        let inode = || inode_at(&caller.link(caller.int(0)));
        match caller.call {
            Sysno::socket => {
                let (family, kind) = (caller.int(0), caller.int(1));
                let is_datagram = family == libc::AF_UNIX && kind & !FLAGS == libc::SOCK_DGRAM;
                let socket = self.notices.as_ref().filter(|_| is_datagram)?;
                let given = caller.give(socket.as_fd(), kind & libc::SOCK_CLOEXEC != 0);
                Some(given.map(|_| Answer::Sent))
            }
            Sysno::connect if fstat(self.notices.as_ref()?).ok()?.st_ino == inode()? => {
                Some(Where::given(caller).and_then(|address| match address {
                    Where::Path(path) if path == Path::new(NOTIFY_PATH) => Ok(Answer::Value(0)),
                    _ => Err(Errno::EACCES),
                }))
            }
            Sysno::listen if !self.listening.is_empty() && self.listening.contains(&inode()?) => {
                Some(Ok(Answer::Value(0)))
            }
            Sysno::memfd_create => Some(self.shared_memory.as_ref()?.create_memfd(caller)),
            Sysno::mmap => Some(Ok(self.shared_memory.as_ref()?.note_mapping(caller))),
            Sysno::clone if template == Some(&caller.thread) => None,
            call if call == Sysno::clone || calls::FORKS.contains(&call) => {
                self.alone.as_ref()?.fork_refused();
                Some(Err(Errno::EAGAIN))
            }
            _ => None,
        }
    }
}
