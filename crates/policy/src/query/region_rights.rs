//! Rights to regions, domain by domain. A short policy can give millions, so regions with the same
//! holders are looked at once.

use std::collections::BTreeMap;

use crate::{Analysis, Right};

/// The rights of one policy, less those that an `other` gives too.
#[derive(Debug)]
pub(super) struct RegionRights<'a> {
    analysis: &'a Analysis,
    other: Option<&'a Analysis>,
    /// By domain, the audiences in which it has a right at launch.
    audiences: Vec<Vec<usize>>,
    /// By audience, its regions, grouped by the audience that they have in `other`.
    groups: Vec<BTreeMap<Option<usize>, Vec<usize>>>,
}

impl<'a> RegionRights<'a> {
    pub fn new(analysis: &'a Analysis, other: Option<&'a Analysis>) -> Self {
        let facts = &analysis.facts;
        let lists = &facts.audiences().lists;
        let mut audiences = vec![Vec::new(); facts.domains.len()];
        for (audience, (_, seats)) in lists.iter().enumerate() {
            for seat in seats.iter().filter(|seat| seat.right != Right::None) {
                audiences[seat.domain].push(audience);
            }
        }
        let mut groups = vec![BTreeMap::<_, Vec<_>>::new(); lists.len()];
        for (region, &audience) in facts.audiences().of.iter().enumerate() {
            let in_other = other.and_then(|other| {
                let same = other.facts.names.regions.get(&facts.regions[region].name)?;
                Some(other.facts.audiences().of[same])
            });
            groups[audience].entry(in_other).or_default().push(region);
        }
        Self {
            analysis,
            other,
            audiences,
            groups,
        }
    }

    /// The names of the regions to which `domain` has the right `needed`, in order.
    pub fn with(&self, domain: usize, needed: Right) -> Vec<&'a str> {
        let facts = &self.analysis.facts;
        let name = |region: &usize| facts.regions[*region].name.as_str();
        let before = self
            .other
            .and_then(|other| other.domain(facts.domain_name(domain)));
        let is_new = |regions: &&Vec<usize>| {
            facts.audiences().right(domain, regions[0]) >= needed
                && before.is_none_or(|before| before.right(name(&regions[0])) < needed)
        };
        let audiences = self.audiences[domain].iter();
        let groups = audiences.flat_map(|&audience| self.groups[audience].values());
        let mut names = Vec::from_iter(groups.filter(is_new).flatten().map(name));
        names.sort();
        names
    }
}
