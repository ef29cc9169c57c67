//! Vertices that have the same labels and the same hops, so that one can stand for the rest.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use difc_core::flows::{Graph, Place, Target};
use difc_core::labels::Object;
use difc_core::spec::Selection;

use crate::Analysis;

/// Fewer than this are easier to read apart.
const MIN_MEMBERS: usize = 4;

#[derive(PartialEq, Eq, Hash)]
enum Kind<'a> {
    Regions {
        audience: usize,
        per_instance: bool,
    },
    /// Paths that only have labels, with no other named path beneath them.
    Paths {
        parent: usize,
        labels: &'a Object,
    },
}

/// By vertex, the first vertex of its group, which for most is itself.
pub(super) fn leaders(analysis: &Analysis) -> Vec<usize> {
    let (facts, graph) = (&analysis.facts, analysis.graph());
    let ends = facts.claims.iter().flat_map(|claim| {
        let ends = claim.from.iter().chain(&claim.to);
        ends.chain(&claim.except_through)
    });
    let (mut claimed_regions, mut singled_out) = (HashSet::new(), HashSet::<&Path>::new());
    for end in ends {
        match end {
            Selection::Region(region) => claimed_regions.extend([*region]),
            Selection::File(path) => singled_out.extend([path.as_path()]),
            _ => {}
        }
    }
    for link in facts.links() {
        if let Target::Path(path) = &link.target {
            singled_out.insert(path);
        }
        singled_out.extend(link.holes.iter().map(|hole| hole.as_path()));
    }
    let mapped = facts.regions.iter().flat_map(|region| &region.file);
    singled_out.extend(mapped.map(|file| file.as_path()));
    singled_out.extend(
        facts
            .secrets
            .iter()
            .filter_map(|secret| Some(secret.file()?.as_path())),
    );
    singled_out.extend(facts.system.iter().map(|tree| tree.root.as_path()));

    let kind = |place: Place| match place {
        Place::Region(index) if !claimed_regions.contains(&index) => {
            let region = &facts.regions[index];
            region.file.is_none().then_some(Kind::Regions {
                audience: facts.audiences().of[index],
                per_instance: region.per_instance,
            })
        }
        Place::Cell(cell) => {
            let path = graph.files.path(cell);
            let is_plain = !singled_out.contains(path) && graph.files.cells(path).nth(1).is_none();
            Some(Kind::Paths {
                parent: graph.files.parent(cell).filter(|_| is_plain)?,
                labels: &facts.zone_labels[facts.zones.cell(path)],
            })
        }
        _ => None,
    };
    let mut groups = HashMap::<_, Vec<usize>>::new();
    for (vertex, &place) in graph.places.iter().enumerate() {
        if let Some(kind) = kind(place) {
            groups.entry(kind).or_default().push(vertex);
        }
    }
    let mut leaders = Vec::from_iter(0..graph.places.len());
    for members in groups.values().filter(|it| it.len() >= MIN_MEMBERS) {
        members.iter().for_each(|&it| leaders[it] = members[0]);
    }
    leaders
}

/// `graph` with only the edges that lie between leaders.
pub(super) fn of_leaders(graph: &Graph, leaders: &[usize]) -> Graph {
    let mut graph = graph.clone();
    for (vertex, edges) in graph.edges.iter_mut().enumerate() {
        edges.retain(|edge| leaders[vertex] == vertex && leaders[edge.to] == edge.to);
    }
    // Each path has a hub of its own, which every writer of the folder would still visit.
    let vertices = graph.places.iter().zip(&graph.edges);
    let is_dead_end =
        Vec::from_iter(vertices.map(|(place, edges)| *place == Place::Hub && edges.is_empty()));
    for edges in &mut graph.edges {
        edges.retain(|edge| !is_dead_end[edge.to]);
    }
    graph
}
