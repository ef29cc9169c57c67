//! The domains and objects of a policy, in the terms of the models.

use std::sync::Arc;

use difc_core::labels::{Object, Parties};

use super::names::Names;
use super::network::sites;
use super::resolve::{Resolver, order};
use crate::models::{Set, levels, tags};
use crate::{Diagnostic, Diagnostics, Labels, Policy};

pub(super) fn object(labels: &Labels, names: &Names, found: &mut Diagnostics) -> Object {
    Object {
        levels: labels
            .level
            .iter()
            .filter_map(|level| names.level(level, found))
            .collect(),
        categories: names.categories(&labels.label, found).into_iter().collect(),
        tags: tags::Label::new(
            names.tags(&labels.secrecy, found),
            names.tags(&labels.integrity, found),
        ),
    }
}

/// Resolves every name. The result is of use only if that adds no error to `found`.
pub(super) fn parties(policy: &Policy, names: &Names, found: &mut Diagnostics) -> Option<Parties> {
    let order = order(policy, names, found);
    let global = Arc::new(Set::from_iter(
        names.capabilities(&policy.tags.global, found),
    ));
    let mut resolver = Resolver {
        policy,
        names,
        found,
    };
    resolver.mentions();
    let domains = policy
        .domains
        .iter()
        .map(|each| resolver.subject(each, &global))
        .collect();
    let host = policy
        .host
        .as_ref()
        .map(|host| resolver.requests(&host.calls, &host.spawns));
    let considered = policy.regions.iter().map(|region| {
        Some(Set::from_iter(
            names.domains.find_all(region.domains.as_ref()?, found),
        ))
    });
    let considered = considered.collect();
    let sites = sites(policy, names, found);
    let mut labelled = |labels: &Labels| object(labels, names, found);
    let mut parties = Parties {
        regions: policy
            .regions
            .iter()
            .map(|region| labelled(&region.labels))
            .collect(),
        files: policy
            .files
            .iter()
            .map(|file| labelled(&file.labels))
            .collect(),
        net: labelled(&policy.net),
        sites,
        terminal: labelled(&policy.terminal),
        order: order?,
        host: host.unwrap_or_default(),
        global,
        domains,
        considered,
    };
    infer_levels(&mut parties, policy, names, found);
    parties.spread_capabilities(&names.vocabulary);
    Some(parties)
}

fn infer_levels(parties: &mut Parties, policy: &Policy, names: &Names, found: &mut Diagnostics) {
    let stated = policy
        .domains
        .iter()
        .map(|domain| names.level(domain.labels.level.as_ref()?, &mut Diagnostics::new()));
    let calls = parties
        .domains
        .iter()
        .enumerate()
        .flat_map(|(caller, subject)| {
            subject
                .requests
                .calls
                .keys()
                .map(move |&(callee, _)| (caller, callee))
        });
    match parties
        .order
        .infer(&Vec::from_iter(stated), &Vec::from_iter(calls))
    {
        Ok(levels) => parties
            .domains
            .iter_mut()
            .zip(levels)
            .for_each(|(each, level)| each.level = level),
        Err(levels::Error::NoBound(domain)) => {
            let name = &policy.domains[domain].name;
            let error = Diagnostic::error(format!("cannot infer a level for `{}`", name.value))
                .at(
                    name.span,
                    "the levels of its callers have no greatest lower bound",
                )
                .help("give it a `level`");
            found.push(error);
        }
        Err(error) => found.push(Diagnostic::error(error.to_string())),
    }
}
