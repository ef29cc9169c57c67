//! What this machine does to a policy's claims. The flow graph goes by paths, and takes the policy
//! and the trusted programs for fixed. Here difc looks for what would make that untrue.

mod code;
mod inputs;
mod links;
mod missing;
mod mounts;
mod streams;

use std::path::{Path, PathBuf};

use difc_core::paths::is_in;
use difc_policy::{Alias, Analysis, Claim, Diagnostic, Node, Proof};
use serde_json::{Value, json};

use self::links::Links;
pub(crate) use self::links::OtherNames;
pub(crate) use self::mounts::guard_mounts;
pub(crate) use self::streams::add_streams;
use crate::resolve::Resolution;

/// Adds to each claim the gaps and the assumptions that the file system gives it.
pub(crate) fn examine(
    claims: &mut [Claim],
    analysis: &Analysis,
    resolution: &Resolution,
) -> OtherNames {
    let mut links = Links::new(&resolution.system);
    let mut open = Vec::new();
    for claim in claims {
        missing::check(claim, analysis, resolution);
        if let Some(proof) = analysis
            .proof(&claim.never)
            .ok()
            .filter(|_| !claim.is_broken)
        {
            let files = proof.files();
            links.look_in(&files);
            let code = code::trusted_by(claim, analysis, resolution);
            code.iter().for_each(|source| links.look_at(&source.path));
            open.push((claim, proof, files, code));
        }
    }
    if open.is_empty() {
        return OtherNames::default();
    }
    let programs = resolution
        .programs
        .values()
        .flat_map(|program| &program.resolved);
    programs.for_each(|file| links.look_at(&file.real));
    let all_files = Vec::from_iter(open.iter().flat_map(|(_, _, files, _)| files).cloned());
    let accesses = analysis.file_accesses(None);
    links.find_other_names(accesses.iter().map(|access| access.path));
    let mut same = links.hard();
    same.extend(mounts::aliases(analysis));
    for (claim, proof, files, code) in open {
        code::check(claim, &code, analysis, &links);
        inputs::check(claim, analysis, resolution, &proof);
        add_aliases(
            claim,
            &[&same[..], &links.symbolic(&files)].concat(),
            analysis,
            &proof,
        );
        if let Some(folder) = links.unchecked(&files) {
            let folder = shorten(analysis, folder);
            let assumption =
                format!("that no link leads out of `{folder}`: difc could not look at every file");
            // A folder that is only too large to look through is no mistake.
            let closed = links.unlisted.iter().find(|folder| is_in(&files, folder));
            let warning = closed.map(|folder| {
                let message = format!(
                    "difc cannot list `{}`, to look for links",
                    shorten(analysis, folder)
                );
                Diagnostic::warning(message)
                    .at(claim.never.declared.span, "which could undo this claim")
            });
            claim.assume(assumption, warning);
        }
    }
    links.into_other_names(&all_files)
}

fn add_aliases(claim: &mut Claim, aliases: &[Alias], analysis: &Analysis, proof: &Proof<'_>) {
    let name = |path: &PathBuf| format!("`{}`", shorten(analysis, path));
    let place = |node: &Node| match node {
        Node::File(path) => name(path),
        _ => "the network".into(),
    };
    for alias in proof.undone_by(aliases) {
        let (fact, help) = match alias {
            Alias::Same(one, other) => (
                format!("{} is the same file as {}", name(one), name(other)),
                "replace the hard link or the bind mount by a copy, or remove it",
            ),
            Alias::Elsewhere(file) => (
                format!("{} has another hard link", name(file)),
                "what is written to it appears there too, so replace it by a copy",
            ),
            Alias::Symlink(link, target) => (
                format!("the symbolic link {} leads to {}", name(link), name(target)),
                "the kernel goes by where a link leads, so name that in the claim too",
            ),
            Alias::Input(node) => (
                format!("difc reads its input from {}", place(node)),
                "the policy knows that input only as `terminal`",
            ),
            Alias::Output(node) => (
                format!("difc's output goes to {}", place(node)),
                "the policy knows that output only as `terminal`",
            ),
            Alias::Server(_) => continue,
        };
        let warning =
            Diagnostic::warning(&fact).at(claim.never.declared.span, "which undoes this claim");
        claim.assume(
            format!("that it does no harm that {fact}"),
            Some(warning.help(help)),
        );
    }
}

fn shorten(analysis: &Analysis, real: &Path) -> String {
    analysis.layout().shorten(real).display().to_string()
}

/// As `check --json` and the audit log have them.
pub(crate) fn to_json(claims: &[Claim]) -> Value {
    let each = claims.iter().map(|claim| {
        let never = &claim.never;
        json!({
            "text": never.to_string(),
            "from": Vec::from_iter(never.from.iter().map(|end| end.to_string())),
            "to": Vec::from_iter(never.to.iter().map(|end| end.to_string())),
            "between": never.between.as_deref(),
            "except_through": Vec::from_iter(never.except_through.iter().map(|end| end.to_string())),
            "outcome": claim.outcome(),
            "gaps": claim.gaps,
            "assumptions": claim.assumptions,
            "basis": claim.basis,
        })
    });
    each.collect()
}

/// Warns of the links that a run has made. They copy nothing, but whoever serves or archives a
/// folder would follow them, and so would the next run.
pub(crate) fn links_made(
    before: &[Claim],
    analysis: &Analysis,
    resolution: &Resolution,
) -> Vec<Diagnostic> {
    if analysis
        .policy()
        .domains
        .iter()
        .all(|domain| domain.write.is_empty())
    {
        return Vec::new();
    }
    let mut after = before.to_vec();
    examine(&mut after, analysis, resolution);
    let assumed = after
        .iter()
        .zip(before)
        .filter(|(after, before)| after.assumptions != before.assumptions);
    let new = assumed.flat_map(|(after, before)| {
        after
            .warnings
            .iter()
            .filter(|warning| !before.warnings.contains(warning))
    });
    new.cloned().collect()
}
