//! The files that a claim takes for fixed, and the domains outside its trust that can replace them.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use difc_policy::{Analysis, Claim, Domain, Exec, Resolved};

use super::inputs::doubt;
use super::links::Links;
use super::shorten;
use crate::resolve::{Program, Resolution, path_of, walk};

/// A file, a link or a folder that decides what a claim comes to.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Code {
    pub path: PathBuf,
    role: Role,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    Policy,
    /// The program that enforces the policy.
    Launcher,
    /// A symbolic link on the way to a path of the claim.
    Link,
    /// This domain may run it, or look in it for what to run.
    RunBy(String),
}

fn steps(resolved: &Resolved) -> impl Iterator<Item = &PathBuf> {
    resolved.links.iter().chain([&resolved.real])
}

/// All that has to stay as it is for `claim` to hold in this run and the next.
pub(super) fn trusted_by(
    claim: &Claim,
    analysis: &Analysis,
    resolution: &Resolution,
) -> BTreeSet<Code> {
    let mut all = BTreeSet::new();
    let mut add = |path: &PathBuf, role: Role| {
        _ = all.insert(Code {
            path: path.clone(),
            role,
        })
    };
    resolution
        .policy_file
        .iter()
        .flat_map(steps)
        .for_each(|path| add(path, Role::Policy));
    std::env::current_exe()
        .iter()
        .for_each(|path| add(path, Role::Launcher));
    let ends = claim
        .never
        .from
        .iter()
        .chain(&claim.never.to)
        .filter_map(|end| end.path());
    for resolved in ends.filter_map(|path| analysis.layout().paths.get(path)) {
        resolved.links.iter().for_each(|link| add(link, Role::Link));
    }
    for view in claim
        .trusted_domains()
        .filter_map(|name| analysis.domain(name))
    {
        if let Some(program) = resolution.programs.get(view.name()) {
            let files = files_of(view.stated(), program, analysis, resolution);
            files
                .iter()
                .flat_map(steps)
                .for_each(|path| add(path, Role::RunBy(view.name().into())));
        }
    }
    all
}

/// A domain's program, the places where difc or the loader would find others first, and the files
/// that its arguments name by way of a link.
fn files_of(
    domain: &Domain,
    program: &Program,
    analysis: &Analysis,
    resolution: &Resolution,
) -> Vec<Resolved> {
    let (is_pinned, cwd) = (domain.is_measured(), resolution.cwd(domain));
    let words = match &*domain.exec {
        Exec::Command(words) => words.as_slice(),
        _ => &[],
    };
    let mut searched = program.library_folders.clone();
    if let Some(name) = words
        .first()
        .map(|word| Path::new(&word.value))
        .filter(|_| !is_pinned)
    {
        if let Some((folder, rest)) = domain.split_at_param(name) {
            searched.push(analysis.layout().real(folder).unwrap_or(folder).join(rest));
        } else if name.iter().count() == 1 {
            let candidates = Vec::from_iter(
                std::env::split_paths(&path_of(domain)).map(|folder| folder.join(name)),
            );
            searched.extend(
                candidates
                    .into_iter()
                    .take_while(|path| cwd.join(path) != program.path),
            );
        }
    }
    let is_readable = |file: &Resolved| {
        let accesses = analysis.file_accesses(Some(&file.real));
        accesses
            .iter()
            .any(|access| access.reads && access.domain == domain.name.value)
    };
    let named = words.iter().skip(1).flat_map(|argument| {
        let parts = argument
            .to_str()
            .into_iter()
            .flat_map(super::inputs::words)
            .map(Path::new);
        parts
            .chain([argument.as_ref()])
            .map(|word| walk(&cwd.join(word)))
    });
    let has_other_name = |file: &Resolved| {
        !file.links.is_empty()
            || file
                .real
                .metadata()
                .is_ok_and(|file| file.is_file() && file.nlink() > 1)
    };
    let named = named.filter(|file| has_other_name(file) && is_readable(file));
    let own = program.resolved.iter().skip(is_pinned.into()).cloned();
    own.chain(named)
        .chain(searched.iter().map(|path| walk(&cwd.join(path))))
        .collect()
}

/// Adds an assumption for each domain that can change `code`, and that the claim does not trust.
pub(super) fn check(
    claim: &mut Claim,
    code: &BTreeSet<Code>,
    analysis: &Analysis,
    links: &Links<'_>,
) {
    let mut reported = BTreeSet::new();
    for Code { path, role } in code {
        let names = std::iter::once(path).chain(links.names_of(path));
        for access in names.flat_map(|name| analysis.file_accesses(Some(name))) {
            let is_trusted = claim.trusted_domains().any(|name| name == access.domain);
            if !access.writes || is_trusted || !reported.insert((access.domain, role)) {
                continue;
            }
            let path = shorten(analysis, path);
            let (deed, help) = match role {
                Role::Policy => (
                    "rewrite this policy".into(),
                    "move the policy out of that grant",
                ),
                Role::Launcher => (
                    format!("replace `{path}`, which enforces this policy"),
                    "move it out of that grant",
                ),
                Role::Link => (
                    format!("re-point `{path}`, on the way to a path of the claim"),
                    "name where it leads",
                ),
                Role::RunBy(trusted) => (
                    format!(
                        "put code of its own at `{path}`, which the trusted `{trusted}` may run"
                    ),
                    "keep trusted code, and the folders where it is looked for, out of others' write grants",
                ),
            };
            doubt(claim, access.domain, &deed, access.span, help);
        }
    }
}
