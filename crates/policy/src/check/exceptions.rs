//! `except` on a grant: what it takes away, and the ways in which it can fail to.

use difc_core::paths::is_in;

use super::Facts;

use crate::{Diagnostic, Diagnostics, Domain, PathGrant};

pub(super) fn check(facts: &Facts, found: &mut Diagnostics) {
    for domain in &facts.policy.domains {
        let grants = [(&domain.read, false), (&domain.write, true)];
        for (grants, writes) in grants {
            for grant in grants.iter().filter(|grant| !grant.except.is_empty()) {
                misplaced(facts, grant, found);
                found.extend(undone(facts, domain, grant, writes));
            }
        }
    }
}

fn misplaced(facts: &Facts, grant: &PathGrant, found: &mut Diagnostics) {
    let root = facts.real(&grant.path);
    for named in &grant.except {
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
