//! The part of /proc that the first process of an instance may read: what describes itself.
//!
//! Its folder as a whole is too much. `net` in there, and under `task`, lists every socket on the
//! machine with its name, which any domain can choose.

use std::ffi::CStr;
use std::os::fd::RawFd;

use super::landlock::{self, READ_DIR, READ_FILE};
use super::raw;

const ENTRIES: [&CStr; 17] = [
    c"auxv",
    c"cgroup",
    c"cmdline",
    c"comm",
    c"coredump_filter",
    c"environ",
    c"fdinfo",
    c"io",
    c"limits",
    c"maps",
    c"mountinfo",
    c"mounts",
    c"oom_score_adj",
    c"smaps",
    c"stat",
    c"statm",
    c"status",
];

/// Whether the rules cover this path beneath the process's folder.
pub(crate) fn includes(path: &std::path::Path) -> bool {
    let first = path.iter().next().unwrap_or_default().as_encoded_bytes();
    ENTRIES.iter().any(|entry| entry.to_bytes() == first)
}

/// Adds the rules for the calling process.
pub(super) fn allow(ruleset: RawFd) -> nix::Result<()> {
    let folder = raw::open(libc::AT_FDCWD, c"/proc/self", libc::O_PATH)?;
    landlock::allow_beneath(ruleset, folder.0, READ_DIR)?;
    let mut entries = ENTRIES
        .iter()
        .flat_map(|name| raw::open(folder.0, name, libc::O_PATH));
    entries.try_for_each(|entry| landlock::allow_beneath(ruleset, entry.0, READ_FILE))
}

/// Holds the entries of `pid` open until the calling process ends. Rules are tied to inodes, which
/// /proc would otherwise drop under memory pressure, and make anew.
pub(super) fn pin(pid: i32) {
    let mut name = [0; 32];
    if let Ok(folder) = raw::open(
        libc::AT_FDCWD,
        raw::numbered(&mut name, "/proc/", pid),
        libc::O_PATH,
    ) {
        ENTRIES
            .iter()
            .for_each(|name| std::mem::forget(raw::open(folder.0, name, libc::O_PATH)));
    }
}
