//! Folders that are mounted in two places, as the volumes of a container often are.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use difc_policy::{Alias, Analysis, Diagnostic};

use difc_sandbox::kernel::DISCONNECTED_FOLDERS;
use difc_sandbox::procfs::{self, Mount};
use difc_sandbox::sys::landlock;

/// Refuses a policy that could disconnect a folder from a bind mount, on a kernel where that is unsafe.
pub(crate) fn guard_mounts(analysis: &Analysis) -> Result<(), Diagnostic> {
    let writes = Vec::from_iter(
        analysis
            .policy()
            .domains
            .iter()
            .flat_map(|domain| &domain.write),
    );
    if writes.is_empty() || landlock::has_mended(DISCONNECTED_FOLDERS) {
        return Ok(());
    }
    let points = Vec::from_iter(procfs::mounts().into_iter().map(|mount| mount.point));
    for alias in aliases(analysis) {
        let Alias::Same(point, source) = alias else {
            continue;
        };
        let is_above = |real: &Path| {
            source
                .parent()
                .is_some_and(|folder| folder.starts_with(real))
        };
        let grant = writes
            .iter()
            .find(|grant| analysis.layout().real(&grant.path).is_some_and(is_above));
        if let Some(grant) = grant
            .filter(|_| points.contains(&point) && !points.contains(&source) && source.is_dir())
        {
            let message = format!(
                "`{}` is also mounted at `{}`",
                source.display(),
                point.display()
            );
            return Err(Diagnostic::error(message)
                .at(
                    grant.path.span,
                    "and this grant could move folders out of it",
                )
                .help(
                    "that can widen a domain's rights until the kernel mends Landlock's erratum 3",
                ));
        }
    }
    Ok(())
}

/// Each path that the policy tells apart from its folder, with every other name that mounts give it.
pub(super) fn aliases(analysis: &Analysis) -> Vec<Alias> {
    let mounts = procfs::mounts();
    let mut by_device = HashMap::<&str, Vec<&Mount>>::new();
    for mount in &mounts {
        by_device.entry(&mount.device).or_default().push(mount);
    }
    by_device.retain(|_, same| same.len() > 1);
    let identity = |path: &Path| {
        path.metadata()
            .ok()
            .map(|metadata| (metadata.dev(), metadata.ino()))
    };
    let points = by_device
        .values()
        .flatten()
        .map(|mount| mount.point.as_path());
    let mut aliases = Vec::new();
    for path in analysis.boundaries().chain(points) {
        // A later mount covers an earlier one at the same point.
        let above = mounts.iter().filter(|mount| path.starts_with(&mount.point));
        let Some(own) = above.max_by_key(|mount| mount.point.as_os_str().len()) else {
            continue;
        };
        let inside = own.root.join(path.strip_prefix(&own.point).unwrap_or(path));
        for other in by_device.get(own.device.as_str()).into_iter().flatten() {
            let Ok(rest) = inside.strip_prefix(&other.root) else {
                continue;
            };
            let alias = other
                .point
                .join(rest)
                .components()
                .collect::<std::path::PathBuf>();
            if alias != path && identity(&alias) == identity(path) {
                aliases.push(Alias::Same(path.into(), alias));
            }
        }
    }
    aliases
}
