//! A caller's channel to one instance, and the call that is on it.

use std::sync::Arc;
use std::time::Duration;

use difc_guest_sys::channel::CallerEnd;
use difc_guest_sys::wait::{Waiter, now};
use difc_guest_sys::wire::Request;

use super::Peer;
use crate::Result;

#[derive(Debug)]
pub(super) struct Lane {
    pub(super) end: CallerEnd,
    pub(super) peer: Arc<Peer>,
    pub(super) slot: u32,
    /// Such an instance gets no call after one that was late, as its lane would hear too late that it has been condemned.
    pub(super) is_keyed: bool,
    pub(super) state: State,
    /// Whether the monitor has yet to be told that the call is overdue.
    pub(super) is_unreported: bool,
    waiter: Waiter,
}

/// How far the last call on a lane has got. Times are on the monotonic clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    /// It has been answered, so the lane can carry another.
    Answered,
    /// It has to be answered by this time.
    Due(Duration),
    /// It has missed that time.
    Overdue,
    /// The instance has ended.
    Cut,
}

impl Lane {
    pub(super) fn new(end: CallerEnd, peer: Arc<Peer>, slot: u32) -> Self {
        Self {
            end,
            peer,
            slot,
            is_keyed: false,
            state: State::Answered,
            is_unreported: false,
            waiter: Waiter::default(),
        }
    }

    /// Stays awake a moment for the answer to the request just sent, then asks to be woken for it.
    #[inline]
    pub(super) fn linger(&mut self, limit: Duration, deadline: Duration) {
        if !self
            .waiter
            .linger(self.end.peer_cpu(), limit, || self.end.answered())
        {
            self.state = State::Due(now().saturating_add(deadline));
            self.end.doze();
        }
    }

    /// How long to go on waiting, if the call is still to be waited for.
    #[inline]
    pub(super) fn remaining(&self) -> Option<Duration> {
        match self.state {
            State::Due(due) => Some(due.saturating_sub(now())),
            _ => None,
        }
    }

    /// Whether its instance is in a call, even one that nobody waits for, or has sent a stream that is still open.
    pub(super) fn is_at_work(&self) -> bool {
        self.remaining().is_some_and(|left| !left.is_zero()) && !self.end.answered()
            || Arc::strong_count(&self.peer.streams) > 1
    }

    /// Sleeps until there is news, at most for `timeout`, and brings the state up to date.
    pub(super) fn update(&mut self, timeout: Duration) -> Result<()> {
        if !self.is_unreported {
            self.look(timeout)?;
        }
        if self.is_unreported {
            self.peer.report_overdue()?;
            self.is_unreported = false;
        }
        Ok(())
    }

    /// The same, but that it leaves a call that is overdue to be reported.
    pub(super) fn look(&mut self, timeout: Duration) -> Result<()> {
        // An instance that was late may have been condemned for it, whatever it has said since.
        let late = self.state == State::Overdue;
        let cut =
            late && self.is_keyed || (late || !self.end.answered()) && self.end.sleep(timeout)?;
        if self.end.answered() && !(late && cut) {
            self.end.rise();
            self.state = State::Answered;
        } else if cut {
            self.state = State::Cut;
        } else if self.remaining() == Some(Duration::ZERO) {
            (self.state, self.is_unreported) = (State::Overdue, true);
        }
        Ok(())
    }

    /// Leaves it to the monitor to see that a call which nobody waits for keeps its deadline.
    pub(super) fn abandon(&self) {
        if matches!(self.state, State::Due(_)) && !self.end.answered() {
            self.peer.regions.control.tell(&Request::Abandoned {
                instance: self.peer.instance,
            });
        }
    }
}
