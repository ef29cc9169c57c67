//! What a guest asks of the monitor, and what it is told.
//!
//! A frame is one postcard value in one packet on the guest's control socket. The monitor only
//! ever answers, and a guest reads each answer before it asks again. Programs keep the library
//! that they were built with, so variants may be appended here, but never changed or moved.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

pub use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The version of these frames, and of the layout of channels and locks. A release that appends a
/// variant raises it, so that an earlier monitor refuses the program at once.
pub const VERSION: u32 = 4;
/// The largest frame, in bytes.
pub const MAX_FRAME: usize = 64 << 10;
/// The environment variable that describes a guest's control socket.
pub const CONTROL_VAR: &str = "DIFC_CONTROL";
/// The environment variable with the id of an instance's first process, which alone may read from that socket.
pub const PID_VAR: &str = "DIFC_PID";
/// The environment variable that names a guest's domain.
pub const DOMAIN_VAR: &str = "DIFC_DOMAIN";
/// The longest name of a user, in bytes.
pub const MAX_USER: usize = 256;
/// The longest secret, in bytes. It fits the smallest pipe.
pub const MAX_SECRET: usize = 4096;
/// The largest public section, in bytes.
pub const MAX_PUBLIC_SECTION: usize = 16 << 20;

/// The longest message of a panic that is passed on, in bytes.
pub const MAX_PANIC: usize = 2048;

/// The fields of a `sock_filter`.
pub type Instruction = (u16, u8, u8, u32);

