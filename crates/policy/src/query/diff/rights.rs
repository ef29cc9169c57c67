//! The rights that only one of two policies gives.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use difc_core::paths::within;

use crate::query::permits::{Permit, Permits, SYSTEM};
use crate::{Address, Analysis};

/// In each pair, the old policy comes first.
#[derive(Debug)]
pub(super) struct RightChanges<'a> {
    analyses: [&'a Analysis; 2],
    permits: [Permits<'a>; 2],
}

impl<'a> RightChanges<'a> {
    pub fn new(old: &'a Analysis, new: &'a Analysis) -> Self {
        let permits = |(this, other)| Permits::less_regions_of(this, Some(other));
        Self {
            analyses: [old, new],
            permits: [(old, new), (new, old)].map(permits),
        }
    }

    /// The rights of the old policy alone, or with 1 of the new one.
    pub fn only_in(&self, side: usize) -> impl Iterator<Item = Permit> {
        let (permits, others) = (&self.permits[side], &self.permits[1 - side]);
        let (this, other) = (self.analyses[side], self.analyses[1 - side]);
        let system = HashSet::from_iter(other.layout().system.iter().map(AsRef::as_ref));
        let granted = permits.holders().flat_map(move |holder| {
            beyond(
                permits.of(holder),
                &others.apart_from_regions(holder),
                &system,
            )
        });
        granted.chain(undenied(other, this))
    }
}

/// Those of `permits` that `others` do not imply, in a policy whose system set is `system`.
fn beyond(mut permits: Vec<Permit>, others: &[Permit], system: &HashSet<&Path>) -> Vec<Permit> {
    let (mut named, mut paths) = (HashSet::new(), HashMap::<_, Vec<_>>::new());
    for other in others {
        match &other.path {
            Some(path) => paths
                .entry((other.holder.as_str(), other.action, path.as_path()))
                .or_default()
                .push(other),
            None => named.extend([(other.holder.as_str(), other.action, other.target.as_str())]),
        }
    }
    let is_implied = |permit: &Permit| {
        let (holder, action) = (permit.holder.as_str(), permit.action);
        let Some(path) = &permit.path else {
            if let ("connect" | "listen", Ok(Address::Endpoint(it))) =
                (action, permit.target.parse())
                && it.core.ports().len() == 1
                && named.contains(&(holder, action, &Address::Port(it.port()).to_string()))
            {
                return true;
            }
            let stronger = if action == "call-with-auth" {
                "call"
            } else {
                action
            };
            return [action, stronger]
                .iter()
                .any(|&it| named.contains(&(holder, it, &permit.target)));
        };
        let has_system = named.contains(&(holder, action, SYSTEM));
        let is_left_out = within(&permit.holes);
        let is_spared = |hole: &PathBuf| {
            is_left_out(hole) || !(hole.starts_with(path) || path.starts_with(hole))
        };
        // An ordinary grant also lists folders, and makes, runs and removes files.
        let covers = |grant: &&Permit| {
            (permit.on_request || !grant.on_request) && grant.holes.iter().all(is_spared)
        };
        path.ancestors().any(|above| {
            let mut grants = paths.get(&(holder, action, above)).into_iter().flatten();
            grants.any(covers) || has_system && system.contains(above)
        })
    };
    permits.retain(|permit| !is_implied(permit));
    permits
}

/// The system calls that a domain is denied by name in `strict` and no longer in `lax`, and the
/// limits that `lax` raises or lifts.
fn undenied(strict: &Analysis, lax: &Analysis) -> Vec<Permit> {
    let mut permits = Vec::new();
    for domain in &strict.policy().domains {
        let Some(other) = lax.domain(&domain.name) else {
            continue;
        };
        let denied: BTreeSet<&str> = other
            .stated()
            .syscalls
            .deny
            .iter()
            .map(|it| it.as_str())
            .collect();
        let freed = domain
            .syscalls
            .deny
            .iter()
            .filter(|call| !denied.contains(call.as_str()));
        let limits = domain
            .limits
            .amounts()
            .into_iter()
            .zip(other.stated().limits.amounts());
        let raised = limits.filter_map(|((key, tight), (_, loose))| {
            let tight = *tight?;
            loose
                .is_none_or(|loose| *loose > tight)
                .then(|| ("exceed", format!("limits.{key}")))
        });
        let freed = freed.map(|call| ("syscall", call.value.clone()));
        let permit = |(action, target)| Permit::new(&domain.name, action, target);
        permits.extend(freed.chain(raised).map(permit));
    }
    permits
}
