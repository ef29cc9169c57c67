//! The private view: namespaces in which an instance sees only its grants, and has some things of its own.

use std::path::{Path, PathBuf};

use super::{Domain, Files, Opened, Own, Resource, Spec};
use crate::labels::{Direction, Mode};

/// That each instance of a domain has user, mount, PID, IPC and network namespaces.
#[derive(Debug, Clone, Default)]
pub struct View {
    /// The symbolic links by which the policy and the system set name its files. They grant nothing.
    pub links: Vec<PathBuf>,
}

impl Domain {
    pub fn own_folders(&self) -> impl Iterator<Item = &Path> {
        self.resources().filter_map(|resource| match resource {
            Resource::Own(Own::Folder(folder)) => Some(folder.as_path()),
            _ => None,
        })
    }
}

impl Spec {
    /// The domains that could put another file at the real path `path`.
    pub fn replacers<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = &'a Domain> {
        self.domains.iter().filter(move |domain| {
            // A view cannot protect a name that does not exist.
            let protects = |hole: &PathBuf| {
                path.starts_with(hole) && !(domain.view.is_some() && self.absent.contains(hole))
            };
            domain.files().any(|files| {
                files.is_written()
                    && path
                        .parent()
                        .is_some_and(|folder| folder.starts_with(&files.tree.root))
                    && !files.tree.sure_holes().iter().any(protects)
            })
        })
    }

    /// Marks the holes of views that a domain could undo: a mount is lost with the name that it is on.
    pub(crate) fn mark_exposed_holes(&mut self) {
        for domain in 0..self.domains.len() {
            for grant in 0..self.domains[domain].grants.len() {
                let stated = &self.domains[domain];
                let exposed = match &stated.grants[grant].resource {
                    Resource::Files(files)
                        if stated.view.is_some()
                            && files.opened != Opened::OnRequest
                            && files.passed_to.is_empty() =>
                    {
                        let holes = files.tree.holes.iter();
                        Vec::from_iter(
                            holes
                                .filter(|hole| self.replacers(hole).next().is_some())
                                .cloned(),
                        )
                    }
                    _ => continue,
                };
                if let Resource::Files(files) = &mut self.domains[domain].grants[grant].resource {
                    files.exposed = exposed;
                }
            }
        }
    }

    /// Whether no domain may make named pipes in its write grants.
    ///
    /// A read-only mount does not keep a pipe from being written, and Landlock cannot subtract. So
    /// where a view reads a folder inside one that it writes, it treats the pipes that it finds at its
    /// start, and no domain may add one.
    pub fn forbids_fifos(&self) -> bool {
        let mut views = self.domains.iter().filter(|domain| domain.view.is_some());
        views.any(|viewer| {
            let written = || {
                viewer
                    .files()
                    .filter(|files| files.is_written())
                    .map(|files| files.tree.root.as_path())
            };
            let is_at_risk = |read: &Path| {
                let mut above = viewer.own_folders().chain(written());
                above.any(|folder| read.starts_with(folder) || folder.starts_with(read))
            };
            let is_shared = |read: &Path| {
                let others = self
                    .domains
                    .iter()
                    .filter(|other| !std::ptr::eq(*other, viewer));
                let mut writes = others
                    .flat_map(Domain::files)
                    .filter(|files| files.is_written());
                writes.any(|files| files.tree.covers(read) || files.tree.root.starts_with(read))
            };
            let mut reads = viewer.files().filter(|files| files.mode == Mode::Read);
            reads.any(|files| is_at_risk(&files.tree.root) && is_shared(&files.tree.root))
        })
    }
}

impl Files {
    /// Whether Landlock lets the domain write it.
    pub fn is_written(&self) -> bool {
        self.mode.moves(Direction::Out)
            && self.opened != Opened::OnRequest
            && self.passed_to.is_empty()
    }

    /// The holes that a proof may count on.
    pub fn sure_holes(&self) -> Vec<PathBuf> {
        let holes = self.tree.sure_holes().iter();
        Vec::from_iter(holes.filter(|hole| !self.exposed.contains(hole)).cloned())
    }
}
