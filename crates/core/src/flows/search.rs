//! Paths in the flow graph.

use std::collections::VecDeque;

use super::{Cause, Flows, Graph, Place};
use crate::labels::Peer;
use crate::spec::{Claim, Selection};

/// One move from a visible vertex to the next.
#[derive(Debug, Clone, Copy)]
pub struct Hop {
    pub from: usize,
    pub to: usize,
    pub cause: Cause,
}

impl Graph {
    /// The vertices that a selection stands for.
    pub fn select(&self, flows: &Flows, selection: &Selection) -> Vec<usize> {
        let matching = |wanted: &dyn Fn(Place) -> bool| {
            (0..self.places.len())
                .filter(|&vertex| wanted(self.places[vertex]))
                .collect()
        };
        match *selection {
            Selection::Domain(domain) => vec![domain],
            Selection::Region(region) => vec![self.region(region)],
            Selection::Secret(secret) => vec![self.secret(secret)],
            Selection::File(ref path) => {
                self.files.cells(path).map(|cell| self.cell(cell)).collect()
            }
            Selection::Net => matching(&|place| match place {
                Place::Site(site) => flows.parties.sites[site].is_in_net(),
                _ => place == Place::Net,
            }),
            // With every other name that the policy has for what may be the same server.
            Selection::Endpoint(ref endpoint) => matching(&|place| match place {
                Place::Site(site) => flows.parties.sites[site].endpoint.may_be(endpoint),
                _ => place == Place::Net && flows.site(endpoint).is_none(),
            }),
            Selection::Terminal => vec![self.terminal()],
            Selection::Host => vec![self.host()],
            Selection::Outside => matching(&|place| {
                matches!(
                    place,
                    Place::Cell(_) | Place::Net | Place::Site(_) | Place::Terminal | Place::Host
                )
            }),
            Selection::Labelled(member) => matching(&|place| {
                self.peer(flows, place)
                    .is_some_and(|peer| flows.party(peer).carries(member))
            }),
        }
    }

    /// Whose labels a place has.
    pub fn peer(&self, flows: &Flows, place: Place) -> Option<Peer> {
        match place {
            Place::Domain(domain) => Some(Peer::Domain(domain)),
            Place::Region(region) => Some(Peer::Region(region)),
            Place::Cell(cell) => Some(Peer::Zone(flows.zones.cell(self.files.path(cell)))),
            Place::Net => Some(Peer::Net),
            Place::Site(site) => Some(Peer::Site(site)),
            Place::Terminal => Some(Peer::Terminal),
            Place::Secret(_) | Place::Host | Place::Processes | Place::Scratch | Place::Hub => None,
        }
    }

    /// Every hop of the graph. There are more of these than edges, so no check depends on them.
    pub fn all_hops(&self) -> Vec<Hop> {
        let visible = (0..self.places.len()).filter(|&vertex| self.places[vertex] != Place::Hub);
        // By hub, the last vertex whose hops went through it.
        let mut entered_by = vec![None; self.places.len()];
        let hops = |from| self.hops_by(from, |hub| entered_by[hub].replace(from) != Some(from));
        visible.flat_map(hops).collect()
    }

    /// By vertex, whether data can get there from `pending` in one step or more.
    pub fn reach(&self, mut pending: Vec<usize>) -> Vec<bool> {
        let mut reached = vec![false; self.places.len()];
        while let Some(vertex) = pending.pop() {
            let next = self.edges[vertex].iter().map(|edge| edge.to);
            pending.extend(next.filter(|&to| !std::mem::replace(&mut reached[to], true)));
        }
        reached
    }

    /// The hops out of `from`, in the order of the policy. Hubs that are `spent` are not entered,
    /// and those that are entered become so: a search gains nothing from a hub a second time.
    pub fn hops(&self, from: usize, spent: &mut [bool]) -> Vec<Hop> {
        self.hops_by(from, |hub| !std::mem::replace(&mut spent[hub], true))
    }

