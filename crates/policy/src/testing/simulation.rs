//! One imagined run.

use std::borrow::Cow;
use std::sync::Arc;

use difc_core::flows::{Place, Target};
use difc_core::labels::{Mode, Party, Reason};
use difc_core::paths::is_in;

use super::Simulator;
use super::operation::{Attempt, Operation, Side};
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

    /// Has `parent` start `child` afresh with these tags in place of the declared ones, if that is
    /// legal now, and says whether it was.
    pub fn spawn(&mut self, parent: &str, child: &str, tags: Principal) -> bool {
        let domains = &self.simulator.analysis.facts.names.domains;
        let Some((parent, child)) = domains.get(parent).zip(domains.get(child)) else {
            return false;
        };
        self.is_spawner(Some(parent), child)
            && self.start_child(parent, child, Some(tags)) == Some(true)
    }

    /// Puts an instance with these tags in the place of the one that a domain has here, so that a
    /// run with several can be followed. What the domain has seen stays.
    pub fn resume(&mut self, domain: &str, tags: Principal) {
        let facts = &self.simulator.analysis.facts;
        if let Some(domain) = facts.names.domains.get(domain) {
            let tags = tags.with_global(Arc::clone(&facts.parties.global));
            self.state.tags[domain] = Some(Arc::new(tags));
        }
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
                .peer(&analysis.facts, place)
                .map(|peer| analysis.facts.party(peer)),
        })
    }

    fn is_spawner(&self, parent: Option<usize>, child: usize) -> bool {
        let requests = self.simulator.analysis.facts.parties.requests(parent);
        requests.spawns.iter().any(|it| it.value == child)
    }

    /// `from` is the vertex of a domain, or of the host.
    fn start_child(&mut self, from: usize, child: usize, tags: Option<Principal>) -> Option<bool> {
        let parties = &self.simulator.analysis.facts.parties;
        let mut born = Cow::Borrowed(&parties.domains[child]);
        if let Some(tags) = tags {
            born.to_mut().tags = tags.with_global(Arc::clone(&parties.global));
        }
        if let Some(Party::Domain(parent, held)) = self.party(from)?
            && !parties.spawning(parent, held, &born).is_allowed()
        {
            return Some(false);
        }
        let carries = self.carries(from);
        self.start(child);
        self.state.tags[child] = Some(Arc::new(born.tags.clone()));
        self.deliver(child, carries);
        Some(true)
    }

    fn carry(&mut self, from: usize, to: usize, via: Via) -> Option<bool> {
        let parties = &self.simulator.analysis.facts.parties;
        let source = self.party(from)?;
        if via == Via::Spawn && self.is_spawner(source.map(|_| from), to) {
            return self.start_child(from, to, None);
        }
        let verdict: Verdict<Reason> = match (source, self.party(to)?) {
            (_, _) if via == Via::Control => parties.may_control(from, to).collect(),
            (Some(this @ Party::Domain(..)), Some(other)) => {
                parties.findings(this, outward(via), other).collect()
            }
            (Some(other), Some(this @ Party::Domain(..))) => {
                // Under a `write` grant too, a file can be asked for only to be read.
                let mode = if self.is_on_request(from, to) {
                    Mode::Read
                } else {
                    inward(via)
                };
                parties.findings(this, mode, other).collect()
            }
            // The host is trusted, and a region and its file were compared before launch.
            _ => Verdict::Allowed,
        };
        if verdict.is_allowed() {
            self.deliver(to, self.carries(from));
        }
        Some(verdict.is_allowed())
    }

    fn is_on_request(&self, vertex: usize, domain: usize) -> bool {
        let analysis = self.simulator.analysis;
        let Place::Cell(cell) = analysis.graph().places[vertex] else {
            return false;
        };
        let path = analysis.graph().files.path(cell);
        let mut asked = analysis
            .facts
            .links()
            .iter()
            .filter(|it| it.on_request && it.domain == domain);
        asked.any(|it| {
            matches!(&it.target, Target::Path(root) if path.starts_with(root))
                && !is_in(&it.holes, path)
        })
    }

    fn carries(&self, from: usize) -> bool {
        self.state.holds[from] && !self.simulator.query.is_closed[from]
    }

    fn deliver(&mut self, to: usize, carries: bool) {
        self.state.holds[to] |= carries;
        self.state.leaked |= carries && self.simulator.query.is_target[to];
    }
}

fn outward(via: Via) -> Mode {
    match via {
        Via::Write
        | Via::Connect
        | Via::Listen
        | Via::Accept
        | Via::Call
        | Via::Region
        | Via::Relabel => Mode::Both,
        _ => Mode::Send,
    }
}

fn inward(via: Via) -> Mode {
    match via {
        Via::Write | Via::Connect | Via::Listen | Via::Accept => Mode::Both,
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
