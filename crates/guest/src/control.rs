//! The socket on which this process asks things of the monitor.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Mutex;

use difc_guest_sys::sys::forks::Owner;
use difc_guest_sys::sys::socket;
use difc_guest_sys::wire::{self, Reply, Request};
use nix::sys::socket::{MsgFlags, send};

use crate::memory::Abandoned;
use crate::{Error, Result, lock};

#[derive(Debug)]
pub(crate) struct Control {
    /// Present in a host.
    pub(crate) host: Option<Owner>,
    socket: OwnedFd,
    /// Held from question to answer, so other threads wait out a slow request such as a spawn.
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
            socket,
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

    /// Sends a short request that has no answer. Async-signal-safe.
    pub(crate) fn tell(&self, request: &Request) {
        if let (Some(frame), Ok(())) = (wire::encode_in(request, &mut [0; 64]), self.check_owner())
        {
            // It fails only if the monitor has ended, and then nobody needs to know.
            let send = || send(self.socket.as_raw_fd(), frame, MsgFlags::MSG_NOSIGNAL);
            while send() == Err(nix::Error::EINTR) {}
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
