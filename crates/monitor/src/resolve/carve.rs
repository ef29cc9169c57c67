//! A folder less some of what is in it. Landlock cannot subtract, so that is a rule for each
//! sibling of what is left out, and for each sibling of the folders on the way there.

use std::ffi::OsStr;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;

use super::{Place, own_link};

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
        let holes = Vec::from_iter(self.holes.iter().map(PathBuf::as_path));
        carve(self, &holes, &self.shunned(), visit).map(drop)
    }

    /// What is at the holes now. A hard link to any of it would open the hole.
    pub(super) fn shunned(&self) -> Vec<(u64, u64)> {
        let identity = |hole: &PathBuf| {
            let file = own_link(self.as_fd()).join(hole).symlink_metadata().ok()?;
            Some((file.dev(), file.ino()))
        };
        self.holes.iter().filter_map(identity).collect()
    }
}

/// Says whether the folder may be listed. That right reaches all beneath it, so it is withheld
/// where a folder is left out.
fn carve(
    folder: &Place,
    holes: &[&Path],
    shunned: &[(u64, u64)],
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

fn beneath<'a>(holes: &[&'a Path], name: &OsStr) -> Vec<&'a Path> {
    let inside = holes.iter().filter_map(|hole| hole.strip_prefix(name).ok());
    inside.collect()
}
