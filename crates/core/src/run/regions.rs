//! Who may map which region now, and the regions that are made at run time.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::context::InstanceId;
use super::instances::Instances;
use super::names::Names;
use super::refusal::{Outcome, Refusal, denied, prefixed, quota};
use super::rules::Rules;
use super::tenants::{self, agree};
use crate::labels::{Labels, Member, Mode, Object, Party, Peer, Reason, minted_name};
use crate::models::tags::Tag;
use crate::models::{Crossing, Right, Verdict};
use crate::paths::Params;

/// How data moves through a mapping.
pub(super) fn mode(right: Right) -> Mode {
    if right == Right::ReadWrite {
        Mode::Both
    } else {
        Mode::Read
    }
}

/// A region made at run time.
#[derive(Debug)]
struct Made {
    name: String,
    object: Object,
    creator: InstanceId,
    /// Whose quota it counts against.
    domain: Option<usize>,
    size: usize,
    /// The domains whose data it may hold, each with its instance if only one has written.
    writers: BTreeMap<Option<usize>, Option<InstanceId>>,
    /// The parameters of those writers, which no other holder may contradict.
    params: Params,
    destroyed: bool,
}

#[derive(Debug)]
pub struct Regions {
    rules: Arc<Rules>,
    /// By an index that follows those of the declared regions.
    made: BTreeMap<usize, Made>,
    next: usize,
}

impl Regions {
    pub(super) fn new(rules: &Arc<Rules>) -> Self {
        Self {
            rules: Arc::clone(rules),
            made: BTreeMap::new(),
            next: rules.flows.regions.len(),
        }
    }

    /// Makes a region, at its creator's level unless `labels` names a lower one. `place` is given
    /// its index and name once it is allowed, and may still fail. `random` has to be unpredictable.
    ///
    /// # Errors
    /// Unless the creator may write under these labels, or at a quota.
    pub fn create<E: From<Refusal>>(
        &mut self,
        instances: &Instances,
        names: &Names,
        id: InstanceId,
        (labels, size): (&Labels, usize),
        random: u64,
        place: impl FnOnce(usize, &str) -> Result<(), E>,
    ) -> Result<String, E> {
        let made = self
            .plan(instances, names, id, labels, size, minted_name(random))
            .map_err(prefixed("cannot create the region"))?;
        place(self.next, &made.name)?;
        let name = made.name.clone();
        self.made.insert(self.next, made);
        self.next += 1;
        Ok(name)
    }

    /// Records a mapping, which has a say in its holder's label until that ends.
    pub fn hold(&mut self, instances: &mut Instances, id: InstanceId, region: usize, right: Right) {
        instances.hold_region(id, region, right);
        if let (Some(made), Ok(writer), Right::ReadWrite) =
            (self.made.get_mut(&region), instances.context(id), right)
        {
            let only = made.writers.entry(writer.domain()).or_insert(Some(id));
            *only = only.filter(|only| *only == id);
            made.params
                .0
                .extend(tenants::bindings(&self.rules.flows, writer).0);
        }
    }

    pub fn is_destroyed(&self, region: usize) -> bool {
        self.made.get(&region).is_some_and(|made| made.destroyed)
    }

