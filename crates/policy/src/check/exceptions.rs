//! `except` and `read_only` on a grant: what they take away, and the ways in which they can fail to.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use difc_core::paths::within;

use super::Facts;

use crate::{Diagnostic, Diagnostics, Domain, Glob, PathGrant, Spanned};

pub(super) fn check(facts: &Facts, found: &mut Diagnostics) {
    for domain in &facts.policy.domains {
        let grants = [(&domain.read, false), (&domain.write, true)];
        for (grants, writes) in grants {
            for grant in grants
                .iter()
                .filter(|grant| grant.exceptions().next().is_some())
            {
                found.extend(needless(grant).filter(|_| !writes));
                if facts.layout.has_view(domain) && !grant.on_request && grant.passed_to.is_empty()
                {
                    found.extend(exposed(facts, domain, grant));
                }
                misplaced(facts, grant, found);
            }
        }
        found.extend(undone(facts, domain));
    }
}

fn needless(grant: &PathGrant) -> Option<Diagnostic> {
    let error = Diagnostic::error("`read_only` is for `write` grants");
    Some(error.at(
        grant.read_only.first()?.span,
        "all of a `read` grant is read-only",
    ))
}

/// The entries that a view cannot keep to, because a domain can create or replace what they name.
fn exposed(facts: &Facts, domain: &Domain, grant: &PathGrant) -> Vec<Diagnostic> {
    let warning = |(position, named): (usize, &Spanned<PathBuf>)| {
        let real =
            Some(facts.real(named)).filter(|real| real.starts_with(facts.real(&grant.path)))?;
        let is_absent = facts.absent.contains(real);
        let replacer = facts
            .replacers(real)
            .next()
            .filter(|_| !is_absent || Glob::new(named).is_none())?;
        let (name, shown) = (&replacer.name.value, facts.layout.shorten(real).display());
        let (verb, help) = match is_absent {
            true => (
                "create",
                "a view protects only names that exist when the instance starts, so make it first",
            ),
            false => (
                "replace",
                "a view loses its hold on a file that is replaced, so leave it out of that domain's grant too",
            ),
        };
        let warning = Diagnostic::warning(format!("`{name}` can {verb} `{shown}`"))
            .at(
                named.span,
                format!(
                    "so labels and claims count it as granted to `{}`",
                    domain.name.value
                ),
            )
            .help(help);
        // What is to be hidden and is not there holds no secret yet.
        Some(if is_absent && position < grant.except.len() {
            warning
        } else {
            warning.urgent()
        })
    };
    grant.exceptions().enumerate().filter_map(warning).collect()
}

fn misplaced(facts: &Facts, grant: &PathGrant, found: &mut Diagnostics) {
    let root = facts.real(&grant.path);
    for named in grant.exceptions() {
        // An absolute path may or may not lie in a grant that has a variable in it.
        let climbs = match named.strip_prefix(&*grant.path) {
            Ok(rest) => rest.iter().any(|part| part == ".."),
            Err(_) => named.is_relative(),
        };
        let problem = if root.starts_with(facts.real(named)) {
            "leaves nothing of its grant"
        } else if climbs {
            "does not lie beneath its grant"
        } else {
            continue;
        };
        let error = Diagnostic::error(format!("this exception {problem}"))
            .at(named.span, "")
            .at(grant.path.span, "the grant")
            .help("name a file or folder relative to the grant's `path`, without `..`");
        found.push(error);
    }
}

/// Another grant of the domain, as strong and from above, gives what one leaves out.
fn undone(facts: &Facts, domain: &Domain) -> Vec<Diagnostic> {
    let grants = Vec::from_iter(domain.write.iter().chain(&domain.read));
    let trees = Vec::from_iter(grants.iter().map(|grant| facts.layout.subtree(grant)));
    let leaves_out = Vec::from_iter(trees.iter().map(|tree| within(&tree.holes)));
    let mut by_root = HashMap::<&Path, Vec<usize>>::new();
    for (position, tree) in trees.iter().enumerate() {
        by_root.entry(&tree.root).or_default().push(position);
    }
    let warning = |this: usize| {
        let is_as_strong = |other: usize| other < domain.write.len() || this >= domain.write.len();
        let reached = trees[this].holes.iter().filter_map(|hole| {
            let above = hole
                .ancestors()
                .skip(1)
                .filter_map(|root| by_root.get(root));
            let others = above.flatten().copied();
            let first = others
                .filter(|&other| is_as_strong(other) && !leaves_out[other](hole))
                .min();
            Some((first?, hole))
        });
        let (other, hole) = reached.min_by_key(|(other, _)| *other)?;
        let (name, hole) = (&domain.name.value, facts.layout.shorten(hole).display());
        let warning = Diagnostic::warning(format!("`{name}` can reach `{hole}` all the same"))
            .at(grants[this].path.span, "this grant leaves it out")
            .at(grants[other].path.span, "but this one does not")
            .help("leave it out of both");
        Some(warning.urgent())
    };
    (0..grants.len()).filter_map(warning).collect()
}
