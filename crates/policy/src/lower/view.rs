//! What a domain has in its private view.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use difc_core::paths::{Subtree, is_in};
use difc_core::spec::{Own, View};

use super::Lowering;
use crate::{Address, Domain, PathGrant};

/// The folders for temporary files that programs name. The first that is its own becomes TMPDIR.
const TEMPORARY: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];

impl Lowering<'_> {
    pub(super) fn view(self, domain: &Domain) -> Option<View> {
        let layout = Some(self.layout).filter(|layout| layout.has_view(domain))?;
        let sockets = domain
            .connect
            .iter()
            .chain(&domain.listen)
            .filter_map(|address| match &address.value {
                Address::Unix(path) => Some(path),
                _ => None,
            });
        let paths = path_grants(domain)
            .map(|grant| &*grant.path)
            .chain(domain.cwd.as_deref())
            .chain(sockets);
        let named = paths.filter_map(|path| {
            let folder = domain.split_at_param(path).map(|(folder, _)| folder);
            layout.paths.get(folder.unwrap_or(path))
        });
        let program = layout
            .programs
            .get(domain.name.as_str())
            .into_iter()
            .flatten();
        let links = named
            .chain(program)
            .chain(&layout.home)
            .flat_map(|way| &way.links);
        let system = layout.system_links.iter().filter(|_| domain.has_system());
        let links = BTreeSet::from_iter(links.chain(system).cloned());
        Some(View {
            links: Vec::from_iter(links),
        })
    }

    /// The copies of a checkpoint share one view, so they get nothing in which one could leave data
    /// for the next. Nor does a `compute` domain, which could not use it.
    pub(super) fn own(self, domain: &Domain) -> Vec<Own> {
        if !(self.layout.has_view(domain) && domain.has_scratch()) {
            return Vec::new();
        }
        if *domain.checkpoint {
            return vec![Own::Proc];
        }
        let trees = Vec::from_iter(
            path_grants(domain)
                .map(|grant| self.layout.subtree_without(grant, grant.except.iter())),
        );
        // A grant on / gives neither /dev nor /proc.
        let is_granted = |path: &Path| {
            trees.iter().any(|tree: &Subtree| {
                tree.covers(path) && (tree.root.parent().is_some() || !path.starts_with("/dev"))
            })
        };
        let home = self
            .layout
            .home
            .iter()
            .map(|home| home.real.clone())
            .filter(|home| {
                let system = &self.layout.system;
                !is_in(&["/dev", "/proc", "/sys"].map(PathBuf::from), home)
                    && !system
                        .iter()
                        .any(|root| root.starts_with(home) || home.starts_with(root))
                    && home.parent().is_some()
                    && !TEMPORARY.map(Path::new).contains(&home.as_path())
            });
        let folders = TEMPORARY.map(PathBuf::from).into_iter().chain(home);
        let has_real_terminals = is_granted("/dev/pts".as_ref())
            || trees.iter().any(|tree| tree.root.starts_with("/dev/pts"));
        let folders = folders
            .filter(|folder| !is_granted(folder))
            .map(Own::Folder);
        let terminals = (!has_real_terminals).then_some(Own::Terminals);
        Vec::from_iter(
            folders
                .chain([Own::Proc, Own::Ipc, Own::Loopback])
                .chain(terminals),
        )
    }

    /// The folder of its own that a domain has in place of a scratch folder.
    pub(super) fn own_temporary(self, domain: &Domain) -> Option<&'static str> {
        let own = self.own(domain);
        TEMPORARY
            .into_iter()
            .find(|folder| own.contains(&Own::Folder(folder.into())))
    }
}

/// Those that a view shows.
fn path_grants(domain: &Domain) -> impl Iterator<Item = &PathGrant> {
    domain
        .read
        .iter()
        .chain(&domain.write)
        .filter(|grant| !grant.on_request && grant.passed_to.is_empty())
}
