//! Each domain's right to each region.

use std::collections::HashMap;

use super::names::Member;
use super::parties::{Object, Parties};
use crate::models::Right;
use crate::models::tags::Capability;

/// A domain that has, or could get, some right to a region.
#[derive(Debug, Clone, Copy)]
pub struct Seat {
    pub domain: usize,
    /// At launch.
    pub right: Right,
    /// Under the best label that it could come to have.
    pub attainable: Right,
}

/// Regions with the same labels and the same `domains` have the same seats, and share one list.
#[derive(Debug, Clone)]
pub struct Audiences {
    /// Each with the first region that has it, and sorted by domain.
    pub lists: Vec<(usize, Vec<Seat>)>,
    /// By region, its position in `lists`.
    pub of: Vec<usize>,
}

impl Audiences {
    pub fn new(parties: &Parties) -> Self {
        let mut index = None;
        let mut known = HashMap::new();
        let mut lists = Vec::new();
        let regions = parties.regions.iter().zip(&parties.considered).enumerate();
        let of = regions.map(|(region, (object, considered))| {
            *known.entry((object, considered)).or_insert_with(|| {
                let candidates = match considered {
                    Some(domains) => domains.iter().collect(),
                    None => index
                        .get_or_insert_with(|| Index::new(parties))
                        .candidates(parties, object),
                };
                let seats = candidates.into_iter().filter_map(|domain| {
                    let (right, attainable) = parties.rights(domain, object);
                    (attainable != Right::None).then_some(Seat {
                        domain,
                        right,
                        attainable,
                    })
                });
                lists.push((region, seats.collect()));
                lists.len() - 1
            })
        });
        Self {
            of: of.collect(),
            lists,
        }
    }

    pub fn seats(&self, region: usize) -> &[Seat] {
        &self.lists[self.of[region]].1
    }

    /// Whether any domain could ever write to the region.
    pub fn is_written(&self, region: usize) -> bool {
        self.seats(region)
            .iter()
            .any(|seat| seat.attainable == Right::ReadWrite)
    }

    pub fn right(&self, domain: usize, region: usize) -> Right {
        self.seat(domain, region)
            .map_or(Right::None, |seat| seat.right)
    }

    pub fn attainable(&self, domain: usize, region: usize) -> Right {
        self.seat(domain, region)
            .map_or(Right::None, |seat| seat.attainable)
    }

    fn seat(&self, domain: usize, region: usize) -> Option<Seat> {
        let seats = self.seats(region);
        let at = seats.binary_search_by_key(&domain, |seat| seat.domain);
        at.ok().map(|at| seats[at])
    }
}

/// Narrows down who might read a region, so that sparse rights do not cost domains × regions. It
/// only leaves out domains that the rules would refuse; the rules still decide about the rest.
#[derive(Debug, Default)]
struct Index {
    /// By secrecy member, the domains that could ever read it.
    cleared: HashMap<Member, Vec<usize>>,
    /// The domains that could be cleared for any tag.
    unbounded: Vec<usize>,
    /// By one integrity member that they can never do without, or `None` if there is none.
    demanding: HashMap<Option<Member>, Vec<usize>>,
}

impl Index {
    fn new(parties: &Parties) -> Self {
        let mut index = Self::default();
        for (domain, subject) in parties.domains.iter().enumerate() {
            let (categories, tags) = (&subject.categories, &subject.potential);
            let held = categories
                .label()
                .secrecy()
                .iter()
                .chain(categories.owns().iter());
            let addable = tags.capabilities().iter().map(Capability::tag);
            let tagged = tags.label().secrecy().iter().chain(addable);
            for member in held.map(Member::Category).chain(tagged.map(Member::Tag)) {
                index.cleared.entry(member).or_default().push(domain);
            }
            if subject.unbounded {
                index.unbounded.push(domain);
            }
            let category = categories
                .label()
                .integrity()
                .difference(categories.owns())
                .next();
            let tag = tags
                .label()
                .integrity()
                .iter()
                .find(|&tag| !tags.has(Capability::Remove(tag)));
            let demand = category.map(Member::Category).or(tag.map(Member::Tag));
            index.demanding.entry(demand).or_default().push(domain);
        }
        index
    }

    fn candidates(&self, parties: &Parties, object: &Object) -> Vec<usize> {
        let cleared = |member: Member| self.cleared.get(&member).map_or(&[][..], Vec::as_slice);
        let by_category = object
            .categories
            .secrecy()
            .iter()
            .map(|category| vec![cleared(Member::Category(category))]);
        let scarce = object
            .tags
            .secrecy()
            .iter()
            .filter(|&tag| !parties.global.contains(Capability::Add(tag)));
        let by_tag = scarce.map(|tag| vec![cleared(Member::Tag(tag)), &self.unbounded]);

        let categories = object.categories.integrity().iter().map(Member::Category);
        let offered = categories.chain(object.tags.integrity().iter().map(Member::Tag));
        let satisfied = offered
            .map(Some)
            .chain([None])
            .filter_map(|key| self.demanding.get(&key));
        let by_integrity: Vec<&[usize]> = satisfied.map(Vec::as_slice).collect();

        let options = by_category.chain(by_tag).chain([by_integrity]);
        let fewest = options.min_by_key(|lists| lists.iter().map(|list| list.len()).sum::<usize>());
        let mut domains = fewest.unwrap_or_default().concat();
        domains.sort_unstable();
        domains.dedup();
        domains
    }
}
