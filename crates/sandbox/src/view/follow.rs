//! Keeps a view true while the files that it was built from are replaced.
//!
//! A mount stays with a file and not with its name. So after an editor's save, a granted file would keep
//! its old contents, and a hidden one would lose its cover.

use std::collections::BTreeSet;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::errno::Errno;
use nix::fcntl::{OFlag, ResolveFlag};
use nix::sys::stat::{Mode, SFlag, lstat, mknodat};
use nix::unistd::{UnlinkatFlags, unlinkat};
use rustix::fs::{AtFlags, StatxAttributes, StatxFlags, statx};

use super::handles::Handles;
use super::layout::{Mount, Shows};
use super::stage::{self, INERT, SKELETON, Skeleton};
use crate::files::PathFd;
use crate::sys::from_rustix;
use crate::sys::script::{Op, Script};

#[derive(Debug)]
pub(super) struct Followed {
    /// Files that are mounted alone, for reading.
    files: Vec<Arc<PathFd>>,
    covers: Vec<(PathBuf, Shows)>,
    pins: Vec<Pin>,
    vault: Option<PathBuf>,
    /// Granted sockets. The monitor connects to the real ones, so the skeleton has only to show that they are there.
    sockets: BTreeSet<PathBuf>,
}

#[derive(Debug)]
struct Pin {
    folder: PathBuf,
    /// The mount that it lies in.
    base: PathBuf,
    pinned: Option<Generation>,
}

/// An inode's number and time of birth, since a folder that is made anew often gets the old number.
type Generation = (u64, i64, u32);

impl Followed {
    pub(super) fn new(
        mounts: &[Mount],
        may_follow: impl Fn(&PathFd) -> bool,
        sockets: BTreeSet<PathBuf>,
        vault: Option<PathBuf>,
    ) -> Self {
        let alone = mounts
            .iter()
            .filter(|mount| mount.shows == Shows::Readable && !mount.is_cover);
        let files = alone
            .filter_map(|mount| mount.source.clone())
            .filter(|file| may_follow(file) && !file.real.starts_with("/sys"));
        let pins = mounts
            .iter()
            .filter(|mount| mount.is_real())
            .flat_map(|mount| {
                mount.pins.iter().map(|folder| Pin {
                    folder: folder.clone(),
                    base: mount.path.clone(),
                    pinned: generation(rustix::fs::CWD, folder),
                })
            });
        let covers = mounts
            .iter()
            .filter(|mount| mount.is_cover)
            .map(|mount| (mount.path.clone(), mount.shows));
        Self {
            files: files.collect(),
            covers: covers.collect(),
            pins: pins.collect(),
            vault,
            sockets,
        }
    }

    /// The ordinary file that is now where `old` was, unless it is less public than that.
    pub(super) fn successor(old: &PathFd) -> Option<PathFd> {
        let new = PathFd::at_real_path(&old.real, false).ok()?;
        (new.is_file() && new.identity() != old.identity() && (new.is_public() || !old.is_public()))
            .then_some(new)
    }

    pub(super) fn has_covers(&self) -> bool {
        !self.covers.is_empty()
    }

    /// The real paths at which a new name calls for [`Self::refresh`].
    pub(super) fn paths(&self) -> BTreeSet<PathBuf> {
        let covers = self.covers.iter().flat_map(|(path, _)| path.ancestors());
        let files = self.files.iter().map(|file| file.real.as_path());
        files
            .chain(covers)
            .chain(self.sockets.iter().map(PathBuf::as_path))
            .map(Into::into)
            .collect()
    }

    /// # Errors
    /// The path that could not be covered again.
    pub(super) fn refresh(&mut self, view: &Handles) -> Result<(), (PathBuf, Errno)> {
        for (path, shows) in &self.covers {
            // Each failure but the last may be another replacement's doing.
            let attempt = || cover(view, path, *shows);
            attempt()
                .or_else(|_| attempt())
                .or_else(|_| attempt())
                .map_err(|errno| (path.clone(), errno))?;
        }
        for pin in &mut self.pins {
            let now = || generation(find(view, &pin.folder).ok()?, "".as_ref());
            if let (Some(found), Some(vault)) =
                (now().filter(|now| Some(*now) != pin.pinned), &self.vault)
            {
                let pinned = view.run(|script| {
                    script.push(Op::Join(view.mounts.as_raw_fd()));
                    script.pin("/", &pin.base, &BTreeSet::from([pin.folder.clone()]), vault);
                });
                match pinned {
                    // It has gone again, and its successor brings another event.
                    Err(Errno::ENOENT) if now() != Some(found) => {}
                    Err(errno) => return Err((pin.folder.clone(), errno)),
                    Ok(_) => pin.pinned = Some(found),
                }
            }
        }
        for file in &mut self.files {
            // After a failure, as when it has been replaced once more, the next event brings another try.
            if inode(&file.real) != Some(file.identity().1)
                && let Some(new) = Self::successor(file).filter(|new| replace(view, new).is_ok())
            {
                *file = Arc::new(new);
            }
        }
        self.show_sockets(view);
        Ok(())
    }

