//! Ways in which a domain could change what the next run's policy means.

use std::collections::HashMap;
use std::path::Path;

use super::Facts;
use crate::{Diagnostic, Diagnostics, PathRole, Resolved, Span};

/// The first `write` grant on each real path: its domain and its place.
struct Writers<'a>(HashMap<&'a Path, (&'a str, Span)>);

impl<'a> Writers<'a> {
    fn new(facts: &'a Facts) -> Self {
        let mut writers = HashMap::new();
        for domain in &facts.policy.domains {
            for grant in &domain.write {
                writers
                    .entry(facts.real(&grant.path))
                    .or_insert((domain.name.as_str(), grant.path.span));
            }
        }
        Self(writers)
    }

    /// The grants at or above `path`.
    fn covering<'b>(&'b self, path: &'b Path) -> impl Iterator<Item = (&'b Path, (&'a str, Span))> {
        path.ancestors()
            .filter_map(|above| Some((above, *self.0.get(above)?)))
    }

    /// Reports a symbolic link on the way to a path, if it lies in a write grant and leads out.
    fn escape(
        &self,
        facts: &Facts,
        resolved: &Resolved,
        span: Span,
        fatal: bool,
    ) -> Option<Diagnostic> {
        let (link, (domain, grant)) = resolved.links.iter().find_map(|link| {
            let mut grants = self.covering(link.parent()?);
            Some((
                link,
                grants
                    .find(|(grant, _)| !resolved.real.starts_with(grant))?
                    .1,
            ))
        })?;
        let (link, real) = (
            facts.layout.shorten(link).display(),
            resolved.real.display(),
        );
        let message = format!("`{domain}` can re-point the symbolic link `{link}`");
        let diagnostic = if fatal {
            Diagnostic::error(message)
        } else {
            Diagnostic::warning(message)
        };
        Some(
            diagnostic
                .at(span, format!("this leads through the link to `{real}`"))
                .at(grant, "the link lies in this grant")
                .help("if that is the path you mean, name it directly"),
        )
    }
}

pub(super) fn check(facts: &Facts, found: &mut Diagnostics) {
    let writers = Writers::new(facts);
    if writers.0.is_empty() {
        return;
    }
    for named in facts.policy.paths() {
        // The monitor writes through the one, and a label that is re-pointed leaves its data bare.
        let fatal = matches!(
            named.role,
            PathRole::Output | PathRole::Socket | PathRole::Label
        );
        let resolved = facts.layout.paths.get(named.path);
        let escape =
            resolved.and_then(|resolved| writers.escape(facts, resolved, named.span, fatal));
        // The last run may have planted the link, to widen a grant of this one.
        found.extend(escape.map(Diagnostic::urgent));
    }
    for domain in &facts.policy.domains {
        let mut files = facts.program(domain).iter();
        found.extend(files.find_map(|file| writers.escape(facts, file, domain.exec.span, false)));
    }
    for (_, (domain, grant)) in facts
        .layout
        .policy_file
        .iter()
        .flat_map(|file| writers.covering(file))
    {
        let warning = Diagnostic::warning(format!("`{domain}` can rewrite this policy"))
            .at(grant, "this grant covers the policy file")
            .help("grant a folder beneath it, or move the policy, so that the next run is as confined");
        found.push(warning);
    }
}
