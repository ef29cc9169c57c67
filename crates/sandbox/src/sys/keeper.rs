//! The host's side of a [keeper](difc_keeper::keeper).

use std::cell::Cell;
use std::ffi::{CString, OsStr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::sync::Arc;

use difc_keeper::child::{Failure, Image, Step};
use difc_keeper::keeper::{LEFT_BEHIND, STARTED, Setup, run};
pub use difc_keeper::placement::Placement;
use difc_keeper::{Errno, raw, sweep};
use nix::unistd::{self, Pid};

use super::credentials::Keepers;
use super::process;
use super::reserved_fds::ReservedFds;
use super::shared_vm::{self, SharedVmProcess};

/// How a step of a launch failed in the host.
pub(crate) fn failed(step: Step) -> impl Fn(nix::Error) -> Failure {
    move |errno| step.failed()(Errno::new(errno as i32))
}

/// What the keepers of one monitor share.
#[derive(Debug)]
pub struct Shared {
    reserved: ReservedFds,
    pub running: Arc<Keepers>,
}

impl Shared {
    /// How many descriptors this holds.
    pub const DESCRIPTORS: usize = ReservedFds::DESCRIPTORS;

    pub fn new() -> std::io::Result<Self> {
        Ok(Self {
            reserved: ReservedFds::new()?,
            running: Arc::default(),
        })
    }
}

/// What a keeper has to say.
#[derive(Clone, Copy, Debug)]
pub enum KeeperEvent {
    /// The first process was stopped by this signal.
    Stopped(i32),
    /// The first process ended. Others may still be running.
    Exited(ExitStatus),
    /// The others did not finish in time, and are killed.
    LeftBehind,
    /// The keeper has finished, or was killed. Nothing follows.
    Gone,
}

/// The monitor's handle on a keeper. Dropping it ends the instance, and waits for that.
#[derive(Debug)]
pub struct Keeper {
    handle: SharedVmProcess,
    first: Pid,
    init: Option<Pid>,
    pidfd: OwnedFd,
    /// The keeper reads this until it ends, so it is declared, and dropped, after `handle`.
    scratch: Option<CString>,
}

/// A keeper whose child has executed its program.
#[derive(Debug)]
pub(crate) struct Started {
    pub keeper: Keeper,
    /// The child's seccomp listener, if it has one.
    pub listener: Option<OwnedFd>,
    /// The scratch folder, opened before the child could touch it.
    pub scratch: Option<OwnedFd>,
}

impl Keeper {
    /// Starts a keeper, which makes the folder `scratch` and starts its confined child.
    ///
    /// The pointers in `image` lead to C strings, and its descriptors are open.
    pub(crate) fn spawn(
        image: Image<'_>,
        scratch: Option<CString>,
        scratch_rights: Option<u64>,
        foreground: bool,
        host: &mut Shared,
    ) -> Result<Started, Failure> {
        let (ours, theirs) = shared_vm::link().map_err(failed(Step::Process))?;
        let link = Cell::new(theirs.as_raw_fd());
        let namespaces = image.view.map_or(0, |_| libc::CLONE_NEWUSER);
        let _low_fds = host
            .reserved
            .hold(std::iter::once(&link).chain(image.descriptors.iter().map(|fd| &fd.source)));
        let setup = Setup {
            image,
            link: link.get(),
            host: Pid::this().as_raw(),
            scratch: scratch.as_deref(),
            scratch_rights,
            foreground,
            pidfd: Cell::new(-1),
        };
        let argument = (&raw const setup).cast_mut().cast();
        // SAFETY: `run` follows the protocol. Of `setup` it keeps only the scratch path, whose
        // bytes stay where they are until its handle has been dropped.
        let started =
            unsafe { SharedVmProcess::start(run, argument, ours, Some(&host.running), namespaces) };
        let (handle, message) = started.map_err(failed(if namespaces == 0 {
            Step::Process
        } else {
            Step::Namespaces
        }))?;

        // SAFETY: the kernel put it in our table, and nothing else owns it.
        let adopt = |fd: Option<RawFd>| fd.map(|fd| unsafe { OwnedFd::from_raw_fd(fd) });
        let (pidfd, results) = (
            adopt(Some(setup.pidfd.get()).filter(|fd| *fd != -1)),
            &setup.image.results,
        );
        if let (None, Some(pidfd)) = (message, &pidfd) {
            // The keeper was killed, and its child may still be reading `setup`.
            let _ = process::signal(pidfd.as_fd(), libc::SIGKILL);
            while raw::readable([pidfd.as_raw_fd()]) == [false] {}
        }
        let (listener, folder) = (adopt(results.listener.get()), adopt(results.scratch.get()));
        match (results.failure.get(), message, pidfd) {
            (None, Some([STARTED, first]), Some(pidfd)) => Ok(Started {
                keeper: Self {
                    handle,
                    first: Pid::from_raw(first),
                    init: results.init.get().map(Pid::from_raw),
                    pidfd,
                    scratch,
                },
                listener,
                scratch: folder,
            }),
            (failure, ..) => Err(failure.unwrap_or(Step::Process.failed()(Errno::ESRCH))),
        }
    }

    /// The keeper's own process id, which stays reserved while this handle lives.
    pub fn pid(&self) -> Pid {
        self.handle.pid()
    }

    /// The id of the first process, for display and look-ups: it may be reused after its end.
    pub fn first(&self) -> Pid {
        self.first
    }

    /// The process 1 of its view. It is a child of the keeper, and has the host's memory.
    pub fn init(&self) -> Option<Pid> {
        self.init
    }

    /// The path of its scratch folder.
    pub fn scratch(&self) -> Option<&Path> {
        Some(OsStr::from_bytes(self.scratch.as_ref()?.to_bytes()).as_ref())
    }

    /// A further handle on the first process.
    pub(crate) fn pidfd(&self) -> std::io::Result<OwnedFd> {
        self.pidfd.try_clone()
    }

    /// Signals the first process, if it still runs. When that ends, so does the instance.
    pub fn signal(&self, signal: i32) {
        let _ = process::signal(self.pidfd.as_fd(), signal);
    }

    /// Signals the first process's group, unless that is the host's.
    pub fn signal_group(&self, signal: i32) {
        let group = unistd::getpgid(Some(self.first()));
        // While the process is there, its id was not another's.
        if let (Ok(group), Ok(())) = (group, process::signal(self.pidfd.as_fd(), 0))
            && group != unistd::getpgrp()
            // To `kill`, the lower ones mean other things.
            && group.as_raw() > 1
        {
            // SAFETY: takes only numbers.
            let _ = unsafe { call!(kill, -group.as_raw(), signal) };
        }
    }

    /// The next report, if one is waiting. The handle's descriptor is readable when one is.
    pub fn report(&self) -> Option<KeeperEvent> {
        match raw::receive(self.handle.link.as_raw_fd(), libc::MSG_DONTWAIT) {
            Ok(Some([LEFT_BEHIND, _])) => Some(KeeperEvent::LeftBehind),
            Ok(Some([_, status])) => {
                let status = ExitStatus::from_raw(status);
                Some(
                    status
                        .stopped_signal()
                        .map_or(KeeperEvent::Exited(status), KeeperEvent::Stopped),
                )
            }
            Err(Errno::EAGAIN) => None,
            Ok(None) | Err(_) => Some(KeeperEvent::Gone),
        }
    }

    /// After [`KeeperEvent::Gone`], says whether the keeper did its work. If it was killed instead,
    /// this does as much of it as can be done from here.
    pub fn finish(self) -> bool {
        let finished = self.handle.exited_by_itself();
        if !finished {
            self.signal(libc::SIGKILL);
            // Bounded, because a survivor could go on filling the folder.
            self.scratch
                .iter()
                .for_each(|scratch| sweep::remove_folder(scratch, 64));
        }
        finished
    }
}

impl AsFd for Keeper {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.handle.link.as_fd()
    }
}
