//! What a policy says about one domain.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use super::{Address, Descriptor, HttpRule, Labels, Limits, Name, Ready, Signal, Stop};
use crate::Spanned;

/// One confined process, or a pool or a type of them.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Domain {
    /// Its name.
    pub name: Name,
    /// What it runs.
    pub exec: Spanned<Exec>,
    /// Paths that it may read and run.
    pub read: Vec<PathGrant>,
    /// Paths in which it may read, create, change, rename and remove.
    pub write: Vec<PathGrant>,
    /// Where it may connect.
    pub connect: Vec<Spanned<Address>>,
    /// The requests that it may make through its gateway.
    pub http: Vec<HttpRule>,
    /// `use`: the toolchains whose files and variables it gets. The monitor finds those on its machine, and adds them as grants.
    pub uses: Vec<Name>,
    /// Where it may listen.
    pub listen: Vec<Spanned<Address>>,
    /// The ports whose incoming connections its callers may pass to it.
    pub accept: Vec<Spanned<Address>>,
    /// Its input as stated. [`Streams`](crate::Streams) has the decision.
    pub stdin: Option<Spanned<Input>>,
    /// Its output as stated.
    pub stdout: Option<Spanned<Output>>,
    /// Its error output as stated.
    pub stderr: Option<Spanned<Output>>,
    /// Its further descriptors.
    pub fds: Vec<Descriptor>,
    /// Environment variables to set, as names and values.
    pub env: Vec<(Spanned<OsString>, Spanned<OsString>)>,
    /// Environment variables to copy from the launcher.
    pub pass_env: Vec<Spanned<OsString>>,
    /// Its working folder. `None` is the policy's folder.
    pub cwd: Option<Spanned<PathBuf>>,
    /// Whether it may read the system's programs, libraries and public configuration.
    pub system: Spanned<bool>,
    /// Whether its instances get a private view.
    pub private: Spanned<Private>,
    /// Its system-call filter.
    pub syscalls: Syscalls,
    /// What it may use.
    pub limits: Limits,
    /// The domains that have to be ready before it starts.
    pub after: Vec<Name>,
    /// When it is ready.
    pub ready: Spanned<Ready>,
    /// The signals that the launcher passes on to it. `None` leaves that to whether it is `main`.
    pub signals: Option<Vec<Spanned<Signal>>>,
    /// How it is ended.
    pub stop: Option<Stop>,
    /// Its labels.
    pub labels: Labels,
    /// The categories that it owns.
    pub owns: Vec<Name>,
    /// Its capabilities, each a tag followed by `+` or `-`.
    pub caps: Vec<Name>,
    /// The SHA-256 that its program has to have, in hexadecimal.
    pub sha256: Option<Name>,
    /// The file with its issuer's signed report.
    pub report: Option<Spanned<PathBuf>>,
    /// Who signed it.
    pub issuer: Option<Name>,
    /// The only issuers whose domains it calls or answers. `None` accepts any domain.
    pub trusts: Option<Vec<Name>>,
    /// Its entry points.
    pub entries: Vec<Entry>,
    /// What it may call, each `domain.entry` or `domain`.
    pub calls: Vec<Name>,
    /// The on-demand domains that it may start.
    pub spawns: Vec<Name>,
    /// The domains that it may relabel, restore and end.
    pub controls: Vec<Name>,
    /// The domains to which it may pass capabilities.
    pub delegates: Vec<Name>,
    /// When it starts.
    pub start: Spanned<Start>,
    /// The parameters that each instance is started with. `${name}` stands for one in its grants,
    /// tags, arguments, `env` and `cwd`.
    pub params: Vec<Name>,
    /// The size of its pool.
    pub instances: Spanned<u32>,
    /// That a spawner may keep a warm instance for each value of its parameter.
    pub pool: Option<Spanned<Pool>>,
    /// When a used instance makes way for a clean one.
    pub recycle: Spanned<Recycle>,
    /// Whether clean instances are forks of an initialised process.
    pub checkpoint: Spanned<bool>,
    /// Whether it is started again after a failure.
    pub restart: Spanned<Restart>,
    /// The least time before it is started again.
    pub restart_delay: Option<Spanned<Duration>>,
    /// How many times in a row it is started again without being of use. `None` is without end.
    pub max_restarts: Option<Spanned<u32>>,
    /// How long an instance may take to be ready.
    pub ready_timeout: Option<Spanned<Duration>>,
    /// Whether the run ends when it is gone for good.
    pub essential: Spanned<bool>,
}

