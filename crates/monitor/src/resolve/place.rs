//! A file or folder, held open from the check to the launch so that both see the same one.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use difc_policy::{Glob, Resolved};
use nix::fcntl::{self, OFlag};
use nix::sys::stat::{self, FileStat, Mode};
use nix::unistd;

/// The kernel's limit on symlinks in one path.
const MAX_LINKS: usize = 40;

#[derive(Debug)]
pub(crate) struct Place {
    fd: OwnedFd,
    pub real: PathBuf,
    file: FileStat,
    /// What a grant leaves out of this folder, relative to it.
    pub(super) holes: Vec<PathBuf>,
    /// The patterns of what else it leaves out, until an instance has [matched](Self::matched) them.
    pub(super) globs: Vec<Glob>,
}

/// A path that leads to what one of our descriptors refers to, whatever its name is by now.
pub(crate) fn own_link(fd: BorrowedFd<'_>) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_raw_fd()).into()
}

fn current_path(fd: BorrowedFd<'_>) -> nix::Result<PathBuf> {
    fcntl::readlink(&own_link(fd)).map(PathBuf::from)
}

impl Place {
    /// Follows symlinks, and neither reads nor blocks, so that a FIFO or a device is safe to name.
    pub(crate) fn open(path: &Path) -> nix::Result<Self> {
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
    pub(crate) fn of(fd: OwnedFd, real: PathBuf) -> nix::Result<Self> {
        Ok(Self {
            file: stat::fstat(&fd)?,
            fd,
            real,
            holes: Vec::new(),
            globs: Vec::new(),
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
            holes: Vec::new(),
            globs: Vec::new(),
        })
    }

    /// This folder, less what is at the real paths `holes`.
    pub(crate) fn without(&self, holes: &[PathBuf], globs: Vec<Glob>) -> std::io::Result<Self> {
        let holes = holes.iter().flat_map(|hole| hole.strip_prefix(&self.real));
        Ok(Self {
            fd: self.fd.try_clone()?,
            real: self.real.clone(),
            file: self.file,
            holes: holes.map(Into::into).collect(),
            globs,
        })
    }

    pub(crate) fn is_folder(&self) -> bool {
        self.file.st_mode & libc::S_IFMT == libc::S_IFDIR
    }

    pub(crate) fn is_file(&self) -> bool {
        self.file.st_mode & libc::S_IFMT == libc::S_IFREG
    }

    /// In bytes, when it was opened.
    pub(crate) fn size(&self) -> u64 {
        self.file.st_size.unsigned_abs()
    }

    pub(crate) fn is_public(&self) -> bool {
        self.file.st_mode & libc::S_IROTH != 0
    }

    /// Whether only root's capabilities, which no domain has, would allow this `access` (4 to read,
    /// 6 to write as well). It goes by the mode alone.
    pub(crate) fn takes_privilege(&self, access: u32) -> bool {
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
    pub(crate) fn identity(&self) -> (u64, u64) {
        (self.file.st_dev, self.file.st_ino)
    }

    /// How `named`, from which this was opened, leads here.
    pub(crate) fn resolved(&self, named: &Path) -> Resolved {
        let links = if self.real == named {
            Vec::new()
        } else {
            walk(named).links
        };
        Resolved::new(&self.real, links)
    }

    /// Whether `object` is an ordinary file or folder that is one of `places`,
    /// or lies beneath one where that is now.
    pub(crate) fn any_holds(places: &[Arc<Self>], object: BorrowedFd<'_>) -> nix::Result<bool> {
        Self::any_has(places, object, |path, hole| {
            path.starts_with(hole) || hole.starts_with(path)
        })
    }

    /// The same, and also for a folder on the way to what is left out, which cannot be changed.
    pub(crate) fn any_shows(places: &[Arc<Self>], object: BorrowedFd<'_>) -> nix::Result<bool> {
        Self::any_has(places, object, |path, hole| path.starts_with(hole))
    }

    fn any_has(
        places: &[Arc<Self>],
        object: BorrowedFd<'_>,
        is_lost_to: fn(&Path, &Path) -> bool,
    ) -> nix::Result<bool> {
        let path = current_path(object)?;
        // A memfd claims to lie in /, but is shared memory whose mode keeps readers from writing.
        if path.as_os_str().as_encoded_bytes().starts_with(b"/memfd:") {
            return Ok(false);
        }
        // A device is the whole machine's, even one that anyone may write to.
        let file = stat::fstat(object)?;
        if matches!(file.st_mode & libc::S_IFMT, libc::S_IFCHR | libc::S_IFBLK) {
            return Ok(false);
        }
        let is_beneath = |place: &Self, root: &Path| {
            path.strip_prefix(root)
                .is_ok_and(|rest| !place.holes.iter().any(|hole| is_lost_to(rest, hole)))
                && !place.shunned().contains(&(file.st_dev, file.st_ino))
        };
        // A folder is nearly always where it was, and asking /proc costs more than looking there.
        let holds_in_place = |place: &Arc<Self>| {
            if place.is_folder() {
                is_beneath(place, &place.real)
                    && stat::lstat(&place.real)
                        .is_ok_and(|it| (it.st_dev, it.st_ino) == place.identity())
            } else {
                (file.st_dev, file.st_ino) == place.identity()
            }
        };
        // A removed folder's last name, with the kernel's " (deleted)", can be given to another.
        let holds_elsewhere = |place: &Arc<Self>| {
            place.is_folder()
                && current_path(place.fd.as_fd()).is_ok_and(|root| is_beneath(place, &root))
                && stat::fstat(&place.fd).is_ok_and(|now| now.st_nlink > 0)
        };
        Ok(places.iter().any(holds_in_place) || places.iter().any(holds_elsewhere))
    }
}

impl AsFd for Place {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// Follows an absolute path step by step, noting each symlink. What is missing is taken as written.
pub(crate) fn walk(path: &Path) -> Resolved {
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
    Resolved::new(real, links)
}
