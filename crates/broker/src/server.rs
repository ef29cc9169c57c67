//! The part of an instance that serves: its channels, and the notices that it has yet to fetch.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use difc_core::run::InstanceId;
use difc_guest_sys::bell::{self, Ringer};
use difc_guest_sys::channel::Lifeline;
use difc_guest_sys::status::Status;
use difc_guest_sys::wire::{Entry, Notice};
use difc_sandbox::deferred_close::DeferredClose;

use crate::later::ProcessId;
use crate::rights::Requester;

/// A caller needs a second channel to an instance only if it failed to open the first. This keeps
/// a hostile one from occupying the callee with new channels.
const RECONNECT_AFTER: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(crate) struct Server {
    bell: Ringer,
    pub status: Status,
    pub probe: Probe,
    had_callers: bool,
    /// How many channels it takes beyond one from each instance. `None` if its library knows of none such.
    pub room: Option<u32>,
    callers: HashMap<InstanceId, Caller>,
    /// At most one notice for each number of each caller's channels, one probe and one `Done`, however long it goes unread.
    notices: VecDeque<(Notice, Vec<OwnedFd>)>,
}

#[derive(Debug)]
struct Caller {
    party: Requester,
    /// Whether the callee has fetched a notice about this instance.
    is_known: bool,
    /// By number, one for each of its processes that calls. A new one takes the lowest free number.
    channels: Vec<Option<Channel>>,
}

#[derive(Debug)]
struct Channel {
    process: ProcessId,
    /// Absent if the host is told from within its process.
    _lifeline: Option<Lifeline>,
    made: Instant,
    /// The connection that the caller has passed, until the callee takes it.
    passed: Option<DeferredClose<OwnedFd>>,
}

impl Caller {
    fn number_of(&self, process: ProcessId) -> Option<usize> {
        self.channels.iter().position(|channel| {
            channel
                .as_ref()
                .is_some_and(|channel| channel.process == process)
        })
    }

    /// The number that a new channel of this process gets.
    fn number_for(&self, process: ProcessId) -> usize {
        let free = || self.channels.iter().position(Option::is_none);
        self.number_of(process)
            .or_else(free)
            .unwrap_or(self.channels.len())
    }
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
    pub(crate) fn new(room: Option<u32>) -> io::Result<(Self, Vec<OwnedFd>)> {
        let ((status, page), (bell, listener)) = (Status::create()?, bell::pair()?);
        let (probe, callers, notices) = Default::default();
        Ok((
            Self {
                bell,
                status,
                probe,
                had_callers: false,
                room,
                callers,
                notices,
            },
            vec![page, listener.0],
        ))
    }

    pub(crate) fn has_caller(&self, caller: InstanceId) -> bool {
        self.callers.contains_key(&caller)
    }

    pub(crate) fn callers(&self) -> impl Iterator<Item = InstanceId> {
        self.callers.keys().copied()
    }

    pub(crate) fn channels_of(&self, caller: InstanceId) -> usize {
        self.callers
            .get(&caller)
            .map_or(0, |caller| caller.channels.iter().flatten().count())
    }

    pub(crate) fn number_of(&self, caller: InstanceId, process: ProcessId) -> Option<usize> {
        self.callers.get(&caller)?.number_of(process)
    }

    pub(crate) fn process_on(&self, caller: InstanceId, number: usize) -> Option<ProcessId> {
        Some(
            self.callers
                .get(&caller)?
                .channels
                .get(number)?
                .as_ref()?
                .process,
        )
    }

    /// If this process would need a further channel, how many of those its domain has already.
    pub(crate) fn further_channels(&self, caller: InstanceId, process: ProcessId) -> Option<usize> {
        let own = self
            .callers
            .get(&caller)
            .filter(|own| own.number_of(process).is_none() && own.number_for(process) > 0)?;
        let kin = self
            .callers
            .values()
            .filter(|other| other.party == own.party);
        Some(
            kin.flat_map(|other| other.channels.iter().skip(1).flatten())
                .count(),
        )
    }

    pub(crate) fn had_callers(&self) -> bool {
        self.had_callers
    }

    /// How many channels it has, or `None` if it is too soon for this process to get a second.
    pub(crate) fn load_for(&self, process: ProcessId) -> Option<usize> {
        let mut channels = self
            .callers
            .values()
            .flat_map(|caller| caller.channels.iter().flatten());
        channels.try_fold(0, |load, channel| {
            (channel.process != process || channel.made.elapsed() >= RECONNECT_AFTER)
                .then_some(load + 1)
        })
    }