impl Domain {
    /// A domain that runs `exec`, with every default and no grant.
    pub fn new(name: &str, exec: Exec) -> Self {
        Self {
            name: name.into(),
            exec: exec.into(),
            read: Vec::new(),
            write: Vec::new(),
            connect: Vec::new(),
            http: Vec::new(),
            uses: Vec::new(),
            listen: Vec::new(),
            accept: Vec::new(),
            stdin: None,
            stdout: None,
            stderr: None,
            fds: Vec::new(),
            env: Vec::new(),
            pass_env: Vec::new(),
            cwd: None,
            system: true.into(),
            private: Private::Never.into(),
            syscalls: Syscalls::default(),
            limits: Limits::default(),
            after: Vec::new(),
            ready: Spanned::default(),
            signals: None,
            stop: None,
            labels: Labels::default(),
            owns: Vec::new(),
            caps: Vec::new(),
            sha256: None,
            report: None,
            issuer: None,
            trusts: None,
            entries: Vec::new(),
            calls: Vec::new(),
            spawns: Vec::new(),
            controls: Vec::new(),
            delegates: Vec::new(),
            start: Start::Launch.into(),
            params: Vec::new(),
            instances: 1.into(),
            pool: None,
            recycle: Recycle::Never.into(),
            checkpoint: false.into(),
            restart: Restart::Never.into(),
            restart_delay: None,
            max_restarts: None,
            ready_timeout: None,
            essential: false.into(),
        }
    }

    /// Whether it gets the system set. A `compute` domain opens no file once started, so it does not.
    #[doc(hidden)]
    pub fn has_system(&self) -> bool {
        *self.system && *self.syscalls.base == SyscallBase::Default
    }

    /// Whether its instances get a folder for temporary files.
    pub(crate) fn has_scratch(&self) -> bool {
        *self.syscalls.base == SyscallBase::Default
    }

    /// Whether its program is measured, and then runs from a sealed copy.
    #[doc(hidden)]
    pub fn is_measured(&self) -> bool {
        self.sha256.is_some() || self.report.is_some()
    }

    /// The stated `stdout` and `stderr`, and those of `fds` that are like them.
    pub(crate) fn outputs(&self) -> impl Iterator<Item = &Spanned<Output>> {
        let further = self.fds.iter().filter_map(Descriptor::output);
        self.stdout.iter().chain(&self.stderr).chain(further)
    }
}

/// The terms of a keyed pool.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pool {
    /// How long an instance stays after its last call.
    pub idle: Duration,
    /// How many instances one spawner may have. At that number, the least recently used makes way.
    pub max_instances: u32,
}

impl Default for Pool {
    fn default() -> Self {
        Self {
            idle: Duration::from_secs(300),
            max_instances: 100,
        }
    }
}

/// What a domain runs.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Exec {
    /// A program and its arguments.
    Command(Vec<Spanned<OsString>>),
    /// `"self"`: the host's own binary.
    HostBinary,
}

impl Exec {
    /// A program and its arguments, taken literally.
    pub fn command(words: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Self::Command(words.into_iter().map(Spanned::new).collect())
    }
}

/// One item of `read` or `write`.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct PathGrant {
    /// The file, or the folder with all beneath it.
    pub path: Spanned<PathBuf>,
    /// Whether it may be missing, and then grants nothing.
    pub optional: bool,
    /// Whether a run makes it, as a folder, if it is missing.
    pub create: bool,
    /// Whether the domain has to ask the monitor for each file, which goes by its label then.
    pub on_request: bool,
    /// The entries to which callers may pass such a file, open only for reading or only for writing. With any, the
    /// domain cannot open it itself.
    pub passed_to: Vec<Name>,
    /// What is left out. Each is absolute, or starts with `path`.
    pub except: Vec<Spanned<PathBuf>>,
    /// What a `write` grant gives only for reading, in the same form.
    pub read_only: Vec<Spanned<PathBuf>>,
}

