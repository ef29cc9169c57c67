//! Messages that the monitor judges one by one.

use std::io::{self, ErrorKind};
use std::time::Duration;

use difc_guest_sys::run::{Action, End, MAX_MESSAGE, Reply, Request};
use difc_guest_sys::wire::Label;
use nix::sys::epoll::Epoll;

use super::{Runtime, only};
use crate::control::unexpected;
use crate::{Error, Result};

/// One end of a queue of messages between two instances. Dropping it closes it.
///
/// A message passes if the flow graph has an edge from the sender's domain to the receiver's, and
/// the labels allow it. So a communicator can go one way, where a call has to go both. It never
/// stands in the way of a change of label: if one makes it unsafe, it is cut for good.
#[derive(Debug)]
pub struct Communicator {
    runtime: Runtime,
    name: String,
    end: End,
    bell: Epoll,
}

impl Communicator {
    /// The largest message, in bytes.
    pub const MAX_MESSAGE: usize = MAX_MESSAGE;

    pub(super) fn open(runtime: Runtime, name: &str, end: End) -> Result<Self> {
        let (name, action) = (name.to_owned(), Action::Open);
        let request = Request::Communicate {
            name: name.clone(),
            end,
            action,
        };
        let bell = Epoll(only(runtime.ask(request)?.1)?);
        Ok(Self {
            runtime,
            name,
            end,
            bell,
        })
    }

    /// Sends a message, and never waits.
    ///
    /// On a one-way communicator it succeeds whatever becomes of the message: one that may not flow,
    /// or finds the queue full or the other end closed, is dropped. On a two-way one those are errors.
    pub fn send(&self, message: &[u8]) -> Result<()> {
        let (size, limit) = (message.len(), MAX_MESSAGE);
        if size > limit {
            return Err(Error::TooLarge { size, limit });
        }
        self.runtime
            .order(self.request(Action::Send(message.to_owned())))
    }

    /// Waits for the next message. `None` means that the other end was closed, or the communicator
    /// was cut, and that all which came before has been received.
    pub fn recv(&self) -> Result<Option<Vec<u8>>> {
        self.recv_timeout(Duration::MAX)
    }

    /// The same, but after `timeout` it fails with an [`Error::Os`] of kind [`ErrorKind::TimedOut`].
    pub fn recv_timeout(&self, timeout: Duration) -> Result<Option<Vec<u8>>> {
        match self
            .runtime
            .wait(&self.bell, timeout, &self.request(Action::Receive))?
            .0
        {
            Reply::Message(message) => Ok(Some(message)),
            Reply::Done => Ok(None),
            Reply::Pending => Err(io::Error::from(ErrorKind::TimedOut).into()),
            _ => Err(unexpected()),
        }
    }

    /// The label of this end, which follows its holder's until it is [set](Self::set_label).
    pub fn label(&self) -> Result<Label> {
        Ok(self.runtime.standing(self.request(Action::Label))?.0)
    }

    /// Gives this end tags of its own, which its holder's capabilities no longer waive. They have to
    /// be safe for the holder, now and after any change of its label while the end is open.
    pub fn set_label(&self, label: &Label) -> Result<()> {
        self.runtime
            .order(self.request(Action::SetLabel(label.clone())))
    }

    fn request(&self, action: Action) -> Request {
        let (name, end) = (self.name.clone(), self.end);
        Request::Communicate { name, end, action }
    }
}

impl Drop for Communicator {
    fn drop(&mut self) {
        // It fails only once the run has ended.
        let _ = self.runtime.order(self.request(Action::Close));
    }
}
