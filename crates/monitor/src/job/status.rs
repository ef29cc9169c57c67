//! The status of a run, and what that status would not tell.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use difc_policy::{Diagnostic, Limits};
use nix::sys::signal::Signal;

use crate::plan::{Blueprint, Plan};
use crate::supervise::{Event, Exit, reachable};

/// The status that `event` gives a run which has not failed so far.
pub(super) fn after(event: &Event, blueprint: &Blueprint) -> Option<ExitStatus> {
    let main = blueprint.main;
    match *event {
        // How a child ends is for its parent to judge.
        Event::Retired(who, _) if blueprint.plans[who.domain].is_on_demand() => None,
        Event::Retired(who, exit) => main
            .map_or(exit.failed, |main| main == who.domain)
            .then_some(exit.status),
        Event::OutputCut(who) if !blueprint.plans[who.domain].is_on_demand() => main
            .is_none_or(|main| main == who.domain)
            .then(|| ExitStatus::from_raw(libc::SIGKILL)),
        Event::Stranded(_, exit, domain) if main.is_none_or(|main| main == domain) => {
            Some(if exit.status.success() {
                ExitStatus::from_raw(1 << 8)
            } else {
                exit.status
            })
        }
        _ => None,
    }
}

/// What the user is told of `event`. Once the run `is_ending`, failures are to be expected.
pub(super) fn remarks(event: &Event, blueprint: &Blueprint, is_ending: bool) -> Vec<Diagnostic> {
    let (plans, main) = (&blueprint.plans, blueprint.main);
    let name = |domain: usize| &plans[domain].name.value;
    let remark = match event {
        Event::Exited(who, exit) if exit.offence == Some(crate::Offence::OutlivedGrace) => {
            let help = "what it had yet to write is lost; if it needs longer, raise `stop.grace`";
            explain(&plans[who.domain], *exit, false).map(|warning| warning.help(help))
        }
        Event::Exited(who, exit) if exit.failed && !is_ending => {
            let plan = &plans[who.domain];
            let gives_status = (main == Some(who.domain) || plans.len() == 1) && !plan.restart;
            explain(plan, *exit, gives_status).filter(|_| !plan.is_on_demand())
        }
        Event::Stranded(who, _, domain) if !is_ending => Some(Diagnostic::error(format!(
            "domain `{}` was not started: `{}` ended before it was ready",
            name(*domain),
            name(who.domain)
        ))),
        Event::LeftBehind(who) if !is_ending => {
            let message = format!(
                "domain `{}` left processes running, which were killed",
                name(who.domain)
            );
            Some(Diagnostic::warning(message).help("have its first process wait for them"))
        }
        Event::Reached(who, limit) => Some(Diagnostic::warning(format!(
            "domain `{}` reached its `{limit}` limit",
            name(who.domain)
        ))),
        Event::OutputCut(who) => Some(Diagnostic::warning(format!(
            "an output of domain `{}` was cut off at its `file_size` limit",
            name(who.domain)
        ))),
        Event::Violation(who, violation) => Some(Diagnostic::warning(format!(
            "domain `{}` {violation}",
            name(who.domain)
        ))),
        Event::Outdated(who, warning) if !is_ending => Some(Diagnostic::warning(format!("domain `{}` {warning}", name(who.domain))).help("a new instance gets a replaced file if difc can verify that, and a grant on its folder covers it at once")),
Event::NotReplaced(_, error) => return error.diagnostics().iter().cloned().collect(),
        _ => None,
    };
    Vec::from_iter(remark)
}

/// What the run's status would not tell about a failure.
fn explain(plan: &Plan, exit: Exit, gives_status: bool) -> Option<Diagnostic> {
    let name = &plan.name.value;
    if let Some(offence) = exit.offence {
        return Some(Diagnostic::warning(format!(
            "domain `{name}` was ended: it {offence}"
        )));
    }
    // The kernel refuses these without telling us, and a process can be gone before we look.
    let Limits {
        files,
        processes,
        file_size,
        disk,
        ..
    } = plan.service.limits;
    let in_view = plan.domain().view.is_some();
    let silent = [
        ("files", files.map(|most| most.to_string())),
        (
            "processes",
            processes
                .filter(|most| in_view && **most > 1)
                .map(|most| most.to_string()),
        ),
        (
            "file_size",
            file_size.map(|most| format!("{} bytes", *most)),
        ),
        (
            "disk",
            disk.filter(|_| in_view)
                .map(|most| format!("{} bytes", *most)),
        ),
    ];
    let causes = silent.into_iter().filter_map(|(key, most)| {
        Some(format!(
            "its `{key}` limit is {}, which may be the cause",
            most?
        ))
    });
    let notes = Vec::from_iter(plan.discarded.iter().cloned().chain(causes));
    if matches!(exit.status.signal(), Some(libc::SIGPIPE | libc::SIGINT))
        || exit.status.code().is_some() && gives_status && notes.is_empty()
    {
        return None;
    }
    let problem = Diagnostic::warning(format!("domain `{name}` {}", summary(exit)));
    Some(notes.into_iter().fold(problem, Diagnostic::note))
}

/// How an instance ended, to follow its name.
pub(super) fn summary(exit: Exit) -> String {
    let signal = exit.status.signal().unwrap_or_default();
    match (exit.offence, exit.status.code(), Signal::try_from(signal)) {
        (Some(offence), ..) => offence.to_string(),
        (_, Some(code), _) => format!("exited with status {code}"),
        (_, _, Ok(signal)) => format!("was killed by {signal}"),
        _ => format!("was killed by signal {signal}"),
    }
}

/// Under `pipefail`, the status of a stage that has failed, and that pipes lead to or from `main`.
pub(super) fn of_a_stage(event: &Event, blueprint: &Blueprint) -> Option<ExitStatus> {
    let (Event::Retired(who, exit), Some(main), true) = (event, blueprint.main, blueprint.pipefail)
    else {
        return None;
    };
    let leads = |from: usize, to: usize| {
        reachable(blueprint.plans.len(), [from], |domain| {
            blueprint.plans[domain].readers()
        })[to]
    };
    (exit.failed && (leads(who.domain, main) || leads(main, who.domain))).then_some(exit.status)
}
