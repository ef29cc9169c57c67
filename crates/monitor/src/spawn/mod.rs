//! Starts one instance of a domain, confined as its plan says.

mod command;
mod confinement;
mod failure;
mod sizing;

use std::borrow::Cow;
use std::cell::RefCell;
use std::ffi::{CString, OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::errno::Errno;

use self::command::{arguments, environment};
use self::confinement::{filter, ruleset};
use crate::confine::filter::Filter;
use crate::confine::ledger::Ledger;
use crate::confine::ruleset::Access;
use crate::decision::Watch;
use crate::error::Error;
use crate::kernel::Kernel;
use crate::plan::Plan;
use crate::resolve::Place;
use crate::routed::Grants;
use crate::service::Fittings;
use crate::sys::child::{Failure, Image, Step};
use crate::sys::keeper::{Keeper, Started};
use crate::sys::landing::Landing;
use crate::sys::notify::Listener;
use crate::sys::placement::Placement;
use crate::sys::process;
use crate::sys::signals::SignalState;
use crate::trace::Tracer;

/// What one instance gets on top of its domain's plan.
#[derive(Debug)]
pub(crate) struct Launch<'a> {
    pub kernel: Kernel,
    /// Follow the plan's own arguments.
    pub args: &'a [OsString],
    /// Denied on top of what the plan denies.
    pub renounced: &'a [syscalls::Sysno],
    /// Override the plan's own variables.
    pub env: &'a [(&'a str, String)],
    pub stdio: &'a [File; 3],
    /// Further descriptors, each with its number in the guest.
    pub descriptors: &'a [(RawFd, BorrowedFd<'a>)],
    /// Whether it stops and goes on with the launcher, as part of one job.
    pub foreground: bool,
    pub placement: Placement,
    pub signals: SignalState,
    pub descriptor_limit: libc::rlimit64,
    pub fittings: &'a Fittings,
    pub landing: &'a RefCell<Landing>,
}

/// A running instance. Dropping it ends its processes and removes its scratch folder.
#[derive(Debug)]
pub(crate) struct Spawned {
    pub keeper: Keeper,
    /// Absent if whatever confines difc has taken the one listener that a process can have.
    pub listener: Option<Listener>,
    pub grants: Arc<Grants>,
}

/// Safe from any thread of a host of any size. Returns once the program has been executed.
pub(crate) fn spawn(plan: &Plan, launch: &Launch<'_>) -> Result<Spawned, Error> {
    let matched = with_matches(plan);
    let plan = &*matched.map_err(|error| {
        Error::cannot(
            format!("match the `except` of `{}`", plan.name.value),
            error,
        )
    })?;
    match attempt(plan, launch, true) {
        Err(Failure {
            step: Step::Seccomp,
            errno: Errno::EBUSY,
        }) if !needs_listener(plan) => attempt(plan, launch, false),
        result => result,
    }
    .map_err(|failure| failure::explain(failure, plan))
}

/// The plan without what the patterns in its `except` match at this moment.
fn with_matches(plan: &Plan) -> io::Result<Cow<'_, Plan>> {
    let mut matched = Cow::Borrowed(plan);
    for (index, place) in plan.read.iter().chain(&plan.write).enumerate() {
        if let Some(place) = place.matched() {
            let Plan { read, write, .. } = matched.to_mut();
            let slot = read.iter_mut().chain(write).nth(index);
            slot.into_iter()
                .zip([Arc::new(place?)])
                .for_each(|(slot, place)| *slot = place);
        }
    }
    Ok(matched)
}

fn needs_listener(plan: &Plan) -> bool {
    let network = &plan.network;
    network.listen.has_tcp()
        || plan.syscalls.notifies
        || network.is_by_address()
        || plan.watch >= Watch::Denials
        || plan.watch == Watch::Network && network.has_tcp()
}

