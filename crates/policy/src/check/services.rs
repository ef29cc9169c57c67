//! Mistakes in `fds`, `limits`, `signals`, `ready` and `after`.

use std::collections::{HashMap, HashSet};

use super::Facts;
use crate::{
    DescriptorKind, Diagnostic, Diagnostics, Domain, Name, Output, Ready, Signal, Start,
    SyscallBase,
};

/// Above this, `select` and the usual limit on open files are in the way.
const LAST_DESCRIPTOR: u16 = 1023;

pub(super) fn check(facts: &Facts, found: &mut Diagnostics) {
    for domain in &facts.policy.domains {
        descriptors(domain, found);
        limits(domain, found);
        let signals = domain.signals.iter().flatten();
        for signal in signals.filter(|signal| ***signal == Signal::Kill) {
            let error = Diagnostic::error("KILL cannot be caught, so it cannot be passed on");
            found.push(error.at(signal.span, ""));
        }
        found.extend(readiness(domain));
        idle_keys(&facts.policy, domain, found);
        let after = domain.after.iter();
        found.extend(after.filter_map(|name| dependency(facts, domain, name)));
    }
    let policy = &facts.policy;
    if *policy.pipefail && (policy.main.is_none() || policy.host.is_some()) {
        let error = Diagnostic::error("`pipefail` needs a `main`, and a run with no host")
            .at(policy.pipefail.span, "");
        found.push(error.help("with no `main`, a run already fails with any of its domains"));
    }
    output_files(facts, found);
    found.extend(cycle(facts));
}

/// Keys that would have no effect.
fn idle_keys(policy: &crate::Policy, domain: &Domain, found: &mut Diagnostics) {
    let (restarts, is_launched) = (
        *domain.restart != crate::Restart::Never,
        *domain.start == Start::Launch && policy.host.is_none(),
    );
    let always = (*domain.restart == crate::Restart::Always).then_some(domain.restart.span);
    let table = [
        (
            domain.restart_delay.map(|it| it.span),
            restarts,
            "`restart_delay` needs `restart`",
        ),
        (
            domain.max_restarts.map(|it| it.span),
            restarts,
            "`max_restarts` needs `restart`",
        ),
        (
            domain.ready_timeout.map(|it| it.span),
            *domain.ready != Ready::Started,
            "`ready_timeout` needs `ready`",
        ),
        (
            always,
            *domain.ready != Ready::Exit,
            "a domain that always restarts is never ready by its exit",
        ),
        (
            domain.essential.then_some(domain.essential.span),
            is_launched,
            "`essential` is for a domain that `difc run` starts",
        ),
    ];
    for (span, _, message) in table.into_iter().filter(|(_, has_effect, _)| !has_effect) {
        found.extend(span.map(|span| Diagnostic::error(message).at(span, "")));
    }
}

fn descriptors(domain: &Domain, found: &mut Diagnostics) {
    let mut seen = HashSet::new();
    for fd in &domain.fds {
        let number = *fd.number;
        if !(3..=LAST_DESCRIPTOR).contains(&number) {
            let error = format!("`{number}` is not a descriptor from 3 to {LAST_DESCRIPTOR}");
            let help = "the first three are `stdin`, `stdout` and `stderr`";
            found.push(Diagnostic::error(error).at(fd.number.span, "").help(help));
        } else if !seen.insert(number) {
            let error = Diagnostic::error(format!("descriptor {number} is given twice"));
            found.push(error.at(fd.number.span, ""));
        }
        let problem = match &*fd.kind {
            DescriptorKind::Systemd(name) if name.is_empty() || name.contains([':', '\0']) => {
                Diagnostic::error(format!("`{name}` cannot name a socket"))
                    .help("use the socket unit's `FileDescriptorName`")
            }
            DescriptorKind::Output(output) if **output == Output::Terminal => {
                Diagnostic::error("only `stdout` and `stderr` can lead to the terminal")
            }
            _ => continue,
        };
        found.push(problem.at(fd.kind.span, ""));
    }
    let is_socket = |kind: &DescriptorKind| matches!(kind, DescriptorKind::Systemd(_));
    let sockets = Vec::from_iter(domain.fds.iter().filter(|fd| is_socket(&fd.kind)));
    let astray = sockets
        .iter()
        .find(|fd| usize::from(*fd.number) >= 3 + sockets.len());
    if let Some(fd) = astray {
        let warning = Diagnostic::warning("LISTEN_FDS will not count this socket")
            .help("number the sockets from 3 without a gap, as systemd does");
        found.push(warning.at(fd.number.span, ""));
    }
}

