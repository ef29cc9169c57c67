//! An open file that a caller passes to an entry, under a grant with `passed_to`.
//!
//! The callee gets a description of its own, opened for the one direction. Landlock keeps it from opening that again.

use std::fs::{File, OpenOptions};
use std::io::Seek;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use difc_core::Verified;
use difc_core::labels::Direction;
use difc_core::paths::{Params, Subtree};
use difc_core::spec::Opened;
use difc_sandbox::Bindings;
use difc_sandbox::files::{PathFd, own_link};
use difc_sandbox::sys::process;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::statfs::{PROC_SUPER_MAGIC, fstatfs};

use crate::answer::{Refusal, denied};

/// What one instance's entry may be passed, in one direction.
#[derive(Debug)]
pub(crate) struct Passable {
    spec: Verified,
    /// Each with the real path of this tenant's part, and a held file at or above that.
    grants: Vec<(Subtree, PathBuf, Arc<PathFd>)>,
    entry: String,
    is_written: bool,
}

impl Passable {
    pub(crate) fn new(
        bindings: &Bindings,
        (domain, entry): (usize, usize),
        params: &Params,
        is_written: bool,
    ) -> Self {
        let (spec, way) = (
            bindings.spec(),
            if is_written {
                Direction::Out
            } else {
                Direction::In
            },
        );
        let callee = &spec.domains[domain];
        let granted = callee
            .files()
            .filter(|files| files.passed_to.contains(&entry) && files.mode.moves(way));
        let grants = granted.filter_map(|files| {
            let (held, root) = match &files.opened {
                Opened::ForTenant(path) => {
                    (&path.folder, path.folder.join(params.apply(&path.rest)))
                }
                _ => (&files.tree.root, files.tree.root.clone()),
            };
            Some((files.tree.clone(), root, Arc::clone(bindings.file(held)?)))
        });
        Self {
            spec: spec.clone(),
            grants: grants.collect(),
            entry: format!("{}.{}", callee.name.value, callee.entries[entry].name),
            is_written,
        }
    }

    /// A guest can make this slow. It takes away its thread's capabilities.
    pub(crate) fn reopen(&self, given: &OwnedFd) -> Result<OwnedFd, Refusal> {
        process::drop_capabilities().map_err(std::io::Error::from)?;
        let (mut given, purpose) = (
            File::from(given.try_clone()?),
            if self.is_written {
                "writing"
            } else {
                "reading"
            },
        );
        let flags = OFlag::from_bits_retain(
            fcntl(&given, FcntlArg::F_GETFL).map_err(std::io::Error::from)?,
        );
        let needed = if self.is_written {
            OFlag::O_WRONLY
        } else {
            OFlag::O_RDONLY
        };
        let is_open = !flags.contains(OFlag::O_PATH)
            && [needed, OFlag::O_RDWR].contains(&(flags & OFlag::O_ACCMODE));
        // /proc would show the monitor's own memory.
        let file = given.metadata()?;
        if !is_open
            || !file.is_file()
            || fstatfs(&given).is_ok_and(|system| system.filesystem_type() == PROC_SUPER_MAGIC)
        {
            return denied(format!(
                "only a regular file that is open for {purpose} can be passed so"
            ));
        }
        let path = own_link(given.as_fd()).read_link()?;
        if !self.covers(&path, &file) {
            return denied(format!(
                "`{}` may not be passed to `{}` for {purpose}",
                path.display(),
                self.entry
            ));
        }
        // Not blocking, or whoever holds a lease on the file could stall this.
        let kept = (flags & OFlag::O_APPEND | OFlag::O_NONBLOCK).bits();
        let mut own = OpenOptions::new()
            .read(!self.is_written)
            .write(self.is_written)
            .custom_flags(kept)
            .open(own_link(given.as_fd()))?;
        own.seek(std::io::SeekFrom::Start(given.stream_position()?))?;
        Ok(own.into())
    }

    /// `path` may be one of a view, or of a file system that has been unmounted, so it counts only if it leads to the file.
    fn covers(&self, path: &Path, file: &std::fs::Metadata) -> bool {
        // A temporary file belongs where its last name was.
        let last = path
            .to_str()
            .and_then(|path| path.strip_suffix(" (deleted)"))
            .filter(|_| file.nlink() == 0)
            .map(Path::new);
        let (path, found) = last.map_or((path, Some(path)), |last| (last, last.parent()));
        self.grants.iter().any(|(tree, root, held)| {
            let rest = found.and_then(|found| found.strip_prefix(&held.real).ok());
            let identity = rest.and_then(|rest| {
                if held.is_folder() {
                    held.reach(rest, false).ok().map(|file| file.identity())
                } else {
                    Some(held.identity())
                }
            });
            path.starts_with(root)
                && tree.covers(&self.spec.folders.fold(path))
                && identity.is_some_and(|(device, inode)| {
                    device == file.dev() && (last.is_some() || inode == file.ino())
                })
        })
    }
}
