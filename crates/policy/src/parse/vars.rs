//! `${name}` in paths, arguments and environment values.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

use super::reader::{Reader, Value};
use crate::diagnostic::suggest;
use crate::policy::params::{is_variable, references, tenant};
use crate::{Diagnostic, MAX_POLICY_BYTES, Span, Spanned, did_you_mean};

const BUILT_IN: [&str; 2] = ["HOME", "PWD"];

/// Variables may refer to each other, so a small file could otherwise expand without bound.
const MAX_EXPANDED_BYTES: usize = 4 * MAX_POLICY_BYTES;

/// The values that a policy's text cannot know: `HOME`, `PWD`, and what `--set` gives.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Vars(BTreeMap<String, OsString>);

impl Vars {
    /// No values.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives a value to `HOME`, to `PWD`, or to a variable of `[vars]` in place of its default.
    /// The value is literal. Any other name is an error when the policy is parsed.
    pub fn set(&mut self, name: impl Into<String>, value: impl Into<OsString>) -> &mut Self {
        self.0.insert(name.into(), value.into());
        self
    }

    /// Each name that was given a value, with that value.
    #[doc(hidden)]
    pub fn iter(&self) -> impl Iterator<Item = (&str, &OsStr)> {
        self.0
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_os_str()))
    }

    /// The value that was given for `name`.
    pub fn get(&self, name: &str) -> Option<&OsStr> {
        self.0.get(name).map(OsString::as_os_str)
    }
}

/// What to make of a `${` that does not open a variable, as in `${x:-1}`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Stray {
    /// It may be meant for a shell.
    Keep,
    /// No shell ever sees a path, so there it is a mistake.
    Refuse,
}

/// The strings in the list `key` of each table in the table `group`.
fn listed<'a>(root: &'a Value<'_>, group: &str, key: &'a str) -> impl Iterator<Item = &'a str> {
    let tables = root
        .get_ref()
        .get(group)
        .and_then(|it| it.get_ref().as_table());
    let tables = tables.into_iter().flat_map(|it| it.values());
    let lists = tables.filter_map(move |it| it.get_ref().get(key)?.get_ref().as_array());
    lists.flatten().filter_map(|it| it.get_ref().as_str())
}

impl Reader {
    /// Looks ahead for [`Policy::parameters`](crate::Policy::parameters), since any text may use them.
    pub(super) fn find_parameters(&mut self, root: &Value<'_>) {
        let tags = listed(root, "files", "secrecy").chain(listed(root, "files", "integrity"));
        let names =
            listed(root, "domains", "params").chain(tags.filter_map(|it| Some(tenant(it)?.1)));
        self.parameters = names.map(Into::into).collect();
    }

    /// Reads `[vars]`, in which a value may use the variables before it.
    pub(super) fn define_vars(&mut self, table: Option<&Value<'_>>, given: &Vars) {
        for (name, value) in given
            .0
            .iter()
            .filter(|(name, _)| BUILT_IN.contains(&name.as_str()))
        {
            self.vars.insert(name.clone(), value.clone());
        }
        for (name, value) in table.map(|table| self.entries(table)).unwrap_or_default() {
            if BUILT_IN.contains(&name.as_str()) {
                let error = Diagnostic::error(format!("`{}` is built in", name.value));
                self.found
                    .push(error.at(name.span, "").help("choose another name"));
            } else if !is_variable(&name) {
                let error = Diagnostic::error(format!("`{}` cannot name a variable", name.value));
                let help = "use letters, digits and `_`, and do not start with a digit";
                self.found.push(error.at(name.span, "").help(help));
            }
            let text = self.string(value);
            let value = match given.0.get(name.as_str()) {
                Some(value) => Some(value.clone()),
                None => text.and_then(|text| self.expand(&text, Stray::Keep)),
            };
            // A variable that is in error still counts as declared, or each use would repeat that.
            let value = value.unwrap_or_else(|| name.value.clone().into());
            self.vars.insert(name.value, value);
        }
        for name in &self.parameters {
            if self.vars.contains_key(name) || BUILT_IN.contains(&name.as_str()) {
                let error = format!("`{name}` is both a variable and a parameter");
                self.found
                    .push(Diagnostic::error(error).help("rename one of them"));
            }
        }
        for name in given.0.keys().filter(|name| !self.vars.contains_key(*name)) {
            let error = Diagnostic::error(format!("the policy has no variable `{name}` to set"))
                .help("declare it under `[vars]`, with a default");
            suggest(
                &mut self.found,
                error,
                name,
                self.vars.keys().map(String::as_str),
            );
        }
    }

    /// `text` with each `${name}` replaced by its value and each `$${` by `${`.
    pub(super) fn expand(&mut self, text: &Spanned<String>, stray: Stray) -> Option<OsString> {
        let mut expanded = OsString::new();
        let mut rest = text.as_str();
        let (mut complete, mut kept) = (true, 0);
        while let Some((before, after)) = rest.split_once("${") {
            rest = after;
            expanded.push(before);
            let end = after.find(|c: char| !c.is_alphanumeric() && c != '_');
            let (name, tail) = after.split_at(end.unwrap_or(after.len()));
            if before.ends_with('$') {
                expanded.push("{");
            } else if let Some(tail) = tail.strip_prefix('}').filter(|_| is_variable(name)) {
                rest = tail;
                if self.parameters.contains(name) {
                    expanded.push(format!("${{{name}}}"));
                    kept += 1;
                    continue;
                }
                match self.lookup(name, text.span) {
                    Some(value) => expanded.push(value),
                    None => complete = false,
                }
            } else if stray == Stray::Keep {
                expanded.push("${");
            } else {
                let error = Diagnostic::error("`${` does not start a variable here")
                    .at(text.span, "")
                    .help("write `${name}` for a variable, or `$${` for the characters themselves");
                self.found.push(error);
                return None;
            }
        }
        expanded.push(rest);
        let is_parameter = |name: &&str| self.parameters.contains(*name);
        if references(&expanded.to_string_lossy())
            .filter(is_parameter)
            .count()
            != kept
        {
            let error = Diagnostic::error("this would be taken for a parameter")
                .at(text.span, "")
                .help("a parameter cannot be escaped, or come from the value of a variable");
            self.found.push(error);
            return None;
        }
        complete.then_some(expanded)
    }

    fn lookup(&mut self, name: &str, span: Span) -> Option<&OsStr> {
        let Some(value) = self.vars.get(name) else {
            let known = self.vars.keys().map(String::as_str);
            let close = self
                .found
                .wants_detail()
                .then(|| did_you_mean(name, known))
                .flatten();
            let (message, advice) = match close {
                _ if BUILT_IN.contains(&name) => ("no value for", "give it one.".to_owned()),
                Some(close) => ("unknown variable", format!("did you mean `{close}`?")),
                None => ("unknown variable", "declare it under `[vars]`.".to_owned()),
            };
            let help = format!("{advice} To pass `${{{name}}}` on as it is, write `$${{{name}}}`");
            let error = Diagnostic::error(format!("{message} `{name}`"));
            self.found.push(error.at(span, "").help(help));
            return None;
        };
        if self.expanded_bytes > MAX_EXPANDED_BYTES {
            return None;
        }
        self.expanded_bytes += value.len();
        if self.expanded_bytes > MAX_EXPANDED_BYTES {
            let error = Diagnostic::error("the variables expand to more than 16 MiB");
            self.found.push(error.at(span, "the limit is passed here"));
            return None;
        }
        Some(value)
    }
}
