//! Tells a signal sent to the launcher's process group from one sent to the launcher alone.
//!
//! The first kind has reached the domains in that group already, and must not be passed on a
//! second time. The kernel does not say which kind a signal was, so a process that nobody
//! addresses sits in the group: whatever it received was sent to all.

use std::os::fd::AsRawFd;

use difc_keeper::sentinel::run;
use difc_keeper::{Errno, raw};
use nix::sys::signal::{Signal, kill};
use nix::sys::socket::{self, sockopt};
use nix::sys::time::TimeVal;
use nix::unistd::Pid;

use super::shared_vm::{self, SharedVmProcess};

#[derive(Debug)]
pub struct PgrpSentinel(SharedVmProcess);

impl PgrpSentinel {
    pub fn start() -> nix::Result<Self> {
        let (ours, theirs) = shared_vm::link()?;
        let mut link = theirs.as_raw_fd();
        socket::setsockopt(&ours, sockopt::ReceiveTimeout, &TimeVal::new(0, 200_000))?;
        // SAFETY: `run` follows the protocol, and `link` outlives its first message.
        let (handle, _) =
            unsafe { SharedVmProcess::start(run, (&raw mut link).cast(), ours, None, 0) }?;
        Ok(Self(handle))
    }

    pub fn pid(&self) -> Pid {
        self.0.pid()
    }

    /// Whether the group was sent `signal` since the last time that this was asked.
    pub fn saw(&self, signal: i32) -> bool {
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
