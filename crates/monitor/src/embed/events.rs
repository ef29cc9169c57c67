//! What happens to instances, for the host to follow.

use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::future::poll_fn;
use std::process::ExitStatus;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::task::{Poll, Waker};
use std::time::Duration;

use difc_guest_sys::sys::forks::Owner;
use difc_policy::printable;

use crate::{Authentication, Decision, Error, Limit, Offence, Violation};

/// How many events are kept for readers that are late or slow.
const KEPT: usize = 4096;

/// Something that happened to an instance. Each is also a [`tracing`] event.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Event {
    /// The instance's domain.
    pub domain: String,
    /// The instance's id, which no other in the run ever has.
    pub instance: u64,
    /// What happened.
    pub kind: EventKind,
}

/// What happened in an [`Event`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum EventKind {
    /// It has executed its program.
    Started,
    /// It has done what its `ready` says. For `"started"` there is only [`Started`](Self::Started).
    Ready,
    /// It ended before it was ready, so the domain of this name, which waited, will never start.
    Stranded(String),
    /// Its first process has exited without waiting for others, which were killed.
    LeftBehind,
    /// It has run into a limit that does not end it. One that does is the offence of its end.
    Reached(Limit),
    /// It has begun to answer calls.
    Serving,
    /// It made an access to a region that the kernel refused.
    Violation(Violation),
    /// It called above its level, and the entry's `auth` has decided.
    Authentication(Authentication),
    /// The monitor allowed or denied one of its system calls, such as a `connect` to an address, or
    /// a request such as a spawn or a change of label.
    Decided(Decision),
    /// Its first process has ended.
    #[non_exhaustive]
    Ended {
        /// How.
        status: ExitStatus,
        /// What the monitor ended it for, if it did.
        offence: Option<Offence>,
    },
    /// It has been ended to make way for a clean instance. This comes in place of `Ended`.
    Restored,
    /// Its replacement could not be started, and will be tried again.
    NotReplaced(Arc<Error>),
    /// It lacks a file that has been replaced since the launch. The text says which, and why.
    Outdated(String),
    /// It has printed a line to a stream that is `"host"`.
    Printed(crate::Line),
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "instance {} of `{}` ", self.instance, self.domain)?;
        match &self.kind {
            EventKind::Started => f.write_str("started"),
            EventKind::Ready => f.write_str("is ready"),
            EventKind::Stranded(other) => write!(f, "was never ready, so `{other}` will not start"),
            EventKind::Reached(limit) => write!(f, "reached its `{limit}` limit"),
            EventKind::LeftBehind => f.write_str("left processes running, which were killed"),
            EventKind::Serving => f.write_str("is serving"),
            EventKind::Printed(line) => write!(f, "printed: {}", line.text),
            EventKind::Restored => f.write_str("made way for a clean one"),
            EventKind::Decided(decision) => write!(f, "{decision}"),
            EventKind::Violation(violation) => write!(f, "{violation}"),
            EventKind::Authentication(record) => write!(f, "{record}"),
            EventKind::Ended {
                offence: Some(offence),
                ..
            } => write!(f, "was ended: it {offence}"),
            EventKind::Ended { status, .. } => write!(f, "ended with {status}"),
            EventKind::Outdated(warning) => f.write_str(&printable(warning)),
            EventKind::NotReplaced(error) => write!(f, "was not replaced: {error}"),
        }
    }
}

#[derive(Debug)]
pub(super) struct Log {
    /// In a fork, nothing would ever be added.
    owner: Owner,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Debug, Default)]
struct State {
    kept: VecDeque<Event>,
    /// How many came before those.
    dropped: usize,
    closed: bool,
    /// By reader.
    tasks: HashMap<u64, Waker>,
}

impl Default for Log {
    fn default() -> Self {
        Self {
            owner: Owner::this(),
            state: Mutex::default(),
            changed: Condvar::new(),
        }
    }
}

impl Log {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn publish(&self, event: Event) {
        self.change(|state| {
            if state.kept.len() == KEPT {
                state.kept.pop_front();
                state.dropped += 1;
            }
            state.kept.push_back(event);
        });
    }

    pub(super) fn close(&self) {
        self.change(|state| state.closed = true);
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.lock();
        change(&mut state);
        let tasks = std::mem::take(&mut state.tasks);
        drop(state);
        self.changed.notify_all();
        tasks.into_values().for_each(Waker::wake);
    }
}

/// A stream of [`Event`]s, which ends after the monitor has. As an iterator, it blocks.
///
/// The monitor never waits for a reader. It keeps the last 4,096 events, and one that falls further
/// behind [misses](Self::missed) some.
#[derive(Debug)]
pub struct Events {
    log: Arc<Log>,
    id: u64,
    cursor: Cursor,
}

#[derive(Debug, Default)]
struct Cursor {
    next: usize,
    missed: usize,
}

impl Cursor {
    fn is_ready(&self, state: &State) -> bool {
        state.closed || self.next < state.dropped + state.kept.len()
    }

    fn take(&mut self, state: &State) -> Option<Event> {
        self.missed += state.dropped.saturating_sub(self.next);
        self.next = self.next.max(state.dropped);
        state
            .kept
            .get(self.next - state.dropped)
            .cloned()
            .inspect(|_| self.next += 1)
    }
}

impl Events {
    pub(super) fn new(log: Arc<Log>) -> Self {
        static READERS: AtomicU64 = AtomicU64::new(0);
        Self {
            log,
            id: READERS.fetch_add(1, Ordering::Relaxed),
            cursor: Cursor::default(),
        }
    }

    /// The next event, unless `timeout` passes or the stream ends first.
    pub fn recv_timeout(&mut self, timeout: Duration) -> Option<Event> {
        if self.log.owner.has_forked() {
            return None;
        }
        let waiting = |state: &mut State| !self.cursor.is_ready(state);
        let waited = self
            .log
            .changed
            .wait_timeout_while(self.log.lock(), timeout, waiting);
        self.cursor
            .take(&waited.unwrap_or_else(PoisonError::into_inner).0)
    }

    /// The next event, on any async runtime. Dropping the future loses none.
    pub async fn recv(&mut self) -> Option<Event> {
        if self.log.owner.has_forked() {
            return None;
        }
        poll_fn(|context| {
            let mut state = self.log.lock();
            if self.cursor.is_ready(&state) {
                return Poll::Ready(self.cursor.take(&state));
            }
            state.tasks.insert(self.id, context.waker().clone());
            Poll::Pending
        })
        .await
    }

    /// How many events were no longer kept when this stream came to them.
    pub fn missed(&self) -> usize {
        self.cursor.missed
    }
}

impl Iterator for Events {
    type Item = Event;

    fn next(&mut self) -> Option<Event> {
        self.recv_timeout(Duration::MAX)
    }
}

impl Drop for Events {
    fn drop(&mut self) {
        if !self.log.owner.has_forked() {
            self.log.lock().tasks.remove(&self.id);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_reader_is_told_what_it_missed() {
        let log = Arc::<Log>::default();
        let mut events = Events::new(Arc::clone(&log));
        assert!(events.recv_timeout(Duration::ZERO).is_none());
        for instance in 0..KEPT as u64 + 3 {
            log.publish(Event {
                domain: "a".into(),
                instance,
                kind: EventKind::Started,
            });
        }
        log.close();
        assert!(
            events
                .by_ref()
                .map(|event| event.instance)
                .eq(3..KEPT as u64 + 3)
        );
        assert_eq!(events.missed(), 3);
    }
}
