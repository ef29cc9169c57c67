//! Who may map which region now, and the regions that are made at run time.

use std::collections::BTreeMap;

use super::endpoints::mode;
use super::tenants::agree;
use super::{Live, Outcome, Run, Standing, denied, prefixed, quota};
use crate::labels::{Labels, Mode, Object, Party, Peer, Reason, minted_name};
use crate::models::{Right, Verdict};
use crate::paths::Params;

/// A region made at run time.
#[derive(Debug)]
pub(super) struct Made {
    pub name: String,
    pub object: Object,
    pub creator: u64,
    /// Whose quota it counts against.
    domain: Option<usize>,
    size: usize,
    /// The domains whose data it may hold, each with its instance if only one has written.
    writers: BTreeMap<Option<usize>, Option<u64>>,
    /// The parameters of those writers, which no other holder may contradict.
    params: Params,
    pub destroyed: bool,
}

impl Made {
    pub fn party(&self) -> Party<'_> {
        Party::Object(&self.object)
    }
}

impl Run {
    /// Makes a region, at its creator's level unless `labels` names a lower one. `place` is given
    /// its index and name once it is allowed, and may still fail. `random` has to be unpredictable.
    ///
    /// # Errors
    /// Unless the creator may write under these labels, or at a quota.
    pub fn create_region<E: From<super::Refusal>>(
        &mut self,
        id: u64,
        (labels, size): (&Labels, usize),
        random: u64,
        place: impl FnOnce(usize, &str) -> Result<(), E>,
    ) -> Result<String, E> {
        let made = self.plan_region(id, labels, size, minted_name(random));
        let made = made.map_err(prefixed("cannot create the region"))?;
        place(self.next_region, &made.name)?;
        let name = made.name.clone();
        self.regions.insert(self.next_region, made);
        self.next_region += 1;
        Ok(name)
    }

    fn plan_region(&self, id: u64, labels: &Labels, size: usize, name: String) -> Outcome<Made> {
        let (creator, mut object) = (self.standing(id)?, self.object(labels)?);
        let domain = creator.domain();
        if size == 0 {
            return denied("its size is zero");
        }
        if let Some(subject) = creator.subject() {
            let order = &self.flows.parties.order;
            let named = object.levels.iter().next();
            match order.allocate(subject.level, named) {
                Ok(level) => object.levels.insert(level),
                Err(denial) => {
                    let verdict = Verdict::Denied(Reason::Level(denial));
                    self.require(verdict, &self.noun(domain), "the region")?;
                }
            }
        }
        self.may_access(creator, Mode::Send, Party::Object(&object), "the region")?;
        let sizes = self.regions.values().filter(|it| it.domain == domain);
        let sizes = sizes.map(|it| it.size).chain([size]);
        self.within(domain, sizes.clone().count(), quota::REGIONS, "regions")?;
        let total = sizes.fold(0, usize::saturating_add);
        self.within(domain, total, quota::REGION_BYTES, "bytes of regions")?;
        Ok(Made {
            name,
            object,
            creator: id,
            domain,
            size,
            writers: [(domain, Some(id))].into(),
            params: self.bindings(creator),
            destroyed: false,
        })
    }

    /// Forgets the regions that nobody has mapped, and that were destroyed or whose creator has
    /// ended, and gives their indices.
    pub fn release_regions(&mut self) -> Vec<usize> {
        let is_over = |it: &Made| it.destroyed || !self.instances.contains_key(&it.creator);
        let over = self.regions.iter().filter(|(_, made)| is_over(made));
        let over = over.map(|(index, _)| *index);
        let released = Vec::from_iter(over.filter(|it| self.holders(*it).next().is_none()));
        for index in &released {
            self.regions.remove(index);
        }
        released
    }

    /// Whether an instance waits with mapping a declared region until it asks for it. One that may
    /// come to change its label does, as a mapping would stand in the way.
    pub fn maps_lazily(&self, id: u64) -> bool {
        let parties = &self.flows.parties;
        let Some(standing) = self.standing(id).ok() else {
            return true;
        };
        standing.subject().is_some_and(|subject| {
            let capabilities = [
                subject.tags.capabilities(),
                subject.potential.capabilities(),
                &parties.global,
            ];
            subject.unbounded || capabilities.iter().any(|it| it.iter().next().is_some())
        })
    }

    /// The most that an instance may do to a region now, by a new mapping or the one that it has.
    pub fn right(&self, id: u64, region: usize) -> Right {
        // Most pairs have no seat, and need no reason.
        let most = self
            .standing(id)
            .map_or(Right::None, |it| self.seat(it.domain(), region));
        let mut rights = [Right::ReadWrite, Right::Read].into_iter();
        let best = rights.find(|it| *it <= most && self.may_map(id, region, *it).is_ok());
        best.unwrap_or(Right::None).max(self.held(id, region))
    }

