//! Whether an instance has done what its `ready` says.

use std::collections::HashSet;
use std::fs::File;
use std::sync::Weak;

use difc_core::net::Address;
use difc_policy::Ready;

use crate::plan::Plan;

#[derive(Debug)]
pub(super) struct Readiness {
    /// Until it is ready: its output files, for as long as something is on its way to them.
    files: Option<Vec<Weak<File>>>,
    /// The grants by which it listens.
    listening: HashSet<Address>,
}

impl Readiness {
    pub(super) fn new(files: Vec<Weak<File>>) -> Self {
        Self {
            files: Some(files),
            listening: HashSet::new(),
        }
    }

    pub(super) fn is_reached(&self) -> bool {
        self.files.is_none()
    }

    /// Gives its output files, once, if `done` is how its domain becomes ready.
    pub(super) fn reach(&mut self, plan: &Plan, done: Ready) -> Option<Vec<Weak<File>>> {
        self.files.take_if(|_| plan.service.ready == done)
    }

    /// Notes that it listens at `address`, and says whether it now does so by each of its grants.
    pub(super) fn on_listen(&mut self, plan: &Plan, address: &Address) -> bool {
        let grants = || {
            plan.domain()
                .addresses()
                .filter_map(|(grant, connects)| (!connects).then_some(grant))
        };
        // A bare port counts first, then the address itself, then a wildcard.
        let covering = grants().filter(|grant| grant.covers(address));
        self.listening.extend(
            covering
                .min_by_key(|grant| (!matches!(grant, Address::Port(_)), *grant != address))
                .cloned(),
        );
        grants().all(|grant| self.listening.contains(grant))
    }
}
