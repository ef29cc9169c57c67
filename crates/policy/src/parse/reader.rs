//! Typed values out of a TOML tree. A wrong value is noted and skipped, so that one pass finds
//! every error.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use toml::de::DeValue;

use super::vars::Stray;
use crate::diagnostic::{quoted, suggest};
use crate::{Diagnostic, Diagnostics, Name, Span, Spanned};

pub(super) type Value<'i> = toml::Spanned<DeValue<'i>>;

pub(super) fn span(value: &Value<'_>) -> Span {
    value.span().into()
}

#[derive(Debug, Default)]
pub(super) struct Reader {
    pub found: Diagnostics,
    pub vars: BTreeMap<String, OsString>,
    /// The names that are left as `${name}`.
    pub parameters: BTreeSet<String>,
    pub expanded_bytes: usize,
}

/// A table with fixed keys. It remembers which were asked for, and so which are unknown.
#[derive(Debug)]
pub(super) struct Fields<'a, 'i> {
    rest: Vec<(Name, &'a Value<'i>)>,
    known: Vec<&'static str>,
}

impl<'a, 'i> Fields<'a, 'i> {
    pub fn take(&mut self, key: &'static str) -> Option<&'a Value<'i>> {
        self.take_with_key(key).map(|(_, value)| value)
    }

    /// The entries whose keys are the user's own, among the fixed ones.
    pub fn take_all(&mut self, chosen: fn(&str) -> bool) -> Vec<(Name, &'a Value<'i>)> {
        self.rest.extract_if(.., |(key, _)| chosen(key)).collect()
    }

    pub fn take_with_key(&mut self, key: &'static str) -> Option<(Name, &'a Value<'i>)> {
        self.known.push(key);
        let at = self.rest.iter().position(|(name, _)| name.value == key)?;
        Some(self.rest.remove(at))
    }
}

impl Reader {
    pub fn mismatch<T>(&mut self, value: &Value<'_>, expected: &str) -> Option<T> {
        let found = match value.get_ref() {
            DeValue::String(_) => "a string",
            DeValue::Integer(_) => "an integer",
            DeValue::Float(_) => "a fraction",
            DeValue::Boolean(_) => "a boolean",
            DeValue::Datetime(_) => "a date",
            DeValue::Array(_) => "a list",
            DeValue::Table(_) => "a table",
        };
        let error = Diagnostic::error(format!("expected {expected}, found {found}"));
        let error = error.at(span(value), "");
        self.found.push(match (expected, value.get_ref()) {
            ("a list", DeValue::Table(_)) => error,
            ("a list", _) => error.help("put it in brackets, even if it is the only item"),
            ("a string", DeValue::Array(_) | DeValue::Table(_)) => error,
            ("a string", _) => error.help("put it in quotes"),
            _ => error,
        });
        None
    }

    /// The entries of a table whose keys are the user's own names.
    pub fn entries<'a, 'i>(&mut self, value: &'a Value<'i>) -> Vec<(Name, &'a Value<'i>)> {
        let Some(table) = value.get_ref().as_table() else {
            return self.mismatch(value, "a table").unwrap_or_default();
        };
        let entries = table.iter();
        entries
            .map(|(key, value)| (Name::at(key.to_string(), key.span().into()), value))
            .collect()
    }

    /// Reads a table with `read`, then refuses the keys that it did not ask for.
    pub fn table<'a, 'i, T>(
        &mut self,
        value: &'a Value<'i>,
        read: impl FnOnce(&mut Self, &mut Fields<'a, 'i>) -> T,
    ) -> Option<T> {
        if !value.get_ref().is_table() {
            return self.mismatch(value, "a table");
        }
        let mut fields = Fields {
            rest: self.entries(value),
            known: Vec::new(),
        };
        let result = read(self, &mut fields);
        for (key, _) in fields.rest {
            let error = Diagnostic::error(format!("unknown key `{}`", key.value))
                .at(key.span, "")
                .help(format!("the keys here are {}", quoted(&fields.known)));
            suggest(&mut self.found, error, &key, fields.known.iter().copied());
        }
        Some(result)
    }

    /// The items of a list that may be absent.
    pub fn list<'i, T>(
        &mut self,
        value: Option<&Value<'i>>,
        mut item: impl FnMut(&mut Self, &Value<'i>) -> Option<T>,
    ) -> Vec<T> {
        let Some(value) = value else {
            return Vec::new();
        };
        match value.get_ref().as_array() {
            Some(items) => items.iter().filter_map(|each| item(self, each)).collect(),
            None => self.mismatch(value, "a list").unwrap_or_default(),
        }
    }

