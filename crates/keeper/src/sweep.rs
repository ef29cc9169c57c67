//! Cleaning up after an instance, in constant memory, so that a keeper can do it.

use crate::Result;
use crate::raw::RawFd;
use core::ffi::CStr;
use core::mem::MaybeUninit;

use crate::Errno;

use crate::raw::{self, Fd, call};
use crate::signals;

/// The kernel's ceiling on process ids.
const PID_LIMIT: i32 = 1 << 22;

/// Collects one child's change of state without waiting. ECHILD means that no child is left.
pub fn reap(changes: i32) -> Result<Option<(i32, i32)>> {
    let mut status = 0;
    let flags = changes | libc::WNOHANG | libc::__WALL;
    // SAFETY: the pointer is to an int.
    let pid = unsafe { call!(wait4, -1, &raw mut status, flags, 0) }?;
    Ok((pid != 0).then_some((pid, status)))
}

/// Kills `pid` if it is our child. Only we can reap it, so its id cannot be reused meanwhile.
pub(crate) fn kill_child(pid: i32) -> bool {
    let mut info = MaybeUninit::<libc::siginfo_t>::uninit();
    let peek = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT | libc::__WALL;
    // SAFETY: the pointer is to a siginfo. `waitid` refuses ids below 1, so this is no broadcast.
    unsafe {
        call!(waitid, libc::P_PID, pid, info.as_mut_ptr(), peek, 0).is_ok()
            && call!(kill, pid, libc::SIGKILL).is_ok()
    }
}

/// Reaps the children that have ended.
fn children_remain() -> bool {
    loop {
        match reap(0) {
            Ok(Some(_)) => {}
            result => return result.is_ok(),
        }
    }
}

/// Waits up to 100 ms for children that are still writing out the last of the first process's
/// output, as in a shell's `exec > >(tee log)`. True if they have.
pub fn let_descendants_finish() -> bool {
    for _ in 0..20 {
        if !children_remain() {
            return true;
        }
        signals::wait_for(libc::SIGCHLD, 5_000_000);
    }
    !children_remain()
}

/// Kills our children until there are none. As we are a subreaper, theirs become ours in turn.
pub fn end_descendants() {
    while children_remain() {
        let mut found = false;
        if let Ok(all) = raw::open(libc::AT_FDCWD, c"/proc", libc::O_DIRECTORY) {
            raw::list(&all, |name| {
                let pid = name.to_str().ok().and_then(|name| name.parse().ok());
                found |= pid.is_some_and(kill_child);
            });
        }
        if !found {
            // /proc can be unreadable, or hide processes.
            for pid in 1..=PID_LIMIT {
                kill_child(pid);
            }
        }
        // Not for ever: a dead child is not reported while one of its own children traces it.
        signals::wait_for(libc::SIGCHLD, 10_000_000);
    }
}

/// Removes a folder with all that is in it, whatever its depth and modes, following no symlink.
///
/// Instead of descending, each pass moves the second level up to the first. That needs no stack,
/// and never trusts `..`, which a process that moves folders about could turn against us.
pub fn remove_folder(path: &CStr, passes: usize) {
    let mut names = 0;
    for _ in 0..passes {
        let Some(top) = remove_or_open(libc::AT_FDCWD, path, &mut false) else {
            return;
        };
        let mut progress = false;
        raw::list(&top, |name| {
            let Some(folder) = remove_or_open(top.0, name, &mut progress) else {
                return;
            };
            raw::list(&folder, |inner| {
                if remove_or_open(folder.0, inner, &mut progress).is_some() {
                    progress |= move_up(&folder, inner, &top, &mut names);
                }
            });
        });
        if !progress {
            return;
        }
    }
}

/// Removes a file or an empty folder. A folder with content is made accessible and opened.
fn remove_or_open(parent: RawFd, name: &CStr, removed: &mut bool) -> Option<Fd> {
    // SAFETY: the name is a C string.
    unsafe {
        if call!(unlinkat, parent, name.as_ptr(), libc::AT_REMOVEDIR).is_ok()
            || call!(unlinkat, parent, name.as_ptr(), 0).is_ok()
        {
            *removed = true;
            return None;
        }
    }
    // Not by `fchmodat2`, which the filters of older container runtimes refuse.
    let flags = libc::O_PATH | libc::O_DIRECTORY | libc::O_NOFOLLOW;
    let folder = raw::open(parent, name, flags).ok()?;
    let mut buffer = [0; 32];
    let link = raw::numbered(&mut buffer, "/proc/self/fd/", folder.0);
    // SAFETY: the link is a C string.
    let _ = unsafe { call!(fchmodat, libc::AT_FDCWD, link.as_ptr(), 0o700) };
    raw::open(folder.0, c".", libc::O_DIRECTORY).ok()
}

fn move_up(folder: &Fd, name: &CStr, top: &Fd, names: &mut i32) -> bool {
    loop {
        *names = names.wrapping_add(1);
        let mut buffer = [0; 32];
        let fresh = raw::numbered(&mut buffer, ".", *names).as_ptr();
        // SAFETY: both names are C strings.
        match unsafe {
            call!(
                renameat2,
                folder.0,
                name.as_ptr(),
                top.0,
                fresh,
                libc::RENAME_NOREPLACE
            )
        } {
            Err(Errno::EEXIST) => {}
            result => return result.is_ok(),
        }
    }
}
