//! Claims that rest on what a private view hides.

use difc_core::flows::{Flows, Query};
use difc_core::spec::{Resource, Spec};

use super::{Claim, Proof};

impl Proof<'_> {
    /// A file that is replaced from outside is within reach until difc has covered it again.
    pub(super) fn add_hidden_files(&self, claim: &mut Claim) {
        let facts = &self.analysis.facts;
        let views = || facts.domains.iter().filter(|domain| domain.view.is_some());
        if views()
            .flat_map(|domain| domain.files())
            .all(|files| files.tree.holes.is_empty())
        {
            return;
        }
        let mut spec = Spec::clone(facts);
        for domain in spec
            .domains
            .iter_mut()
            .filter(|domain| domain.view.is_some())
        {
            for grant in &mut domain.grants {
                if let Resource::Files(files) = &mut grant.resource {
                    files.tree.holes.clear();
                }
            }
        }
        let uncovered = Flows::new(spec);
        if Query::new(&uncovered, &self.claim).paths().next().is_some() {
            let assumption = "that nothing outside the run creates or replaces what `except` or `read_only` names in a view";
            claim.assume(assumption.into(), None);
        }
    }
}
