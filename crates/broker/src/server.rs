//! The part of an instance that serves: its channels, and the notices that it has yet to fetch.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use difc_core::run::InstanceId;
use difc_guest_sys::bell::{self, Ringer};
use difc_guest_sys::channel::Lifeline;
use difc_guest_sys::status::Status;
use difc_guest_sys::wire::Notice;
use difc_sandbox::deferred_close::DeferredClose;

/// A caller needs a second channel to an instance only if it failed to open the first. This keeps
/// a hostile one from occupying the callee with new channels.
const RECONNECT_AFTER: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(crate) struct Server {
    bell: Ringer,
    pub status: Status,
    pub probe: Probe,
    had_callers: bool,
    /// By caller.
    channels: HashMap<InstanceId, Channel>,
    /// At most one notice for each caller, one probe and one `Done`, however long it goes unread.
    notices: VecDeque<(Notice, Vec<OwnedFd>)>,
}

#[derive(Debug)]
struct Channel {
    /// Absent if the host is told from within its process.
    _lifeline: Option<Lifeline>,
    made: Instant,
    /// Whether the callee may have an earlier channel from the same caller.
    replaces: bool,
    /// The connection that the caller has passed, until the callee takes it.
    passed: Option<DeferredClose<OwnedFd>>,
}

/// What the watchdog remembers of a server. Times are on the monotonic clock.
#[derive(Debug, Default)]
pub(crate) struct Probe {
    /// The number of the last probe that was sent.
    pub last: u64,
    /// Whether a report has come since then.
    pub reported: bool,
    /// When the probe was sent, or the callee was last seen in a call that still had time.
    pub silent_since: Duration,
    pub next_review: Duration,
}

impl Server {
    /// With the descriptors of its status page and its bell.
    pub(crate) fn new() -> io::Result<(Self, Vec<OwnedFd>)> {
        let ((status, page), (bell, listener)) = (Status::create()?, bell::pair()?);
        let (probe, channels, notices) = Default::default();
        Ok((
            Self {
                bell,
                status,
                probe,
                had_callers: false,
                channels,
                notices,
            },
            vec![page, listener.0],
        ))
    }

    pub(crate) fn has_caller(&self, caller: InstanceId) -> bool {
        self.channels.contains_key(&caller)
    }

    pub(crate) fn callers(&self) -> impl Iterator<Item = InstanceId> {
        self.channels.keys().copied()
    }

    pub(crate) fn had_callers(&self) -> bool {
        self.had_callers
    }

    /// How many callers it has, or `None` if it is too soon for this one to get a second channel.
    pub(crate) fn load_for(&self, caller: InstanceId) -> Option<usize> {
        let is_recent = self
            .channels
            .get(&caller)
            .is_some_and(|channel| channel.made.elapsed() < RECONNECT_AFTER);
        (!is_recent).then_some(self.channels.len())
    }

    pub(crate) fn add_channel(&mut self, caller: InstanceId, lifeline: Option<Lifeline>) {
        let replaces = self.has_caller(caller);
        self.had_callers = true;
        self.channels.insert(
            caller,
            Channel {
                _lifeline: lifeline,
                made: Instant::now(),
                replaces,
                passed: None,
            },
        );
    }

    /// Takes down the channel of a caller that has ended. True if the server may be at work for it.
    pub(crate) fn hang_up(&mut self, caller: InstanceId) -> bool {
        let Some(channel) = self.channels.remove(&caller) else {
            return false;
        };
        // A callee that never learnt of the caller need not learn of its end.
        let knows = !self.retract(|notice| caller_in(notice) == Some(caller.0)) || channel.replaces;
        if knows {
            self.notify(Notice::Hangup { instance: caller.0 }, Vec::new());
        }
        knows
    }

    pub(crate) fn next_notice(&mut self) -> Option<(Notice, Vec<OwnedFd>)> {
        self.notices.pop_front()
    }

    pub(crate) fn passed_by(
        &mut self,
        caller: InstanceId,
    ) -> Option<&mut Option<DeferredClose<OwnedFd>>> {
        self.channels
            .get_mut(&caller)
            .map(|channel| &mut channel.passed)
    }

    /// Tells a caller that this instance has ended, ahead of the event.
    pub(crate) fn cut(&mut self, caller: InstanceId) {
        self.channels.remove(&caller);
    }

    /// Queues a notice in place of an unread one on the same matter.
    pub(crate) fn notify(&mut self, notice: Notice, fds: Vec<OwnedFd>) {
        self.retract(|queued| match (caller_in(queued), caller_in(&notice)) {
            (None, None) => std::mem::discriminant(queued) == std::mem::discriminant(&notice),
            (queued, new) => queued == new,
        });
        self.notices.push_back((notice, fds));
        self.bell.ring();
    }

    /// Removes the unread notices that match, and says whether there were any.
    fn retract(&mut self, matches: impl Fn(&Notice) -> bool) -> bool {
        let before = self.notices.len();
        self.notices.retain(|(queued, _)| !matches(queued));
        self.notices.len() < before
    }
}

fn caller_in(notice: &Notice) -> Option<u64> {
    match notice {
        Notice::Accept { instance, .. } | Notice::Hangup { instance } => Some(*instance),
        Notice::Probe(_) | Notice::Done => None,
    }
}
