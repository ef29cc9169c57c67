//! The folders whose entries are named by tenants.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

/// What stands for every tenant, in a path or a tag.
pub const ANY: &str = "*";

/// The real path of each folder that a parameter follows, with [`ANY`] for the tenants above it.
#[derive(Debug, Clone, Default)]
pub struct Folders(pub HashSet<PathBuf>);

impl Folders {
    /// Whether a real path is at or beneath a name that a tenant can take.
    pub fn holds(&self, real: &Path) -> bool {
        real.ancestors().skip(1).any(|above| self.0.contains(above))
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
        let folders = real.ancestors().filter(|above| self.0.contains(*above));
        folders.last().unwrap_or(real)
    }

    /// Each component of a real path, with whether it is a tenant's name.
    fn names<'a>(&self, real: &'a Path) -> impl Iterator<Item = (&'a OsStr, bool)> {
        real.iter().scan(PathBuf::new(), |folded, name| {
            let is_tenant = self.0.contains(folded);
            folded.push(if is_tenant { OsStr::new(ANY) } else { name });
            Some((name, is_tenant))
        })
    }
}
