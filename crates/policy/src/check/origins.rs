//! Where each name in a label was written.

use std::collections::HashMap;

use difc_core::labels::{Peer, Reason};

use super::Facts;
use super::words::label_key;
use crate::Span;

/// By holder, key and name: the first table that has it, and the place in that table.
#[derive(Debug, Clone)]
pub(crate) struct Origins(HashMap<(Peer, &'static str, String), (usize, Span)>);

impl Origins {
    fn new(facts: &Facts) -> Self {
        let policy = &facts.policy;
        let domains = (0..).zip(&policy.domains);
        let domains = domains.map(|(index, domain)| (Peer::Domain(index), &domain.labels));
        let regions = (0..).zip(&policy.regions);
        let regions = regions.map(|(index, region)| (Peer::Region(index), &region.labels));
        let files = policy.files.iter().map(|file| {
            let zone = facts.zones.cell(facts.real(&file.path));
            (Peer::Zone(zone), &file.labels)
        });
        let sites = policy.endpoints.iter().filter_map(|stated| {
            let site = facts.site(&stated.endpoint.core)?;
            Some((Peer::Site(site), &stated.labels))
        });
        let outside = [(Peer::Net, &policy.net), (Peer::Terminal, &policy.terminal)];
        let tables = domains.chain(regions).chain(files).chain(sites);

        let mut origins = HashMap::new();
        for (table, (holder, labels)) in tables.chain(outside).enumerate() {
            for (key, names) in [
                ("level", labels.level.as_slice()),
                ("label", &labels.label),
                ("secrecy", &labels.secrecy),
                ("integrity", &labels.integrity),
            ] {
                for name in names {
                    let entry = origins.entry((holder, key, name.value.clone()));
                    entry.or_insert((table, name.span));
                }
            }
        }
        Self(origins)
    }
}

impl Facts {
    /// Where the label behind `reason` was written.
    pub fn origin(&self, domain: usize, peer: Peer, reason: Reason) -> Option<Span> {
        let (holder, key, name) = match reason {
            Reason::Level(denial) => {
                let name = self.vocabulary.level_name(denial.needed)?;
                (peer, "level", name.to_owned())
            }
            Reason::Flow(direction, crossing) => {
                let holder = if direction.finds_on_peer(crossing) {
                    peer
                } else {
                    Peer::Domain(domain)
                };
                let name = self.vocabulary.member_name(crossing.member());
                (holder, label_key(crossing), name)
            }
            _ => return None,
        };
        let inherits_from = |holder: &Peer| match *holder {
            Peer::Zone(zone) => self.zones.parent(zone).map(Peer::Zone),
            Peer::Site(site) if self.parties.sites[site].own.is_none() => Some(Peer::Net),
            _ => None,
        };
        let Origins(origins) = self.origins.get_or_init(|| Origins::new(self));
        let (_, span) = std::iter::successors(Some(holder), inherits_from)
            .filter_map(|holder| origins.get(&(holder, key, name.clone())))
            .min()?;
        Some(*span).filter(|span| *span != Span::NONE)
    }
}
