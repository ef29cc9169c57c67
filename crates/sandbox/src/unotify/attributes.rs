//! Extended attributes, and so ACLs, which Landlock would allow on any file of the user.
//!
//! Outside the grants a file seems to have none, which programs cope with. Inside, that would lose
//! data: `cp -a` would give the group what the ACL's mask allowed.

use std::os::fd::AsFd;

use nix::errno::Errno;
use rustix::fs::{self, XattrFlags};
use syscalls::Sysno::{
    self, fgetxattr, flistxattr, fremovexattr, fsetxattr, getxattr, lgetxattr, listxattr,
    llistxattr, lremovexattr, lsetxattr, removexattr, setxattr,
};

use super::caller::{Caller, Target};
use super::{Grants, rights};
use crate::files::XATTR_BYTES;
use crate::files::own_link;
use crate::observe::Attempt;
use crate::sys::from_rustix as errno;
use crate::sys::notify::Answer;

pub(super) fn perform(caller: &Caller<'_>, grants: &Grants) -> nix::Result<Answer> {
    let by_path = |flags| Target::Path {
        from: libc::AT_FDCWD,
        address: caller.pointer(0),
        flags,
    };
    let target = match caller.call {
        fgetxattr | flistxattr | fsetxattr | fremovexattr => Target::Descriptor(caller.int(0)),
        lgetxattr | llistxattr | lsetxattr | lremovexattr => by_path(libc::AT_SYMLINK_NOFOLLOW),
        _ => by_path(0),
    };
    // These mean that the caller, or its path, is hidden from us.
    let object = caller.open(&target).map_err(|errno| match errno {
        Errno::EPERM | Errno::ELOOP | Errno::EACCES => Errno::EOPNOTSUPP,
        other => other,
    })?;
    let (object, writes) = (object.as_fd(), writes(caller.call));
    if writes && !rights::may_change(caller, grants, object)? {
        return caller.refuse_on(object, Attempt::Write, Errno::EOPNOTSUPP);
    }
    if !(writes || caller.is_learning() || rights::may_read(caller, grants, object)?) {
        return Err(Errno::EOPNOTSUPP);
    }

    let link = own_link(object);
    let name = || caller.path(caller.pointer(1));
    let size = |index: usize| usize::try_from(caller.pointer(index)).unwrap_or(usize::MAX);
    // With a size of 0, the caller asks how much room it needs.
    let fetch = |index: usize, read: &dyn Fn(&mut [u8]) -> rustix::io::Result<usize>| {
        let room = size(index + 1);
        let mut buffer = vec![
            0;
            if room == 0 {
                XATTR_BYTES
            } else {
                room.min(XATTR_BYTES)
            }
        ];
        let length = read(&mut buffer).map_err(errno)?;
        caller.write(caller.pointer(index), &buffer[..length.min(room)])?;
        i32::try_from(length).map_err(|_| Errno::E2BIG)
    };
    match caller.call {
        listxattr | llistxattr | flistxattr => fetch(1, &|buffer| fs::listxattr(&link, buffer)),
        getxattr | lgetxattr | fgetxattr => {
            let name = caller.id_valid(name()?)?;
            fetch(2, &|buffer| fs::getxattr(&link, &name, buffer))
        }
        removexattr | lremovexattr | fremovexattr => {
            fs::removexattr(&link, caller.id_valid(name()?)?)
                .map(|()| 0)
                .map_err(errno)
        }
        _ if size(3) > XATTR_BYTES => Err(Errno::E2BIG),
        _ => {
            let (name, value) =
                caller.id_valid((name()?, caller.bytes(caller.pointer(2), size(3))?))?;
            let flags = XattrFlags::from_bits_retain(caller.int(4).cast_unsigned());
            fs::setxattr(&link, name, &value, flags)
                .map(|()| 0)
                .map_err(errno)
        }
    }
    .map(Answer::Value)
}

fn writes(call: Sysno) -> bool {
    matches!(
        call,
        setxattr | lsetxattr | fsetxattr | removexattr | lremovexattr | fremovexattr
    )
}
