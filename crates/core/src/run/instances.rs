//! The instances that run, each with its labels and all that it has been handed.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use super::context::{InstanceId, SecurityContext};
use super::files::FilePermit;
use super::refusal::quota;
use super::refusal::{Outcome, Refusal, denied, prefixed};
use super::rules::{Rules, lists};
use crate::labels::Object;
use crate::labels::{Mode, Subject};
use crate::models::Right;
use crate::models::compartments::Relation;
use crate::paths::Params;
use crate::spec::MAX_INSTANCES;

/// An instance, with all that it was handed and that nobody can take back.
#[derive(Debug)]
pub(super) struct Live {
    pub context: SecurityContext,
    pub regions: BTreeMap<usize, Right>,
    /// The labels of destroyed regions that it says it has unmapped. Its word frees their memory, and no label.
    pub unmapped: Vec<(Object, Right)>,
    /// The cells of labelled paths in which it has opened a file, and whether for writing.
    pub files: BTreeSet<(usize, bool)>,
    /// Those with which it shares a channel.
    pub peers: BTreeSet<InstanceId>,
}

#[derive(Debug)]
pub struct Instances {
    rules: Arc<Rules>,
    running: BTreeMap<InstanceId, Live>,
    /// The last to end, whose final messages may still be on their way.
    departed: VecDeque<(InstanceId, Live)>,
}

impl Instances {
    pub(super) fn new(rules: &Arc<Rules>) -> Self {
        Self {
            rules: Arc::clone(rules),
            running: BTreeMap::new(),
            departed: VecDeque::new(),
        }
    }

    /// Records a new instance, with the labels [at launch](Rules::at_launch) or those that
    /// [`may_spawn`](super::Run::may_spawn) gave.
    pub fn enter(&mut self, id: InstanceId, context: SecurityContext) {
        let (regions, unmapped, files, peers) = Default::default();
        self.running.insert(
            id,
            Live {
                context,
                regions,
                unmapped,
                files,
                peers,
            },
        );
    }

