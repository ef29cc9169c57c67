//! How long to stay awake for a peer.
//!
//! Waking a sleeping core costs hundreds of times more than a hand-over between two that spin. But
//! spinning starves a peer that needs this core, and yielding beside a busy process gives away a
//! whole time slice. So a waiter spins only for a peer on another core, then yields for as long as
//! that has been paying off, and then sleeps.

use std::time::Duration;
use std::{hint, thread};

use nix::time::{ClockId, clock_gettime};

use crate::sys::current_cpu;

const SPIN: Duration = Duration::from_micros(2);
/// Reading the clock costs as much as several looks.
const LOOKS_PER_READING: u32 = 16;
/// A yield that takes this long went to some other, busy process.
const SLOW_YIELD: Duration = Duration::from_millis(1);
/// How long two slow yields count against yielding, at first and at most.
const CROWDED_MIN: Duration = Duration::from_millis(100);
const CROWDED_MAX: Duration = Duration::from_millis(3200);
/// After misses in a row, up to 2 to this power of waits go straight to sleep.
const MAX_MISSES: u32 = 6;

/// The monotonic clock, whose readings mean the same in every domain.
#[inline]
pub fn now() -> Duration {
    clock_gettime(ClockId::CLOCK_MONOTONIC).map_or(Duration::ZERO, Duration::from)
}

/// A time that is no earlier than [`now`], and at most a few ticks of the kernel later. It is several times quicker to get.
#[inline]
pub fn soon() -> Duration {
    const LONGEST_TICK: Duration = Duration::from_millis(10);
    let tick = clock_gettime(ClockId::CLOCK_MONOTONIC_COARSE);
    tick.map_or_else(|_| now(), |tick| Duration::from(tick) + 2 * LONGEST_TICK)
}

/// What one side of a channel has learnt about waiting for the other.
#[derive(Debug, Default)]
pub struct Waiter {
    misses: u32,
    skips: u32,
    last_slow_yield: Option<Duration>,
    crowded_until: Duration,
    crowded_for: Duration,
}

impl Waiter {
    /// How long a thread with nothing else to do may yield.
    pub const BLOCKING: Duration = Duration::from_micros(100);
    /// How long a thread that runs other tasks may.
    pub const SHARED: Duration = Duration::from_micros(10);

    /// Waits briefly for `ready`, yielding at most for `limit`. False means that it is time to sleep.
    #[inline]
    pub fn linger(&mut self, peer_cpu: u16, limit: Duration, ready: impl Fn() -> bool) -> bool {
        ready() || (peer_cpu != current_cpu() && spin(&ready)) || self.give_way(limit, &ready)
    }

    fn give_way(&mut self, limit: Duration, ready: &impl Fn() -> bool) -> bool {
        let start = now();
        if !self.may_yield(start) {
            return false;
        }
        let mut before = start;
        loop {
            thread::yield_now();
            let after = now();
            if after.saturating_sub(before) > SLOW_YIELD {
                self.note_slow_yield(after);
            }
            let hit = ready();
            if hit || after.saturating_sub(start) > limit {
                self.note(hit);
                return hit;
            }
            before = after;
        }
    }

    fn may_yield(&mut self, now: Duration) -> bool {
        let skipping = self.skips > 0;
        self.skips -= u32::from(skipping);
        !skipping && now >= self.crowded_until
    }

    fn note(&mut self, hit: bool) {
        self.misses = if hit {
            0
        } else {
            (self.misses + 1).min(MAX_MISSES + 1)
        };
        self.skips = (1 << self.misses) / 2 - u32::from(!hit);
    }

    fn note_slow_yield(&mut self, now: Duration) {
        let recent = |then: Duration| now.saturating_sub(then) < CROWDED_MIN;
        if self.last_slow_yield.replace(now).is_some_and(recent) {
            let still = recent(self.crowded_until);
            let longer = if still {
                self.crowded_for * 2
            } else {
                Duration::ZERO
            };
            self.crowded_for = longer.clamp(CROWDED_MIN, CROWDED_MAX);
            self.crowded_until = now + self.crowded_for;
        }
    }
}

#[inline]
fn spin(ready: &impl Fn() -> bool) -> bool {
    let mut until = None;
    loop {
        for _ in 0..LOOKS_PER_READING {
            hint::spin_loop();
            if ready() {
                return true;
            }
        }
        let now = now();
        if now >= *until.get_or_insert(now + SPIN) {
            return false;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const T: Duration = Duration::from_secs(1000);

    fn waits_skipped(waiter: &mut Waiter) -> usize {
        (0..).take_while(|_| !waiter.may_yield(T)).count()
    }

    #[test]
    fn misses_back_off_and_a_hit_forgives_them() {
        let mut waiter = Waiter::default();
        let mut after = |hit| {
            waiter.note(hit);
            waits_skipped(&mut waiter)
        };
        assert_eq!([false; 8].map(&mut after), [0, 1, 3, 7, 15, 31, 63, 63]);
        assert_eq!([true, false].map(&mut after), [0, 0]);
    }

    #[test]
    fn two_slow_yields_stop_the_yielding_for_longer_each_time() {
        let mut waiter = Waiter::default();
        waiter.note_slow_yield(T);
        assert!(waiter.may_yield(T));
        waiter.note_slow_yield(T);
        assert!(!waiter.may_yield(T + CROWDED_MIN / 2));
        assert!(waiter.may_yield(T + CROWDED_MIN));
        waiter.note_slow_yield(T + CROWDED_MIN);
        waiter.note_slow_yield(T + CROWDED_MIN);
        assert!(!waiter.may_yield(T + CROWDED_MIN * 2));
        assert!(waiter.may_yield(T + CROWDED_MIN * 3));
    }
}
