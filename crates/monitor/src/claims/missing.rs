//! Claims about files that are not there, as a misspelt one is not.

use std::path::{Path, PathBuf};

use difc_policy::{Analysis, Claim, Diagnostic, NamedPath, PathRole, Span};

use crate::resolve::{Resolution, explain_missing, is_own_stream};

/// How many tenants are tried for a file that one of them should have.
const MOST_TENANTS: usize = 1_000;

pub(super) fn check(claim: &mut Claim, analysis: &Analysis, resolution: &Resolution) {
    let never = claim.never.clone();
    let problem = |named: &Path, span: Span| {
        let shown = analysis.layout().shorten(named).display();
        if is_own_stream(named) {
            let warning =
                Diagnostic::warning(format!("`{shown}` is another file in every process"));
            return Some(
                warning
                    .at(span, "")
                    .help("write `terminal` for difc's own streams"),
            );
        }
        let real = analysis
            .layout()
            .real(named)
            .map_or_else(|| resolution.real_path(named), Into::into);
        let warning = Diagnostic::warning(format!("`{shown}` does not exist")).at(span, "");
        (!exists(&real, analysis) && !is_made(&real, analysis))
            .then(|| explain_missing(warning, named, &real))
    };
    for end in never.from.iter().chain(&never.to) {
        if let Some(warning) = end.path().and_then(|path| problem(path, end.span)) {
            claim.add_gap(warning);
        }
    }
    for end in &never.from {
        let Some(real) = end.path().and_then(|path| analysis.layout().real(path)) else {
            continue;
        };
        let is_empty = || {
            real.read_dir()
                .is_ok_and(|mut entries| entries.next().is_none())
        };
        let is_granted = || {
            analysis
                .file_accesses(None)
                .iter()
                .any(|access| access.path.starts_with(real) || real.starts_with(access.path))
        };
        if resolution
            .policy_file
            .as_ref()
            .is_some_and(|file| file.real == real)
        {
            let warning = Diagnostic::warning("domains get the policy's own `env` and `exec`")
                .at(end.span, "whatever this claim says");
            claim.assume(
                "that the policy's `env` and `exec` hold no secret".into(),
                Some(warning),
            );
        } else if is_empty() && !is_granted() {
            let message = format!(
                "`{}` is empty, and in no grant",
                super::shorten(analysis, real)
            );
            let help = "paths are relative to the policy's folder, whatever a domain's `cwd`";
            claim.add_gap(Diagnostic::warning(message).at(end.span, "").help(help));
        }
    }
    for gate in &never.except_through {
        if let difc_policy::Node::File(path) = &gate.value {
            claim.warnings.extend(problem(path, gate.span));
        }
    }
    // A label in a write grant need not exist, so it can be misspelt too.
    for file in &analysis.policy().files {
        let labels = file.labels.secrecy.iter().chain(&file.labels.label);
        let mut selectors = labels.flat_map(|name| {
            [
                format!("tag:{}", name.value),
                format!("category:{}", name.value),
            ]
        });
        if selectors.any(|selector| never.from.iter().any(|end| end.to_string() == selector))
            && let Some(warning) = problem(&file.path, file.path.span)
        {
            claim.add_gap(warning);
        }
    }
}

/// With `*` for a tenant, whether some tenant has it. While there are no tenants, none lacks it.
fn exists(real: &Path, analysis: &Analysis) -> bool {
    let mut found = vec![PathBuf::new()];
    for name in real {
        if name == "*" && found.iter().all(|folder| analysis.holds_tenants(folder)) {
            let entries = found.iter().flat_map(std::fs::read_dir).flatten().flatten();
            found = entries
                .take(MOST_TENANTS)
                .map(|entry| entry.path())
                .collect();
            if found.is_empty() {
                return true;
            }
        } else {
            found.iter_mut().for_each(|path| path.push(name));
        }
    }
    found.iter().any(|path| path.symlink_metadata().is_ok())
}

/// Whether a run makes it, or something in it.
fn is_made(real: &Path, analysis: &Analysis) -> bool {
    let makes = |named: &NamedPath<'_>| {
        named.create || matches!(named.role, PathRole::Output | PathRole::Socket)
    };
    let made = analysis.policy().mentions().into_iter().filter(makes);
    made.filter_map(|named| analysis.layout().real(named.path))
        .any(|path| path.starts_with(real))
}
