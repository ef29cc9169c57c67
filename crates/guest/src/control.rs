//! The socket on which this process asks things of the monitor.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use difc_guest_sys::sys::forks::{self, Owner, PerProcess};
use difc_guest_sys::sys::socket;
use difc_guest_sys::wire::{self, Ending, Reply, Request};
use difc_guest_sys::{run, stream};

use crate::memory::Abandoned;
use crate::outbox::Outbox;
use crate::{Error, Result, background, lock};

#[derive(Debug)]
pub(crate) struct Control {
    /// Present in a host.
    pub(crate) host: Option<Owner>,
    /// The socket that the instance was given. Any of its processes may send on it, and only the first receives.
    inherited: Arc<Outbox>,
    inode: u64,
    own: PerProcess<Own>,
    /// Whether the host has begun to shut down.
    pub(crate) is_closed: AtomicBool,
    pub(crate) instance: u64,
    pub(crate) window: Range<usize>,
}

/// What each process has to itself.
#[derive(Debug, Default)]
struct Own {
    /// Its control socket, and the monitor's id for it. A fork asks for them when it first needs them.
    link: OnceLock<(Arc<Outbox>, u64)>,
    /// Held from question to answer. No future takes it, and a slow request is [put off](Control::ask_run).
    packet: Mutex<Vec<u8>>,
    abandoned: Abandoned,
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
        let (socket, own) = (Outbox::new(socket), Own::default());
        let (Reply::Welcome { instance, window }, _) =
            round_trip(socket.as_fd(), hello, &[], &mut lock(&own.packet))?
        else {
            return Err(unexpected());
        };
        own.link.get_or_init(|| (Arc::clone(&socket), instance));
        Self::new(socket, own, instance, window)
    }

    /// For a process that has inherited the socket of its instance's first. It takes the socket only if it succeeds.
    pub(crate) fn of_descendant(inherited: &mut Option<OwnedFd>) -> Result<Self> {
        let (own, socket) = (Own::default(), inherited.as_ref().ok_or(Error::NotADomain)?);
        let (instance, window) = own.connect(socket.as_fd(), &mut lock(&own.packet))?;
        Self::new(
            Outbox::new(inherited.take().ok_or(Error::NotADomain)?),
            own,
            instance,
            window,
        )
    }

    fn new(inherited: Arc<Outbox>, own: Own, instance: u64, window: Range<usize>) -> Result<Self> {
        Ok(Self {
            host: None,
            inode: socket::inode(&inherited)?,
            inherited,
            own: PerProcess::new(own),
            is_closed: AtomicBool::new(false),
            instance,
            window,
        })
    }

    #[inline]
    fn link(&self) -> Result<&(Arc<Outbox>, u64)> {
        self.own
            .get()
            .link
            .get()
            .map_or_else(|| self.connect_fork(), Ok)
    }

    #[cold]
    fn connect_fork(&self) -> Result<&(Arc<Outbox>, u64)> {
        self.check_owner()?;
        background::may_wait()?;
        let own = self.own.get();
        let mut packet = lock(&own.packet);
        if own.link.get().is_none() {
            if !self.has_inherited() {
                return Err(io::Error::other("this process has closed the descriptor in DIFC_CONTROL, by which a fork reaches the monitor").into());
            }
            own.connect(self.inherited.as_fd(), &mut packet)?;
        }
        own.link.get().ok_or_else(unexpected)
    }

    /// Forks often close what they have inherited, and the number may then be another file's.
    fn has_inherited(&self) -> bool {
        socket::has_inode(self.inherited.as_fd().as_raw_fd(), self.inode)
    }

    /// The id under which this process holds locks. For an instance's first it is the instance's.
    #[inline]
    pub(crate) fn process(&self) -> Result<u64> {
        self.link().map(|(_, process)| *process)
    }

    #[inline]
    pub(crate) fn abandoned(&self) -> &Abandoned {
        &self.own.get().abandoned
    }

    /// A fork of a host would take its answers and its blocks, or wait for a monitor that is not there.
    #[inline]
    pub(crate) fn check_owner(&self) -> Result<()> {
        self.host.map_or(Ok(()), check_not_forked)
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
        let (socket, _) = self.link()?;
        socket.flush();
        round_trip(
            socket.as_fd(),
            request,
            fds,
            &mut lock(&self.own.get().packet),
        )
    }

    /// Whether an instance, or a call that it made, may still be at work.
    pub(crate) fn is_at_work(&self, instance: u64) -> Result<bool> {
        match self.ask(&Request::AtWork { instance })?.0 {
            Reply::Alive(is_at_work) => Ok(is_at_work),
            _ => Err(unexpected()),
        }
    }

    /// Sends a request that has no answer, and never waits. A fork that has asked for nothing has nothing to give back.
    pub(crate) fn tell(&self, request: &Request) {
        if let (Some(frame), Some((socket, _))) = (wire::encode(request), self.own.get().link.get())
        {
            socket.post(&frame);
        }
    }

    /// The same for a process that is about to end. It waits for room, and is async-signal-safe.
    pub(crate) fn tell_now(&self, request: &Request, room: &mut [u8]) {
        if let (Some(frame), Ok(())) = (wire::encode_in(request, room), self.check_owner())
            && self.has_inherited()
        {
            self.inherited.send_now(frame);
        }
    }
}

