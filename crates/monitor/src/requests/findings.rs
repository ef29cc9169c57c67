//! What the monitor learns about an instance from requests.

use std::fmt;

use difc_guest_sys::wire::Access;

/// Something that the supervisor has to act on, or pass on.
#[derive(Debug)]
pub(crate) enum Finding {
    /// It has begun to serve.
    Serving,
    Violation(Violation),
    Authentication(super::Authentication),
    Decided(crate::decision::Decision),
    /// It has to make way for a clean one.
    Restore,
    /// It has to be ended.
    Condemned(Offence),
    /// Its controller or its parent wants it to end.
    Dismissed,
    /// Its parent has let go of it, so it has to be killed.
    Abandoned,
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
    /// Whether it is a [tile](difc_guest::Tile).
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

/// Why the monitor ended an instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Offence {
    /// It did not answer a call, or finish a command, in time.
    MissedDeadline,
    /// It sent the monitor something that the guest library never would.
    MalformedRequest,
    /// It went past one of its `limits`.
    Exceeded(crate::Limit),
    /// It was told to stop, and still ran when its `stop.grace` was over.
    OutlivedGrace,
}

impl fmt::Display for Offence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Exceeded(limit) => return write!(f, "exceeded its `{limit}` limit"),
            Self::MissedDeadline => "missed a deadline",
            Self::OutlivedGrace => "did not stop within its grace",
            Self::MalformedRequest => "sent the monitor a malformed request",
        })
    }
}
