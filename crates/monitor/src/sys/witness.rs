//! Tells a signal sent to the launcher's process group from one sent to the launcher alone.
//!
//! The first kind has reached the domains in that group already, and must not be passed on a
//! second time. The kernel does not say which kind a signal was, so a process that nobody
//! addresses sits in the group: whatever it received was sent to all.

use std::ffi::{c_int, c_void};
use std::os::fd::{AsRawFd, RawFd};

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::sys::socket::{self, sockopt};
use nix::sys::time::TimeVal;
use nix::unistd::Pid;

use super::raw::{self, call};
use super::signals;
use super::twin::{self, Twin};

#[derive(Debug)]
pub(crate) struct Witness(Twin);

impl Witness {
    pub(crate) fn start() -> nix::Result<Self> {
        let (ours, theirs) = twin::link()?;
        let mut link = theirs.as_raw_fd();
        socket::setsockopt(&ours, sockopt::ReceiveTimeout, &TimeVal::new(0, 200_000))?;
        // SAFETY: `run` follows the protocol, and `link` outlives its first message.
        let (twin, _) = unsafe { Twin::start(run, (&raw mut link).cast(), ours) }?;
        Ok(Self(twin))
    }

    pub(crate) fn pid(&self) -> Pid {
        self.0.pid()
    }

    /// Whether the group was sent `signal` since the last time that this was asked.
    pub(crate) fn saw(&self, signal: i32) -> bool {
        let link = self.0.link.as_raw_fd();
        raw::send(link, [signal, 0]);
        let mut woken = false;
        loop {
            match raw::receive(link, 0) {
                // The group was stopped, and only the launcher told to go on.
                Err(Errno::EAGAIN) => woken = kill(self.0.pid(), Signal::SIGCONT).is_ok(),
                Ok(Some([1, _])) => return !(woken && signal == libc::SIGCONT),
                _ => return false,
            }
        }
    }
}

extern "C" fn run(link: *mut c_void) -> c_int {
    // SAFETY: `start` passes a descriptor's number, and waits for the first message.
    let link = unsafe { *link.cast::<RawFd>() };
    // SAFETY: this process was made by `Twin`; the name is a C string.
    unsafe {
        // Its own name keeps a signal sent to everything called difc from looking like a group's.
        let _ = call!(prctl, libc::PR_SET_NAME, c"witness".as_ptr());
        if raw::unshare_all_but(link).is_err() {
            return 1;
        }
    }
    raw::send(link, [0, 0]);
    while let Ok(Some([signal, _])) = raw::receive(link, 0) {
        raw::send(link, [signals::take_pending(signal).into(), 0]);
    }
    0
}
