//! What /proc says about a process.

use nix::unistd::Pid;

/// One field of its `status` file.
pub(crate) fn status(pid: Pid, field: &str) -> Option<String> {
    // The kernel escapes line breaks in the one field that a process controls, its name.
    let status = std::fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let value = status
        .lines()
        .find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
    Some(value.trim().to_owned())
}

/// Whether it has been sent a signal, and has not yet taken it.
pub(crate) fn is_pending(pid: Pid, signal: i32) -> bool {
    status(pid, "ShdPnd")
        .and_then(|set| u64::from_str_radix(&set, 16).ok())
        .is_some_and(|set| set >> (signal - 1) & 1 == 1)
}

pub(crate) fn parent(pid: Pid) -> Option<Pid> {
    status(pid, "PPid")?.parse().ok().map(Pid::from_raw)
}