    /// Whether an instance may be handed a region with this right.
    ///
    /// # Errors
    /// If the labels or a tag's ceiling forbid it, or data could move where the graph has no edge.
    pub fn may_map(&self, id: u64, region: usize, right: Right) -> Outcome {
        let (this, (name, party)) = (self.standing(id)?, self.region_party(region)?);
        let domain = this.domain();
        let decide = || {
            self.may_access(this, mode(right), party, &name)?;
            if self.seat(domain, region) < right {
                let this = self.noun(domain);
                return denied(format!("the flow graph does not give {this} that right"));
            }
            let Some(made) = self.regions.get(&region) else {
                return Ok(());
            };
            if made.destroyed {
                return denied("it was destroyed");
            }
            self.within_ceilings(id, made, right)?;
            agree(&self.bindings(this), &made.params)?;
            let mut writers = made.writers.iter().filter(|(_, only)| **only != Some(id));
            writers.try_for_each(|(writer, _)| self.require_edge(*writer, domain))?;
            let mut readers = self.holders(region).filter(|(other, ..)| *other != id);
            readers.try_for_each(|(_, reader, _)| match right {
                Right::ReadWrite => self.may_write_for(this, &reader.standing),
                _ => Ok(()),
            })
        };
        let verb = if right == Right::ReadWrite {
            "write"
        } else {
            "read"
        };
        decide().map_err(prefixed(format!("cannot {verb} {name}")))
    }

    /// Whether one instance may change a run-time region that another has mapped, labels aside.
    pub(super) fn may_write_for(&self, writer: &Standing, reader: &Standing) -> Outcome {
        agree(&self.bindings(writer), &self.bindings(reader))?;
        self.require_edge(writer.domain(), reader.domain())
    }

    /// Records a mapping, which has a say in its holder's label until that ends.
    pub fn hold(&mut self, id: u64, region: usize, right: Right) {
        let bindings = self.standing(id).map(|it| self.bindings(it));
        let Some(live) = self.instances.get_mut(&id) else {
            return;
        };
        let held = live.regions.entry(region).or_insert(right);
        *held = right.max(*held);
        if let Some(made) = self
            .regions
            .get_mut(&region)
            .filter(|_| right == Right::ReadWrite)
        {
            let only = made
                .writers
                .entry(live.standing.domain())
                .or_insert(Some(id));
            *only = only.filter(|only| *only == id);
            made.params.0.extend(bindings.unwrap_or_default().0);
        }
    }

    /// The right with which an instance has mapped a region.
    pub fn held(&self, id: u64, region: usize) -> Right {
        let live = self.instances.get(&id);
        live.map_or(Right::None, |live| self.held_by(live, region))
    }

    /// The same for an instance with which `id` has or lately had a channel, and none for others.
    pub fn held_by_peer(&self, id: u64, peer: u64, region: usize) -> Right {
        let departed = || self.departed.iter().find(|(it, _)| *it == peer);
        let live = (self.instances.get(&peer)).or_else(|| departed().map(|(_, live)| live));
        live.filter(|live| id == peer || live.peers.contains(&id))
            .map_or(Right::None, |live| self.held_by(live, region))
    }

    fn held_by(&self, live: &Live, region: usize) -> Right {
        match live.standing.domain() {
            None if region < self.flows.regions.len() => self.seat(None, region),
            _ => live.regions.get(&region).copied().unwrap_or(Right::None),
        }
    }

    /// The labels of a region that was made at run time.
    pub fn region_labels(&self, region: usize) -> Option<Labels> {
        let object = &self.regions.get(&region)?.object;
        Some(self.labels(
            object.levels.iter().next(),
            &object.categories,
            &object.tags,
        ))
    }

    pub(super) fn holders(&self, region: usize) -> impl Iterator<Item = (u64, &Live, Right)> {
        let instances = self.instances.iter();
        instances.filter_map(move |(id, live)| Some((*id, live, *live.regions.get(&region)?)))
    }

    /// A region as a message names it, and its labels.
    pub(super) fn region_party(&self, region: usize) -> Outcome<(String, Party<'_>)> {
        let (flows, peer) = (&self.flows, Peer::Region(region));
        match self.regions.get(&region) {
            Some(made) => Ok((format!("region `{}`", made.name), made.party())),
            None if region < flows.regions.len() => {
                Ok((flows.noun(peer.into()), flows.party(peer)))
            }
            None => denied("there is no such region"),
        }
    }

    /// The most that the flow graph lets a domain do to a declared region.
    fn seat(&self, domain: Option<usize>, region: usize) -> Right {
        match (self.flows.regions.get(region), domain) {
            (Some(_), Some(domain)) => self.flows.audiences.attainable(domain, region),
            (Some(stated), None) if stated.per_instance => Right::None,
            _ => Right::ReadWrite,
        }
    }
}
