//! The endpoints that a policy names, and mistakes in its addresses.

use std::collections::BTreeMap;

use difc_core::labels::Site;

use super::names::Names;
use super::parties::object;
use crate::{Address, Diagnostic, Diagnostics, Domain, Endpoint, Never, Policy};

/// Every endpoint of a policy, sorted.
pub(super) fn sites(policy: &Policy, names: &Names, found: &mut Diagnostics) -> Vec<Site> {
    let granted = policy.domains.iter().flat_map(addresses);
    let granted = granted.filter_map(|address| match address {
        Address::Endpoint(endpoint) => Some(endpoint),
        _ => None,
    });
    let rules = policy.domains.iter().flat_map(|domain| &domain.http);
    let granted = granted.chain(rules.map(|rule| &rule.url.endpoint));
    let claimed = policy
        .never
        .iter()
        .flat_map(Never::endpoints)
        .map(|it| it.value);
    let mut all: BTreeMap<_, _> = granted.chain(claimed).map(|it| (it, None)).collect();
    for entry in &policy.endpoints {
        let (endpoint, own) = (&entry.endpoint, object(&entry.labels, names, found));
        if endpoint.port() == 0 {
            let error =
                Diagnostic::error("port 0 cannot be labelled, since it stands for any free one");
            found.push(error.at(endpoint.span, ""));
        }
        if endpoint.core.is_wildcard_name() {
            let error = Diagnostic::error(
                "a wildcard name cannot be labelled, since its addresses are not known",
            );
            found.push(
                error
                    .at(endpoint.span, "")
                    .help("label `[net]`, or each host"),
            );
        }
        if all.insert(endpoint, Some(own)).flatten().is_some() {
            let error = Diagnostic::error(format!("`{}` is labelled twice", endpoint.value));
            found.push(error.at(endpoint.span, ""));
        }
    }
    let site = |(endpoint, own): (&Endpoint, _)| Site {
        endpoint: endpoint.core.clone(),
        own,
    };
    all.into_iter().map(site).collect()
}

fn addresses(domain: &Domain) -> impl Iterator<Item = &Address> {
    let all = domain.connect.iter().chain(&domain.listen);
    all.map(|address| &address.value)
}

pub(super) fn validate(domain: &Domain, found: &mut Diagnostics) {
    let is_any_free_port = |address: &Address| matches!(address, Address::Endpoint(endpoint) if endpoint.core.is_any_free_port());
    let listen = domain
        .listen
        .iter()
        .filter(|address| !is_any_free_port(address));
    for address in domain.connect.iter().chain(listen).chain(&domain.accept) {
        if matches!(&address.value, Address::Endpoint(it) if it.port() == 0)
            || address.value == Address::Port(0)
        {
            found.push(
                Diagnostic::error("`0` is not a port from 1 to 65535")
                    .at(address.span, "")
                    .help("only `listen` takes it, as \"localhost:0\": any free loopback port"),
            );
        }
    }
    for address in &domain.accept {
        if !matches!(address.value, Address::Port(_)) {
            found.push(Diagnostic::error("`accept` takes bare ports only").at(address.span, ""));
        }
    }
    for address in &domain.connect {
        if matches!(&address.value, Address::Endpoint(it) if it.core.is_wildcard()) {
            let error = Diagnostic::error(format!("`{}` is no host to connect to", address.value));
            let help = "name the host, or give a bare port for every host";
            found.push(error.at(address.span, "").help(help));
        }
    }
}
