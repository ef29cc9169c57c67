//! What an instance keeps in a folder of the real file system, where the kernel has no count of it.

use std::collections::HashSet;
use std::fs;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use difc_sandbox::sys::process::{Shareable, share};
use rustix::fs::{AtFlags, CWD, Dir, FileType, Mode, OFlags, openat, statat, statvfs};
use rustix::io::Errno;
use rustix::path::Arg;

use super::process::{Process, text};

/// What a name counts for at least, so that empty files are not free.
const PER_NAME: u64 = 1024;
/// Each level takes descriptors and stack.
const DEEPEST: usize = 32;
/// The times of files come from a coarser clock.
const COARSE: Duration = Duration::from_millis(20);

pub(super) struct Folder {
    path: PathBuf,
    /// Only the user's own files that have changed since count, in seconds and nanoseconds.
    since: (i64, i64),
    /// What it held when nothing was last out of sight, and the most that its file system has had free since.
    last_in_sight: (u64, u64),
}

struct Count<'a> {
    folder: &'a Folder,
    user: u32,
    bytes: u64,
    /// There is no need to count further.
    most: u64,
    inodes: HashSet<u64>,
    is_partial: bool,
}

fn free_bytes(path: &Path) -> Option<u64> {
    statvfs(path)
        .ok()
        .map(|system| system.f_bfree.saturating_mul(system.f_frsize))
}

impl Folder {
    /// The instance was started at `start`.
    pub(super) fn new(path: PathBuf, start: SystemTime) -> Self {
        let since = start
            .duration_since(SystemTime::UNIX_EPOCH + COARSE)
            .unwrap_or_default();
        Self {
            since: (since.as_secs().cast_signed(), since.subsec_nanos().into()),
            last_in_sight: (0, free_bytes(&path).unwrap_or(0)),
            path,
        }
    }

    /// Counts its files, and those that are deleted but open. While some may be out of sight, all that its file
    /// system has lost meanwhile counts.
    pub(super) fn bytes(&mut self, processes: &[Process], most: u64) -> u64 {
        let Some(free) = free_bytes(&self.path) else {
            return 0;
        };
        let user = nix::unistd::geteuid().as_raw();
        let mut count = Count {
            folder: self,
            user,
            bytes: 0,
            most,
            inodes: HashSet::new(),
            is_partial: false,
        };
        count.add_tree(CWD, &self.path, 0);
        processes
            .iter()
            .for_each(|process| count.add_deleted(process));
        let in_folder = format!("{}/", self.path.display());
        let is_unseen = |(inode, name): &(u64, String)| {
            name.starts_with(&in_folder)
                && name.ends_with(" (deleted)")
                && !count.inodes.contains(inode)
        };
        let maps_unseen = |process: &Process| {
            process
                .mapped_files()
                .is_none_or(|files| files.iter().any(is_unseen))
        };
        let (bytes, is_partial) = (
            count.bytes,
            count.is_partial || processes.iter().any(maps_unseen),
        );
        if !is_partial {
            self.last_in_sight = (bytes, free);
        }
        // What others free must not become room for it.
        self.last_in_sight.1 = self.last_in_sight.1.max(free);
        let (held_then, free_then) = self.last_in_sight;
        bytes.max((held_then + free_then).saturating_sub(free))
    }
}

impl Count<'_> {
    fn add(&mut self, inode: u64, blocks: u64) {
        let data = if self.inodes.insert(inode) {
            blocks * 512
        } else {
            0
        };
        self.bytes += data.max(PER_NAME);
    }

    fn add_tree(&mut self, parent: BorrowedFd<'_>, name: impl Arg + Copy, depth: usize) {
        let Ok(file) = statat(parent, name, AtFlags::SYMLINK_NOFOLLOW) else {
            return;
        };
        let changed = (file.st_ctime, file.st_ctime_nsec.try_into().unwrap_or(0));
        let is_ours = file.st_uid == self.user && changed >= self.folder.since;
        if is_ours {
            self.add(file.st_ino, file.st_blocks.unsigned_abs());
        }
        if FileType::from_raw_mode(file.st_mode) != FileType::Directory {
            return;
        }
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let mut entries = match openat(parent, name, flags, Mode::empty()).and_then(Dir::new) {
            Ok(entries) if depth < DEEPEST && file.st_mode & 0o100 != 0 => entries,
            Err(Errno::NOENT) => return,
            _ => return self.is_partial |= file.st_uid == self.user,
        };
        while let Some(Ok(entry)) = entries.read().filter(|_| self.bytes <= self.most) {
            if let (Ok(folder), false) = (entries.fd(), [c".", c".."].contains(&entry.file_name()))
            {
                self.add_tree(folder.as_fd(), entry.file_name(), depth + 1);
            }
        }
    }

    fn add_deleted(&mut self, process: &Process) {
        let first = process.threads.first();
        let has_own_table = |thread: &&_| {
            first.is_none_or(|first| {
                first == *thread || !share(*first, **thread, Shareable::Descriptors)
            })
        };
        for thread in process.threads.iter().filter(has_own_table) {
            let thread = PathBuf::from(process.folder_of(*thread));
            let descriptors = match fs::read_dir(thread.join("fd")) {
                Ok(descriptors) => descriptors,
                Err(error) => {
                    self.is_partial |=
                        error.kind() != std::io::ErrorKind::NotFound && process.is_alive();
                    continue;
                }
            };
            for descriptor in descriptors.flatten() {
                let link = descriptor.path();
                let Ok(file) = fs::metadata(&link) else {
                    continue;
                };
                if file.file_type().is_socket() {
                    let facts = text(thread.join("fdinfo").join(descriptor.file_name()))
                        .unwrap_or_default();
                    let in_flight = facts.lines().find_map(|line| line.strip_prefix("scm_fds:"));
                    self.is_partial |= in_flight.is_some_and(|count| count.trim() != "0");
                } else if !self.inodes.contains(&file.ino())
                    && file.nlink() == 0
                    && fs::read_link(link).is_ok_and(|path| path.starts_with(&self.folder.path))
                {
                    self.add(file.ino(), file.blocks());
                }
            }
        }
    }
}
