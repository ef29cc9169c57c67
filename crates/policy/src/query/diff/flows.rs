//! The flows that only one of two policies allows.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;

use difc_core::flows::Place;

use super::reach::Sets;
use crate::{Analysis, Endpoint, Node};

/// That data can get from one node to another, in any number of steps.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Flow {
    /// Where it starts.
    pub from: Node,
    /// Where it can arrive.
    pub to: Node,
}

impl fmt::Display for Flow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} -> {}", self.from, self.to)
    }
}

/// Each node with its vertex in the old graph and in the new one.
pub(super) type Nodes = BTreeMap<Node, [Option<usize>; 2]>;

pub(super) fn nodes(old: &Analysis, new: &Analysis) -> Nodes {
    let mut nodes = Nodes::new();
    for (side, analysis) in [old, new].into_iter().enumerate() {
        for (vertex, &place) in analysis.graph().places.iter().enumerate() {
            if !matches!(
                place,
                Place::Cell(_) | Place::Processes | Place::Scratch | Place::Hub
            ) {
                nodes.entry(analysis.facts.node(place)).or_default()[side] = Some(vertex);
            }
        }
        // To a policy that does not name it, an endpoint is just part of the network.
        for site in &analysis.facts.parties.sites {
            let vertices = [old, new].map(|it| {
                let (graph, known) = (it.graph(), it.facts.site(&site.endpoint));
                Some(known.map_or(graph.net(), |known| graph.site(known)))
            });
            let core = site.endpoint.clone();
            nodes.insert(Node::Endpoint(Endpoint { core }), vertices);
        }
        for path in analysis.named_files() {
            let cells = [old, new].map(|it| Some(it.graph().cell(it.graph().files.cell(path))));
            nodes.insert(Node::File(new.layout().shorten(path).into()), cells);
        }
    }
    nodes
}

/// In each pair, the old policy comes first.
#[derive(Debug)]
pub(super) struct FlowChanges {
    /// Sorted, each with the ids of the sets that it reaches.
    nodes: Vec<(Node, [usize; 2])>,
    /// For two sets that differ, the positions of the nodes that only the one has, and only the other.
    differences: HashMap<[usize; 2], [Vec<usize>; 2]>,
}

impl FlowChanges {
    pub fn new(old: &Analysis, new: &Analysis, nodes: &Nodes) -> Self {
        let mut sets = Sets::new();
        let reached = [(0, old.graph()), (1, new.graph())].map(|(side, graph)| {
            let mut nodes_at = vec![Vec::new(); graph.places.len()];
            for (position, vertices) in nodes.values().enumerate() {
                if let Some(vertex) = vertices[side] {
                    nodes_at[vertex].push(position);
                }
            }
            sets.reached(graph, &nodes_at)
        });
        let nodes = Vec::from_iter(nodes.iter().map(|(node, vertices)| {
            let id = |side: usize| vertices[side].map_or(Sets::EMPTY, |at| reached[side][at]);
            (node.clone(), [id(0), id(1)])
        }));
        let unequal = nodes.iter().map(|(_, ids)| *ids).filter(|[a, b]| a != b);
        let differences = HashSet::<_>::from_iter(unequal).into_iter().map(|ids| {
            let [old, new] = ids.map(|id| sets.members(id));
            let mut only = [&old - &new, &new - &old].map(Vec::from_iter);
            only.iter_mut().for_each(|nodes| nodes.sort_unstable());
            (ids, only)
        });
        let differences = differences.collect();
        Self { nodes, differences }
    }

    /// The flows of the old policy alone, or with 1 of the new one, in order.
    pub fn only_in(&self, side: usize) -> impl Iterator<Item = Flow> {
        let is_network = |node: &Node| matches!(node, Node::Net | Node::Endpoint(_));
        self.nodes.iter().flat_map(move |(from, ids)| {
            let ends = self.differences.get(ids).into_iter();
            ends.flat_map(move |only| &only[side])
                .map(|&position| &self.nodes[position].0)
                .filter(move |to| *to != from && !(is_network(from) && is_network(to)))
                .map(|to| Flow {
                    from: from.clone(),
                    to: to.clone(),
                })
        })
    }
}
