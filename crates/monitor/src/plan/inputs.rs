//! The files that one domain starts from, and which of them a running instance has lost.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use difc_core::Verified;
use difc_core::labels::Direction;
use difc_core::spec::{Access, Domain, Opened, Resource};

use crate::resolve::{Input, Resolution, System, walk};

#[derive(Debug)]
pub(crate) struct Inputs {
    spec: Verified,
    domain: usize,
    is_measured: bool,
    pub(super) own: Vec<Input>,
    system: Arc<System>,
}

impl Inputs {
    pub(super) fn new(
        spec: &Verified,
        domain: usize,
        stated: &difc_policy::Domain,
        resolution: &Resolution,
    ) -> Self {
        Self {
            spec: spec.clone(),
            domain,
            is_measured: stated.is_measured(),
            own: resolution.inputs(stated),
            system: Arc::clone(&resolution.system),
        }
    }

    fn domain(&self) -> &Domain {
        &self.spec.domains[self.domain]
    }

    /// A path that a domain can change is not followed again, since it could be made slow to follow.
    fn real_path(&self, input: &Input) -> PathBuf {
        match input.distrust(&self.spec) {
            Some(_) => input.way.real.clone(),
            None => walk(&input.named).real,
        }
    }

    /// Whether an instance would be without what is at this path now, unless it is resolved again.
    pub(super) fn misses(&self, input: &Input) -> bool {
        let (domain, real) = (self.domain(), self.real_path(input));
        let granted = domain
            .files()
            .filter(|files| files.opened == Opened::AtLaunch && files.passed_to.is_empty());
        let system = self
            .spec
            .system
            .iter()
            .filter(|_| domain.has(&Resource::System));
        let mut trees = granted.map(|files| &files.tree).chain(system);
        input.by_contents && self.is_measured
            || !trees.any(|tree| tree.root != real && tree.covers(&real))
    }

    pub(super) fn name(&self, input: &Input) -> String {
        let path = difc_core::paths::shorten(&input.named, &self.spec.folder);
        path.display().to_string()
    }

    /// A granted path that has been replaced, and that a running instance therefore lacks.
    pub(crate) fn lost(&self) -> Option<String> {
        let view_follows = |input: &Input| {
            self.domain().view.is_some()
                && input.distrust(&self.spec).is_none()
                && walk(&input.named) == input.way
                && input.named.is_file()
        };
        let mut granted = self
            .own
            .iter()
            .filter(|input| !input.by_contents && input.stamp.is_some());
        let lost =
            granted.find(|input| input.is_replaced() && self.misses(input) && !view_follows(input));
        lost.map(|input| self.name(input))
    }

    /// Whether the real path `path` would be granted, had it not taken the place of what was.
    pub(crate) fn has_replaced(&self, path: &Path, is_written: bool) -> bool {
        let way = if is_written {
            Direction::Out
        } else {
            Direction::In
        };
        let was_granted = |input: &Input| {
            let Ok(rest) = path.strip_prefix(self.real_path(input)) else {
                return false;
            };
            let old = input.way.real.join(rest);
            self.spec
                .grants_for(self.domain, Access::File(&old, way))
                .next()
                .is_some()
        };
        let mut all = self.own.iter().chain(&self.system.members);
        all.any(|input| input.is_replaced() && was_granted(input))
    }
}
