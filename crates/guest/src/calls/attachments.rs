//! The streams and files that go with a message, and whatever else its decoder has to ask the monitor for.
//!
//! In the message, an attachment is a key of eight bytes. Its sender gives the monitor the descriptor under that key.

use std::cell::RefCell;
use std::collections::HashMap;
use std::os::fd::{BorrowedFd, OwnedFd};

use difc_guest_sys::run::{self, Attached};
use difc_guest_sys::wire::{Request, Right};
use scoped_tls::scoped_thread_local;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use super::Peer;
use crate::control::{Control, new_key, unexpected};
use crate::{Error, Region, Result, background};

/// A descriptor that goes with a message.
#[derive(Debug)]
pub struct Attachment {
    pub(super) key: u64,
    pub(super) kind: Attached,
    pub(super) fd: OwnedFd,
}

/// Something that a message refers to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Want {
    Attached(u64, Attached),
    Memory(usize, Right),
}

#[derive(Debug)]
pub(crate) enum Got {
    Descriptor(OwnedFd),
    /// With what both sides may do to it.
    Memory(Region, Right),
}

/// What has been fetched for a decoder that cannot ask by itself.
#[derive(Debug, Default)]
pub(super) struct Fetched {
    pub(super) got: HashMap<Want, Got>,
    /// What it failed for want of.
    pub(super) missing: Option<Want>,
}

scoped_thread_local! {
    /// Those of the message that this thread is making.
    static OUTGOING: RefCell<Vec<Attachment>>
}
scoped_thread_local!(static FETCHED: RefCell<Fetched>);

/// Runs `encode`, and gives what it has attached.
#[inline]
pub(super) fn collect<T>(encode: impl FnOnce() -> T) -> (T, Vec<Attachment>) {
    let attached = RefCell::default();
    (OUTGOING.set(&attached, encode), attached.into_inner())
}

pub(super) fn with_fetched<T>(fetched: Fetched, decode: impl FnOnce() -> T) -> (T, Fetched) {
    let fetched = RefCell::new(fetched);
    (FETCHED.set(&fetched, decode), fetched.into_inner())
}

impl Attachment {
    /// With a copy of `fd`.
    pub fn new(kind: Attached, fd: BorrowedFd<'_>) -> Result<Self> {
        Ok(Self {
            key: new_key(),
            kind,
            fd: fd.try_clone_to_owned()?,
        })
    }

    /// What stands for it in a message.
    pub fn key(&self) -> u64 {
        self.key
    }

    /// Adds it to the message that this thread is making.
    pub fn add(self) -> Result<()> {
        let add = || OUTGOING.with(|all| all.borrow_mut().push(self));
        let added = OUTGOING.is_set().then(add);
        added.ok_or_else(|| Error::Denied("a stream or a file goes only in a call".into()))
    }

    /// False if the peer has ended.
    pub(super) fn send(&self, control: &Control, peer: u64, entry: &str) -> Result<bool> {
        let request = run::Request::Attach {
            peer,
            key: self.key,
            kind: self.kind,
            entry: entry.into(),
        };
        Ok(control.ask_run(request, std::slice::from_ref(&self.fd))?.0 == run::Reply::Done)
    }
}

pub(crate) fn serialize<S: Serializer>(
    attachment: Result<Attachment>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let attachment = attachment.map_err(ser::Error::custom)?;
    let key = attachment.key.to_le_bytes();
    attachment.add().map_err(ser::Error::custom)?;
    key.serialize(serializer)
}

pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
    kind: Attached,
    deserializer: D,
) -> Result<OwnedFd, D::Error> {
    match resolve(Want::Attached(
        u64::from_le_bytes(Deserialize::deserialize(deserializer)?),
        kind,
    )) {
        Ok(Got::Descriptor(fd)) => Ok(fd),
        _ => Err(de::Error::custom(
            "no such stream or file came with the message",
        )),
    }
}

pub(crate) fn receive(control: &Control, peer: u64, key: u64, kind: Attached) -> Result<OwnedFd> {
    control
        .ask(&Request::Receive { peer, key, kind })?
        .1
        .pop()
        .ok_or_else(unexpected)
}

/// For the message that this thread is decoding.
#[inline]
pub(crate) fn resolve(want: Want) -> Result<Got> {
    let known = if_fetched(|fetched| fetched.got.get(&want).map(Got::try_clone));
    known.flatten().unwrap_or_else(|| {
        let peer = Peer::current().ok_or_else(|| Error::Denied("it is in no call".into()))?;
        want.fetch(&peer).inspect_err(|_| {
            if_fetched(|fetched| fetched.missing = background::may_wait().is_err().then_some(want));
        })
    })
}

/// Runs `act` only inside [`with_fetched`].
#[inline]
fn if_fetched<T>(act: impl FnOnce(&mut Fetched) -> T) -> Option<T> {
    let run = || FETCHED.with(|fetched| act(&mut fetched.borrow_mut()));
    FETCHED.is_set().then(run)
}

impl Want {
    #[inline]
    pub(super) fn fetch(self, peer: &Peer) -> Result<Got> {
        match self {
            Self::Attached(key, kind) => {
                receive(&peer.regions.control, peer.instance, key, kind).map(Got::Descriptor)
            }
            Self::Memory(address, claimed) => {
                let region = peer.regions.at(address)?;
                let right = claimed
                    .min(region.right())
                    .min(peer.right(&region, claimed)?);
                Ok(Got::Memory(region.into_owned(), right))
            }
        }
    }
}

impl Got {
    fn try_clone(&self) -> Result<Self> {
        Ok(match self {
            Self::Descriptor(fd) => Self::Descriptor(fd.try_clone()?),
            Self::Memory(region, right) => Self::Memory(region.clone(), *right),
        })
    }
}
