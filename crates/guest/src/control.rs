//! The socket on which this process asks things of the monitor.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use difc_guest_sys::run;
use difc_guest_sys::sys::forks::Owner;
use difc_guest_sys::sys::socket;
use difc_guest_sys::wire::{self, Ending, Reply, Request};

use crate::memory::Abandoned;
use crate::outbox::Outbox;
use crate::{Error, Result, background, lock};

#[derive(Debug)]
pub(crate) struct Control {
    /// Present in a host.
    pub(crate) host: Option<Owner>,
    socket: Arc<Outbox>,
    /// Whether the host has begun to shut down.
    pub(crate) is_closed: AtomicBool,
    /// Held from question to answer. No future takes it, and a slow request is [put off](Self::ask_run).
    packet: Mutex<Vec<u8>>,
    pub(crate) instance: u64,
    pub(crate) window: Range<usize>,
    pub(crate) abandoned: Abandoned,
}

impl Control {
    pub(crate) fn greet(socket: OwnedFd) -> Result<Self> {
        let hello = Request::Hello {
            version: wire::VERSION,
        };
        Self::open(socket, Some(&hello))
    }

    /// Takes a socket on which the monitor's welcome answers `hello`, or else is already waiting.
    pub(crate) fn open(socket: OwnedFd, hello: Option<&Request>) -> Result<Self> {
        let packet = Mutex::new(Vec::with_capacity(wire::MAX_FRAME));
        let control = Self {
            host: None,
            socket: Outbox::new(socket),
            is_closed: AtomicBool::new(false),
            packet,
            instance: 0,
            window: 0..0,
            abandoned: Abandoned::default(),
        };
        match control.exchange(hello, &[])?.0 {
            Reply::Welcome { instance, window } => Ok(Self {
                instance,
                window,
                ..control
            }),
            _ => Err(unexpected()),
        }
    }

    /// A fork of a host would take its answers and its blocks, or wait for a monitor that is not there.
    #[inline]
    pub(crate) fn check_owner(&self) -> Result<()> {
        if self.host.is_some_and(Owner::has_forked) {
            Err(Error::Forked)
        } else {
            Ok(())
        }
    }

    /// Whether a call may begin.
    #[inline]
    pub(crate) fn check_open(&self) -> Result<()> {
        self.check_owner()?;
        if self.is_closed.load(Ordering::Relaxed) {
            Err(Error::Ended)
        } else {
            Ok(())
        }
    }

    /// A request about labels, instances or communicators. Other threads can ask while a slow one is worked on.
    pub(crate) fn ask_run(
        &self,
        request: run::Request,
        fds: &[OwnedFd],
    ) -> Result<(run::Reply, Vec<OwnedFd>)> {
        let mut answer = self.exchange(Some(&Request::Detached(request)), fds)?;
        if let (&mut Reply::Later { ticket }, fds) = (&mut answer.0, &mut answer.1) {
            File::from(fds.pop().ok_or_else(unexpected)?).read_to_end(&mut Vec::new())?;
            answer = self.ask(&Request::Collect { ticket })?;
        }
        match answer {
            (Reply::Run(reply), fds) => Ok((reply, fds)),
            _ => Err(unexpected()),
        }
    }

    /// How an instance ended, or why none of a domain serves.
    pub(crate) fn ending(&self, request: &Request) -> Option<Box<Ending>> {
        let (Reply::Ending(ending), _) = self.ask(request).ok()? else {
            return None;
        };
        ending.map(Box::new)
    }

    /// Sends a request and gives its answer, with refusals as errors.
    pub(crate) fn ask(&self, request: &Request) -> Result<(Reply, Vec<OwnedFd>)> {
        self.exchange(Some(request), &[])
    }

    pub(crate) fn exchange(
        &self,
        request: Option<&Request>,
        fds: &[OwnedFd],
    ) -> Result<(Reply, Vec<OwnedFd>)> {
        self.check_owner()?;
        background::may_wait()?;
        self.socket.flush();
        let encode = |it| wire::encode(it).ok_or(io::Error::from(ErrorKind::ArgumentListTooLong));
        let frame = request.map(encode).transpose()?;
        let mut packet = lock(&self.packet);
        let fds = frame
            .map_or(Ok(()), |frame| {
                socket::send(self.socket.as_fd(), &frame, fds)
            })
            .and_then(|()| socket::receive(self.socket.as_fd(), &mut packet))
            .map_err(|error| match error.kind() {
                ErrorKind::BrokenPipe | ErrorKind::ConnectionReset => Error::Ended,
                _ => Error::Os(error),
            })?;
        match wire::decode(&packet) {
            Some(Reply::Denied(reason)) => Err(Error::Denied(reason)),
            Some(Reply::Run(run::Reply::Quota(why))) => Err(Error::Quota(why)),
            Some(Reply::Failed(errno)) => Err(io::Error::from_raw_os_error(errno).into()),
            Some(reply) => Ok((reply, fds)),
            None if packet.is_empty() => Err(Error::Ended),
            None => Err(unexpected()),
        }
    }

    /// Whether an instance, or a call that it made, may still be at work.
    pub(crate) fn is_at_work(&self, instance: u64) -> Result<bool> {
        match self.ask(&Request::AtWork { instance })?.0 {
            Reply::Alive(is_at_work) => Ok(is_at_work),
            _ => Err(unexpected()),
        }
    }

    /// Sends a request that has no answer, and never waits.
    pub(crate) fn tell(&self, request: &Request) {
        if let (Some(frame), Ok(())) = (wire::encode(request), self.check_owner()) {
            self.socket.post(&frame);
        }
    }

    /// The same for a process that is about to end. It waits for room, and is async-signal-safe.
    pub(crate) fn tell_now(&self, request: &Request, room: &mut [u8]) {
        if let (Some(frame), Ok(())) = (wire::encode_in(request, room), self.check_owner()) {
            self.socket.send_now(frame);
        }
    }
}

pub(crate) fn unexpected() -> Error {
    io::Error::new(
        ErrorKind::InvalidData,
        "the monitor's answer makes no sense",
    )
    .into()
}
