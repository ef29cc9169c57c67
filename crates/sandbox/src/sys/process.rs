//! Other processes' descriptors, and this one's own.

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::fcntl::{self, OFlag};
use nix::sys::stat::Mode;
use nix::unistd::Pid;
use rustix::process::{PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};

use super::from_rustix;

pub(crate) fn signal(pidfd: BorrowedFd<'_>, signal: i32) -> nix::Result<()> {
    // SAFETY: takes only numbers. rustix has no way to send signal 0.
    unsafe { call!(pidfd_send_signal, pidfd.as_raw_fd(), signal, 0, 0) }.map(drop)
}

/// Sends a signal that comes with this `siginfo_t`, to a process or to one thread of the process with this id.
pub(crate) fn signal_with(
    pidfd: BorrowedFd<'_>,
    thread: Option<(Pid, Pid)>,
    signal: i32,
    info: &[i32; 32],
) -> nix::Result<()> {
    let info = info.as_ptr();
    // SAFETY: `info` has the size of a `siginfo_t`.
    unsafe {
        match thread {
            Some((process, thread)) => call!(
                rt_tgsigqueueinfo,
                process.as_raw(),
                thread.as_raw(),
                signal,
                info
            ),
            None => call!(pidfd_send_signal, pidfd.as_raw_fd(), signal, info, 0),
        }
    }
    .map(drop)
}

/// A pidfd of a process.
pub fn open(process: Pid) -> nix::Result<OwnedFd> {
    open_with(process, 0)
}

/// A pidfd of one thread. EINVAL means a kernel before Linux 6.9.
pub(crate) fn open_thread(thread: Pid) -> nix::Result<OwnedFd> {
    open_with(thread, libc::PIDFD_THREAD)
}

fn open_with(id: Pid, flags: u32) -> nix::Result<OwnedFd> {
    let id = rustix::process::Pid::from_raw(id.as_raw()).ok_or(Errno::EINVAL)?;
    pidfd_open(id, PidfdFlags::from_bits_retain(flags)).map_err(from_rustix)
}

/// Makes one of the [requests that set a terminal](crate::confine::calls::IOCTL_TERMINAL_MODES), whose
/// argument is `number` unless it is `data`.
pub(crate) fn set_terminal(
    terminal: BorrowedFd<'_>,
    request: i32,
    number: i32,
    data: Option<&[u8; 64]>,
) -> nix::Result<i32> {
    let fd = terminal.as_raw_fd();
    // SAFETY: these requests only read their argument, and none has more than 64 bytes.
    unsafe {
        match data {
            Some(data) => call!(ioctl, fd, request, data.as_ptr()),
            None => call!(ioctl, fd, request, number),
        }
    }
}

/// The size beyond which a process may not grow a file.
pub(crate) fn file_size_limit(process: Pid) -> nix::Result<u64> {
    let mut limit = [0_u64; 2];
    // SAFETY: the pointer is to a soft and a hard limit.
    unsafe {
        call!(
            prlimit64,
            process.as_raw(),
            libc::RLIMIT_FSIZE,
            0,
            limit.as_mut_ptr()
        )
    }
    .map(|_| limit[0])
}

/// A copy of another process's descriptor. Containers usually refuse this.
pub fn copy_descriptor(pidfd: BorrowedFd<'_>, fd: RawFd) -> nix::Result<OwnedFd> {
    pidfd_getfd(pidfd, fd, PidfdGetfdFlags::empty()).map_err(from_rustix)
}

/// A copy of a descriptor that this process got from its parent. Those that it opened itself
/// close on exec, and are refused.
pub fn inherited_descriptor(fd: RawFd) -> nix::Result<OwnedFd> {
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
pub fn release_descriptor(fd: RawFd) -> nix::Result<()> {
    let null = fcntl::open("/dev/null", OFlag::O_RDWR | OFlag::O_CLOEXEC, Mode::empty())?;
    // SAFETY: the number stays open, and nothing in this process owns it.
    unsafe { call!(dup3, null.as_raw_fd(), fd, 0) }.map(drop)
}

/// Takes from the calling thread every capability that bears on files, sockets or other processes.
/// It keeps those for changing ids, because libc aborts if one thread cannot follow the host's `setuid`.
pub fn drop_capabilities() -> nix::Result<()> {
    let mut sets = capabilities(None).map_err(from_rustix)?;
    for set in [
        &mut sets.effective,
        &mut sets.permitted,
        &mut sets.inheritable,
    ] {
        *set &= CapabilitySet::SETUID | CapabilitySet::SETGID;
    }
    set_capabilities(None, sets).map_err(from_rustix)
}

/// Whether we have a controlling terminal. `ENXIO` means that we have none, and any other error that we cannot tell.
pub fn find_terminal() -> nix::Result<()> {
    fcntl::open(
        "/dev/tty",
        OFlag::O_RDONLY | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC,
        Mode::empty(),
    )
    .map(drop)
}

/// Waits for a child to exit, and says what it and all that it reaped have used. It stays unreaped.
pub fn usage(child: Pid) -> nix::Result<libc::rusage> {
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

/// Whether a file is open by nothing but `file`, which only reads. Mappings and descriptors in flight count.
pub(crate) fn is_only_opener(file: BorrowedFd<'_>) -> bool {
    const F_SETSIG: i32 = 10;
    let fd = file.as_raw_fd();
    // SAFETY: these take only numbers. Whoever opens the file during the lease signals us, and SIGURG does no harm.
    unsafe {
        call!(fcntl, fd, F_SETSIG, libc::SIGURG)
            .and_then(|_| call!(fcntl, fd, libc::F_SETLEASE, libc::F_WRLCK))
            .and_then(|_| call!(fcntl, fd, libc::F_SETLEASE, libc::F_UNLCK))
            .is_ok()
    }
}

/// What two threads can share, numbered as for `kcmp`.
#[derive(Clone, Copy, Debug)]
pub enum Shareable {
    Memory = 1,
    Descriptors = 2,
}

/// False too if we may not know, as in most containers.
pub fn share(one: Pid, other: Pid, what: Shareable) -> bool {
    // SAFETY: takes only numbers.
    unsafe { call!(kcmp, one.as_raw(), other.as_raw(), what as i32, 0, 0) == Ok(0) }
}
