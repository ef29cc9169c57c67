//! Limits, priorities, CPU sets and process groups named by id, which Landlock would allow for any
//! process of the user.

use nix::errno::Errno;
use nix::unistd::{Pid, getpgid, getpgrp};

use super::Grants;
use super::caller::Caller;
use crate::procfs;
use crate::sys::notify::Answer;

/// Deeper trees are refused, which also bounds a walk through ids that are being reused.
const DEPTH_LIMIT: usize = 256;

/// Lets the call go ahead if `target` descends from the instance's keeper, or from its template once it
/// has one. That is safe because the id is in a register, which the guest cannot change while it waits.
pub(super) fn admit(caller: &Caller<'_>, target: i32, grants: &Grants) -> nix::Result<Answer> {
    // The id means what it does in the caller's namespace.
    let (proc, root) = match (caller.view, grants.template.get()) {
        (None, template) => ("/proc".into(), Some(*template.unwrap_or(&grants.keeper))),
        (Some(_), Some(template)) => (
            format!("/proc/{}/root/proc", caller.thread),
            procfs::innermost(*template, "NSpid"),
        ),
        (Some(_), None) => {
            return if target == 1 {
                Err(Errno::EPERM)
            } else {
                Ok(Answer::Continue)
            };
        }
    };
    let target = Pid::from_raw(target);
    procfs::parent_in(&proc, target).ok_or(Errno::ESRCH)?;
    let is_own = root.and_then(|root| descends(&proc, target, root)) == Some(true);
    is_own.then_some(Answer::Continue).ok_or(Errno::EPERM)
}

/// `None` if a process on the way has just ended.
pub(super) fn descends(proc: &str, mut process: Pid, root: Pid) -> Option<bool> {
    for _ in 0..DEPTH_LIMIT {
        process = procfs::parent_in(proc, process).filter(|parent| parent.as_raw() != 0)?;
        if process == root || process.as_raw() == 1 {
            return Some(process == root);
        }
    }
    Some(false)
}

/// Lets a process name its own group, the launcher's if it began there, or one that the instance leads.
pub(super) fn admit_group(caller: &Caller<'_>, group: i32, grants: &Grants) -> nix::Result<Answer> {
    let named = Pid::from_raw(group);
    let is_own = match caller.view {
        Some(_) => procfs::innermost(caller.thread, "NSpgid") == Some(named),
        None => {
            grants.shares_group && named == getpgrp() || getpgid(Some(caller.thread)) == Ok(named)
        }
    };
    if is_own {
        return Ok(Answer::Continue);
    }
    admit(caller, group, grants).map_err(|_| Errno::EPERM)
}
