//! Why an operation is refused, and the quotas.

use std::fmt;

/// The most that all instances of one domain may have made, and that is still in use. The host has
/// no quotas.
pub mod quota {
    /// Tags and categories.
    pub const TAGS: usize = 1024;
    /// Regions.
    pub const REGIONS: usize = 256;
    /// The regions that one instance has mapped, destroyed ones included.
    pub const MAPPINGS: usize = 1 << 16;
    /// The sizes of those regions together.
    pub const REGION_BYTES: usize = 16 << 30;
    /// Instances that run, or have not been joined.
    pub const INSTANCES: usize = 256;
    /// The input of those instances, and the output that they may print.
    pub const INSTANCE_BYTES: usize = 512 << 20;
    /// The copies of the measured plug-ins that those instances run.
    pub const PROGRAM_BYTES: usize = 512 << 20;
    /// Forked processes with a control socket of their own, beyond one for each instance.
    pub const FORKS: usize = 256;
    /// Communicators.
    pub const COMMUNICATORS: usize = 64;
    /// Streams that the monitor relays.
    pub const STREAMS: usize = 256;
    /// The host's communicators with one end closed and the other never opened, and the bytes of their messages.
    /// Past either, the oldest is dropped.
    pub const UNCLAIMED: (usize, usize) = (1024, 64 << 20);
    /// Messages that wait at one end of a communicator.
    pub const MESSAGES: usize = 256;
    /// The sizes of those messages together, with each label that they were sent under.
    pub const MESSAGE_BYTES: usize = 512 << 10;
}

/// Why an operation was not performed.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Refusal {
    /// The policy or the labels forbid it.
    Denied(String),
    /// It would pass a [`quota`].
    Quota(String),
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Denied(why) | Self::Quota(why)) = self;
        f.write_str(why)
    }
}

impl std::error::Error for Refusal {}

pub(super) type Outcome<T = ()> = Result<T, Refusal>;

pub(super) fn denied<T>(why: impl Into<String>) -> Outcome<T> {
    Err(Refusal::Denied(why.into()))
}

/// Puts what was tried, or what is in the way, before a refusal's reason.
pub(super) fn prefixed(what: impl fmt::Display) -> impl FnOnce(Refusal) -> Refusal {
    move |refusal| match refusal {
        Refusal::Denied(why) => Refusal::Denied(format!("{what}: {why}")),
        quota => quota,
    }
}
