//! What `verify` finds, in the policy's own words.

use std::path::Path;

use difc_core::Violation;
use difc_core::flows::{Link, Target};
use difc_core::labels::{Direction, Mode, Peer, Reason};
use difc_core::spec::Other;

use super::Facts;
use crate::{Diagnostic, Diagnostics, Never, Node, Span, Step, Via};

pub(super) fn report(facts: &Facts, violations: &[Violation], found: &mut Diagnostics) {
    let mut reported = None;
    for violation in violations {
        let error = match *violation {
            Violation::Link { link, peer, reason } => {
                let link = &facts.links()[link];
                let grant = Some((link.domain, link.via, link.span));
                // One error for each grant. Those that were built in code have no span to tell them apart by.
                if std::mem::replace(&mut reported, grant) == grant && link.span.range().is_some() {
                    continue;
                }
                facts.refusal(link, peer, reason, found.wants_detail())
            }
            Violation::SpecialFile { region } => {
                unmappable(facts, region, |_| "this is not an ordinary file".into())
            }
            Violation::Mapping {
                region,
                zone,
                reason,
            } => {
                let because = |path: &Path| {
                    facts.because(
                        Some(Peer::Region(region)),
                        Other {
                            peer: Peer::Zone(zone),
                            path: Some(path),
                        },
                        reason,
                    )
                };
                unmappable(facts, region, because)
                    .help("give the region and the file the same labels")
            }
            Violation::SecretGranted {
                secret,
                domain,
                link,
            } => super::http::granted(facts, secret, domain, link),
            Violation::SecretSent {
                secret,
                site,
                reason,
            } => super::http::sent(facts, secret, site, reason),
            Violation::Claim { claim, ref path } => {
                let steps = Vec::from_iter(path.iter().map(|hop| Step::new(facts, *hop)));
                broken(&facts.policy.never[claim], &steps)
            }
            // The analysis of the pair has the reasons.
            Violation::Tenants => continue,
        };
        found.push(error);
    }
}

fn unmappable(facts: &Facts, region: usize, why: impl Fn(&Path) -> String) -> Diagnostic {
    let region = &facts.policy.regions[region];
    let file = region.file.clone().unwrap_or_default();
    let message = format!(
        "region `{}` may not map `{}`",
        region.name.value,
        file.display()
    );
    Diagnostic::error(message).at(file.span, why(facts.real(&file)))
}

fn broken(never: &Never, path: &[Step]) -> Diagnostic {
    let nodes = || {
        path.first()
            .map(|step| &step.from)
            .into_iter()
            .chain(path.iter().map(|step| &step.to))
    };
    let route: Vec<String> = nodes().map(Node::to_string).collect();
    let (from, to) = (&route[0], &route[path.len()]);
    let place = never.to.first().map_or(Span::NONE, |to| to.span);
    let mut error = Diagnostic::error(format!("data can travel from `{from}` to `{to}`")).at(
        if never.to.len() == 1 {
            place
        } else {
            never.span()
        },
        "this `never` forbids that",
    );
    error.is_leak = true;
    for (number, step) in (1..).zip(path) {
        error = error.at(step.span, format!("{number}. {step}"));
    }
    let help = "take away one of these steps, or name a domain on the path in `except_through` to trust it";
    error
        .note(format!("the path is {}", route.join(" -> ")))
        .help(help)
}

