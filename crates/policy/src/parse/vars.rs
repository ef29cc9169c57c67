//! `${name}` in paths, arguments and environment values.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

use super::reader::{Reader, Value};
use crate::diagnostic::suggest;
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

fn is_variable(name: &str) -> bool {
    name.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_alphanumeric() || c == '_')
}

impl Reader {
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
        let mut complete = true;
        while let Some((before, after)) = rest.split_once("${") {
            rest = after;
            expanded.push(before);
            let end = after.find(|c: char| !c.is_alphanumeric() && c != '_');
            let (name, tail) = after.split_at(end.unwrap_or(after.len()));
            if before.ends_with('$') {
                expanded.push("{");
            } else if let Some(tail) = tail.strip_prefix('}').filter(|_| is_variable(name)) {
                rest = tail;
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
