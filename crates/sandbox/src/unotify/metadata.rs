//! Changes of mode, owner and times, which Landlock would allow on any file of the user.

use std::os::fd::{AsFd, OwnedFd};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::sys::stat::{self, FchmodatFlags, Mode};
use nix::unistd::{self, Gid, Uid};
use rustix::fs::{Timespec, Timestamps, UTIME_NOW};
use syscalls::Sysno;

use super::caller::{Caller, Target};
use super::{Grants, rights};
use crate::files::own_link;
use crate::observe::Attempt;
use crate::sys::from_rustix;
use crate::sys::notify::Answer;

#[derive(Debug)]
enum Change {
    Mode(Mode),
    Owner(Option<Uid>, Option<Gid>),
    /// Seconds and nanoseconds of access, then of modification. `None` is now.
    Times(Option<[i64; 4]>),
}

pub(super) fn change(caller: &Caller<'_>, grants: &Grants) -> nix::Result<Answer> {
    let (target, change) = decode(caller)?;
    let object = caller.open(&target)?;
    let object = match grants.sockets.made_at(caller, &object) {
        Some(socket) => socket,
        None if rights::may_change(caller, grants, object.as_fd())? => object,
        None => {
            let is_mounted = rights::is_in_view(caller, object.as_fd())?;
            return caller.refuse_on(
                object.as_fd(),
                Attempt::Write,
                if is_mounted {
                    Errno::EROFS
                } else {
                    Errno::EPERM
                },
            );
        }
    };
    match change {
        Change::Mode(mode) => set_mode(&object, mode),
        Change::Owner(user, group) => {
            unistd::fchownat(&object, "", user, group, AtFlags::AT_EMPTY_PATH)
        }
        Change::Times(times) => set_times(&object, times),
    }
    .map(|()| Answer::Value(0))
}

/// Sets the times of what `object` itself refers to, be it a symlink.
fn set_times(object: &OwnedFd, times: Option<[i64; 4]>) -> nix::Result<()> {
    let [a, a_part, m, m_part] = times.unwrap_or([0, UTIME_NOW, 0, UTIME_NOW]);
    let [last_access, last_modification] =
        [(a, a_part), (m, m_part)].map(|(tv_sec, tv_nsec)| Timespec { tv_sec, tv_nsec });
    let times = Timestamps {
        last_access,
        last_modification,
    };
    rustix::fs::utimensat(object, "", &times, rustix::fs::AtFlags::EMPTY_PATH).map_err(from_rustix)
}

fn set_mode(object: &OwnedFd, mode: Mode) -> nix::Result<()> {
    // A set-id program of root's would give the capabilities back to whoever runs it.
    if mode.intersects(Mode::S_ISUID | Mode::S_ISGID) {
        let file = stat::fstat(object)?;
        if file.st_uid == 0 && file.st_mode & libc::S_IFMT != libc::S_IFDIR {
            return Err(Errno::EPERM);
        }
    }
    stat::fchmodat(
        AT_FDCWD,
        &own_link(object.as_fd()),
        mode,
        FchmodatFlags::FollowSymlink,
    )
}

fn decode(caller: &Caller<'_>) -> nix::Result<(Target, Change)> {
    let descriptor = || Target::Descriptor(caller.int(0));
    let at = |flags: i32| Target::Path {
        from: caller.int(0),
        address: caller.pointer(1),
        flags,
    };
    let at_or_descriptor = |flags: i32| {
        if caller.pointer(1) == 0 {
            descriptor()
        } else {
            at(flags)
        }
    };
    let mode =
        |index: usize| Change::Mode(Mode::from_bits_truncate(caller.int(index).cast_unsigned()));
    let id = |index: usize| Some(caller.int(index).cast_unsigned()).filter(|&id| id != u32::MAX);
    let owner =
        |index: usize| Change::Owner(id(index).map(Uid::from), id(index + 1).map(Gid::from));
    #[cfg(target_arch = "x86_64")]
    let path = |flags: i32| Target::Path {
        from: libc::AT_FDCWD,
        address: caller.pointer(0),
        flags,
    };
    Ok(match caller.call {
        Sysno::fchmod => (descriptor(), mode(1)),
        Sysno::fchmodat => (at(0), mode(2)),
        Sysno::fchmodat2 => (at(caller.int(3)), mode(2)),
        Sysno::fchown => (descriptor(), owner(1)),
        Sysno::fchownat => (at(caller.int(4)), owner(2)),
        Sysno::utimensat => (
            at_or_descriptor(caller.int(3)),
            Change::Times(caller.longs(2)?),
        ),
        #[cfg(target_arch = "x86_64")]
        Sysno::chmod => (path(0), mode(1)),
        #[cfg(target_arch = "x86_64")]
        Sysno::chown => (path(0), owner(1)),
        #[cfg(target_arch = "x86_64")]
        Sysno::lchown => (path(libc::AT_SYMLINK_NOFOLLOW), owner(1)),
        #[cfg(target_arch = "x86_64")]
        Sysno::utime => (
            path(0),
            Change::Times(caller.longs(1)?.map(|[a, m]| [a, 0, m, 0])),
        ),
        #[cfg(target_arch = "x86_64")]
        Sysno::utimes => (path(0), microseconds(caller.longs(1)?)?),
        #[cfg(target_arch = "x86_64")]
        Sysno::futimesat => (at_or_descriptor(0), microseconds(caller.longs(2)?)?),
        _ => return Err(Errno::ENOSYS),
    })
}

#[cfg(target_arch = "x86_64")]
fn microseconds(times: Option<[i64; 4]>) -> nix::Result<Change> {
    match times {
        None => Ok(Change::Times(None)),
        Some([a, a_part @ 0..1_000_000, m, m_part @ 0..1_000_000]) => {
            Ok(Change::Times(Some([a, a_part * 1000, m, m_part * 1000])))
        }
        Some(_) => Err(Errno::EINVAL),
    }
}
