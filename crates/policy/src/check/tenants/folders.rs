//! The folders whose entries are named by tenants.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::ANY;
use crate::check::links::{Target, targets};
use crate::policy::params::{reference, split};
use crate::{Diagnostic, Diagnostics, Domain, Layout, Policy, Resolved, Span};

/// By real path, each folder that a parameter follows, with a place where one does.
#[derive(Debug, Clone, Default)]
pub(crate) struct Folders(HashMap<PathBuf, Span>);

impl Folders {
    /// Also enters each path with a parameter in `layout`, with `*` for its parameters.
    pub fn new(policy: &Policy, layout: &mut Layout, found: &mut Diagnostics) -> Self {
        let (parameters, mut folders) = (policy.parameters(), Self::default());
        if parameters.is_empty() {
            return folders;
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
                    folders.0.entry(resolved.real.clone()).or_insert(named.span);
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
        folders.refuse_strangers(layout, &fixed, found);
        folders
    }

    /// A tenant could take any name in such a folder, and with it whatever else has that name.
    fn refuse_strangers(
        &self,
        layout: &Layout,
        fixed: &[(PathBuf, Span)],
        found: &mut Diagnostics,
    ) {
        let mut open = self.0.clone();
        let help = "give the tenants a folder that holds nothing else";
        open.retain(|folder, span| {
            let is_plain =
                targets(folder, layout.scratch.as_deref()) == [Target::Path(folder.clone())];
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
                let error =
                    Diagnostic::error(error).at(pattern, "a tenant could take its name here");
                let error = match span.range() {
                    Some(_) => error.at(*span, "and it is used here"),
                    None => error,
                };
                found.push(error.help(help));
            }
        }
    }

    /// Whether a real path is at or beneath a name that a tenant can take.
    pub fn holds(&self, real: &Path) -> bool {
        real.ancestors().skip(1).any(|it| self.0.contains_key(it))
    }

    /// A real path, with `*` for each tenant's name in it.
    pub fn fold(&self, real: &Path) -> PathBuf {
        self.rename(real, |_| ANY.into())
    }

    /// A real path, with another name for each tenant in it.
    pub fn rename(&self, real: &Path, rename: impl Fn(&OsStr) -> OsString) -> PathBuf {
        let names = self.names(real);
        names
            .map(|(name, is_tenant)| if is_tenant { rename(name) } else { name.into() })
            .collect()
    }

    /// The names of the tenants in a real path.
    pub fn tenants<'a>(&self, real: &'a Path) -> impl Iterator<Item = &'a OsStr> {
        self.names(real)
            .filter_map(|(name, is_tenant)| is_tenant.then_some(name))
    }

    /// A real path, up to the first tenant's name in it.
    pub fn above<'a>(&self, real: &'a Path) -> &'a Path {
        let folders = real.ancestors().filter(|it| self.0.contains_key(*it));
        folders.last().unwrap_or(real)
    }

    /// Each component of a real path, with whether it is a tenant's name.
    fn names<'a>(&self, real: &'a Path) -> impl Iterator<Item = (&'a OsStr, bool)> {
        real.iter().scan(PathBuf::new(), |folded, name| {
            let is_tenant = self.0.contains_key(folded);
            folded.push(if is_tenant { OsStr::new(ANY) } else { name });
            Some((name, is_tenant))
        })
    }

    /// The narrowest path that `domain` could be granted in order to reach a folded one.
    pub fn unfold(&self, folded: &Path, domain: &Domain) -> PathBuf {
        let (mut params, mut path) = (domain.params.iter(), PathBuf::new());
        for above in Vec::from_iter(folded.ancestors()).into_iter().rev() {
            if !above.parent().is_some_and(|it| self.0.contains_key(it)) {
                path.extend(above.iter().next_back());
            } else if let Some(param) = params.next() {
                path.push(format!("${{{}}}", param.value));
            } else {
                break;
            }
        }
        path
    }
}

fn on_the_way(resolved: &Resolved, span: Span) -> impl Iterator<Item = (PathBuf, Span)> {
    let paths = resolved.links.iter().chain([&resolved.real]);
    paths.map(move |path| (path.clone(), span))
}
