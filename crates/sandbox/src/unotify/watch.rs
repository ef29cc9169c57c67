//! inotify watches, which Landlock would allow on any folder, showing the names in it.

use std::os::fd::AsFd;

use nix::errno::Errno;
use rustix::fs::inotify::{WatchFlags, add_watch};

use super::caller::{Caller, Target};
use super::{Grants, rights};

use crate::files::own_link;
use crate::observe::Attempt;
use crate::sys::from_rustix;
use crate::sys::notify::Answer;

pub(super) fn add(caller: &Caller<'_>, grants: &Grants) -> nix::Result<Answer> {
    // Whoever may only read a file could send data to its watchers by doing so.
    const READING: u32 = libc::IN_ACCESS | libc::IN_OPEN | libc::IN_CLOSE_NOWRITE;
    let mask = caller.int(2).cast_unsigned() & !READING;
    let flags = if mask & libc::IN_DONT_FOLLOW == 0 {
        0
    } else {
        libc::AT_SYMLINK_NOFOLLOW
    };
    let object = caller.open(&Target::Path {
        from: libc::AT_FDCWD,
        address: caller.pointer(1),
        flags,
    })?;
    if !rights::may_watch(caller, grants, object.as_fd())? {
        return caller.refuse_on(object.as_fd(), Attempt::Read, Errno::EACCES);
    }
    // Where the host will not lend us the descriptor, ENOSYS tells the program to poll.
    let inotify = caller.borrow(caller.int(0)).map_err(|errno| {
        if errno == Errno::EBADF {
            errno
        } else {
            Errno::ENOSYS
        }
    })?;
    let flags = WatchFlags::from_bits_retain(mask & !libc::IN_DONT_FOLLOW);
    add_watch(inotify, own_link(object.as_fd()), flags)
        .map(Answer::Value)
        .map_err(from_rustix)
}
