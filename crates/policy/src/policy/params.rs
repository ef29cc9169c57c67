//! Parameters: the `${id}` that an on-demand domain keeps until an instance of it is started.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use super::{Domain, Exec, Policy};
use crate::Spanned;

impl Domain {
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