/// A guest's frame: a claim, until the monitor has checked it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "each variant's text covers its fields")]
pub enum Request {
    /// Who am I? Answered by [`Reply::Welcome`].
    Hello { version: u32 },
    /// The next regions to map at once, from index `from` on. Answered by [`Reply::Regions`].
    Regions { from: usize },
    /// A region with the best right that I may have now. Answered by [`Reply::Region`].
    Locate { name: String },
    /// A region's label. Answered by [`Reply::Label`].
    Label { region: usize },
    /// How an instance that I call, or that calls me, has mapped a region of mine. Answered by
    /// [`Reply::Right`].
    PeerRight { peer: u64, region: usize },
    /// More of a region for my arena: `want` units, or failing that `need`. Answered by
    /// [`Reply::Claimed`].
    Claim {
        region: usize,
        need: usize,
        want: usize,
    },
    /// Takes units out of my arena. Not answered.
    Release { region: usize, units: Range<usize> },
    /// Whether the holder of a lock in a region still runs. Answered by [`Reply::Alive`].
    Alive { region: usize, instance: u64 },
    /// What I may call in a domain. Answered by [`Reply::Callee`].
    Callee { domain: String },
    /// A channel to an instance in one of these slots of a domain's pool. Answered by
    /// [`Reply::Linked`], [`Reply::NotYet`] or [`Reply::Gone`].
    Connect { domain: String, slots: Vec<u32> },
    /// My call to this instance has missed its deadline. Answered by [`Reply::Noted`].
    Overdue { instance: u64 },
    /// I have stopped waiting for my call to this instance. Not answered.
    Abandoned { instance: u64 },
    /// I am ready for callers, and implement these entries. Answered by [`Reply::Serving`].
    Serve { entries: Vec<String> },
    /// My bell has rung: what is new? Answered by [`Reply::Notice`].
    Next,
    /// I made an access that the kernel refused. Not answered.
    Violation { address: usize, access: Access },
    /// End me, and go on with a clean instance. Answered by [`Reply::Noted`], if at all.
    Restore,
    /// I am done with this instance of a recycled domain. Not answered.
    Finish { instance: u64 },
    /// Keep the connection that comes with this for my callee to take, in place of any earlier
    /// one. With no descriptor, keep none. Answered by [`Reply::Noted`] or [`Reply::Gone`].
    Pass { instance: u64 },
    /// The connection that this caller has passed to me. Answered by [`Reply::Noted`], with it.
    Take { caller: u64 },
    /// I made an access to a locked tile, whose name is padded with NULs. Not answered.
    TileViolation {
        tile: [u8; 32],
        offset: usize,
        access: Access,
    },
    /// A permit for one call above my level. Answered by [`Reply::NotYet`], or by [`Reply::Noted`]
    /// with a socket that gets a byte if the permit is given, and is closed either way.
    Authenticate {
        domain: String,
        entry: String,
        user: String,
        secret: Vec<u8>,
    },
    /// Uses up a caller's permit for an entry of mine. Answered by [`Reply::Permit`].
    Redeem { caller: u64, entry: String },
    /// My program means this entry to have this level. Answered by [`Reply::Noted`].
    ExpectLevel { entry: String, level: String },
    /// What is known of me, or of a caller or callee of mine? Answered by [`Reply::Provenance`].
    Identify { instance: u64 },
    /// Memory for my public section, for me to fill and seal. Answered by [`Reply::Noted`].
    Publish { len: usize },
    /// I give up these system calls. Answered by [`Reply::Filter`].
    Renounce { calls: Vec<String> },
    /// Something about labels, instances or communicators at run time.
    Run(crate::run::Request),
    /// Whether this instance, or a call that it made, may still be at work. Answered by
    /// [`Reply::Alive`]. Since version 2.
    AtWork { instance: u64 },
    /// As [`Request::Run`], but if it takes long it may be answered by [`Reply::Later`], so that I can ask
    /// other things meanwhile. This and all that follow are since version 3.
    Detached(crate::run::Request),
    /// The answer that was put off under this ticket, once it is ready.
    Collect { ticket: u64 },
    /// Ends my child and forgets its result. Not answered.
    Forget { instance: u64 },
    /// Closes my end of a communicator. Not answered.
    Close { name: String, end: crate::run::End },
    /// Drops the connection that I have passed to my callee. Not answered.
    Unpass { instance: u64 },
    /// Which of the regions that I have mapped are destroyed? Answered by [`Reply::Destroyed`].
    Destroyed,
    /// I have unmapped a region that was destroyed. Not answered.
    Unmapped { region: usize },
    /// I have panicked with this message. Not answered.
    Panicked { message: String },
    /// How did this callee or child of mine end? Answered by [`Reply::Ending`].
    Ending { instance: u64 },
    /// Why does no instance of this pool serve, if all keep failing or have ended? Answered by
    /// [`Reply::Ending`].
    Failure { domain: String },
    /// The terms of a keyed pool. Answered by [`Reply::Keyed`].
    Keyed { domain: String },
    /// A channel to my child in a keyed pool. Answered as `Connect` is. The host gets no lifeline.
    ConnectKeyed { instance: u64 },
    /// Has my child finish its call and stop. Not answered.
    Retire { instance: u64 },
    /// The two ends of a new stream. Answered by [`Reply::Noted`], with them.
    Stream,
    /// Drops what I have attached for a peer, unless that has claimed it. Not answered.
    Detach { peer: u64, key: u64 },
    /// What a peer has attached for me. Answered by [`Reply::Noted`], with a descriptor.
    Receive {
        peer: u64,
        key: u64,
        kind: crate::run::Attached,
    },
    /// A control socket for me, a process other than the first. Answered by [`Reply::Forked`], and on the packet
    /// socket that comes with this. This and all that follow are since version 4.
    Fork { version: u32 },
    /// As [`Request::Serve`], and I have `room` for this many [further channels](Notice::AcceptFurther).
    ServeForks { entries: Vec<String>, room: u32 },
    /// As [`Request::Take`], for a further channel.
    TakeFurther { caller: u64, channel: u16 },
    /// As [`Request::Redeem`], for a further channel.
    RedeemFurther {
        caller: u64,
        channel: u16,
        entry: String,
    },
}

