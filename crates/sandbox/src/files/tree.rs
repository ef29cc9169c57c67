//! A folder less some of what is in it. Landlock cannot subtract, so that is a rule for each
//! sibling of what is left out, and for each sibling of the folders on the way there.

use std::collections::{HashSet, VecDeque};
use std::ffi::OsStr;
use std::fs::Metadata;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use difc_core::paths::{Glob, Match, Subtree};
use nix::errno::Errno;
use nix::sys::stat;

use super::path_fd::current_path;
use super::{PathFd, own_link, walk};

/// A grant on files, bound to the file or folder that was checked.
#[derive(Clone, Debug)]
pub struct FileTree {
    pub root: Arc<PathFd>,
    /// What is left out, relative to the root.
    holes: Vec<PathBuf>,
    /// The patterns of what else is left out, until an instance has [matched](Self::match_globs) them.
    globs: Vec<Glob>,
}

/// One piece of a grant.
#[derive(Debug)]
pub enum Piece<'a> {
    /// With all that is beneath it.
    Whole(&'a PathFd),
    /// A folder on the way to what is left out, whose names may be listed.
    Names(&'a PathFd),
}

type Visit<'a> = &'a mut dyn FnMut(Piece<'_>) -> nix::Result<()>;

impl FileTree {
    pub fn new(root: &Arc<PathFd>, granted: &Subtree) -> Self {
        let holes = granted
            .holes
            .iter()
            .flat_map(|hole| hole.strip_prefix(&granted.root));
        Self {
            root: Arc::clone(root),
            holes: holes.map(Into::into).collect(),
            globs: granted.globs.clone(),
        }
    }

    pub(crate) fn may_hold_devices(&self) -> bool {
        let root = &self.root.real;
        self.root.kind() == libc::S_IFCHR
            || Path::new("/dev").starts_with(root)
            || root.starts_with("/dev") && !root.starts_with("/dev/shm")
    }

    /// The real paths of what is left out and exists now, with every other name that those files have in the tree.
    pub(crate) fn present_holes(&self) -> Vec<(PathBuf, Metadata)> {
        let mut found =
            Vec::from_iter(self.holes.iter().filter_map(|hole| self.root.look_up(hole)));
        let identity = |file: &Metadata| (file.dev(), file.ino());
        let linked = found
            .iter()
            .filter(|(_, file)| file.is_file() && file.nlink() > 1);
        let linked = HashSet::<_>::from_iter(linked.map(|(_, file)| identity(file)));
        if !linked.is_empty() {
            let files = self
                .root
                .descendants()
                .filter_map(|(path, entry)| Some((path, entry.metadata().ok()?)));
            found.extend(files.filter(|(_, file)| linked.contains(&identity(file))));
        }
        found
    }

    /// Visits the pieces that this comes to as the folder is now.
    pub(crate) fn pieces(&self, visit: Visit<'_>) -> nix::Result<()> {
        if self.holes.is_empty() {
            return visit(Piece::Whole(&self.root));
        }
        let mut holes = Vec::from_iter(self.holes.iter().map(PathBuf::as_path));
        holes.sort_unstable();
        carve(&self.root, &holes, &self.excluded_inodes(), visit).map(drop)
    }

    /// Whether the pieces of an instance that started now would have the real path `path`, which is in the
    /// grant. A folder on the way to what is left out may be there only to be listed.
    pub fn would_give(mut self, path: &Path, is_written: bool) -> bool {
        if !self.match_globs() {
            return false;
        }
        let mut gives = false;
        let _ = self.pieces(&mut |piece| {
            gives |= match piece {
                Piece::Whole(whole) => path.starts_with(&whole.real),
                Piece::Names(folder) => folder.real == path && !is_written,
            };
            Ok(())
        });
        gives
    }

    /// Makes holes of what its patterns match now. False if its root cannot be listed, and so could hide a match.
    #[must_use]
    pub(crate) fn match_globs(&mut self) -> bool {
        if self.globs.is_empty() {
            return true;
        }
        let (real, globs) = (&self.root.real, std::mem::take(&mut self.globs));
        for found in matches(&own_link(self.root.as_fd()), &globs).flatten() {
            if found.as_os_str().is_empty() {
                return false;
            }
            // As for a named link, what it leads to is left out too.
            let (target, links) = walk(&real.join(found));
            let within = links
                .iter()
                .chain([&target])
                .flat_map(|path| path.strip_prefix(real));
            self.holes.extend(
                within
                    .filter(|hole| hole.iter().next().is_some())
                    .map(Into::into),
            );
        }
        true
    }

    /// What is at the holes now. A hard link to any of it would open the hole.
    fn excluded_inodes(&self) -> HashSet<(u64, u64)> {
        let identity = |hole: &PathBuf| {
            let file = own_link(self.root.as_fd())
                .join(hole)
                .symlink_metadata()
                .ok()?;
            Some((file.dev(), file.ino()))
        };
        self.holes.iter().filter_map(identity).collect()
    }

    /// Whether `object` is an ordinary file or folder that is one of `trees`,
    /// or lies beneath one where that is now.
    pub(crate) fn any_holds<'a>(
        trees: impl Iterator<Item = &'a Self> + Clone,
        object: BorrowedFd<'_>,
    ) -> nix::Result<bool> {
        Self::any_has(trees, object, |path, hole| {
            path.starts_with(hole) || hole.starts_with(path)
        })
    }

    /// The same, and also for a folder on the way to what is left out, which cannot be changed.
    pub(crate) fn any_shows<'a>(
        trees: impl Iterator<Item = &'a Self> + Clone,
        object: BorrowedFd<'_>,
    ) -> nix::Result<bool> {
        Self::any_has(trees, object, |path, hole| path.starts_with(hole))
    }

    fn any_has<'a>(
        trees: impl Iterator<Item = &'a Self> + Clone,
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
        let is_beneath = |tree: &Self, root: &Path| {
            path.strip_prefix(root)
                .is_ok_and(|rest| !tree.holes.iter().any(|hole| is_lost_to(rest, hole)))
                && !tree.excluded_inodes().contains(&(file.st_dev, file.st_ino))
        };
        // A folder is nearly always where it was, and asking /proc costs more than looking there.
        let holds_in_place = |tree: &Self| {
            let place = &tree.root;
            if place.is_folder() {
                is_beneath(tree, &place.real) && place.is_in_place()
            } else {
                (file.st_dev, file.st_ino) == place.identity()
            }
        };
        // A removed folder's last name, with the kernel's " (deleted)", can be given to another.
        let holds_elsewhere = |tree: &Self| {
            let place = &tree.root;
            place.is_folder()
                && current_path(place.as_fd()).is_ok_and(|root| is_beneath(tree, &root))
                && stat::fstat(&**place).is_ok_and(|now| now.st_nlink > 0)
        };
        Ok(trees.clone().any(holds_in_place) || trees.into_iter().any(holds_elsewhere))
    }
}

