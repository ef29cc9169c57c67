//! Which mounts make a view show exactly its grants.
//!
//! The root is a *skeleton*: a tmpfs with a folder or an empty file wherever something is mounted. What a grant
//! leaves out gets a *cover*, which is a part of the skeleton or a read-only mount of the file itself.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::files::{FileTree, PathFd};

/// What a mount shows. Of two grants on one path, the later kind counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Shows {
    /// The skeleton, read-only.
    Nothing,
    Readable,
    Writable,
    /// The skeleton, writable.
    Own,
}

#[derive(Debug)]
pub(super) struct Mount {
    pub path: PathBuf,
    pub shows: Shows,
    /// The granted file that it shows. Without one, it shows the skeleton or what is at its path already.
    pub source: Option<Arc<PathFd>>,
    /// The type bits of a mode.
    pub kind: u32,
    /// The position of the mount that it lies in.
    pub parent: Option<usize>,
    /// Whether it takes away from the real folder that it lies in.
    pub is_cover: bool,
    /// Whether it lies beneath a folder that Landlock lets the instance write.
    pub is_beneath_writable: bool,
    /// The folders in it that lead to a cover, and so must not be renamed.
    pub pins: BTreeSet<PathBuf>,
}

impl Mount {
    pub(super) fn is_real(&self) -> bool {
        matches!(self.shows, Shows::Readable | Shows::Writable)
    }

    /// Whether nothing but a rule of Landlock's could keep the instance from writing to it.
    pub(super) fn must_move(&self) -> bool {
        self.shows == Shows::Readable
            && self.is_beneath_writable
            && matches!(self.kind, libc::S_IFIFO | libc::S_IFCHR | libc::S_IFBLK)
    }
}

/// A path at which what the view shows may change.
#[derive(Debug, Default)]
struct Point {
    source: Option<Arc<PathFd>>,
    kind: u32,
    is_own: bool,
    /// The grants that begin here, each with the real paths of its holes.
    grants: Vec<(Shows, HashSet<PathBuf>)>,
}

#[derive(Debug, Default)]
pub(super) struct Layout(BTreeMap<PathBuf, Point>);

impl Layout {
    pub(super) fn add_grant(&mut self, tree: &FileTree, shows: Shows) {
        let root = &tree.root;
        // The view has a /proc of its own.
        if root.real.starts_with("/proc") {
            return;
        }
        let mut holes = Vec::from_iter(
            tree.present_holes()
                .into_iter()
                .map(|(path, file)| (path, file.mode() & libc::S_IFMT)),
        );
        holes.extend(
            root.real
                .parent()
                .is_none()
                .then(|| ("/dev".into(), libc::S_IFDIR)),
        );
        holes.retain(|(path, _)| !path.starts_with("/proc"));
        for (path, kind) in &holes {
            self.point(path, *kind);
        }
        let point = self.point(&root.real, root.kind());
        point.source = Some(Arc::clone(root));
        point
            .grants
            .push((shows, holes.into_iter().map(|(path, _)| path).collect()));
    }

    pub(super) fn add_own(&mut self, folder: &Path) {
        self.point(folder, libc::S_IFDIR).is_own = true;
    }

    fn point(&mut self, path: &Path, kind: u32) -> &mut Point {
        self.0.entry(path.into()).or_insert_with(|| Point {
            kind,
            ..Point::default()
        })
    }

    /// The strongest grant that covers `path`.
    fn granted(&self, path: &Path) -> Shows {
        let grants = path
            .ancestors()
            .filter_map(|above| self.0.get(above))
            .flat_map(|point| &point.grants);
        let covering =
            grants.filter(|(_, holes)| !path.ancestors().any(|above| holes.contains(above)));
        covering
            .map(|(shows, _)| *shows)
            .max()
            .unwrap_or(Shows::Nothing)
    }

    /// The mounts, each after those that it lies in. The first is the root.
    pub(super) fn mounts(mut self) -> Vec<Mount> {
        self.point(Path::new("/"), libc::S_IFDIR);
        let mounts = self.arrange();
        // A read-only mount does not keep a named pipe from being written.
        let at_risk = mounts.iter().filter(|mount| {
            mount.shows == Shows::Readable
                && mount.is_beneath_writable
                && mount.kind == libc::S_IFDIR
        });
        let folders = at_risk.filter_map(|mount| {
            mount
                .source
                .clone()
                .or_else(|| PathFd::at_real_path(&mount.path, false).ok().map(Arc::new))
        });
        let mut pipes = Vec::new();
        for folder in folders {
            let found = folder
                .descendants()
                .filter(|(_, entry)| entry.file_type().is_ok_and(|kind| kind.is_fifo()));
            pipes.extend(found.map(|(path, _)| path));
        }
        if pipes.is_empty() {
            return mounts;
        }
        pipes
            .iter()
            .for_each(|pipe| _ = self.point(pipe, libc::S_IFIFO));
        self.arrange()
    }

    fn arrange(&self) -> Vec<Mount> {
        let mut mounts = Vec::<Mount>::new();
        for (path, point) in &self.0 {
            let last = mounts.len().checked_sub(1);
            let parent = std::iter::successors(last, |index| mounts[*index].parent)
                .find(|index| path.starts_with(&mounts[*index].path));
            let above = parent.map(|index| &mounts[index]);
            let shows = if point.is_own {
                Shows::Own
            } else {
                self.granted(path)
            };
            let mount = Mount {
                path: path.clone(),
                shows,
                source: point
                    .source
                    .clone()
                    .filter(|_| matches!(shows, Shows::Readable | Shows::Writable)),
                kind: point.kind,
                parent,
                is_cover: above.is_some_and(|above| above.is_real() && shows < above.shows),
                is_beneath_writable: above.is_some_and(|above| {
                    above.is_beneath_writable || above.shows >= Shows::Writable
                }),
                pins: BTreeSet::new(),
            };
            let is_redundant =
                |above: &Mount| above.shows == shows || !above.is_real() && shows == Shows::Nothing;
            if above.is_some_and(is_redundant) && !mount.must_move() {
                continue;
            }
            let (mut inner, mut outer) = (
                path.clone(),
                parent.filter(|_| mount.is_cover || mount.is_real() && mount.must_move()),
            );
            while let Some(above) = outer.map(|index| &mut mounts[index]) {
                let between = inner
                    .ancestors()
                    .skip(1)
                    .take_while(|folder| *folder != above.path);
                if above.shows >= Shows::Writable {
                    above.pins.extend(between.map(Into::into));
                }
                (inner, outer) = (above.path.clone(), above.parent);
            }
            mounts.push(mount);
        }
        mounts
    }
}