    pub(super) fn leave(&mut self, id: InstanceId) -> Option<SecurityContext> {
        let live = self.running.remove(&id)?;
        for peer in &live.peers {
            self.running
                .entry(*peer)
                .and_modify(|peer| _ = peer.peers.remove(&id));
        }
        let last = live.context.clone();
        self.departed.truncate(MAX_INSTANCES);
        self.departed.push_front((id, live));
        Some(last)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (InstanceId, &SecurityContext)> {
        self.running.iter().map(|(id, live)| (*id, &live.context))
    }

    pub(super) fn runs(&self, id: InstanceId) -> bool {
        self.running.contains_key(&id)
    }

    pub(super) fn relabel(&mut self, id: InstanceId, next: SecurityContext) {
        self.running
            .entry(id)
            .and_modify(|live| live.context = next);
    }

    pub(super) fn hold_region(&mut self, id: InstanceId, region: usize, right: Right) {
        if let Some(live) = self.running.get_mut(&id) {
            let held = live.regions.entry(region).or_insert(right);
            *held = right.max(*held);
        }
    }

    /// Does nothing once it has unmapped too many different labels.
    pub(super) fn unmap_region(&mut self, id: InstanceId, region: usize, labels: &Object) {
        let Some(live) = self
            .running
            .get_mut(&id)
            .filter(|live| live.unmapped.len() < quota::TAGS)
        else {
            return;
        };
        let kept = live
            .regions
            .remove(&region)
            .map(|right| (labels.clone(), right));
        let is_new = |kept: &_| live.context.domain().is_some() && !live.unmapped.contains(kept);
        if let Some(kept) = kept.filter(is_new) {
            live.unmapped.push(kept);
        }
    }

    /// The present labels of an instance.
    ///
    /// # Errors
    /// If it does not run.
    pub fn context(&self, id: InstanceId) -> Outcome<&SecurityContext> {
        self.live(id).map(|live| &live.context)
    }

    pub(super) fn live(&self, id: InstanceId) -> Outcome<&Live> {
        let live = self.running.get(&id);
        live.map_or_else(|| denied(format!("instance {id} is not running")), Ok)
    }

    /// An instance other than the host.
    pub(super) fn labelled(&self, id: InstanceId) -> Outcome<(&SecurityContext, &Subject)> {
        let context = self.context(id)?;
        let subject = context.subject().map(|subject| (context, subject));
        subject.map_or_else(|| denied("the host is trusted, and has no label"), Ok)
    }

    pub(super) fn holders(
        &self,
        region: usize,
    ) -> impl Iterator<Item = (InstanceId, &Live, Right)> {
        let instances = self.running.iter();
        instances.filter_map(move |(id, live)| Some((*id, live, *live.regions.get(&region)?)))
    }

    /// The parameters of an instance of `domain` that `id` spawns with the values `given`.
    ///
    /// # Errors
    /// As [`Params::bind`].
    pub fn bind(
        &self,
        id: InstanceId,
        domain: usize,
        given: &[(String, String)],
    ) -> Outcome<Params> {
        let given = given.iter().map(|(name, value)| (&**name, &**value));
        let domain = &self.rules.flows.domains[domain];
        let bound = Params::bind(&domain.params, given, self.context(id)?.params());
        bound.map_err(|error| Refusal::Denied(error.describe(&domain.name)))
    }

    /// Whether the present labels of two instances allow a channel between them.
    ///
    /// # Errors
    /// Unless data may move both ways.
    pub fn may_link(&self, caller: InstanceId, callee: InstanceId) -> Outcome {
        let (this, that) = (self.context(caller)?, self.context(callee)?);
        let what = format!("cannot call {}", self.rules.noun(that.domain()));
        (self.rules.may_exchange(this, Mode::Both, that)).map_err(prefixed(what))
    }

    /// Records a channel, which has a say in both ends' labels until one of them ends.
    pub fn link(&mut self, caller: InstanceId, callee: InstanceId) {
        for (one, other) in [(caller, callee), (callee, caller)] {
            if let Some(live) = self.running.get_mut(&one).filter(|_| one != other) {
                live.peers.insert(other);
            }
        }
    }

    /// Whether `id` may inspect, relabel, restore and end `target`.
    ///
    /// # Errors
    /// Unless it is the host, or `controls` that domain and no category stands between them.
    pub fn may_control(&self, id: InstanceId, target: InstanceId) -> Outcome {
        let (this, (that, other)) = (self.context(id)?, self.labelled(target)?);
        let relation = match this.subject() {
            None => Relation::Host,
            Some(subject) if lists(&subject.controls, that) => Relation::Controller,
            Some(_) => Relation::Other,
        };
        let (name, other_name) = (
            self.rules.noun(this.domain()),
            self.rules.noun(that.domain()),
        );
        if !relation.may_assign().is_allowed() {
            return denied(format!("{name} does not list {other_name} in `controls`"));
        }
        let parties = &self.rules.flows.parties;
        let findings = this.subject().into_iter();
        let findings = findings.flat_map(|subject| parties.controlling(subject, other));
        self.rules.require(findings.collect(), &name, &other_name)
    }

    pub(super) fn may_delegate(&self, id: InstanceId, receiver: InstanceId) -> Outcome {
        let (this, that) = (self.context(id)?, self.context(receiver)?);
        if this
            .subject()
            .is_some_and(|subject| !lists(&subject.delegates, that))
        {
            let (this, that) = (
                self.rules.noun(this.domain()),
                self.rules.noun(that.domain()),
            );
            return denied(format!("{this} does not list {that} in `delegates`"));
        }
        self.rules.may_exchange(this, Mode::Send, that)
    }

    /// The running instances of a domain that `id` controls or delegates to.
    ///
    /// # Errors
    /// If it does neither.
    pub fn of_domain(&self, id: InstanceId, domain: usize) -> Outcome<Vec<InstanceId>> {
        let (this, that) = (self.context(id)?, &self.rules.declared[domain]);
        let listed =
            |subject: &Subject| lists(&subject.controls, that) || lists(&subject.delegates, that);
        if !this.subject().is_none_or(listed) {
            let (this, that) = (
                self.rules.noun(this.domain()),
                self.rules.noun(Some(domain)),
            );
            return denied(format!(
                "{this} lists {that} in neither `controls` nor `delegates`"
            ));
        }
        let instances = self.running.iter();
        let instances = instances.filter(|(_, live)| live.context.domain() == Some(domain));
        Ok(instances.map(|(id, _)| *id).collect())
    }

    /// Whether an instance waits with mapping a declared region until it asks for it. One that may
    /// come to change its label does, as a mapping would stand in the way.
    pub fn maps_lazily(&self, id: InstanceId) -> bool {
        let parties = &self.rules.flows.parties;
        let Some(context) = self.context(id).ok() else {
            return true;
        };
        context.subject().is_some_and(|subject| {
            let capabilities = [
                subject.tags.capabilities(),
                subject.potential.capabilities(),
                &parties.global,
            ];
            subject.unbounded || capabilities.iter().any(|set| set.iter().next().is_some())
        })
    }

    /// Records an open file. Nobody can tell when its last copy is closed, so it has a say in its
    /// holder's label until that ends.
    pub fn hold_file(&mut self, id: InstanceId, permit: &FilePermit) {
        if let Some(live) = self.running.get_mut(&id) {
            live.files.insert(permit.held);
        }
    }

    /// The right with which an instance has mapped a region.
    pub fn held(&self, id: InstanceId, region: usize) -> Right {
        let live = self.running.get(&id);
        live.map_or(Right::None, |live| self.held_by(live, region))
    }

    /// The same for an instance with which `id` has or lately had a channel, and none for others.
    pub fn held_by_peer(&self, id: InstanceId, peer: InstanceId, region: usize) -> Right {
        let departed = || self.departed.iter().find(|(other, _)| *other == peer);
        let live = (self.running.get(&peer)).or_else(|| departed().map(|(_, live)| live));
        live.filter(|live| id == peer || live.peers.contains(&id))
            .map_or(Right::None, |live| self.held_by(live, region))
    }

    fn held_by(&self, live: &Live, region: usize) -> Right {
        match live.context.domain() {
            None if self
                .rules
                .flows
                .regions
                .get(region)
                .is_some_and(|declared| !declared.per_instance) =>
            {
                Right::ReadWrite
            }
            _ => live.regions.get(&region).copied().unwrap_or(Right::None),
        }
    }
}
