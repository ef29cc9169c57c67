//! What a policy says about a domain as a service: its descriptors, start, signals, end and limits.

use std::fmt;
use std::time::Duration;

use super::Output;
use crate::Spanned;

/// One item of `fds`.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Descriptor {
    /// Its number in the domain, above 2.
    pub number: Spanned<u16>,
    /// What it refers to.
    pub kind: Spanned<DescriptorKind>,
}

impl Descriptor {
    /// Descriptor `number`, which refers to `kind`.
    pub fn new(number: u16, kind: DescriptorKind) -> Self {
        Self {
            number: number.into(),
            kind: kind.into(),
        }
    }

    pub(crate) fn output(&self) -> Option<&Spanned<Output>> {
        match &self.kind.value {
            DescriptorKind::Output(output) => Some(output),
            _ => None,
        }
    }
}

/// What a further descriptor refers to.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum DescriptorKind {
    /// A stream that only leads out, as `stdout` does.
    Output(Spanned<Output>),
    /// The launcher's descriptor of the same number. It counts as the terminal, both ways.
    Inherit,
    /// The socket that systemd passed under this name. It counts as the network.
    Systemd(String),
}

/// When the domains that come `after` a domain may start.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ready {
    /// Once it has executed its program.
    #[default]
    Started,
    /// Once it listens on all that its `listen` names.
    Listen,
    /// Once it has sent `READY=1`, as it would to systemd.
    Notify,
    /// Once it has exited successfully.
    Exit,
}

impl Ready {
    pub(crate) const WORDS: [(&str, Self); 4] = [
        ("started", Self::Started),
        ("listen", Self::Listen),
        ("notify", Self::Notify),
        ("exit", Self::Exit),
    ];
}

/// A signal that a policy can name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Signal {
    /// SIGABRT.
    Abrt,
    /// SIGALRM.
    Alrm,
    /// SIGHUP.
    Hup,
    /// SIGINT.
    Int,
    /// SIGKILL, which can stop a domain but cannot be passed on.
    Kill,
    /// SIGQUIT.
    Quit,
    /// SIGTERM.
    Term,
    /// SIGUSR1.
    Usr1,
    /// SIGUSR2.
    Usr2,
    /// SIGWINCH.
    Winch,
}

impl Signal {
    pub(crate) const WORDS: [(&str, Self); 10] = [
        ("ABRT", Self::Abrt),
        ("ALRM", Self::Alrm),
        ("HUP", Self::Hup),
        ("INT", Self::Int),
        ("KILL", Self::Kill),
        ("QUIT", Self::Quit),
        ("TERM", Self::Term),
        ("USR1", Self::Usr1),
        ("USR2", Self::Usr2),
        ("WINCH", Self::Winch),
    ];
}

fn word<T: PartialEq>(words: &[(&'static str, T)], value: &T) -> &'static str {
    let found = words.iter().find(|(_, each)| each == value);
    found.map_or("", |(word, _)| word)
}

/// Its word in a policy.
impl fmt::Display for Ready {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(word(&Self::WORDS, self))
    }
}

/// Its word in a policy, such as `HUP`.
impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(word(&Self::WORDS, self))
    }
}

/// How a domain is ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stop {
    /// What it is sent first. The default is TERM.
    pub signal: Signal,
    /// How long it then has until it is killed. The default is two seconds.
    pub grace: Duration,
}

impl Default for Stop {
    fn default() -> Self {
        Self {
            signal: Signal::Term,
            grace: Duration::from_secs(2),
        }
    }
}

/// What each instance of a domain may use.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// The bytes of memory that one process has in use, as against those that it has reserved.
    pub memory: Option<Spanned<u64>>,
    /// The processor time of one process.
    pub cpu: Option<Spanned<Duration>>,
    /// The time from its start to its end.
    pub wall: Option<Spanned<Duration>>,
    /// The open descriptors of one process.
    pub files: Option<Spanned<u32>>,
    /// Its processes at any one time. Above 1, threads count too.
    pub processes: Option<Spanned<u32>>,
    /// The bytes of memory that all its processes have in use, with its memfds and its files in a tmpfs.
    pub total_memory: Option<Spanned<u64>>,
    /// The processor time of all its processes, with those that have ended.
    pub total_cpu: Option<Spanned<Duration>>,
    /// The bytes in its scratch folder, and in the folders of its own in a view.
    pub disk: Option<Spanned<u64>>,
    /// The bytes of any one file that it writes.
    pub file_size: Option<Spanned<u64>>,
}

impl Limits {
    /// Each key with its amount, in bytes, nanoseconds or things.
    pub(crate) fn amounts(&self) -> [(&'static str, Option<Spanned<u128>>); 9] {
        let nanos = |time: Option<Spanned<Duration>>| time.map(|it| it.map(|it| it.as_nanos()));
        [
            ("memory", self.memory.map(|it| it.map(Into::into))),
            ("cpu", nanos(self.cpu)),
            ("wall", nanos(self.wall)),
            ("files", self.files.map(|it| it.map(Into::into))),
            ("processes", self.processes.map(|it| it.map(Into::into))),
            (
                "total_memory",
                self.total_memory.map(|bytes| bytes.map(Into::into)),
            ),
            ("total_cpu", nanos(self.total_cpu)),
            ("disk", self.disk.map(|bytes| bytes.map(Into::into))),
            (
                "file_size",
                self.file_size.map(|bytes| bytes.map(Into::into)),
            ),
        ]
    }
}
