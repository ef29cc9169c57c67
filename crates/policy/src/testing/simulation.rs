//! One imagined run.

use std::sync::Arc;

use super::Simulator;
use super::operation::{Attempt, Operation, Side};
use crate::check::rules::{Mode, Party, Reason};
use crate::graph::Place;
use crate::models::Verdict;
use crate::models::tags::{Capability, Label, Principal};
use crate::{Start, Via};

/// All that changes in a run.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct State {
    /// By domain, its tags, or `None` while it has not been started.
    tags: Vec<Option<Arc<Principal>>>,
    /// By vertex, whether it holds data that the claim is about.
    holds: Vec<bool>,
    pub leaked: bool,
}

/// One imagined run of a policy, in which every domain may be hostile.
///
/// Each move is judged by the labels of that moment, as if a domain closed whatever a change of
/// label makes unsafe. So it allows all that the endpoint rule allows.
#[derive(Debug, Clone)]
pub struct Simulation<'a> {
    simulator: &'a Simulator<'a>,
    pub(super) state: State,
}

impl<'a> Simulation<'a> {
    pub(super) fn new(simulator: &'a Simulator<'a>) -> Self {
        let (analysis, query) = (simulator.analysis, &simulator.query);
        let tags = analysis
            .domains()
            .map(|it| (*it.stated().start == Start::Launch).then(|| Arc::new(it.tags().clone())));
        let mut holds = vec![false; analysis.graph().places.len()];
        query
            .sources
            .iter()
            .for_each(|&source| holds[source] = true);
        Self {
            simulator,
            state: State {
                tags: tags.collect(),
                holds,
                leaked: false,
            },
        }
    }

    /// Performs `operation` if it is legal now, and says whether it was. If not, nothing changes.
    pub fn apply(&mut self, operation: &Operation) -> bool {
        self.simulator
            .attempt(operation)
            .is_some_and(|attempt| self.attempt(attempt))
    }

    /// Whether the claim has been broken.
    pub fn has_leaked(&self) -> bool {
        self.state.leaked
    }

    /// The present tags and capabilities of a domain that is running.
    pub fn tags(&self, domain: &str) -> Option<&Principal> {
        self.state.tags[self.simulator.analysis.facts.names.domains.get(domain)?].as_deref()
    }

    pub(super) fn attempt(&mut self, attempt: Attempt) -> bool {
        self.perform(attempt) == Some(true)
    }

    /// `None` if a domain that takes part is not running.
    fn perform(&mut self, attempt: Attempt) -> Option<bool> {
        let (actor, domain) = match attempt {
            Attempt::Move(from, to, via) => return self.carry(from, to, via),
            Attempt::Relabel(actor, domain, ..) | Attempt::Give(actor, domain, _) => {
                (actor, domain)
            }
            Attempt::Drop(domain, _) | Attempt::Restore(domain) => (domain, domain),
        };
        let acting = self.state.tags[actor].as_deref()?;
        let now = self.state.tags[domain].as_deref()?;
        let (mut next, held) = (now.clone(), || now.capabilities().iter());
        let verdict = match (attempt, self.controls(actor, domain)) {
            (Attempt::Relabel(.., side, change), true) => next.assign(
                Principal::new(changed(now.label(), side, change), held()),
                &[],
            ),
            (Attempt::Relabel(.., side, change), false) => {
                next.relabel(changed(now.label(), side, change), &[])
            }
            (Attempt::Give(.., it), true) => {
                next.assign(Principal::new(now.label().clone(), held().chain([it])), &[])
            }
            (Attempt::Give(.., it), false) => acting.pass(it, &mut next),
            (Attempt::Drop(_, it), _) => next.drop_capability(it, &[]),
            _ => {
                self.start(domain);
                return Some(true);
            }
        };
        self.state.tags[domain] = Some(Arc::new(next));
        Some(verdict.is_allowed())
    }

    fn controls(&self, actor: usize, domain: usize) -> bool {
        self.simulator.analysis.facts.parties.domains[actor]
            .controls
            .iter()
            .any(|it| it.value == domain)
    }

    fn start(&mut self, domain: usize) {
        let declared = &self.simulator.analysis.facts.parties.domains[domain].tags;
        self.state.tags[domain] = Some(Arc::new(declared.clone()));
        self.state.holds[domain] = self.simulator.query.sources.contains(&domain);
    }

    /// The labels at a vertex: `None` for a domain that is not running, and `Some(None)` for the host.
    fn party(&self, vertex: usize) -> Option<Option<Party<'_>>> {
        let analysis = self.simulator.analysis;
        Some(match analysis.graph().places[vertex] {
            Place::Domain(it) => Some(Party::Domain(
                &analysis.facts.parties.domains[it],
                self.state.tags[it].as_deref()?,
            )),
            place => analysis
                .graph()
                .peer(analysis, place)
                .map(|peer| analysis.facts.party(peer)),
        })
    }

    fn carry(&mut self, from: usize, to: usize, via: Via) -> Option<bool> {
        let (parties, query) = (
            &self.simulator.analysis.facts.parties,
            &self.simulator.query,
        );
        let source = self.party(from)?;
        let parent = source.map(|_| from);
        let is_spawn = via == Via::Spawn
            && parties
                .requests(parent)
                .spawns
                .iter()
                .any(|it| it.value == to);
        let verdict: Verdict<Reason> = match (source, via) {
            (Some(Party::Domain(_, held)), _) if is_spawn => parties.may_spawn(from, held, to),
            _ if is_spawn => Verdict::Allowed,
            _ => match (source, self.party(to)?) {
                (_, _) if via == Via::Control => parties.may_control(from, to).collect(),
                (Some(this @ Party::Domain(..)), Some(other)) => {
                    parties.findings(this, outward(via), other).collect()
                }
                (Some(other), Some(this @ Party::Domain(..))) => {
                    parties.findings(this, inward(via), other).collect()
                }
                // The host is trusted, and a region and its file were compared before launch.
                _ => Verdict::Allowed,
            },
        };
        if !verdict.is_allowed() {
            return Some(false);
        }
        let carries = self.state.holds[from] && !query.is_closed[from];
        if is_spawn {
            self.start(to);
        }
        self.state.holds[to] |= carries;
        self.state.leaked |= carries && query.is_target[to];
        Some(true)
    }
}

fn outward(via: Via) -> Mode {
    match via {
        Via::Write | Via::Connect | Via::Listen | Via::Call | Via::Region | Via::Relabel => {
            Mode::Both
        }
        _ => Mode::Send,
    }
}

fn inward(via: Via) -> Mode {
    match via {
        Via::Write | Via::Connect | Via::Listen => Mode::Both,
        Via::Program | Via::System => Mode::Load,
        _ => Mode::Read,
    }
}

fn changed(label: &Label, side: Side, change: Capability) -> Label {
    let (mut secrecy, mut integrity) = (label.secrecy().clone(), label.integrity().clone());
    let set = if side == Side::Secrecy {
        &mut secrecy
    } else {
        &mut integrity
    };
    match change {
        Capability::Add(tag) => set.insert(tag),
        Capability::Remove(tag) => set.remove(tag),
    }
    Label::new(secrecy.iter(), integrity.iter())
}
