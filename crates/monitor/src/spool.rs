//! A queue between the supervisor, which must never wait, and a thread that writes to an output.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// How many items may wait for an output that has stalled.
pub(crate) const CAPACITY: usize = 1 << 16;

#[derive(Debug)]
pub(crate) struct Spool<T> {
    state: Mutex<State<T>>,
    changed: Condvar,
}

#[derive(Debug)]
struct State<T> {
    items: VecDeque<T>,
    /// Whether an item has been taken, and is still being written.
    is_writing: bool,
    is_closed: bool,
    lost: usize,
}

impl<T> State<T> {
    fn is_empty(&self) -> bool {
        self.items.is_empty() && !self.is_writing
    }
}

impl<T> Default for Spool<T> {
    fn default() -> Self {
        let state = State {
            items: VecDeque::new(),
            is_writing: false,
            is_closed: false,
            lost: 0,
        };
        Self {
            state: Mutex::new(state),
            changed: Condvar::new(),
        }
    }
}

impl<T> Spool<T> {
    fn lock(&self) -> MutexGuard<'_, State<T>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Never waits. False if the spool is full, and the item is lost.
    pub(crate) fn push(&self, item: T) -> bool {
        let mut state = self.lock();
        let has_room = state.items.len() < CAPACITY;
        match has_room {
            true => state.items.push_back(item),
            false => state.lost += 1,
        }
        self.changed.notify_all();
        has_room
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.lock().is_empty()
    }

    /// Waits until all has been written, at most for `timeout`, and says whether it has.
    pub(crate) fn flush(&self, timeout: Duration) -> bool {
        let is_busy = |state: &mut State<T>| !state.is_empty() && !state.is_closed;
        let waited = self
            .changed
            .wait_timeout_while(self.lock(), timeout, is_busy);
        !is_busy(&mut waited.unwrap_or_else(PoisonError::into_inner).0)
    }

    /// Lets [`drain`](Self::drain) return once it has caught up.
    pub(crate) fn close(&self) {
        self.lock().is_closed = true;
        self.changed.notify_all();
    }

    /// Closes the spool when the result is dropped, as it is by a panic too.
    pub(crate) fn closing(&self) -> impl Drop {
        struct Closing<'a, T>(&'a Spool<T>);
        impl<T> Drop for Closing<'_, T> {
            fn drop(&mut self) {
                self.0.close();
            }
        }
        Closing(self)
    }

    /// Writes each item until the spool is closed. `Err` stands for that many lost items.
    pub(crate) fn drain(&self, mut write: impl FnMut(Result<T, usize>)) {
        let _closing = self.closing();
        let mut state = self.lock();
        loop {
            let next = state.items.pop_front().map(Ok);
            let next =
                next.or_else(|| (state.lost > 0).then(|| Err(std::mem::take(&mut state.lost))));
            state.is_writing = next.is_some();
            if let Some(next) = next {
                drop(state);
                write(next);
                state = self.lock();
            } else if state.is_closed {
                return;
            } else {
                self.changed.notify_all();
                state = self
                    .changed
                    .wait(state)
                    .unwrap_or_else(PoisonError::into_inner);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_does_not_fit_is_counted() {
        let spool = Spool::default();
        assert_eq!(
            (0..CAPACITY + 3).filter(|item| spool.push(*item)).count(),
            CAPACITY
        );
        assert!(!spool.flush(Duration::ZERO));
        spool.close();
        let mut written = Vec::new();
        spool.drain(|item| written.push(item));
        assert!(
            written
                .into_iter()
                .eq((0..CAPACITY).map(Ok).chain([Err(3)]))
        );
    }
}