/// For each file beneath `root` that has to be looked at, its relative path if it matches. So does a
/// folder that could hold a match and cannot be listed.
pub fn matches(root: &Path, globs: &[Glob]) -> impl Iterator<Item = Option<PathBuf>> {
    let mut pending = VecDeque::from([(PathBuf::new(), true)]);
    std::iter::from_fn(move || {
        let (path, is_folder) = pending.pop_front()?;
        let best = globs.iter().map(|glob| glob.test(&path)).max();
        if best != Some(Match::Beneath) || !is_folder {
            return Some((best == Some(Match::Yes)).then_some(path));
        }
        let entry = |entry: std::fs::DirEntry| {
            Ok((path.join(entry.file_name()), entry.file_type()?.is_dir()))
        };
        let entries = std::fs::read_dir(root.join(&path));
        match entries.and_then(|all| {
            all.map(|found| entry(found?))
                .collect::<std::io::Result<Vec<_>>>()
        }) {
            Ok(entries) => pending.extend(entries),
            Err(error) if error.kind() == std::io::ErrorKind::NotADirectory => {}
            Err(_) => return Some(Some(path)),
        }
        Some(None)
    })
}

/// Says whether the folder may be listed. That right reaches all beneath it, so it is withheld
/// where a folder is left out.
fn carve(
    folder: &PathFd,
    holes: &[&Path],
    excluded_inodes: &HashSet<(u64, u64)>,
    visit: Visit<'_>,
) -> nix::Result<bool> {
    let errno = |error: std::io::Error| Errno::try_from(error).unwrap_or(Errno::EIO);
    let mut listable = true;
    for entry in std::fs::read_dir(own_link(folder.as_fd())).map_err(errno)? {
        let name = entry.map_err(errno)?.file_name();
        let child = match folder.child(&name) {
            // A symlink grants nothing, here as inside any grant.
            Err(Errno::ELOOP | Errno::ENOENT) => continue,
            child => child?,
        };
        let within = beneath(holes, &name);
        if within.contains(&Path::new("")) || excluded_inodes.contains(&child.identity()) {
            listable &= !child.is_folder();
        } else if within.is_empty() || !child.is_folder() {
            visit(Piece::Whole(&child))?;
        } else {
            listable &= carve(&child, &within, excluded_inodes, visit)?;
        }
    }
    if listable {
        visit(Piece::Names(folder))?;
    }
    Ok(listable)
}

/// Those of the sorted `holes` that start with `name`, without it.
fn beneath<'a>(holes: &[&'a Path], name: &OsStr) -> Vec<&'a Path> {
    let rest = &holes[holes.partition_point(|hole| *hole < Path::new(name))..];
    rest.iter()
        .map_while(|hole| hole.strip_prefix(name).ok())
        .collect()
}
