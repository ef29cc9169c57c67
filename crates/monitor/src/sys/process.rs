//! Pidfds, capabilities and the other calls that nix does not wrap.

use std::ffi::CStr;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::unistd::Pid;

use super::child::LaunchKey;
use super::raw::call;

pub(super) fn signal(pidfd: BorrowedFd<'_>, signal: i32) -> nix::Result<()> {
    // SAFETY: takes only numbers.
    unsafe { call!(pidfd_send_signal, pidfd.as_raw_fd(), signal, 0, 0) }.map(drop)
}

/// A pidfd of one thread.
pub(crate) fn open_thread(thread: Pid) -> nix::Result<OwnedFd> {
    // SAFETY: takes only numbers, and returns a new descriptor.
    unsafe {
        call!(pidfd_open, thread.as_raw(), libc::PIDFD_THREAD).map(|fd| OwnedFd::from_raw_fd(fd))
    }
}

/// A copy of another process's descriptor. Containers usually refuse this.
pub(crate) fn copy_descriptor(pidfd: BorrowedFd<'_>, fd: RawFd) -> nix::Result<OwnedFd> {
    // SAFETY: takes only numbers, and returns a new descriptor.
    unsafe { call!(pidfd_getfd, pidfd.as_raw_fd(), fd, 0).map(|fd| OwnedFd::from_raw_fd(fd)) }
}

/// A copy of a descriptor that this process got from its parent. Those that it opened itself
/// close on exec, and are refused.
pub(crate) fn inherited_descriptor(fd: RawFd) -> nix::Result<OwnedFd> {
    // SAFETY: both take only numbers, and the second returns a new descriptor.
    unsafe {
        if call!(fcntl, fd, libc::F_GETFD)? & libc::FD_CLOEXEC != 0 {
            return Err(Errno::EBADF);
        }
        call!(fcntl, fd, libc::F_DUPFD_CLOEXEC, 3).map(|fd| OwnedFd::from_raw_fd(fd))
    }
}

/// Lets go of an inherited descriptor, so that its other end can see it close, and leaves
/// /dev/null in its place for whatever still uses the number.
pub(crate) fn release_descriptor(fd: RawFd) -> nix::Result<()> {
    let null = super::raw::open(libc::AT_FDCWD, c"/dev/null", libc::O_RDWR)?;
    // SAFETY: the number stays open, and nothing in this process owns it.
    unsafe { call!(dup3, null.0, fd, 0) }.map(drop)
}

/// Takes every capability from the calling thread.
pub(crate) fn drop_capabilities() -> nix::Result<()> {
    const VERSION_3: u32 = 0x2008_0522;
    let (mut header, sets) = ([VERSION_3, 0], [0_u32; 6]);
    // SAFETY: a header for the calling thread, and the two triples of sets that version 3 reads.
    unsafe { call!(capset, header.as_mut_ptr(), sets.as_ptr()) }.map(drop)
}

/// Leaves the calling process with no capability and no way to gain one, even as root.
pub(super) fn renounce_privileges() -> nix::Result<()> {
    // SAFETY: both take only numbers.
    unsafe {
        call!(prctl, libc::PR_SET_NO_NEW_PRIVS, 1)?;
        // Ends at the last capability, or at once without CAP_SETPCAP. No-new-privs suffices then.
        let _ =
            (0..64).try_for_each(|number| call!(prctl, libc::PR_CAPBSET_DROP, number).map(drop));
    }
    drop_capabilities()
}

pub(crate) fn launch_key() -> nix::Result<LaunchKey> {
    let mut key = LaunchKey::default();
    // SAFETY: the pointer and length describe `key`. Requests this small are never cut short.
    unsafe { call!(getrandom, key.as_mut_ptr(), size_of_val(&key), 0) }.map(|_| key)
}

/// Sets the times of what `object` itself refers to, be it a symlink. `None` means now.
pub(crate) fn set_times(object: BorrowedFd<'_>, times: Option<[i64; 4]>) -> nix::Result<()> {
    let times = times
        .as_ref()
        .map_or(std::ptr::null(), |times| times.as_ptr());
    // SAFETY: a C string, and null or two timespecs, which are two longs each.
    unsafe {
        call!(
            utimensat,
            object.as_raw_fd(),
            c"".as_ptr(),
            times,
            libc::AT_EMPTY_PATH
        )
    }
    .map(drop)
}

pub(crate) fn add_watch(inotify: BorrowedFd<'_>, path: &CStr, mask: u32) -> nix::Result<i32> {
    // SAFETY: the path is a C string.
    unsafe { call!(inotify_add_watch, inotify.as_raw_fd(), path.as_ptr(), mask) }
}

/// Unlike nix's, this leaves a backlog out of range for the kernel to clamp, as programs expect.
pub(crate) fn listen(socket: BorrowedFd<'_>, backlog: i32) -> nix::Result<()> {
    // SAFETY: takes only numbers.
    unsafe { call!(listen, socket.as_raw_fd(), backlog) }.map(drop)
}

/// The kernel's name for the protocol of the socket at a link in /proc, such as `UDPv6`.
pub(crate) fn socket_protocol(link: &str) -> nix::Result<String> {
    let link = std::ffi::CString::new(link).map_err(|_| Errno::EINVAL)?;
    let (key, mut name) = (c"system.sockprotoname", [0_u8; 32]);
    // SAFETY: two C strings, and a pointer and length that describe `name`.
    unsafe {
        call!(
            getxattr,
            link.as_ptr(),
            key.as_ptr(),
            name.as_mut_ptr(),
            name.len()
        )
    }?;
    Ok(String::from_utf8_lossy(&name)
        .trim_end_matches('\0')
        .to_owned())
}

/// Waits for a child to exit, and says what it and all that it reaped have used. It stays unreaped.
pub(crate) fn usage(child: Pid) -> nix::Result<libc::rusage> {
    let options = libc::WEXITED | libc::WNOWAIT | libc::__WALL;
    // SAFETY: the structure is plain integers, and the one that the last argument takes.
    unsafe {
        let mut usage = std::mem::zeroed::<libc::rusage>();
        call!(
            waitid,
            libc::P_PID,
            child.as_raw(),
            0,
            options,
            &raw mut usage
        )
        .map(|_| usage)
    }
}
