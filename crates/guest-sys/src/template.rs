//! What a template and the monitor say to each other.
//!
//! A domain with a checkpoint starts with this socket in place of a control socket. Frames are
//! encoded as in [`wire`](crate::wire), share its version, and may likewise only be appended to.

use std::os::fd::RawFd;

use serde::{Deserialize, Serialize};

/// The environment variable that says that the inherited socket is a template's.
pub const TEMPLATE_VAR: &str = "DIFC_TEMPLATE";

/// A template's frame.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "each variant's text covers its fields")]
pub enum FromTemplate {
    /// I am process `pid`, have this socket as descriptor `socket`, and want to take my checkpoint.
    /// Answered by [`ToTemplate::Refused`] or [`ToTemplate::Accepted`].
    Checkpoint {
        version: u32,
        pid: i32,
        socket: RawFd,
    },
    /// I can make my first copy. Answered by [`ToTemplate::Copy`].
    Ready,
    /// My copy has ended with this wait status. If that left me `clean`, I can make another.
    /// Answered by [`ToTemplate::Copy`], or by being killed.
    Ended { status: i32, clean: bool },
}

/// The monitor's frame.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "each variant's text covers its fields")]
pub enum ToTemplate {
    /// Copies of this process could not be kept apart, for this reason.
    Refused(String),
    /// Each copy has to open `files` afresh. Comes with the scratch folder, if there is one.
    Accepted { files: Vec<RawFd> },
    /// Make a copy. Comes with its control socket, on which its welcome is waiting, its standard
    /// error and output, and its standard input unless it keeps the template's.
    Copy,
    /// Kill the copy, if it still runs. This alone comes unasked, at most once for each copy.
    Kill,
}
