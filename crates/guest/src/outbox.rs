//! Requests that have no answer. Destructors send them, so sending never waits, however busy the monitor is.

use std::collections::VecDeque;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex};

use nix::sys::socket::{MsgFlags, send};

use crate::{background, lock};

/// A control socket, with the frames that it has had no room for.
#[derive(Debug)]
pub(crate) struct Outbox {
    socket: OwnedFd,
    /// A frame stays here until it has been sent, so that none overtakes it.
    backlog: Mutex<VecDeque<Vec<u8>>>,
    flushing: Mutex<()>,
}

impl Outbox {
    pub(crate) fn new(socket: OwnedFd) -> Arc<Self> {
        Arc::new(Self {
            socket,
            backlog: Mutex::default(),
            flushing: Mutex::default(),
        })
    }

    pub(crate) fn post(self: &Arc<Self>, frame: &[u8]) {
        let mut backlog = lock(&self.backlog);
        let flags = MsgFlags::MSG_NOSIGNAL | MsgFlags::MSG_DONTWAIT;
        if backlog.is_empty()
            && send(self.socket.as_raw_fd(), frame, flags) != Err(nix::Error::EAGAIN)
        {
            return;
        }
        backlog.push_back(frame.into());
        if backlog.len() == 1 {
            // With no thread to be had, it goes before the next question.
            let this = Arc::clone(self);
            let _ = background::spawn("difc-outbox", move || this.flush());
        }
    }

    pub(crate) fn flush(&self) {
        let _turn = lock(&self.flushing);
        let oldest = || lock(&self.backlog).front().cloned();
        while let Some(frame) = oldest() {
            self.send_now(&frame);
            lock(&self.backlog).pop_front();
        }
    }

    /// Waits for room. Async-signal-safe.
    pub(crate) fn send_now(&self, frame: &[u8]) {
        // It fails only if the monitor has ended, and then nobody needs to know.
        while send(self.socket.as_raw_fd(), frame, MsgFlags::MSG_NOSIGNAL) == Err(nix::Error::EINTR)
        {
        }
    }
}

impl AsFd for Outbox {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
