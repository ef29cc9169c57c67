//! Limits, priorities and CPU sets of a thread named by id, which Landlock would allow on any
//! process of the user.

use nix::errno::Errno;
use nix::unistd::Pid;

use crate::sys::notify::Answer;

/// Deeper trees are refused, which also bounds a walk through ids that are being reused.
const DEPTH_LIMIT: usize = 256;

/// Lets the call go ahead if `target` descends from the instance's keeper. That is safe because
/// the id is in a register, which the guest cannot change while it waits.
pub(super) fn admit(target: i32, keeper: Pid) -> nix::Result<Answer> {
    let mut ancestor = parent(target).ok_or(Errno::ESRCH)?;
    for _ in 0..DEPTH_LIMIT {
        if ancestor == keeper.as_raw() {
            return Ok(Answer::Proceed);
        }
        ancestor = parent(ancestor).ok_or(Errno::EPERM)?;
    }
    Err(Errno::EPERM)
}

fn parent(thread: i32) -> Option<i32> {
    // The kernel escapes line breaks in the one field that a process controls, its name.
    let status = std::fs::read(format!("/proc/{thread}/status")).ok()?;
    let field = status
        .split(|&byte| byte == b'\n')
        .find_map(|line| line.strip_prefix(b"PPid:"))?;
    str::from_utf8(field).ok()?.trim().parse().ok()
}
