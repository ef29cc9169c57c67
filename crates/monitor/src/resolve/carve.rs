//! A folder less some of what is in it. Landlock cannot subtract, so that is a rule for each
//! sibling of what is left out, and for each sibling of the folders on the way there.

use std::collections::{HashSet, VecDeque};
use std::ffi::OsStr;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use difc_policy::{Glob, Match};
use nix::errno::Errno;

use super::{Place, own_link, walk};

/// One piece of a grant.
#[derive(Debug)]
pub(crate) enum Piece<'a> {
    /// With all that is beneath it.
    Whole(&'a Place),
    /// A folder on the way to what is left out, whose names may be listed.
    Names(&'a Place),
}

type Visit<'a> = &'a mut dyn FnMut(Piece<'_>) -> nix::Result<()>;

impl Place {
    /// Visits the pieces that this comes to as the folder is now.
    pub(crate) fn pieces(&self, visit: Visit<'_>) -> nix::Result<()> {
        if self.holes.is_empty() {
            return visit(Piece::Whole(self));
        }
        let mut holes = Vec::from_iter(self.holes.iter().map(PathBuf::as_path));
        holes.sort_unstable();
        carve(self, &holes, &self.shunned(), visit).map(drop)
    }

    /// This with what its patterns match now as further holes, if it has patterns.
    pub(crate) fn matched(&self) -> Option<std::io::Result<Self>> {
        if self.globs.is_empty() {
            return None;
        }
        let mut holes = Vec::from_iter(self.holes.iter().map(|hole| self.real.join(hole)));
        for found in matches(&own_link(self.as_fd()), &self.globs).flatten() {
            // As for a named link, what it leads to is left out too.
            let way = walk(&self.real.join(found));
            holes.extend(
                way.links
                    .into_iter()
                    .chain([way.real])
                    .filter(|it| *it != self.real),
            );
        }
        Some(self.without(&holes, Vec::new()))
    }

    /// What is at the holes now. A hard link to any of it would open the hole.
    pub(super) fn shunned(&self) -> HashSet<(u64, u64)> {
        let identity = |hole: &PathBuf| {
            let file = own_link(self.as_fd()).join(hole).symlink_metadata().ok()?;
            Some((file.dev(), file.ino()))
        };
        self.holes.iter().filter_map(identity).collect()
    }
}

/// For each file beneath `root` that has to be looked at, its relative path if it matches. So does a
/// folder that could hold a match and cannot be listed.
pub(super) fn matches(root: &Path, globs: &[Glob]) -> impl Iterator<Item = Option<PathBuf>> {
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
            all.map(|it| entry(it?))
                .collect::<std::io::Result<Vec<_>>>()
        }) {
            Ok(entries) => pending.extend(entries),
            Err(_) if path.as_os_str().is_empty() => {}
            Err(_) => return Some(Some(path)),
        }
        Some(None)
    })
}

/// Says whether the folder may be listed. That right reaches all beneath it, so it is withheld
/// where a folder is left out.
fn carve(
    folder: &Place,
    holes: &[&Path],
    shunned: &HashSet<(u64, u64)>,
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
        if within.contains(&Path::new("")) || shunned.contains(&child.identity()) {
            listable &= !child.is_folder();
        } else if within.is_empty() || !child.is_folder() {
            visit(Piece::Whole(&child))?;
        } else {
            listable &= carve(&child, &within, shunned, visit)?;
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
