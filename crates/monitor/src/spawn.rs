//! Starts one instance of a domain, confined as its plan says.

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr, OsString};
use std::fs::File;
use std::io::IsTerminal;
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use difc_policy::Diagnostic;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::stat::fstat;

use crate::confine::filter::Filter;
use crate::confine::ruleset::{Access, Ruleset};
use crate::error::{Error, ErrorKind, reason};
use crate::kernel::{self, Kernel};
use crate::plan::Plan;
use crate::resolve::Place;
use crate::routed::Grants;
use crate::sys::child::{Failure, Image, Step};
use crate::sys::keeper::Keeper;
use crate::sys::notify::Listener;
use crate::sys::process;
use crate::sys::signals::SignalState;

/// What one instance gets on top of its domain's plan.
#[derive(Debug)]
pub(crate) struct Launch<'a> {
    pub kernel: Kernel,
    /// Follow the plan's own arguments.
    pub args: &'a [OsString],
    /// Override the plan's own variables.
    pub env: &'a [(&'a str, String)],
    pub stdio: &'a [File; 3],
    /// Further descriptors, each with its number in the guest.
    pub descriptors: &'a [(RawFd, BorrowedFd<'a>)],
    /// Whether it stays in the launcher's process group, which the terminal's signals reach.
    pub foreground: bool,
    pub signals: SignalState,
    pub descriptor_limit: libc::rlimit64,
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
    match attempt(plan, launch, true) {
        Err(Attempt::Child(Failure {
            step: Step::Seccomp,
            errno: Errno::EBUSY,
        })) if plan.listen.is_empty() => attempt(plan, launch, false),
        result => result,
    }
    .map_err(|failure| failure.explain(plan))
}

#[derive(Debug)]
enum Attempt {
    Scratch(Errno),
    Child(Failure),
}

fn attempt(plan: &Plan, launch: &Launch<'_>, listener: bool) -> Result<Spawned, Attempt> {
    let scratch = plan
        .has_scratch()
        .then(|| make_scratch(plan))
        .transpose()
        .map_err(Attempt::Scratch)?;
    let started = start(plan, launch, scratch.as_deref(), listener);
    if let (Err(_), Some(scratch)) = (&started, &scratch) {
        // No program has run, so it is empty, if the keeper has not removed it already.
        let _ = std::fs::remove_dir(&scratch.real);
    }
    let (keeper, listener) = started.map_err(Attempt::Child)?;
    let system = plan.system.iter().flat_map(|system| &system.readable);
    let grants = Grants {
        readable: plan.read.iter().chain(system).cloned().collect(),
        writable: plan.write.iter().cloned().chain(scratch).collect(),
        listen: plan.listen.clone(),
        keeper: keeper.pid(),
    };
    Ok(Spawned {
        keeper,
        listener,
        grants: Arc::new(grants),
    })
}

fn make_scratch(plan: &Plan) -> nix::Result<Arc<Place>> {
    let base = plan.scratch_base.as_ref().ok_or(Errno::EROFS)?;
    let path = nix::unistd::mkdtemp(&base.join("difc.XXXXXX"))?;
    Place::open(&path)
        .map(Arc::new)
        .inspect_err(|_| drop(std::fs::remove_dir(&path)))
}

