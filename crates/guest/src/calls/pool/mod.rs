//! A process's lanes to the instances of one domain.

mod lease;
mod queue;

use std::collections::VecDeque;
use std::mem;
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::time::Duration;

use difc_guest_sys::channel::{self, CallerEnd};
use difc_guest_sys::run;
use difc_guest_sys::wait::now;
use difc_guest_sys::wire::{Entry, Recycle, Reply, Request};

pub(super) use self::lease::Lease;
use super::Peer;
use super::hold::Hold;
use super::lane::{Lane, State};
use crate::control::unexpected;
use crate::memory::Regions;
use crate::{Result, lock};

/// New calls may overtake a queued one for this long, which spares busy threads a wake-up each.
const OVERTAKING: Duration = Duration::from_millis(1);

#[derive(Debug)]
pub(crate) struct Pool {
    pub(super) domain: String,
    pub(super) entries: Vec<Entry>,
    pub(super) slots: u32,
    pub(super) regions: Arc<Regions>,
    /// Present if the pool is of this one instance of an on-demand domain.
    instance: Option<u64>,
    /// Unless it is `Never`, an instance is finished when its lane comes back.
    recycle: Recycle,
    pub(super) hold: Option<Hold>,
    lanes: Mutex<Lanes>,
}

#[derive(Debug, Default)]
#[expect(clippy::vec_box, reason = "a lane moves in and out on every call")]
struct Lanes {
    /// The most recently used comes last, and is used first: its instance may still be awake.
    free: Vec<Box<Lane>>,
    /// Lanes whose caller left before the answer came.
    owed: Vec<Box<Lane>>,
    /// Slots with no lane.
    vacant: Vec<u32>,
    /// How many slots will never serve again.
    gone: u32,
    queue: VecDeque<Queued>,
    tickets: u64,
    next_look: Duration,
    pause: Duration,
}

#[derive(Debug)]
struct Queued {
    ticket: u64,
    since: Duration,
    waker: Waker,
}

impl Pool {
    pub(crate) fn new(regions: Arc<Regions>, domain: &str) -> Result<Self> {
        let domain = domain.to_owned();
        let request = Request::Callee {
            domain: domain.clone(),
        };
        let Reply::Callee {
            slots,
            entries,
            recycle,
        } = regions.control.ask(&request)?.0
        else {
            return Err(unexpected());
        };
        let mut pool = Self::with_slots(regions, domain, entries, slots);
        pool.recycle = recycle;
        Ok(pool)
    }

    pub(super) fn of_session(hold: Hold, mut lease: Lease<'_>) -> Self {
        let (parent, free) = (lease.pool, Vec::from_iter(lease.lane.take()));
        let (domain, entries) = (parent.domain.clone(), parent.entries.clone());
        let mut pool = Self::with_slots(Arc::clone(&parent.regions), domain, entries, 1);
        if parent.recycle == Recycle::Call {
            pool.recycle = Recycle::Call;
        }
        pool.hold = Some(hold);
        pool.lanes = Mutex::new(Lanes {
            free,
            ..Lanes::default()
        });
        pool
    }

    pub(crate) fn of_instance(
        regions: Arc<Regions>,
        domain: String,
        entries: Vec<Entry>,
        id: u64,
    ) -> Self {
        let mut pool = Self::with_slots(regions, domain, entries, 1);
        pool.instance = Some(id);
        pool
    }

    fn with_slots(regions: Arc<Regions>, domain: String, entries: Vec<Entry>, slots: u32) -> Self {
        let lanes = Lanes {
            vacant: (0..slots).collect(),
            ..Lanes::default()
        };
        Self {
            domain,
            entries,
            slots,
            regions,
            instance: None,
            recycle: Recycle::Never,
            hold: None,
            lanes: lanes.into(),
        }
    }

