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
