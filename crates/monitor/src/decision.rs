//! What the monitor allowed or denied an instance, on its way from the thread that decided it to
//! the supervisor.

use std::collections::HashSet;
use std::fmt;
use std::hash::BuildHasher;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, Weak, mpsc};

use difc_core::run::InstanceId;
use difc_policy::{Address, printable};
use difc_sandbox::observe::{Attempt, Denial, Observer, SyscallRemedy, Watch};
use nix::sys::eventfd::EventFd;
use toml_writer::ToTomlValue;

/// An instance, and the position of its domain.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Who {
    pub instance: InstanceId,
    pub domain: usize,
}

/// Something that an instance tried. Paths are absolute, with symbolic links resolved.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Act {
    /// Reading, running or watching a file, or listing a folder.
    Read(PathBuf),
    /// Changing a file's content, mode, owner or times.
    Write(PathBuf),
    /// Creating, renaming or removing this name in its folder.
    CreateOrRemove(PathBuf),
    /// Connecting.
    Connect(Address),
    /// Binding or listening.
    Listen(Address),
    /// Asking a name server about a host.
    LookUp(String),
    /// A system call, with the argument that mattered if one did.
    Syscall(String),
    /// Changing its own label, or as a controller another's.
    Relabel(String),
    /// Giving up privileges.
    Drop(String),
    /// Starting an on-demand domain.
    Spawn(String),
    /// Giving an instance capabilities.
    Pass(String),
    /// Lending the authority over a tag, or taking it back.
    Lend(String),
    /// Ending the instance with this id.
    End(u64),
    /// Restoring the instance with this id, as its controller.
    Restore(u64),
    /// Asking for a file beneath a grant that is `on_request`, by a path that is not resolved.
    Open(String),
    /// Sending this through its gateway: a method and a URL, or for what is not HTTP a host and a port.
    Request(String),
    /// So many different things of this verdict that no more are reported.
    Overflow,
}

impl Act {
    /// One word for it, and what it was aimed at.
    pub(crate) fn parts(&self) -> (&'static str, String) {
        match self {
            Self::Read(path) => ("read", path.display().to_string()),
            Self::Write(path) => ("write", path.display().to_string()),
            Self::CreateOrRemove(path) => ("create_or_remove", path.display().to_string()),
            Self::Connect(address) => ("connect", address.to_string()),
            Self::Listen(address) => ("listen", address.to_string()),
            Self::LookUp(name) => ("lookup", name.clone()),
            Self::Syscall(call) => ("syscall", call.clone()),
            Self::Relabel(what) => ("relabel", what.clone()),
            Self::Drop(what) => ("drop", what.clone()),
            Self::Spawn(what) => ("spawn", what.clone()),
            Self::Pass(what) => ("pass", what.clone()),
            Self::Lend(what) => ("lend", what.clone()),
            Self::End(id) => ("end", format!("instance {id}")),
            Self::Restore(id) => ("restore", format!("instance {id}")),
            Self::Open(what) => ("open", what.clone()),
            Self::Request(what) => ("request", what.clone()),
            Self::Overflow => ("overflow", String::new()),
        }
    }

    /// The key and the path of the narrowest grant that allows it, if it is about a file.
    pub(crate) fn grant(&self) -> Option<(&'static str, &Path)> {
        let (key, path) = match self {
            Self::Read(path) => ("read", path.as_path()),
            Self::Write(path) => ("write", path.as_path()),
            Self::CreateOrRemove(path) => ("write", path.parent()?),
            _ => return None,
        };
        // A process's folder does not exist before the launch.
        let is_process = path.strip_prefix("/proc").is_ok_and(|rest| {
            let first = rest.iter().next().and_then(|name| name.to_str());
            first.is_some_and(|name| name == "self" || name.parse::<u32>().is_ok())
        });
        Some((key, if is_process { Path::new("/proc") } else { path }))
    }
}

/// What to put after "may not", safe for a terminal.
impl fmt::Display for Act {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = match self {
            Self::CreateOrRemove(_) => "create or remove",
            Self::Connect(_) => "connect to",
            Self::Listen(_) => "listen on",
            Self::LookUp(_) => "look up",
            Self::Syscall(_) => "call",
            Self::Overflow => return f.write_str("do more things than are reported"),
            _ => self.parts().0,
        };
        write!(f, "{verb} {}", printable(&self.parts().1))
    }
}

/// A verdict on an [`Act`]. An instance gets each reported once.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Decision {
    /// What was tried. The instance chose its text.
    pub act: Act,
    /// Whether the policy allows it.
    pub allowed: bool,
    /// Whether it is a denial that programs usually do without.
    pub probe: bool,
    /// For a denial, the line of the domain's table that would grant it, if any would.
    pub remedy: Option<String>,
    /// Why a request to its gateway, or about labels or instances, was refused, as the instance was told.
    pub reason: Option<String>,
}

impl From<Attempt> for Act {
    fn from(attempt: Attempt) -> Self {
        match attempt {
            Attempt::Read(path) => Self::Read(path),
            Attempt::Write(path) => Self::Write(path),
            Attempt::CreateOrRemove(path) => Self::CreateOrRemove(path),
            Attempt::Connect(address) => Self::Connect(Address::from_core(address)),
            Attempt::Listen(address) => Self::Listen(Address::from_core(address)),
            Attempt::LookUp(name) => Self::LookUp(name),
            Attempt::Syscall(call) => Self::Syscall(call),
        }
    }
}

