//! A spawned instance: its streams, and joining its result.

use std::fs::File;
use std::io::Read;
use std::ops::Deref;
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Output};
use std::time::Duration;

use difc_guest_sys::run::{Reply, Request};
use difc_guest_sys::sys::forks::Owner;
use difc_guest_sys::wire;
use nix::sys::epoll::Epoll;

use super::{Instance, only, wait};
use crate::control::{check_not_forked, unexpected};
use crate::{Error, Result, Right, StreamReader, StreamWriter};

/// An [`Instance`] that this one has spawned. It is killed when this is dropped, and when its parent
/// ends.
#[derive(Debug)]
#[must_use = "dropping a child kills it"]
pub struct Child {
    instance: Instance,
    bell: Epoll,
    owner: Owner,
    /// By number, the far ends of its piped streams.
    piped: [Option<OwnedFd>; 3],
}

impl Child {
    pub(super) fn new(
        instance: Instance,
        fds: Vec<OwnedFd>,
        is_piped: impl Fn(u8) -> bool,
    ) -> Result<Self> {
        let mut fds = fds.into_iter();
        let bell = Epoll(fds.next().ok_or_else(unexpected)?);
        Ok(Self {
            instance,
            bell,
            owner: Owner::this(),
            piped: [0, 1, 2].map(|number| is_piped(number).then(|| fds.next()).flatten()),
        })
    }

    /// Fails in a fork of the process that spawned it, for the C library.
    #[doc(hidden)]
    pub fn check_owner(&self) -> Result<()> {
        check_not_forked(self.owner)
    }

    /// What a child with a piped stream may do to all of a range, for the C library.
    #[doc(hidden)]
    pub fn right_to(&self, address: usize, len: usize) -> Result<Right> {
        let regions = self.runtime.regions();
        let region = regions.at(address)?;
        if len > region.size() - (address - region.info().address) {
            return Ok(Right::None);
        }
        match regions
            .control
            .ask(&wire::Request::PeerRight {
                peer: self.id(),
                region: region.info().index,
            })?
            .0
        {
            wire::Reply::Right(right) => Ok(right),
            _ => Err(unexpected()),
        }
    }

    /// Its [piped](super::Spawn::pipe_stdin) input, once. The program sees its end when that is finished or dropped.
    pub fn take_stdin(&mut self) -> Option<StreamWriter> {
        self.piped[0].take().map(StreamWriter::new)
    }

    /// Its [piped](super::Spawn::pipe_stdout) output, once. That also ends if the program is killed, so check its status.
    pub fn take_stdout(&mut self) -> Option<StreamReader> {
        self.piped[1].take().map(StreamReader::new)
    }

    /// Its [piped](super::Spawn::pipe_stderr) error output, once.
    pub fn take_stderr(&mut self) -> Option<StreamReader> {
        self.piped[2].take().map(StreamReader::new)
    }

    /// Has its [`serve`](crate::serve) return, waits for its end, and gives its status and what it
    /// printed. A failing status is not an error. Piped streams that have not been taken are closed first.
    ///
    /// # Errors
    /// [`Error::Limit`] if it was ended for its time, output or `limits`, and [`Error::Denied`] if
    /// its label does not let it send to this instance. It is killed then.
    pub fn join(mut self) -> Result<Output> {
        check_not_forked(self.owner)?;
        self.piped = Default::default();
        wait(&self.bell, Duration::MAX, || result(&self.instance))?.ok_or_else(unexpected)
    }

    /// [`join`](Self::join) for a tokio runtime. If the future is dropped, the child is killed.
    #[cfg(feature = "tokio")]
    pub async fn join_async(mut self) -> Result<Output> {
        check_not_forked(self.owner)?;
        self.piped = Default::default();
        // Shared, since to ask about a child that has been dropped is illegal.
        let this = std::sync::Arc::new(self);
        let attempt = || {
            let this = this.clone();
            crate::background::unblock(move || result(&this))
        };
        super::wait_async(&this.bell, attempt).await
    }
}

/// `None` if it has not ended.
fn result(child: &Instance) -> Result<Option<Output>> {
    match child.runtime.ask(Request::Join {
        instance: child.id(),
    })? {
        (
            Reply::Joined {
                status,
                stdout: len,
            },
            fds,
        ) => {
            let mut stdout = Vec::new();
            File::from(only(fds)?).read_to_end(&mut stdout)?;
            Ok(Some(Output {
                status: ExitStatus::from_raw(status),
                stderr: stdout.split_off(len.min(stdout.len())),
                stdout,
            }))
        }
        (Reply::Pending, _) => Ok(None),
        (Reply::Exceeded(what), _) => Err(Error::Limit(what)),
        _ => Err(unexpected()),
    }
}

impl Deref for Child {
    type Target = Instance;

    fn deref(&self) -> &Instance {
        &self.instance
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if self.owner.has_forked() {
            return;
        }
        self.runtime.regions().control.tell(&wire::Request::Forget {
            instance: self.id(),
        });
        self.runtime.forget_pool(self.id());
    }
}
