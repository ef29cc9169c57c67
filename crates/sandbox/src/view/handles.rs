//! The monitor's hold on a view that has been built.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};

use crate::files::PathFd;
use crate::sys::namespaces;
use crate::sys::script::{Op, Script};

#[derive(Debug)]
pub(super) struct Handles {
    /// Its mount namespace.
    pub mounts: OwnedFd,
    /// Its network namespace, if the monitor has to make sockets there.
    pub network: Option<OwnedFd>,
    pub root: OwnedFd,
    /// By a mount that can be written.
    pub skeleton: PathFd,
    /// A pidfd of the instance's first process.
    pub first: OwnedFd,
    /// Its /proc/sysvipc, if a meter needs that. A table shows the namespace in which it was opened.
    pub ipc_tables: Vec<OwnedFd>,
}

impl Handles {
    /// A handle on what an absolute path leads to in the view.
    pub(super) fn open(
        &self,
        path: &Path,
        flags: OFlag,
        resolve: ResolveFlag,
    ) -> nix::Result<OwnedFd> {
        let how = OpenHow::new()
            .flags(OFlag::O_PATH | OFlag::O_CLOEXEC | flags)
            .resolve(ResolveFlag::RESOLVE_IN_ROOT | resolve);
        // The kernel gives up on `..` if anything on the machine was renamed meanwhile.
        let mut attempts = std::iter::repeat_with(|| openat2(&self.root, path, how)).take(64);
        attempts
            .find(|result| !matches!(result, Err(Errno::EAGAIN)))
            .unwrap_or(Err(Errno::EAGAIN))
    }

    /// Runs the steps that `write` adds, in the view's user namespace.
    pub(super) fn run<T>(&self, write: impl FnOnce(&mut Script) -> T) -> nix::Result<(Script, T)> {
        let (owner, mut script) = (namespaces::owner(self.mounts.as_fd())?, Script::default());
        script.push(Op::Join(owner.as_raw_fd()));
        let written = write(&mut script);
        script.run_in(0).map(|()| (script, written))
    }
}
