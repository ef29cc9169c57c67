//! What the rules answer.

use std::fmt;

/// The answer to "may this happen?", with the reason `R` whenever a rule had something to say.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
pub enum Verdict<R> {
    /// Nothing is in the way.
    Allowed,
    /// Allowed, but only because a privilege waives this.
    Privileged(R),
    /// Refused because of this.
    Denied(R),
}

impl<R> Verdict<R> {
    /// Allowed if `holds`, else denied for `reason`.
    pub(crate) fn require(holds: bool, reason: R) -> Self {
        if holds {
            Self::Allowed
        } else {
            Self::Denied(reason)
        }
    }

    /// `obstacle` is in the way, unless it is `waived`.
    pub(crate) fn unless(waived: bool, obstacle: R) -> Self {
        if waived {
            Self::Privileged(obstacle)
        } else {
            Self::Denied(obstacle)
        }
    }

    /// Whether it may happen, by privilege or not.
    pub fn is_allowed(&self) -> bool {
        !matches!(self, Self::Denied(_))
    }

    /// What is in the way, whether or not it is waived.
    pub fn reason(self) -> Option<R> {
        match self {
            Self::Allowed => None,
            Self::Privileged(reason) | Self::Denied(reason) => Some(reason),
        }
    }

    /// Why it may not happen.
    pub fn denial(self) -> Option<R> {
        match self {
            Self::Denied(reason) => Some(reason),
            _ => None,
        }
    }

    /// The verdict on needing both: the worse of the two, or the first if they are alike.
    pub fn and(self, other: Self) -> Self {
        match (&self, &other) {
            (Self::Allowed, _) | (Self::Privileged(_), Self::Denied(_)) => other,
            _ => self,
        }
    }

    /// The same verdict, with its reason converted.
    pub fn map<S>(self, convert: impl FnOnce(R) -> S) -> Verdict<S> {
        match self {
            Self::Allowed => Verdict::Allowed,
            Self::Privileged(reason) => Verdict::Privileged(convert(reason)),
            Self::Denied(reason) => Verdict::Denied(convert(reason)),
        }
    }
}

/// The verdict on needing all of them. It stops at the first denial.
impl<R> FromIterator<Verdict<R>> for Verdict<R> {
    fn from_iter<I: IntoIterator<Item = Self>>(verdicts: I) -> Self {
        let mut all = Self::Allowed;
        for verdict in verdicts {
            all = all.and(verdict);
            if !all.is_allowed() {
                break;
            }
        }
        all
    }
}

/// What may be done to memory, in ascending order. Memory cannot be mapped write-only.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Right {
    /// Nothing.
    None,
    /// Loads.
    Read,
    /// Loads and stores.
    ReadWrite,
}

impl Right {
    /// The most that can be mapped for one who may `read` and may `write`.
    pub fn new(read: bool, write: bool) -> Self {
        match (read, write) {
            (true, true) => Self::ReadWrite,
            (true, false) => Self::Read,
            (false, _) => Self::None,
        }
    }

    /// "none", "r" or "rw".
    pub fn as_str(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Read => "r",
            Self::ReadWrite => "rw",
        }
    }
}

impl fmt::Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}
