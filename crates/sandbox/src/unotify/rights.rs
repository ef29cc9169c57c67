//! Whether an instance may read or change a file that the monitor holds for one of its calls.
//!
//! Without a view, that goes by the file's path. In one, the instance can rename the folders above its
//! grants, so it goes by the mount through which the file was reached.

use std::os::fd::BorrowedFd;

use nix::sys::stat::{fstat, stat};
use nix::sys::statfs::{DEVPTS_SUPER_MAGIC, fstatfs};
use nix::sys::statvfs::{FsFlags, fstatvfs};

use super::Grants;
use super::caller::Caller;
use crate::files::FileTree;

pub(super) fn may_change(
    caller: &Caller<'_>,
    grants: &Grants,
    object: BorrowedFd<'_>,
) -> nix::Result<bool> {
    match caller.view {
        Some(_) => {
            Ok(is_in_view(caller, object)?
                && !fstatvfs(object)?.flags().contains(FsFlags::ST_RDONLY))
        }
        None => FileTree::any_holds(grants.writable().iter(), object),
    }
}

/// With all that is in it, if it is a folder.
pub(super) fn may_watch(
    caller: &Caller<'_>,
    grants: &Grants,
    object: BorrowedFd<'_>,
) -> nix::Result<bool> {
    caller.view.map_or_else(
        || grants.with_all(|all| FileTree::any_holds(Vec::from_iter(all).into_iter(), object)),
        |view| Ok(is_in_view(caller, object)? && view.may_watch(object)?),
    )
}

pub(super) fn may_read(
    caller: &Caller<'_>,
    grants: &Grants,
    object: BorrowedFd<'_>,
) -> nix::Result<bool> {
    caller.view.map_or_else(
        || grants.with_all(|all| FileTree::any_shows(Vec::from_iter(all).into_iter(), object)),
        |_| is_in_view(caller, object),
    )
}

/// False for a device, which is the whole machine's, unless it is a terminal that the instance has made.
pub(super) fn is_in_view(caller: &Caller<'_>, object: BorrowedFd<'_>) -> nix::Result<bool> {
    let (Some(view), file) = (caller.view, fstat(object)?) else {
        return Ok(false);
    };
    let is_device = matches!(file.st_mode & libc::S_IFMT, libc::S_IFCHR | libc::S_IFBLK);
    let is_own_terminal = || {
        Ok::<_, nix::Error>(
            fstatfs(object)?.filesystem_type() == DEVPTS_SUPER_MAGIC
                && stat("/dev/pts")?.st_dev != file.st_dev,
        )
    };
    Ok((!is_device || is_own_terminal()?) && view.holds(object, caller.thread)?)
}
