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
    /// It has to be ended.
    Condemned(Offence),
    /// Its controller or its parent wants it to end.
    Dismissed,
    /// Its parent has let go of it, so it has to be killed.
    Abandoned,
}

/// An access to a region that the kernel refused.
///
/// The guest library reports it, so a hostile guest can hide or invent its own violations. Only an
/// instance's first hundred are passed on.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Violation {
    /// The region's name.
    pub region: String,
    /// Where in it.
    pub offset: usize,
    /// What was tried.
    pub access: Access,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = match self.access {
            Access::Read => "read",
            Access::Write => "write",
            Access::Execute => "execute",
        };
        write!(
            f,
            "tried to {verb} region `{}` at offset {}",
            self.region, self.offset
        )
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
}

impl fmt::Display for Offence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Exceeded(limit) => return write!(f, "exceeded its `{limit}` limit"),
            Self::MissedDeadline => "missed a deadline",
            Self::MalformedRequest => "sent the monitor a malformed request",
        })
    }
}
