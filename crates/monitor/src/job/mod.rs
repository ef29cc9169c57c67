//! Runs an application as a shell runs a command: in the foreground, to its end, with one status.

mod course;

mod foreground;
mod operator;
mod routing;
mod signals;
mod status;
mod systemd;

use std::ffi::OsString;
use std::os::fd::RawFd;
use std::process::ExitStatus;
use std::thread;

use difc_policy::{Analysis, Diagnostic, Policy};
use difc_sandbox::observe::Watch;

use self::course::Job;
use crate::audit::Audit;
use crate::denials::Denials;
use crate::error::Error;
use crate::observer::{MessageSink, Observer};
use crate::plan::Blueprint;
use crate::spool::Spool;
use crate::usage::UsageFile;

/// What [`Application::run`](crate::Application::run) gives the `main` domain.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct RunOptions {
    /// Arguments to follow those in its `exec`.
    pub args: Vec<OsString>,
    /// Descriptors above 2 that this process inherited, to pass on under the same numbers. They
    /// count as the terminal, and the policy must consist of its `main` alone.
    pub keep_fds: Vec<RawFd>,
    /// Whether to report each file, address and system call that a domain is denied.
    pub trace: bool,
    /// A file to which launches, exits, decisions and resource use are appended, as JSON Lines. It
    /// is refused if a domain could write it.
    pub audit: Option<std::path::PathBuf>,
    /// A file that is replaced by each instance's status, times, peak memory and the limit that ended it, as
    /// JSON. It is refused if a domain could write it.
    pub usage: Option<std::path::PathBuf>,
    /// Whether to start nothing if there is a warning about the policy.
    pub deny_warnings: bool,
    /// A name by which this user can look at the run and control it, as with `difc ps`.
    pub name: Option<String>,
    /// Whether a run that Ctrl-C ends returns its status, so that its caller can clear up first.
    #[doc(hidden)]
    pub returns_when_interrupted: bool,
}

impl RunOptions {
    pub(crate) fn kept(&self) -> impl Iterator<Item = RawFd> {
        self.keep_fds
            .iter()
            .copied()
            .filter(|fd| !(0..=2).contains(fd))
    }

    pub(crate) fn suit(&self, policy: &Policy) -> Result<(), Diagnostic> {
        let is_plain =
            matches!(&policy.domains[..], [only] if *policy == Policy::single(only.clone()));
        if !self.args.is_empty() && policy.main.is_none() {
            Err(Diagnostic::error("this policy has no `main` to take arguments")
                .help("name the domain that gets them, as in `main = \"NAME\"`, before the first table"))
        } else if !self.keep_fds.is_empty() && !is_plain {
            Err(Diagnostic::error(
                "descriptors can be kept only for a policy of nothing but its `main`",
            ))
        } else {
            Ok(())
        }
    }
}

/// Runs a job with the observers that its options ask for. `describe` adds to the log's first record.
pub(crate) fn run_observed(
    mut blueprint: Blueprint,
    analysis: &Analysis,
    describe: &dyn Fn(&mut serde_json::Value),
    options: &RunOptions,
    report: MessageSink<'_>,
) -> Result<ExitStatus, Error> {
    let begin = |path| Audit::begin(path, analysis, describe, options.trace);
    let mut audit = options.audit.as_deref().map(begin).transpose()?;
    let mut usage = options
        .usage
        .as_deref()
        .map(|path| UsageFile::open(path, analysis))
        .transpose()?;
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
    observers.extend(usage.as_mut().map(|usage| usage as &mut dyn Observer));
    if options.trace {
        observe(Watch::Denials);
        observers.push(&mut denials);
    }
    run(blueprint, options, &mut observers, report)
}

/// Supervises on this thread until there is something to say, which in most runs there never is.
/// From then on another thread supervises, since `report` may wait for an output that has stalled.
pub(crate) fn run(
    blueprint: Blueprint,
    options: &RunOptions,
    observers: &mut [&mut dyn Observer],
    report: MessageSink<'_>,
) -> Result<ExitStatus, Error> {
    let messages = Spool::default();
    let mut job = Job::start(blueprint, options, observers, &messages)?;
    let mut deliver = |message: Result<Diagnostic, usize>| {
        report(message.unwrap_or_else(|lost| {
            Diagnostic::warning(format!("{lost} messages were lost while nobody read them"))
        }));
    };
    let mut is_over = false;
    while !is_over {
        is_over = !job.advance();
        if messages.is_empty() {
            continue;
        }
        let (job, messages) = (&mut job, &messages);
        is_over = thread::scope(|scope| {
            let finish = || {
                let _closing = messages.closing();
                while job.advance() {}
            };
            let started = thread::Builder::new().spawn_scoped(scope, finish);
            started.map(|_| messages.drain(&mut deliver)).is_ok()
        });
        // With no thread to be had, the messages wait until nothing is left to enforce.
        if !is_over && job.has_ended() {
            messages.close();
            messages.drain(&mut deliver);
        }
    }
    job.outcome()
}
