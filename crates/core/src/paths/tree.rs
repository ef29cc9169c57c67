//! Real paths, arranged by which lies beneath which.

use std::ops::Range;
use std::path::{Path, PathBuf};

/// The root and some absolute paths. Each stands for its *cell*: the files at or beneath it that
/// are beneath no deeper path of the tree. Every file is in exactly one cell.
#[derive(Debug, Clone)]
pub struct PathTree {
    /// Sorted by component, so that what lies beneath a path follows it without a gap.
    paths: Vec<PathBuf>,
}

impl PathTree {
    pub fn new<'a>(paths: impl IntoIterator<Item = &'a Path>) -> Self {
        let mut paths: Vec<&Path> = paths.into_iter().chain([Path::new("/")]).collect();
        paths.sort_unstable();
        paths.dedup();
        Self {
            paths: paths.into_iter().map(Path::to_owned).collect(),
        }
    }

    #[expect(clippy::len_without_is_empty, reason = "it always has the root")]
    pub fn len(&self) -> usize {
        self.paths.len()
    }

    pub fn path(&self, cell: usize) -> &Path {
        &self.paths[cell]
    }

    /// The cell that `path` is in.
    pub fn cell(&self, path: &Path) -> usize {
        let find = |path: &Path| {
            self.paths
                .binary_search_by(|each| each.as_path().cmp(path))
                .ok()
        };
        path.ancestors().find_map(find).unwrap_or(0)
    }

    /// The cell directly above, which always comes earlier.
    pub fn parent(&self, cell: usize) -> Option<usize> {
        self.path(cell).parent().map(|folder| self.cell(folder))
    }

    /// The cells that hold a file at or beneath `path`.
    pub fn cells(&self, path: &Path) -> impl Iterator<Item = usize> + use<> {
        std::iter::once(self.cell(path)).chain(self.beneath(path))
    }

    fn beneath(&self, path: &Path) -> Range<usize> {
        let start = self.paths.partition_point(|each| each.as_path() <= path);
        start..start + self.paths[start..].partition_point(|each| each.starts_with(path))
    }
}