fn start(
    plan: &Plan,
    launch: &Launch<'_>,
    scratch: Option<&Place>,
    listener: bool,
) -> Result<(Keeper, Option<Listener>), Failure> {
    let stdio = (0..).zip(launch.stdio.iter().map(AsFd::as_fd));
    let descriptors: Vec<_> = stdio.chain(launch.descriptors.iter().copied()).collect();
    let ruleset =
        ruleset(plan, launch.kernel, scratch, &descriptors).map_err(Step::Landlock.failed())?;
    let key = process::launch_key().map_err(Step::Seccomp.failed())?;
    let scratch = scratch.map(|scratch| scratch.real.as_path());
    let env = environment(plan, launch, scratch);
    let image = Image {
        program: &c_string(&plan.program.path)?,
        args: &arguments(plan, launch, scratch)
            .iter()
            .map(c_string)
            .collect::<Result<Vec<_>, _>>()?,
        env: &env.iter().map(c_string).collect::<Result<Vec<_>, _>>()?,
        cwd: plan.cwd.as_fd(),
        descriptors: &descriptors,
        ruleset: ruleset.as_fd(),
        own_proc: plan.system.is_some().then(|| Access::Read.rights()),
        filter: &filter(plan, launch).compile(key, listener),
        key,
        listener,
        foreground: launch.foreground,
        signals: launch.signals,
        descriptor_limit: launch.descriptor_limit,
    };
    let (keeper, listener) = Keeper::spawn(&image, scratch.map(c_string).transpose()?)?;
    Ok((keeper, listener.map(Listener::new)))
}

fn c_string(text: impl AsRef<OsStr>) -> Result<CString, Failure> {
    CString::new(text.as_ref().as_bytes()).map_err(|_| Step::Exec.failed()(Errno::EINVAL))
}

