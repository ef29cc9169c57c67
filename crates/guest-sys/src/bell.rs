//! Waking another process through nothing that it holds.
//!
//! A bell is an eventfd that only the ringer has, registered in an epoll set that only the
//! listener has. Whoever shares an eventfd can make it block, whoever shares a pipe can hold its
//! lock, and whoever shares a socket can pass descriptors; a bell's two ends share nothing.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::OnceLock;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::eventfd::{EfdFlags, EventFd};

const RUNG: u64 = 0;
const CUT: u64 = 1;

/// Makes the two ends of a bell.
pub fn pair() -> io::Result<(Ringer, Listener)> {
    let ringer = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
    let listener = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
    // Edge-triggered, every write is an event, so nobody needs to read the count.
    listener.add(
        &ringer,
        EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, RUNG),
    )?;
    Ok((Ringer(ringer.into()), Listener(listener.0)))
}

/// The end of a bell that wakes the other.
#[derive(Debug)]
pub struct Ringer(pub OwnedFd);

impl Ringer {
    /// Wakes the listener. Never blocks and raises no signal, whatever the listener has done.
    pub fn ring(&self) {
        // The only failure is a count that has overflowed, 2^64 rings from now.
        let _ = nix::unistd::write(&self.0, &1_u64.to_ne_bytes());
    }
}

/// The end of a bell that is woken. Its descriptor becomes readable when the bell rings.
#[derive(Debug)]
pub struct Listener(pub OwnedFd);

/// A listener that also hears when the other end of a socket is closed.
#[derive(Debug)]
pub struct Lookout {
    events: Epoll,
    lifeline: OnceLock<OwnedFd>,
}

impl Lookout {
    pub(crate) fn new(listener: Listener, lifeline: Option<OwnedFd>) -> io::Result<Self> {
        let this = Self {
            events: Epoll(listener.0),
            lifeline: OnceLock::new(),
        };
        lifeline
            .map_or(Ok(()), |lifeline| {
                this.watch(lifeline, EpollFlags::EPOLLRDHUP)
            })
            .map(|()| this)
    }

    fn watch(&self, lifeline: OwnedFd, events: EpollFlags) -> io::Result<()> {
        self.events.add(&lifeline, EpollEvent::new(events, CUT))?;
        let _ = self.lifeline.set(lifeline);
        Ok(())
    }

    /// Cuts one that has no lifeline. The host's monitor does that from within its process, which saves two descriptors.
    pub fn cut(&self) -> io::Result<()> {
        self.watch(
            EventFd::from_value_and_flags(1, EfdFlags::EFD_CLOEXEC)?.into(),
            EpollFlags::EPOLLIN,
        )
    }

    /// Sleeps until the bell rings, at most for `timeout`, and says whether the lifeline is cut.
    pub(crate) fn sleep(&self, timeout: Duration) -> io::Result<bool> {
        let millis = timeout.as_nanos().div_ceil(1_000_000);
        let timeout = EpollTimeout::try_from(millis).unwrap_or(EpollTimeout::MAX);
        let mut events = [EpollEvent::empty(); 2];
        match self.events.wait(&mut events, timeout) {
            Ok(count) => Ok(events[..count].iter().any(|event| event.data() == CUT)),
            Err(Errno::EINTR) => Ok(false),
            Err(errno) => Err(errno.into()),
        }
    }
}

impl AsFd for Lookout {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.events.0.as_fd()
    }
}
