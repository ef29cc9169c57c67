//! From the files that a program used to a few grants.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use crate::decision::Act;

/// Folders of which a program that uses a part today uses another tomorrow.
const BUNDLES: [&str; 3] = [".git", "node_modules", "site-packages"];
/// A name that is one of these, or one with a suffix, commonly holds secrets.
const SECRETS: [&str; 9] = [
    ".aws",
    ".docker",
    ".env",
    ".git-credentials",
    ".gnupg",
    ".kube",
    ".netrc",
    ".npmrc",
    ".ssh",
];
/// Folders in a home that many programs share.
const SHARED: [&str; 5] = [
    ".cache",
    ".config",
    ".local",
    ".local/share",
    ".local/state",
];
/// A folder is granted in place of this many of its entries, if they are at least half of all.
const SEVERAL: usize = 3;
/// Or in place of this many in any case.
const MANY: usize = 12;

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Grants {
    /// Each with the secrets in it that the program did not touch.
    pub read: BTreeMap<PathBuf, Vec<String>>,
    pub write: BTreeSet<PathBuf>,
    /// What only a grant on a whole home folder would allow.
    pub left_out: Vec<Act>,
}

pub(super) struct Folder<'a> {
    pub home: Option<&'a Path>,
}

impl Folder<'_> {
    /// Whether a grant there would cover somebody's whole home.
    fn covers_a_home(&self, path: &Path) -> bool {
        let homes = [
            self.home,
            Some(Path::new("/root")),
            Some(Path::new("/home")),
        ];
        homes
            .into_iter()
            .flatten()
            .any(|home| home.starts_with(path))
            || path.parent() == Some(Path::new("/home"))
    }

    fn is_shared(&self, folder: &Path) -> bool {
        let is_in = |home: &Path| SHARED.iter().any(|name| home.join(name) == folder);
        self.home.is_some_and(is_in)
    }

    fn may_widen_to(&self, folder: &Path) -> bool {
        folder.iter().count() > 2
            && !self.covers_a_home(folder)
            && !self.is_shared(folder)
            && !folder
                .iter()
                .any(|name| name.to_str().is_some_and(is_secret))
            && !["/etc", "/dev", "/run"]
                .iter()
                .any(|root| folder.starts_with(root))
    }

    pub(super) fn fold(&self, acts: &[Act]) -> Grants {
        let mut grants = Grants::default();
        let (mut read, mut write) = (BTreeSet::new(), BTreeSet::new());
        for act in acts {
            let Some((key, path)) = act.grant() else {
                continue;
            };
            // TOML holds only UTF-8.
            let mut path = path
                .ancestors()
                .find(|above| above.to_str().is_some())
                .unwrap_or(path);
            let is_bundle = |above: &&Path| BUNDLES.iter().any(|name| above.ends_with(name));
            if key == "read" {
                path = path.ancestors().filter(is_bundle).last().unwrap_or(path);
            }
            // What it made in a home exists now, so the next run can do with that alone.
            if let Act::CreateOrRemove(made) = act
                && (self.covers_a_home(path) || self.is_shared(path))
                && made.exists()
                && made.to_str().is_some()
            {
                if self.is_shared(made) {
                    continue;
                }
                path = made;
            }
            if self.covers_a_home(path) {
                grants.left_out.push(act.clone());
                continue;
            }
            // What is gone was removed under a write grant, and a policy cannot name it.
            if path.exists() {
                if key == "read" { &mut read } else { &mut write }.insert(path.to_owned());
            }
        }
        let used = read.clone();
        grants.write = outermost(write);
        read.retain(|path| !path.ancestors().any(|above| grants.write.contains(above)));
        let with_secrets = |path: PathBuf| {
            let is_untouched = |name: &String| {
                let secret = path.join(name);
                !used
                    .iter()
                    .chain(&grants.write)
                    .any(|path| path.starts_with(&secret))
            };
            let secrets = entries(&path)
                .filter(|name| is_secret(name))
                .filter(is_untouched);
            let secrets = Vec::from_iter(BTreeSet::from_iter(secrets));
            (path, secrets)
        };
        grants.read = self.widened(read).into_iter().map(with_secrets).collect();
        grants
    }

    fn widened(&self, mut paths: BTreeSet<PathBuf>) -> BTreeSet<PathBuf> {
        loop {
            paths = outermost(paths);
            let mut counts: BTreeMap<&Path, usize> = BTreeMap::new();
            for folder in paths.iter().filter_map(|path| path.parent()) {
                *counts.entry(folder).or_default() += 1;
            }
            let is_worth_it = |(folder, count): &(&Path, usize)| {
                *count >= SEVERAL
                    && self.may_widen_to(folder)
                    && (*count >= MANY || count * 2 >= entries(folder).count())
            };
            let folders = counts.into_iter().filter(is_worth_it);
            let folders = Vec::from_iter(folders.map(|(folder, _)| folder.to_owned()));
            if folders.is_empty() {
                return paths;
            }
            paths.extend(folders);
        }
    }
}

fn is_secret(name: &str) -> bool {
    let mut rests = SECRETS
        .iter()
        .filter_map(|secret| name.strip_prefix(secret));
    rests.any(|rest| rest.is_empty() || rest.starts_with('.'))
}

fn entries(folder: &Path) -> impl Iterator<Item = String> + use<> {
    let all = std::fs::read_dir(folder).into_iter().flatten().flatten();
    all.map(|entry| entry.file_name().to_string_lossy().into_owned())
}

fn outermost(paths: BTreeSet<PathBuf>) -> BTreeSet<PathBuf> {
    let mut sorted = Vec::from_iter(paths);
    sorted.dedup_by(|inner, outer| inner.starts_with(outer));
    sorted.into_iter().collect()
}
