//! What is wrong with a path that a policy names, in words.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use difc_policy::{Analysis, Diagnostic, NamedPath, PathRole, Region, Right};
use nix::errno::Errno;

use super::{Program, Resolution, walk};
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
        // Whoever checks a policy need not have its secrets.
        if named.role == PathRole::Secret {
            return None;
        }
        if errno != Errno::ENOENT {
            let message = format!("cannot open `{shown}`: {}", reason(errno));
            return Some(Diagnostic::error(message).at(named.span, ""));
        }
        let message = format!("`{shown}` does not exist");
        let problem = match named.role {
            PathRole::Socket | PathRole::Never => return None,
            PathRole::Output if real.parent().is_some_and(Path::is_dir) => return None,
            PathRole::Output => Diagnostic::error(format!("the folder of {message}")),
            PathRole::Label if creatable.iter().any(|grant| real.starts_with(grant)) => {
                let warning =
                    suggest_sibling(Diagnostic::warning(message).at(named.span, ""), real);
                return unexpanded(named)
                    .or(Some(warning.urgent()).filter(|warning| warning.help.is_some()));
            }
            // Also for a label, since a misspelt one would leave the real file without.
            _ => Diagnostic::error(message),
        };
        Some(explain_missing(
            problem.at(named.span, ""),
            named.path,
            real,
        ))
    }

    pub(super) fn unsuitable(&self, named: &NamedPath<'_>) -> Option<Diagnostic> {
        let (place, shown) = (self.places.get(named.path)?, named.path.display());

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
            PathRole::Output | PathRole::Region | PathRole::Secret | PathRole::Authority
                if place.is_folder() =>
            {
                Diagnostic::error(format!("`{shown}` is a folder, where a file is needed"))
            }
            PathRole::Output if is_own_stream(named.path) => {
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

/// A pinned program runs from memory, so the loader may take the system's library for its own.
pub(super) fn origin_of_pinned(program: &Program) -> Option<Diagnostic> {
    let folder = program.library_folders.iter().find(|folder| {
        let origin = program.resolved.first().and_then(|file| file.real.parent());
        origin.is_some_and(|origin| folder.starts_with(origin))
            && program.resolved[1..]
                .iter()
                .any(|file| file.real.parent() == Some(&walk(folder).real))
    })?;
    let warning = Diagnostic::warning("`$ORIGIN` does not find the libraries of a pinned program");
    Some(
        warning
            .help(format!("set `env.LD_LIBRARY_PATH = {folder:?}`"))
            .urgent(),
    )
}

pub(crate) fn is_own_stream(named: &Path) -> bool {
    let names = [
        "/dev/stdin",
        "/dev/stdout",
        "/dev/stderr",
        "/dev/fd",
        "/proc/self",
    ];
    names.iter().any(|name| named.starts_with(name))
}

/// What a shell would have made of a path, and difc does not.
fn shell_syntax(named: &Path) -> Option<&'static str> {
    let text = named.to_string_lossy();
    if text.starts_with('~')
        || text
            .split('$')
            .skip(1)
            .any(|rest| rest.starts_with(char::is_alphabetic))
    {
        Some("no shell expands a path: write `${HOME}`, `${PWD}` or a variable of `[vars]`")
    } else {
        text.contains(['*', '?'])
            .then_some("only an entry of `except` can be a pattern")
    }
}

/// A warning about a path that may be absent, and seems to be absent by mistake.
pub(super) fn unexpanded(named: &NamedPath<'_>) -> Option<Diagnostic> {
    let help = shell_syntax(named.path)
        .filter(|_| !matches!(named.role, PathRole::Except | PathRole::Never))?;
    let warning = Diagnostic::warning(format!(
        "`{}` is taken as it is written",
        named.path.display()
    ));
    Some(warning.at(named.span, "").help(help).urgent())
}

/// Adds the best help that there is for a path that leads to nothing.
pub(crate) fn explain_missing(problem: Diagnostic, named: &Path, real: &Path) -> Diagnostic {
    match shell_syntax(named) {
        Some(help) => problem.help(help),
        None => suggest_sibling(
            problem.help(format!("there is nothing at `{}`", real.display())),
            real,
        ),
    }
}

fn suggest_sibling(problem: Diagnostic, missing: &Path) -> Diagnostic {
    let missing = missing
        .ancestors()
        .take_while(|above| !above.exists())
        .last()
        .unwrap_or(missing);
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
