//! inotify watches, which Landlock would allow on any folder, showing the names in it.

use std::ffi::CString;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStringExt;

use nix::errno::Errno;

use super::Grants;
use super::caller::{Caller, Target};
use crate::decision::Act;
use crate::resolve::{Place, own_link};
use crate::sys::notify::Answer;
use crate::sys::process;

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
    if !(Place::any_holds(&grants.writable, object.as_fd())?
        || Place::any_holds(&grants.readable, object.as_fd())?)
    {
        return caller.refuse_on(object.as_fd(), Act::Read, Errno::EACCES);
    }
    // Where the host will not lend us the descriptor, ENOSYS tells the program to poll.
    let inotify = caller.borrow(caller.int(0)).map_err(|errno| {
        if errno == Errno::EBADF {
            errno
        } else {
            Errno::ENOSYS
        }
    })?;
    let link = own_link(object.as_fd()).into_os_string().into_vec();
    let link = CString::new(link).map_err(|_| Errno::EINVAL)?;
    process::add_watch(inotify.as_fd(), &link, mask & !libc::IN_DONT_FOLLOW).map(Answer::Value)
}
