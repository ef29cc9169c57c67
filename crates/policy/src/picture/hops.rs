//! Which hops of the flow graph are drawn, and what is shown at their ends.

use std::collections::{BTreeSet, HashMap};

use difc_core::flows::{Graph, Hop, Place, Target};
use difc_core::labels::Peer;

use super::Figure;
use crate::models::Crossing;
use crate::{Analysis, Via};

impl Analysis {
    /// The hops of `graph` between what is drawn. Those of whoever takes the initiative come first, so that a
    /// two-way arrow starts at the caller, the writer or the client.
    pub(super) fn drawn_hops(&self, graph: &Graph) -> Vec<Hop> {
        let named: BTreeSet<usize> = self
            .named_files()
            .map(|path| graph.files.cell(path))
            .collect();
        // A cell that nothing names has the writers and the labels of the nearest named one above.
        let drawn = |vertex: usize| match graph.places[vertex] {
            Place::Cell(cell) => {
                let mut above = std::iter::successors(Some(cell), |&cell| graph.files.parent(cell));
                above
                    .find(|cell| named.contains(cell))
                    .map(|cell| graph.cell(cell))
            }
            _ => Some(vertex),
        };
        let all = graph.all_hops().into_iter();
        let mut hops: Vec<Hop> = all
            .filter_map(|it| {
                Some(Hop {
                    from: drawn(it.from)?,
                    to: drawn(it.to)?,
                    ..it
                })
            })
            .collect();

        let written: BTreeSet<usize> = hops.iter().map(|hop| hop.to).collect();
        let read: BTreeSet<usize> = hops.iter().map(|hop| hop.from).collect();
        let is_idle = |vertex: usize| {
            matches!(graph.places[vertex], Place::Processes | Place::Scratch)
                && !(written.contains(&vertex) && read.contains(&vertex))
        };
        hops.retain(|hop| {
            let is_inert = matches!(hop.cause.0, Via::Program | Via::System)
                && !written.contains(&hop.from)
                && self
                    .figure(graph.places[hop.from], &HashMap::new())
                    .secrecy
                    .is_empty();
            hop.from != hop.to && !is_inert && !is_idle(hop.from) && !is_idle(hop.to)
        });
        let asks: BTreeSet<(usize, usize)> = self
            .facts
            .links()
            .iter()
            .filter_map(|link| match link.target {
                Target::Domain(other) => Some((link.domain, other)),
                _ => None,
            })
            .collect();
        hops.sort_by_key(|hop| match graph.places[hop.from] {
            Place::Host => 0,
            _ if asks.contains(&(hop.from, hop.to)) => 1,
            Place::Domain(_) => 2,
            _ => 3,
        });
        hops
    }

    pub(super) fn figure(&self, place: Place, powers: &HashMap<&str, Vec<String>>) -> Figure {
        let facts = &self.facts;
        let [levels, secrecy, integrity] = Default::default();
        let mut figure = Figure {
            node: self.facts.node(place),
            levels,
            secrecy,
            integrity,
            powers: Vec::new(),
        };
        let Some(peer) = self.graph().peer(&self.facts, place) else {
            return figure;
        };
        let party = facts.party(peer);
        for member in party.members() {
            let side = if matches!(member, Crossing::Secrecy(_)) {
                &mut figure.secrecy
            } else {
                &mut figure.integrity
            };
            side.push(facts.vocabulary.member_name(member.member()).to_owned());
        }
        figure.levels = party
            .levels()
            .filter_map(|level| facts.vocabulary.level_name(level))
            .map(String::from)
            .collect();
        if let Peer::Domain(domain) = peer {
            figure.powers = powers
                .get(facts.domain_name(domain))
                .cloned()
                .unwrap_or_default();
        }
        figure
    }
}
