//! Files that an instance asks for, beneath a grant that is `on_request`.

use std::path::{Path, PathBuf};

use super::context::SecurityContext;
use super::refusal::{Outcome, denied};
use super::rules::Rules;
use crate::labels::{Direction, Labels, Mode, Peer};
use crate::spec::Opened;

/// Leave to open one file. [`hold_file`](super::Instances::hold_file) records that it was used.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct FilePermit {
    /// The real path of the grant that the file has to be opened beneath.
    pub grant: PathBuf,
    /// Whether it may be created if it is missing, which is to write to its folder.
    pub may_create: bool,
    pub(super) held: (usize, bool),
}

/// Whether an instance may open the file at a real path now.
///
/// # Errors
/// If no grant on request covers it, or the labels forbid it.
pub fn may_open(
    rules: &Rules,
    this: &SecurityContext,
    real: &Path,
    write: bool,
) -> Outcome<FilePermit> {
    let zones = &rules.flows.zones;
    let (grant, zone) = (grant_over(rules, this, real, write)?, zones.cell(real));
    may_use_zone(rules, this, (zone, write))?;
    Ok(FilePermit {
        grant: grant.to_owned(),
        may_create: write
            && real
                .parent()
                .is_some_and(|folder| zones.cell(folder) == zone),
        held: (zone, write),
    })
}

/// The labels of the file at a real path. Of the levels on the way to it, the highest is given.
///
/// # Errors
/// If no grant on request covers it.
pub fn file_labels(rules: &Rules, this: &SecurityContext, real: &Path) -> Outcome<Labels> {
    let flows = &rules.flows;
    grant_over(rules, this, real, false)?;
    let (object, order) = (
        &flows.zone_labels[flows.zones.cell(real)],
        &flows.parties.order,
    );
    let level = object
        .levels
        .iter()
        .reduce(|a, b| if order.le(a, b) { b } else { a });
    Ok(rules.labels(level, &object.categories, &object.tags))
}

fn grant_over<'a>(
    rules: &'a Rules,
    this: &SecurityContext,
    real: &Path,
    write: bool,
) -> Outcome<&'a Path> {
    // Its labels here are those of all tenants folded into one.
    if rules.flows.folders.holds(real) {
        return denied("a tenant's files are reached only by a grant, not on request");
    }
    let way = if write { Direction::Out } else { Direction::In };
    let mut granted = this
        .domain()
        .into_iter()
        .flat_map(|domain| rules.flows.domains[domain].files());
    let grant = granted
        .find(|files| files.opened == Opened::OnRequest && files.covers(real, way, &rules.flows));
    let grant = grant.map(|files| files.tree.root.as_path());
    let (name, key) = (
        rules.noun(this.domain()),
        if write { "write" } else { "read" },
    );
    grant.map_or_else(
        || denied(format!("no `{key}` grant of {name} has it `on_request`")),
        Ok,
    )
}

pub(super) fn may_use_zone(
    rules: &Rules,
    this: &SecurityContext,
    (zone, write): (usize, bool),
) -> Outcome {
    let (flows, peer) = (&rules.flows, Peer::Zone(zone));
    let mode = if write { Mode::Both } else { Mode::Read };
    // The top cell is all that has no label.
    let name = match flows.zones.parent(zone) {
        Some(_) => flows.noun(peer.into()),
        None => "the file".into(),
    };
    rules.may_access(this, mode, flows.party(peer), &name)
}
