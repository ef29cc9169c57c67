//! The listener through which a seccomp filter routes calls to the monitor.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use difc_keeper::seccomp::{RESTART_BEFORE_RECV, install_filter};
use nix::errno::Errno;

const SYNC_WAKE_UP: u64 = 1;
/// Whether this kernel knows RESTART_BEFORE_RECV. It looks at the flags before it finds the program missing.
pub fn restarts_calls() -> bool {
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | RESTART_BEFORE_RECV;
    // SAFETY: with a null program, it installs nothing.
    unsafe { call!(seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, 0) == Err(Errno::EFAULT) }
}

/// Tries `filter` on a thread that then ends, which leaves the process as it was.
pub fn try_filter(filter: &[libc::sock_filter], listener: bool) -> nix::Result<()> {
    let attempt = || {
        nix::sys::prctl::set_no_new_privs()?;
        // SAFETY: the listener is a new descriptor.
        install_filter(filter, listener)
            .map_err(super::errno)
            .map(|fd| drop(fd.map(|fd| unsafe { OwnedFd::from_raw_fd(fd) })))
    };
    std::thread::scope(|scope| scope.spawn(attempt).join()).unwrap_or(Err(Errno::EINVAL))
}

/// How a routed call ends.
#[derive(Debug)]
pub enum Answer {
    Value(i32),
    /// The kernel runs the call. Its memory and descriptors may have changed since we looked.
    Continue,
    /// The call has been answered with a descriptor.
    Sent,
    /// A signal is pending for the caller, whose handler decides whether the call starts again.
    Interrupted,
}

#[derive(Debug)]
pub struct Listener(OwnedFd);

impl Listener {
    pub fn new(fd: OwnedFd) -> Self {
        // Switches straight between guest and monitor, which makes a round trip ten times faster.
        // SAFETY: this request takes its flags by value.
        let _ = unsafe {
            call!(
                ioctl,
                fd.as_raw_fd(),
                libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS,
                SYNC_WAKE_UP
            )
        };
        Self(fd)
    }

    /// # Safety
    /// `T` is the type that `request` takes.
    unsafe fn control<T>(&self, request: libc::Ioctl, argument: &mut T) -> nix::Result<i32> {
        // SAFETY: the caller's contract.
        unsafe { call!(ioctl, self.0.as_raw_fd(), request, &raw mut *argument) }
    }

    /// Waits for a call. ENOENT means that its caller went away.
    pub fn receive(&self) -> nix::Result<libc::seccomp_notif> {
        // SAFETY: the structure is plain integers, and the one that this request fills.
        unsafe {
            let mut call = std::mem::zeroed::<libc::seccomp_notif>();
            self.control(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call)
                .map(|_| call)
        }
    }

    /// Succeeds while the caller is still waiting, and so still owns its process id.
    pub fn still_waiting(&self, mut id: u64) -> nix::Result<()> {
        // SAFETY: this request takes an id.
        unsafe { self.control(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut id) }.map(drop)
    }

    /// Answers a call. A caller that has died needs no answer, so there is no error.
    pub fn answer(&self, id: u64, answer: nix::Result<Answer>) {
        const CONTINUE: u32 = 1;
        const ERESTARTSYS: i32 = 512;
        let (val, error, flags) = match answer {
            Ok(Answer::Value(value)) => (value.into(), 0, 0),
            Ok(Answer::Continue) => (0, 0, CONTINUE),
            Ok(Answer::Interrupted) => (0, -ERESTARTSYS, 0),
            Ok(Answer::Sent) => return,
            Err(errno) => (0, -(errno as i32), 0),
        };
        let mut response = libc::seccomp_notif_resp {
            id,
            val,
            error,
            flags,
        };
        // SAFETY: this request takes a response.
        let _ = unsafe { self.control(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response) };
    }

    /// Answers a call with a copy of `fd`, and returns the number that it got in the guest.
    pub fn answer_with(&self, id: u64, fd: BorrowedFd<'_>, cloexec: bool) -> nix::Result<RawFd> {
        // In two steps. With ADDFD_FLAG_SEND, older kernels answer 0 if this thread is interrupted.
        let number = self.install(id, fd, None, cloexec)?;
        self.answer(id, Ok(Answer::Value(number)));
        Ok(number)
    }

    /// Gives a caller that still waits a copy of `fd`, under any free number or in place of `number`.
    pub fn install(
        &self,
        id: u64,
        fd: BorrowedFd<'_>,
        number: Option<RawFd>,
        cloexec: bool,
    ) -> nix::Result<RawFd> {
        const SETFD: u32 = 1;
        let mut request = libc::seccomp_notif_addfd {
            id,
            flags: number.map_or(0, |_| SETFD),
            srcfd: fd.as_raw_fd().cast_unsigned(),
            newfd: number.unwrap_or(0).cast_unsigned(),
            newfd_flags: if cloexec {
                libc::O_CLOEXEC.cast_unsigned()
            } else {
                0
            },
        };
        loop {
            // SAFETY: this request takes that structure.
            match unsafe { self.control(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut request) } {
                Err(Errno::EINTR) => {}
                result => return result,
            }
        }
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
