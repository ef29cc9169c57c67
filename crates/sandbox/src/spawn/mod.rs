//! Starts one instance of a domain, confined as its `Spec` says.

mod launch;

mod command;
mod failure;
mod holdings;
mod private;

mod confinement;

use std::cell::Cell;
use std::ffi::{CString, OsStr, OsString};

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use difc_core::paths::Subtree;
use difc_core::spec::{OWN_PROC, Resource, Stream};
use difc_keeper::child::{Descriptor, Failure, Image, LaunchKey, Step};
use nix::errno::Errno;
use rustix::rand::{GetRandomFlags, getrandom};

use self::confinement::{filter, ruleset};
use self::holdings::Holdings;
pub use self::launch::Launch;
use self::private::Private;
use crate::confine::filter::Filter;
use crate::confine::ruleset::Access;
use crate::confine::shadow::ShadowRuleset;
use crate::error::{Error, ErrorKind};
use crate::files::{FileTree, PathFd};

use crate::kernel::steerable_unix_socket;
use crate::net::Gateway;
use crate::observe::Watch;
use crate::sandbox::Sandbox;
use crate::sys::from_rustix;
use crate::sys::keeper::{self, Keeper, Placement, Started, failed};
use crate::sys::notify::Listener;

use crate::unotify::{Grants, Tracer};
use crate::view::{NameServer, Watcher};

/// What the instances of one monitor share.
#[derive(Debug)]
pub struct Host {
    pub keepers: keeper::Shared,
    watcher: Watcher,
}

impl Host {
    /// How many descriptors this holds.
    pub const DESCRIPTORS: usize = keeper::Shared::DESCRIPTORS;

    pub fn new() -> std::io::Result<Self> {
        Ok(Self {
            keepers: keeper::Shared::new()?,
            watcher: Watcher::default(),
        })
    }
}

/// A running instance. Dropping it ends its processes and removes its scratch folder.
#[derive(Debug)]
pub struct Spawned {
    pub keeper: Keeper,
    /// Absent if whatever confines difc has taken the one listener that a process can have.
    pub listener: Option<Listener>,
    pub grants: Arc<Grants>,
    /// What has to run for the look-ups in its view to be answered.
    pub name_server: Option<NameServer>,
}

/// All that an attempt to start an instance is made from.
struct Prepared<'a> {
    launch: &'a Launch<'a>,
    program: PathBuf,
    descriptors: Vec<(RawFd, BorrowedFd<'a>)>,
    scratch: Option<PathBuf>,
    filter: Filter,
    /// Only in a view.
    holdings: Option<Holdings>,
    private: Option<Private>,
}

impl Sandbox {
    /// Safe from any thread of a host of any size. Returns once the program has been executed.
    ///
    /// # Errors
    /// If the launch does not fit the `Spec`, or a step of it fails. Nothing is left running.
    pub fn spawn(&self, launch: &Launch<'_>, host: &mut Host) -> Result<Spawned, Error> {
        self.admit(launch)?;
        let mut this = self.clone();
        for tree in this.readable.iter_mut().chain(&mut this.writable) {
            if !tree.match_globs() {
                let what = format!(
                    "list `{}` for what its patterns leave out",
                    tree.root.real.display()
                );
                return Err(Error::cannot(what, Errno::EACCES));
            }
        }
        let certificates = launch
            .certificates
            .filter(|_| self.domain().has(&Resource::Certificates));
        this.readable.extend(
            certificates.map(|folder| FileTree::new(folder, &Subtree::whole(&folder.real))),
        );
        let prepared = this.prepare(launch)?;
        let started = match this.start(&prepared, host, true) {
            Err(Failure {
                step: Step::Seccomp,
                errno: difc_keeper::Errno::EBUSY,
            }) if !self.needs_listener(&prepared.filter) => this.start(&prepared, host, false),
            result => result,
        };
        let script = prepared
            .private
            .as_ref()
            .map(|private| &private.draft.script);
        let (started, shadow) =
            started.map_err(|failure| failure::explain(failure, self, launch.program, script))?;
        let adopted = this.adopt(prepared, started, shadow, host);
        adopted.map_err(|error| {
            Error::cannot(
                format!("watch domain `{}`", self.domain().name.value),
                error,
            )
        })
    }

