//! Where the data of one claim can get to.

use std::path::PathBuf;

use difc_core::flows::{Place, Query};
use difc_core::labels::Site;

use super::Claim;
use crate::{Analysis, Diagnostic, Diagnostics, Never, Node};

/// The search behind one claim.
#[derive(Debug)]
pub struct Proof<'a> {
    /// The analysis that was asked.
    pub(super) asked: &'a Analysis,
    /// The one whose graph decides, which between tenants is that of the pair.
    pub(super) analysis: &'a Analysis,
    pub(super) claim: difc_core::spec::Claim,
    pub(super) query: Query<'a>,
    pub(super) taint: Taint,
    pub(super) is_broken: bool,
}

/// By vertex.
#[derive(Debug, Clone)]
pub(super) struct Taint {
    /// Whether it has the data, and can pass it on.
    pub holds: Vec<bool>,
    /// Whether a step has brought the data there.
    pub written: Vec<bool>,
}

impl Analysis {
    /// # Errors
    /// If the claim names something that the policy does not declare.
    #[doc(hidden)]
    pub fn proof(&self, never: &Never) -> Result<Proof<'_>, Diagnostics> {
        let (analysis, never) = self.arbiter(never)?;
        let query = analysis.query(&never)?;
        let none = vec![false; query.is_target.len()];
        let mut taint = Taint {
            holds: none.clone(),
            written: none,
        };
        let is_broken = taint.spread(&query, query.sources.clone());
        Ok(Proof {
            asked: self,
            analysis,
            claim: analysis.facts.claim(&never)?,
            query,
            taint,
            is_broken,
        })
    }
}

impl Taint {
    /// Follows the data from `starts`, and says whether it comes to a target.
    pub fn spread(&mut self, query: &Query<'_>, mut starts: Vec<usize>) -> bool {
        let (edges, mut arrives) = (&query.flows.graph().edges, false);
        while let Some(vertex) = starts.pop() {
            if query.is_closed[vertex] || std::mem::replace(&mut self.holds[vertex], true) {
                continue;
            }
            for edge in &edges[vertex] {
                self.written[edge.to] = true;
                arrives |= query.is_target[edge.to];
                starts.push(edge.to);
            }
        }
        arrives
    }
}

impl Proof<'_> {
    /// Whether the claim's data can get to a domain, or to one instance of it.
    pub fn reaches(&self, domain: &str) -> bool {
        let names = self
            .analysis
            .policy()
            .domains
            .iter()
            .map(|it| it.name.split('[').next());
        names
            .zip(&self.taint.holds)
            .any(|(name, holds)| *holds && name == Some(domain))
    }

    /// Where the claim's data starts, and all that it can get to from there.
    pub(crate) fn nodes(&self) -> [Vec<Node>; 2] {
        let (facts, written) = (&self.analysis.facts, &self.taint.written);
        let reached = Vec::from_iter((0..written.len()).filter(|&vertex| written[vertex]));
        [&self.query.sources, &reached].map(|vertices| {
            let places = vertices.iter().map(|&vertex| facts.graph().places[vertex]);
            let visible = places.filter(|&place| place != Place::Hub);
            visible.map(|place| facts.node(place)).collect()
        })
    }

    /// The real paths in which a link could undo the claim: its sources, then all other files that
    /// its data can get to, and its targets. For a tenant's path it is the folder of all tenants.
    pub fn files(&self) -> Vec<PathBuf> {
        let (graph, query) = (self.analysis.graph(), &self.query);
        let matters = |vertex: &usize| self.taint.holds[*vertex] || query.is_named_target[*vertex];
        let vertices = query.sources.iter().copied().chain(0..graph.places.len());
        let path = |vertex: usize| match graph.places[vertex] {
            Place::Cell(cell) => Some(self.asked.facts.folders.above(graph.files.path(cell))),
            _ => None,
        };
        vertices
            .filter(matters)
            .filter_map(path)
            .map(Into::into)
            .collect()
    }

    /// Lists the labelled endpoints that get the data, since the policy answers for their servers.
    pub(super) fn add_endpoints(&self, claim: &mut Claim) {
        let graph = self.analysis.graph();
        for (index, site) in self.analysis.facts.parties.sites.iter().enumerate() {
            let vertex = graph.site(index);
            if site.own.is_some() && self.taint.written[vertex] && !self.query.is_closed[vertex] {
                let server = format!("net:{}", site.endpoint);
                claim
                    .basis
                    .push(format!("trusts the server at {server} to pass nothing on"));
                let is_other_form = |other: &Site| {
                    other.endpoint.shares_a_port(&site.endpoint)
                        && other.endpoint.ip().is_some() != site.endpoint.ip().is_some()
                };
                let sites = self.analysis.facts.parties.sites.iter().enumerate();
                for (_, other) in sites.filter(|(index, other)| {
                    self.query.is_target[graph.site(*index)] && is_other_form(other)
                }) {
                    let doubt =
                        format!("{server} is not the same server as net:{}", other.endpoint);
                    let warning = Diagnostic::warning(format!("difc cannot tell that {doubt}"))
                        .at(claim.never.span(), "which this claim needs")
                        .help("give both by name, or both by address");
                    claim.assume(format!("that {doubt}"), Some(warning));
                }
            }
        }
    }
}
