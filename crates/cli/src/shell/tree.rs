//! One tree that the shell may write, as it was before the run.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use difc_policy::Diagnostic;

use super::lists::Lists;
use super::referred;
use super::scan::{Folder, Found, Scan};

const SUFFIX: &str = ".difc-aside";
/// How many names a warning lists.
const NAMED: usize = 50;

#[derive(Debug)]
pub struct Tree {
    pub root: PathBuf,
    pub found: Found,
    known: Folder,
    /// What settings or links lead to, and was missing.
    awaited: Vec<PathBuf>,
}

/// Those that are in no other.
fn outermost(all: BTreeSet<&PathBuf>) -> impl Iterator<Item = &PathBuf> {
    let mut last = None::<&PathBuf>;
    all.into_iter().filter(move |path| {
        let is_outermost = !last.is_some_and(|last| path.starts_with(last));
        last = is_outermost.then_some(*path).or(last);
        is_outermost
    })
}

impl Tree {
    /// One for each of `roots`. `checkout` is the top of the project.
    pub fn scan_all(roots: &[PathBuf], checkout: &Path, lists: &Lists) -> Vec<Self> {
        let mut trees = Vec::from_iter(roots.iter().map(|root| {
            let mut tree = Self {
                root: root.clone(),
                found: Found::default(),
                known: Folder::default(),
                awaited: Vec::new(),
            };
            tree.found = tree.look(lists, false);
            tree
        }));
        for path in referred::all(roots, checkout, trees.iter().map(|tree| &tree.found)) {
            match trees
                .iter_mut()
                .find(|tree| path.starts_with(&tree.root) && !lists.allows(&tree.root, &path))
            {
                Some(tree) if path.symlink_metadata().is_ok() => {
                    tree.found.read_only.extend([path])
                }
                Some(tree) => tree.awaited.push(path),
                None => {}
            }
        }
        trees
    }

    fn look(&mut self, lists: &Lists, is_after_a_run: bool) -> Found {
        let mut scan = Scan {
            root: &self.root,
            lists,
            is_after_a_run,
            found: Found::default(),
        };
        scan.folder(&self.root, &mut self.known);
        scan.found
    }

    /// Nobody knows what a folder holds that cannot be listed.
    pub fn hidden(&self) -> impl Iterator<Item = &PathBuf> {
        outermost(
            self.found
                .hidden
                .iter()
                .chain(self.found.unlisted.iter().map(|(path, _)| path))
                .collect(),
        )
    }

    pub fn read_only(&self) -> impl Iterator<Item = &PathBuf> {
        let is_hidden = |path: &PathBuf| {
            path.ancestors()
                .any(|above| self.found.hidden.contains(above))
        };
        outermost(
            self.found
                .read_only
                .iter()
                .filter(|path| !is_hidden(path))
                .collect(),
        )
    }

    /// A view protects only names that exist, so this renames those that have appeared since the scan.
    pub fn set_aside_new(&mut self, lists: &Lists) -> Option<Diagnostic> {
        let now = self.look(lists, true);
        let was_there = |path: &Path| {
            self.found.read_only.contains(path)
                || self.found.git_folders.contains(path)
                || self
                    .found
                    .unlisted
                    .iter()
                    .any(|(folder, _)| path.starts_with(folder))
        };
        set_aside(&self.root, now, lists, &was_there, &self.awaited)
    }
}

/// Renames what has been `found` and was not there before, and says so.
pub fn set_aside(
    root: &Path,
    found: Found,
    lists: &Lists,
    was_there: &dyn Fn(&Path) -> bool,
    awaited: &[PathBuf],
) -> Option<Diagnostic> {
    let repositories = Vec::from_iter(found.git_folders.iter().filter(|folder| !was_there(folder)));
    let is_in_one = |path: &Path| {
        repositories
            .iter()
            .any(|folder| path.parent() == Some(folder))
    };
    let mut new = BTreeSet::from_iter(
        found
            .read_only
            .iter()
            .filter(|path| !was_there(path) && !is_in_one(path))
            .cloned(),
    );
    for folder in repositories
        .iter()
        .filter(|folder| !lists.allows(root, folder))
    {
        // Without a HEAD it is no repository under any name.
        new.extend(
            [folder.join("HEAD")]
                .into_iter()
                .filter(|head| head.symlink_metadata().is_ok()),
        );
        new.extend(folder.ends_with(".git").then(|| folder.to_path_buf()));
    }
    // A link on the way to such a name is what has to go.
    let first_link = |path: &PathBuf| {
        let links = path
            .ancestors()
            .take_while(|above| *above != root)
            .filter(|above| above.is_symlink());
        links.last().unwrap_or(path).to_owned()
    };
    new.extend(
        awaited
            .iter()
            .filter(|path| path.symlink_metadata().is_ok())
            .map(first_link),
    );

    let shown = |path: &Path| {
        path.strip_prefix(root)
            .unwrap_or(path)
            .display()
            .to_string()
    };
    let (mut failures, mut moves) = (Vec::new(), Vec::new());
    // What lies deepest goes first.
    for path in new.iter().rev() {
        match rename(path) {
            Ok(aside) => moves.push(format!(
                "`{}` is now `{}`",
                shown(path),
                aside.file_name().unwrap_or_default().display()
            )),
            Err(error) => failures.push(format!("`{}` is STILL IN PLACE: {error}", shown(path))),
        }
    }
    let unlisted = found
        .unlisted
        .iter()
        .filter(|(folder, _)| !was_there(folder));
    failures.extend(
        unlisted.map(|(folder, error)| {
            format!("`{:.200}` could not be checked: {error}", shown(folder))
        }),
    );
    let lines = Vec::from_iter(failures.into_iter().chain(moves.into_iter().rev()));
    let more = lines
        .len()
        .checked_sub(NAMED + 1)
        .map(|rest| format!("and {} more, which end in `{SUFFIX}`", rest + 1));
    let warning = Diagnostic::warning(
        "the shell made files that programs outside it would run, so they are set aside",
    );
    let warning = lines
        .iter()
        .take(NAMED)
        .cloned()
        .chain(more)
        .fold(warning, Diagnostic::note);
    (!lines.is_empty()).then(|| {
        warning
            .help("read each before you give it back its name; `--allow NAME` leaves one in place")
    })
}

fn rename(path: &Path) -> io::Result<PathBuf> {
    let folder = path.parent().unwrap_or(path);
    let mode = fs::metadata(folder)?.mode();
    if mode & 0o200 == 0 {
        fs::set_permissions(folder, Permissions::from_mode(mode | 0o200))?;
    }
    let name: String = path
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .chars()
        .take(50)
        .collect();
    let names = (1..).map(|number: u64| match number {
        1 => format!("{name}{SUFFIX}"),
        _ => format!("{name}.{number}{SUFFIX}"),
    });
    let free = names
        .map(|name| folder.join(name))
        .find(|free| free.symlink_metadata().is_err())
        .unwrap_or_default();
    fs::rename(path, &free).map(|()| free)
}
