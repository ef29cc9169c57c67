//! Runs an application as a shell runs a command: in the foreground, to its end, with one status.

mod signals;

use std::ffi::OsString;
use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;

use difc_policy::{Diagnostic, Policy};
use nix::sys::signal::Signal;

use self::signals::Forwarder;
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
    {
        process::release_descriptor(fd)
            .map_err(|errno| Error::cannot(format!("close descriptor {fd}"), errno))?;
    }
    supervisor.watch(signals.as_fd())?;

    let mut status = ExitStatus::default();
    while !supervisor.is_finished() {
        for event in supervisor.wait(None)? {
            let instances = supervisor.instances();
            match event {
                Event::Failed(error) => return Err(error),
                Event::Stopped(signal) => signals.follow_stop(signal, instances),
                Event::Readable => {
                    let was_over = !instances.iter().any(Instance::is_running);
                    signals.asked_to_end &= !was_over;
                    signals.forward(instances, main);
                    if was_over && signals.asked_to_end {
                        // Only a reader that does not read is left to wait for.
                        supervisor.abandon_output();
                    }
                }
                Event::Exited(who, exit) => {
                    // Ctrl-C reaches the domain and us together, and either may be heard of first.
                    signals.forward(instances, main);
                    let plan = &plans[who.domain];
                    let gives_status =
                        (main == Some(who.domain) || plans.len() == 1) && !plan.restart;
                    if exit.failed && !signals.asked_to_end {
                        explain(plan, exit, gives_status)
                            .into_iter()
                            .for_each(&mut *report);
                    }
                }
                Event::Retired(who, exit) => {
                    if status.success() && main.map_or(exit.failed, |main| main == who.domain) {
                        status = exit.status;
                    }
                }
                Event::Violation(who, violation) => {
                    let name = &plans[who.domain].name.value;
                    report(Diagnostic::warning(format!("domain `{name}` {violation}")));
                }
                Event::NotReplaced(_, error) => {
                    error.diagnostics().iter().cloned().for_each(&mut *report)
                }
                Event::Started(_) | Event::Serving(_) | Event::Authentication(..) => {}
            }
            if signals.asked_to_end {
                supervisor.stop_renewing(|_| true);
            }
        }
    }
    supervisor.finish()?;
    drop(supervisor);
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
    let how = match (exit.status.code(), exit.status.signal()) {
        (_, Some(libc::SIGPIPE | libc::SIGINT)) => return None,
        (Some(_), _) if gives_status && plan.discarded.is_empty() => return None,
        (Some(code), _) => format!("exited with status {code}"),
        (None, signal) => match Signal::try_from(signal?) {
            Ok(signal) => format!("was killed by {signal}"),
            Err(_) => format!("was killed by signal {}", signal?),
        },
    };
    let problem = Diagnostic::warning(format!("domain `{name}` {how}"));
    Some(plan.discarded.iter().fold(problem, Diagnostic::note))
}
