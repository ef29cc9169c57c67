//! The frames about labels, instances and communicators at run time.
//!
//! Tags, categories and privileges go by name, as in a policy. As in [`wire`](crate::wire),
//! variants may be appended, but never changed or moved.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::wire::{Entry, Label, Right};

/// The largest message on a communicator, and the largest piece of a spawn's input, in bytes.
pub const MAX_MESSAGE: usize = 60 << 10;
/// The most streams and files in one message of a call.
pub const MAX_ATTACHMENTS: usize = 32;

/// A guest's frame. Unless its text names another answer, that is [`Reply::Done`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "each variant's text covers its fields")]
pub enum Request {
    /// A new tag. Answered by [`Reply::Name`].
    CreateTag,
    /// A new category, of secrecy or else of integrity. Answered by [`Reply::Name`].
    CreateCategory { secrecy: bool },
    /// My labels, or those of an instance that I control. Answered by [`Reply::Standing`].
    Standing { instance: u64 },
    /// Changes my tags.
    SetLabel { label: Label },
    /// Gives up privileges of mine.
    Drop { privileges: Vec<String> },
    /// Gives an instance copies of capabilities of mine.
    Pass {
        instance: u64,
        capabilities: Vec<String>,
    },
    /// Sets the tags and capabilities of an instance that I control.
    Assign {
        instance: u64,
        label: Label,
        capabilities: Vec<String>,
    },
    /// The instances of a domain that I control or delegate to. Answered by [`Reply::Instances`].
    Instances { domain: String },
    /// Ends an instance that I control or have spawned.
    End { instance: u64 },
    /// Replaces an instance that I control with a clean one.
    Restore { instance: u64 },

    /// Puts these bytes at this offset of my next spawn's input, and cuts off what follows.
    Stage { offset: usize, bytes: Vec<u8> },
    /// Starts an on-demand domain. Answered by [`Reply::Spawned`] or [`Reply::NotStarted`].
    Spawn {
        domain: String,
        options: Vec<SpawnOption>,
    },
    /// Has my child stop serving. Answered by [`Reply::Joined`], [`Reply::Exceeded`] or [`Reply::Pending`].
    Join { instance: u64 },
    /// Ends my child and forgets its result.
    Abandon { instance: u64 },
    /// What I may call in one instance. Answered by [`Reply::Callee`].
    Callee { instance: u64 },
    /// A channel to one instance. Answered as `Connect` is, for a pool of one.
    Connect { instance: u64 },

    /// A new region. Answered by [`Reply::Name`].
    CreateRegion { label: Label, size: usize },
    /// A region with exactly this right. Answered as `Locate` is.
    Map { name: String, right: Right },
    /// The region at an address, if I may read it. Answered as `Locate` is, or by [`Reply::Done`].
    MapAt { address: usize },
    /// Erases a region of mine.
    DestroyRegion { name: String },
    /// Erases every region that carries a tag.
    DestroyTag { tag: String },
    /// Sets the most that others may do to the regions that carry a tag.
    Limit { tag: String, ceiling: Right },
    /// Lends the authority over a tag of mine, or takes it back.
    Lend { tag: String, instance: Option<u64> },

    /// A new communicator. Answered by [`Reply::Name`].
    CreateCommunicator { two_way: bool },
    /// Something about one end of a communicator.
    Communicate {
        name: String,
        end: End,
        action: Action,
    },

    /// The label of a file that my domain may ask for. Answered by [`Reply::Standing`].
    FileLabel { path: Vec<u8> },
    /// That file, with a descriptor.
    OpenFile { path: Vec<u8>, mode: FileMode },
    /// As [`Request::Stage`], for the spawn that names this key. This and all that follow are since version 3.
    StageAs {
        key: u64,
        offset: usize,
        bytes: Vec<u8>,
    },
    /// Keeps the descriptor that comes with this for a caller or callee of mine to receive. A file is for `entry`.
    Attach {
        peer: u64,
        key: u64,
        kind: Attached,
        entry: String,
    },
    /// Drops a communicator of mine, with its messages, as soon as no end is open.
    DestroyCommunicator { name: String },
}