impl Facts {
    fn refusal(&self, link: &Link, peer: Peer, reason: Reason, detailed: bool) -> Diagnostic {
        let other = link.other(peer);
        let (this, that) = (self.domain_name(link.domain), self.noun(other));
        let action = match (&link.target, link.via) {
            (Target::Processes, _) => format!("reach the entry of {that} in /proc"),
            (Target::Scratch, _) => format!("reach the scratch folder of {that}"),
            (Target::Net, _) => "use the network".to_owned(),
            (Target::Site(_), _) => format!("use {that}"),
            (Target::Domain(_), Via::Call) => format!("call {that}"),
            (Target::Domain(_), Via::Spawn) => format!("spawn {that}"),
            (Target::Domain(_), Via::Control) => format!("control {that}"),
            (Target::Domain(_), _) => format!("pipe into {that}"),
            _ if matches!(link.mode, Mode::Read | Mode::Load) => format!("read {that}"),
            _ => format!("write to {that}"),
        };
        let mut error = Diagnostic::error(format!("`{this}` may not {action}"))
            .at(
                link.span,
                self.because(Some(Peer::Domain(link.domain)), other, reason),
            )
            .help(self.advice(link.domain, other, reason));
        if let Some(span) = detailed
            .then(|| self.origin(link.domain, peer, reason))
            .flatten()
        {
            error = error.at(span, "labelled here");
        }
        let note = match (link.via, &link.target) {
            (Via::Program, _) => "a domain reads the files of its own program",
            (Via::System, _) => "that lies in the system set, which `system = false` takes away",
            (Via::Stdin, _) => {
                "the terminal is its standard input; `stdin = \"null\"` takes that away"
            }

            (Via::Descriptor, Target::Terminal) if link.mode == Mode::Both => {
                "an inherited descriptor counts as the terminal, both ways"
            }
            (_, Target::Processes) => {
                "every process can write to its own command line, which /proc shows"
            }
            (_, Target::Scratch) => "this path covers the folder in which scratch folders are made",
            (Via::Read | Via::Write, Target::Terminal) => "this path reaches a terminal device",
            (Via::Read | Via::Write, Target::Path(path)) if path.parent().is_none() => {
                "this grant covers every file, as does one that reaches a disk under /dev"
            }
            (Via::Write, _) if matches!(reason, Reason::Flow(Direction::In, _)) => {
                "`write` includes reading"
            }
            (Via::Call | Via::Control | Via::Connect | Via::Listen | Via::Accept, _) => {
                "data moves both ways over this grant"
            }
            _ => return error,
        };
        error.note(note)
    }
}

/// Reports each item of a `calls` that lets its domain in nowhere.
pub(super) fn refused_calls(facts: &Facts, found: &mut Diagnostics) {
    let parties = &facts.parties;
    for caller in (0..parties.domains.len()).map(Some).chain([None]) {
        for (&(callee, entry), &span) in &parties.requests(caller).calls {
            let denials = parties
                .entries(callee, entry)
                .map(|entry| parties.admits(caller, callee, entry).denial());
            let Some(reasons) = denials.collect::<Option<Vec<Reason>>>() else {
                continue;
            };
            // A refusal for its level is an answer that a caller can handle. The rest are
            // contradictions within the policy.
            let by_level = reasons
                .iter()
                .find(|reason| matches!(reason, Reason::Level(_)));
            let Some(&reason) = by_level.or(reasons.first()) else {
                continue;
            };

            let other = Peer::Domain(callee).into();
            let this = caller.map_or("the host".to_owned(), |it| {
                format!("`{}`", facts.domain_name(it))
            });
            let target = &facts.policy.domains[callee];
            let that = match entry {
                Some(entry) => format!(
                    "`{}.{}`",
                    target.name.value, target.entries[entry].name.value
                ),
                None => format!("any entry of `{}`", target.name.value),
            };
            let diagnostic = match (by_level, caller) {
                (Some(_), _) => {
                    Diagnostic::warning(format!("calls from {this} to {that} will be refused"))
                        .help("give the entry an `auth`, or the caller a higher `level`")
                }
                (None, Some(caller)) => Diagnostic::error(format!("{this} may not call {that}"))
                    .help(facts.advice(caller, other, reason)),
                (None, None) => Diagnostic::error(format!("{this} may not call {that}"))
                    .help("add \"host\" to the entry's `callers`"),
            };
            found.push(diagnostic.at(span, facts.because(caller.map(Peer::Domain), other, reason)));
        }
    }
}
