//! Paths in the flow graph.

use std::collections::VecDeque;

use super::{Cause, Graph, Place, Step};
use crate::Analysis;
use crate::check::links::Peer;
use crate::check::names::Selection;

/// One move from a visible vertex to the next.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Hop {
    pub from: usize,
    pub to: usize,
    pub cause: Cause,
}

impl Graph {
    /// The vertices that a selection stands for.
    pub fn select(&self, analysis: &Analysis, selection: Selection<'_>) -> Vec<usize> {
        let facts = &analysis.facts;
        let matching = |wanted: &dyn Fn(Place) -> bool| {
            (0..self.places.len())
                .filter(|&vertex| wanted(self.places[vertex]))
                .collect()
        };
        match selection {
            Selection::Domain(domain) => vec![domain],
            Selection::Region(region) => vec![self.region(region)],
            Selection::File(path) => self
                .files
                .cells(facts.real(path))
                .map(|cell| self.cell(cell))
                .collect(),
            Selection::Net => vec![self.net()],
            Selection::Terminal => vec![self.terminal()],
            Selection::Host => vec![self.host()],
            Selection::Outside => matching(&|place| {
                matches!(
                    place,
                    Place::Cell(_) | Place::Net | Place::Terminal | Place::Host
                )
            }),
            Selection::Labelled(member) => matching(&|place| {
                self.peer(analysis, place)
                    .is_some_and(|peer| facts.party(peer).carries(member))
            }),
        }
    }

    /// Whose labels a place has.
    pub fn peer(&self, analysis: &Analysis, place: Place) -> Option<Peer> {
        match place {
            Place::Domain(domain) => Some(Peer::Domain(domain)),
            Place::Region(region) => Some(Peer::Region(region)),
            Place::Cell(cell) => Some(Peer::Zone(analysis.facts.zones.cell(self.files.path(cell)))),
            Place::Net => Some(Peer::Net),
            Place::Terminal => Some(Peer::Terminal),
            Place::Host | Place::Processes | Place::Scratch | Place::Hub => None,
        }
    }

    /// The hops out of `from`, in the order of the policy. Hubs that are `spent` are not entered,
    /// and those that are entered become so: a search gains nothing from a hub a second time.
    pub fn hops(&self, from: usize, spent: &mut [bool]) -> Vec<Hop> {
        let mut hops = Vec::new();
        let mut pending = VecDeque::from([(from, None)]);
        while let Some((vertex, cause)) = pending.pop_front() {
            for edge in &self.edges[vertex] {
                let cause = edge.cause.or(cause);
                if self.places[edge.to] != Place::Hub {
                    hops.extend(cause.map(|cause| Hop {
                        from,
                        to: edge.to,
                        cause,
                    }));
                } else if !std::mem::replace(&mut spent[edge.to], true) {
                    pending.push_back((edge.to, cause));
                }
            }
        }
        hops
    }
}

/// The question whether, and how, data gets from some vertices to others.
#[derive(Debug)]
pub(crate) struct Query<'a> {
    analysis: &'a Analysis,
    sources: Vec<usize>,
    is_target: Vec<bool>,
    /// Data may arrive at these, but does not go on from them.
    is_closed: Vec<bool>,
}

impl<'a> Query<'a> {
    pub fn new(
        analysis: &'a Analysis,
        from: &[Selection<'_>],
        to: &[Selection<'_>],
        except: &[Selection<'_>],
    ) -> Self {
        let graph = analysis.graph();
        let marks = |selections: &[Selection<'_>]| {
            let mut marks = vec![false; graph.places.len()];
            selections
                .iter()
                .flat_map(|&it| graph.select(analysis, it))
                .for_each(|it| marks[it] = true);
            marks
        };
        let (is_source, is_closed) = (marks(from), marks(except));
        let mut is_target = vec![false; graph.places.len()];
        for &selection in to {
            for vertex in graph.select(analysis, selection) {
                is_target[vertex] |=
                    selection != Selection::Outside || !(is_source[vertex] || is_closed[vertex]);
            }
        }
        let sources = (0..is_source.len())
            .filter(|&vertex| is_source[vertex])
            .collect();
        Self {
            analysis,
            sources,
            is_target,
            is_closed,
        }
    }

    /// A path with the fewest steps, of which there is at least one.
    pub fn shortest(&self) -> Option<Vec<Step>> {
        let graph = self.analysis.graph();
        let mut spent = vec![false; graph.places.len()];
        let mut arrival: Vec<Option<Hop>> = vec![None; graph.places.len()];
        self.sources.iter().for_each(|&source| spent[source] = true);
        let mut pending = VecDeque::from(self.sources.clone());
        while let Some(vertex) = pending.pop_front() {
            if self.is_closed[vertex] {
                continue;
            }
            for hop in graph.hops(vertex, &mut spent) {
                if self.is_target[hop.to] {
                    let back = std::iter::successors(Some(hop), |hop| arrival[hop.from]);
                    let mut path: Vec<Step> =
                        back.map(|hop| Step::new(self.analysis, hop)).collect();
                    path.reverse();
                    return Some(path);
                }
                if !std::mem::replace(&mut spent[hop.to], true) {
                    arrival[hop.to] = Some(hop);
                    pending.push_back(hop.to);
                }
            }
        }
        None
    }
}
