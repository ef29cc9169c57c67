//! Starts one instance of a domain, confined as its `Spec` says.

mod command;
mod confinement;
mod failure;

use std::cell::Cell;
use std::ffi::{CString, OsStr, OsString};
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use difc_core::paths::Subtree;
use difc_core::spec::{OWN_PROC, Resource, Stream};
use difc_keeper::child::{Descriptor, Failure, Image, LaunchKey, Step};
use nix::errno::Errno;
use rustix::rand::{GetRandomFlags, getrandom};

use self::confinement::{filter, ruleset};
use crate::confine::filter::Filter;
use crate::confine::ruleset::Access;
use crate::confine::shadow::ShadowRuleset;
use crate::error::{Error, ErrorKind};
use crate::files::{FileTree, PathFd};
use crate::kernel::Kernel;
use crate::observe::Watch;
use crate::sandbox::Sandbox;
use crate::sys::from_rustix;
use crate::sys::keeper::{Host, Keeper, Placement, Started, failed};
use crate::sys::notify::Listener;
use crate::sys::signals::SignalState;
use crate::unotify::{Grants, Hooks, Tracer};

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
    pub cpu_limit: Option<libc::rlimit64>,
    /// The `cgroup.procs` of a cgroup to join.
    pub cgroup: Option<BorrowedFd<'a>>,
    pub hooks: Hooks,
}

/// A running instance. Dropping it ends its processes and removes its scratch folder.
#[derive(Debug)]
pub struct Spawned {
    pub keeper: Keeper,
    /// Absent if whatever confines difc has taken the one listener that a process can have.
    pub listener: Option<Listener>,
    pub grants: Arc<Grants>,
}

impl Sandbox {
    /// Safe from any thread of a host of any size. Returns once the program has been executed.
    ///
    /// # Errors
    /// If the launch does not fit the `Spec`, or a step of it fails. Nothing is left running.
    pub fn spawn(&self, launch: &Launch<'_>, host: &mut Host) -> Result<Spawned, Error> {
        self.admit(launch)?;
        let mut this = self.clone();
        this.readable
            .iter_mut()
            .chain(&mut this.writable)
            .for_each(FileTree::match_globs);
        match this.attempt(launch, host, true) {
            Err(Failure {
                step: Step::Seccomp,
                errno: difc_keeper::Errno::EBUSY,
            }) if !self.needs_listener() => this.attempt(launch, host, false),
            result => result,
        }
        .map_err(|failure| failure::explain(failure, self, launch.program))
    }

    /// Refuses a launch that brings what is not granted, or a kernel other than the `Spec` was made for.
    fn admit(&self, launch: &Launch<'_>) -> Result<(), Error> {
        let (domain, kernel) = (self.domain(), launch.kernel);
        let is_granted = |number: RawFd| domain.streams().any(|(granted, _)| granted == number);
        let has_control = || {
            domain
                .resources()
                .any(|resource| matches!(resource, Resource::ControlSocket { .. }))
        };
        let can_limit = (kernel.limits_udp() || !self.filter.udp)
            && (kernel.limits_unix_sockets() || !self.filter.unix);
        let (kind, problem) = if !launch
            .descriptors
            .iter()
            .all(|(number, _)| is_granted(*number))
            || launch.control.is_some() && !has_control()
        {
            (ErrorKind::Denied, "was not granted all of its descriptors")
        } else if domain
            .params
            .iter()
            .any(|name| self.params.get(name).is_none())
        {
            (ErrorKind::Denied, "cannot start without its parameters")
        } else if !can_limit && self.watch != Watch::Learning {
            (
                ErrorKind::Unsupported,
                "has sockets that this kernel cannot limit",
            )
        } else {
            return Ok(());
        };
        Err(Error::new(
            kind,
            format!("`{}` {problem}", domain.name.value),
        ))
    }

    fn needs_listener(&self) -> bool {
        let network = &self.network;
        network.listen.has_tcp()
            || self.filter.notifies
            || network.is_by_address()
            || self.watch >= Watch::Denials
            || self.watch == Watch::Network && network.has_tcp()
    }

    fn attempt(
        &self,
        launch: &Launch<'_>,
        host: &mut Host,
        listener: bool,
    ) -> Result<Spawned, Failure> {
        let path = self
            .scratch
            .then(|| self.scratch_path())
            .transpose()
            .map_err(failed(Step::Scratch))?;
        let filter = filter(self, launch);
        let started = self.start(launch, host, &filter, path.as_deref(), listener);
        if let (Err(failure), Some(path)) = (&started, &path)
            && failure.step != Step::Scratch
        {
            // In case the keeper was killed. No program has run, so it is empty.
            let _ = std::fs::remove_dir(path);
        }
        let (
            Started {
                keeper,
                listener,
                scratch,
            },
            mut shadow,
        ) = started?;
        let scratch = scratch
            .zip(path)
            .map(|(folder, path)| PathFd::of(folder, path).map(Arc::new));
        let scratch = scratch.transpose().map_err(failed(Step::Scratch))?;
        if let (Some(shadow), Some(scratch)) = (&mut shadow, &scratch) {
            shadow.note(scratch.as_fd(), Access::Write.rights());
        }
        let own = scratch
            .iter()
            .map(|folder| FileTree::new(folder, &Subtree::default()));
        let grants = Grants {
            readable: self.readable.clone(),
            system: self.system.clone(),
            writable: self.writable.iter().cloned().chain(own).collect(),
            watch: self.watch,
            scratch,
            network: Arc::clone(&self.network),
            by_address: filter.by_address,
            landlock_sees_connect: filter.unix || !filter.unix_grants,
            sockets: Default::default(),
            tracer: shadow
                .map(|shadow| Tracer::new(filter, shadow, self.own_proc.then(|| keeper.first()))),
            service: launch.hooks.clone(),
            keeper: keeper.pid(),
            shares_group: launch.placement == Placement::Shared,
            template: Default::default(),
        };
        Ok(Spawned {
            keeper,
            listener: listener.map(Listener::new),
            grants: Arc::new(grants),
        })
    }

