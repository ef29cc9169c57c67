//! A process after its checkpoint, which makes one copy of itself at a time and waits for it.
//!
//! It runs none of the program's code but its fork handlers, and reads nothing that a copy wrote,
//! so every copy starts from the same memory.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::time::Duration;

use difc_guest_sys::sys::socket;
use difc_guest_sys::sys::template::{self as sys, Diverted, Layer};
use difc_guest_sys::template::{FromTemplate, ToTemplate};
use difc_guest_sys::wire;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl;
use nix::sys::signal::Signal;
use nix::sys::socket::{getsockopt, sockopt};
use nix::sys::wait::{Id, WaitPidFlag, waitid};

use super::scratch::Scratch;
use crate::control::unexpected;
use crate::{Error, Result};

/// A thread is still counted for a moment after it has been joined, so a refusal is not final.
const ATTEMPTS: u32 = 20;
const BETWEEN_ATTEMPTS: Duration = Duration::from_millis(10);

struct Template<'a> {
    line: Line<'a>,
    monitor: i32,
    diverted: Diverted,
    layer: Layer,
    files: Vec<RawFd>,
    scratch: Option<Scratch>,
}

/// The socket to the monitor.
struct Line<'a> {
    socket: BorrowedFd<'a>,
    packet: Vec<u8>,
}

/// Returns in each copy, with its control socket. In the template it returns only an error.
pub(crate) fn take_checkpoint(socket: BorrowedFd<'_>) -> Result<OwnedFd> {
    let mut line = Line {
        socket,
        packet: Vec::with_capacity(wire::MAX_FRAME),
    };
    let (files, scratch) = line.propose()?;
    sys::flush_streams();
    prctl::set_child_subreaper(true).map_err(io::Error::from)?;
    let monitor = getsockopt(&socket, sockopt::PeerCredentials).map_err(io::Error::from)?;
    let mut template = Template {
        line,
        monitor: monitor.pid(),
        diverted: Diverted::new()?,
        layer: Layer::new()?,
        files,
        scratch: scratch
            .map(|folder| Scratch::new(folder.into()))
            .transpose()?,
    };
    template.clean()?;
    template.run()
}

pub(super) fn fork() -> io::Result<Option<i32>> {
    // SAFETY: the monitor has counted one thread, and a template starts no other.
    #[expect(unsafe_code, reason = "only the caller can vouch for its threads")]
    unsafe {
        sys::fork()
    }
}

impl Line<'_> {
    fn receive(&mut self) -> Result<(ToTemplate, Vec<OwnedFd>)> {
        let fds = socket::receive(self.socket, &mut self.packet)?;
        match wire::decode(&self.packet) {
            Some(order) => Ok((order, fds)),
            None if self.packet.is_empty() => Err(Error::Ended),
            None => Err(unexpected()),
        }
    }

    fn ask(&mut self, report: &FromTemplate) -> Result<(ToTemplate, Vec<OwnedFd>)> {
        let mut room = [0; 32];
        socket::send(
            self.socket,
            wire::encode_in(report, &mut room).ok_or_else(unexpected)?,
            &[],
        )?;
        loop {
            match self.receive()? {
                // For the copy that has just ended.
                (ToTemplate::Kill, _) => {}
                answer => return Ok(answer),
            }
        }
    }

    fn propose(&mut self) -> Result<(Vec<RawFd>, Option<OwnedFd>)> {
        let refused = |why: &str| Error::Denied(format!("cannot take the checkpoint: {why}"));
        let peek = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
        if waitid(Id::All, peek | WaitPidFlag::__WALL).is_ok() {
            return Err(refused("the process has a child; wait for it first"));
        }
        let report = FromTemplate::Checkpoint {
            version: wire::VERSION,
            pid: nix::unistd::getpid().as_raw(),
            socket: self.socket.as_raw_fd(),
        };
        let mut attempts = 1..ATTEMPTS;
        loop {
            match self.ask(&report)? {
                (ToTemplate::Accepted { files }, mut fds) => {
                    return Ok((files, fds.pop()));
                }
                (ToTemplate::Refused(why), _) if attempts.next().is_none() => {
                    return Err(refused(&why));
                }
                (ToTemplate::Refused(_), _) => std::thread::sleep(BETWEEN_ATTEMPTS),
                _ => return Err(unexpected()),
            }
        }
    }
}

impl Template<'_> {
    fn run(mut self) -> Result<OwnedFd> {
        let mut report = FromTemplate::Ready;
        loop {
            let (ToTemplate::Copy, mut streams) = self.line.ask(&report)? else {
                return Err(unexpected());
            };
            let control = (!streams.is_empty())
                .then(|| streams.remove(0))
                .ok_or_else(unexpected)?;
            let Some(copy) = fork()? else {
                if let Err(error) = self.become_copy(&streams) {
                    eprintln!("difc: cannot confine a copy of the checkpoint: {error}");
                    sys::exit(125);
                }
                return Ok(control);
            };
            drop((control, streams));
            let (status, alone) = self.wait_for(copy)?;
            // If not, the keeper does the cleaning, and the program is executed afresh.
            let clean = alone && self.clean().is_ok();
            report = FromTemplate::Ended { status, clean };
        }
    }

    fn clean(&mut self) -> io::Result<()> {
        self.scratch.as_mut().map_or(Ok(()), Scratch::clean)
    }

    fn become_copy(&self, streams: &[OwnedFd]) -> io::Result<()> {
        for (number, stream) in (0..3).rev().zip(streams) {
            sys::replace_stream(number, stream.as_fd())?;
        }
        prctl::set_pdeathsig(Signal::SIGKILL)?;
        self.files
            .iter()
            .try_for_each(|file| sys::unshare_descriptor(*file))?;
        self.layer.enter()?;
        sys::reseed()
    }

    /// Gives the copy's wait status, and whether it left no process behind.
    fn wait_for(&mut self, copy: i32) -> Result<(i32, bool)> {
        let mut status = None;
        loop {
            let signals = &self.diverted.signals;
            let mut fds =
                [signals.as_fd(), self.line.socket].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
            match poll(&mut fds, PollTimeout::NONE) {
                Ok(_) | Err(Errno::EINTR) => {}
                Err(errno) => return Err(Error::Os(errno.into())),
            }
            let [signalled, ordered] = fds.map(|fd| fd.any() != Some(false));
            // Others signal the whole process group, and so have reached the copy themselves.
            if signalled
                && let Ok(Some(signal)) = signals.read_signal()
                && signal.ssi_pid.cast_signed() == self.monitor
            {
                sys::signal_child(copy, signal.ssi_signo.cast_signed());
            }
            if ordered {
                sys::signal_child(copy, Signal::SIGKILL as i32);
                self.line.receive()?;
            }
            let alone = loop {
                match sys::reap(false) {
                    Ok(Some((pid, how))) if pid == copy => status = Some(how),
                    Ok(Some(_)) => {}
                    result => break result == Err(Errno::ECHILD),
                }
            };
            if let Some(status) = status {
                return Ok((status, alone));
            }
        }
    }
}