impl Own {
    /// Gets this process a control socket, and gives its instance and the window.
    fn connect(
        &self,
        inherited: BorrowedFd<'_>,
        packet: &mut Vec<u8>,
    ) -> Result<(u64, Range<usize>)> {
        let (ours, theirs) = stream::pair()?;
        let request = Request::Fork {
            version: wire::VERSION,
        };
        send(inherited, &request, &[theirs])?;
        let (
            Reply::Forked {
                instance,
                process,
                window,
            },
            mut fds,
        ) = receive(ours.as_fd(), packet)?
        else {
            return Err(unexpected());
        };
        let socket = fds.pop().ok_or_else(unexpected)?;
        // SAFETY: an `Own` is kept in a `PerProcess`.
        #[expect(unsafe_code, reason = "only its owner can give up a descriptor")]
        unsafe { forks::close_in_forks(socket.as_fd()) }?;
        self.link.get_or_init(|| (Outbox::new(socket), process));
        Ok((instance, window))
    }
}

fn round_trip(
    socket: BorrowedFd<'_>,
    request: Option<&Request>,
    fds: &[OwnedFd],
    packet: &mut Vec<u8>,
) -> Result<(Reply, Vec<OwnedFd>)> {
    request.map_or(Ok(()), |request| send(socket, request, fds))?;
    receive(socket, packet)
}

fn send(socket: BorrowedFd<'_>, request: &Request, fds: &[OwnedFd]) -> Result<()> {
    let frame = wire::encode(request).ok_or(io::Error::from(ErrorKind::ArgumentListTooLong))?;
    socket::send(socket, &frame, fds).map_err(socket_error)
}

fn receive(socket: BorrowedFd<'_>, packet: &mut Vec<u8>) -> Result<(Reply, Vec<OwnedFd>)> {
    packet.clear();
    packet.reserve_exact(wire::MAX_FRAME);
    let fds = socket::receive(socket, packet).map_err(socket_error)?;
    match wire::decode(packet) {
        Some(Reply::Denied(reason)) => Err(Error::Denied(reason)),
        Some(Reply::Run(run::Reply::Quota(why))) => Err(Error::Quota(why)),
        Some(Reply::Failed(errno)) => Err(io::Error::from_raw_os_error(errno).into()),
        Some(reply) => Ok((reply, fds)),
        None if packet.is_empty() => Err(Error::Ended),
        None => Err(unexpected()),
    }
}

fn socket_error(error: io::Error) -> Error {
    match error.kind() {
        ErrorKind::BrokenPipe | ErrorKind::ConnectionReset => Error::Ended,
        _ => Error::Os(error),
    }
}

/// Fails in a fork of the process that a handle belongs to.
#[inline]
pub(crate) fn check_not_forked(owner: Owner) -> Result<()> {
    if owner.has_forked() {
        Err(Error::Forked)
    } else {
        Ok(())
    }
}

/// A key for something that the monitor keeps by instance, and so one that no other process uses.
pub(crate) fn new_key() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    (u64::from(std::process::id()) << 40).wrapping_add(LAST.fetch_add(1, Ordering::Relaxed))
}

pub(crate) fn unexpected() -> Error {
    io::Error::new(
        ErrorKind::InvalidData,
        "the monitor's answer makes no sense",
    )
    .into()
}
