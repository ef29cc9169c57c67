//! A policy with its names and its paths resolved: all that decisions are made from.

use std::path::{Component, Path, PathBuf};

use super::links::{Peer, Target};
use super::names::Names;
use super::parties::{Object, Parties};
use super::rules::Party;
use super::tenants::{self, Folders};
use crate::tree::PathTree;
use crate::{Diagnostic, Diagnostics, Domain, Layout, Policy, Resolved};

#[derive(Debug, Clone)]
pub(crate) struct Facts {
    pub policy: Policy,
    pub layout: Layout,
    pub names: Names,
    pub parties: Parties,
    pub folders: Folders,
    /// The labelled paths. Every file of a cell has the same labels.
    pub zones: PathTree,
    /// By cell of `zones`, its labels together with those of the folders above.
    pub zone_labels: Vec<Object>,
    /// The cells of `zones` that the system set reaches.
    system_zones: Vec<usize>,
}

impl Facts {
    /// `None` if a name or a path cannot be resolved, with the errors in `found`.
    pub fn new(policy: Policy, mut layout: Layout, found: &mut Diagnostics) -> Option<Self> {
        let before = found.len();
        let names = Names::new(&policy, found);
        let parties = Parties::new(&policy, &names, found);
        tenants::validate(&policy, found);
        let folders = Folders::new(&policy, &mut layout, found);
        complete(&policy, &layout, found);
        let parties = parties.filter(|_| found.len() == before)?;

        let labelled = || {
            policy
                .files
                .iter()
                .filter_map(|file| layout.real(&file.path))
        };
        let zones = PathTree::new(labelled());
        let mut zone_labels = vec![Object::default(); zones.len()];
        for (path, own) in labelled().zip(&parties.files) {
            let zone = zones.cell(path);
            zone_labels[zone] = zone_labels[zone].union(own);
        }
        for zone in 0..zones.len() {
            if let Some(parent) = zones.parent(zone) {
                zone_labels[zone] = zone_labels[zone].union(&zone_labels[parent]);
            }
        }
        let mut system_zones: Vec<usize> = layout
            .system
            .iter()
            .flat_map(|path| zones.cells(path))
            .collect();
        system_zones.sort_unstable();
        system_zones.dedup();
        Some(Self {
            policy,
            layout,
            names,
            parties,
            folders,
            zones,
            zone_labels,
            system_zones,
        })
    }

    /// The real path behind one that the policy names. [`Facts::new`] made sure that there is one.
    pub fn real<'a>(&'a self, named: &'a Path) -> &'a Path {
        self.layout.real(named).unwrap_or(named)
    }

    /// The real path behind one that a question names, which the layout may not know.
    pub fn locate(&self, named: &Path) -> PathBuf {
        let guess = || {
            self.folders
                .fold(&Resolved::lexical(&self.layout.folder, named).real)
        };
        self.layout.real(named).map_or_else(guess, Path::to_owned)
    }

    pub fn program(&self, domain: &Domain) -> &[Resolved] {
        self.layout
            .programs
            .get(domain.name.as_str())
            .map_or(&[], Vec::as_slice)
    }

    pub fn domain_name(&self, domain: usize) -> &str {
        &self.policy.domains[domain].name
    }

    /// Every party that a link to `target` deals with.
    pub fn peers(&self, target: &Target) -> Vec<Peer> {
        match target {
            Target::Path(path) => self.zones.cells(path).map(Peer::Zone).collect(),
            Target::System => self.system_zones.iter().copied().map(Peer::Zone).collect(),
            Target::Net => vec![Peer::Net],
            Target::Site(site) => vec![Peer::Site(*site)],
            Target::Terminal => vec![Peer::Terminal],
            Target::Domain(domain) => vec![Peer::Domain(*domain)],
            Target::Processes | Target::Scratch => {
                (0..self.policy.domains.len()).map(Peer::Domain).collect()
            }
        }
    }

    pub fn party(&self, peer: Peer) -> Party<'_> {
        match peer {
            Peer::Domain(domain) => self.parties.domains[domain].at_launch(),
            Peer::Region(region) => Party::Object(&self.parties.regions[region]),
            Peer::Zone(zone) => Party::Object(&self.zone_labels[zone]),
            Peer::Net => Party::Object(&self.parties.net),
            Peer::Site(site) => {
                let own = self.parties.sites[site].own.as_ref();
                Party::Object(own.unwrap_or(&self.parties.net))
            }
            Peer::Terminal => Party::Object(&self.parties.terminal),
        }
    }
}

/// A gap in the layout would be a gap in the proof, so it is an error.
fn complete(policy: &Policy, layout: &Layout, found: &mut Diagnostics) {
    let is_real =
        |path: &Path| path.has_root() && path.components().all(|part| part != Component::ParentDir);
    for named in policy.paths() {
        if !layout.real(named.path).is_some_and(is_real) {
            let error = format!("the layout has no real path for `{}`", named.path.display());
            found.push(Diagnostic::error(error).at(named.span, ""));
        }
    }
    for domain in &policy.domains {
        let files = layout.programs.get(domain.name.as_str());
        if !files.is_some_and(|files| files.iter().all(|file| is_real(&file.real))) {
            let error = format!("the layout has no real program for `{}`", domain.name.value);
            found.push(Diagnostic::error(error).at(domain.exec.span, ""));
        }
    }
    let shared = layout
        .system
        .iter()
        .chain(&layout.scratch)
        .chain(&layout.policy_file);
    for path in shared.filter(|path| !is_real(path)) {
        found.push(Diagnostic::error(format!(
            "`{}` in the layout is not a real path",
            path.display()
        )));
    }
}
