//! What a gateway has refused one instance.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use nix::errno::Errno;

use crate::decision::{Act, Decision, Reporter};

/// More than the gateway puts in one.
const REPORT_BYTES: usize = 16 << 10;

#[derive(Debug)]
pub(crate) struct Reports {
    pub socket: OwnedFd,
    pub reporter: Arc<Reporter>,
}

impl Reports {
    /// Passes them on until the instance or the gateway has ended.
    pub(crate) fn run(&self) -> io::Result<()> {
        let mut packet = vec![0; REPORT_BYTES];
        loop {
            let length = match nix::unistd::read(&self.socket, &mut packet) {
                Ok(0) | Err(Errno::ECONNRESET) => return Ok(()),
                Err(Errno::EINTR) => continue,
                length => length?,
            };
            if let Ok((request, reason, remedy)) = serde_json::from_slice(&packet[..length]) {
                self.reporter.report(Decision {
                    act: Act::Request(request),
                    allowed: false,
                    probe: false,
                    remedy,
                    reason,
                });
            }
        }
    }
}

impl AsFd for Reports {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