    pub(super) fn show_sockets(&self, view: &Handles) {
        for (socket, folder, name) in self
            .sockets
            .iter()
            .filter_map(|socket| Some((socket, socket.parent()?, socket.file_name()?)))
        {
            let _ = view
                .skeleton
                .reach(folder, false)
                .and_then(|folder| match lstat(socket) {
                    Ok(file) if file.st_mode & libc::S_IFMT == libc::S_IFSOCK => mknodat(
                        &folder,
                        name,
                        SFlag::S_IFSOCK,
                        Mode::from_bits_truncate(file.st_mode),
                        0,
                    ),
                    _ => unlinkat(&folder, name, UnlinkatFlags::NoRemoveDir),
                });
        }
    }
}

fn inode(real: &Path) -> Option<u64> {
    lstat(real).ok().map(|file| file.st_ino)
}

fn generation(base: impl AsFd, path: &Path) -> Option<Generation> {
    let flags = AtFlags::EMPTY_PATH | AtFlags::SYMLINK_NOFOLLOW;
    let file = statx(base, path, flags, StatxFlags::INO | StatxFlags::BTIME).ok()?;
    Some((file.stx_ino, file.stx_btime.tv_sec, file.stx_btime.tv_nsec))
}

/// What is at `path` in the view. The instance can close a folder of the user's to us, but not to a
/// process with the capabilities of the view.
fn find(view: &Handles, path: &Path) -> nix::Result<OwnedFd> {
    match view.open(path, OFlag::O_NOFOLLOW, ResolveFlag::RESOLVE_NO_SYMLINKS) {
        Err(Errno::EACCES) => {}
        found => return found,
    }
    let (script, slot) = view.run(|script| {
        script.push(Op::Join(view.mounts.as_raw_fd()));
        script.open(path, libc::O_PATH | libc::O_NOFOLLOW)
    })?;
    script.take(slot).ok_or(Errno::EBADF)
}

/// Covers what is at `path`, if that has no cover.
fn cover(view: &Handles, path: &Path, shows: Shows) -> nix::Result<()> {
    let file = match find(view, path) {
        Err(Errno::ENOENT | Errno::ENOTDIR | Errno::ELOOP | Errno::EACCES) => return Ok(()),
        file => statx(file?, "", AtFlags::EMPTY_PATH, StatxFlags::TYPE).map_err(from_rustix)?,
    };
    if file.stx_attributes.contains(StatxAttributes::MOUNT_ROOT) {
        return Ok(());
    }
    let kind = u32::from(file.stx_mode) & libc::S_IFMT;
    let write = |script: &mut Script| {
        let join = Op::Join(view.mounts.as_raw_fd());
        if shows == Shows::Readable && kind != libc::S_IFIFO {
            script.push(join);
            return script.bind(path, path, INERT);
        }
        let mut skeleton = Skeleton::default();
        skeleton.add("/cover", stage::hidden(kind));
        script.push(Op::UnshareMounts);
        script.stage(&skeleton, None);
        script.clone_mounts(Path::new(SKELETON).join("cover"), None, INERT);
        script.push(join);
        script.attach(path);
    };
    view.run(write).map(drop)
}

fn replace(view: &Handles, new: &PathFd) -> nix::Result<()> {
    let (folder, name) = new
        .real
        .parent()
        .zip(new.real.file_name())
        .ok_or(Errno::EINVAL)?;
    let write = |script: &mut Script| {
        script.push(Op::UnshareMounts);
        script.clone_mounts(&new.real, Some(new.identity()), INERT);
        script.push(Op::Join(view.mounts.as_raw_fd()));
        let op = Op::Replace {
            folder: script.text(folder),
            name: script.text(name),
        };
        script.push(op);
    };
    view.run(write).map(drop)
}