/// The monitor's frame.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "each variant's text covers its fields")]
pub enum Reply {
    /// The policy does not allow the request, for this reason.
    Denied(String),
    /// The operating system failed the monitor, with this `errno`.
    Failed(i32),
    /// The guest's identity, and the addresses at which all guests map regions.
    Welcome { instance: u64, window: Range<usize> },
    /// Regions in order of address, with a descriptor each. None means that there are no more.
    Regions(Vec<RegionInfo>),
    /// One region, with a descriptor unless the right is none.
    Region(RegionInfo),
    /// A region's label.
    Label(Label),
    /// A peer's right.
    Right(Right),
    /// The units that joined the arena, unless the region is full.
    Claimed(Option<Range<usize>>),
    /// Whether that instance runs.
    Alive(bool),
    /// The size of the pool, the entries that the guest may call, and how long an instance lasts.
    Callee {
        slots: u32,
        entries: Vec<Entry>,
        recycle: Recycle,
    },
    /// A channel, with the descriptors of its caller's end.
    Linked { slot: u32, instance: u64 },
    /// No instance in those slots serves yet.
    NotYet,
    /// No instance in those slots will ever serve.
    Gone,
    /// Comes with the guest's status page and the listener of its bell.
    Serving(Recycle),
    /// The oldest news for a guest that serves, if there is any.
    Notice(Option<Notice>),
    /// The monitor has done whatever it will do at once about a report.
    Noted,
    /// The user to whom a permit was given, if there was one.
    Permit(Option<String>),
    /// Comes with the instance's public section, if that has been sealed.
    Provenance(Provenance),
    /// A seccomp program for the guest to install.
    Filter(Vec<Instruction>),
    /// The answer to a [`Request::Run`].
    Run(crate::run::Reply),
    /// Comes with a socket that is closed once the answer can be [collected](Request::Collect).
    Later { ticket: u64 },
    /// The indices of regions.
    Destroyed(Vec<usize>),
    /// How an instance ended, if that is known.
    Ending(Option<Ending>),
    /// The parameter that is a pool's key, how long an instance may be idle, and how many may run.
    Keyed {
        param: String,
        idle: Duration,
        max_instances: usize,
        entries: Vec<Entry>,
    },
    /// As [`Reply::Welcome`], with a control socket, and the id under which the process holds locks.
    Forked {
        instance: u64,
        process: u64,
        window: Range<usize>,
    },
}

/// How an instance ended, or why it could not start.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Ending {
    /// Its id.
    pub instance: u64,
    /// Its exit code, if it exited.
    pub code: Option<i32>,
    /// The signal that killed it, if one did.
    pub signal: Option<i32>,
    /// The key of `limits` at which it was ended, such as `memory`.
    pub limit: Option<String>,
    /// Why the monitor ended it, or could not start it.
    pub reason: Option<String>,
    /// Its last access to a region or a tile that the kernel refused.
    pub violation: Option<String>,
    /// The message and the place of its panic, with control characters escaped. A domain is told only if the
    /// callee has no privilege and no claim trusts it, since a message can quote a secret.
    pub panic: Option<String>,
}

/// As a clause, such as "it panicked at src/main.rs:4:5: no input".
impl std::fmt::Display for Ending {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let signal = |number| {
            nix::sys::signal::Signal::try_from(number)
                .map_or(format!("signal {number}"), |signal| signal.to_string())
        };
        match (
            self.reason
                .as_ref()
                .or(self.panic.as_ref())
                .or(self.violation.as_ref()),
            self.signal,
            self.code,
        ) {
            (Some(words), ..) => write!(f, "it {words}"),
            (_, Some(number), _) => write!(f, "it was killed by {}", signal(number)),
            (.., Some(code)) => write!(f, "it exited with status {code}"),
            _ => f.write_str("the cause is unknown"),
        }
    }
}

/// News for a guest that serves.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "each variant's text covers its fields")]
pub enum Notice {
    /// A new caller (of no `domain` if it is the host), with the descriptors of the callee's end.
    /// The channel replaces any earlier one from that instance, and enters only these entries.
    Accept {
        instance: u64,
        domain: Option<String>,
        entries: Vec<Entry>,
    },
    /// That caller has ended.
    Hangup { instance: u64 },
    /// Answer every waiting call, then put this number on the status page.
    Probe(u64),
    /// Every possible caller has ended for good.
    Done,
    /// As [`Notice::Accept`], which gives channel 0, for another process of the caller. It replaces only the
    /// channel of this number.
    AcceptFurther {
        instance: u64,
        channel: u16,
        domain: Option<String>,
        entries: Vec<Entry>,
    },
    /// The process that had this channel has ended.
    Close { instance: u64, channel: u16 },
}

