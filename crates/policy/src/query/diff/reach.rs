//! The nodes that each vertex of a flow graph can send data to, without a search for each vertex.
//!
//! A set is kept as its own nodes and the sets that it includes, and equal ones get one id, even in
//! different graphs. So wherever two graphs are built alike, comparing ids is enough.

use std::collections::{HashMap, HashSet};

use difc_core::flows::Graph;

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
struct Set {
    nodes: Vec<usize>,
    /// Sorted ids.
    subsets: Vec<usize>,
}

/// Sets of nodes, by id.
#[derive(Debug)]
pub(super) struct Sets {
    sets: Vec<Set>,
    ids: HashMap<Set, usize>,
}

impl Sets {
    pub const EMPTY: usize = 0;

    pub fn new() -> Self {
        Self {
            sets: vec![Set::default()],
            ids: HashMap::from([(Set::default(), Self::EMPTY)]),
        }
    }

    /// By vertex, the set that it reaches in one step or more. `nodes_at` has the nodes of each vertex.
    pub fn reached(&mut self, graph: &Graph, nodes_at: &[Vec<usize>]) -> Vec<usize> {
        let mut beyond = vec![Self::EMPTY; nodes_at.len()];
        // The same with a vertex's own nodes, once its component has been seen.
        let mut with_own = vec![None; nodes_at.len()];
        for component in components(graph) {
            let edges = component.iter().flat_map(|&vertex| &graph.edges[vertex]);
            let is_cycle = edges.clone().any(|edge| with_own[edge.to].is_none());
            let next = Vec::from_iter(edges.filter_map(|edge| with_own[edge.to]));
            let next = self.id(Vec::new(), next);
            let own = component.iter().flat_map(|&vertex| &nodes_at[vertex]);
            let whole = self.id(own.copied().collect(), vec![next]);
            for vertex in component {
                with_own[vertex] = Some(whole);
                beyond[vertex] = if is_cycle { whole } else { next };
            }
        }
        beyond
    }

    pub fn members(&self, id: usize) -> HashSet<usize> {
        let (mut members, mut seen, mut pending) = (HashSet::new(), HashSet::new(), vec![id]);
        while let Some(id) = pending.pop() {
            let Set { nodes, subsets } = &self.sets[id];
            members.extend(nodes);
            pending.extend(subsets.iter().filter(|&&subset| seen.insert(subset)));
        }
        members
    }

    fn id(&mut self, mut nodes: Vec<usize>, mut subsets: Vec<usize>) -> usize {
        nodes.sort_unstable();
        subsets.retain(|&subset| subset != Self::EMPTY);
        subsets.sort_unstable();
        subsets.dedup();
        if let ([], [only]) = (&nodes[..], &subsets[..]) {
            return *only;
        }
        let entry = self.ids.entry(Set { nodes, subsets });
        *entry.or_insert_with_key(|set| {
            self.sets.push(set.clone());
            self.sets.len() - 1
        })
    }
}

/// The strongly connected components, each after all that it leads to. This is Gabow's path-based
/// search, with no recursion, since a path may have every vertex on it.
fn components(graph: &Graph) -> Vec<Vec<usize>> {
    #[derive(Clone, Copy)]
    enum State {
        Unseen,
        /// At this position of `open`.
        Open(usize),
        Done,
    }
    let mut states = vec![State::Unseen; graph.edges.len()];
    // `starts` has the positions in `open` at which a component may begin.
    let (mut open, mut starts, mut components) = (Vec::new(), Vec::new(), Vec::new());
    for root in 0..states.len() {
        let mut path = Vec::from_iter(matches!(states[root], State::Unseen).then_some((root, 0)));
        while let Some((vertex, followed)) = path.pop() {
            if followed == 0 {
                states[vertex] = State::Open(open.len());
                starts.push(open.len());
                open.push(vertex);
            }
            if let Some(edge) = graph.edges[vertex].get(followed) {
                path.push((vertex, followed + 1));
                match states[edge.to] {
                    State::Unseen => path.push((edge.to, 0)),
                    State::Open(at) => {
                        starts.truncate(starts.partition_point(|&start| start <= at))
                    }
                    State::Done => {}
                }
            } else if let Some(start) = starts.pop_if(|start| open[*start] == vertex) {
                let component = open.split_off(start);
                for &member in &component {
                    states[member] = State::Done;
                }
                components.push(component);
            }
        }
    }
    components
}
