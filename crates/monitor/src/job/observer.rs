//! What follows a job's events besides the job itself: the trace, the audit log, and `learn`.

use std::os::fd::BorrowedFd;
use std::process::ExitStatus;
use std::time::Duration;

use difc_policy::{Analysis, Diagnostic};

use super::RunOptions;
use crate::audit::Audit;
use crate::denials::Denials;
use crate::error::Error;
use crate::plan::{Blueprint, Plan};
use crate::supervise::Event;
use difc_sandbox::observe::Watch;

/// Tells the user something.
pub(crate) type Report<'a> = &'a mut dyn FnMut(Diagnostic);

/// An error from any method ends the run. Only `flush` may wait.
pub(crate) trait Observer: Send {
    fn see(&mut self, event: &Event, plans: &[Plan], report: Report<'_>) -> Result<(), Error>;

    /// Every process is gone. The launcher may die of Ctrl-C right after this.
    fn end(&mut self, status: ExitStatus, report: Report<'_>) -> Result<(), Error>;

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

/// Runs a job with the observers that its options ask for. `describe` adds to the log's first record.
pub(crate) fn run_observed(
    mut blueprint: Blueprint,
    analysis: &Analysis,
    describe: &dyn Fn(&mut serde_json::Value),
    options: &RunOptions,
    report: Report<'_>,
) -> Result<ExitStatus, Error> {
    let begin = |path| Audit::begin(path, analysis, describe, options.trace);
    let mut audit = options.audit.as_deref().map(begin).transpose()?;
    let (mut denials, mut observers) = (Denials::default(), Vec::<&mut dyn Observer>::new());
    let mut observe = |watch| {
        blueprint
            .plans
            .iter_mut()
            .for_each(|plan| plan.sandbox.observe(watch))
    };
    if let Some(audit) = &mut audit {
        observe(Watch::Network);
        observers.push(audit);
    }
    if options.trace {
        observe(Watch::Denials);
        observers.push(&mut denials);
    }
    super::run(blueprint, options, &mut observers, report)
}
