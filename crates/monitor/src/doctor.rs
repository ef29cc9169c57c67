//! What this kernel, and whatever already confines difc, lets difc enforce.

use difc_sandbox::confine::filter::Filter;
use difc_sandbox::kernel::{
    DISCONNECTED_FOLDERS, Kernel, can_borrow_descriptors, can_inspect_guests, landlock_abi,
    own_proc,
};
use difc_sandbox::sys::{landlock, notify, process};
use difc_sandbox::{Error, ErrorKind, reason};
use nix::unistd;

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
    let explain = |found: Error| format!("{}; {}", found.message, found.help.unwrap_or_default());
    let filter = |listener: bool| {
        notify::try_filter(&Filter::default().compile([0; 2], listener), listener).map_err(reason)
    };
    let kernel = Kernel::with_abi(landlock_abi().unwrap_or(0));
    let abi = landlock_abi().and_then(|abi| {
        let (is_enforced, fault) = match kernel.has_scopes {
            true => (
                landlock::scopes_signals(),
                "signals are not kept inside a domain",
            ),
            false => (landlock::denies_files(), "no file is denied"),
        };
        let problem = format!("ABI {abi} is reported, but {fault}");
        let help = "this kernel does not enforce what it accepts";
        (is_enforced == Ok(true))
            .then_some(abi)
            .ok_or_else(|| Error::new(ErrorKind::Unsupported, problem).help(help))
    });
    let pidfd = process::open(unistd::getpid()).map_err(reason);
    vec![
        required(
            "Landlock",
            abi.map(|abi| format!("ABI {abi}: files")).map_err(explain),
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
        match difc_sandbox::view::probe().map_err(explain) {
            Ok(()) => optional("namespaces", true, "the private view", ""),
            Err(why) => optional(
                "namespaces",
                false,
                "",
                &format!("no private view, since {why}"),
            ),
        },
        optional(
            "seccomp listener",
            filter(true).is_ok(),
            "`listen`, grants by address, tracing, and calls that the monitor performs",
            "taken by whatever confines difc: `listen`, grants by address and tracing are refused, and chmod, chown, touch and the stand-ins' calls fail",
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
            "truncation rules",
            kernel.limits_truncation,
            "Landlock judges `truncate`",
            "needs Landlock ABI 3. Stand-in: the monitor performs `truncate`, and O_TRUNC needs a file opened for writing",
        ),
        optional(
            "TCP rules",
            kernel.limits_tcp,
            "Landlock judges bare ports",
            "needs Landlock ABI 4. Stand-in: the monitor performs every `bind` and `connect`, which is slower and can give EINTR",
        ),
        optional(
            "device rules",
            kernel.limits_device_ioctls,
            "Landlock keeps ioctls from devices in read grants",
            "needs Landlock ABI 5. Stand-in: the filter's list of ioctls, and under a read grant on /dev the monitor sets terminals",
        ),
        optional(
            "signal scope",
            kernel.has_scopes,
            "Landlock keeps signals inside a domain",
            "needs Landlock ABI 6. Stand-in: without a view the monitor judges every signal, which is slower and can give EINTR",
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
