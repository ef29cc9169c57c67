//! The slots of each domain's pool, and who serves in them.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use difc_core::run::InstanceId;

use crate::instances::Instances;
use crate::later::ProcessId;
use crate::rights::{Requester, Rights};

/// A place in a pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Slot {
    /// Its instance does not serve yet, or is to be replaced.
    Awaited,
    Serving(InstanceId),
    /// Its instance is recycled, and has its one caller.
    Held {
        instance: InstanceId,
        caller: InstanceId,
        process: ProcessId,
        party: Requester,
    },
    /// Its last instance has ended.
    Retired,
}

#[derive(Debug)]
pub(crate) struct Pools {
    rights: Arc<Rights>,
    /// By domain.
    slots: Vec<Vec<Slot>>,
    host_has_retired: bool,
}

impl Pools {
    pub(crate) fn new(rights: &Arc<Rights>) -> Self {
        let slots =
            (0..rights.spec.domains.len()).map(|domain| vec![Slot::Awaited; rights.slots(domain)]);
        Self {
            rights: Arc::clone(rights),
            slots: slots.collect(),
            host_has_retired: false,
        }
    }

    pub(crate) fn get(&self, domain: usize, slot: usize) -> Option<Slot> {
        self.slots[domain].get(slot).copied()
    }

    pub(crate) fn set(&mut self, domain: usize, slot: usize, state: Slot) {
        self.slots[domain][slot] = state;
    }

    pub(crate) fn retire_host(&mut self) {
        self.host_has_retired = true;
    }

    /// The instances of a domain that take new callers.
    pub(crate) fn serving(&self, domain: usize) -> impl Iterator<Item = InstanceId> {
        self.slots[domain].iter().filter_map(|slot| {
            if let Slot::Serving(id) = slot {
                Some(*id)
            } else {
                None
            }
        })
    }

    /// The recycled instances of a domain that have their caller, each with that, its process and its party.
    pub(crate) fn held(
        &self,
        domain: usize,
    ) -> impl Iterator<Item = (InstanceId, InstanceId, ProcessId, Requester)> {
        self.slots[domain].iter().filter_map(|slot| match *slot {
            Slot::Held {
                instance,
                caller,
                process,
                party,
            } => Some((instance, caller, process, party)),
            _ => None,
        })
    }

    /// Whether `party` may have another instance of a recycled pool. One is kept back for each
    /// calling domain that has none, so that no caller can shut out the others.
    pub(crate) fn may_hold_more(&self, party: Requester, callee: usize) -> bool {
        let holders = HashSet::<Requester>::from_iter(self.held(callee).map(|(.., party)| party));
        let wanting = self
            .rights
            .callers(callee)
            .len()
            .saturating_sub(holders.len());
        !holders.contains(&party) || self.slots[callee].len() - self.held(callee).count() > wanting
    }

    /// Gives an instance no new callers.
    pub(crate) fn withdraw(&mut self, instances: &Instances, id: InstanceId) {
        let slot = instances
            .connected(id)
            .and_then(|instance| self.slots[instance.party?].get_mut(instance.slot));
        if let Some(slot) = slot
            && matches!(*slot, Slot::Serving(instance) | Slot::Held { instance, .. } if instance == id)
        {
            *slot = Slot::Awaited;
        }
    }

    /// A free slot in the pool of an on-demand domain, which grows as it has to.
    pub(crate) fn vacant_slot(&mut self, instances: &Instances, domain: usize) -> usize {
        let running = instances
            .iter()
            .filter(|instance| instance.party == Some(domain) && !instance.is_gone());
        let taken = BTreeSet::from_iter(running.map(|instance| instance.slot));
        let slot = (0..taken.len())
            .find(|slot| !taken.contains(slot))
            .unwrap_or(taken.len());
        if slot >= self.slots[domain].len() {
            self.slots[domain].push(Slot::Awaited);
        }
        slot
    }

    /// Whether a domain, or the host, will never ask for anything again. Children end with their
    /// parents, so an on-demand domain is over once all that could lead to it are.
    pub(crate) fn is_over(&self, party: Requester) -> bool {
        let is_on_demand = |domain: usize| self.rights.domain(domain).is_on_demand();
        match party {
            None => self.host_has_retired,
            Some(domain) if is_on_demand(domain) => {
                let launched = (0..self.slots.len()).filter(|other| !is_on_demand(*other));
                launched.map(Some).chain([None]).all(|root| {
                    self.is_over(root) || !self.rights.offspring(root).contains(&domain)
                })
            }
            Some(domain) => self.slots[domain].iter().all(|slot| *slot == Slot::Retired),
        }
    }
}
