//! Messages that the monitor judges one by one.

use std::io::{self, ErrorKind};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use difc_guest_sys::run::{Action, End, MAX_MESSAGE, Reply, Request};
use difc_guest_sys::sys::forks::Owner;
use difc_guest_sys::wire::{self, Label};
use nix::sys::epoll::Epoll;

use super::{Runtime, only, wait};
use crate::control::{check_not_forked, unexpected};
use crate::{Error, Result, lock};

/// One end of a queue of messages between two instances. Dropping it closes it.
///
/// A message passes if the flow graph has an edge from the sender's domain to the receiver's, and
/// the labels allow it. So a communicator can go one way, where a call has to go both. It never
/// stands in the way of a change of label: if one makes it unsafe, it is cut for good.
#[derive(Debug)]
pub struct Communicator {
    shared: Arc<Shared>,
    bell: Epoll,
}

/// What a blocking thread needs, which may outlast the future that it works for.
#[derive(Debug)]
struct Shared {
    runtime: Runtime,
    name: String,
    end: End,
    owner: Owner,
    /// Held while the monitor is asked for a message, so that they keep their order.
    fetching: Mutex<()>,
    /// What the monitor has delivered, and nobody has taken yet.
    delivered: Mutex<Option<Option<Vec<u8>>>>,
}

impl Shared {
    fn request(&self, action: Action) -> Request {
        Request::Communicate {
            name: self.name.clone(),
            end: self.end,
            action,
        }
    }

    fn send(&self, message: Vec<u8>) -> Result<()> {
        check_not_forked(self.owner)?;
        match message.len() {
            size if size > MAX_MESSAGE => Err(Error::too_large(size, MAX_MESSAGE)),
            _ => self.runtime.order(self.request(Action::Send(message))),
        }
    }

    fn fetch(&self) -> Result<()> {
        check_not_forked(self.owner)?;
        let _turn = lock(&self.fetching);
        if lock(&self.delivered).is_none() {
            let delivered = match self.runtime.ask(self.request(Action::Receive))?.0 {
                Reply::Message(message) => Some(Some(message)),
                Reply::Done => Some(None),
                Reply::Pending => None,
                _ => return Err(unexpected()),
            };
            *lock(&self.delivered) = delivered;
        }
        Ok(())
    }

    fn take(&self) -> Option<Option<Vec<u8>>> {
        lock(&self.delivered).take()
    }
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
            shared: Arc::new(Shared {
                runtime,
                name,
                end,
                owner: Owner::this(),
                fetching: Mutex::default(),
                delivered: Mutex::default(),
            }),
            bell,
        })
    }

    /// Sends a message, and never waits.
    ///
    /// On a one-way communicator it succeeds whatever becomes of the message: one that may not flow,
    /// or finds the queue full or the other end closed, is dropped. On a two-way one those are errors.
    pub fn send(&self, message: &[u8]) -> Result<()> {
        self.shared.send(message.into())
    }

    /// [`send`](Self::send) for a tokio runtime. The message may be sent even if the future is dropped.
    #[cfg(feature = "tokio")]
    pub async fn send_async(&self, message: &[u8]) -> Result<()> {
        let (shared, message) = (Arc::clone(&self.shared), message.to_owned());
        crate::background::unblock(move || shared.send(message)).await
    }

    /// [`recv`](Self::recv) for a tokio runtime. Dropping the future loses no message.
    #[cfg(feature = "tokio")]
    pub async fn recv_async(&self) -> Result<Option<Vec<u8>>> {
        let attempt = || async {
            let shared = Arc::clone(&self.shared);
            crate::background::unblock(move || shared.fetch())
                .await
                .map(|()| self.shared.take())
        };
        super::wait_async(&self.bell, attempt).await
    }

    /// Waits for the next message. `None` means that the other end was closed, or the communicator
    /// was cut, and that all which came before has been received.
    pub fn recv(&self) -> Result<Option<Vec<u8>>> {
        self.recv_timeout(Duration::MAX)
    }

    /// The same, but after `timeout` it fails with an [`Error::Os`] of kind [`ErrorKind::TimedOut`].
    pub fn recv_timeout(&self, timeout: Duration) -> Result<Option<Vec<u8>>> {
        let received = wait(&self.bell, timeout, || {
            self.shared.fetch().map(|()| self.shared.take())
        })?;
        received.ok_or_else(|| io::Error::from(ErrorKind::TimedOut).into())
    }

    /// The label of this end, which follows its holder's until it is [set](Self::set_label).
    pub fn label(&self) -> Result<Label> {
        Ok(self
            .shared
            .runtime
            .standing(self.shared.request(Action::Label))?
            .0)
    }

    /// Gives this end tags of its own, which its holder's capabilities no longer waive. They have to
    /// be safe for the holder, now and after any change of its label while the end is open.
    pub fn set_label(&self, label: &Label) -> Result<()> {
        self.shared
            .runtime
            .order(self.shared.request(Action::SetLabel(label.clone())))
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if self.owner.has_forked() {
            return;
        }
        self.runtime.regions().control.tell(&wire::Request::Close {
            name: self.name.clone(),
            end: self.end,
        });
    }
}