fn ruleset(
    plan: &Plan,
    kernel: Kernel,
    scratch: Option<&Place>,
    descriptors: &[(RawFd, BorrowedFd<'_>)],
) -> nix::Result<Ruleset> {
    const BOTH_WAYS: Access = Access::Stream {
        read: true,
        write: true,
    };
    let ruleset = Ruleset::new(kernel)?;
    let allow =
        |place: &Place, access: Access| ruleset.allow(place.as_fd(), place.is_folder(), access);
    let allow_all = |places: &[Arc<Place>], access: Access| {
        places.iter().try_for_each(|place| allow(place, access))
    };
    allow_all(&plan.program.files, Access::Read)?;
    allow_all(&plan.read, Access::Read)?;
    allow_all(&plan.write, Access::Write)?;
    scratch.map_or(Ok(()), |scratch| allow(scratch, Access::Write))?;
    if let Some(system) = &plan.system {
        allow_all(&system.readable, Access::Read)?;
        allow_all(&system.sinks, BOTH_WAYS)?;
        if let (true, Ok(terminal)) = (plan.has_terminal(), Place::open(Path::new("/dev/tty"))) {
            allow(&terminal, BOTH_WAYS)?;
        }
    }
    for (_, fd) in descriptors {
        let flags = OFlag::from_bits_retain(fcntl(fd, FcntlArg::F_GETFL)?);
        if !flags.contains(OFlag::O_PATH) && fstat(fd)?.st_mode & libc::S_IFMT != libc::S_IFDIR {
            let mode = flags & OFlag::O_ACCMODE;
            let access = Access::Stream {
                read: mode != OFlag::O_WRONLY,
                write: mode != OFlag::O_RDONLY,
            };
            ruleset.allow(*fd, false, access)?;
        }
    }
    ruleset.allow_connecting(&plan.connect)?;
    ruleset.allow_binding(&plan.listen)?;
    Ok(ruleset)
}

fn filter(plan: &Plan, launch: &Launch<'_>) -> Filter {
    Filter {
        tcp: !plan.connect.is_empty() || !plan.listen.is_empty(),
        udp: !plan.connect.is_empty() && launch.kernel.limits_udp(),
        unix: launch.kernel.limits_unix_sockets(),
        monitor_makes_sockets: !plan.listen.is_empty() && !kernel::can_borrow_descriptors(),
        // A terminal's modes can be read by all who hold it, and so carry data.
        terminal_control: plan.has_terminal() || !launch.stdio.iter().any(IsTerminal::is_terminal),
        root: nix::unistd::geteuid().is_root(),
        ..plan.syscalls.clone()
    }
}

fn arguments(plan: &Plan, launch: &Launch<'_>, scratch: Option<&Path>) -> Vec<OsString> {
    let mut args: Vec<OsString> = plan.args.iter().chain(launch.args).cloned().collect();
    // The JVM ignores TMPDIR, and prints a note about every variable that it does take options from.
    if let (true, Some(scratch)) = (plan.program.path.ends_with("java"), scratch) {
        args.insert(
            1,
            OsString::from_iter([OsStr::new("-Djava.io.tmpdir="), scratch.as_os_str()]),
        );
    }
    args
}

fn environment(plan: &Plan, launch: &Launch<'_>, scratch: Option<&Path>) -> Vec<OsString> {
    let mut env: BTreeMap<&OsStr, &OsStr> = BTreeMap::new();
    if let Some(scratch) = scratch {
        env.extend(["HOME", "TMPDIR"].map(|name| (OsStr::new(name), scratch.as_os_str())));
    }
    if !plan.connect.is_empty() && !launch.kernel.limits_udp() {
        // Tells glibc to look names up over TCP.
        env.insert(OsStr::new("RES_OPTIONS"), OsStr::new("use-vc"));
    }
    env.extend(
        plan.env
            .iter()
            .map(|(name, value)| (name.as_os_str(), value.as_os_str())),
    );
    env.extend(
        launch
            .env
            .iter()
            .map(|(name, value)| (OsStr::new(name), OsStr::new(value))),
    );
    env.into_iter()
        .map(|(name, value)| [name, value].join(OsStr::new("=")))
        .collect()
}

impl Attempt {
    fn explain(self, plan: &Plan) -> Error {
        let (name, program) = (&plan.name.value, plan.program.path.display());
        let failed = |kind: ErrorKind, what: &str, errno: Errno, help: Option<&str>| {
            let mut problem =
                Diagnostic::error(format!("domain `{name}` cannot {what}: {}", reason(errno)));
            problem.help = help.map(Into::into);
            Error::new(kind, problem.at(plan.name.span, ""))
        };
        let Failure { step, errno } = match self {
            Self::Child(failure) => failure,
            Self::Scratch(errno) => {
                let help = "set TMPDIR to a folder that can be written";
                return failed(
                    ErrorKind::System,
                    "get its scratch folder",
                    errno,
                    Some(help),
                );
            }
        };
        let run = format!("run `{program}`");
        let cwd: &PathBuf = &plan.cwd.real;
        let (kind, what, help) = match (step, errno) {
            (_, Errno::EMFILE | Errno::ENFILE | Errno::ENOMEM) | (Step::Process, _) => {
                (ErrorKind::System, "be started".into(), None)
            }
            (Step::Folder, _) => (
                ErrorKind::System,
                format!("enter `{}`", cwd.display()),
                None,
            ),
            (Step::Descriptors, _) => (ErrorKind::System, "get its descriptors".into(), None),
            (Step::Capabilities, _) => (
                ErrorKind::Unsupported,
                "give up its capabilities".into(),
                None,
            ),
            (Step::Landlock, _) => (
                ErrorKind::Unsupported,
                "be confined by Landlock".into(),
                None,
            ),
            (Step::Seccomp, Errno::EBUSY) => (
                ErrorKind::Unsupported,
                "get the seccomp listener that `listen` needs".into(),
                Some("a process can have only one, and whatever confines difc has taken it"),
            ),
            (Step::Seccomp, _) => (
                ErrorKind::Unsupported,
                "be confined by seccomp".into(),
                None,
            ),
            (Step::Exec, Errno::ENOENT) => (
                ErrorKind::NotFound,
                run,
                Some("its loader or interpreter is missing"),
            ),
            (Step::Exec, Errno::ENOEXEC) => (
                ErrorKind::NotExecutable,
                run,
                Some("a script has to start with a line such as `#!/bin/sh`"),
            ),
            (Step::Exec, Errno::EACCES) => (
                ErrorKind::NotExecutable,
                run,
                Some(
                    "a domain has no capabilities, so even root's must be allowed by each file's mode",
                ),
            ),
            (Step::Exec, _) => (ErrorKind::NotExecutable, run, None),
        };
        failed(kind, &what, errno, help)
    }
}
