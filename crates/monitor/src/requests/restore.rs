//! Which instances make way for clean ones, and when.
//!
//! A recycled instance is linked to one caller and never to another, so nothing rests on what the
//! instance itself does after the call.

use std::collections::HashSet;

use difc_guest_sys::wire::{self, Recycle, Request};

use super::calls::Slot;
use super::{Broker, Finding, Party};

impl Broker {
    pub(super) fn recycle(&self, domain: usize) -> Recycle {
        match *self.rights.domain(domain).recycle {
            difc_policy::Recycle::Never => Recycle::Never,
            difc_policy::Recycle::Session => Recycle::Session,
            _ => Recycle::Call,
        }
    }

    /// Has an instance ended and replaced by a clean one. Who may ask is for the caller to check.
    pub(crate) fn restore(&mut self, id: u64) -> Result<(), String> {
        let domain = self.guests.get(&id).and_then(|guest| guest.party);
        let domain = domain.ok_or_else(|| format!("there is no instance {id}"))?;
        self.rights.may_be_restored(domain)?;
        self.withdraw(id);
        self.findings.push((id, Finding::Restore));
        Ok(())
    }

    /// A clean instance starts its clocks afresh, so one that nobody calls could run for ever.
    pub(super) fn restore_itself(&mut self, id: u64, domain: usize) -> Result<(), String> {
        let stated = self.rights.domain(domain);
        let is_timed = stated.limits.wall.is_some() || stated.limits.cpu.is_some();
        if is_timed && !self.had_callers(id) {
            let name = &stated.name.value;
            return Err(format!(
                "`{name}` has a limit on its time, so it restores itself only after a call"
            ));
        }
        self.restore(id)
    }

    /// Restores the recycled instances that `id` holds: all of them, or `only` one.
    pub(super) fn finish(&mut self, id: u64, party: Party, only: Option<u64>) {
        let slots = self
            .rights
            .callees(party)
            .flat_map(|callee| &self.pools[callee]);
        let held = slots.filter_map(|slot| match *slot {
            Slot::Held {
                instance, caller, ..
            } if caller == id => Some(instance),
            _ => None,
        });
        let chosen = |instance: &u64| only.is_none_or(|only| only == *instance);
        for instance in Vec::from_iter(held.filter(chosen)) {
            let _ = self.restore(instance);
        }
    }

    /// Whether `party` may have another instance of a recycled pool. One is kept back for each
    /// calling domain that has none, so that no caller can shut out the others.
    pub(super) fn may_hold_more(&self, party: Party, callee: usize) -> bool {
        let holders = self.pools[callee].iter().filter_map(|slot| match slot {
            Slot::Held { party, .. } => Some(*party),
            _ => None,
        });
        let (held, holders) = (
            holders.clone().count(),
            HashSet::<Party>::from_iter(holders),
        );
        let wanting = self
            .rights
            .callers(callee)
            .len()
            .saturating_sub(holders.len());
        !holders.contains(&party) || self.pools[callee].len() - held > wanting
    }

    /// Whether an instance has been linked to a caller.
    pub(crate) fn had_callers(&self, id: u64) -> bool {
        let server = self.guests.get(&id).and_then(|guest| guest.server.as_ref());
        server.is_some_and(|server| server.had_callers)
    }

    /// Whether an instance is recycled and has had its caller.
    pub(crate) fn is_spent(&self, id: u64) -> bool {
        let domain = self.guests.get(&id).and_then(|guest| guest.party);
        domain.is_some_and(|it| self.recycle(it) != Recycle::Never) && self.had_callers(id)
    }

    /// Welcomes a copy before it asks, which spares it a round trip.
    pub(crate) fn welcome(&mut self, id: u64, domain: usize) {
        let hello = Request::Hello {
            version: wire::VERSION,
        };
        if let Some((answer, guest)) = self
            .answer(id, Some(domain), hello)
            .zip(self.guests.get(&id))
        {
            guest.control.send(answer);
        }
    }
}
