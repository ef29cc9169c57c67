//! The shared memory between one caller and one callee, which carries one call at a time.
//!
//! | Bytes | Hold |
//! |---|---|
//! | 0..256 | the mailbox for requests |
//! | 256..512 | the mailbox for replies |
//! | 512..520 | the number of the last request that the callee began |
//! | 640.. | the body of a message that is too long for its mailbox |
//!
//! Either side can write all of it, so neither keeps anything there that it relies on, and each
//! copies a message out before looking at it.

use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use crate::bell::{self, Listener, Lookout, Ringer};
use crate::mailbox::{self, Letter, Mailbox};
use crate::sys::current_cpu;
use crate::sys::memory::{self, Mapping};
use crate::wire::Entry;

const REQUESTS: usize = 0;
const REPLIES: usize = 256;
const BEGUN: usize = 512;
const BODY: usize = 640;
/// The longest message that travels in the same cache line as its header.
const INLINE: usize = size_of::<Letter>() - 8;

/// The longest message that a channel can be made for.
pub const MAX_CAPACITY: usize = u32::MAX as usize;

/// The capacity of a channel that enters `entries`.
pub fn capacity(entries: &[Entry]) -> usize {
    entries
        .iter()
        .map(|entry| entry.max_message)
        .max()
        .unwrap_or(0)
}

/// A new channel, as the monitor makes it.
#[derive(Debug)]
pub struct Parts {
    /// For [`CallerEnd::open`].
    pub caller: Vec<OwnedFd>,
    /// For [`CalleeEnd::open`].
    pub callee: Vec<OwnedFd>,
    /// For the monitor to keep while the callee runs.
    pub lifeline: Lifeline,
}

impl Parts {
    /// Makes a channel for messages of up to `capacity` bytes. Only pages in use cost memory.
    pub fn new(capacity: usize) -> io::Result<Self> {
        let memory = OwnedFd::from(memory::create("difc-channel", BODY + capacity)?);
        let (wakes_caller, caller_hears) = bell::pair()?;
        let (wakes_callee, callee_hears) = bell::pair()?;
        let (lifeline, watched) = Lifeline::new()?;
        Ok(Self {
            caller: vec![memory.try_clone()?, wakes_callee.0, caller_hears.0, watched],
            callee: vec![memory, wakes_caller.0, callee_hears.0],
            lifeline,
        })
    }
}

/// Tells a caller, by being dropped, that its callee has ended.
#[derive(Debug)]
pub struct Lifeline(UnixStream);

impl Lifeline {
    /// With the socket that sees it end.
    pub fn new() -> io::Result<(Self, OwnedFd)> {
        let (held, watched) = UnixStream::pair()?;
        // Nothing can be sent up a lifeline.
        held.shutdown(Shutdown::Read)?;
        Ok((Self(held), watched.into()))
    }
}

impl Drop for Lifeline {
    fn drop(&mut self) {
        // Closing is not enough if the host has forked.
        let _ = self.0.shutdown(Shutdown::Both);
    }
}

/// How a callee dealt with a request.
pub mod outcome {
    /// The entry ran, and the message is its result.
    pub const DONE: u16 = 0;
    /// This channel does not enter that entry.
    pub const DENIED: u16 = 1;
    /// The request was too long, or was not what the entry takes.
    pub const BAD_REQUEST: u16 = 2;
    /// The entry ran, but its result is too long or cannot be encoded.
    pub const BAD_RESULT: u16 = 3;
}

/// A private copy of the head of what the peer sent.
#[derive(Clone, Copy, Debug)]
pub struct Envelope {
    /// In a request, an index into the channel's entries. In a reply, an [`outcome`].
    pub code: u16,
    len: usize,
    inline: [[u8; 8]; INLINE / 8],
}

/// What both ends do alike.
#[derive(Debug)]
struct End {
    memory: Arc<Mapping>,
    ringer: Ringer,
    sequence: u64,
    peer_cpu: u16,
}

