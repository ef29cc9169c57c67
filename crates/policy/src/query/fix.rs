//! The smallest change that would allow what is denied. Each candidate is made on a copy of the
//! policy and checked again, so what is proposed is known to work, and its cost is known too.

use std::collections::HashSet;

use difc_core::labels::{Direction, Member, Peer, Reason};

use super::edit::{self, Change, Edit, Table};
use super::explain::Question;
use super::inquiry::Inquiry;
use crate::check::words::label_key;
use crate::models::Crossing;
use crate::models::compartments::Denial;
use crate::models::levels::Level;
use crate::{Analysis, Resolved};

/// A change can uncover the next obstacle, but never for long.
const MAX_ROUNDS: usize = 32;

/// Changes that would allow something. None takes a secrecy off an object or relabels the outside.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fix {
    /// The changes.
    pub edits: Vec<Edit>,
    /// The errors that they would bring elsewhere in the policy.
    pub breaks: Vec<String>,
}

/// How to get a category or a tag out of the way.
#[derive(Debug, Clone, Copy)]
enum Remedy {
    /// Make the labels agree.
    Relabel,
    /// Trust the domain to disregard it.
    Trust,
}

impl Fix {
    /// The fix that breaks least, then the one with the fewest edits, then the one that adds no trust.
    pub(super) fn smallest(analysis: &Analysis, question: &Question) -> Option<Self> {
        let fixes = [Remedy::Relabel, Remedy::Trust]
            .into_iter()
            .filter_map(|it| Self::by(it, analysis, question));
        fixes.min_by_key(|fix| (fix.breaks.len(), fix.edits.len()))
    }

    fn by(remedy: Remedy, original: &Analysis, question: &Question) -> Option<Self> {
        let mut analysis = original.clone();
        let mut edits = Vec::new();
        for _ in 0..MAX_ROUNDS {
            let inquiry = Inquiry::new(&analysis, question).ok()?;
            if inquiry.is_allowed() {
                let known: HashSet<&String> = original
                    .diagnostics()
                    .iter()
                    .map(|it| &it.message)
                    .collect();
                let new = analysis
                    .diagnostics()
                    .iter()
                    .filter(|it| it.is_error() && !known.contains(&it.message));
                return Some(Self {
                    edits,
                    breaks: new.map(|error| error.message.clone()).collect(),
                });
            }
            let (mut policy, mut layout) = (analysis.policy().clone(), analysis.layout().clone());
            edits.extend(edit::apply(&inquiry.changes(remedy)?, &mut policy));
            for named in policy.paths() {
                let unknown = || Resolved::lexical(&original.layout().folder, named.path);
                layout
                    .paths
                    .entry(named.path.into())
                    .or_insert_with(unknown);
            }
            analysis = Analysis::new(policy, layout).ok()?;
        }
        None
    }
}