fn attempt(plan: &Plan, launch: &Launch<'_>, listener: bool) -> Result<Spawned, Failure> {
    let path = plan.has_scratch().then(|| scratch_path(plan)).transpose();
    let path = path.map_err(Step::Scratch.failed())?;
    let filter = filter(plan, launch);
    let started = start(plan, launch, &filter, path.as_deref(), listener);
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
        mut ledger,
    ) = started?;
    let scratch = scratch
        .zip(path)
        .map(|(folder, path)| Place::of(folder, path).map(Arc::new));
    let scratch = scratch.transpose().map_err(Step::Scratch.failed())?;
    if let (Some(ledger), Some(scratch)) = (&mut ledger, &scratch) {
        ledger.note(scratch.as_fd(), Access::Write.rights());
    }
    let system = plan.system.iter().flat_map(|system| &system.readable);
    let grants = Grants {
        readable: plan
            .read
            .iter()
            .chain(&plan.program.files)
            .chain(system)
            .cloned()
            .collect(),
        writable: plan.write.iter().cloned().chain(scratch.clone()).collect(),
        scratch,
        network: Arc::clone(&plan.network),
        by_address: filter.by_address,
        landlock_sees_connect: filter.unix || !filter.unix_grants,
        is_java: plan.program.is_java(),
        sockets: Default::default(),
        tracer: ledger.map(|ledger| {
            Tracer::new(filter, ledger, plan.system.as_ref().map(|_| keeper.first()))
        }),
        service: launch.fittings.hooks(plan, launch.descriptors),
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
fn scratch_path(plan: &Plan) -> nix::Result<PathBuf> {
    let base = plan.scratch_base.as_ref().ok_or(Errno::EROFS)?;
    Ok(base.join(format!("difc.{:010x}", process::launch_key()?[0] >> 24)))
}

fn start(
    plan: &Plan,
    launch: &Launch<'_>,
    filter: &Filter,
    scratch: Option<&Path>,
    listener: bool,
) -> Result<(Started, Option<Ledger>), Failure> {
    let stdio = (0..).zip(launch.stdio.iter().map(AsFd::as_fd));
    let mut descriptors: Vec<_> = stdio.chain(launch.descriptors.iter().copied()).collect();
    let mut program = plan.program.path.clone();
    let sealed = plan.attestation.as_ref().map(|it| it.open()).transpose();
    let sealed = sealed.map_err(|error| {
        Step::Descriptors.failed()(Errno::try_from(error).unwrap_or(Errno::EIO))
    })?;
    if let Some(sealed) = &sealed {
        // It stays open, since a script's interpreter reads it by this name.
        let number = descriptors
            .iter()
            .map(|(number, _)| number + 1)
            .fold(0, RawFd::max);
        descriptors.push((number, sealed.as_fd()));
        program = format!("/proc/self/fd/{number}").into();
    }
    let ruleset = ruleset(plan, launch.kernel, &descriptors).map_err(Step::Landlock.failed())?;
    let key = process::launch_key().map_err(Step::Seccomp.failed())?;
    let env = environment(plan, launch, scratch);
    let image = Image {
        program: &c_string(program)?,
        args: &arguments(plan, launch, scratch)
            .iter()
            .map(c_string)
            .collect::<Result<Vec<_>, _>>()?,
        env: &env.iter().map(c_string).collect::<Result<Vec<_>, _>>()?,
        cwd: plan.cwd.as_fd(),
        descriptors: &descriptors,
        ruleset: ruleset.as_fd(),
        scratch_rights: (plan.watch != Watch::Learning).then(|| Access::Write.rights()),
        own_proc: plan.system.is_some() && plan.watch != Watch::Learning,
        filter: &filter.compile(key, listener),
        key,
        listener,
        foreground: launch.foreground,
        placement: launch.placement,
        signals: launch.signals,
        descriptor_limit: plan.service.descriptor_limit(launch.descriptor_limit),
        cpu_limit: plan.service.cpu_backstop(),
        cgroup: launch.fittings.cgroup(),
        listen_pid: launch.env.iter().any(|(name, _)| *name == "LISTEN_FDS"),
    };
    let scratch = scratch.map(c_string).transpose()?;
    let started = Keeper::spawn(&image, scratch, &mut launch.landing.borrow_mut())?;
    Ok((started, ruleset.into_ledger()))
}

fn c_string(text: impl AsRef<OsStr>) -> Result<CString, Failure> {
    CString::new(text.as_ref().as_bytes()).map_err(|_| Step::Exec.failed()(Errno::EINVAL))
}