impl End {
    fn open(memory: OwnedFd, ringer: OwnedFd, capacity: usize) -> io::Result<Self> {
        let memory = Mapping::new(memory, BODY + capacity.min(MAX_CAPACITY), true)?;
        Ok(Self {
            memory: Arc::new(memory),
            ringer: Ringer(ringer),
            sequence: 0,
            peer_cpu: current_cpu(),
        })
    }

    #[inline]
    #[expect(
        clippy::expect_used,
        reason = "`open` mapped the whole header, writable"
    )]
    fn header<const N: usize>(&self, offset: usize) -> &[AtomicU64; N] {
        self.memory.words(offset).expect("a channel has a header")
    }

    #[inline]
    fn mailbox(&self, offset: usize) -> Mailbox<'_, AtomicU64> {
        Mailbox(self.header::<{ mailbox::WORDS }>(offset))
    }

    #[inline]
    fn begun(&self) -> &AtomicU64 {
        &self.header::<1>(BEGUN)[0]
    }

    #[inline]
    fn post(&self, mailbox: usize, sequence: u64, code: u16, message: &[u8]) -> Option<()> {
        let mut inline = [[0; 8]; INLINE / 8];
        match inline.as_flattened_mut().get_mut(..message.len()) {
            Some(room) => room.copy_from_slice(message),
            None => self.memory.write(BODY, message)?,
        }
        let mut letter = Letter::default();
        letter[0] = (message.len() as u64) << 32 | u64::from(current_cpu()) << 16 | u64::from(code);
        letter[1..].copy_from_slice(&inline.map(u64::from_le_bytes));
        if self.mailbox(mailbox).post(sequence, &letter) {
            self.ringer.ring();
        }
        Some(())
    }

    #[inline]
    #[expect(clippy::cast_possible_truncation, reason = "unpacks bit fields")]
    fn collect(&mut self, mailbox: usize) -> Envelope {
        let [head, inline @ ..] = self.mailbox(mailbox).letter();
        self.peer_cpu = (head >> 16) as u16;
        let inline = inline.map(u64::to_le_bytes);
        Envelope {
            code: head as u16,
            len: (head >> 32) as usize,
            inline,
        }
    }

    #[inline]
    fn read(&self, envelope: &Envelope, limit: usize, out: &mut Vec<u8>) -> Option<()> {
        out.clear();
        let len = Some(envelope.len).filter(|len| *len <= limit)?;
        match envelope.inline.as_flattened().get(..len) {
            Some(message) => out.extend_from_slice(message),
            None => self.memory.append_to(BODY, len, out)?,
        }
        Some(())
    }
}

fn unpack<const N: usize>(fds: Vec<OwnedFd>) -> io::Result<[OwnedFd; N]> {
    fds.try_into()
        .map_err(|_| io::Error::other("a channel came with the wrong descriptors"))
}

/// The caller's end. Its descriptor becomes readable when [`Self::sleep`] would return.
#[derive(Debug)]
pub struct CallerEnd {
    end: End,
    lookout: Arc<Lookout>,
}

impl CallerEnd {
    /// Opens [`Parts::caller`], with or without its last descriptor, the lifeline.
    pub fn open(mut fds: Vec<OwnedFd>, capacity: usize) -> io::Result<Self> {
        let lifeline = (fds.len() > 3).then(|| fds.remove(3));
        let [memory, ringer, listener] = unpack(fds)?;
        let lookout = Arc::new(Lookout::new(Listener(listener), lifeline)?);
        Ok(Self {
            end: End::open(memory, ringer, capacity)?,
            lookout,
        })
    }

    /// What tells it that the callee has ended.
    pub fn lookout(&self) -> &Arc<Lookout> {
        &self.lookout
    }

    /// Sends a request, unless it exceeds the capacity. The last one must have been answered.
    #[inline]
    #[must_use]
    pub fn send(&mut self, entry: u16, message: &[u8]) -> Option<()> {
        self.end
            .post(REQUESTS, self.end.sequence + 1, entry, message)?;
        self.end.sequence += 1;
        Some(())
    }

    /// Whether the last request has been answered.
    #[inline]
    pub fn answered(&self) -> bool {
        self.end.mailbox(REPLIES).sequence() == self.end.sequence
    }

