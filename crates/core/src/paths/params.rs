//! Parameters: the `${id}` that an on-demand domain keeps until an instance of it is started.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::PathBuf;

/// Short enough for a file name, and for a tag in a message.
const MAX_VALUE_BYTES: usize = 128;

/// The value of each parameter of one instance. Each is a plain file name.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Params(pub(crate) BTreeMap<String, String>);

/// A path that has a parameter in it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ParamPath {
    /// The real path of the folder before the first parameter.
    pub folder: PathBuf,
    /// The rest, with `${name}` for each parameter.
    pub rest: PathBuf,
    /// Whether it is made, as a folder, if it is missing.
    pub create: bool,
}

/// Why an instance cannot have the parameters that it was given. It reads after the domain's name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ParamError {
    Unknown(String),
    Missing(String),
    /// The value is no plain name.
    Invalid {
        name: String,
        value: String,
    },
    Conflict {
        name: String,
        values: [String; 2],
    },
}

impl Params {
    /// Checks the values for a new instance that has the parameters `names`. One that the spawning
    /// instance has too is `inherited`, so that instance cannot choose another tenant than its own.
    ///
    /// # Errors
    /// If a parameter is unknown, missing or given two values, or a value is not a plain name.
    pub fn bind<'a>(
        names: &[String],
        given: impl IntoIterator<Item = (&'a str, &'a str)>,
        inherited: &Self,
    ) -> Result<Self, ParamError> {
        let mut values = inherited.0.clone();
        values.retain(|name, _| names.contains(name));
        for (name, value) in given {
            let (name, value) = (name.to_owned(), value.to_owned());
            if !names.contains(&name) {
                return Err(ParamError::Unknown(name));
            } else if !is_plain(&value) {
                return Err(ParamError::Invalid { name, value });
            } else if let Some(other) = values
                .insert(name.clone(), value.clone())
                .filter(|other| *other != value)
            {
                return Err(ParamError::Conflict {
                    name,
                    values: [other, value],
                });
            }
        }
        match names.iter().find(|name| !values.contains_key(*name)) {
            Some(name) => Err(ParamError::Missing(name.clone())),
            None => Ok(Self(values)),
        }
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// Each name with its value.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (&**name, &**value))
    }

    /// `text` with each `${name}` of a parameter replaced by its value.
    pub fn apply(&self, text: impl AsRef<OsStr>) -> OsString {
        let text = text.as_ref();
        // A policy cannot have a parameter in anything that is not UTF-8.
        text.to_str()
            .map_or_else(|| text.to_owned(), |text| self.apply_to_str(text).into())
    }

    pub fn apply_to_str(&self, text: &str) -> String {
        // No value holds a `$` or a brace, so one replacement cannot give rise to another.
        self.0.iter().fold(text.to_owned(), |text, (name, value)| {
            text.replace(&format!("${{{name}}}"), value)
        })
    }
}

/// A value ends up in paths, tags and arguments, so it holds nothing that a shell, an option
/// parser or a terminal would act on.
fn is_plain(value: &str) -> bool {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    value.len() <= MAX_VALUE_BYTES
        && value.starts_with(is_word)
        && value.chars().all(|c| is_word(c) || "-.@+".contains(c))
}

impl ParamError {
    /// The error as a sentence about the domain called `domain`.
    pub fn describe(&self, domain: &str) -> String {
        match self {
            Self::Unknown(name) => format!("`{domain}` has no parameter `{}`", Abridged(name)),
            Self::Missing(name) => format!("`{domain}` needs a value for its parameter `{name}`"),
            Self::Invalid { name, value } => {
                format!("`{}` cannot be the `{name}` of `{domain}`", Abridged(value))
            }
            Self::Conflict {
                name,
                values: [old, new],
            } => {
                format!("the `{name}` of `{domain}` is `{old}` already, and cannot be `{new}`")
            }
        }
    }
}

/// Text that a request chose, made short and printable.
struct Abridged<'a>(&'a str);

impl fmt::Display for Abridged<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut chars = self.0.chars();
        chars
            .by_ref()
            .take(40)
            .try_for_each(|c| write!(f, "{}", c.escape_debug()))?;
        f.write_str(chars.next().map_or("", |_| "…"))
    }
}
