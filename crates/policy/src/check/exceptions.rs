//! `except` and `read_only` on a grant: what they take away, and the ways in which they can fail to.

use std::path::PathBuf;

use difc_core::paths::is_in;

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
                found.extend(undone(facts, domain, grant, writes));
            }
        }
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

/// Another grant of the domain, as strong and from above, gives what this one leaves out.
fn undone(facts: &Facts, domain: &Domain, grant: &PathGrant, writes: bool) -> Option<Diagnostic> {
    let holes = facts.layout.subtree(grant).holes;
    let read = domain.read.iter().filter(|_| !writes);
    domain.write.iter().chain(read).find_map(|other| {
        let (root, others) = (facts.real(&other.path), facts.layout.subtree(other).holes);
        let hole = holes
            .iter()
            .find(|hole| *hole != root && hole.starts_with(root) && !is_in(&others, hole))?;
        let (name, hole) = (&domain.name.value, facts.layout.shorten(hole).display());
        let warning = Diagnostic::warning(format!("`{name}` can reach `{hole}` all the same"))
            .at(grant.path.span, "this grant leaves it out")
            .at(other.path.span, "but this one does not")
            .help("leave it out of both");
        Some(warning.urgent())
    })
}
