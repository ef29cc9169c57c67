//! Real paths: absolute, and free of symbolic links and of `..`.

mod glob;
mod params;
mod tenants;
mod tree;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

pub use glob::{Glob, Match};
pub use params::{ParamError, ParamPath, Params};
pub use tenants::{ANY, Folders};
pub use tree::PathTree;

/// A file, or a folder with all beneath it but what is left out.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Subtree {
    pub root: PathBuf,
    /// The real paths that are left out, with all beneath them.
    pub holes: Vec<PathBuf>,
    /// The patterns of what else is left out, relative to the root.
    pub globs: Vec<Glob>,
}

impl Subtree {
    pub fn whole(root: impl Into<PathBuf>) -> Self {
        Self {
            root: root.into(),
            ..Self::default()
        }
    }

    /// Whether the file at a real path is in it.
    pub fn covers(&self, path: &Path) -> bool {
        let is_matched = |rest: &Path| self.globs.iter().any(|glob| glob.test(rest) == Match::Yes);
        path.strip_prefix(&self.root)
            .is_ok_and(|rest| !is_in(&self.holes, path) && !is_matched(rest))
    }

    /// Whether `path` is a folder on the way to a hole. No name in such a folder can be changed.
    pub fn leads_to_hole(&self, path: &Path) -> bool {
        self.holes.iter().any(|hole| hole.starts_with(path))
    }
}

/// Whether `path` is at or beneath one of `roots`.
pub fn is_in(roots: &[PathBuf], path: &Path) -> bool {
    roots.iter().any(|root| path.starts_with(root))
}

/// [`is_in`] for asking about many paths, each in a time that does not grow with `roots`.
pub fn within(roots: &[PathBuf]) -> impl Fn(&Path) -> bool {
    let roots = HashSet::<&Path>::from_iter(roots.iter().map(AsRef::as_ref));
    move |path| !roots.is_empty() && path.ancestors().any(|above| roots.contains(above))
}

/// A real path as people know it: relative to `folder`, if it lies there.
pub fn shorten<'a>(real: &'a Path, folder: &Path) -> &'a Path {
    match real.strip_prefix(folder) {
        _ if folder.parent().is_none() => real,
        Ok(rest) if rest.as_os_str().is_empty() => Path::new("."),
        Ok(rest) => rest,
        Err(_) => real,
    }
}
