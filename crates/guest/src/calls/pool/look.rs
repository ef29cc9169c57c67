//! Finds out which instances have caught up, ended or started. That waits for the monitor, so one caller does it at a
//! time, without the pool's lock, and a task does it on another thread.

use std::mem;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use difc_guest_sys::channel::{self, CallerEnd};
use difc_guest_sys::run;
use difc_guest_sys::wire::{Reply, Request};

use super::{Lease, Pool};
use crate::calls::Peer;
use crate::calls::lane::Lane;
use crate::control::unexpected;
use crate::{Error, Result};

/// Once the looks are this far apart, each also asks whether the pool keeps failing.
const SUSPICIOUS: Duration = Duration::from_millis(10);

/// The turn to look, and then what was found. That goes to the pool unless it is taken.
pub(in crate::calls) struct Look {
    pool: Arc<Pool>,
    found: Option<Box<Lane>>,
}

impl Look {
    pub(super) fn new(pool: &Arc<Pool>) -> Self {
        Self {
            pool: Arc::clone(pool),
            found: None,
        }
    }

    pub(in crate::calls) fn run(mut self) -> Result<Self> {
        // After an error the next in the queue looks at once, and so hears of it too.
        self.found = self
            .pool
            .look_around()
            .inspect_err(|_| self.pool.lanes().next_look = Duration::ZERO)?;
        Ok(self)
    }

    pub(in crate::calls) fn lease(mut self, pool: &Pool) -> Option<Lease<'_>> {
        self.found.take().map(|lane| pool.lease(lane))
    }
}

impl Drop for Look {
    fn drop(&mut self) {
        drop(self.found.take().map(|lane| self.pool.lease(lane)));
        let mut lanes = self.pool.lanes();
        lanes.is_looking = false;
        lanes.wake_head();
    }
}

impl Pool {
    fn look_around(self: &Arc<Self>) -> Result<Option<Box<Lane>>> {
        let mut owed = mem::take(&mut self.lanes().owed);
        let updated = owed
            .iter_mut()
            .try_for_each(|lane| lane.update(Duration::ZERO));
        let (slots, is_suspicious) = {
            let mut lanes = self.lanes();
            owed.into_iter().for_each(|lane| lanes.put(lane));
            updated?;
            if !lanes.free.is_empty() || lanes.vacant.is_empty() {
                return Ok(lanes.free.pop());
            }
            (lanes.vacant.clone(), lanes.pause >= SUSPICIOUS)
        };
        if let Some(member) = &self.keyed {
            return member.look(self);
        }
        let (control, failure) = (
            &self.regions.control,
            Request::Failure {
                domain: self.domain.clone(),
            },
        );
        // Asked first, because a pool that ends between the two questions is gone, and not failing to start.
        let failing = (is_suspicious && self.instance.is_none()).then(|| control.ending(&failure));
        let answer = match (&self.hold, self.instance) {
            (Some(_), _) => (Reply::Gone, Vec::new()),
            (_, Some(instance)) => {
                control.ask(&Request::Run(run::Request::Connect { instance }))?
            }
            _ => control.ask(&Request::Connect {
                domain: self.domain.clone(),
                slots: slots.clone(),
            })?,
        };
        match answer {
            (Reply::Linked { slot, instance }, fds) => self.link(slot, instance, fds).map(Some),
            (Reply::Gone, _) => {
                let instance = self
                    .instance
                    .or(self.hold.as_ref().map(|hold| hold.instance));
                let ending = control
                    .ending(&instance.map_or(failure, |instance| Request::Ending { instance }));
                let mut lanes = self.lanes();
                lanes.vacant.retain(|vacant| !slots.contains(vacant));
                lanes.gone += u32::try_from(slots.len()).map_err(|_| unexpected())?;
                lanes.ending = ending;
                Ok(None)
            }
            (Reply::NotYet, _) => match failing.flatten() {
                Some(ending) => Err(Error::cannot_start(&self.domain, *ending)),
                None => Ok(None),
            },
            _ => Err(unexpected()),
        }
    }

    pub(super) fn link(&self, slot: u32, instance: u64, fds: Vec<OwnedFd>) -> Result<Box<Lane>> {
        let end = CallerEnd::open(fds, channel::capacity(&self.entries))?;
        let peer = Peer::new(
            self.regions.clone(),
            (instance, 0),
            Some(self.domain.clone()),
        );
        let mut lanes = self.lanes();
        lanes.vacant.retain(|vacant| *vacant != slot);
        lanes.next_look = Duration::ZERO;
        Ok(Box::new(Lane::new(end, peer, slot)))
    }
}
