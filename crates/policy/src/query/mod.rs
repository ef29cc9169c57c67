//! Questions about a policy. Each is answered from the decisions that a launch would use.

mod diff;
mod edit;
mod explain;
mod fix;
mod inquiry;
mod permits;
mod region_rights;
mod step;
mod trust;

use std::ffi::{OsStr, OsString};
use std::path::Path;

pub use diff::{Comparison, Diff, Flow, Side};
pub use edit::Edit;
pub use explain::{Action, Explanation, Question};
pub use fix::Fix;
pub use permits::{Permit, Permits};
pub use step::Step;
pub(crate) use step::noun;
pub use trust::Trust;

use difc_core::flows::Target;
use difc_core::flows::{Hop, Query};

use crate::{Analysis, Diagnostics, Never, Node, Via};

impl Analysis {
    /// The paths that break `claim`, shortest first, none of which visits a node twice. There can be
    /// very many, so only the first `limit` are found.
    ///
    /// A path that the claim names is looked up in the layout, or else taken from the policy's folder.
    ///
    /// # Errors
    /// If the claim names something that the policy does not declare.
    pub fn flows(&self, claim: &Never, limit: usize) -> Result<Vec<Vec<Step>>, Diagnostics> {
        let (analysis, question) = self.arbiter(claim)?;
        let query = analysis.query(&question)?;
        let steps = |path: Vec<Hop>| {
            Vec::from_iter(path.into_iter().map(|hop| Step::new(&analysis.facts, hop)))
        };
        let mut paths = Vec::from_iter(query.paths().take(limit).map(steps));
        if let Some(tenants) = self
            .named_tenants(claim)
            .filter(|_| analysis.policy().is_pair)
        {
            let nodes = paths
                .iter_mut()
                .flatten()
                .flat_map(|step| [&mut step.from, &mut step.to]);
            nodes.for_each(|node| self.name_tenants(node, &tenants));
        }
        Ok(paths)
    }

    /// The question that `never` denies.
    pub(crate) fn query(&self, never: &Never) -> Result<Query<'_>, Diagnostics> {
        Ok(Query::new(&self.facts, &self.facts.claim(never)?))
    }

    /// Gives a node of the pair the names of the tenants that were asked about.
    fn name_tenants(&self, node: &mut Node, [a, b]: &[OsString; 2]) {
        let tenant = |name: &OsStr| if name == "A" { a } else { b }.clone();
        match node {
            Node::File(path) => {
                let real = self
                    .facts
                    .folders
                    .rename(&self.layout().folder.join(&path), tenant);
                *path = self.layout().shorten(&real).into();
            }
            Node::Domain(name) => {
                if let Some((domain, values)) = name.trim_end_matches(']').split_once('[') {
                    let values = values
                        .split(',')
                        .map(|it| tenant(it.as_ref()).display().to_string());
                    *name = format!("{domain}[{}]", Vec::from_iter(values).join(","));
                }
            }
            _ => {}
        }
    }

    /// The real paths that the policy grants, labels, maps or makes a claim about, as against those that it only implies.
    pub(crate) fn named_files(&self) -> impl Iterator<Item = &Path> {
        let facts = &self.facts;
        let granted = self
            .facts
            .links()
            .iter()
            .filter_map(|link| match &link.target {
                Target::Path(path) if link.via != Via::Program => Some(path.as_path()),
                _ => None,
            });
        let labelled = facts.policy.files.iter().map(|file| &file.path);
        let mapped = facts.policy.regions.iter().flat_map(|region| &region.file);
        let holes = self.facts.links().iter().flat_map(|link| &link.holes);
        let granted = granted.chain(holes.map(AsRef::as_ref));
        let named = labelled.chain(mapped).map(|path| path.as_path());
        granted.chain(
            named
                .chain(self.claimed_files())
                .map(|path| facts.real(path)),
        )
    }

    /// The paths in its claims, as named.
    pub(crate) fn claimed_files(&self) -> impl Iterator<Item = &Path> {
        self.policy().never.iter().flat_map(|never| {
            let ends = never
                .from
                .iter()
                .chain(&never.to)
                .filter_map(|end| end.path());
            ends.chain(never.except_through.iter().filter_map(|gate| gate.path()))
        })
    }
}
