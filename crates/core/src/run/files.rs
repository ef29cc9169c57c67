//! Files that an instance asks for, beneath a grant that is `on_request`.

use std::path::{Path, PathBuf};

use super::{Live, Outcome, Run, Standing, denied, prefixed};
use crate::labels::{Direction, Labels, Mode, Peer};
use crate::spec::Opened;

/// Leave to open one file. [`Run::hold_file`] records that it was used.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct FilePermit {
    /// The real path of the grant that the file has to be opened beneath.
    pub grant: PathBuf,
    /// Whether it may be created if it is missing, which is to write to its folder.
    pub may_create: bool,
    held: (usize, bool),
}

impl Run {
    /// Whether an instance may open the file at a real path now.
    ///
    /// # Errors
    /// If no grant on request covers it, or the labels forbid it.
    pub fn may_open(&self, id: u64, real: &Path, write: bool) -> Outcome<FilePermit> {
        let (this, zones) = (self.standing(id)?, &self.flows.zones);
        let (grant, zone) = (self.grant_over(this, real, write)?, zones.cell(real));
        self.may_use_zone(this, (zone, write))?;
        Ok(FilePermit {
            grant: grant.to_owned(),
            may_create: write && real.parent().is_some_and(|it| zones.cell(it) == zone),
            held: (zone, write),
        })
    }

    /// Records an open file. Nobody can tell when its last copy is closed, so it has a say in its
    /// holder's label until that ends.
    pub fn hold_file(&mut self, id: u64, permit: &FilePermit) {
        if let Some(live) = self.instances.get_mut(&id) {
            live.files.insert(permit.held);
        }
    }

    /// The labels of the file at a real path. Of the levels on the way to it, the highest is given.
    ///
    /// # Errors
    /// If no grant on request covers it.
    pub fn file_labels(&self, id: u64, real: &Path) -> Outcome<Labels> {
        let flows = &self.flows;
        self.grant_over(self.standing(id)?, real, false)?;
        let (object, order) = (
            &flows.zone_labels[flows.zones.cell(real)],
            &flows.parties.order,
        );
        let level = object
            .levels
            .iter()
            .reduce(|a, b| if order.le(a, b) { b } else { a });
        Ok(self.labels(level, &object.categories, &object.tags))
    }

    /// Whether a new instance of a domain could open a file by first changing its own label.
    pub fn could_open(mut self, domain: usize, real: &Path, write: bool) -> Outcome {
        self.enter(0, Some(domain));
        let (mut own, file) = (
            self.describe(self.standing(0)?).0,
            self.file_labels(0, real)?,
        );
        if write {
            (own.secrecy, own.integrity) = (file.secrecy, file.integrity);
        } else {
            own.secrecy.extend(file.secrecy);
            own.integrity.retain(|it| file.integrity.contains(it));
        }
        // Those of families stay as they are.
        own.secrecy.retain(|it| !it.contains(':'));
        own.integrity.retain(|it| !it.contains(':'));
        self.set_label(0, &own)?;
        self.may_open(0, real, write).map(drop)
    }

    fn grant_over(&self, this: &Standing, real: &Path, write: bool) -> Outcome<&Path> {
        // Its labels here are those of all tenants folded into one.
        if self.flows.folders.holds(real) {
            return denied("a tenant's files are reached only by a grant, not on request");
        }
        let way = if write { Direction::Out } else { Direction::In };
        let mut granted = this
            .domain()
            .into_iter()
            .flat_map(|domain| self.flows.domains[domain].files());
        let grant = granted.find(|files| {
            files.opened == Opened::OnRequest && files.covers(real, way, &self.flows)
        });
        let grant = grant.map(|files| files.tree.root.as_path());
        let (name, key) = (
            self.noun(this.domain()),
            if write { "write" } else { "read" },
        );
        grant.map_or_else(
            || denied(format!("no `{key}` grant of {name} has it `on_request`")),
            Ok,
        )
    }

    fn may_use_zone(&self, this: &Standing, (zone, write): (usize, bool)) -> Outcome {
        let (flows, peer) = (&self.flows, Peer::Zone(zone));
        let mode = if write { Mode::Both } else { Mode::Read };
        // The top cell is all that has no label.
        let name = match flows.zones.parent(zone) {
            Some(_) => flows.noun(peer.into()),
            None => "the file".into(),
        };
        self.may_access(this, mode, flows.party(peer), &name)
    }

    pub(super) fn files_stay_safe(&self, live: &Live, next: &Standing) -> Outcome {
        let mut files = live.files.iter();
        (files.try_for_each(|held| self.may_use_zone(next, *held)))
            .map_err(prefixed("a file that it has opened is in the way"))
    }
}
