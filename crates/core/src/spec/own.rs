//! What an instance has to itself in a private view.

use std::path::PathBuf;

/// What a view's /proc lacks, since it tells of more than the machine's load: the user's keys, the kernel's
/// arguments, and what only root may read of its memory.
pub const MASKED_PROC: [&str; 10] = [
    "cmdline",
    "key-users",
    "keys",
    "kpagecgroup",
    "kpagecount",
    "kpageflags",
    "pagetypeinfo",
    "slabinfo",
    "timer_list",
    "vmallocinfo",
];

/// Nothing else can reach these, so they are no edges in the graph.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Own {
    /// An empty folder at this path, in place of the real one.
    Folder(PathBuf),
    /// Reading a /proc that shows no other processes.
    Proc,
    /// System V and POSIX IPC, and tracing its own processes.
    Ipc,
    /// New pseudo-terminals.
    Terminals,
    /// Any port of a loopback interface, over TCP and UDP, and the list of interfaces.
    Loopback,
}
