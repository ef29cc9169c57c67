//! The scratch folder, which each copy finds empty.

use std::fs::{self, File, FileTimes, Permissions};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::time::SystemTime;

use difc_guest_sys::sys::template as sys;

/// All that a copy can set on the folder itself: its mode, group and times.
type Marks = (u32, u32, [i64; 4]);

pub(super) struct Scratch {
    folder: File,
    group: u32,
    /// As they were after the last cleaning.
    marks: Option<Marks>,
}

impl Scratch {
    pub(super) fn new(folder: File) -> io::Result<Self> {
        Ok(Self {
            group: folder.metadata()?.gid(),
            folder,
            marks: None,
        })
    }

    fn marks(&self) -> io::Result<Marks> {
        let it = self.folder.metadata()?;
        Ok((
            it.mode(),
            it.gid(),
            [it.atime(), it.atime_nsec(), it.mtime(), it.mtime_nsec()],
        ))
    }

    /// Empties the folder, if it has been used. The process must have no child.
    pub(super) fn clean(&mut self) -> io::Result<()> {
        let is_empty = sys::is_empty(self.folder.as_fd())?;
        let marks = self.marks()?;
        if is_empty && *self.marks.get_or_insert(marks) == marks {
            return Ok(());
        }
        // In a child, or the names of one copy's files would be in the memory of the next.
        if super::template::fork()?.is_none() {
            sys::exit(self.empty().is_err().into());
        }
        match sys::reap(true)? {
            Some((_, 0)) => self.marks = Some(self.marks()?),
            _ => return Err(io::Error::other("the scratch folder cannot be emptied")),
        }
        Ok(())
    }

    fn empty(&self) -> io::Result<()> {
        let before = self.folder.metadata()?;
        if before.mode() & 0o7777 != 0o700 {
            self.folder.set_permissions(Permissions::from_mode(0o700))?;
        }
        if before.gid() != self.group {
            std::os::unix::fs::fchown(&self.folder, None, Some(self.group))?;
        }
        nix::unistd::fchdir(&self.folder)?;
        for entry in fs::read_dir(".")? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                fs::remove_dir_all(entry.path())?;
            } else {
                fs::remove_file(entry.path())?;
            }
        }
        let now = SystemTime::now();
        match self
            .folder
            .set_times(FileTimes::new().set_accessed(now).set_modified(now))
        {
            // Then no copy can have set them either.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(()),
            result => result,
        }
    }
}
