//! Questions about a policy. Each is answered from the decisions that a launch would use.

mod diff;
mod edit;
mod explain;
mod fix;
mod inquiry;
mod permits;
mod trust;

use std::path::Path;

pub use diff::{Diff, Flow};
pub use edit::Edit;
pub use explain::{Action, Explanation, Question};
pub use fix::Fix;
pub use permits::Permit;
pub use trust::Trust;

use crate::check::links::Target;
use crate::graph::Query;
use crate::{Analysis, Diagnostics, Never, Step, Via};

impl Analysis {
    /// The paths that break `claim`, shortest first, none of which visits a node twice. There can be
    /// very many, so only the first `limit` are found.
    ///
    /// A path that the claim names is looked up in the layout, or else taken from the policy's folder.
    ///
    /// # Errors
    /// If the claim names something that the policy does not declare.
    pub fn flows(&self, claim: &Never, limit: usize) -> Result<Vec<Vec<Step>>, Diagnostics> {
        let (analysis, claim) = self.arbiter(claim)?;
        Ok(Query::new(analysis, &claim)?.paths().take(limit).collect())
    }

    /// The real paths that the policy grants, labels or maps, as against those that it only implies.
    pub(crate) fn named_files(&self) -> impl Iterator<Item = &Path> {
        let facts = &self.facts;
        let granted = self.links.iter().filter_map(|link| match &link.target {
            Target::Path(path) if link.via != Via::Program => Some(path.as_path()),
            _ => None,
        });
        let labelled = facts.policy.files.iter().map(|file| &file.path);
        let mapped = facts.policy.regions.iter().flat_map(|region| &region.file);
        let holes = self.links.iter().flat_map(|link| &link.holes);
        let granted = granted.chain(holes.map(AsRef::as_ref));
        granted.chain(labelled.chain(mapped).map(|path| facts.real(path)))
    }
}
