//! What a change to a policy does to its claims, and to the code that it trusts.

use std::collections::{BTreeSet, HashMap};

use difc_core::flows::Query;

use super::flows::Nodes;
use crate::{Analysis, Domain, Never};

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
    // By successor, the old vertex of each node that it trusts.
    let trusted = Vec::from_iter(successors.iter().map(|successor| {
        let all = nodes.values();
        let trusted = all.filter(|[_, new]| new.is_some_and(|new| successor.is_trusted[new]));
        Vec::from_iter(trusted.map(|[old, _]| *old))
    }));
    let mut by_source = HashMap::<usize, Vec<usize>>::new();
    for (index, successor) in successors.iter().enumerate() {
        for &source in &successor.sources {
            by_source.entry(source).or_default().push(index);
        }
    }
    let is_kept = |claim: Query<'_>| {
        let trusts_no_more = |successor: &usize| {
            let mut trusted = trusted[*successor].iter();
            trusted.all(|old| old.is_some_and(|old| claim.is_trusted[old]))
        };
        let sources = common
            .iter()
            .filter(|(old, _)| claim.sources.binary_search(old).is_ok());
        // Sources that the same claims speak of need be looked at only once.
        let groups = BTreeSet::from_iter(sources.map(|(_, new)| by_source.get(new)));
        let targets = Vec::from_iter(common.iter().filter(|(old, _)| claim.is_target[*old]));
        (0..successors.len()).any(|it| trusts_no_more(&it))
            && groups.into_iter().all(|group| {
                let chosen = group.into_iter().flatten().copied().filter(trusts_no_more);
                let chosen = Vec::from_iter(chosen.map(|it| &successors[it]));
                let is_covered = |new: usize| chosen.iter().any(|it| it.is_target[new]);
                !chosen.is_empty() && targets.iter().all(|(_, new)| is_covered(*new))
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
        let earlier = before.entries.iter().filter(|it| it.auth.is_some());
        let earlier = HashMap::<_, _>::from_iter(earlier.map(|it| (&it.name.value, &it.auth)));
        for entry in &after.entries {
            let earlier = earlier.get(&entry.name.value);
            if entry.auth.is_some() && earlier.is_some_and(|auth| **auth != entry.auth) {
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
