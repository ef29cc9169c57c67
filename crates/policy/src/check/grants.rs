//! Holds every grant against the labels, and reports those that break them.

use super::Facts;
use super::exceptions::is_in;
use super::links::{Link, Peer, Target, Via, targets};
use super::regions::Audiences;
use super::rules::{Direction, Mode, Reason};
use super::words::Other;
use crate::models::Verdict;
use crate::{Diagnostic, Diagnostics};

impl Facts {
    /// Each thing that the rules find in a link, with the peer that it is about.
    pub fn judge(&self, link: &Link) -> Vec<(Peer, Verdict<Reason>)> {
        let parties = &self.parties;
        let mut findings = Vec::new();
        for peer in self.peers(&link.target) {
            if matches!(peer, Peer::Zone(zone) if is_in(&link.holes, self.zones.path(zone))) {
                continue;
            }
            let mut note = |verdict: Verdict<Reason>| {
                if verdict != Verdict::Allowed {
                    findings.push((peer, verdict));
                }
            };
            let subject = &parties.domains[link.domain];
            match (link.via, peer) {
                (Via::Spawn, Peer::Domain(child)) => {
                    note(parties.may_spawn(link.domain, &subject.tags, child))
                }
                (Via::Control, Peer::Domain(it)) => {
                    parties.may_control(link.domain, it).for_each(&mut note)
                }
                // A capability is judged when it is passed, by the labels of that moment.
                (Via::Delegate, _) => {}
                _ => parties
                    .findings(subject.at_launch(), link.mode, self.party(peer))
                    .for_each(&mut note),
            }
            // What a domain keeps in its scratch folder has that domain's level.
            if let (Target::Scratch, Peer::Domain(owner)) = (&link.target, peer) {
                let (held, needed) = (
                    parties.domains[link.domain].level,
                    parties.domains[owner].level,
                );
                note(parties.order.may_access(held, needed).map(Reason::Level));
            }
        }
        findings
    }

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

impl Link {
    pub fn other(&self, peer: Peer) -> Other<'_> {
        let path = match &self.target {
            Target::Path(path) => Some(path.as_path()),
            _ => None,
        };
        Other { peer, path }
    }
}

/// Reports each region whose labels do not suit the file that it maps.
pub(super) fn mappings(facts: &Facts, audiences: &Audiences, found: &mut Diagnostics) {
    for (index, region) in facts.policy.regions.iter().enumerate() {
        let Some(file) = &region.file else { continue };
        let path = facts.real(file);
        let title = || {
            format!(
                "region `{}` may not map `{}`",
                region.name.value,
                file.display()
            )
        };
        if targets(path, facts.layout.scratch.as_deref()) != [Target::Path(path.into())] {
            found.push(Diagnostic::error(title()).at(file.span, "this is not an ordinary file"));
            continue;
        }
        let denial = facts.zones.cells(path).find_map(|zone| {
            let (own, written) = (&facts.parties.regions[index], audiences.is_written(index));
            Some((
                zone,
                facts
                    .parties
                    .may_map(own, &facts.zone_labels[zone], written)
                    .denial()?,
            ))
        });
        if let Some((zone, reason)) = denial {
            let other = Other {
                peer: Peer::Zone(zone),
                path: Some(path),
            };
            let error = Diagnostic::error(title())
                .at(
                    file.span,
                    facts.because(Some(Peer::Region(index)), other, reason),
                )
                .help("give the region and the file the same labels");
            found.push(error);
        }
    }
}

/// Reports each grant once, for the first thing that is in its way.
pub(super) fn check(facts: &Facts, links: &[Link], found: &mut Diagnostics) {
    let mut reported = None;
    for link in links.iter().filter(|link| !link.on_request) {
        let grant = (link.domain, link.via, link.span);
        // Grants that were built in code have no span to tell them apart by.
        if reported == Some(grant) && link.span.range().is_some() {
            continue;
        }
        let mut findings = facts.judge(link).into_iter();
        if let Some((peer, reason)) = findings.find_map(|(peer, it)| Some((peer, it.denial()?))) {
            found.push(facts.refusal(link, peer, reason, found.wants_detail()));
            reported = Some(grant);
        }
    }
}

/// Reports each item of a `calls` that lets its domain in nowhere.
pub(super) fn calls(facts: &Facts, found: &mut Diagnostics) {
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
