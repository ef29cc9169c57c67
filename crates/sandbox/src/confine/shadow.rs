//! A record of a ruleset's file rules, which the kernel offers no way to ask about.

use std::collections::HashMap;
use std::os::fd::BorrowedFd;
use std::path::Path;

use nix::sys::stat;

/// A right of Landlock's, or one that is only ever given together with those that it stands for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Need {
    Run = 1 << 0,
    Write = 1 << 1,
    Read = 1 << 2,
    List = 1 << 3,
    /// Making and removing names in a folder.
    Entry = 1 << 8,
}

/// Rights by device and inode.
#[derive(Debug, Default)]
pub(crate) struct ShadowRuleset(HashMap<(u64, u64), u64>);

impl ShadowRuleset {
    pub(crate) fn note(&mut self, object: BorrowedFd<'_>, rights: u64) {
        if let Ok(file) = stat::fstat(object) {
            *self.0.entry((file.st_dev, file.st_ino)).or_default() |= rights;
        }
    }

    /// As Landlock does, this looks for a rule on the file or on any folder above it.
    pub(crate) fn allows(&self, real: &Path, need: Need) -> bool {
        let mut files = real.ancestors().filter_map(|path| stat::lstat(path).ok());
        files.any(|file| {
            let rights = self.0.get(&(file.st_dev, file.st_ino));
            rights.is_some_and(|rights| rights & need as u64 != 0)
        })
    }
}
