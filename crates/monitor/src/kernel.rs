//! What this kernel, and whatever already confines difc, lets difc enforce.

use std::os::fd::{AsFd, AsRawFd};
use std::path::Path;

use difc_policy::Diagnostic;
use nix::errno::Errno;
use nix::unistd::{self, Pid};

use crate::confine::filter::Filter;
use crate::error::{Error, ErrorKind, reason};
use crate::sys::{landlock, notify, process};

/// The first version of Landlock that keeps signals inside a domain. It came with Linux 6.12.
const REQUIRED_ABI: i32 = 6;

/// The erratum by which a folder that is moved out of the source of a bind mount, while it is open
/// through that mount, gives more rights than either place has.
pub(crate) const DISCONNECTED_FOLDERS: u32 = 3;

/// A kernel that has what difc requires.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Kernel {
    pub landlock_abi: i32,
}

impl Kernel {
    pub(crate) fn probe() -> Result<Self, Error> {
        let unsupported = |found: Diagnostic| Error::new(ErrorKind::Unsupported, found);
        let landlock_abi = landlock_abi().map_err(unsupported)?;
        own_proc().map_err(unsupported)?;
        Ok(Self { landlock_abi })
    }

    pub(crate) fn limits_unix_sockets(self) -> bool {
        self.landlock_abi >= 9
    }

    pub(crate) fn limits_udp(self) -> bool {
        self.landlock_abi >= 10
    }
}

fn landlock_abi() -> Result<i32, Diagnostic> {
    let (problem, help) = match landlock::abi() {
        Ok(abi @ REQUIRED_ABI..) => return Ok(abi),
        Ok(abi) => (
            format!(
                "this kernel's Landlock has ABI {abi}, which cannot keep signals inside a domain"
            ),
            "difc needs Landlock ABI 6, which came with Linux 6.12",
        ),
        Err(Errno::EOPNOTSUPP) => (
            "Landlock is turned off in this kernel".to_owned(),
            "add `landlock` to the `lsm=` list on the kernel's command line",
        ),
        Err(errno) => (
            format!("Landlock is not available: {}", reason(errno)),
            "difc needs Linux 6.12 or later with Landlock; in a container, the seccomp profile \
             has to allow the three landlock_* system calls",
        ),
    };
    Err(Diagnostic::error(problem).help(help))
}

/// The monitor finds guests in /proc by their ids, so those must mean the same there.
fn own_proc() -> Result<(), Diagnostic> {
    match std::fs::read_link("/proc/self") {
        Ok(own) if own == Path::new(&Pid::this().to_string()) => Ok(()),
        _ => Err(
            Diagnostic::error("/proc is not mounted for this PID namespace")
                .help("mount it, for instance with `unshare --mount-proc`"),
        ),
    }
}

/// Whether Yama lets a process without capabilities look into its descendants.
fn can_inspect_guests() -> bool {
    let scope = std::fs::read("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    !matches!(scope.first(), Some(b'2' | b'3'))
}

pub(crate) fn can_borrow_descriptors() -> bool {
    let copy = |own: std::os::fd::OwnedFd| process::copy_descriptor(own.as_fd(), own.as_raw_fd());
    can_inspect_guests()
        && process::open_thread(unistd::gettid())
            .and_then(copy)
            .is_ok()
}

/// One thing that difc asks of the machine.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct KernelFeature {
    /// What was asked for.
    pub name: &'static str,
    /// Whether it is there.
    pub available: bool,
    /// Whether difc refuses to run without it. Lacking anything else denies domains more, not less.
    pub required: bool,
    /// What it is used for, or what follows from its absence.
    pub detail: String,
}

/// Tries each kernel feature that difc uses, and leaves the process as it was.
pub fn examine_kernel() -> Vec<KernelFeature> {
    let required = |name: &'static str, result: Result<String, String>| KernelFeature {
        name,
        available: result.is_ok(),
        required: true,
        detail: result.unwrap_or_else(|problem| problem),
    };
    let optional = |name: &'static str, available: bool, with: &str, without: &str| KernelFeature {
        name,
        available,
        required: false,
        detail: if available { with } else { without }.to_owned(),
    };
    let explain =
        |found: Diagnostic| format!("{}; {}", found.message, found.help.unwrap_or_default());
    let filter = |listener: bool| {
        notify::try_filter(&Filter::default().compile([0; 2], listener), listener).map_err(reason)
    };
    let abi = landlock_abi().and_then(|abi| match landlock::scopes_signals() {
        Ok(true) => Ok(abi),
        _ => Err(Diagnostic::error(format!(
            "ABI {abi} is reported, but signals are not kept inside a domain"
        ))
        .help("difc needs the scope for signals that came with Linux 6.12")),
    });
    let kernel = Kernel {
        landlock_abi: abi.as_ref().map_or(0, |abi| *abi),
    };
    let pidfd = process::open_thread(unistd::gettid()).map_err(reason);
    vec![
        required(
            "Landlock",
            abi.map(|abi| format!("ABI {abi}: files, TCP ports, signals"))
                .map_err(explain),
        ),
        required(
            "seccomp",
            filter(false).map(|()| "an allow-list of system calls".to_owned()),
        ),
        required("pidfd", pidfd.map(|_| "supervision".to_owned())),
        required(
            "/proc",
            own_proc()
                .map(|()| "finding a domain's processes".to_owned())
                .map_err(explain),
        ),
        optional(
            "seccomp listener",
            filter(true).is_ok(),
            "`listen`, grants by address, tracing, and calls that the monitor performs",
            "taken by whatever confines difc: `listen`, grants by address and tracing are refused, and chmod, chown and touch fail",
        ),
        optional(
            "guest memory",
            can_inspect_guests(),
            "chmod, chown and touch inside write grants",
            "Yama's ptrace_scope is above 1: chmod, chown, touch and grants by address fail",
        ),
        optional(
            "pidfd_getfd",
            can_borrow_descriptors(),
            "inotify inside grants",
            "refused: inotify, and serving a Unix socket with no grant, fail",
        ),
        optional(
            "Landlock erratum 3",
            landlock::has_mended(DISCONNECTED_FOLDERS),
            "renaming cannot widen what a bind mount shows",
            "not mended: a write grant above the source of a bind mount is refused",
        ),
        optional(
            "restarted calls",
            notify::restarts_calls(),
            "no signal interrupts a call that the monitor performs",
            "needs Linux 7.4: a signal can give EINTR to a call that the monitor performs",
        ),
        optional(
            "Unix socket rules",
            kernel.limits_unix_sockets(),
            "a domain can serve sockets to itself",
            "needs Landlock ABI 9: domains get stream and packet socket pairs only",
        ),
        optional(
            "UDP rules",
            kernel.limits_udp(),
            "names are looked up over UDP",
            "needs Landlock ABI 10: names are looked up over TCP, which takes glibc's resolver",
        ),
    ]
}
