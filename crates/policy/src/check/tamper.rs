//! Ways in which a domain could change what the next run's policy means.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use difc_core::paths::is_in;
use difc_core::spec::Resource;

use super::Facts;
use crate::{Address, Diagnostic, Diagnostics, Domain, PathRole, Resolved, Span, Via};

/// A `write` grant: its domain and its place.
type Writer<'a> = (&'a str, Span);

/// The `write` grants on each real path, with what each leaves out.
struct Writers<'a>(HashMap<&'a Path, Vec<(Writer<'a>, Vec<PathBuf>)>>);

impl<'a> Writers<'a> {
    fn new(facts: &'a Facts) -> Self {
        let mut writers = HashMap::<_, Vec<_>>::new();
        for domain in &facts.domains {
            for grant in &domain.grants {
                if let (Resource::Files(files), Via::Write) = (&grant.resource, grant.via) {
                    let same = writers.entry(files.tree.root.as_path()).or_default();
                    same.push(((domain.name.as_str(), grant.origin), files.sure_holes()));
                }
            }
        }
        Self(writers)
    }

    /// For each path at or above `path`, the first grant there that covers it.
    fn covering<'b>(&'b self, path: &'b Path) -> impl Iterator<Item = (&'b Path, Writer<'a>)> {
        path.ancestors().filter_map(move |above| {
            let mut grants = self.0.get(above)?.iter();
            Some((above, grants.find(|(_, holes)| !is_in(holes, path))?.0))
        })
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
            let mut grants = self.covering(link);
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

/// A grant on a socket is by its path, so it opens whatever socket can be moved there.
fn replaceable_socket(facts: &Facts, domain: &Domain) -> Option<Diagnostic> {
    domain.connect.iter().find_map(|address| {
        let Address::Unix(path) = &address.value else {
            return None;
        };
        let grant =
            facts.domains[facts.names.domains.get(&domain.name)?].replacing(facts.real(path))?;
        let name = &domain.name.value;
        let warning =
            Diagnostic::warning(format!("`{name}` can reach any socket that it may move"))
                .at(address.span, "by moving it here")
                .at(grant.origin, "which this grant allows")
                .help("keep the socket outside its `write` grants");
        Some(warning)
    })
}

pub(super) fn check(facts: &Facts, found: &mut Diagnostics) {
    let writers = Writers::new(facts);
    if writers.0.is_empty() {
        return;
    }
    for named in facts.policy.paths() {
        // The monitor acts through these, and a label that is re-pointed leaves its data bare.
        let fatal = named.create
            || matches!(
                named.role,
                PathRole::Output | PathRole::Socket | PathRole::Label | PathRole::Tenants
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
        found.extend(replaceable_socket(facts, domain));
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
