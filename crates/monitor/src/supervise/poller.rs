//! The supervisor's epoll set.

use std::collections::HashMap;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;

use difc_core::run::InstanceId;
use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};

use crate::error::Error;

/// What an epoll event is about.
#[derive(Clone, Copy, Debug)]
pub(super) enum Token {
    /// The keeper of the instance with this id.
    Keeper(InstanceId),
    /// The template of the instance with this id.
    Template(InstanceId),
    /// A job that waits for its first input.
    Job(u64),
    /// The notices of the instance with this id.
    Service(InstanceId),
    /// Some instance has reached a limit.
    Alarm,
    WorkerDone,
    Requests,
    Owner,
}

#[derive(Debug)]
pub(super) struct Poller {
    epoll: Epoll,
    /// By descriptor.
    tokens: HashMap<u64, Token>,
}

fn key(fd: BorrowedFd<'_>) -> u64 {
    fd.as_raw_fd().unsigned_abs().into()
}

impl Poller {
    pub(super) fn new() -> Result<Self, Error> {
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC);
        let epoll = epoll.map_err(|errno| Error::cannot("create an epoll instance", errno))?;
        Ok(Self {
            epoll,
            tokens: HashMap::new(),
        })
    }

    pub(super) fn add(&mut self, fd: BorrowedFd<'_>, token: Token) -> Result<(), Error> {
        self.tokens.insert(key(fd), token);
        let added = self
            .epoll
            .add(fd, EpollEvent::new(EpollFlags::EPOLLIN, key(fd)));
        added.map_err(|errno| Error::cannot("watch a descriptor", errno))
    }

    /// Changes the token of a descriptor that has been added.
    pub(super) fn rename(&mut self, fd: BorrowedFd<'_>, token: Token) {
        self.tokens.insert(key(fd), token);
    }

    /// Closing is not enough: a process that is being spawned holds copies of our descriptors.
    pub(super) fn remove(&self, fd: BorrowedFd<'_>) {
        let _ = self.epoll.delete(fd);
    }

    pub(super) fn wait(
        &self,
        timeout: Option<Duration>,
    ) -> Result<Vec<(Token, EpollFlags)>, Error> {
        // Rounded up, or the last millisecond would be spent spinning.
        let millis = timeout.map(|left| left.as_nanos().div_ceil(1_000_000));
        let timeout = millis.map_or(EpollTimeout::NONE, |millis| {
            millis.try_into().unwrap_or(EpollTimeout::MAX)
        });
        let mut events = [EpollEvent::empty(); 64];
        let count = match self.epoll.wait(&mut events, timeout) {
            Err(Errno::EINTR) => 0,
            result => result.map_err(|errno| Error::cannot("wait for the domains", errno))?,
        };
        let token = |event: &EpollEvent| Some((*self.tokens.get(&event.data())?, event.events()));
        Ok(events[..count].iter().filter_map(token).collect())
    }
}
