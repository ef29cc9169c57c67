//! Where data can move by a `Spec`. An unsound one can be asked as well.

mod edges;
mod graph;
mod links;
mod reach;
mod search;

use std::ops::Deref;
use std::sync::OnceLock;

pub use graph::{Cause, Graph, Place};
pub use links::Link;
pub use reach::{SocketPeer, Target};
pub use search::{Hop, Query};

use crate::labels::{Audiences, Mode, Peer, Reason};
use crate::models::Verdict;
use crate::paths::within;
use crate::spec::{Spec, Via};

/// A `Spec`, and all that follows from it.
#[derive(Debug)]
pub struct Flows {
    spec: Spec,
    links: Vec<Link>,
    audiences: Audiences,
    /// The cells of `zones` that the system set reaches.
    system_zones: Vec<usize>,
    /// Built on first use, which for most launches is never.
    graph: OnceLock<Graph>,
}

impl Deref for Flows {
    type Target = Spec;

    fn deref(&self) -> &Spec {
        &self.spec
    }
}

impl Flows {
    pub fn new(mut spec: Spec) -> Self {
        spec.parties.spread_capabilities(&spec.vocabulary);
        spec.mark_exposed_holes();
        let mut system_zones = Vec::from_iter(
            spec.system
                .iter()
                .flat_map(|tree| spec.zones.cells(&tree.root)),
        );
        system_zones.sort_unstable();
        system_zones.dedup();
        Self {
            links: links::collect(&spec),
            audiences: Audiences::new(&spec.parties),
            system_zones,
            graph: OnceLock::new(),
            spec,
        }
    }

    /// Every way in which a domain exchanges data. The label rules and the graph both work from this
    /// list, so neither can miss what the other counts.
    pub fn links(&self) -> &[Link] {
        &self.links
    }

    /// Each domain's right to each region.
    pub fn audiences(&self) -> &Audiences {
        &self.audiences
    }

    pub fn graph(&self) -> &Graph {
        self.graph
            .get_or_init(|| edges::add(self, Graph::new(self)))
    }

    /// Every party that a link deals with.
    pub fn peers(&self, link: &Link) -> Vec<Peer> {
        match &link.target {
            Target::Path(path) => {
                let is_left_out = within(&link.holes);
                let zones = self
                    .zones
                    .cells(path)
                    .filter(|zone| !is_left_out(self.zones.path(*zone)));
                zones.map(Peer::Zone).collect()
            }
            Target::System => self.system_zones.iter().copied().map(Peer::Zone).collect(),
            Target::Net => vec![Peer::Net],
            Target::Site(site) => vec![Peer::Site(*site)],
            Target::Terminal => vec![Peer::Terminal],
            Target::Domain(domain) => vec![Peer::Domain(*domain)],
            Target::Processes | Target::Scratch => {
                (0..self.domains.len()).map(Peer::Domain).collect()
            }
        }
    }

    /// Each thing that the rules deny or waive in a link at launch, with the peer that it is about.
    pub fn judge(&self, link: &Link) -> Vec<(Peer, Verdict<Reason>)> {
        let (parties, mut findings) = (&self.parties, Vec::new());
        let subject = &parties.domains[link.domain];
        for peer in self.peers(link) {
            let mut note = |verdict: Verdict<Reason>| {
                findings.extend((verdict != Verdict::Allowed).then_some((peer, verdict)));
            };
            match (link.via, peer) {
                (Via::Spawn, Peer::Domain(child)) => {
                    note(parties.may_spawn(link.domain, &subject.tags, child))
                }
                (Via::Control, Peer::Domain(other)) => {
                    parties.may_control(link.domain, other).for_each(&mut note)
                }
                // A capability is judged when it is passed, by the labels of that moment.
                (Via::Delegate, _) => {}
                _ => parties
                    .findings(subject.at_launch(), link.mode, self.party(peer))
                    .for_each(&mut note),
            }
            // What a domain keeps in its scratch folder has that domain's level.
            if let (Target::Scratch, Peer::Domain(owner)) = (&link.target, peer) {
                note(
                    parties
                        .order
                        .may_access(subject.level, parties.domains[owner].level)
                        .map(Reason::Level),
                );
            }
        }
        findings
    }

    /// Whether a domain, or with `None` the host, may call an entry with the labels of the launch.
    /// [`Verdict::Privileged`] means that the entry's `auth` decides.
    pub fn may_call(&self, caller: Option<usize>, callee: usize, entry: usize) -> Verdict<Reason> {
        let (parties, other) = (&self.parties, self.party(Peer::Domain(callee)));
        let flows = caller.into_iter().flat_map(|caller| {
            parties.findings(parties.domains[caller].at_launch(), Mode::Both, other)
        });
        match (parties.admits(caller, callee, entry), flows.collect()) {
            (Verdict::Denied(reason), _) | (_, Verdict::Denied(reason)) => Verdict::Denied(reason),
            (admission, _) => admission,
        }
    }
}
