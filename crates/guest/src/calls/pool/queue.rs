//! The calls that wait for a lane, in order.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use difc_guest_sys::wait::now;

use super::look::Look;
use super::{Lease, Pool, Queued};
use crate::{Error, Result};

/// How often the head of the queue looks for an instance that has started or caught up, at first
/// and at least. Nothing wakes a guest for either.
const FIRST_PAUSE: Duration = Duration::from_micros(100);
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

impl Pool {
    /// Joins the queue. `waker` is woken when it is worth calling [`Place::advance`].
    pub(in crate::calls) fn enqueue<'a>(
        self: &'a Arc<Self>,
        patience: Duration,
        waker: Waker,
    ) -> Place<'a> {
        let (mut lanes, since) = (self.lanes(), now());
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
            is_out_of_time: false,
        }
    }
}

/// A call's place in the queue, which it leaves when this is dropped.
pub(in crate::calls) struct Place<'a> {
    pool: &'a Arc<Pool>,
    ticket: u64,
    give_up: Duration,
    /// Whether it has had its last look.
    is_out_of_time: bool,
}

pub(in crate::calls) enum Step<'a> {
    Lease(Lease<'a>),
    Look(Look),
    /// Sleep for this long, unless woken.
    Wait(Duration),
}

impl<'a> Place<'a> {
    pub(in crate::calls) fn advance(&mut self) -> Result<Step<'a>> {
        let (pool, now) = (self.pool, now());
        pool.check_open()?;
        let mut lanes = pool.lanes();
        let mut until = self.give_up;
        if lanes
            .queue
            .front()
            .is_some_and(|head| head.ticket == self.ticket)
        {
            if let Some(lane) = lanes.free.pop() {
                return Ok(Step::Lease(pool.lease(lane)));
            }
            if lanes.has_prospects() && !lanes.is_looking && !self.is_out_of_time {
                until = until.min(lanes.next_look);
                if now >= until {
                    lanes.pause = (lanes.pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
                    (lanes.next_look, lanes.is_looking) = (now + lanes.pause, true);
                    self.is_out_of_time = now >= self.give_up;
                    return Ok(Step::Look(Look::new(pool)));
                }
            }
        }
        if lanes.gone == pool.slots {
            Err(Error::gone(&pool.domain, lanes.ending.as_deref().cloned()))
        } else if now >= self.give_up {
            Err(Error::busy(&pool.domain))
        } else {
            Ok(Step::Wait(until.saturating_sub(now)))
        }
    }

    /// Replaces the waker, as a task that has moved must.
    #[cfg(feature = "tokio")]
    pub(in crate::calls) fn set_waker(&self, waker: &Waker) {
        let queue = &mut self.pool.lanes().queue;
        if let Ok(index) = queue.binary_search_by_key(&self.ticket, |queued| queued.ticket) {
            queue[index].waker.clone_from(waker);
        }
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut lanes = self.pool.lanes();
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
