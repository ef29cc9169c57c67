//! A file or folder, held open from the check to the launch so that both see the same one.

use std::ffi::{OsStr, OsString};
use std::fs::{DirEntry, Metadata};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Component, Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{self, OFlag};
use nix::sys::stat::{self, FileStat, Mode, mkdirat};
use nix::unistd;

/// The kernel's limit on symlinks in one path.
pub(super) const MAX_LINKS: usize = 40;

#[derive(Debug)]
pub struct PathFd {
    fd: OwnedFd,
    pub real: PathBuf,
    file: FileStat,
}

/// A path that leads to what one of our descriptors refers to, whatever its name is by now.
pub fn own_link(fd: BorrowedFd<'_>) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_raw_fd()).into()
}

pub(crate) fn current_path(fd: BorrowedFd<'_>) -> nix::Result<PathBuf> {
    fcntl::readlink(&own_link(fd)).map(PathBuf::from)
}

impl PathFd {
    /// Follows symlinks, and neither reads nor blocks, so that a FIFO or a device is safe to name.
    pub fn open(path: &Path) -> nix::Result<Self> {
        let flags = OFlag::O_PATH | OFlag::O_CLOEXEC;
        let how = fcntl::OpenHow::new()
            .flags(flags)
            .resolve(fcntl::ResolveFlag::RESOLVE_NO_SYMLINKS);
        let is_plain =
            path.is_absolute() && !path.components().any(|part| part == Component::ParentDir);
        // Most paths are their own real path, and asking /proc costs more than opening them.
        let (fd, real) = match fcntl::openat2(fcntl::AT_FDCWD, path, how) {
            Ok(fd) if is_plain => (fd, path.components().collect()),
            Err(errno @ nix::Error::ENOENT) => return Err(errno),
            _ => {
                let fd = fcntl::open(path, flags, Mode::empty())?;
                // A pipe that is reached through /dev/fd has no path but that one.
                let real = Some(current_path(fd.as_fd())?).filter(|real| real.is_absolute());
                (fd, real.unwrap_or_else(|| path.to_owned()))
            }
        };
        Self::of(fd, real)
    }

    /// For a descriptor that was opened at the real path `real`.
    pub fn of(fd: OwnedFd, real: PathBuf) -> nix::Result<Self> {
        Ok(Self {
            file: stat::fstat(&fd)?,
            fd,
            real,
        })
    }

    /// What this folder has under `name`. A symlink gives `ELOOP`.
    pub(super) fn child(&self, name: &OsStr) -> nix::Result<Self> {
        let flags = OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        let fd = fcntl::openat(&self.fd, name, flags, Mode::empty())?;
        let file = stat::fstat(&fd)?;
        if file.st_mode & libc::S_IFMT == libc::S_IFLNK {
            return Err(nix::Error::ELOOP);
        }
        Ok(Self {
            file,
            fd,
            real: self.real.join(name),
        })
    }

    pub fn is_folder(&self) -> bool {
        self.file.st_mode & libc::S_IFMT == libc::S_IFDIR
    }

    pub fn is_file(&self) -> bool {
        self.file.st_mode & libc::S_IFMT == libc::S_IFREG
    }

    /// The type bits of its mode.
    pub(crate) fn kind(&self) -> u32 {
        self.file.st_mode & libc::S_IFMT
    }

    /// In bytes, when it was opened.
    pub fn size(&self) -> u64 {
        self.file.st_size.unsigned_abs()
    }

    pub fn is_public(&self) -> bool {
        self.file.st_mode & libc::S_IROTH != 0
    }

    /// Whether only root's capabilities, which no domain has, would allow this `access` (4 to read,
    /// 6 to write as well). It goes by the mode alone.
    pub fn takes_privilege(&self, access: u32) -> bool {
        let shift = if self.file.st_gid == unistd::getegid().as_raw() {
            3
        } else {
            0
        };
        unistd::geteuid().is_root()
            && self.file.st_uid != 0
            && (self.file.st_mode >> shift) & access != access
    }

