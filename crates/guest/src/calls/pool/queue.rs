//! The calls that wait for a lane, in order.

use std::ops::ControlFlow;
use std::task::Waker;
use std::time::Duration;

use difc_guest_sys::wait::now;

use super::{Lease, Pool, Queued};
use crate::{Error, Result, lock};

/// How often the head of the queue looks for an instance that has started or caught up, at first
/// and at least. Nothing wakes a guest for either.
const FIRST_PAUSE: Duration = Duration::from_micros(100);
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

impl Pool {
    /// Joins the queue. `waker` is woken when it is worth calling [`Place::advance`].
    pub(in crate::calls) fn enqueue(&self, patience: Duration, waker: Waker) -> Place<'_> {
        let (mut lanes, since) = (lock(&self.lanes), now());
        lanes.tickets += 1;
        let ticket = lanes.tickets;
        lanes.queue.push_back(Queued {
            ticket,
            since,
            waker,
        });
        Place {
            pool: self,
            ticket,
            give_up: since.saturating_add(patience),
        }
    }
}

/// A call's place in the queue, which it leaves when this is dropped.
pub(in crate::calls) struct Place<'a> {
    pool: &'a Pool,
    ticket: u64,
    give_up: Duration,
}

impl<'a> Place<'a> {
    /// Gives a lane, or how long to sleep unless woken.
    pub(in crate::calls) fn advance(&self) -> Result<ControlFlow<Lease<'a>, Duration>> {
        let (pool, now) = (self.pool, now());
        let mut lanes = lock(&pool.lanes);
        let mut until = self.give_up;
        if lanes
            .queue
            .front()
            .is_some_and(|head| head.ticket == self.ticket)
        {
            if let Some(lane) = lanes.free.pop() {
                return Ok(ControlFlow::Break(pool.lease(lane)));
            }
            if lanes.has_prospects() && now >= lanes.next_look.min(self.give_up) {
                lanes.pause = (lanes.pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
                lanes.next_look = now + lanes.pause;
                drop(lanes);
                if let Some(lane) = pool.look_around()? {
                    return Ok(ControlFlow::Break(pool.lease(lane)));
                }
                lanes = lock(&pool.lanes);
            }
            if lanes.has_prospects() {
                until = until.min(lanes.next_look);
            }
        }
        if lanes.gone == pool.slots {
            Err(Error::Gone {
                domain: pool.domain.clone(),
            })
        } else if now >= self.give_up {
            Err(Error::Busy {
                domain: pool.domain.clone(),
            })
        } else {
            Ok(ControlFlow::Continue(until.saturating_sub(now)))
        }
    }

    /// Replaces the waker, as a task that has moved must.
    #[cfg(feature = "tokio")]
    pub(in crate::calls) fn set_waker(&self, waker: &Waker) {
        let queue = &mut lock(&self.pool.lanes).queue;
        if let Ok(index) = queue.binary_search_by_key(&self.ticket, |queued| queued.ticket) {
            queue[index].waker.clone_from(waker);
        }
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut lanes = lock(&self.pool.lanes);
        if let Ok(index) = lanes
            .queue
            .binary_search_by_key(&self.ticket, |queued| queued.ticket)
        {
            lanes.queue.remove(index);
            if index == 0 {
                lanes.wake_head();
            }
        }
    }
}
