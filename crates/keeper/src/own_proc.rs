//! The part of /proc that the first process of an instance may read: what describes itself.

use crate::Result;
use crate::raw::RawFd;
use core::ffi::CStr;

use crate::landlock::{self, READ_DIR, READ_FILE};
use crate::raw;

/// Adds the rules for the calling process.
pub fn allow(ruleset: RawFd, entries: &[&CStr]) -> Result<()> {
    let folder = raw::open(libc::AT_FDCWD, c"/proc/self", libc::O_PATH)?;
    landlock::allow_beneath(ruleset, folder.0, READ_DIR)?;
    let mut entries = entries
        .iter()
        .flat_map(|name| raw::open(folder.0, name, libc::O_PATH));
    entries.try_for_each(|entry| landlock::allow_beneath(ruleset, entry.0, READ_FILE))
}

/// Holds the entries of `pid` open until the calling process ends. Rules are tied to inodes, which
/// /proc would otherwise drop under memory pressure, and make anew.
pub fn pin(pid: i32, entries: &[&CStr]) {
    let mut name = [0; 32];
    if let Ok(folder) = raw::open(
        libc::AT_FDCWD,
        raw::numbered(&mut name, "/proc/", pid),
        libc::O_PATH,
    ) {
        entries
            .iter()
            .for_each(|name| core::mem::forget(raw::open(folder.0, name, libc::O_PATH)));
    }
}