    /// What two names for one file have in common.
    pub fn identity(&self) -> (u64, u64) {
        (self.file.st_dev, self.file.st_ino)
    }

    /// Whether its real path still leads to it.
    pub fn is_in_place(&self) -> bool {
        stat::lstat(&self.real).is_ok_and(|now| (now.st_dev, now.st_ino) == self.identity())
    }

    /// Its state when it was opened.
    pub fn stat(&self) -> &FileStat {
        &self.file
    }

    /// Opens a real path, which fails if a symbolic link has been planted in it since.
    pub fn at_real_path(real: &Path, create: bool) -> nix::Result<Self> {
        Self::open(Path::new("/"))?.reach(real, create)
    }

    /// The real path and the state of what is at `path` beneath this folder, by way of no symbolic link. If
    /// a folder on the way cannot be searched, that folder stands for it.
    pub(crate) fn look_up(&self, path: &Path) -> Option<(PathBuf, Metadata)> {
        let mut link = own_link(self.as_fd());
        let mut found = (self.real.clone(), link.metadata().ok()?);
        for name in path {
            link.push(name);
            found = match link.symlink_metadata() {
                _ if !found.1.is_dir() => return None,
                Ok(file) => (found.0.join(name), file),
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => return None,
                Err(_) => break,
            };
        }
        Some(found)
    }

    /// All that is beneath this folder and can be listed, each with its real path.
    pub(crate) fn descendants(&self) -> impl Iterator<Item = (PathBuf, DirEntry)> {
        let list =
            |real: PathBuf, link: PathBuf| std::fs::read_dir(link).map(|entries| (real, entries));
        let mut open = Vec::from_iter(list(self.real.clone(), own_link(self.as_fd())));
        std::iter::from_fn(move || {
            loop {
                let (folder, entries) = open.last_mut()?;
                let Some(Ok(entry)) = entries.next() else {
                    open.pop();
                    continue;
                };
                let real = folder.join(entry.file_name());
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    open.extend(list(real.clone(), entry.path()));
                }
                return Some((real, entry));
            }
        })
    }

    /// What `path` leads to from this folder, by way of no symbolic link. It has no `..`.
    pub fn reach(&self, path: &Path, create: bool) -> nix::Result<Self> {
        let mut names = path.iter().filter(|name| *name != "/");
        let step = |folder: &Self, name: &OsStr| {
            match folder.child(name) {
                Err(Errno::ENOENT) if create => {}
                found => return found,
            }
            match mkdirat(folder.as_fd(), name, Mode::from_bits_truncate(0o777)) {
                Ok(()) | Err(Errno::EEXIST) => folder.child(name),
                Err(errno) => Err(errno),
            }
        };
        let first = step(self, names.next().unwrap_or(".".as_ref()))?;
        names.try_fold(first, |folder, name| step(&folder, name))
    }
}

impl From<PathFd> for OwnedFd {
    fn from(file: PathFd) -> Self {
        file.fd
    }
}

impl AsFd for PathFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// Follows an absolute path step by step, and gives where it leads and each symlink on the way.
/// What is missing is taken as written.
pub fn walk(path: &Path) -> (PathBuf, Vec<PathBuf>) {
    let reversed =
        |path: &Path| -> Vec<OsString> { path.iter().rev().map(ToOwned::to_owned).collect() };
    let mut ahead = reversed(path);
    let (mut real, mut links) = (PathBuf::from("/"), Vec::new());
    while let Some(step) = ahead.pop() {
        if step == ".." {
            real.pop();
        } else if step != "." {
            real.push(step);
            if let (Ok(target), true) = (real.read_link(), links.len() < MAX_LINKS) {
                links.push(real.clone());
                real.pop();
                ahead.extend(reversed(&target));
            }
        }
    }
    (real, links)
}
