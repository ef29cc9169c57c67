//! The flow graph: where data can go by what the policy grants, whatever the labels.
//!
//! Whatever many parties share is reached through hubs, so that the graph stays as small as the
//! policy. Hubs never show in a path.

use super::{Flows, Target};
use crate::origin::Span;
use crate::paths::PathTree;
use crate::spec::{Selection, Via};

/// What a vertex stands for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Domain(usize),
    Region(usize),
    /// A cell of [`Graph::files`].
    Cell(usize),
    Net,
    /// One of the endpoints that the policy names.
    Site(usize),
    Secret(usize),
    Terminal,
    Host,
    /// The domains' own entries in /proc.
    Processes,
    /// The domains' own scratch folders.
    Scratch,
    Hub,
}

/// What in the policy makes an edge. Each way from one visible vertex to the next has exactly one.
pub type Cause = (Via, Span);

#[derive(Debug, Clone, Copy)]
pub struct Edge {
    pub to: usize,
    pub cause: Option<Cause>,
}

/// Vertices are numbered domains first, then regions, then cells, then the rest.
#[derive(Debug, Clone)]
pub struct Graph {
    pub places: Vec<Place>,
    pub edges: Vec<Vec<Edge>>,
    /// Every path that is granted, labelled, mapped or named in a `never`.
    pub files: PathTree,
    first_region: usize,
    first_cell: usize,
    first_secret: usize,
}

impl Graph {
    /// Its vertices, with no edges yet.
    pub(super) fn new(flows: &Flows) -> Self {
        let (domains, regions) = (flows.domains.len(), flows.regions.len());
        let granted = flows.links.iter().filter_map(|link| match &link.target {
            Target::Path(path) => Some(path.as_path()),
            _ => None,
        });
        let holes = flows.links.iter().flat_map(|link| &link.holes);
        let granted = granted.chain(holes.map(AsRef::as_ref));
        let labelled = (0..flows.zones.len()).map(|zone| flows.zones.path(zone));
        let ends = flows.claims.iter().flat_map(|claim| {
            claim
                .from
                .iter()
                .chain(&claim.to)
                .chain(&claim.except_through)
        });
        let claimed = ends.filter_map(|end| match end {
            Selection::File(path) => Some(path.as_path()),
            _ => None,
        });
        let named = claimed.chain(
            flows
                .regions
                .iter()
                .flat_map(|region| &region.file)
                .map(|file| file.as_path()),
        );
        let named = named.chain(
            flows
                .secrets
                .iter()
                .filter_map(|secret| Some(secret.file()?.as_path())),
        );
        let system = flows.system.iter().map(|tree| tree.root.as_path());
        let files = PathTree::new(granted.chain(labelled).chain(named).chain(system));

        let places: Vec<Place> = (0..domains)
            .map(Place::Domain)
            .chain((0..regions).map(Place::Region))
            .chain((0..files.len()).map(Place::Cell))
            .chain([Place::Net, Place::Terminal, Place::Host])
            .chain((0..flows.parties.sites.len()).map(Place::Site))
            .chain((0..flows.secrets.len()).map(Place::Secret))
            .collect();
        let edges = vec![Vec::new(); places.len()];
        Self {
            first_secret: places.len() - flows.secrets.len(),
            places,
            edges,
            files,
            first_region: domains,
            first_cell: domains + regions,
        }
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

    pub fn secret(&self, secret: usize) -> usize {
        self.first_secret + secret
    }

    pub fn site(&self, site: usize) -> usize {
        self.net() + 3 + site
    }
}
