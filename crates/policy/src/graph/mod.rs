//! The flow graph: where data can go by what the policy grants, whatever the labels.
//!
//! Whatever many parties share is reached through hubs, so that the graph stays as small as the
//! policy. Hubs never show in a path.

mod edges;
mod search;
mod step;

use std::path::Path;

pub(crate) use search::{Hop, Query};
pub use step::Step;
pub(crate) use step::noun;

use crate::check::links::{Target, Via};
use crate::tree::PathTree;
use crate::{Analysis, PathRole, Span};

/// What a vertex stands for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Place {
    Domain(usize),
    Region(usize),
    /// A cell of [`Graph::files`].
    Cell(usize),
    Net,
    /// One of the endpoints that the policy names.
    Site(usize),
    Terminal,
    Host,
    /// The domains' own entries in /proc.
    Processes,
    /// The domains' own scratch folders.
    Scratch,
    Hub,
}

/// What in the policy makes an edge. Each way from one visible vertex to the next has exactly one.
pub(crate) type Cause = (Via, Span);

#[derive(Debug, Clone, Copy)]
pub(crate) struct Edge {
    pub to: usize,
    pub cause: Option<Cause>,
}

/// Vertices are numbered domains first, then regions, then cells, then the rest.
#[derive(Debug, Clone)]
pub(crate) struct Graph {
    pub places: Vec<Place>,
    pub edges: Vec<Vec<Edge>>,
    /// Every path that is granted, labelled, mapped or named in a `never`.
    pub files: PathTree,
    first_region: usize,
    first_cell: usize,
}

impl Graph {
    pub fn new(analysis: &Analysis) -> Self {
        let facts = &analysis.facts;
        let (domains, regions) = (facts.policy.domains.len(), facts.policy.regions.len());
        let granted = analysis.links.iter().filter_map(|link| match &link.target {
            Target::Path(path) => Some(path.as_path()),
            _ => None,
        });
        let holes = analysis.links.iter().flat_map(|link| &link.holes);
        let granted = granted.chain(holes.map(AsRef::as_ref));
        let labelled = (0..facts.zones.len()).map(|zone| facts.zones.path(zone));
        let named = facts.policy.mentions().into_iter();
        let named = named
            .filter(|it| matches!(it.role, PathRole::Region | PathRole::Never))
            .map(|it| facts.real(it.path));
        let system = facts.layout.system.iter().map(AsRef::<Path>::as_ref);
        let files = PathTree::new(granted.chain(labelled).chain(named).chain(system));

        let places: Vec<Place> = (0..domains)
            .map(Place::Domain)
            .chain((0..regions).map(Place::Region))
            .chain((0..files.len()).map(Place::Cell))
            .chain([Place::Net, Place::Terminal, Place::Host])
            .chain((0..facts.parties.sites.len()).map(Place::Site))
            .collect();
        let edges = vec![Vec::new(); places.len()];
        let graph = Self {
            places,
            edges,
            files,
            first_region: domains,
            first_cell: domains + regions,
        };
        edges::add(analysis, graph)
    }

    pub fn region(&self, region: usize) -> usize {
        self.first_region + region
    }

    pub fn cell(&self, cell: usize) -> usize {
        self.first_cell + cell
    }

    pub fn net(&self) -> usize {
        self.cell(self.files.len())
    }

    pub fn terminal(&self) -> usize {
        self.net() + 1
    }

    pub fn host(&self) -> usize {
        self.net() + 2
    }

    pub fn site(&self, site: usize) -> usize {
        self.net() + 3 + site
    }
}
