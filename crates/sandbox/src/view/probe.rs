//! Whether this machine allows a view, and if not, why.

use nix::errno::Errno;

use super::stage::{ROOT, Skeleton};
use crate::error::{Error, ErrorKind, reason};
use crate::sys::script::{Op, Script};

/// Makes a view with nothing in it.
///
/// # Errors
/// The cause, with its cure.
pub fn probe() -> Result<(), Error> {
    let mut script = Script::default();
    script.map_ids();
    // A keeper needs `unshare` as well as `clone`.
    script.push(Op::UnshareMounts);
    script.open_low_ports();
    script.stage(&Skeleton::default(), None);
    script.mount(
        "proc",
        ROOT,
        libc::MS_RDONLY | libc::MS_NOSUID | libc::MS_NODEV | libc::MS_NOEXEC,
        "",
    );
    script.enter(ROOT);
    script.push(Op::Pivot);
    let namespaces = libc::CLONE_NEWUSER
        | libc::CLONE_NEWNS
        | libc::CLONE_NEWPID
        | libc::CLONE_NEWIPC
        | libc::CLONE_NEWNET;
    let Err(errno) = script.run_in(namespaces) else {
        return Ok(());
    };
    let setting = |name: &str| {
        std::fs::read_to_string(format!("/proc/sys/{name}"))
            .unwrap_or_default()
            .trim()
            .to_owned()
    };
    let step = script.failed().map(|(op, _)| op);
    let (cause, help) = match (step, errno) {
        (None, Errno::ENOSPC | Errno::EUSERS) => (
            "this user may have no more namespaces".into(),
            "raise the sysctl `user.max_user_namespaces`, and the others in /proc/sys/user",
        ),
        (_, Errno::EPERM | Errno::EACCES) if setting("kernel/apparmor_restrict_unprivileged_userns") == "1" => (
            "AppArmor lets only programs with a profile use a user namespace".into(),
            "install difc's profile: `difc doctor --apparmor | sudo tee /etc/apparmor.d/difc`, then `sudo apparmor_parser -r /etc/apparmor.d/difc`",
        ),
        (None, Errno::EPERM) if setting("kernel/unprivileged_userns_clone") == "0" => (
            "user namespaces are turned off for ordinary users".into(),
            "set the sysctl `kernel.unprivileged_userns_clone` to 1",
        ),
        (None | Some(Op::UnshareMounts), Errno::EPERM | Errno::ENOSYS) => (
            "a seccomp filter or a chroot refuses user namespaces, as Docker's default profile and difc itself do".into(),
            "in Docker, pass `--security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined`; \
             under systemd, unset `RestrictNamespaces=`; or write `private = \"if-available\"`",
        ),
        (Some(_), Errno::ENOSYS) if !crate::files::has_openat2() => (
            "a seccomp filter refuses `openat2`, as systemd's `RestrictSUIDSGID=` does".into(),
            "unset that, and state `User=` in place of `DynamicUser=`, which implies it; or write `private = \"if-available\"`",
        ),
        (Some(Op::Write { .. }), Errno::EACCES) if nix::sys::prctl::get_dumpable() == Ok(false) => (
            "this process is not dumpable, so it cannot map its ids".into(),
            "after changing its ids, a host has to call `prctl(PR_SET_DUMPABLE, 1)`",
        ),
        (Some(Op::Mount { kind, .. }), Errno::EPERM) if script.read(kind) == "proc" => masked(),
        (Some(Op::Write { .. }), Errno::EROFS) => masked(),
        _ => (
            format!("cannot {}: {}", script.failed_to().unwrap_or("make namespaces".into()), reason(errno)),
            match errno {
Errno::EPERM => "under systemd, `SystemCallFilter=` has to allow `@mount`; or write `private = \"if-available\"`",
_ => "`private = \"if-available\"` runs without a view where there can be none",
},
        ),
    };
    Err(Error::new(ErrorKind::Unsupported, cause).help(help))
}

fn masked() -> (String, &'static str) {
    (
        "parts of /proc are masked, so the kernel mounts no other".into(),
        "in Docker, pass `--security-opt systempaths=unconfined`; under systemd, unset `ProtectKernelTunables=`, `ProtectKernelLogs=` and `ProcSubset=`",
    )
}
