//! What a claim takes on trust where gateways are involved.

use std::collections::BTreeSet;

use super::{Claim, Proof};

impl Proof<'_> {
    pub(super) fn add_gateways(&self, claim: &mut Claim) {
        let (facts, graph) = (&self.analysis.facts, self.analysis.graph());
        let holds_secret = |secret: usize| self.taint.holds[graph.secret(secret)];
        for (index, domain) in facts.domains.iter().enumerate() {
            let sends = domain
                .http_rules()
                .flat_map(|(_, rule)| rule.secrets())
                .any(holds_secret);
            if sends || domain.has_gateway() && self.taint.holds[index] {
                claim
                    .basis
                    .push(format!("trusts the gateway of `{}`", domain.name.value));
            }
        }
        let deliveries = facts
            .deliveries()
            .into_iter()
            .filter(|it| holds_secret(it.0));
        for (secret, site) in
            BTreeSet::from_iter(deliveries.map(|(secret, site, _)| (secret, site)))
        {
            let (name, server) = (
                &facts.secrets[secret].name.value,
                &facts.parties.sites[site].endpoint,
            );
            let assumption = format!(
                "that the server at net:{server} does not send the secret `{name}` back, or pass it on"
            );
            if self.query.is_trusted[graph.site(site)] {
                claim.basis.push(format!("assumes {assumption}"));
            } else if self.query.is_closed[graph.site(site)] {
                claim.assume(assumption, None);
            }
        }
    }
}
