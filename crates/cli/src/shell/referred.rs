//! What runs later because git's settings, or a link among the read-only names, lead to it.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use difc_monitor::{git_settings, walk};

use super::scan::Found;

/// As many as git follows.
const INCLUDES: usize = 10;

/// Real paths, and the links on the way to them. They need not exist.
struct Referred<'a> {
    roots: &'a [PathBuf],
    paths: BTreeSet<PathBuf>,
}

/// Those that lie in `roots`. `checkout` is the top of the project.
pub fn all<'a>(
    roots: &[PathBuf],
    checkout: &Path,
    scans: impl Iterator<Item = &'a Found>,
) -> BTreeSet<PathBuf> {
    let mut referred = Referred {
        roots,
        paths: BTreeSet::new(),
    };
    referred.settings(
        &std::env::home_dir().unwrap_or_default().join(".gitconfig"),
        &[checkout.into()],
        INCLUDES,
    );
    for found in scans {
        found.read_only.iter().for_each(|path| referred.links(path));
        for git in &found.git_folders {
            let stated = git_settings(&git.join("config"))
                .into_iter()
                .filter(|(key, _)| key == "core.worktree");
            let beside = git
                .parent()
                .filter(|_| git.ends_with(".git"))
                .map(PathBuf::from);
            let own = (!git.starts_with(checkout) || roots.len() == 1 && roots[0] != checkout)
                .then(|| checkout.into());
            let tops = Vec::from_iter(
                stated
                    .map(|(_, top)| git.join(top))
                    .chain(beside)
                    .chain(own),
            );
            for name in ["config", "config.worktree"] {
                referred.settings(&git.join(name), &tops, INCLUDES);
            }
        }
    }
    referred.paths
}

impl Referred<'_> {
    /// Hooks are found from the top of whichever checkout uses these settings.
    fn settings(&mut self, file: &Path, tops: &[PathBuf], depth: usize) {
        for (key, value) in git_settings(file) {
            let home = || Some(std::env::home_dir()?.join(value.strip_prefix("~/")?));
            let path = home().unwrap_or_else(|| value.clone().into());
            match key.as_str() {
                "core.hookspath" | "core.fsmonitor"
                    if !["true", "false"].contains(&value.as_str()) =>
                {
                    tops.iter().for_each(|top| self.add(&top.join(&path)));
                }
                "include.path" | "includeif.path" if depth > 0 => {
                    let included = file.with_file_name(path);
                    let is_new = !self.paths.contains(&walk(&included).real);
                    self.add(&included);
                    self.settings(&included, tops, if is_new { depth - 1 } else { 0 });
                }
                _ => {}
            }
        }
    }

    /// Adds where the links at or beneath `path` lead.
    fn links(&mut self, path: &Path) {
        if path.is_symlink() {
            self.add(path);
        } else {
            fs::read_dir(path)
                .into_iter()
                .flatten()
                .flatten()
                .for_each(|entry| self.links(&entry.path()));
        }
    }

    fn add(&mut self, path: &Path) {
        let way = walk(path);
        for step in way.links.into_iter().chain([way.real]) {
            let is_inside =
                |root: &PathBuf| step.starts_with(root) && !root.starts_with(walk(&step).real);
            if self.roots.iter().any(is_inside)
                && self.paths.insert(step.clone())
                && !step.is_symlink()
            {
                self.links(&step);
            }
        }
    }
}
