//! What a request comes to.

use std::io;
use std::os::fd::OwnedFd;

use difc_guest_sys::run;
use difc_guest_sys::wire::Reply;

/// Why a request is not granted. Only the last is held against the guest.
#[derive(Debug)]
pub(crate) enum Refusal {
    Denied(String),
    Quota(String),
    Os(io::Error),
    /// The guest library never asks this.
    Illegal,
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        Self::Os(error)
    }
}

impl From<difc_core::run::Refusal> for Refusal {
    fn from(refusal: difc_core::run::Refusal) -> Self {
        match refusal {
            difc_core::run::Refusal::Quota(why) => Self::Quota(why),
            other => Self::Denied(other.to_string()),
        }
    }
}

/// A frame, and the descriptors that go with it.
pub(crate) type Answer = (Reply, Vec<OwnedFd>);

pub(crate) type Granted = Result<Answer, Refusal>;

pub(crate) fn plain(reply: Reply) -> Granted {
    Ok((reply, Vec::new()))
}

pub(crate) fn legal(condition: bool) -> Result<(), Refusal> {
    condition.then_some(()).ok_or(Refusal::Illegal)
}

pub(crate) fn plain_run(reply: run::Reply) -> Granted {
    plain(Reply::Run(reply))
}

pub(crate) fn done() -> Granted {
    plain_run(run::Reply::Done)
}

pub(crate) fn denied<T>(why: impl Into<String>) -> Result<T, Refusal> {
    Err(Refusal::Denied(why.into()))
}

pub(crate) fn failed(error: &io::Error) -> Reply {
    Reply::Failed(error.raw_os_error().unwrap_or(libc::EIO))
}

pub(crate) fn make_room(descriptors: usize) -> Result<(), Refusal> {
    let room = difc_sandbox::limits::make_room(descriptors).map(drop);
    room.or(Err(Refusal::Os(nix::Error::EMFILE.into())))
}
