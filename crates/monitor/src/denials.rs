//! Denials for people: each once, as it happens, with the rest gathered at the end.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::process::ExitStatus;

use difc_core::spec::Domain;
use difc_policy::Diagnostic;

use crate::decision::{Act, Decision, Seen, grant_line};
use crate::error::Error;
use crate::observer::{MessageSink, Observer};
use crate::plan::Plan;
use crate::supervise::Event;
use crate::view_cures;

/// How many denials in one folder get a message each, and how many a line of a summary names.
const NAMED: usize = 5;
/// A line of a summary names no more once it is this long.
const LINE_BYTES: usize = 80;
/// For each domain, since its instances come and go, and each has only its own limit.
const REMEMBERED_BYTES: usize = 4 << 20;

const ASK_FOR_A_VIEW: &str = "`private = true`, or `--private`";

/// By domain, then by remedy.
type Gathered = BTreeMap<String, BTreeMap<Option<String>, Vec<Act>>>;

#[derive(Debug, Default)]
pub(crate) struct Denials {
    /// By the domain's position.
    seen: HashMap<usize, Seen>,
    /// How many of a domain's denials the grant of a folder would mend.
    by_folder: HashMap<(usize, String), usize>,
    crowded: Gathered,
    probes: Gathered,
    /// The domains with a probe that a view would have answered.
    curable: BTreeSet<String>,
}

impl Observer for Denials {
    fn see(&mut self, event: &Event, plans: &[Plan], report: MessageSink<'_>) -> Result<(), Error> {
        let Event::Decided(who, decision) = event else {
            return Ok(());
        };
        let seen = self.seen.entry(who.domain).or_default();
        let denial = (!decision.allowed).then(|| decision.clone());
        let Some(decision) = &denial.and_then(|denial| seen.admit(denial, REMEMBERED_BYTES)) else {
            return Ok(());
        };
        let name = &plans[who.domain].name.value;
        let cure = cure(plans[who.domain].domain(), &decision.act);
        if cure.is_some() && decision.probe {
            self.curable.insert(name.clone());
        }
        let gather = |into: &mut Gathered, remedy: Option<String>| {
            let acts = into.entry(name.clone()).or_default().entry(remedy);
            acts.or_default().push(decision.act.clone());
        };
        if decision.probe {
            gather(&mut self.probes, probe_remedy(decision));
        } else if let Some(line) = self.overflows(who.domain, decision) {
            gather(&mut self.crowded, Some(line));
        } else {
            report(
                cure.into_iter()
                    .fold(message(name, decision), Diagnostic::note),
            );
        }
        Ok(())
    }

    fn end(&mut self, _: ExitStatus, report: MessageSink<'_>) -> Result<(), Error> {
        let summaries = [
            (&self.probes, "what programs usually do without"),
            (&self.crowded, "more in the same folders"),
        ];
        for (gathered, what) in summaries {
            for (name, groups) in gathered {
                let title = Diagnostic::warning(format!("`{name}` was also denied {what}"));
                let lines = groups
                    .iter()
                    .map(|(remedy, acts)| line(remedy.as_deref(), acts));
                let summary = lines.fold(title, Diagnostic::note);
                report(match std::ptr::eq(gathered, &self.probes) && self.curable.contains(name) {
                    true => summary.help(format!("if it needs those, a private view has a /proc and a loopback of its own: {ASK_FOR_A_VIEW}")),
                    false => summary,
                });
            }
        }
        Ok(())
    }
}

impl Denials {
    /// The grant of the folder, once that has had its share of messages.
    fn overflows(&mut self, domain: usize, decision: &Decision) -> Option<String> {
        let (key, path) = decision.act.grant().filter(|_| decision.reason.is_none())?;
        let is_entry = matches!(decision.act, Act::CreateOrRemove(_));
        let line = grant_line(key, if is_entry { path } else { path.parent()? });
        let count = self.by_folder.entry((domain, line.clone())).or_default();
        *count += 1;
        (*count > NAMED).then_some(line)
    }
}

/// Runtimes read many files in /sys, which would each take a line.
fn probe_remedy(decision: &Decision) -> Option<String> {
    let (key, path) = decision.act.grant().unzip();
    let area = path.and_then(|path| {
        let areas = ["/proc", "/sys/fs/cgroup", "/sys"].map(std::path::Path::new);
        areas.into_iter().find(|area| path.starts_with(area))
    });
    let line = key.zip(area).map(|(key, area)| grant_line(key, area));
    line.or_else(|| decision.remedy.clone())
}

/// How a private view would help with `act`, if the domain has none.
fn cure(domain: &Domain, act: &Act) -> Option<String> {
    (domain.view.is_none() && !domain.syscalls.compute && !domain.syscalls.checkpoint)
        .then_some(())?;
    let is_beside_a_hole = |path: &std::path::Path| {
        domain
            .files()
            .any(|files| files.is_written() && files.tree.covers(path) && files.tree.root != path)
    };
    let what = match act {
        Act::CreateOrRemove(path) if is_beside_a_hole(path) => {
            "the rest of a folder with `except` or `read_only` works as usual".into()
        }
        _ => format!(
            "it has {} of its own",
            view_cures::own_thing(act, std::env::home_dir().as_deref())?
        ),
    };
    Some(format!("in a private view {what}: {ASK_FOR_A_VIEW}"))
}

fn message(name: &str, decision: &Decision) -> Diagnostic {
    let warning = Diagnostic::warning(format!("`{name}` {decision}"));
    let help = match (&decision.remedy, &decision.act) {
        (None, _) if decision.reason.is_some() => return warning,
        (Some(line), Act::LookUp(_)) => format!("in [domains.{name}], with the right port: {line}"),
        (Some(line), _) => format!("in [domains.{name}]: {line}"),
        (None, Act::Overflow) => "mend those above, and trace it again".to_owned(),
        (None, act) if view_cures::own_thing(act, None).is_some() => return warning,
        (None, _) => "no policy can allow this".to_owned(),
    };
    warning.help(help)
}

fn line(remedy: Option<&str>, acts: &[Act]) -> String {
    let mut length = 0;
    let fitting = acts
        .iter()
        .take(NAMED)
        .map(Act::to_string)
        .take_while(|act| {
            let fits = length < LINE_BYTES;
            length += act.len();
            fits
        });
    let mut named = Vec::from_iter(fitting);
    let rest = acts.len() - named.len();
    named.extend((rest > 0).then(|| format!("and {rest} more")));
    format!(
        "{}: {}",
        remedy.unwrap_or("never allowed"),
        named.join("; ")
    )
}
