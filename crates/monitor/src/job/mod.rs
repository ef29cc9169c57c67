//! Runs an application as a shell runs a command: in the foreground, to its end, with one status.

mod signals;

use std::ffi::OsString;
use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use difc_policy::{Diagnostic, Policy};
use nix::sys::signal::Signal;

use self::signals::Forwarder;
use crate::error::Error;
use crate::plan::{Outlet, Plan};
use crate::supervise::{Event, Instance, Start, Supervisor};
use crate::sys::process;

/// A domain that has closed its output is usually about to exit, and its status is worth having.
const LAST_WORDS: Duration = Duration::from_millis(100);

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
    plans: &[Plan],
    main: Option<usize>,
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
    let descriptors = Vec::from_iter(kept.iter().map(|(number, fd)| (*number, fd.as_fd())));
    let start = Start {
        main,
        args: &options.args,
        descriptors: &descriptors,
        job: Some(signals.inherited),
    };
    let mut supervisor = Supervisor::start(plans, &start)?;
    signals.launched()?;
    supervisor.watch(signals.as_fd())?;

    let mut status = ExitStatus::default();
    while !supervisor.is_finished() {
        for event in supervisor.wait()? {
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
                Event::Exited(position, exit) => {
                    // Ctrl-C reaches the domain and us together, and either may be heard of first.
                    signals.forward(instances, main);
                    let (plan, is_main) = (&plans[position], main == Some(position));
                    let failed = has_failed(plan, exit) && !instances[position].was_told_to_end();
                    if failed && !signals.asked_to_end {
                        explain(plan, exit, is_main || plans.len() == 1)
                            .into_iter()
                            .for_each(&mut *report);
                    }
                    if is_main || (main.is_none() && failed && status.success()) {
                        status = exit;
                    }
                    if is_main {
                        wind_down(plans, position, instances);
                    }
                }
            }
        }
    }
    drop(supervisor);
    if status.signal() == Some(libc::SIGINT) {
        signals.follow_interrupt();
    }
    Ok(status)
}

/// Ends every domain but those that still have `main`'s output to work through.
fn wind_down(plans: &[Plan], main: usize, instances: &mut [Instance]) {
    let mut downstream = vec![false; plans.len()];
    let mut pending = vec![main];
    while let Some(position) = pending.pop() {
        if !std::mem::replace(&mut downstream[position], true) {
            pending.extend(plans[position].readers());
        }
    }
    for ((plan, instance), downstream) in plans.iter().zip(instances).zip(downstream) {
        if !downstream {
            instance.end(if plan.readers().next().is_some() {
                LAST_WORDS
            } else {
                Duration::ZERO
            });
        }
    }
}

/// A writer that dies because the next domain has stopped reading has not failed.
fn has_failed(plan: &Plan, exit: ExitStatus) -> bool {
    let cut_off =
        exit.signal() == Some(libc::SIGPIPE) && matches!(plan.outputs[0], Outlet::Domain(_));
    !exit.success() && !cut_off
}

/// What the run's status would not tell about a failure.
fn explain(plan: &Plan, exit: ExitStatus, gives_status: bool) -> Option<Diagnostic> {
    let how = match (exit.code(), exit.signal()) {
        (_, Some(libc::SIGPIPE | libc::SIGINT)) => return None,
        (Some(_), _) if gives_status && plan.discarded.is_empty() => return None,
        (Some(code), _) => format!("exited with status {code}"),
        (None, signal) => match Signal::try_from(signal?) {
            Ok(signal) => format!("was killed by {signal}"),
            Err(_) => format!("was killed by signal {}", signal?),
        },
    };
    let problem = Diagnostic::warning(format!("domain `{}` {how}", plan.name.value));
    Some(plan.discarded.iter().fold(problem, Diagnostic::note))
}
