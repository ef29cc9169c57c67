//! C's `tmpfile`, which ignores TMPDIR and asks for a nameless file in /tmp.

use std::os::fd::AsFd;
use std::path::Path;

use nix::fcntl::{OFlag, openat};
use nix::sys::stat::Mode;

use super::caller::Caller;
use crate::files::PathFd;
use crate::sys::notify::Answer;

/// Makes the file in the scratch folder instead. Any other folder is for Landlock to judge.
pub(super) fn open(caller: &Caller<'_>, scratch: Option<&PathFd>) -> nix::Result<Answer> {
    let in_tmp = caller
        .path(caller.pointer(1))
        .is_ok_and(|path| path == Path::new("/tmp"));
    let (true, Some(scratch)) = (in_tmp, scratch) else {
        return Ok(Answer::Continue);
    };
    let flags = OFlag::O_TMPFILE | OFlag::O_EXCL | OFlag::O_RDWR | OFlag::O_CLOEXEC;
    let file = openat(scratch, ".", flags, Mode::S_IRUSR | Mode::S_IWUSR)?;
    caller
        .give(file.as_fd(), caller.int(2) & libc::O_CLOEXEC != 0)
        .map(|_| Answer::Sent)
}
