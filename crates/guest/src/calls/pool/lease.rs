//! A lane while a call or a session has it.

use std::ops::{Deref, DerefMut};

use difc_guest_sys::wire::{Recycle, Request};

use super::Pool;
use crate::calls::lane::{Lane, State};

/// The sole use of a lane, which goes back to its pool in whatever state it is dropped.
pub(in crate::calls) struct Lease<'a> {
    pub(super) pool: &'a Pool,
    pub(super) lane: Option<Box<Lane>>,
}

#[expect(clippy::expect_used, reason = "only `drop` takes the lane")]
impl Deref for Lease<'_> {
    type Target = Lane;

    #[inline]
    fn deref(&self) -> &Lane {
        self.lane.as_ref().expect("a lease has a lane")
    }
}

#[expect(clippy::expect_used, reason = "only `drop` takes the lane")]
impl DerefMut for Lease<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Lane {
        self.lane.as_mut().expect("a lease has a lane")
    }
}

impl Drop for Lease<'_> {
    #[inline]
    fn drop(&mut self) {
        let Some(lane) = self.lane.take() else { return };
        if self.pool.recycle != Recycle::Never {
            let instance = lane.peer.instance;
            self.pool
                .regions
                .control
                .tell(&Request::Finish { instance });
            return self.pool.vacate(lane.slot);
        }
        lane.abandon();
        if let Some(member) = &self.pool.keyed {
            member.touch();
        }
        let answered = lane.state == State::Answered;
        let mut lanes = self.pool.lanes();
        lanes.put(lane);
        if answered {
            lanes.wake_head()
        } else {
            lanes.look_again()
        }
    }
}
