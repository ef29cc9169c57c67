//! What is wrong with a path that a policy names, in words.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use difc_policy::{Analysis, Diagnostic, NamedPath, PathRole, Region, Right};
use nix::errno::Errno;

use super::Resolution;
use crate::error::reason;

impl Resolution {
    /// The analysis goes by real paths, so a hard link or a bind mount would slip past a label.
    pub(super) fn aliases(&mut self, named: &[NamedPath<'_>]) {
        let mut first_names = HashMap::new();
        for named in named {
            let Some(place) = self.places.get(named.path) else {
                continue;
            };
            let (first, real) = *first_names
                .entry(place.identity())
                .or_insert((named, &place.real));
            if *real != place.real {
                let message = format!(
                    "`{}` and `{}` are the same file",
                    first.path.display(),
                    named.path.display()
                );
                let problem = Diagnostic::error(message)
                    .at(named.span, "")
                    .at(first.span, "its other name");
                self.found
                    .push(problem.help("use one name for it, so that its flows can be followed"));
            }
        }
    }

    /// The regions whose files have to be saved in place.
    pub(crate) fn tearable_regions(&self, analysis: &Analysis) -> Vec<Diagnostic> {
        let tearable = |region: &Region| {
            let (name, file) = (&region.name.value, region.file.as_ref()?);
            analysis
                .holders(name)
                .find(|(_, right)| *right == Right::ReadWrite)?;
            let why = crate::replace::obstacle(&self.places.get(&file.value)?.real)?;
            let message =
                format!("a kill while region `{name}` is saved would leave its file half written");
            let warning =
                Diagnostic::warning(message).at(file.span, format!("it cannot be replaced: {why}"));
            Some(
                warning
                    .help("give it a file of its own, in a folder that difc can write")
                    .urgent(),
            )
        };
        analysis
            .policy()
            .regions
            .iter()
            .filter_map(tearable)
            .collect()
    }

    pub(super) fn unopened(
        &self,
        named: &NamedPath<'_>,
        errno: Errno,
        creatable: &[PathBuf],
    ) -> Option<Diagnostic> {
        let (shown, real) = (named.path.display(), self.layout.real(named.path)?);
        if errno != Errno::ENOENT {
            let message = format!("cannot open `{shown}`: {}", reason(errno));
            return Some(Diagnostic::error(message).at(named.span, ""));
        }
        let message = format!("`{shown}` does not exist");
        let problem = match named.role {
            PathRole::Socket => return None,
            PathRole::Output if real.parent().is_some_and(Path::is_dir) => return None,
            PathRole::Output => Diagnostic::error(format!("the folder of {message}")),
            PathRole::Label | PathRole::Never
                if creatable.iter().any(|grant| real.starts_with(grant)) =>
            {
                return None;
            }
            PathRole::Never => Diagnostic::warning(message),
            // Also for a label, since a misspelt one would leave the real file without.
            _ => Diagnostic::error(message),
        };
        let help = format!("there is nothing at `{}`", real.display());
        Some(suggest_sibling(problem.at(named.span, "").help(help), real))
    }

    pub(super) fn unsuitable(&self, named: &NamedPath<'_>) -> Option<Diagnostic> {
        let (place, shown) = (self.places.get(named.path)?, named.path.display());
        let is_our_stream = [
            "/dev/stdin",
            "/dev/stdout",
            "/dev/stderr",
            "/dev/fd",
            "/proc/self",
        ]
        .iter()
        .any(|name| named.path.starts_with(name));
        let out_of_reach = |verb: &str| {
            Diagnostic::warning(format!(
                "no domain can {verb} `{shown}`, which belongs to another user"
            ))
            .help("root's domains have no capabilities; run difc as that user")
            .urgent()
        };
        let problem = match named.role {
            PathRole::Cwd | PathRole::Tenants if !place.is_folder() => {
                Diagnostic::error(format!("`{shown}` is not a folder"))
            }
            PathRole::Output | PathRole::Region if place.is_folder() => {
                Diagnostic::error(format!("`{shown}` is a folder, where a file is needed"))
            }
            PathRole::Output if is_our_stream => {
                Diagnostic::error(format!("`{shown}` is one of difc's own streams"))
                    .help("write `\"terminal\"` for those")
            }
            PathRole::Read if place.takes_privilege(4) => out_of_reach("read"),
            PathRole::Write if place.takes_privilege(6) => out_of_reach("write"),
            _ => return None,
        };
        Some(problem.at(named.span, ""))
    }
}

fn suggest_sibling(problem: Diagnostic, missing: &Path) -> Diagnostic {
    let (name, others) = siblings(missing).unwrap_or_default();
    problem.suggest(name, others.iter().map(String::as_str))
}

/// The last name of a path, and the names beside it.
pub(super) fn siblings(missing: &Path) -> Option<(&str, Vec<String>)> {
    /// A suggestion is not worth listing a huge folder for.
    const LISTED: usize = 1_000;
    let entries = std::fs::read_dir(missing.parent()?)
        .ok()?
        .flatten()
        .take(LISTED);
    let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
    Some((
        missing.file_name().and_then(OsStr::to_str)?,
        names.collect(),
    ))
}
