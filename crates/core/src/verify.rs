//! The proof: the one way from a `Spec` to something that can be run.

use std::ops::Deref;
use std::sync::Arc;

use crate::flows::{Flows, Hop, Link, Query, Target};
use crate::labels::{Peer, Reason};
use crate::paths::is_in;
use crate::spec::{SecretSource, Variable};

/// A `Spec` whose grants keep to its labels, and whose claims hold.
#[derive(Debug, Clone)]
pub struct Verified(Arc<Flows>);

impl Verified {
    pub(crate) fn flows(&self) -> Arc<Flows> {
        Arc::clone(&self.0)
    }
}

impl Deref for Verified {
    type Target = Flows;

    fn deref(&self) -> &Flows {
        &self.0
    }
}

/// Why a `Spec` is unsound. The numbers are positions in its lists.
#[derive(Debug, Clone)]
pub enum Violation {
    /// A link would move data against the labels of its domain and of `peer`.
    Link {
        link: usize,
        peer: Peer,
        reason: Reason,
    },
    /// A region's file is a device, or covers something else that is no plain file.
    SpecialFile { region: usize },
    /// A region would move data against the labels that its file has in `zone`.
    Mapping {
        region: usize,
        zone: usize,
        reason: Reason,
    },
    /// A domain is given a secret's variable, or by a link its file.
    SecretGranted {
        secret: usize,
        domain: usize,
        link: Option<usize>,
    },
    /// A secret would go to this site against the labels of its file.
    SecretSent {
        secret: usize,
        site: usize,
        reason: Reason,
    },
    /// Data can take this path, which the claim denies.
    Claim { claim: usize, path: Vec<Hop> },
    /// It has tenants, and its form for two of them was not verified.
    Tenants,
}

/// Checks every link against the labels, and every claim against the flow graph.
///
/// In a `Spec` with tenants they are all folded into one. What lies between two of them is decided
/// on `pair`, which is the same policy written out for two.
///
/// # Errors
/// All that is wrong.
pub fn verify(flows: &Arc<Flows>, pair: Option<&Verified>) -> Result<Verified, Vec<Violation>> {
    let mut violations =
        Vec::from_iter((0..flows.regions.len()).filter_map(|region| mapping(flows, region)));
    // A file on request is judged when it is asked for, by the labels of that moment.
    for (index, link) in flows
        .links()
        .iter()
        .enumerate()
        .filter(|(_, link)| !link.on_request)
    {
        let mut findings = flows.judge(link).into_iter();
        violations.extend(findings.find_map(|(peer, verdict)| {
            Some(Violation::Link {
                link: index,
                peer,
                reason: verdict.denial()?,
            })
        }));
    }
    violations.extend((0..flows.secrets.len()).filter_map(|secret| exposure(flows, secret)));
    for (index, claim) in flows.claims.iter().enumerate() {
        let path = Query::new(flows, claim).paths().next();
        violations.extend(path.map(|path| Violation::Claim { claim: index, path }));
    }
    if flows.has_tenants() && pair.is_none() {
        violations.push(Violation::Tenants);
    }
    if violations.is_empty() {
        Ok(Verified(Arc::clone(flows)))
    } else {
        Err(violations)
    }
}

fn mapping(flows: &Flows, region: usize) -> Option<Violation> {
    let file = &flows.regions[region].file.as_ref()?.value;
    if Target::of_path(file, flows.scratch.as_deref()) != [Target::Path(file.clone())] {
        return Some(Violation::SpecialFile { region });
    }
    let (labels, is_written) = (
        &flows.parties.regions[region],
        flows.audiences().is_written(region),
    );
    flows.zones.cells(file).find_map(|zone| {
        let reason = flows
            .parties
            .may_map(labels, &flows.zone_labels[zone], is_written)
            .denial()?;
        Some(Violation::Mapping {
            region,
            zone,
            reason,
        })
    })
}

fn exposure(flows: &Flows, secret: usize) -> Option<Violation> {
    let granted = |domain, link| Violation::SecretGranted {
        secret,
        domain,
        link,
    };
    let file = match &flows.secrets[secret].source {
        SecretSource::File(file) => file,
        SecretSource::Variable(name) => {
            let passes = |variable: &Variable| match variable {
                Variable::Pass(passed) => passed == name.as_str(),
                Variable::PassAll(prefix) => name.starts_with(prefix),
                Variable::Set(..) | Variable::Scratch(_) => false,
            };
            let mut domains = flows.domains.iter();
            return Some(granted(
                domains.position(|it| it.command.env.iter().any(passes))?,
                None,
            ));
        }
    };
    let reaches = |link: &Link| match &link.target {
        Target::Path(path) => {
            flows.folders.fold(file).starts_with(path) && !is_in(&link.holes, file)
        }
        Target::System => flows.is_in_system(file),
        _ => false,
    };
    if let Some(link) = flows.links().iter().position(reaches) {
        return Some(granted(flows.links()[link].domain, Some(link)));
    }
    let (parties, labels) = (&flows.parties, &flows.zone_labels[flows.zones.cell(file)]);
    let mut deliveries = flows.deliveries().into_iter().filter(|it| it.0 == secret);
    deliveries.find_map(|(_, site, _)| {
        let server = parties.sites[site].own.as_ref().unwrap_or(&parties.net);
        let reason = parties.may_map(server, labels, false).denial()?;
        Some(Violation::SecretSent {
            secret,
            site,
            reason,
        })
    })
}
