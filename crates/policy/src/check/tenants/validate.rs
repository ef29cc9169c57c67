//! Where parameters and the tags of a family may stand.

use std::collections::{BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::path::{Component, Path};

use super::ANY;
use crate::policy::params::{is_variable, reference, references, split, tenant};
use crate::{
    Auth, Diagnostic, Diagnostics, Domain, Exec, Labels, Name, NamedPath, Output, PathGrant,
    PathRole, Policy, Span, Spanned, Start,
};

/// The pair has two to this power copies of a domain.
const MAX_PARAMS: usize = 4;

const NARROWER: &str = "grant the folders beneath it that are needed";

struct Validator<'a> {
    parameters: BTreeSet<&'a str>,
    found: &'a mut Diagnostics,
}

pub(in crate::check) fn validate(policy: &Policy, found: &mut Diagnostics) {
    for never in &policy.never {
        never
            .between
            .iter()
            .for_each(|it| family(policy, it, found));
    }
    let parameters = policy.parameters();
    if parameters.is_empty() && policy.tags.families.is_empty() {
        return;
    }
    let mut validator = Validator { parameters, found };
    policy.mentions().iter().for_each(|it| validator.path(it));
    policy.domains.iter().for_each(|it| validator.domain(it));
    for file in &policy.files {
        let bound = validator.used_in(file.path.as_os_str());
        let binds = |name: &str| bound.iter().any(|it| it == name);
        validator.labels(&file.labels, &[], &binds, "put it in the path");
    }
    let help = "only a domain or a path has parameters; `family:*` stands for all tenants";
    validator.labels(&policy.net, &policy.tags.global, &|_| false, help);
    let endpoints = policy.endpoints.iter().map(|it| &it.labels);
    for labels in endpoints.chain([&policy.terminal]) {
        validator.labels(labels, &[], &|_| false, help);
    }
    for labels in policy.regions.iter().map(|it| &it.labels) {
        let tags = labels.secrecy.iter().chain(&labels.integrity);
        for tag in tags.filter(|it| it.contains(':')) {
            let help = "a region is mapped by all instances of a domain, whatever their tenant";
            validator.refuse("a region cannot have the tag of a family", tag.span, help);
        }
    }
    let bound = policy.domains.iter().filter(|it| !it.params.is_empty());
    let bound = BTreeSet::from_iter(bound.map(|it| &it.name.value));
    for output in policy.domains.iter().flat_map(Domain::outputs) {
        if matches!(&output.value, Output::Domain(name) if bound.contains(name)) {
            let help = "the pipe would not know which instance is meant";
            validator.refuse(
                "nothing can pipe into a domain with `params`",
                output.span,
                help,
            );
        }
    }
}

/// Checks the value of a `between`.
pub(super) fn family(policy: &Policy, between: &Name, found: &mut Diagnostics) {
    let known = policy.tags.families.iter();
    let known = Vec::from_iter(known.map(|it| format!("{}:{ANY}", it.value)));
    if !known.contains(between) {
        let error = Diagnostic::error(format!("`{}` is not a family of tags", between.value))
            .at(between.span, "")
            .help("declare `families = [\"tenant\"]` under `[tags]`, and write \"tenant:*\"");
        found.push(error.suggest(between, known.iter().map(String::as_str)));
    }
}