    /// Records a channel, and offers the server its end: the name of the caller's domain, the entries and the descriptors.
    pub(crate) fn add_channel(
        &mut self,
        (id, party, process): (InstanceId, Requester, ProcessId),
        lifeline: Option<Lifeline>,
        (domain, entries, fds): (Option<String>, Vec<Entry>, Vec<OwnedFd>),
    ) {
        self.had_callers = true;
        let caller = self.callers.entry(id).or_insert(Caller {
            party,
            is_known: false,
            channels: Vec::new(),
        });
        let number = caller.number_for(process);
        caller
            .channels
            .extend((number == caller.channels.len()).then_some(None));
        caller.channels[number] = Some(Channel {
            process,
            _lifeline: lifeline,
            made: Instant::now(),
            passed: None,
        });
        let instance = id.0;
        let notice = match wire_number(number) {
            0 => Notice::Accept {
                instance,
                domain,
                entries,
            },
            channel => Notice::AcceptFurther {
                instance,
                channel,
                domain,
                entries,
            },
        };
        self.notify(notice, fds);
    }

    /// Takes down the channels of a caller that has ended. True if the server may be at work for it.
    pub(crate) fn hang_up(&mut self, id: InstanceId) -> bool {
        let Some(caller) = self.callers.remove(&id) else {
            return false;
        };
        self.retract(|notice| channel_in(notice).is_some_and(|(instance, _)| instance == id.0));
        // A callee that never learnt of the caller need not learn of its end.
        if caller.is_known {
            self.notify(Notice::Hangup { instance: id.0 }, Vec::new());
        }
        caller.is_known
    }

    /// Takes down the channel of one process that has ended. True if it had one.
    pub(crate) fn close(&mut self, id: InstanceId, process: ProcessId) -> bool {
        let Some((number, caller)) = self
            .callers
            .get_mut(&id)
            .and_then(|caller| Some((caller.number_of(process)?, caller)))
        else {
            return false;
        };
        caller.channels[number] = None;
        // A library that cannot be told keeps its end until the next channel replaces it.
        if self.room.is_some() {
            self.notify(
                Notice::Close {
                    instance: id.0,
                    channel: wire_number(number),
                },
                Vec::new(),
            );
        }
        true
    }

    pub(crate) fn next_notice(&mut self) -> Option<(Notice, Vec<OwnedFd>)> {
        let next = self.notices.pop_front()?;
        if let Some(caller) = channel_in(&next.0)
            .and_then(|(instance, _)| self.callers.get_mut(&InstanceId(instance)))
        {
            caller.is_known = true;
        }
        Some(next)
    }

    pub(crate) fn passed_by(
        &mut self,
        caller: InstanceId,
        number: usize,
    ) -> Option<&mut Option<DeferredClose<OwnedFd>>> {
        Some(
            &mut self
                .callers
                .get_mut(&caller)?
                .channels
                .get_mut(number)?
                .as_mut()?
                .passed,
        )
    }

    /// Tells a caller that this instance has ended, ahead of the event.
    pub(crate) fn cut(&mut self, caller: InstanceId) {
        self.callers.remove(&caller);
    }

    /// Queues a notice in place of an unread one on the same matter.
    pub(crate) fn notify(&mut self, notice: Notice, fds: Vec<OwnedFd>) {
        self.retract(|queued| match (channel_in(queued), channel_in(&notice)) {
            (None, None) => std::mem::discriminant(queued) == std::mem::discriminant(&notice),
            (queued, new) => queued == new,
        });
        self.notices.push_back((notice, fds));
        self.bell.ring();
    }

    /// Removes the unread notices that match.
    fn retract(&mut self, matches: impl Fn(&Notice) -> bool) {
        self.notices.retain(|(queued, _)| !matches(queued));
    }
}

/// The quota of forks keeps a channel's number far below the limit.
fn wire_number(number: usize) -> u16 {
    number.try_into().unwrap_or(u16::MAX)
}

/// The caller that a notice is about, and the number of its channel.
fn channel_in(notice: &Notice) -> Option<(u64, u16)> {
    match *notice {
        Notice::Accept { instance, .. } | Notice::Hangup { instance } => Some((instance, 0)),
        Notice::AcceptFurther {
            instance, channel, ..
        }
        | Notice::Close { instance, channel } => Some((instance, channel)),
        Notice::Probe(_) | Notice::Done => None,
    }
}