/// What goes with a message, as its receiver gets it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Attached {
    /// The end of a [stream](crate::stream) that reads.
    Reader,
    /// The end that writes.
    Writer,
    /// A file that is open only for reading.
    ReadOnly,
    /// A file that is open only for writing.
    WriteOnly,
}

/// One thing about a spawn. A spawn grows by new variants.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SpawnOption {
    /// An argument, after those in the domain's `exec`.
    Arg(Vec<u8>),
    /// More categories and tags than the domain declares.
    Label(Label),
    /// A category to own, or a capability.
    Privilege(String),
    /// All the labels and privileges of its parent.
    Inherit,
    /// What has been staged is its standard input.
    Input,
    /// How long it may run.
    Timeout(Duration),
    /// How many bytes it may print.
    MaxOutput(usize),
    /// The name and the value of a parameter.
    Param(String, String),
    /// What has been staged under this key is its standard input.
    InputOf(u64),
    /// The standard stream of this number is a [stream](crate::stream), whose far end comes with the answer.
    Piped(u8),
    /// It belongs to a keyed pool: it has no result, and the answer is [`Reply::Pending`] while its
    /// predecessor still runs or the pool is full.
    Keyed,
    /// It gets a control socket only if its policy gives it something to ask for.
    Unlinked,
}

/// One of a communicator's two ends. On a two-way communicator each does both.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum End {
    /// The one that sends.
    Write,
    /// The one that receives.
    Read,
}

/// What to do with an end of a communicator.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    /// Take it. The answer comes with the listener of a bell that rings when it has news.
    Open,
    /// Send this.
    Send(Vec<u8>),
    /// Answered by [`Reply::Message`], [`Reply::Pending`], or [`Reply::Done`] if no more will come.
    Receive,
    /// Answered by [`Reply::Standing`].
    Label,
    /// Give it these tags of its own.
    SetLabel(Label),
    /// Give it up.
    Close,
}

/// How to open a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum FileMode {
    /// For reading.
    Read,
    /// For reading and writing, as it is. It is created if it is missing.
    ReadWrite,
}

/// The monitor's frame.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "each variant's text covers its fields")]
pub enum Reply {
    /// It has been done.
    Done,
    /// Ask again when the bell has rung.
    Pending,
    /// The request would pass a quota, which this names.
    Quota(String),
    /// The name of what was made.
    Name(String),
    /// Labels and privileges.
    Standing {
        label: Label,
        privileges: Vec<String>,
    },
    /// Instance ids, oldest first.
    Instances(Vec<u64>),
    /// Comes with the listener of a bell that rings when it is worth joining the child.
    Spawned { instance: u64 },
    /// The spawn was allowed, but failed for this reason.
    NotStarted(String),
    /// The child's wait status. Comes with a file of what it printed, `stdout` bytes of standard
    /// output and then standard error.
    Joined { status: i32, stdout: usize },
    /// The child was ended for its time or its output, as this says.
    Exceeded(String),
    /// An instance's domain, and the entries that the guest may call.
    Callee { domain: String, entries: Vec<Entry> },
    /// A message from a communicator.
    Message(Vec<u8>),
}

impl Label {
    /// The same with one more category.
    #[must_use]
    pub fn with_category(mut self, category: impl Into<String>) -> Self {
        self.categories.push(category.into());
        self
    }

    /// The same with one more secrecy tag.
    #[must_use]
    pub fn with_secrecy(mut self, tag: impl Into<String>) -> Self {
        self.secrecy.push(tag.into());
        self
    }

    /// The same with one more integrity tag.
    #[must_use]
    pub fn with_integrity(mut self, tag: impl Into<String>) -> Self {
        self.integrity.push(tag.into());
        self
    }

    /// The same at this level.
    #[must_use]
    pub fn with_level(mut self, level: impl Into<String>) -> Self {
        self.level = Some(level.into());
        self
    }
}