impl Validator<'_> {
    fn refuse(&mut self, message: impl Into<String>, span: Span, help: &str) {
        self.found
            .push(Diagnostic::error(message).at(span, "").help(help));
    }

    fn used_in(&self, text: &OsStr) -> Vec<String> {
        let text = text.to_string_lossy();
        let used = references(&text).filter(|it| self.parameters.contains(it));
        used.map(Into::into).collect()
    }

    fn path(&mut self, named: &NamedPath<'_>) {
        let (used, span) = (self.used_in(named.path.as_os_str()), named.span);
        if used.is_empty() {
            return;
        }
        let is_param = |name: &str| self.parameters.contains(name);
        let whole = named.path.iter().filter_map(|it| reference(it.to_str()?));
        let rest = split(named.path, is_param).map_or(Path::new(""), |(_, rest)| rest);
        let (message, help) = if named.role == PathRole::Except {
            (
                "a path with a parameter cannot have `except` or `read_only`",
                NARROWER,
            )
        } else if !matches!(
            named.role,
            PathRole::Read
                | PathRole::Write
                | PathRole::Cwd
                | PathRole::Label
                | PathRole::Never
                | PathRole::Report
        ) {
            (
                "this path cannot have a parameter",
                "it is opened once, at launch",
            )
        } else if whole.filter(|it| is_param(it)).count() != used.len() {
            (
                "a parameter has to be a whole component of a path",
                "write `logs/${id}/out` rather than `logs/${id}.out`",
            )
        } else if rest.components().any(|it| it == Component::ParentDir) {
            ("`..` cannot follow a parameter", "name the path directly")
        } else if used.len() > MAX_PARAMS {
            (
                "this path has too many parameters",
                "there can be up to four",
            )
        } else if named.path.to_str().is_none() {
            (
                "a path with a parameter has to be UTF-8",
                "rename the folder",
            )
        } else {
            return;
        };
        self.refuse(message, span, help);
    }

    fn domain(&mut self, domain: &Domain) {
        let name = &domain.name.value;
        for (position, param) in domain.params.iter().enumerate().take(MAX_PARAMS + 1) {
            let (message, help) = if !is_variable(param) {
                (
                    format!("`{}` cannot name a parameter", param.value),
                    "use letters, digits and `_`, and do not start with a digit",
                )
            } else if domain.params[..position].contains(param) {
                (
                    format!("parameter `{}` is declared twice", param.value),
                    "remove one",
                )
            } else if position == MAX_PARAMS {
                (
                    format!("`{name}` has too many parameters"),
                    "there can be up to four",
                )
            } else if position == 0 && *domain.start != Start::OnDemand {
                (
                    format!("`{name}` starts at launch, when nothing gives its parameters"),
                    "give it `start = \"on-demand\"`, or use `[vars]`",
                )
            } else {
                continue;
            };
            self.refuse(message, param.span, help);
        }

        let words = match &domain.exec.value {
            Exec::Command(words) => words.as_slice(),
            Exec::HostBinary => &[],
        };
        let authenticators = domain
            .entries
            .iter()
            .flat_map(|it| match it.auth.as_deref() {
                Some(Auth::Program(words)) => words.as_slice(),
                _ => &[],
            });
        for word in authenticators {
            if !self.used_in(word).is_empty() {
                let help = "it gets what it needs to know in its environment";
                self.refuse("an `auth` cannot have a parameter", word.span, help);
            }
        }
        if let Some(program) = words.first() {
            self.plug_in(domain, program);
        }
        let grants = domain.read.iter().chain(&domain.write);
        let carved = grants
            .clone()
            .filter(|it| domain.split_at_param(&it.path).is_some());
        for grant in carved.clone().filter(|it| it.on_request) {
            let help = "it is opened when the instance starts";
            self.refuse(
                "a path with a parameter cannot be `on_request`",
                grant.path.span,
                help,
            );
        }
        for hole in carved.flat_map(PathGrant::exceptions) {
            if self.used_in(hole.as_os_str()).is_empty() {
                self.refuse(
                    "a path with a parameter cannot have `except` or `read_only`",
                    hole.span,
                    NARROWER,
                );
            }
        }
        let grants = grants.map(|it| &it.path);
        let paths = grants
            .chain(&domain.cwd)
            .map(|it| (it.as_os_str(), it.span));
        let words = words
            .iter()
            .skip(1)
            .chain(domain.env.iter().map(|(_, value)| value));
        let help = "add it to the domain's `params`";
        for (text, span) in paths.chain(words.map(|it| (it.as_os_str(), it.span))) {
            let used = self.used_in(text);
            if let Some(param) = used.iter().find(|it| !domain.has_param(it)) {
                self.refuse(format!("`{name}` has no parameter `{param}`"), span, help);
            } else if !used.is_empty() && text.to_str().is_none() {
                self.refuse(
                    "text with a parameter has to be UTF-8",
                    span,
                    "change the rest of it",
                );
            }
        }
        self.labels(
            &domain.labels,
            &domain.caps,
            &|it| domain.has_param(it),
            help,
        );
    }

    /// What a parameter chooses has to lie in a `read` grant, which the analysis counts already.
    fn plug_in(&mut self, domain: &Domain, program: &Spanned<OsString>) {
        let report = domain.report.iter().map(|it| (it.as_path(), it.span));
        let files = Vec::from_iter(report.chain([(Path::new(&program.value), program.span)]));
        if files
            .iter()
            .all(|(path, _)| self.used_in(path.as_os_str()).is_empty())
        {
            return;
        }
        let is_granted = |path: &Path| {
            let Some((folder, rest)) = domain.split_at_param(path) else {
                return false;
            };
            let mut grants = domain
                .read
                .iter()
                .filter_map(|it| domain.split_at_param(&it.path));
            rest.components().all(|it| it != Component::ParentDir)
                && grants.any(|grant| grant.0 == folder && rest.starts_with(grant.1))
        };
        for (_, span) in files.into_iter().filter(|(path, _)| !is_granted(path)) {
            let message =
                "a plug-in's program and report have to lie in a `read` grant with its parameter";
            let help = "for `plugins/${name}/main`, grant `read = [\"plugins/${name}\"]`";
            self.refuse(message, span, help);
        }
    }

    /// These limits are what lets the folded analysis decide for each tenant.
    fn labels(&mut self, labels: &Labels, caps: &[Name], binds: &dyn Fn(&str) -> bool, help: &str) {
        for tag in labels.integrity.iter().filter(|it| it.ends_with(":*")) {
            let help = "`family:*` can be a secrecy or a capability";
            self.refuse("nothing has the integrity of all tenants", tag.span, help);
        }
        let of_all = labels.secrecy.iter().filter_map(|it| it.strip_suffix(":*"));
        let mut chosen = HashMap::<_, _>::from_iter(of_all.map(|family| (family, ANY)));
        for tag in labels.secrecy.iter().chain(&labels.integrity).chain(caps) {
            let Some((family, param)) = tenant(tag.trim_end_matches(['+', '-'])) else {
                continue;
            };
            if !binds(param) {
                self.refuse(
                    format!("there is no parameter `{param}` here"),
                    tag.span,
                    help,
                );
            } else if *chosen.entry(family).or_insert(param) != param {
                let message = format!("`{family}` is used for two different tenants here");
                self.refuse(
                    message,
                    tag.span,
                    "a thing has one tenant of a family, or the secrecy of all",
                );
            }
        }
    }
}