impl PathGrant {
    /// A grant on `path`.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self {
            path: Spanned::new(path),
            optional: false,
            create: false,
            on_request: false,
            passed_to: Vec::new(),
            except: Vec::new(),
            read_only: Vec::new(),
        }
    }

    /// The entries of `except` and of `read_only`.
    #[doc(hidden)]
    pub fn exceptions(&self) -> impl Iterator<Item = &Spanned<PathBuf>> + Clone {
        self.except.iter().chain(&self.read_only)
    }
}

/// Whether instances get namespaces in which they see only their grants, and have a /tmp, a /proc and
/// a loopback interface of their own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Private {
    /// They do not.
    Never,
    /// They do, and the policy is refused on a machine that allows no namespaces.
    Always,
    /// They do where the machine allows it. The policy has to be sound either way.
    IfAvailable,
}

/// A stated `stdin`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Input {
    /// The launcher's own, whatever that is.
    Terminal,
    /// Nothing.
    Null,
}

/// A stated `stdout` or `stderr`.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Output {
    /// The launcher's own, whatever that is.
    Terminal,
    /// Nowhere.
    Null,
    /// A pipe into the named domain.
    Domain(String),
    /// A file that the monitor opens for writing only.
    File(OutputFile),
    /// The embedding program, which gets each line as an event.
    Host,
}

/// A file that receives a stream.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct OutputFile {
    /// The file, which need not exist yet.
    pub path: Spanned<PathBuf>,
    /// Whether to keep what it already holds.
    pub append: bool,
}

impl OutputFile {
    /// The file at `path`, appended to or replaced.
    pub fn new(path: impl Into<PathBuf>, append: bool) -> Self {
        Self {
            path: Spanned::new(path),
            append,
        }
    }
}

/// A system-call filter. The monitor knows the names of the calls.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Syscalls {
    /// The set to start from.
    pub base: Spanned<SyscallBase>,
    /// Calls to add.
    pub allow: Vec<Name>,
    /// Calls to take away.
    pub deny: Vec<Name>,
}

/// A ready set of system calls.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum SyscallBase {
    /// What ordinary programs need.
    #[default]
    Default,
    /// No files, sockets or new processes once started.
    Compute,
}

/// When a domain starts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    /// With the run.
    Launch,
    /// Whenever something that `spawns` it asks.
    OnDemand,
}

/// When a used instance makes way for a clean one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Recycle {
    /// Only when it is restored.
    Never,
    /// After one call.
    Call,
    /// When its one caller lets go of it.
    Session,
}

/// Whether a domain is started again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Restart {
    /// It is not.
    Never,
    /// After it fails, with back-off.
    OnFailure,
    /// Also after a clean exit.
    Always,
}

/// A point at which a domain can be called.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// Its name.
    pub name: Name,
    /// The only domains, or `host`, that may call it. `None` leaves that to their `calls`.
    pub callers: Option<Vec<Name>>,
    /// The level that a caller needs. `None` is the level of its domain.
    pub level: Option<Name>,
    /// What decides about callers below that level. `None` refuses them.
    pub auth: Option<Spanned<Auth>>,
    /// How long a call may take.
    pub deadline: Option<Spanned<Duration>>,
    /// The largest message, in bytes.
    pub max_message: Option<Spanned<u64>>,
}

impl Entry {
    /// An entry with every default.
    pub fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            callers: None,
            level: None,
            auth: None,
            deadline: None,
            max_message: None,
        }
    }
}

/// What decides whether a caller may enter above its level.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Auth {
    /// The host's callback.
    Host,
    /// This PAM service.
    Pam(String),
    /// This program, by its exit status.
    Program(Vec<Spanned<OsString>>),
}