impl From<Denial> for Decision {
    fn from(denial: Denial) -> Self {
        let act = Act::from(denial.attempt);
        let remedy = match &act {
            Act::Syscall(_) => denial.remedy.map(|remedy| match remedy {
                SyscallRemedy::Allow(name) => format!("syscalls.allow = [\"{name}\"]"),
                SyscallRemedy::StopDenying(name) => format!("syscalls.deny, without \"{name}\""),
            }),
            Act::Connect(address) => Some(format!("connect = [{}]", address.to_toml())),
            Act::Listen(address) => Some(format!("listen = [{}]", address.to_toml())),
            // The port is not known yet, and this is the likeliest.
            Act::LookUp(name) => Some(format!("connect = [\"{name}:443\"]")),
            _ => act.grant().map(|(key, path)| grant_line(key, path)),
        };
        Self {
            probe: denial.is_probe,
            allowed: false,
            act,
            remedy,
            reason: None,
        }
    }
}

impl Decision {
    pub(crate) fn of_request(act: difc_broker::Act, reason: Option<String>) -> Self {
        use difc_broker::Act as Asked;
        let act = match act {
            Asked::Relabel(what) => Act::Relabel(what),
            Asked::Drop(what) => Act::Drop(what),
            Asked::Spawn(what) => Act::Spawn(what),
            Asked::Pass(what) => Act::Pass(what),
            Asked::Lend(what) => Act::Lend(what),
            Asked::End(id) => Act::End(id),
            Asked::Restore(id) => Act::Restore(id),
            Asked::Open(what) => Act::Open(what),
        };
        Self {
            act,
            allowed: reason.is_none(),
            probe: false,
            remedy: None,
            reason,
        }
    }
}

impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let modal = if self.allowed { "may" } else { "may not" };
        write!(f, "{modal} {}", self.act)?;
        self.reason
            .iter()
            .try_for_each(|why| write!(f, ": {}", printable(why)))
    }
}

/// `text` as a string of a policy, in which it expands to itself.
pub(crate) fn literal(text: &str) -> String {
    text.replace("${", "$${")
}

pub(crate) fn grant_line(key: &str, path: &Path) -> String {
    let path = literal(&path.to_string_lossy()).to_toml_value();
    format!("{key} = [{path}]")
}

/// One instance's way to the supervisor.
#[derive(Debug)]
pub(crate) struct Reporter {
    watch: Watch,
    sender: mpsc::Sender<(Who, Decision)>,
    bell: Weak<EventFd>,
    /// With the denied and the allowed, apart, so that a flood of the one hides none of the other.
    state: Mutex<(Who, [Seen; 2])>,
}

/// What has been reported.
#[derive(Debug, Default)]
pub(crate) struct Seen {
    /// Hashes under a random key, which take the same room however long a guest makes its names.
    acts: HashSet<u64>,
    bytes: usize,
}

impl Seen {
    /// The decision if it is new. Past `budget` bytes, a new one is replaced by [`Act::Overflow`].
    pub(crate) fn admit(&mut self, mut decision: Decision, budget: usize) -> Option<Decision> {
        let hasher = self.acts.hasher().clone();
        if self.bytes > budget && !self.acts.contains(&hasher.hash_one(&decision.act)) {
            (decision.act, decision.probe, decision.remedy) = (Act::Overflow, false, None);
            decision.reason = None;
        }
        self.acts.insert(hasher.hash_one(&decision.act)).then(|| {
            self.bytes += size_of::<Act>() + decision.act.parts().1.len();
            self.bytes += decision.reason.as_ref().map_or(0, String::len);
            decision
        })
    }
}

impl Reporter {
    pub(crate) fn new(
        who: Who,
        watch: Watch,
        sender: mpsc::Sender<(Who, Decision)>,
        bell: &Arc<EventFd>,
    ) -> Self {
        Self {
            watch,
            sender,
            bell: Arc::downgrade(bell),
            state: Mutex::new((who, Default::default())),
        }
    }

    /// Starts afresh, for the next copy of a checkpoint.
    pub(crate) fn renew(&self, who: Who) {
        *self.state.lock().unwrap_or_else(PoisonError::into_inner) = (who, Default::default());
    }

    pub(crate) fn report(&self, decision: Decision) {
        // What an instance can make the monitor pass on.
        let budget = match self.watch {
            Watch::Needed if decision.probe => return,
            Watch::Needed => 64 << 10,
            Watch::Network | Watch::Denials => 4 << 20,
            Watch::Learning => 256 << 20,
        };
        let (who, seen) = &mut *self.state.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(decision) = seen[usize::from(decision.allowed)].admit(decision, budget) {
            let _ = self.sender.send((*who, decision));
            let _ = self.bell.upgrade().map(|bell| bell.write(1));
        }
    }
}

impl Observer for Reporter {
    fn allowed(&self, attempt: Attempt) {
        self.report(Decision {
            act: attempt.into(),
            allowed: true,
            probe: false,
            remedy: None,
            reason: None,
        });
    }

    fn denied(&self, denial: Denial) {
        self.report(denial.into());
    }
}
