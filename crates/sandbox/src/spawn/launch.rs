//! What the monitor brings to the start of an instance.

use std::ffi::OsString;
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::files::PathFd;
use crate::kernel::Kernel;
use crate::sandbox::Latest;
use crate::sys::keeper::Placement;
use crate::sys::signals::SignalState;
use crate::unotify::Hooks;

/// What one instance is started with. Its maker is trusted to bring the descriptors that the `Spec`
/// describes. Any further one is refused.
#[derive(Debug)]
pub struct Launch<'a> {
    pub kernel: Kernel,
    /// What to execute, which Landlock allows only if it is granted.
    pub program: &'a Path,
    /// A measured copy of that program, which runs in its place.
    pub sealed: Option<BorrowedFd<'a>>,
    /// Follow the domain's own arguments.
    pub args: &'a [OsString],
    /// Denied on top of what the domain denies.
    pub renounced: &'a [syscalls::Sysno],
    /// The variables that describe its control socket.
    pub env: &'a [(&'a str, String)],
    pub stdio: &'a [File; 3],
    /// Further descriptors, each with its number in the guest.
    pub descriptors: &'a [(RawFd, BorrowedFd<'a>)],
    pub control: Option<(RawFd, BorrowedFd<'a>)>,
    /// Whether it stops and goes on with the launcher, as part of one job.
    pub foreground: bool,
    pub placement: Placement,
    pub signals: SignalState,
    pub descriptor_limit: libc::rlimit64,
    /// Further limits, each with its resource.
    pub rlimits: &'a [(i32, libc::rlimit64)],
    /// The `cgroup.procs` of a cgroup to join.
    pub cgroup: Option<BorrowedFd<'a>>,
    /// In bytes. The folders of its own in a view hold no more.
    pub own_folder_bytes: Option<u64>,
    pub hooks: Hooks,
    pub latest: Arc<dyn Latest>,
    /// This instance's socket to its domain's gateway.
    pub gateway: Option<BorrowedFd<'a>>,
    /// The folder of the certificates by which it trusts that.
    pub certificates: Option<&'a Arc<PathFd>>,
}

impl Launch<'_> {
    /// The path to execute, and every descriptor that the program starts with.
    pub(super) fn program_and_descriptors(&self) -> (PathBuf, Vec<(RawFd, BorrowedFd<'_>)>) {
        let stdio = (0..).zip(self.stdio.iter().map(AsFd::as_fd));
        let mut descriptors = Vec::from_iter(
            stdio
                .chain(self.descriptors.iter().copied())
                .chain(self.control),
        );
        let Some(sealed) = self.sealed else {
            return (self.program.into(), descriptors);
        };
        // It stays open, since a script's interpreter reads it by this name.
        let number = descriptors
            .iter()
            .map(|(number, _)| number + 1)
            .fold(0, RawFd::max);
        descriptors.push((number, sealed));
        (format!("/proc/self/fd/{number}").into(), descriptors)
    }
}