    /// A free lane, unless calls have been queueing for one.
    #[inline]
    pub(super) fn try_lease(&self) -> Option<Lease<'_>> {
        let mut lanes = lock(&self.lanes);
        if lanes
            .queue
            .front()
            .is_some_and(|head| now() > head.since + OVERTAKING)
        {
            return None;
        }
        lanes.free.pop().map(|lane| self.lease(lane))
    }

    fn vacate(&self, slot: u32) {
        let mut lanes = lock(&self.lanes);
        lanes.vacant.push(slot);
        lanes.look_again();
    }

    pub(crate) fn nudge(&self) {
        lock(&self.lanes).look_again();
    }

    #[inline]
    fn lease(&self, lane: Box<Lane>) -> Lease<'_> {
        Lease {
            pool: self,
            lane: Some(lane),
        }
    }

    /// Finds out which instances have caught up, ended or started. Only the head of the queue does
    /// this, and without the lock, since it may wait for the monitor.
    fn look_around(&self) -> Result<Option<Box<Lane>>> {
        let mut owed = mem::take(&mut lock(&self.lanes).owed);
        let updated = owed
            .iter_mut()
            .try_for_each(|lane| lane.update(Duration::ZERO));
        let slots = {
            let mut lanes = lock(&self.lanes);
            owed.into_iter().for_each(|lane| lanes.put(lane));
            updated?;
            if !lanes.free.is_empty() || lanes.vacant.is_empty() {
                return Ok(lanes.free.pop());
            }
            if self.hold.is_some() {
                (lanes.vacant, lanes.gone) = (Vec::new(), 1);
                return Ok(None);
            }
            lanes.vacant.clone()
        };
        let request = match self.instance {
            Some(instance) => Request::Run(run::Request::Connect { instance }),
            None => Request::Connect {
                domain: self.domain.clone(),
                slots: slots.clone(),
            },
        };
        match self.regions.control.ask(&request)? {
            (Reply::Linked { slot, instance }, fds) => {
                let end = CallerEnd::open(fds, channel::capacity(&self.entries))?;
                let peer = Peer::new(self.regions.clone(), instance, Some(self.domain.clone()));
                let mut lanes = lock(&self.lanes);
                lanes.vacant.retain(|vacant| *vacant != slot);
                lanes.next_look = Duration::ZERO;
                Ok(Some(Box::new(Lane::new(end, peer, slot))))
            }
            (Reply::Gone, _) => {
                let mut lanes = lock(&self.lanes);
                lanes.vacant.retain(|vacant| !slots.contains(vacant));
                lanes.gone += u32::try_from(slots.len()).map_err(|_| unexpected())?;
                Ok(None)
            }
            (Reply::NotYet, _) => Ok(None),
            _ => Err(unexpected()),
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        let Some(mut hold) = self.hold.take() else {
            return;
        };
        if *hold.has_passed.get_mut() && hold.parent.recycle == Recycle::Never {
            // Or the instance's next call could take a connection that was meant for this session.
            let _ = self.regions.control.ask(&Request::Pass {
                instance: hold.instance,
            });
        }
        let mut lanes = mem::take(&mut *lock(&self.lanes));
        match lanes.free.pop().or(lanes.owed.pop()) {
            Some(lane) => drop(hold.parent.lease(lane)),
            None => hold.parent.vacate(hold.slot),
        }
    }
}

impl Lanes {
    #[inline]
    fn put(&mut self, lane: Box<Lane>) {
        match lane.state {
            State::Answered => self.free.push(lane),
            State::Due(_) | State::Overdue => self.owed.push(lane),
            State::Cut => self.vacant.push(lane.slot),
        }
    }

    #[inline]
    fn wake_head(&self) {
        if let Some(head) = self.queue.front() {
            head.waker.wake_by_ref();
        }
    }

    fn look_again(&mut self) {
        (self.next_look, self.pause) = (Duration::ZERO, Duration::ZERO);
        self.wake_head();
    }

    fn has_prospects(&self) -> bool {
        !self.owed.is_empty() || !self.vacant.is_empty()
    }
}
