//! What the broker tells the supervisor about an instance, and is told.

use std::fmt;
use std::process::ExitStatus;

use difc_guest_sys::wire::Access;

/// Something that the supervisor has to act on, or pass on.
#[derive(Debug)]
pub enum Finding {
    /// It has begun to serve.
    Serving,
    Violation(Violation),
    Authentication(Authentication),
    /// It asked for this, and was refused if there is a reason.
    Decided(Act, Option<String>),
    /// It has to make way for a clean one.
    Restore,
    /// Its controller or its parent wants it to end.
    Stop,
    /// Its parent has told it to stop serving, and it has its grace to exit.
    Retire,
    /// It has to be killed. With no fault, that is because its parent has let go of it.
    Kill(Option<Fault>),
}

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    MissedDeadline,
    MalformedRequest,
}

/// How an instance's first process ended.
#[derive(Debug)]
pub enum Ending {
    Status(ExitStatus),
    /// It was killed at a limit. The words follow its name, as in "ran out of time".
    Exceeded(String),
}

/// A request that is recorded, with what it was aimed at.
#[derive(Clone, Debug)]
pub enum Act {
    Relabel(String),
    Drop(String),
    Spawn(String),
    Pass(String),
    Lend(String),
    End(u64),
    Restore(u64),
    Open(String),
}

/// An access to a region or a tile that the kernel refused.
///
/// The guest library reports it, so a hostile guest can hide or invent its own violations. Only an
/// instance's first hundred are passed on.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Violation {
    /// The name of the region, or the one that the guest gave its tile.
    pub region: String,
    /// Whether it is a tile.
    pub is_tile: bool,
    /// Where in it.
    pub offset: usize,
    /// What was tried.
    pub access: Access,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = self.access;
        let kind = if self.is_tile { "tile" } else { "region" };
        let (name, offset) = (self.region.escape_debug(), self.offset);
        write!(f, "tried to {verb} {kind} `{name}` at offset {offset}")
    }
}

/// What an entry's `auth` said to a call.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Authentication {
    /// The entry, as `domain.entry`.
    pub entry: String,
    /// The name that the caller gave.
    pub user: String,
    /// Why it was refused, if it was. The caller is not told.
    pub refusal: Option<String>,
}

impl Authentication {
    #[doc(hidden)]
    pub fn new(entry: String, user: String) -> Self {
        Self {
            entry,
            user,
            refusal: None,
        }
    }
}

impl fmt::Display for Authentication {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { entry, user, .. } = self;
        match &self.refusal {
            None => write!(f, "was let into `{entry}` as {user:?}"),
            Some(why) => write!(f, "was refused `{entry}` as {user:?}: {why}"),
        }
    }
}