impl Inquiry<'_> {
    /// A change for each thing in the way, or `None` if one has no remedy.
    fn changes(&self, remedy: Remedy) -> Option<Vec<Change>> {
        let grants = self.missing.iter().map(|(_, change)| change.clone());
        let denials = self
            .findings
            .iter()
            .filter_map(|&(peer, verdict)| Some((peer, verdict.denial()?)));
        let (mut changes, mut seen) = (Vec::new(), HashSet::new());
        for change in grants.chain(denials.map(|(peer, reason)| self.change(remedy, peer, reason)))
        {
            let change = change?;
            if seen.insert(change.clone()) {
                changes.push(change);
            }
        }
        Some(changes)
    }

    fn change(&self, remedy: Remedy, peer: Peer, reason: Reason) -> Option<Change> {
        let facts = &self.analysis.facts;
        let table = self.actor.map_or(Table::Host, Table::Domain);
        let privilege = |member: Member| match (member, facts.vocabulary.member_name(member)) {
            (Member::Tag(_), name) => Change::Add(
                table.clone(),
                "caps",
                vec![format!("{name}+"), format!("{name}-")],
            ),
            (Member::Category(_), name) => Change::Add(table.clone(), "owns", vec![name]),
        };
        match (reason, remedy) {
            (Reason::Flow(way, crossing), Remedy::Relabel) => self.relabel(peer, way, crossing),
            (Reason::Flow(_, crossing), Remedy::Trust) => Some(privilege(crossing.member())),
            (Reason::Unheld(member), _) => Some(privilege(member)),
            (Reason::Lacks(it) | Reason::Needs(it), _) => Some(Change::Add(
                table,
                "caps",
                vec![facts.vocabulary.capability_name(it)],
            )),
            (Reason::Level(_), _) => self.promotion(),
            (Reason::Compartment(denial), _) => self.introduction(denial),
        }
    }

    fn relabel(&self, peer: Peer, way: Direction, crossing: Crossing<Member>) -> Option<Change> {
        let facts = &self.analysis.facts;
        let (this, key) = (Table::Domain(self.actor?), label_key(crossing));
        let name = facts.vocabulary.member_name(crossing.member()).to_owned();
        if way.finds_on_peer(crossing) {
            return Some(Change::Add(this, key, vec![name]));
        }
        // A secrecy can be put on what receives the data. Integrity cannot be put on a source just
        // by saying so, nor secrecy on the outside, so there the domain has to do without.
        let receiver = match (crossing, peer) {
            (Crossing::Integrity(_), _) | (_, Peer::Net | Peer::Site(_) | Peer::Terminal) => {
                return Some(Change::Remove(this, key, name));
            }
            (_, Peer::Domain(domain)) => Table::Domain(domain),
            (_, Peer::Region(region)) => Table::Region(region),
            (_, Peer::Zone(_)) => Table::File(facts.layout.shorten(self.path.as_ref()?).into()),
        };
        Some(Change::Add(receiver, key, vec![name]))
    }

    /// To a lowest level that reaches all that is needed, and the present one too if any does.
    fn promotion(&self) -> Option<Change> {
        let (facts, domain) = (&self.analysis.facts, self.actor?);
        let order = &facts.parties.order;
        let needed = self
            .findings
            .iter()
            .filter_map(|(_, verdict)| match verdict.denial()? {
                Reason::Level(denial) => Some(denial.needed),
                _ => None,
            });
        let needed: Vec<Level> = needed.collect();
        let declared = (0..=u8::MAX).map(Level).take(facts.names.levels.len());
        let enough: Vec<Level> = declared
            .filter(|&level| needed.iter().all(|&it| order.le(it, level)))
            .collect();
        let level = enough.iter().copied().min_by_key(|&level| {
            let loses = !order.le(facts.parties.domains[domain].level, level);
            (
                loses,
                enough
                    .iter()
                    .filter(|&&lower| order.le(lower, level))
                    .count(),
            )
        })?;
        Some(Change::Set(
            domain,
            "level",
            facts.vocabulary.level_name(level)?.into(),
        ))
    }

    /// Makes one side of a call name, or trust, the other.
    fn introduction(&self, denial: Denial) -> Option<Change> {
        let domains = &self.analysis.policy().domains;
        let (callee, entry) = self.entry?;
        let trust = |truster: usize, other: usize| {
            Some(Change::Add(
                Table::Domain(truster),
                "trusts",
                vec![domains[other].issuer.as_ref()?.value.clone()],
            ))
        };
        match denial {
            Denial::NotInCalls => {
                let call = format!(
                    "{}.{}",
                    domains[callee].name.value, domains[callee].entries[entry].name.value
                );
                Some(Change::Add(
                    self.actor.map_or(Table::Host, Table::Domain),
                    "calls",
                    vec![call],
                ))
            }
            Denial::NotInCallers => {
                let caller = self
                    .actor
                    .map_or(crate::policy::HOST, |domain| &domains[domain].name);
                Some(Change::Add(
                    Table::Entry(callee, entry),
                    "callers",
                    vec![caller.into()],
                ))
            }
            Denial::CallerUntrusted => trust(callee, self.actor?),
            _ => trust(self.actor?, callee),
        }
    }
}