    /// A way to learn when the last request has been answered, which outlasts this end.
    pub fn receipt(&self) -> Receipt {
        Receipt {
            memory: Arc::clone(&self.end.memory),
            sequence: self.end.sequence,
        }
    }

    /// Whether the callee, by its own account, began on the last request.
    pub fn begun(&self) -> bool {
        self.end.begun().load(Ordering::Acquire) == self.end.sequence
    }

    /// Copies the answer to `out` and gives its [`outcome`], unless it is longer than `limit`.
    #[inline]
    pub fn receive(&mut self, limit: usize, out: &mut Vec<u8>) -> Option<u16> {
        let envelope = self.end.collect(REPLIES);
        self.end.read(&envelope, limit, out).map(|()| envelope.code)
    }

    /// The CPU on which the callee last answered.
    #[inline]
    pub fn peer_cpu(&self) -> u16 {
        self.end.peer_cpu
    }

    /// Asks the callee to ring. Check [`Self::answered`] between this and sleeping.
    pub fn doze(&self) {
        self.end.mailbox(REPLIES).doze();
    }

    /// Takes back [`Self::doze`].
    pub fn rise(&self) {
        self.end.mailbox(REPLIES).rise();
    }

    /// Sleeps until the callee rings or ends, at most for `timeout`. True if it has ended.
    pub fn sleep(&self, timeout: Duration) -> io::Result<bool> {
        self.lookout.sleep(timeout)
    }
}

impl AsFd for CallerEnd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.lookout.as_fd()
    }
}

/// Stands for one request on a channel.
#[derive(Debug)]
pub struct Receipt {
    memory: Arc<Mapping>,
    sequence: u64,
}

impl Receipt {
    /// Whether the callee has answered that request.
    pub fn is_answered(&self) -> bool {
        let replies = self.memory.words::<{ mailbox::WORDS }>(REPLIES);
        replies.is_some_and(|words| Mailbox(words).sequence() >= self.sequence)
    }
}

/// The callee's end. Each ring is an edge on its descriptor.
#[derive(Debug)]
pub struct CalleeEnd {
    end: End,
    listener: Listener,
}

impl CalleeEnd {
    /// Opens [`Parts::callee`].
    pub fn open(fds: Vec<OwnedFd>, capacity: usize) -> io::Result<Self> {
        let [memory, ringer, listener] = unpack(fds)?;
        Ok(Self {
            end: End::open(memory, ringer, capacity)?,
            listener: Listener(listener),
        })
    }

    /// Whether a request is waiting.
    #[inline]
    pub fn called(&self) -> bool {
        self.end.mailbox(REQUESTS).sequence() != self.end.sequence
    }

    /// Begins on the waiting request, if there is one.
    #[inline]
    pub fn begin(&mut self) -> Option<Envelope> {
        let sequence = self.end.mailbox(REQUESTS).sequence();
        (sequence != self.end.sequence).then(|| {
            self.end.sequence = sequence;
            self.end.begun().store(sequence, Ordering::Release);
            self.end.collect(REQUESTS)
        })
    }

    /// Copies that request's message to `out`, unless it is longer than `limit`.
    #[inline]
    #[must_use]
    pub fn read(&self, envelope: &Envelope, limit: usize, out: &mut Vec<u8>) -> Option<()> {
        self.end.read(envelope, limit, out)
    }

    /// Answers that request, unless the message exceeds the capacity.
    #[inline]
    #[must_use]
    pub fn answer(&self, outcome: u16, message: &[u8]) -> Option<()> {
        self.end.post(REPLIES, self.end.sequence, outcome, message)
    }

    /// The CPU on which the caller last called.
    #[inline]
    pub fn peer_cpu(&self) -> u16 {
        self.end.peer_cpu
    }

    /// Asks the caller to ring. Check [`Self::called`] between this and sleeping.
    pub fn doze(&self) {
        self.end.mailbox(REQUESTS).doze();
    }

    /// Takes back [`Self::doze`].
    pub fn rise(&self) {
        self.end.mailbox(REQUESTS).rise();
    }
}

impl AsFd for CalleeEnd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.listener.0.as_fd()
    }
}
