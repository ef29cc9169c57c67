//! Parameters: the `${id}` that an on-demand domain keeps until an instance of it is started.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::path::Path;

use super::{Domain, Exec, Policy};
use crate::{Diagnostic, Spanned};

/// Short enough for a file name, and for a tag in a message.
const MAX_VALUE_BYTES: usize = 128;

/// The value of each parameter of one instance, from [`Domain::bind`]. Each is a plain file name.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Params(pub(crate) BTreeMap<String, String>);

impl Params {
    /// The value of the parameter `name`.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// `text` with each `${name}` of a parameter replaced by its value.
    pub fn apply(&self, text: impl AsRef<OsStr>) -> OsString {
        let text = text.as_ref();
        // The check refuses a parameter in anything that is not UTF-8.
        text.to_str()
            .map_or_else(|| text.to_owned(), |text| self.apply_to_str(text).into())
    }

    pub(crate) fn apply_to_str(&self, text: &str) -> String {
        // No value holds a `$` or a brace, so one replacement cannot give rise to another.
        self.0.iter().fold(text.to_owned(), |text, (name, value)| {
            text.replace(&format!("${{{name}}}"), value)
        })
    }
}

impl Domain {
    /// Checks the values for a new instance. A parameter that the spawning instance has too is
    /// `inherited`: that instance cannot choose another tenant than its own.
    ///
    /// # Errors
    /// If a parameter is unknown, missing or given two values, or a value is not a plain name.
    #[doc(hidden)]
    pub fn bind<'a>(
        &self,
        given: impl IntoIterator<Item = (&'a str, &'a str)>,
        inherited: &Params,
    ) -> Result<Params, Diagnostic> {
        let domain = &self.name.value;
        let mut values = inherited.0.clone();
        values.retain(|name, _| self.has_param(name));
        for (name, value) in given {
            if !self.has_param(name) {
                let error = format!("`{domain}` has no parameter `{}`", abridged(name));
                let known = self.params.iter().map(|it| it.as_str());
                return Err(Diagnostic::error(error).suggest(name, known));
            }
            if !is_value(value) {
                let error = format!("`{}` cannot be the `{name}` of `{domain}`", abridged(value));
                return Err(Diagnostic::error(error).help(format!(
                    "a value has up to {MAX_VALUE_BYTES} bytes of letters, digits and `_-.@+`, \
                     and starts with a letter, a digit or `_`"
                )));
            }
            if let Some(other) = values.insert(name.into(), value.into())
                && other != value
            {
                return Err(Diagnostic::error(format!(
                    "the `{name}` of `{domain}` is `{other}` already, and cannot be `{value}`"
                )));
            }
        }
        match self
            .params
            .iter()
            .find(|it| !values.contains_key(&it.value))
        {
            Some(name) => Err(Diagnostic::error(format!(
                "`{domain}` needs a value for its parameter `{}`",
                name.value
            ))),
            None => Ok(Params(values)),
        }
    }

    /// If one of its parameters is in `path`: the folder before the first, which is what
    /// [`Policy::paths`] lists, and the rest.
    #[doc(hidden)]
    pub fn split_at_param<'a>(&self, path: &'a Path) -> Option<(&'a Path, &'a Path)> {
        split(path, |name| self.has_param(name))
    }

    /// Its program, if a parameter chooses that. Such a domain is a plug-in.
    #[doc(hidden)]
    pub fn chosen_program(&self) -> Option<&Spanned<OsString>> {
        let Exec::Command(words) = &*self.exec else {
            return None;
        };
        words
            .first()
            .filter(|word| self.split_at_param(word.as_ref()).is_some())
    }

    pub(crate) fn has_param(&self, name: &str) -> bool {
        self.params.iter().any(|it| it.value == name)
    }
}

impl Policy {
    /// The names for which `${name}` is a parameter, anywhere in the policy.
    pub(crate) fn parameters(&self) -> BTreeSet<&str> {
        let declared = self.domains.iter().flat_map(|domain| &domain.params);
        let tags = self.files.iter().flat_map(|file| {
            let labels = &file.labels;
            labels.secrecy.iter().chain(&labels.integrity)
        });
        declared
            .map(|name| name.as_str())
            .chain(tags.filter_map(|tag| Some(tenant(tag)?.1)))
            .collect()
    }
}

/// A value ends up in paths, tags and arguments, so it holds nothing that a shell, an option
/// parser or a terminal would act on.
fn is_value(value: &str) -> bool {
    let is_plain = |c: char| c.is_alphanumeric() || c == '_';
    value.len() <= MAX_VALUE_BYTES
        && value.starts_with(is_plain)
        && value.chars().all(|c| is_plain(c) || "-.@+".contains(c))
}

fn abridged(text: &str) -> String {
    let mut chars = text.chars();
    let start = String::from_iter(chars.by_ref().take(40).flat_map(char::escape_debug));
    start + chars.next().map_or("", |_| "…")
}

pub(crate) fn is_variable(name: &str) -> bool {
    name.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_alphanumeric() || c == '_')
}

/// The name in `${name}`, if that is all of `text`.
pub(crate) fn reference(text: &str) -> Option<&str> {
    let name = text.strip_prefix("${")?.strip_suffix('}')?;
    is_variable(name).then_some(name)
}

/// The name in each `${name}` of `text`.
pub(crate) fn references(text: &str) -> impl Iterator<Item = &str> {
    let opened = text.split("${").skip(1);
    opened.filter_map(|rest| Some(rest.split_once('}')?.0))
}

/// The family and the parameter in the tag `family:${name}`.
pub(crate) fn tenant(tag: &str) -> Option<(&str, &str)> {
    let (family, member) = tag.split_once(':')?;
    Some((family, reference(member)?))
}

/// See [`Domain::split_at_param`].
pub(crate) fn split(path: &Path, is_param: impl Fn(&str) -> bool) -> Option<(&Path, &Path)> {
    let ends_in_param = |above: &&Path| {
        let name = above.file_name().and_then(OsStr::to_str);
        name.and_then(reference).is_some_and(&is_param)
    };
    let base = path.ancestors().filter(ends_in_param).last()?.parent()?;
    let rest = path.strip_prefix(base).ok()?;
    let is_here = base.as_os_str().is_empty();
    Some((if is_here { Path::new(".") } else { base }, rest))
}
