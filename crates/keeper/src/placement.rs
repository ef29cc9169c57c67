//! Moves an instance's first process out of the host's job control, before it is confined.

use core::ffi::{c_int, c_void};
use core::mem::MaybeUninit;

use crate::Errno;
use crate::Result;

use crate::raw::{self, call};
use crate::signals;

/// Where a new process stands in job control.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// In the host's process group, with its controlling terminal.
    Shared,
    /// In a new group that it does not lead, with no controlling terminal. Like a program that a
    /// script starts, it can then call `setsid`.
    Member,
    /// The same, but as the group's leader, which is quicker.
    Leader,
    /// In a session of its own. That may be scheduled apart, which slows down work that is handed
    /// to and fro, and undoes the host's `nice`.
    Session,
}

impl Placement {
    /// Moves the calling process, which has every signal blocked.
    pub fn enter(self) -> Result<()> {
        // SAFETY: these take only numbers, and change only this process.
        unsafe {
            match self {
                Self::Shared => return Ok(()),
                Self::Member if give_up_terminal() => join_new_group()?,
                Self::Leader if give_up_terminal() => call!(setpgid, 0, 0)?,
                _ => call!(setsid)?,
            }
        };
        // These were sent to the host's group. One could stop us where `fg` does not reach.
        signals::discard_pending();
        Ok(())
    }
}

/// Whether the calling process, which must lead no session, is now without a controlling terminal.
fn give_up_terminal() -> bool {
    let flags = libc::O_RDONLY | libc::O_NOCTTY | libc::O_NONBLOCK;
    let detached = raw::open(libc::AT_FDCWD, c"/dev/tty", flags)
        // SAFETY: takes only numbers.
        .and_then(|terminal| unsafe { call!(ioctl, terminal.0, libc::TIOCNOTTY) });
    matches!(detached, Ok(_) | Err(Errno::ENXIO))
}

/// A group is named after the process that made it, so one is started that does nothing else.
#[inline(never)]
fn join_new_group() -> Result<i32> {
    extern "C" fn found(_: *mut c_void) -> c_int {
        // SAFETY: takes only numbers. If it fails, so does joining.
        let _ = unsafe { call!(setpgid, 0, 0) };
        0
    }
    let mut stack = [MaybeUninit::<u128>::uninit(); 256];
    let top = stack.as_mut_ptr_range().end.cast();
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_FILES;
    // SAFETY: we are suspended while `found` runs on `stack` with every signal blocked.
    unsafe {
        let founder = raw::cloned(libc::clone(found, top, flags, core::ptr::null_mut()))?;
        let joined = call!(setpgid, 0, founder);
        call!(wait4, founder, 0, libc::__WALL, 0).and(joined)
    }
}
