//! What follows a job's events besides the job itself: the trace, the audit log, and `learn`.

use std::os::fd::BorrowedFd;
use std::process::ExitStatus;
use std::time::Duration;

use difc_policy::Diagnostic;

use crate::error::Error;
use crate::plan::Plan;
use crate::supervise::Event;

/// Tells the user something.
pub(crate) type MessageSink<'a> = &'a mut dyn FnMut(Diagnostic);

/// An error from any method ends the run. Only `flush` may wait.
pub(crate) trait Observer: Send {
    fn see(&mut self, event: &Event, plans: &[Plan], report: MessageSink<'_>) -> Result<(), Error>;

    /// Every process is gone. The launcher may die of Ctrl-C right after this.
    fn end(&mut self, status: ExitStatus, report: MessageSink<'_>) -> Result<(), Error>;

    /// In place of `end`: difc has failed at part of its work.
    fn fail(&mut self, _: &Error) {}

    /// When this is readable, the observer sees [`Event::Readable`].
    fn bell(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    /// Waits until all that it has to write is written, at most for `timeout`. True if it is.
    fn flush(&self, _timeout: Duration) -> Result<bool, Error> {
        Ok(true)
    }
}
