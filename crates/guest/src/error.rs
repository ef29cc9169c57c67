use std::io;
use std::time::Duration;

use difc_guest_sys::wire::Ending;

/// The result of a call, or of an operation on shared memory.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call, or an operation on shared memory, failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The policy does not allow it, for the reason given. Nothing happened.
    #[error("denied: {0}")]
    Denied(String),
    /// The entry is above the caller's level, and its `auth` said no. The call was not made.
    #[error("authentication for `{domain}.{entry}` failed")]
    #[non_exhaustive]
    Refused {
        /// The callee.
        domain: String,
        /// The entry that was called.
        entry: String,
    },
    /// It would pass the quota that this names. Nothing happened.
    #[error("{0}")]
    Quota(String),
    /// A child was ended for its time or its output, as this says.
    #[error("{0}")]
    Limit(String),
    /// The callee ended during the call, which may have had some of its effect.
    #[error("`{domain}` ended during the call: {ending}")]
    #[non_exhaustive]
    Crashed {
        /// The callee.
        domain: String,
        /// Which instance, and how.
        ending: Box<Ending>,
    },
    /// The callee's instances keep ending before they serve. The call was not made.
    #[error("`{domain}` cannot start: {ending}")]
    #[non_exhaustive]
    CannotStart {
        /// The callee.
        domain: String,
        /// How the last one ended.
        ending: Box<Ending>,
    },
    /// The callee did not answer in time. The call may have had, or may yet have, its effect.
    #[error("`{domain}.{entry}` did not answer within {deadline:?}")]
    #[non_exhaustive]
    Deadline {
        /// The callee.
        domain: String,
        /// The entry that was called.
        entry: String,
        /// That entry's deadline.
        deadline: Duration,
        /// The instance that was called.
        instance: u64,
    },
    /// No instance became free within the client's [patience](crate::Client::with_patience). The
    /// call was not made.
    #[error("no instance of `{domain}` was free")]
    #[non_exhaustive]
    Busy {
        /// The callee.
        domain: String,
    },
    /// Every instance of the callee, or the one that a session holds, has ended for good. The call
    /// was not made.
    #[error("every instance of `{domain}` that this client can reach has ended{}", ending.as_ref().map_or(String::new(), |ending| format!(": {ending}")))]
    #[non_exhaustive]
    Gone {
        /// The callee.
        domain: String,
        /// How the last one ended, if that is known.
        ending: Option<Box<Ending>>,
    },
    /// The request exceeds the entry's `max_message`. The call was not made.
    #[error("the request has {size} bytes, and the entry's `max_message` is {limit}")]
    #[non_exhaustive]
    TooLarge {
        /// The size of the encoded request.
        size: usize,
        /// The entry's `max_message`.
        limit: usize,
    },
    /// The request or the reply was not what the other side expects.
    #[error("the call to `{domain}.{entry}` failed: {problem}")]
    #[non_exhaustive]
    Malformed {
        /// The callee.
        domain: String,
        /// The entry that was called.
        entry: String,
        /// What was wrong.
        problem: &'static str,
    },
    /// An offset or address is outside its memory, is misaligned, or starts no block.
    #[error("the address is out of bounds, misaligned, or not the start of a block")]
    BadAddress,
    /// The region or tile has no room for the block.
    #[error("{} `{region}` is full", if *is_tile { "tile" } else { "region" })]
    #[non_exhaustive]
    Full {
        /// Its name.
        region: String,
        /// Whether it is a tile.
        is_tile: bool,
    },
    /// A tile that is [per thread](crate::Tile::per_thread) can have no protection key.
    #[error("no protection key is free")]
    NoKey,
    /// This process is not a domain, or its policy gives it nothing to ask of the monitor.
    #[error("this process is not a difc domain with regions, entries or calls")]
    NotADomain,
    /// The run has ended, or is being shut down.
    #[error("the monitor has ended")]
    Ended,
    /// This process is a fork of the one that the handle belongs to. A monitor serves only the process that started it.
    /// In a domain, a session, a child, a keyed pool, a communicator and a call that is being answered stay with theirs.
    #[error(
        "this process is a fork of the one that started the monitor or opened this handle; fork first, and do that afterwards"
    )]
    Forked,
    /// The operating system failed this process or the monitor.
    #[error(transparent)]
    Os(#[from] io::Error),
}

/// The variants that may get more fields are made with these, as a test of error handling needs to.
impl Error {
    /// How the instance ended, if this error is about that.
    pub fn ending(&self) -> Option<&Ending> {
        match self {
            Self::Crashed { ending, .. } | Self::CannotStart { ending, .. } => Some(ending),
            Self::Gone { ending, .. } => ending.as_deref(),
            _ => None,
        }
    }

    /// [`Error::Refused`].
    pub fn refused(domain: &str, entry: &str) -> Self {
        Self::Refused {
            domain: domain.into(),
            entry: entry.into(),
        }
    }

    /// [`Error::Crashed`].
    pub fn crashed(domain: &str, ending: Ending) -> Self {
        Self::Crashed {
            domain: domain.into(),
            ending: ending.into(),
        }
    }

    /// [`Error::CannotStart`].
    pub fn cannot_start(domain: &str, ending: Ending) -> Self {
        Self::CannotStart {
            domain: domain.into(),
            ending: ending.into(),
        }
    }

    /// [`Error::Deadline`].
    pub fn deadline(domain: &str, entry: &str, deadline: Duration, instance: u64) -> Self {
        Self::Deadline {
            domain: domain.into(),
            entry: entry.into(),
            deadline,
            instance,
        }
    }

    /// [`Error::Busy`].
    pub fn busy(domain: &str) -> Self {
        Self::Busy {
            domain: domain.into(),
        }
    }

    /// [`Error::Gone`].
    pub fn gone(domain: &str, ending: Option<Ending>) -> Self {
        Self::Gone {
            domain: domain.into(),
            ending: ending.map(Box::new),
        }
    }

    /// [`Error::TooLarge`].
    pub fn too_large(size: usize, limit: usize) -> Self {
        Self::TooLarge { size, limit }
    }

    /// [`Error::Malformed`].
    pub fn malformed(domain: &str, entry: &str, problem: &'static str) -> Self {
        Self::Malformed {
            domain: domain.into(),
            entry: entry.into(),
            problem,
        }
    }

    /// [`Error::Full`], of a region.
    pub fn full(region: &str) -> Self {
        Self::Full {
            region: region.into(),
            is_tile: false,
        }
    }
}
