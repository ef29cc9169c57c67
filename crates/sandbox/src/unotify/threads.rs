//! Limits, priorities, CPU sets and process groups named by id, which Landlock would allow for any
//! process of the user.

use nix::errno::Errno;
use nix::unistd::{Pid, getpgid, getpgrp};

use crate::procfs;
use crate::sys::notify::Answer;

/// Deeper trees are refused, which also bounds a walk through ids that are being reused.
const DEPTH_LIMIT: usize = 256;

/// Lets the call go ahead if `target` descends from the instance's keeper. That is safe because
/// the id is in a register, which the guest cannot change while it waits.
pub(super) fn admit(target: i32, keeper: Pid) -> nix::Result<Answer> {
    let mut ancestor = procfs::parent(Pid::from_raw(target)).ok_or(Errno::ESRCH)?;
    for _ in 0..DEPTH_LIMIT {
        if ancestor == keeper {
            return Ok(Answer::Continue);
        }
        ancestor = procfs::parent(ancestor).ok_or(Errno::EPERM)?;
    }
    Err(Errno::EPERM)
}

/// Lets a process name its own group, the launcher's if it began there, or one that the instance leads.
pub(super) fn admit_group(
    caller: Pid,
    group: i32,
    keeper: Pid,
    began_there: bool,
) -> nix::Result<Answer> {
    let named = Pid::from_raw(group);
    if began_there && named == getpgrp() || getpgid(Some(caller)) == Ok(named) {
        return Ok(Answer::Continue);
    }
    admit(group, keeper).map_err(|_| Errno::EPERM)
}