    /// The hops out of `from` through the hubs that it may `enter`.
    fn hops_by(&self, from: usize, mut enter: impl FnMut(usize) -> bool) -> Vec<Hop> {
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
                } else if enter(edge.to) {
                    pending.push_back((edge.to, cause));
                }
            }
        }
        hops
    }
}

/// The question whether, and how, data gets from some vertices to others.
#[derive(Debug)]
pub struct Query<'a> {
    pub flows: &'a Flows,
    /// Sorted.
    pub sources: Vec<usize>,
    pub is_target: Vec<bool>,
    /// The targets that are named otherwise than by `*`.
    pub is_named_target: Vec<bool>,
    /// Those of `except_through`.
    pub is_trusted: Vec<bool>,
    /// Data may arrive at these, but does not go on: they are trusted, or no run can pass through them.
    pub is_closed: Vec<bool>,
}

impl<'a> Query<'a> {
    /// The question that `claim` denies.
    pub fn new(flows: &'a Flows, claim: &Claim) -> Self {
        let Claim {
            from,
            to,
            except_through: except,
        } = claim;
        let graph = flows.graph();
        let none = vec![false; graph.places.len()];
        let (mut is_source, mut is_trusted) = (none.clone(), none.clone());
        for selection in from {
            graph
                .select(flows, selection)
                .into_iter()
                .for_each(|vertex| is_source[vertex] = true);
            // What a region starts with is in its file as well.
            if let Selection::Region(region) = *selection
                && let Some(file) = &flows.regions[region].file
            {
                is_source[graph.cell(graph.files.cell(file))] = true;
            }
            if let Selection::Secret(secret) = *selection
                && let Some(file) = flows.secrets[secret].file()
            {
                is_source[graph.cell(graph.files.cell(file))] = true;
            }
        }
        for selection in except {
            let vertices = match selection {
                Selection::Endpoint(endpoint) => {
                    vec![
                        flows
                            .site(endpoint)
                            .map_or(graph.net(), |site| graph.site(site)),
                    ]
                }
                _ => graph.select(flows, selection),
            };
            vertices
                .into_iter()
                .for_each(|vertex| is_trusted[vertex] = true);
        }
        let sources = Vec::from_iter((0..is_source.len()).filter(|&vertex| is_source[vertex]));
        let runs = flows.startable();
        // A server is assumed to keep a secret that it is sent. Nothing of the kind is assumed of other data.
        let keepers = Vec::from_iter(flows.deliveries().into_iter().filter_map(
            |(secret, site, _)| {
                let is_of_secrets = from.iter().all(|it| matches!(it, Selection::Secret(_)));
                (is_of_secrets && is_source[graph.secret(secret)]).then_some(site)
            },
        ));
        let is_closed = graph.places.iter().enumerate().map(|(vertex, place)| {
            is_trusted[vertex]
                || match *place {
                    Place::Domain(domain) => !runs[domain],
                    Place::Site(site) => keepers.contains(&site),
                    Place::Region(region) => {
                        flows.regions[region].per_instance && !is_source[vertex]
                    }
                    _ => false,
                }
        });
        let mut query = Self {
            flows,
            sources,
            is_target: none.clone(),
            is_named_target: none,
            is_closed: is_closed.collect(),
            is_trusted,
        };
        for selection in to {
            for vertex in graph.select(flows, selection) {
                let is_target = match (selection, graph.places[vertex]) {
                    (Selection::Outside, _) if query.is_trusted[vertex] => false,
                    (Selection::Outside, Place::Cell(_)) => !is_source[vertex],
                    // An endpoint's own data may go back to it.
                    (Selection::Outside, Place::Site(_)) if is_source[vertex] => {
                        query.is_fed(vertex)
                    }
                    // "Never to the network, except to this host."
                    (Selection::Net, Place::Site(site)) => !except.contains(&Selection::Endpoint(
                        flows.parties.sites[site].endpoint.clone(),
                    )),
                    _ => true,
                };
                query.is_target[vertex] |= is_target;
                query.is_named_target[vertex] |= is_target && *selection != Selection::Outside;
            }
        }
        query
    }

