//! Entries of `except` that leave out less than they seem to.

use std::path::Path;

use difc_policy::{Diagnostic, Glob, PathGrant, Policy, did_you_mean};

use super::Resolution;
use super::problems::siblings;
use difc_sandbox::files::matches;

/// How many files are looked at for the sake of a warning.
const MOST_FILES: usize = 2_000;

impl Resolution {
    pub(super) fn doubt_exceptions(&mut self, policy: &Policy) {
        for grant in policy
            .domains
            .iter()
            .flat_map(|domain| domain.read.iter().chain(&domain.write))
        {
            let doubts = grant.exceptions().filter_map(|exception| {
                Some(
                    self.doubt(grant, exception)?
                        .at(exception.span, "")
                        .urgent(),
                )
            });
            self.found.extend(Vec::from_iter(doubts));
        }
    }

    fn doubt(&self, grant: &PathGrant, named: &Path) -> Option<Diagnostic> {
        let (root, real) = (self.real_path(&grant.path), self.real_path(named));
        let finds = |pattern: &Path| match Glob::new(pattern) {
            Some(glob) => matches(&root, &[glob])
                .take(MOST_FILES)
                .flatten()
                .find(|path| !path.as_os_str().is_empty()),
            None => root
                .join(pattern)
                .symlink_metadata()
                .ok()
                .map(|_| pattern.into()),
        };
        let message = format!("there is nothing to leave out at `{}`", named.display());
        let Ok(written) = named.strip_prefix(&*grant.path) else {
            let (relative, holes) = (
                named.strip_prefix("/").ok()?,
                self.layout.subtree(grant).holes,
            );
            let way = self.layout.paths.get(named)?;
            if root.starts_with(&real)
                || way
                    .links
                    .iter()
                    .chain([&real])
                    .any(|step| holes.contains(step))
            {
                return None;
            }
            let message = format!(
                "`{}` lies outside its grant, so it leaves out nothing",
                named.display()
            );
            return Some(match finds(relative) {
                Some(_) => Diagnostic::error(message).help(format!(
                    "write `{}`, which is relative to the grant",
                    relative.display()
                )),
                None => Diagnostic::warning(message)
                    .help("an entry that starts with `/` is an absolute path"),
            });
        };
        if self.places.contains_key(named) || finds(written).is_some() {
            return None;
        }
        let text = written.to_string_lossy();
        let from_policy = self.real_path(written);
        let in_grant = from_policy
            .strip_prefix(&root)
            .ok()
            .filter(|rest| *rest != written);
        if in_grant.is_some_and(|rest| finds(rest).is_some()) {
            Some(Diagnostic::error(message).help("`except` is relative to the grant's `path`"))
        } else if text.starts_with(['!', '~', '$']) || text.contains(['[', '{', '\\', ',']) {
            Some(
                Diagnostic::warning(message).help("only `*`, `**` and `?` are special in an entry"),
            )
        } else if let Some(deeper) = finds(&Path::new("**").join(written)) {
            let help = format!(
                "there is `{}`; to leave out those at any depth, write `**/{text}`",
                deeper.display()
            );
            Some(Diagnostic::warning(message).help(help))
        } else {
            let (name, others) = siblings(&real)?;
            let near = did_you_mean(name, others.iter().map(String::as_str))?;
            Some(Diagnostic::warning(message).help(format!("did you mean `{near}`?")))
        }
    }
}