    /// The entries of a table of the user's own names, which may be absent.
    pub fn named<'i, T>(
        &mut self,
        value: Option<&Value<'i>>,
        mut item: impl FnMut(&mut Self, Name, &Value<'i>) -> Option<T>,
    ) -> Vec<T> {
        let entries = value.map(|value| self.entries(value)).unwrap_or_default();
        entries
            .into_iter()
            .filter_map(|(name, value)| item(self, name, value))
            .collect()
    }

    pub fn string(&mut self, value: &Value<'_>) -> Option<Spanned<String>> {
        match value.get_ref().as_str() {
            Some(text) => Some(Spanned::at(text.to_owned(), span(value))),
            None => self.mismatch(value, "a string"),
        }
    }

    pub fn names(&mut self, value: Option<&Value<'_>>) -> Vec<Name> {
        self.list(value, Self::string)
    }

    pub fn boolean(&mut self, value: &Value<'_>) -> Option<Spanned<bool>> {
        match value.get_ref().as_bool() {
            Some(flag) => Some(Spanned::at(flag, span(value))),
            None => self.mismatch(value, "`true` or `false`"),
        }
    }

    /// An integer that fits `T`. `what` names the values that do.
    pub fn integer<T: TryFrom<i128>>(
        &mut self,
        value: &Value<'_>,
        what: &str,
    ) -> Option<Spanned<T>> {
        let Some(integer) = value.get_ref().as_integer() else {
            return self.mismatch(value, what);
        };
        let wide = i128::from_str_radix(integer.as_str(), integer.radix()).ok();
        let number = wide.and_then(|wide| T::try_from(wide).ok());
        if number.is_none() {
            let error = Diagnostic::error(format!("`{integer}` is not {what}"));
            self.found.push(error.at(span(value), ""));
        }
        Some(Spanned::at(number?, span(value)))
    }

    /// One of a few words.
    pub fn choice<T: Copy>(
        &mut self,
        value: &Value<'_>,
        words: &[(&str, T)],
    ) -> Option<Spanned<T>> {
        let word = self.string(value)?;
        let chosen = words.iter().find(|(known, _)| *known == word.value);
        if chosen.is_none() {
            let known = || words.iter().map(|&(known, _)| known);
            let error = Diagnostic::error(format!("unknown value `{}`", word.value))
                .at(word.span, "")
                .help(format!("the choices are {}", quoted(known())));
            suggest(&mut self.found, error, &word, known());
        }
        Some(Spanned::at(chosen?.1, word.span))
    }

    /// An argument or an environment value, with its variables expanded.
    pub fn word(&mut self, value: &Value<'_>) -> Option<Spanned<OsString>> {
        let text = self.string(value)?;
        Some(Spanned::at(self.expand(&text, Stray::Keep)?, text.span))
    }

    /// A key or a hash, which a build may hand in through a variable.
    pub fn fingerprint(&mut self, value: &Value<'_>) -> Option<Spanned<String>> {
        Some(
            self.word(value)?
                .map(|word| word.to_string_lossy().into_owned()),
        )
    }

    pub fn path(&mut self, value: &Value<'_>) -> Option<Spanned<PathBuf>> {
        let text = self.string(value)?;
        self.expand_path(&text)
    }

    pub fn expand_path(&mut self, text: &Spanned<String>) -> Option<Spanned<PathBuf>> {
        if text.value == "~" || text.starts_with("~/") {
            let error = Diagnostic::error("`~` is not expanded in a policy")
                .at(text.span, "")
                .help("write `${HOME}` for the home folder, or `./~` for a folder of that name");
            self.found.push(error);
            return None;
        }
        Some(Spanned::at(
            self.expand(text, Stray::Refuse)?.into(),
            text.span,
        ))
    }

    /// A number of bytes, or a string such as "4KiB".
    pub fn size(&mut self, value: &Value<'_>) -> Option<Spanned<u64>> {
        let Some(text) = value.get_ref().as_str() else {
            return self.integer(value, "a size");
        };
        let size = text.parse::<bytesize::ByteSize>().ok();
        if size.is_none() {
            let error = Diagnostic::error(format!("`{text}` is not a size")).at(span(value), "");
            self.found
                .push(error.help("write a number and a unit, such as \"4KiB\" or \"16MiB\""));
        }
        Some(Spanned::at(size?.as_u64(), span(value)))
    }

    pub fn duration(&mut self, value: &Value<'_>) -> Option<Spanned<Duration>> {
        let Some(text) = value.get_ref().as_str() else {
            return self.mismatch(value, "a duration such as \"10s\"");
        };
        let duration = humantime::parse_duration(text).ok();
        if duration.is_none() {
            let error =
                Diagnostic::error(format!("`{text}` is not a duration")).at(span(value), "");
            self.found
                .push(error.help("write a number and a unit, such as \"250ms\" or \"10s\""));
        }
        Some(Spanned::at(duration?, span(value)))
    }
}