    /// The destroyed regions that an instance has mapped.
    pub fn destroyed_of<'a>(
        &'a self,
        instances: &'a Instances,
        id: InstanceId,
    ) -> impl Iterator<Item = usize> {
        let held = instances
            .live(id)
            .into_iter()
            .flat_map(|live| live.regions.keys());
        held.copied().filter(|region| self.is_destroyed(*region))
    }

    /// Takes an instance's word that it has unmapped a destroyed region.
    pub fn unmap(&self, instances: &mut Instances, id: InstanceId, region: usize) {
        if let Some(made) = self.made.get(&region).filter(|made| made.destroyed) {
            instances.unmap_region(id, region, &made.object);
        }
    }

    /// The tags and categories of those that were made at run time.
    pub(super) fn members(&self) -> impl Iterator<Item = Member> {
        self.made
            .values()
            .flat_map(|made| Party::Object(&made.object).members())
            .map(Crossing::member)
    }

    fn plan(
        &self,
        instances: &Instances,
        names: &Names,
        id: InstanceId,
        labels: &Labels,
        size: usize,
        name: String,
    ) -> Outcome<Made> {
        let (creator, mut object) = (instances.context(id)?, names.object(labels)?);
        let domain = creator.domain();
        if size == 0 {
            return denied("its size is zero");
        }
        if let Some(subject) = creator.subject() {
            let order = &self.rules.flows.parties.order;
            let named = object.levels.iter().next();
            match order.allocate(subject.level, named) {
                Ok(level) => object.levels.insert(level),
                Err(denial) => {
                    let verdict = Verdict::Denied(Reason::Level(denial));
                    self.rules
                        .require(verdict, &self.rules.noun(domain), "the region")?;
                }
            }
        }
        self.rules
            .may_access(creator, Mode::Send, Party::Object(&object), "the region")?;
        // Another domain's mapping of a destroyed one must not use up the creator's quota.
        let is_held = |index: usize| {
            instances
                .holders(index)
                .any(|(_, live, _)| live.context.domain() == domain)
        };
        let own = self.made.iter().filter(|(index, made)| {
            domain.is_some() && made.domain == domain && (!made.destroyed || is_held(**index))
        });
        let sizes = own.map(|(_, made)| made.size).chain([size]);
        self.rules
            .within(domain, sizes.clone().count(), quota::REGIONS, "regions")?;
        let total = sizes.fold(0, usize::saturating_add);
        self.rules
            .within(domain, total, quota::REGION_BYTES, "bytes of regions")?;
        Ok(Made {
            name,
            object,
            creator: id,
            domain,
            size,
            writers: [(domain, Some(id))].into(),
            params: tenants::bindings(&self.rules.flows, creator),
            destroyed: false,
        })
    }

    /// Forgets the regions that nobody has mapped, and that were destroyed or whose creator has
    /// ended, and gives their indices.
    pub fn release(&mut self, instances: &Instances) -> Vec<usize> {
        let is_over = |made: &Made| made.destroyed || !instances.runs(made.creator);
        let over = self.made.iter().filter(|(_, made)| is_over(made));
        let over = over.map(|(index, _)| *index);
        let released =
            Vec::from_iter(over.filter(|index| instances.holders(*index).next().is_none()));
        for index in &released {
            self.made.remove(index);
        }
        released
    }

    /// The most that an instance may do to a region now, by a new mapping or the one that it has.
    pub fn right(
        &self,
        instances: &Instances,
        names: &Names,
        id: InstanceId,
        region: usize,
    ) -> Right {
        if self.is_destroyed(region) {
            return Right::None;
        }
        // Usually the graph gives no right, and then no refusal has to be worded.
        let most = instances.context(id).map_or(Right::None, |context| {
            self.max_right(context.domain(), region)
        });
        let mut rights = [Right::ReadWrite, Right::Read].into_iter();
        let best = rights.find(|right| {
            *right <= most && self.may_map(instances, names, id, region, *right).is_ok()
        });
        best.unwrap_or(Right::None).max(instances.held(id, region))
    }

    /// Whether an instance may be handed a region with this right.
    ///
    /// # Errors
    /// If the labels or a tag's ceiling forbid it, or data could move where the graph has no edge.
    pub fn may_map(
        &self,
        instances: &Instances,
        names: &Names,
        id: InstanceId,
        region: usize,
        right: Right,
    ) -> Outcome {
        let (this, (name, party)) = (instances.context(id)?, self.party(region)?);
        let domain = this.domain();
        let decide = || {
            self.rules.may_access(this, mode(right), party, &name)?;
            if self.max_right(domain, region) < right {
                let this = self.rules.noun(domain);
                return denied(format!("the flow graph does not give {this} that right"));
            }
            let Some(made) = self.made.get(&region) else {
                return Ok(());
            };
            if made.destroyed {
                return denied("it was destroyed");
            }
            self.rules.within(
                domain,
                instances.live(id)?.regions.len(),
                quota::MAPPINGS,
                "mapped regions",
            )?;
            names.within_ceilings(id, &made.object.tags, right)?;
            agree(&tenants::bindings(&self.rules.flows, this), &made.params)?;
            let mut writers = made.writers.iter().filter(|(_, only)| **only != Some(id));
            writers.try_for_each(|(writer, _)| self.rules.require_edge(*writer, domain))?;
            let mut readers = instances.holders(region).filter(|(other, ..)| *other != id);
            readers.try_for_each(|(_, reader, _)| match right {
                Right::ReadWrite => self.rules.may_write_for(this, &reader.context),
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

    /// Destroys a region that `id` has made. To erase it is to write it, for all who have it mapped.
    ///
    /// # Errors
    /// If it did not make the region, or may not send to those.
    pub fn destroy(&mut self, instances: &Instances, id: InstanceId, region: usize) -> Outcome {
        let what = format!("cannot destroy {}", self.party(region)?.0);
        match self.made.get(&region) {
            Some(made) if made.creator == id => self.destroy_all(instances, id, &[region]),
            _ => denied("only the instance that made it may"),
        }
        .map_err(prefixed(what))
    }

    pub(super) fn destroy_all(
        &mut self,
        instances: &Instances,
        id: InstanceId,
        regions: &[usize],
    ) -> Outcome {
        let this = instances.context(id)?;
        for &region in regions {
            let (name, party) = self.party(region)?;
            self.rules.may_access(this, Mode::Send, party, &name)?;
            for (_, holder, _) in instances.holders(region).filter(|(other, ..)| *other != id) {
                self.rules.may_write_for(this, &holder.context)?;
            }
        }
        for (_, made) in self
            .made
            .iter_mut()
            .filter(|(index, _)| regions.contains(index))
        {
            made.destroyed = true;
        }
        Ok(())
    }

    pub(super) fn with_tag(&self, tag: Tag) -> impl Iterator<Item = usize> {
        let carries = move |made: &Made| {
            made.object
                .tags
                .members()
                .any(|crossing| crossing.member() == tag)
        };
        let regions = self.made.iter();
        regions
            .filter_map(move |(index, made)| (!made.destroyed && carries(made)).then_some(*index))
    }

    pub fn labels(&self, region: usize) -> Option<Labels> {
        let made = self.made.get(&region).map(|made| &made.object);
        let object = made.or_else(|| self.rules.flows.parties.regions.get(region))?;
        Some(self.rules.labels(
            object.levels.iter().next(),
            &object.categories,
            &object.tags,
        ))
    }

    /// A region as a message names it, and its labels.
    pub(super) fn party(&self, region: usize) -> Outcome<(String, Party<'_>)> {
        let (flows, peer) = (&self.rules.flows, Peer::Region(region));
        match self.made.get(&region) {
            Some(made) => Ok((
                format!("region `{}`", made.name),
                Party::Object(&made.object),
            )),
            None if region < flows.regions.len() => {
                Ok((flows.noun(peer.into()), flows.party(peer)))
            }
            None => denied("there is no such region"),
        }
    }

    /// The most that the flow graph lets a domain do to a declared region.
    fn max_right(&self, domain: Option<usize>, region: usize) -> Right {
        match (self.rules.flows.regions.get(region), domain) {
            (Some(_), Some(domain)) => self.rules.flows.audiences().attainable(domain, region),
            (Some(stated), None) if stated.per_instance => Right::None,
            _ => Right::ReadWrite,
        }
    }
}
