//! A claim `between` tenants is only about what has a tenant's tag. This looks for what was meant to.

use std::path::Path;

use super::{Claim, Proof};
use crate::policy::params::tenant;
use crate::{Analysis, Diagnostic, Domain, Exec, Labels, Name, Span};

pub(super) fn check(analysis: &Analysis, proof: &Proof<'_>, between: &Name, claim: &mut Claim) {
    let (facts, query) = (&analysis.facts, &proof.query);
    let family = between.split(':').next().unwrap_or_default();
    if query.sources.is_empty() {
        let warning = Diagnostic::warning(format!(
            "nothing belongs to one tenant of `{}`",
            between.value
        ));
        return claim.add_gap(warning.at(between.span, "so this claim is about no data"));
    }
    if let Some(&vertex) = query.sources.iter().find(|it| query.is_trusted[**it]) {
        let node = proof
            .analysis
            .facts
            .node(proof.analysis.graph().places[vertex]);
        let warning = Diagnostic::warning(format!(
            "`except_through` covers `{node}`, which is a tenant's own"
        ))
        .at(claim.never.span(), "")
        .help("name only what serves all tenants, such as the host");
        claim.add_gap(warning);
    }

    let parameter = |labels: &'_ Labels, caps: &'_ [Name]| {
        let tags = labels.secrecy.iter().chain(&labels.integrity).chain(caps);
        let mut own = tags.filter_map(|tag| tenant(tag.trim_end_matches(['+', '-'])));
        own.find(|(of, _)| *of == family)
            .map(|(_, name)| format!("${{{name}}}"))
    };
    let owned = facts
        .policy
        .files
        .iter()
        .filter(|file| parameter(&file.labels, &[]).is_some());
    let owned = Vec::from_iter(owned.map(|file| &file.path));
    claim.basis.extend(
        owned
            .iter()
            .map(|it| format!("each tenant has file:{}", it.display())),
    );
    let is_owned = |real: &Path| {
        owned
            .iter()
            .map(|it| facts.real(it))
            .any(|it| real.starts_with(it) || it.starts_with(real))
    };
    let is_declared = |real: &Path| {
        facts
            .policy
            .files
            .iter()
            .any(|it| real == facts.real(&it.path))
    };

    for domain in &facts.policy.domains {
        let Some(id) = parameter(&domain.labels, &domain.caps) else {
            continue;
        };
        claim
            .basis
            .push(format!("each tenant has domain:{}", domain.name.value));
        let grants = domain
            .read
            .iter()
            .chain(&domain.write)
            .map(|grant| &grant.path);
        for named in grants.chain(&domain.cwd) {
            let (real, shown) = (facts.real(named), named.display());
            if is_owned(real) || is_declared(real) {
                continue;
            }
            let folder = if named.to_string_lossy().contains(&id) {
                shown.to_string()
            } else if domain.cwd.as_ref() != Some(named)
                && (owned.is_empty() || names_one_in(domain, named, &id))
            {
                format!("{shown}/{id}")
            } else {
                continue;
            };
            claim.add_gap(unlabelled(
                named,
                named.span,
                &folder,
                &format!("{family}:{id}"),
            ));
        }
    }
}

/// Whether the domain is told of a tenant's own file in the folder `granted`.
fn names_one_in(domain: &Domain, granted: &Path, id: &str) -> bool {
    let words = match &*domain.exec {
        Exec::Command(words) => words.as_slice(),
        Exec::HostBinary => &[],
    };
    let folder = format!("{}/", granted.file_name().unwrap_or_default().display());
    let mut texts = words
        .iter()
        .chain(domain.env.iter().map(|(_, value)| value));
    texts.any(|text| {
        let text = text.to_string_lossy();
        text.split(' ').any(|word| {
            word.split_once(&folder)
                .is_some_and(|(_, rest)| rest.contains(id))
        })
    })
}

fn unlabelled(named: &Path, span: Span, folder: &str, tag: &str) -> Diagnostic {
    Diagnostic::warning(format!(
        "nothing in `{}` belongs to a tenant",
        named.display()
    ))
    .at(span, "so `between` says nothing about these files")
    .note(format!(
        "if all tenants may share them, say so with an empty `[files.{named:?}]`"
    ))
    .help(format!(
        "add `[files.{folder:?}]` with `secrecy = [{tag:?}]`"
    ))
}