    /// Whether data from another source can get to `source`.
    fn is_fed(&self, source: usize) -> bool {
        let mut seen = self.is_closed.clone();
        let mut pending = Vec::from_iter(
            self.sources
                .iter()
                .copied()
                .filter(|other| *other != source),
        );
        while let Some(vertex) = pending.pop() {
            if vertex == source {
                return true;
            } else if !std::mem::replace(&mut seen[vertex], true) {
                pending.extend(self.flows.graph().edges[vertex].iter().map(|edge| edge.to));
            }
        }
        false
    }

    /// The paths that visit no vertex twice, shortest first.
    ///
    /// This is Lawler's method. Each path that is found splits the paths that remain by where they
    /// first leave it, and one search finds the best of each part.
    pub fn paths(&self) -> impl Iterator<Item = Vec<Hop>> {
        let whole = Part {
            starts: self.sources.clone(),
            prefix: Vec::new(),
            shunned: Vec::new(),
        };
        let mut open: Vec<(Vec<Hop>, Part)> = Vec::new();
        let mut unsearched = vec![whole];
        std::iter::from_fn(move || {
            open.extend(
                unsearched
                    .drain(..)
                    .filter_map(|part| Some((self.search(&part)?, part))),
            );
            let best = (0..open.len()).min_by_key(|&at| open[at].0.len())?;
            let (path, part) = open.remove(best);
            unsearched = part.without(&path);
            Some(path)
        })
    }

    /// The shortest path of a part, by breadth-first search.
    fn search(&self, part: &Part) -> Option<Vec<Hop>> {
        let graph = self.flows.graph();
        let mut spent = vec![false; graph.places.len()];
        let visited = self
            .sources
            .iter()
            .copied()
            .chain(part.prefix.iter().map(|hop| hop.to));
        visited.for_each(|vertex| spent[vertex] = true);
        let mut arrival: Vec<Option<Hop>> = vec![None; graph.places.len()];
        let mut pending = VecDeque::from(part.starts.clone());
        let mut shunned = part.shunned.as_slice();
        while let Some(vertex) = pending.pop_front() {
            if self.is_closed[vertex] {
                continue;
            }
            // A vertex that the start must avoid may still be reached by another way through the
            // same hub. So the hubs that the start enters are not marked as spent.
            let mut hops = match shunned {
                [] => graph.hops(vertex, &mut spent),
                _ => graph.hops(vertex, &mut spent.clone()),
            };
            hops.retain(|hop| !shunned.contains(&hop.to));
            shunned = &[];
            for hop in hops {
                if self.is_target[hop.to] {
                    let mut path: Vec<Hop> =
                        std::iter::successors(Some(hop), |hop| arrival[hop.from]).collect();
                    path.extend(part.prefix.iter().rev());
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

/// The paths that take `prefix` to one of `starts`, and then go anywhere but to one of `shunned`.
/// With a prefix, or with anything shunned, there is only one start.
#[derive(Debug)]
struct Part {
    starts: Vec<usize>,
    prefix: Vec<Hop>,
    shunned: Vec<usize>,
}

impl Part {
    /// Parts that hold every path of this one but `path`, once each.
    fn without(mut self, path: &[Hop]) -> Vec<Self> {
        let mut parts = Vec::new();
        for (at, hop) in path.iter().enumerate().skip(self.prefix.len()) {
            let mut shunned = std::mem::take(&mut self.shunned);
            shunned.push(hop.to);
            self.starts.retain(|&start| start != hop.from);
            parts.push(Self {
                starts: vec![hop.from],
                prefix: path[..at].to_vec(),
                shunned,
            });
        }
        parts.push(self);
        parts
    }
}
