//! Runs an application as a shell runs a command: in the foreground, to its end, with one status.

mod observer;
mod routing;
mod signals;
mod systemd;

use std::ffi::OsString;
use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;

use difc_policy::{Diagnostic, Policy};
use nix::sys::signal::Signal;

pub(crate) use self::observer::{Observer, Report, run_observed};
use self::signals::Forwarder;
use self::systemd::Phase;
use crate::error::Error;
use crate::plan::{Blueprint, Plan};
use crate::supervise::{Event, Exit, Instance, Start, Supervisor};
use crate::sys::process;

/// What [`Application::run`](crate::Application::run) gives the `main` domain.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct RunOptions {
    /// Arguments to follow those in its `exec`.
    pub args: Vec<OsString>,
    /// Descriptors above 2 that this process inherited, to pass on under the same numbers. They
    /// are outside the flow analysis, so the policy must consist of its `main` alone.
    pub keep_fds: Vec<RawFd>,
    /// Whether to report each file, address and system call that a domain is denied.
    pub trace: bool,
    /// A file to which launches, exits, decisions and resource use are appended, as JSON Lines. It
    /// is refused if a domain could write it.
    pub audit: Option<std::path::PathBuf>,
}

impl RunOptions {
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

pub(crate) fn run(
    blueprint: Blueprint,
    options: &RunOptions,
    observers: &mut [&mut dyn Observer],
    report: &mut dyn FnMut(Diagnostic),
) -> Result<ExitStatus, Error> {
    let kept = options
        .keep_fds
        .iter()
        .filter(|&&fd| !(0..=2).contains(&fd))
        .map(|&fd| {
            let copy = process::inherited_descriptor(fd);
            copy.map(|copy| (fd, copy))
                .map_err(|errno| Error::cannot(format!("keep descriptor {fd}"), errno))
        });
    let kept: Vec<(RawFd, OwnedFd)> = kept.collect::<Result<_, _>>()?;

    let mut signals = Forwarder::new()?;
    let blueprint = Arc::new(blueprint);
    let (plans, main) = (&blueprint.plans, blueprint.main);
    let start = Start {
        args: options.args.clone(),
        descriptors: kept,
        job: Some(signals.inherited),
    };
    let mut supervisor = Supervisor::start(Arc::clone(&blueprint), start)?;
    signals.launched()?;
    // Or a program that closes a stream would not be seen to. Standard error is still ours to use.
    for &fd in [0, 1]
        .iter()
        .chain(options.keep_fds.iter().filter(|&&fd| fd > 2))
        .chain(supervisor.passed_on())
    {
        process::release_descriptor(fd)
            .map_err(|errno| Error::cannot(format!("close descriptor {fd}"), errno))?;
    }
    supervisor.watch(signals.as_fd())?;

    let (mut status, mut phase) = (ExitStatus::default(), Phase::default());
    while !supervisor.is_finished() {
        if supervisor.is_ready() {
            phase.reach(Phase::Ready).into_iter().for_each(&mut *report);
        }
        for event in supervisor.wait(None)? {
            for observer in observers.iter_mut() {
                observer.see(&event, plans, report)?;
            }
            let instances = supervisor.instances();
            match event {
                Event::Failed(error) => return Err(error),
                Event::Stopped(signal) => {
                    signals.forward(&supervisor, &blueprint);
                    signals.follow_stop(signal, instances, plans);
                }
                Event::Readable => {
                    let was_over = !instances.iter().any(Instance::is_running);
                    signals.ended_by.take_if(|_| was_over);
                    signals.forward(&supervisor, &blueprint);
                    if was_over && signals.ended_by.is_some() {
                        // Only a reader that does not read is left to wait for.
                        supervisor.abandon_output();
                    }
                }
                // How a child ends is for its parent to judge.
                Event::Exited(who, _) | Event::Retired(who, _)
                    if plans[who.domain].is_on_demand() => {}
                Event::Exited(who, exit) => {
                    // Ctrl-C reaches the domain and us together, and either may be heard of first.
                    signals.forward(&supervisor, &blueprint);
                    let plan = &plans[who.domain];
                    let gives_status =
                        (main == Some(who.domain) || plans.len() == 1) && !plan.restart;
                    if exit.failed && signals.ended_by.is_none() {
                        explain(plan, exit, gives_status)
                            .into_iter()
                            .for_each(&mut *report);
                    }
                }
                Event::Retired(who, exit) => {
                    if status.success() && main.map_or(exit.failed, |main| main == who.domain) {
                        status = exit.status;
                    }
                    if main == Some(who.domain) && plans[who.domain].instances == 1 {
                        phase
                            .reach(Phase::Stopping)
                            .into_iter()
                            .for_each(&mut *report);
                    }
                }
                Event::Stranded(who, exit, domain) => {
                    let (this, that) = (&plans[domain].name.value, &plans[who.domain].name.value);
                    if signals.ended_by.is_none() {
                        report(Diagnostic::error(format!(
                            "domain `{this}` was not started: `{that}` ended before it was ready"
                        )));
                    }
                    if status.success() && main.is_none_or(|main| main == domain) {
                        status = if exit.status.success() {
                            ExitStatus::from_raw(1 << 8)
                        } else {
                            exit.status
                        };
                    }
                }
                Event::Reached(who, limit) => {
                    let name = &plans[who.domain].name.value;
                    report(Diagnostic::warning(format!(
                        "domain `{name}` reached its `{limit}` limit"
                    )));
                }
                Event::Violation(who, violation) => {
                    let name = &plans[who.domain].name.value;
                    report(Diagnostic::warning(format!("domain `{name}` {violation}")));
                }
                Event::NotReplaced(_, error) => {
                    error.diagnostics().iter().cloned().for_each(&mut *report)
                }
                Event::Started(_)
                | Event::Gone(_)
                | Event::Decided(..)
                | Event::Used(..)
                | Event::Ready(_)
                | Event::Serving(_)
                | Event::Authentication(..) => {}
            }
            if let Some(signal) = signals.ended_by {
                phase
                    .reach(Phase::Stopping)
                    .into_iter()
                    .for_each(&mut *report);
                let mut deciding =
                    (0..plans.len()).filter(|it| main.is_none_or(|main| main == *it));
                if status.success() && deciding.any(|domain| supervisor.is_waiting(domain)) {
                    status = ExitStatus::from_raw(signal);
                }
                let to_stop = std::mem::take(&mut signals.to_stop);
                supervisor.end_domains(|domain| to_stop.contains(&domain));
                supervisor.stop_renewing(|_| true);
            }
        }
    }
    supervisor.finish()?;
    drop(supervisor);
    for observer in observers {
        observer.end(status, report)?;
    }
    if status.signal() == Some(libc::SIGINT) {
        signals.follow_interrupt();
    }
    Ok(status)
}

/// What the run's status would not tell about a failure.
fn explain(plan: &Plan, exit: Exit, gives_status: bool) -> Option<Diagnostic> {
    let name = &plan.name.value;
    if let Some(offence) = exit.offence {
        return Some(Diagnostic::warning(format!(
            "domain `{name}` was ended: it {offence}"
        )));
    }
    // The kernel refuses a descriptor without telling us, and a process can be gone before we look.
    let files = plan
        .service
        .limits
        .files
        .map(|most| format!("its `files` limit is {}, which may be the cause", *most));
    let notes = Vec::from_iter(plan.discarded.iter().chain(&files));
    let how = match (exit.status.code(), exit.status.signal()) {
        (_, Some(libc::SIGPIPE | libc::SIGINT)) => return None,
        (Some(_), _) if gives_status && notes.is_empty() => return None,
        (Some(code), _) => format!("exited with status {code}"),
        (None, signal) => match Signal::try_from(signal?) {
            Ok(signal) => format!("was killed by {signal}"),
            Err(_) => format!("was killed by signal {}", signal?),
        },
    };
    let problem = Diagnostic::warning(format!("domain `{name}` {how}"));
    Some(notes.into_iter().fold(problem, Diagnostic::note))
}
