//! What a change to a policy does to its claims, and to the code that it trusts.

use std::collections::{BTreeMap, BTreeSet};

use difc_core::flows::Query;

use crate::{Analysis, Domain, Never, Node};

/// Each node with its vertex in the old graph and in the new one.
pub(super) type Nodes = BTreeMap<Node, [Option<usize>; 2]>;

/// For each claim of `old` that is not between tenants, whether those of `new` say as much.
pub(super) fn kept(old: &Analysis, new: &Analysis, nodes: &Nodes) -> Vec<bool> {
    fn queries(analysis: &Analysis) -> impl Iterator<Item = Option<Query<'_>>> {
        let direct = analysis
            .policy()
            .never
            .iter()
            .filter(|it| it.between.is_none());
        direct.map(|never| analysis.query(never).ok())
    }
    let successors = Vec::from_iter(queries(new).flatten());
    let common = Vec::from_iter(nodes.values().filter_map(|[old, new]| old.zip(*new)));
    let is_kept = |claim: Query<'_>| {
        let trusts_no_more = |it: &&Query<'_>| {
            let mut trusted = nodes
                .values()
                .filter(|[_, new]| new.is_some_and(|new| it.is_trusted[new]));
            trusted.all(|[old, _]| old.is_some_and(|old| claim.is_trusted[old]))
        };
        let successors = Vec::from_iter(successors.iter().filter(trusts_no_more));
        let sources = common
            .iter()
            .filter(|(old, _)| claim.sources.binary_search(old).is_ok());
        // Sources that the same claims speak of need be looked at only once.
        let groups = BTreeSet::from_iter(sources.map(|(_, new)| {
            Vec::from_iter(
                successors
                    .iter()
                    .map(|it| it.sources.binary_search(new).is_ok()),
            )
        }));
        let targets = || common.iter().filter(|(old, _)| claim.is_target[*old]);
        !successors.is_empty()
            && groups.iter().all(|group| {
                let chosen = || {
                    successors
                        .iter()
                        .zip(group)
                        .filter(|(_, is_chosen)| **is_chosen)
                };
                chosen().next().is_some()
                    && targets().all(|(_, new)| chosen().any(|(it, _)| it.is_target[*new]))
            })
    };
    queries(old)
        .map(|claim| claim.is_some_and(is_kept))
        .collect()
}

/// The claims of `old` that are between tenants, or that are not.
pub(super) fn stated(old: &Analysis, between: bool) -> impl Iterator<Item = &Never> {
    old.policy()
        .never
        .iter()
        .filter(move |it| it.between.is_some() == between)
}

/// How the code of each trusted domain has changed, in sentences.
pub(super) fn changed_code(old: &Analysis, new: &Analysis) -> Vec<String> {
    let by_labels = new.trusted().into_iter().map(|trust| trust.domain);
    let by_claims = new
        .claims()
        .iter()
        .flat_map(|claim| claim.trusted_domains())
        .map(String::from);
    let trusted = BTreeSet::from_iter(by_labels.chain(by_claims));
    let mut changes = Vec::new();
    for after in &new.policy().domains {
        let name = &after.name.value;
        let Some(before) = old.domain(name).map(|it| it.stated()) else {
            continue;
        };
        for entry in &after.entries {
            let mut earlier = before
                .entries
                .iter()
                .filter(|it| it.name == entry.name && it.auth.is_some());
            if entry.auth.is_some() && earlier.any(|it| it.auth != entry.auth) {
                changes.push(format!("`{name}.{}` has another `auth`", entry.name.value));
            }
        }
        if !trusted.contains(name) {
            continue;
        }
        // A pin where there was none only narrows what can run.
        let mut unpinned = after.clone();
        unpinned.sha256.take_if(|_| before.sha256.is_none());
        unpinned.report.take_if(|_| before.report.is_none());
        unpinned.issuer.take_if(|_| before.issuer.is_none());
        let (was, is) = (old.program_of(before), new.program_of(after));
        if was != new.program_of(&unpinned) {
            changes.push(format!("`{name}` runs {is}, and ran {was}"));
        } else if before.issuer.is_some() && issuer_key(old, before) != issuer_key(new, after) {
            changes.push(format!("the issuer of `{name}` has another key"));
        }
        let variables = |it: &Domain| {
            BTreeSet::from_iter(
                it.env
                    .iter()
                    .map(|(name, value)| (name.value.clone(), value.value.clone())),
            )
        };
        if variables(before) != variables(after) {
            changes.push(format!("`{name}` has another `env`"));
        }
        if before.cwd.as_ref().map(|it| old.facts.real(it))
            != after.cwd.as_ref().map(|it| new.facts.real(it))
        {
            changes.push(format!("`{name}` has another `cwd`"));
        }
    }
    changes
}

fn issuer_key<'a>(analysis: &'a Analysis, domain: &Domain) -> Option<&'a str> {
    let mut issuers = analysis.policy().issuers.iter();
    issuers
        .find(|it| Some(&it.name) == domain.issuer.as_ref())
        .map(|it| it.key.as_str())
}
