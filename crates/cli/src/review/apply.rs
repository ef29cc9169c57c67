//! Brings a copy's changes into the project. Each file is replaced whole, and a second attempt goes on where the first stopped.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nix::fcntl::{OFlag, openat, renameat};
use nix::sys::stat::{Mode, mkdirat};
use nix::unistd::{UnlinkatFlags, symlinkat, syncfs, unlinkat};

use super::entry::{Entry, Root};
use super::store::{Change, Pair};
use crate::state::about;

impl Change {
    /// Whether what was there has to go before the new can come.
    fn removes(&self) -> bool {
        let is_folder = |entry: &Option<Entry>| *entry == Some(Entry::Folder);
        self.before.is_some()
            && (self.after.is_none() || is_folder(&self.before) != is_folder(&self.after))
    }

    fn fits(&self, now: &Option<Entry>) -> bool {
        *now == self.before || *now == self.after || now.is_none() && self.removes()
    }
}

/// The real paths of what has changed outside since the copy was made, and is in the way.
pub fn conflicts(pair: &Pair<'_>, changes: &[Change]) -> io::Result<Vec<PathBuf>> {
    let (project, mut found) = (
        Root::new(&pair.real).map_err(about("open", &pair.real))?,
        Vec::new(),
    );
    let changed = HashSet::<&Path>::from_iter(changes.iter().map(|change| change.path.as_path()));
    for change in changes {
        let path = pair.real.join(&change.path);
        let now = project.entry(&change.path).map_err(about("read", &path))?;
        let folder = change
            .path
            .parent()
            .filter(|folder| change.after.is_some() && !changed.contains(folder));
        if let Some(folder) = folder.filter(|folder| {
            project
                .open(folder, OFlag::O_PATH | OFlag::O_DIRECTORY)
                .is_err()
        }) {
            found.push(pair.real.join(folder));
        } else if !change.fits(&now) {
            found.push(path);
        } else if now == Some(Entry::Folder) && change.removes() && now == change.before {
            let names = fs::read_dir(&path)?
                .flatten()
                .map(|entry| entry.file_name());
            found.extend(
                names
                    .filter(|name| !changed.contains(&*change.path.join(name)))
                    .map(|name| path.join(name)),
            );
        }
    }
    found.dedup();
    Ok(found)
}

pub fn apply(pair: &Pair<'_>, changes: &[Change]) -> io::Result<()> {
    let (project, copy) = (Root::new(&pair.real)?, Root::new(&pair.copy)?);
    let removals = changes
        .iter()
        .rev()
        .filter(|change| change.removes())
        .map(|change| (change, true));
    let additions = changes
        .iter()
        .filter(|change| change.after.is_some())
        .map(|change| (change, false));
    for (change, is_removal) in removals.chain(additions) {
        let step = || match project.entry(&change.path)? {
            now if !change.fits(&now) => Err(io::Error::other("it has just changed outside")),
            now if now == change.after || is_removal && now.is_none() => Ok(()),
            now if is_removal => {
                let (folder, name) = project.place(&change.path)?;
                let kind = if now == Some(Entry::Folder) {
                    UnlinkatFlags::RemoveDir
                } else {
                    UnlinkatFlags::NoRemoveDir
                };
                Ok(unlinkat(folder, name, kind)?)
            }
            _ => put(
                &project,
                &copy,
                change,
                &format!(".difc-review-{}", pair.review),
            ),
        };
        step().map_err(about("change", &pair.real.join(&change.path)))?;
    }
    Ok(syncfs(project.read("".as_ref())?)?)
}

/// `draft_name` is the same in each attempt, so none is left behind.
fn put(project: &Root, copy: &Root, change: &Change, draft_name: &str) -> io::Result<()> {
    let (folder, name) = project.place(&change.path)?;
    let _ = unlinkat(&folder, draft_name, UnlinkatFlags::NoRemoveDir);
    match &change.after {
        Some(Entry::Link(target)) => symlinkat(OsStr::from_bytes(target), &folder, draft_name)?,
        Some(Entry::File { mode, .. }) => {
            let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
            let mut draft = File::from(openat(&folder, draft_name, flags, Mode::S_IRUSR)?);
            io::copy(&mut copy.read(&change.path)?, &mut draft)?;
            if let Ok(old) = project.read(&change.path).and_then(|old| old.metadata()) {
                // Only root can keep another's file theirs.
                let _ = std::os::unix::fs::fchown(&draft, Some(old.uid()), Some(old.gid()));
                draft.sync_data()?;
            }
            draft.set_permissions(Permissions::from_mode(*mode))?;
        }
        _ => {
            let mode = copy.read(&change.path)?.metadata()?.mode();
            return Ok(mkdirat(
                &folder,
                name,
                Mode::from_bits_truncate(mode & 0o777),
            )?);
        }
    }
    Ok(renameat(&folder, draft_name, &folder, name)?)
}
