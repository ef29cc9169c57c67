//! The pools of on-demand domains, which grow and shrink, and calls to one instance.

use std::collections::BTreeSet;

use difc_guest_sys::run::Reply;
use difc_guest_sys::wire;
use difc_policy::Start;

use super::calls::Slot;
use super::labels::answer;
use super::table::{Granted, Refusal};
use super::{Broker, Party};

impl Broker {
    pub(super) fn is_on_demand(&self, domain: usize) -> bool {
        *self.rights.domain(domain).start != Start::Launch
    }

    /// The domains that `party` may spawn, and all that those may in turn.
    pub(crate) fn offspring(&self, party: Party) -> BTreeSet<usize> {
        let (mut found, mut pending) = (BTreeSet::new(), vec![party]);
        while let Some(parent) = pending.pop() {
            pending.extend(
                self.rights
                    .spawns(parent)
                    .filter(|it| found.insert(*it))
                    .map(Some),
            );
        }
        found
    }

    /// Whether a domain, or the host, will never ask for anything again. Children end with their
    /// parents, so an on-demand domain is over once all that could lead to it are.
    pub(crate) fn is_over(&self, party: Party) -> bool {
        match party {
            None => self.host_has_retired,
            Some(domain) if self.is_on_demand(domain) => {
                let roots = (0..self.pools.len()).filter(|it| !self.is_on_demand(*it));
                (roots.map(Some).chain([None]))
                    .all(|root| self.is_over(root) || !self.offspring(root).contains(&domain))
            }
            Some(domain) => self.pools[domain].iter().all(|slot| *slot == Slot::Retired),
        }
    }

    /// A free place in the pool of an on-demand domain, which grows as it has to.
    pub(super) fn vacant_slot(&mut self, domain: usize) -> usize {
        let taken = self.guests.values().filter(|it| it.party == Some(domain));
        let taken = BTreeSet::from_iter(taken.map(|it| it.slot));
        let slot = (0..taken.len())
            .find(|it| !taken.contains(it))
            .unwrap_or(taken.len());
        if slot >= self.pools[domain].len() {
            self.pools[domain].push(Slot::Awaited);
        }
        slot
    }

    /// What `party` may call in one instance.
    pub(super) fn entries_of(&self, party: Party, instance: u64) -> Granted {
        let domain = self.run.standing(instance)?.domain();
        let domain = self.rights.name(domain).unwrap_or("host").to_owned();
        let (_, entries) = self
            .rights
            .entries(party, &domain)
            .map_err(Refusal::Denied)?;
        answer(Reply::Callee { domain, entries })
    }

    /// Links the caller to one instance, as if that were a pool of one.
    pub(super) fn connect_to(&mut self, id: u64, party: Party, instance: u64) -> Granted {
        let Some(guest) = self.guests.get(&instance) else {
            return Ok((wire::Reply::Gone, Vec::new()));
        };
        let domain = self
            .rights
            .name(guest.party)
            .ok_or(Refusal::Illegal)?
            .to_owned();
        let slot = u32::try_from(guest.slot).or(Err(Refusal::Illegal))?;
        // Its seat may have gone to another by now.
        let seated = guest.party.map(|it| self.pools[it][guest.slot]);
        if matches!(seated, Some(Slot::Serving(other)) if other != instance) {
            return Ok((wire::Reply::NotYet, Vec::new()));
        }
        let (mut reply, fds) = self.connect(id, party, &domain, &[slot])?;
        if let wire::Reply::Linked { slot, .. } = &mut reply {
            *slot = 0;
        }
        Ok((reply, fds))
    }
}