fn limits(domain: &Domain, found: &mut Diagnostics) {
    for (key, amount) in domain.limits.amounts() {
        if let Some(zero) = amount.filter(|amount| **amount == 0) {
            let error = Diagnostic::error(format!("the `{key}` limit cannot be zero"));
            found.push(error.at(zero.span, "").help("leave it out for no limit"));
        }
    }
}

fn readiness(domain: &Domain) -> Option<Diagnostic> {
    let name = &domain.name.value;
    let problem = match *domain.ready {
        Ready::Listen if domain.listen.is_empty() => {
            Diagnostic::error(format!("`{name}` would never be ready: it has no `listen`"))
                .help("grant it a port; a socket from systemd is ready from the start")
        }
        Ready::Notify if *domain.syscalls.base == SyscallBase::Compute => {
            Diagnostic::error(format!("`{name}` would never be ready: it cannot notify"))
                .help("a `compute` domain opens no sockets")
        }
        Ready::Started => return None,
        _ if *domain.start == Start::Launch => return None,
        _ => Diagnostic::error(format!("`{name}` starts on demand, so it has no `ready`")),
    };
    Some(problem.at(domain.ready.span, ""))
}

fn dependency(facts: &Facts, domain: &Domain, name: &Name) -> Option<Diagnostic> {
    let other = &facts.policy.domains[facts.names.domains.get(name)?];
    let (this, that) = (&domain.name.value, &name.value);
    let on_demand = [domain, other]
        .into_iter()
        .find(|it| *it.start != Start::Launch);
    let pipes_here = |output: &Output| matches!(output, Output::Domain(to) if to == this);
    let problem = if let Some(on_demand) = on_demand {
        Diagnostic::error("`after` orders only domains that start at launch")
            .at(name.span, "")
            .at(on_demand.start.span, "this one starts on demand")
    } else if *other.ready != Ready::Exit {
        return None;
    } else if facts.policy.main.as_ref() == Some(name) {
        Diagnostic::error(format!("`{this}` would never start"))
            .at(name.span, "the exit of `main` ends the run")
            .help("make the last step `main`")
    } else {
        let pipe = other.outputs().find(|output| pipes_here(output))?;
        Diagnostic::warning(format!(
            "`{that}` will hang if it fills its pipe to `{this}`"
        ))
        .at(pipe.span, "")
        .at(name.span, "which starts only when it has exited")
        .help("pass the data in a file, or remove `after`")
    };
    Some(problem)
}

/// A stream that replaces a file would empty the log that another appends to.
fn output_files(facts: &Facts, found: &mut Diagnostics) {
    let mut first = HashMap::new();
    for output in facts.policy.domains.iter().flat_map(Domain::outputs) {
        let Output::File(file) = &output.value else {
            continue;
        };
        let other = *first.entry(facts.real(&file.path)).or_insert(file);
        if other.append != file.append {
            let error = format!("`{}` is both appended to and replaced", file.path.display());
            let error = Diagnostic::error(error).at(file.path.span, "");
            found.push(
                error
                    .at(other.path.span, "")
                    .help("give both the same `append`"),
            );
        }
    }
}

/// One cycle of `after`, if there is any.
fn cycle(facts: &Facts) -> Option<Diagnostic> {
    let domains = &facts.policy.domains;
    let after = |domain: usize| {
        let names = domains[domain].after.iter();
        names.filter_map(|name| Some((facts.names.domains.get(name)?, name)))
    };
    // Starts whatever can start. Each domain that is left waits for another that is left.
    let mut awaited = Vec::from_iter((0..domains.len()).map(|it| after(it).count()));
    let mut followers = vec![Vec::new(); domains.len()];
    for domain in 0..domains.len() {
        after(domain).for_each(|(other, _)| followers[other].push(domain));
    }
    let mut startable = Vec::from_iter((0..domains.len()).filter(|it| awaited[*it] == 0));
    while let Some(domain) = startable.pop() {
        for &follower in &followers[domain] {
            awaited[follower] -= 1;
            startable.extend((awaited[follower] == 0).then_some(follower));
        }
    }
    let mut at = awaited.iter().position(|count| *count > 0)?;
    let mut path: Vec<(usize, &Name)> = Vec::new();
    let start = loop {
        if let Some(start) = path.iter().position(|(domain, _)| *domain == at) {
            break start;
        }
        let (next, name) = after(at).find(|(other, _)| awaited[*other] > 0)?;
        path.push((at, name));
        at = next;
    };
    let steps = path[start..]
        .iter()
        .map(|(_, name)| format!(" after `{}`", name.value));
    let route = format!("`{}`{}", facts.domain_name(at), String::from_iter(steps));
    let error = Diagnostic::error(format!("`after` forms a cycle: {route}"))
        .help("none of these could start; remove one of the steps");
    Some(
        path[start..]
            .iter()
            .take(8)
            .fold(error, |error, (_, name)| error.at(name.span, "")),
    )
}
