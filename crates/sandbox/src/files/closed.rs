//! A grant of one instance's own, for which the monitor holds no descriptor between two routed calls.

use std::path::PathBuf;
use std::sync::Arc;

use difc_core::paths::Subtree;

use super::path_fd::PathFd;
use super::tree::FileTree;

/// The instance's Landlock rule keeps the inode, so its number cannot go to another file.
#[derive(Debug)]
pub(crate) struct ClosedTree {
    real: PathBuf,
    identity: (u64, u64),
}

impl ClosedTree {
    /// For a tree with no holes.
    pub(crate) fn new(root: &PathFd) -> Self {
        Self {
            real: root.real.clone(),
            identity: root.identity(),
        }
    }

    /// `None` once it has been moved.
    pub(crate) fn open(&self) -> Option<FileTree> {
        let root = PathFd::open(&self.real)
            .ok()
            .filter(|root| root.identity() == self.identity)?;
        Some(FileTree::new(&Arc::new(root), &Subtree::default()))
    }
}
