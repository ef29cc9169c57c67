//! A process's lanes to the instances of one domain.

mod keyed;
mod lease;
mod look;
mod queue;

use std::collections::VecDeque;
use std::mem;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::Waker;
use std::time::Duration;

use difc_guest_sys::sys::forks::{Owner, PerProcess};
use difc_guest_sys::wait::now;
use difc_guest_sys::wire::{Ending, Entry, Recycle, Reply, Request};

pub(crate) use self::keyed::Keyed;
pub use self::keyed::KeyedPool;
use self::keyed::Member;
pub(super) use self::lease::Lease;
pub(super) use self::queue::Step;

use super::hold::Hold;
use super::lane::{Lane, State};
use crate::control::{check_not_forked, unexpected};
use crate::memory::Regions;
use crate::{Error, Result, lock};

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
    keyed: Option<Member>,
    /// Unless it is `Never`, an instance is finished when its lane comes back.
    recycle: Recycle,
    pub(super) hold: Option<Hold>,
    /// Present if a fork cannot use it, because it is a session or keyed.
    owner: Option<Owner>,
    lanes: PerProcess<Mutex<Lanes>>,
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
    /// How the last of them ended.
    ending: Option<Box<Ending>>,
    /// Whether the head of the queue, or one that was, is looking for a lane.
    is_looking: bool,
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
        (pool.hold, pool.owner) = (Some(hold), Some(Owner::this()));
        *pool.lanes() = Lanes {
            free,
            ..Lanes::default()
        };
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
        Self {
            domain,
            entries,
            slots,
            regions,
            instance: None,
            keyed: None,
            recycle: Recycle::Never,
            hold: None,
            owner: None,
            lanes: PerProcess::new(Lanes::vacant(slots)),
        }
    }

    /// A fork starts with none, and so gets channels of its own.
    #[inline]
    fn lanes(&self) -> MutexGuard<'_, Lanes> {
        lock(self.lanes.get_or(|| Lanes::vacant(self.slots)))
    }

    /// Whether a call may begin.
    #[inline]
    pub(super) fn check_open(&self) -> Result<()> {
        self.owner.map_or(Ok(()), check_not_forked)?;
        self.regions.control.check_open()
    }

    /// The entry of that name with its code on a channel, if a call to it may begin.
    #[inline]
    pub(super) fn entry(&self, name: &str) -> Result<(&Entry, u16)> {
        self.check_open()?;
        let mut entries = self.entries.iter().zip(0..=u16::MAX);
        entries
            .find(|(entry, _)| entry.name == name)
            .ok_or_else(|| Error::Denied(format!("no grant to call `{}.{name}`", self.domain)))
    }

    /// A free lane, unless calls have been queueing for one.
    #[inline]
    pub(super) fn try_lease(&self) -> Option<Lease<'_>> {
        let mut lanes = self.lanes();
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
        let mut lanes = self.lanes();
        lanes.vacant.push(slot);
        lanes.look_again();
    }

    pub(crate) fn nudge(&self) {
        self.lanes().look_again();
    }

    #[inline]
    fn lease(&self, lane: Box<Lane>) -> Lease<'_> {
        Lease {
            pool: self,
            lane: Some(lane),
        }
    }

    /// Adds to [`Error::Crashed`] how the instance ended, which takes asking the monitor.
    #[cold]
    pub(super) fn explain(&self, mut error: Error) -> Error {
        if let Error::Crashed { ending, .. } = &mut error
            && let Some(known) = self.regions.control.ending(&Request::Ending {
                instance: ending.instance,
            })
        {
            *ending = known;
        }
        error
    }

    /// Whether it has no lane to an instance that runs.
    pub(crate) fn is_unlinked(&self) -> bool {
        let lanes = self.lanes();
        self.keyed.is_none()
            && lanes
                .free
                .iter()
                .chain(&lanes.owed)
                .all(|lane| lane.end.sleep(Duration::ZERO).unwrap_or(false))
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        let Some(mut hold) = self
            .hold
            .take()
            .filter(|_| !self.owner.is_some_and(Owner::has_forked))
        else {
            return;
        };
        // In a fork, the instance is still the parent's.
        if *hold.has_passed.get_mut() && hold.parent.recycle == Recycle::Never {
            // Or the instance's next call could take a connection that was meant for this session.
            self.regions.control.tell(&Request::Unpass {
                instance: hold.instance,
            });
        }
        let mut lanes = mem::take(&mut *self.lanes());
        match lanes.free.pop().or(lanes.owed.pop()) {
            Some(lane) => drop(hold.parent.lease(lane)),
            None => hold.parent.vacate(hold.slot),
        }
    }
}

impl Lanes {
    fn vacant(slots: u32) -> Mutex<Self> {
        Mutex::new(Self {
            vacant: (0..slots).collect(),
            ..Self::default()
        })
    }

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
