//! What the gateways of a `Spec` do.

use super::{Domain, Grant, HttpRule, Resource, Spec};
use crate::net::{Address, Endpoint};

impl Domain {
    pub fn http_rules(&self) -> impl Iterator<Item = (&Grant, &HttpRule)> {
        self.grants
            .iter()
            .filter_map(|grant| match &grant.resource {
                Resource::Http(rule) => Some((grant, rule)),
                _ => None,
            })
    }

    /// Its `connect` grants on `*.name`.
    pub fn wildcard_names(&self) -> impl Iterator<Item = &Endpoint> {
        self.addresses().filter_map(|(address, _)| match address {
            Address::Endpoint(endpoint) if endpoint.is_wildcard_name() => Some(endpoint),
            _ => None,
        })
    }

    pub fn has_gateway(&self) -> bool {
        self.http_rules().next().is_some() || self.wildcard_names().next().is_some()
    }
}

impl Spec {
    /// Each secret with each site that it is sent to, and the rule that sends it.
    pub fn deliveries(&self) -> Vec<(usize, usize, &Grant)> {
        let mut all = Vec::new();
        for (grant, rule) in self.domains.iter().flat_map(Domain::http_rules) {
            for (site, known) in self.parties.sites.iter().enumerate() {
                if known.endpoint == rule.endpoint
                    || known.own.is_some() && known.endpoint.may_be(&rule.endpoint)
                {
                    all.extend(rule.secrets().map(|secret| (secret, site, grant)));
                }
            }
        }
        all
    }
}
