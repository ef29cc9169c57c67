//! The folders whose entries are named by tenants.

use std::collections::HashMap;

use std::path::{Path, PathBuf};

use difc_core::flows::Target;
use difc_core::paths::{ANY, Folders};

use crate::policy::params::{reference, split};
use crate::{Diagnostic, Diagnostics, Domain, Layout, Policy, Resolved, Span};

/// Finds them, and enters each path with a parameter in `layout`, with `*` for its parameters.
pub(crate) fn folders(policy: &Policy, layout: &mut Layout, found: &mut Diagnostics) -> Folders {
    let (parameters, mut folders) = (policy.parameters(), HashMap::new());
    if parameters.is_empty() {
        return Folders::default();
    }
    let is_param = |name: &str| parameters.contains(name);
    // Real paths that end in a name of the policy's choosing, or of the machine's.
    let mut fixed: Vec<(PathBuf, Span)> = Vec::new();
    for named in policy.mentions() {
        let (base, rest) = split(named.path, is_param).unwrap_or((named.path, Path::new("")));
        let Some(mut resolved) = layout.paths.get(base).cloned() else {
            continue;
        };
        fixed.extend(on_the_way(&resolved, named.span));
        for name in rest {
            if name.to_str().and_then(reference).is_some_and(is_param) {
                folders.entry(resolved.real.clone()).or_insert(named.span);
                resolved.real.push(ANY);
            } else {
                resolved.real.push(name);
                fixed.push((resolved.real.clone(), named.span));
            }
        }
        layout.paths.insert(named.path.into(), resolved);
    }
    for domain in &policy.domains {
        let files = layout.programs.get(domain.name.as_str()).into_iter();
        fixed.extend(
            files
                .flatten()
                .flat_map(|it| on_the_way(it, domain.exec.span)),
        );
    }
    let implied = layout.system.iter().chain(&layout.policy_file);
    fixed.extend(implied.map(|path| (path.clone(), Span::NONE)));
    refuse_strangers(folders.clone(), layout, &fixed, found);
    Folders(folders.into_keys().collect())
}

/// A tenant could take any name in such a folder, and with it whatever else has that name.
fn refuse_strangers(
    mut open: HashMap<PathBuf, Span>,
    layout: &Layout,
    fixed: &[(PathBuf, Span)],
    found: &mut Diagnostics,
) {
    let help = "give the tenants a folder that holds nothing else";
    open.retain(|folder, span| {
        let is_plain =
            Target::of_path(folder, layout.scratch.as_deref()) == [Target::Path(folder.clone())];
        if !is_plain {
            let error = format!("tenants cannot name what is in `{}`", folder.display());
            let why = "it holds devices, processes or scratch folders";
            found.push(Diagnostic::error(error).at(*span, why).help(help));
        }
        is_plain
    });
    for (path, span) in fixed {
        let taken = path.ancestors().find_map(|entry| {
            let is_named = entry.file_name()? != ANY;
            Some((entry, open.remove(entry.parent().filter(|_| is_named)?)?))
        });
        if let Some((entry, pattern)) = taken {
            let error = format!(
                "`{}` lies among the tenants",
                layout.shorten(entry).display()
            );
            let error = Diagnostic::error(error).at(pattern, "a tenant could take its name here");
            let error = match span.range() {
                Some(_) => error.at(*span, "and it is used here"),
                None => error,
            };
            found.push(error.help(help));
        }
    }
}

/// The narrowest path that `domain` could be granted in order to reach a folded one.
pub(crate) fn unfold(folders: &Folders, folded: &Path, domain: &Domain) -> PathBuf {
    let (mut params, mut path) = (domain.params.iter(), PathBuf::new());
    for above in Vec::from_iter(folded.ancestors()).into_iter().rev() {
        if !above.parent().is_some_and(|it| folders.0.contains(it)) {
            path.extend(above.iter().next_back());
        } else if let Some(param) = params.next() {
            path.push(format!("${{{}}}", param.value));
        } else {
            break;
        }
    }
    path
}

fn on_the_way(resolved: &Resolved, span: Span) -> impl Iterator<Item = (PathBuf, Span)> {
    let paths = resolved.links.iter().chain([&resolved.real]);
    paths.map(move |path| (path.clone(), span))
}
