//! Paths that need not exist when a policy is checked: `optional`, `create` and `except`.

use std::path::Path;
use std::sync::Arc;

use difc_policy::{Diagnostic, NamedPath, PathRole, Policy};
use nix::errno::Errno;

use super::Resolution;
use crate::error::reason;
use difc_sandbox::files::PathFd;

impl Resolution {
    /// Whether a run makes the folder `real`, for itself or on the way to another.
    pub(super) fn will_create(&self, named: &[NamedPath<'_>], real: &Path) -> bool {
        let created = named.iter().filter(|named| named.create);
        created
            .filter_map(|named| self.layout.real(named.path))
            .any(|folder| folder.starts_with(real))
    }

    /// Whether it is no mistake that nothing is at `real`, where `path` leads.
    pub(super) fn may_be_absent(
        &self,
        all: &[NamedPath<'_>],
        path: &NamedPath<'_>,
        real: &Path,
    ) -> bool {
        let is_foreseen = |other: &NamedPath<'_>| {
            (other.optional || other.role == PathRole::Except)
                && self.layout.real(other.path) == Some(real)
        };
        match path.role {
            _ if path.optional => true,
            PathRole::Except => true,
            PathRole::Output | PathRole::Socket => real
                .parent()
                .is_some_and(|parent| self.will_create(all, parent)),
            PathRole::Label | PathRole::Never if all.iter().any(is_foreseen) => true,
            PathRole::Region => false,
            _ => self.will_create(all, real),
        }
    }

    /// What a run starts from: this, with the folders that the policy has it create, and whatever
    /// else has appeared where a grant or a working folder was checked.
    pub(crate) fn for_launch(&self, policy: &Policy) -> Result<Self, Diagnostic> {
        let (mut complete, mut named) = (self.clone(), policy.paths());
        // An earlier run may have saved a region, which puts a new file in the place of the old one.
        for region in named.iter().filter(|path| path.role == PathRole::Region) {
            let Some(old) = self.places.get(region.path) else {
                continue;
            };
            if let Ok(new) = PathFd::at_real_path(&old.real, false).map(Arc::new) {
                let names = complete
                    .places
                    .values_mut()
                    .filter(|place| place.real == old.real);
                names.for_each(|place| *place = Arc::clone(&new));
            }
        }
        named.retain(|path| {
            matches!(
                path.role,
                PathRole::Read | PathRole::Write | PathRole::Cwd | PathRole::Tenants
            )
        });
        named.sort_by_key(|path| !path.create);
        for named in named
            .iter()
            .filter(|path| !self.places.contains_key(path.path))
        {
            let real = self.layout.real(named.path).unwrap_or(named.path);
            match PathFd::at_real_path(real, named.create) {
                Ok(place) => drop(complete.places.insert(named.path.into(), Arc::new(place))),
                Err(Errno::ENOENT) if named.optional => {}
                Err(errno) => {
                    let verb = if named.create { "create" } else { "open" };
                    let error = format!("cannot {verb} `{}`: {}", real.display(), reason(errno));
                    return Err(Diagnostic::error(error).at(named.span, ""));
                }
            }
        }
        Ok(complete)
    }
}
