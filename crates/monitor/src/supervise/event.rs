//! What the supervisor tells its owner.

use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use difc_broker::{Authentication, Ending, Fault, Violation};
use difc_guest_sys::wire;

use super::lines::Line;
use crate::decision::{Decision, Who};
use crate::error::Error;
use crate::service::Limit;

/// Why the monitor ended an instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Offence {
    /// It did not answer a call, or finish a command, in time.
    MissedDeadline,
    /// It sent the monitor something that the guest library never would.
    MalformedRequest,
    /// It went past one of its `limits`.
    Exceeded(Limit),
    /// It was told to stop, and still ran when its `stop.grace` was over.
    OutlivedGrace,
    /// It was not ready within its `ready_timeout`.
    NotReady,
}

impl fmt::Display for Offence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Exceeded(limit) => return write!(f, "exceeded its `{limit}` limit"),
            Self::MissedDeadline => "missed a deadline",
            Self::NotReady => "was not ready within its `ready_timeout`",
            Self::OutlivedGrace => "did not stop within its grace",
            Self::MalformedRequest => "sent the monitor a malformed request",
        })
    }
}

impl Offence {
    pub(super) fn of(fault: Fault) -> Self {
        match fault {
            Fault::MissedDeadline => Self::MissedDeadline,
            Fault::MalformedRequest => Self::MalformedRequest,
        }
    }
}

/// How an instance's first process ended.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Exit {
    pub status: ExitStatus,
    /// How long it had run.
    pub age: Duration,
    /// Whether that was neither a success nor what it was told to do.
    pub failed: bool,
    /// Whether it ended only to make way for a clean one.
    pub restored: bool,
    /// Why the monitor ended it, if it did.
    pub offence: Option<Offence>,
}

impl Exit {
    /// As its callers are told.
    pub(super) fn cause(self, who: Who) -> wire::Ending {
        let mut cause = wire::Ending::default();
        (cause.instance, cause.code, cause.signal) =
            (who.instance.0, self.status.code(), self.status.signal());
        cause.reason = self
            .offence
            .map(|offence| offence.to_string())
            .or(self.restored.then(|| "made way for a clean one".into()));
        if let Some(Offence::Exceeded(limit)) = self.offence {
            cause.limit = Some(limit.to_string());
        }
        cause
    }

    /// As the guest that spawned the instance is told.
    pub(super) fn ending(self) -> Ending {
        match self.offence {
            Some(Offence::MissedDeadline) => Ending::Exceeded("ran out of time".into()),
            Some(offence @ Offence::Exceeded(_)) => Ending::Exceeded(offence.to_string()),
            _ => Ending::Status(self.status),
        }
    }
}

/// What all the processes of an instance have used.
#[derive(Debug)]
pub(crate) struct Usage {
    /// Of those that were waited for.
    pub kernel: libc::rusage,
    pub cpu: Duration,
    /// `None` if it ended small, and before the meter had read it.
    pub peak_bytes: Option<u64>,
}

/// Something that the supervisor's owner may want to act on.
#[derive(Debug)]
pub(crate) enum Event {
    Started(Who),
    /// It has done what its `ready` says, which is more than starting.
    Ready(Who),
    /// It ended so before it was ready, and the domain at this position will never start.
    Stranded(Who, Exit, usize),
    /// It has run into a limit that does not end it.
    Reached(Who, Limit),
    Serving(Who),
    Printed(Who, Line),
    Violation(Who, Violation),
    Authentication(Who, Authentication),
    Decided(Who, Decision),
    /// All its processes are gone, and have used this. Only a run that is watched is told.
    Used(Who, Box<Usage>),
    /// An output file has lost what went past its `file_size`. This can come after its exit.
    OutputCut(Who),
    /// A domain's first process was stopped by this signal.
    Stopped(i32),
    Exited(Who, Exit),
    /// After that exit, which was its own doing, processes of the instance had to be killed.
    LeftBehind(Who),
    /// After that exit, all of the instance's processes have ended.
    Gone(Who),
    /// After that exit, the instance will not be replaced.
    Retired(Who, Exit),
    /// The instance's replacement could not be started, and will be tried again.
    NotReplaced(Who, Error),
    /// It lacks a file that has been replaced. The text follows its name.
    Outdated(Who, String),
    /// It is about to start under the `Spec` with this hash, which is not the launch's, and with this program.
    Reverified(Who, Arc<str>, PathBuf),
    /// Part of difc's own work failed, so the run cannot be trusted to have done its job.
    Failed(Error),
    /// The descriptor given to `Supervisor::watch` can be read.
    Readable,
}