    fn prepare<'a>(&self, launch: &'a Launch<'a>) -> Result<Prepared<'a>, Error> {
        let explain =
            |step| move |errno| failure::explain(failed(step)(errno), self, launch.program, None);
        let (program, descriptors) = launch.program_and_descriptors();
        let scratch = self
            .scratch
            .then(|| self.scratch_path())
            .transpose()
            .map_err(explain(Step::Scratch))?;
        let control = launch.control.map(|(number, _)| number);
        let holdings = self
            .filter
            .view
            .map(|_| Holdings::of(self, &program, &descriptors, control));
        let mut holdings = holdings.transpose().map_err(explain(Step::Descriptors))?;
        let filter = filter(self, launch, holdings.as_ref());
        let private = holdings
            .as_mut()
            .map(|holdings| private::prepare(self, launch, &filter, holdings, scratch.as_deref()));
        Ok(Prepared {
            private: private.transpose()?,
            launch,
            program,
            descriptors,
            scratch,
            filter,
            holdings,
        })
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
        } else if !kernel.has_scopes
            && launch
                .stdio
                .iter()
                .any(|stream| steerable_unix_socket(stream.as_fd()).is_some())
        {
            (
                ErrorKind::Unsupported,
                "has a Unix socket for a standard stream, which before Landlock ABI 6 could be aimed at any other",
            )
        } else {
            return Ok(());
        };
        Err(Error::new(
            kind,
            format!("`{}` {problem}", domain.name.value),
        ))
    }

    fn needs_listener(&self, filter: &Filter) -> bool {
        let network = &self.network;
        network.listen.has_tcp()
            || self.filter.notifies
            || filter.by_address
            || filter.checkpoint && filter.stand_ins.signals
            || self.watch >= Watch::Denials
    }

    /// Takes over what a start has made.
    fn adopt(
        &self,
        prepared: Prepared<'_>,
        started: Started,
        mut shadow: Option<ShadowRuleset>,
        host: &mut Host,
    ) -> std::io::Result<Spawned> {
        let Prepared {
            launch,
            scratch: path,
            filter,
            private,
            ..
        } = prepared;
        let Started {
            keeper,
            listener,
            scratch,
        } = started;
        let scratch = scratch
            .zip(path)
            .map(|(folder, path)| PathFd::of(folder, path).map(Arc::new))
            .transpose()?;
        let gateway = launch
            .gateway
            .map(|socket| socket.try_clone_to_owned())
            .transpose()?;
        let gateway =
            gateway.map(|socket| Arc::new(Gateway::new(socket, &self.network.by_gateway)));
        let (mut view, mut name_server) = (None, None);
        if let Some(private) = private {
            let (built, socket) = private.draft.built(keeper.pidfd()?)?;
            let built = view.insert(Arc::new(built));
            name_server = socket
                .map(|socket| NameServer::new(socket, &self.network, gateway.clone(), built))
                .transpose()?;
            host.watcher.add(built)?;
        }
        if let (Some(shadow), Some(scratch)) = (&mut shadow, &scratch) {
            shadow.note(scratch.as_fd(), Access::Write.rights());
        }
        let own = scratch
            .iter()
            .map(|folder| FileTree::new(folder, &Subtree::default()));
        let mut grants = Grants {
            closed: Default::default(),
            readable: self.readable.clone(),
            system: self.system.clone(),
            latest: Arc::clone(&launch.latest),
            writable: self.writable.iter().cloned().chain(own).collect(),
            watch: self.watch,
            scratch,
            network: Arc::clone(&self.network),
            gateway,
            by_address: filter.by_address,
            view,
            own_loopback: filter.view.is_some_and(|view| view.own_loopback),
            ports: Default::default(),
            landlock_sees_connect: (filter.unix || !filter.unix_grants) && !filter.stand_ins.ports,
            stand_ins: filter.stand_ins.clone(),
            sockets: Default::default(),
            tracer: shadow
                .map(|shadow| Tracer::new(filter, shadow, self.own_proc.then(|| keeper.first()))),
            service: launch.hooks.clone(),
            keeper: keeper.pid(),
            shares_group: launch.placement == Placement::Shared,
            template: Default::default(),
        };
        if self.domain().keyed.is_some() {
            grants.close(&self.tenant_roots);
        }
        Ok(Spawned {
            keeper,
            listener: listener.map(Listener::new),
            grants: Arc::new(grants),
            name_server,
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
        prepared: &Prepared<'_>,
        host: &mut Host,
        listener: bool,
    ) -> Result<(Started, Option<ShadowRuleset>), Failure> {
        let started = match &prepared.private {
            Some(private) => private
                .draft
                .script
                .lend(|script| self.start_in(Some(script), prepared, host, listener)),
            None => self.start_in(None, prepared, host, listener),
        };
        if let (Err(failure), Some(path)) = (&started, &prepared.scratch)
            && failure.step != Step::Scratch
        {
            // In case the keeper was killed. No program has run, so it is empty.
            let _ = std::fs::remove_dir(path);
        }
        started
    }

    fn start_in(
        &self,
        view: Option<&difc_keeper::view::Script<'_>>,
        prepared: &Prepared<'_>,
        host: &mut Host,
        listener: bool,
    ) -> Result<(Started, Option<ShadowRuleset>), Failure> {
        let Prepared {
            launch,
            program,
            descriptors,
            filter,
            ..
        } = prepared;
        let (scratch, private) = (prepared.scratch.as_deref(), prepared.private.as_ref());
        let in_view = prepared
            .holdings
            .as_ref()
            .zip(private.map(|private| &private.draft));
        let ruleset = ruleset(self, launch.kernel, descriptors, filter, in_view)
            .map_err(failed(Step::Landlock))?;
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
            reopened: private
                .and_then(|private| private.reopened.iter().find(|(other, _)| other == number))
                .map(|(_, slot)| *slot),
        };
        let is_confined = self.watch != Watch::Learning;
        let image = Image {
            program: &c_string(program)?,
            argv: &pointers(&args),
            envp: &Vec::from_iter(
                [std::ptr::null(); 2]
                    .into_iter()
                    .chain(pointers(&env))
                    .map(Cell::new),
            ),
            pid_variables: [
                matches!(self.domain().stream(3), Stream::Systemd(_)).then_some("LISTEN_PID="),
                // By this the guest library tells the first process from its descendants.
                launch.control.is_some().then_some("DIFC_PID="),
            ],
            view,
            cwd: self
                .cwd
                .as_ref()
                .ok_or(failed(Step::Folder)(Errno::ENOENT))?
                .as_fd()
                .as_raw_fd(),
            descriptors: &Vec::from_iter(descriptors.iter().map(descriptor)),
            ruleset: ruleset.as_fd().as_raw_fd(),
            is_scoped: launch.kernel.has_scopes,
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
            rlimits: launch.rlimits,
            cgroup: launch.cgroup.map(|procs| procs.as_raw_fd()),
            results: Default::default(),
        };
        let (scratch, rights) = (
            scratch.map(c_string).transpose()?,
            is_confined.then(|| Access::Write.rights() & launch.kernel.file_rights()),
        );
        let started = Keeper::spawn(image, scratch, rights, launch.foreground, &mut host.keepers)?;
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