    /// The keeper makes the folder, so that it never exists without someone to remove it.
    fn scratch_path(&self) -> nix::Result<PathBuf> {
        let base = self
            .bindings()
            .spec()
            .scratch
            .as_ref()
            .ok_or(Errno::EROFS)?;
        Ok(base.join(format!("difc.{:010x}", random()? >> 24)))
    }

    fn start(
        &self,
        launch: &Launch<'_>,
        host: &mut Host,
        filter: &Filter,
        scratch: Option<&Path>,
        listener: bool,
    ) -> Result<(Started, Option<ShadowRuleset>), Failure> {
        let stdio = (0..).zip(launch.stdio.iter().map(AsFd::as_fd));
        let mut descriptors = Vec::from_iter(
            stdio
                .chain(launch.descriptors.iter().copied())
                .chain(launch.control),
        );
        let mut program = launch.program.to_owned();
        if let Some(sealed) = launch.sealed {
            // It stays open, since a script's interpreter reads it by this name.
            let number = descriptors
                .iter()
                .map(|(number, _)| number + 1)
                .fold(0, RawFd::max);
            descriptors.push((number, sealed));
            program = format!("/proc/self/fd/{number}").into();
        }
        let ruleset = ruleset(self, launch.kernel, &descriptors).map_err(failed(Step::Landlock))?;
        let key: LaunchKey = [
            random().map_err(failed(Step::Seccomp))?,
            random().map_err(failed(Step::Seccomp))?,
        ];
        let (args, env) = command::build(self, launch, scratch);
        let (args, env) = (c_strings(&args)?, c_strings(&env)?);
        let pointers = |strings: &[CString]| {
            Vec::from_iter(
                strings
                    .iter()
                    .map(|text| text.as_ptr())
                    .chain([std::ptr::null()]),
            )
        };
        let descriptor = |(number, fd): &(RawFd, BorrowedFd<'_>)| Descriptor {
            number: *number,
            source: Cell::new(fd.as_raw_fd()),
        };
        let is_confined = self.watch != Watch::Learning;
        let image = Image {
            program: &c_string(program)?,
            argv: &pointers(&args),
            envp: &Vec::from_iter(
                std::iter::once(std::ptr::null())
                    .chain(pointers(&env))
                    .map(Cell::new),
            ),
            listen_pid: matches!(self.domain().stream(3), Stream::Systemd(_)),
            cwd: self
                .cwd
                .as_ref()
                .ok_or(failed(Step::Folder)(Errno::ENOENT))?
                .as_fd()
                .as_raw_fd(),
            descriptors: &Vec::from_iter(descriptors.iter().map(descriptor)),
            ruleset: ruleset.as_fd().as_raw_fd(),
            own_proc: if self.own_proc && is_confined {
                &OWN_PROC
            } else {
                &[]
            },
            filter: &Vec::from_iter(filter.compile(key, listener).into_iter().map(Cell::new)),
            key,
            has_listener: listener,
            placement: launch.placement,
            signals: launch.signals,
            descriptor_limit: launch.descriptor_limit,
            cpu_limit: launch.cpu_limit,
            cgroup: launch.cgroup.map(|procs| procs.as_raw_fd()),
            results: Default::default(),
        };
        let (scratch, rights) = (
            scratch.map(c_string).transpose()?,
            is_confined.then(|| Access::Write.rights()),
        );
        let started = Keeper::spawn(image, scratch, rights, launch.foreground, host)?;
        Ok((started, ruleset.into_shadow()))
    }
}

fn random() -> nix::Result<usize> {
    // Requests this small are never cut short.
    let mut bytes = [0; size_of::<usize>()];
    getrandom(&mut bytes, GetRandomFlags::empty()).map_err(from_rustix)?;
    Ok(usize::from_ne_bytes(bytes))
}

fn c_string(text: impl AsRef<OsStr>) -> Result<CString, Failure> {
    CString::new(text.as_ref().as_bytes()).map_err(|_| failed(Step::Exec)(Errno::EINVAL))
}

fn c_strings(texts: &[OsString]) -> Result<Vec<CString>, Failure> {
    texts.iter().map(c_string).collect()
}
