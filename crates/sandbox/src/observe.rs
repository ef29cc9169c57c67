//! What the sandbox tells of an instance. An observer can watch, and has no way to answer.

use std::fmt::Debug;
use std::path::{Path, PathBuf};

use difc_core::net::Address;

/// Where runtimes look for facts about the machine, and libc for optional services.
const OPTIONAL: [&str; 12] = [
    "/proc",
    "/sys",
    "/dev/tty",
    "/dev/log",
    "/etc/machine-id",
    "/etc/userdb",
    "/etc/selinux",
    "/run/nscd",
    "/run/systemd/journal",
    "/run/systemd/resolve",
    "/run/systemd/userdb",
    "/run/userdb",
];
/// How the names of caches and counters start, which Python and Java write if they can.
const CACHES: [&str; 2] = ["__pycache__", "hsperfdata_"];

/// How an [`Attempt::Syscall`] names the uses of sockets that a private view would allow.
pub const UDP: &str = "socket, for UDP";
pub const NETLINK: &str = "socket, for netlink";
pub const UDP_SERVER: &str = "bind, for UDP on loopback";
pub const ANY_PORT: &str = "listen, on a port that the kernel picks";

/// How much of what an instance does is seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Watch {
    /// What the kernel cannot decide alone.
    #[default]
    Needed,
    /// Every connection too.
    Network,
    /// And everything that the kernel denies.
    Denials,
    /// The same, but what a grant could allow goes ahead. See [`Sandbox::unconfine_to_learn`](crate::Sandbox::unconfine_to_learn).
    Learning,
}

/// Something that an instance tried. Paths are real.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Attempt {
    Read(PathBuf),
    Write(PathBuf),
    CreateOrRemove(PathBuf),
    Connect(Address),
    Listen(Address),
    LookUp(String),
    /// With the argument that mattered, if one did.
    Syscall(String),
}

/// The change to a domain's `syscalls` that would allow a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SyscallRemedy {
    Allow(&'static str),
    StopDenying(&'static str),
}

#[derive(Clone, Debug)]
pub struct Denial {
    pub attempt: Attempt,
    /// Whether programs usually do without it: they ask whether something is there, and go on.
    pub is_probe: bool,
    pub remedy: Option<SyscallRemedy>,
}

pub trait Observer: Debug + Send + Sync {
    fn allowed(&self, attempt: Attempt);
    fn denied(&self, denial: Denial);
}

impl From<Attempt> for Denial {
    fn from(attempt: Attempt) -> Self {
        let is_optional = |path: &Path| OPTIONAL.iter().any(|place| path.starts_with(place));
        let is_cache = |path: &Path| {
            path.iter().any(|name| {
                CACHES
                    .iter()
                    .any(|cache| name.as_encoded_bytes().starts_with(cache.as_bytes()))
            })
        };
        let is_probe = match &attempt {
            // Only a program like `ps` lists the processes.
            Attempt::Read(path) if path == Path::new("/proc") => false,
            Attempt::Read(path) | Attempt::Write(path) | Attempt::CreateOrRemove(path) => {
                is_optional(path) || is_cache(path)
            }
            Attempt::Connect(Address::Unix(path)) => is_optional(path),
            _ => false,
        };
        Self {
            attempt,
            is_probe,
            remedy: None,
        }
    }
}