/// When a used instance makes way for a clean one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Recycle {
    /// It serves all callers until it is restored.
    Never,
    /// It has one caller, and answers one call.
    Call,
    /// It has one caller, until that [finishes](Request::Finish).
    Session,
}

/// An entry point, and the terms on which it is called.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// Its name in the policy.
    pub name: String,
    /// How long a call may take.
    pub deadline: Duration,
    /// The largest request or reply, in bytes.
    pub max_message: usize,
    /// Whether each call needs a permit, because the entry is above the caller's level.
    pub needs_auth: bool,
}

/// Where an instance's program comes from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Provenance {
    /// Its SHA-256, if it was measured.
    pub sha256: Option<String>,
    /// Its report, if it has one.
    pub report: Option<Report>,
    /// The policy's name for the report's issuer, if it has one.
    pub issuer: Option<String>,
}

/// What an issuer has signed about a program.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// The issuer's name for the program.
    pub name: String,
    /// The program's SHA-256, in lower-case hexadecimal.
    pub sha256: String,
    /// The entries that a policy may declare for it.
    pub entries: Vec<String>,
    /// Whether it may run only with `syscalls = "compute"`.
    pub compute: bool,
    /// The loosest `limits` with which it may run. Sizes are in bytes, and times in milliseconds.
    pub limits: BTreeMap<String, u64>,
    /// The issuer's public key, as `ed25519:` and lower-case hexadecimal.
    pub issuer: String,
}

/// A region as one guest sees it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RegionInfo {
    /// Its index among all regions.
    pub index: usize,
    /// Its name in the policy.
    pub name: String,
    /// Where guests map it.
    pub address: usize,
    /// Its size in bytes.
    pub len: usize,
    /// What this guest may do to it.
    pub right: Right,
}

/// What a domain may do to a region. A greater right includes the lesser.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Right {
    /// Nothing: the domain never receives the memory.
    None,
    /// Load from it.
    Read,
    /// Load from it, store to it, and allocate in it.
    ReadWrite,
}

/// A kind of access to memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Access {
    /// A load.
    Read,
    /// A store.
    Write,
    /// A jump into it.
    Execute,
}

/// As a verb.
impl std::fmt::Display for Access {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Execute => "execute",
        })
    }
}

/// A label under every model, by name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Label {
    /// Its level, if it has one.
    pub level: Option<String>,
    /// Its secrecy and integrity categories.
    pub categories: Vec<String>,
    /// Its secrecy tags.
    pub secrecy: Vec<String>,
    /// Its integrity tags.
    pub integrity: Vec<String>,
}

/// Whether a monitor serves a guest that speaks `version`: it serves all up to its own.
///
/// # Errors
/// What to tell the guest.
pub fn check_version(version: u32) -> Result<(), String> {
    if (1..=VERSION).contains(&version) {
        return Ok(());
    }
    Err(format!(
        "the program needs a later difc: it has version {version} of the guest ABI, and this monitor has {VERSION}"
    ))
}

/// The size in bytes of the units in which a region of `len` bytes is shared among arenas.
pub fn unit_size(len: usize) -> usize {
    1 << (len / 64).clamp(16, 4096).ilog2()
}

/// Encodes a frame, unless it is too large.
pub fn encode(frame: &impl Serialize) -> Option<Vec<u8>> {
    postcard::to_stdvec(frame)
        .ok()
        .filter(|bytes| bytes.len() <= MAX_FRAME)
}

/// Encodes a frame without allocating, unless it is too large for `room`.
pub fn encode_in<'a>(frame: &impl Serialize, room: &'a mut [u8]) -> Option<&'a mut [u8]> {
    postcard::to_slice(frame, room).ok()
}

/// Decodes a packet that holds exactly one frame.
pub fn decode<T: DeserializeOwned>(packet: &[u8]) -> Option<T> {
    match postcard::take_from_bytes(packet) {
        Ok((frame, [])) => Some(frame),
        _ => None,
    }
}
