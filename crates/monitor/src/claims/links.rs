//! Hard and symbolic links that were made beforehand, as `cp -l`, `git clone` and pnpm make them.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::{self, Metadata};
use std::io::ErrorKind;
use std::ops::Bound;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use difc_core::flows::Target;
use difc_policy::Alias;

use crate::resolve::{System, walk};

/// How much a check may look at, over all claims.
const MOST_FILES: usize = 200_000;
const MOST_TIME: Duration = Duration::from_secs(5);
/// These hold no file that anyone has stored.
const VIRTUAL: [&str; 2] = ["/proc", "/sys"];

#[derive(Debug)]
pub(super) struct Links<'a> {
    system: &'a System,
    files_left: usize,
    deadline: Instant,
    listed: HashSet<PathBuf>,
    /// By device and inode, each file that has several names.
    hard: BTreeMap<(u64, u64), Names>,
    symbolic: Vec<(PathBuf, PathBuf)>,
    /// Folders that were not read to their end, and files whose other names may be in such a one.
    unchecked: Vec<PathBuf>,
    /// The folders that could not be listed at all.
    pub unlisted: Vec<PathBuf>,
}

#[derive(Debug)]
struct Names {
    count: u64,
    found: Vec<PathBuf>,
}

impl<'a> Links<'a> {
    pub(super) fn new(system: &'a System) -> Self {
        Self {
            system,
            files_left: MOST_FILES,
            deadline: Instant::now() + MOST_TIME,
            listed: HashSet::new(),
            hard: BTreeMap::new(),
            symbolic: Vec::new(),
            unchecked: Vec::new(),
            unlisted: Vec::new(),
        }
    }

    /// Notes the links at and beneath `roots`, and in the files that their symbolic links lead to.
    pub(super) fn look_in(&mut self, roots: &[PathBuf]) {
        let mut followed = self.symbolic.len();
        for root in roots {
            self.walk(root, true);
        }
        while let Some((link, target)) = self.symbolic.get(followed).cloned() {
            followed += 1;
            if !self.walk(&target, true) {
                self.unchecked.push(link);
            }
        }
    }

    /// Notes the hard links of one file.
    pub(super) fn look_at(&mut self, file: &Path) {
        if let Some(metadata) = file
            .symlink_metadata()
            .ok()
            .filter(|metadata| metadata.is_file() && !self.system.covers(file))
        {
            self.note(file.into(), &metadata, true);
        }
    }

    /// Looks in `grants` for the names that the files seen so far have elsewhere.
    pub(super) fn find_other_names<'b>(&mut self, mut grants: impl Iterator<Item = &'b Path>) {
        let is_partial = |names: &Names| (names.found.len() as u64) < names.count;
        let mut is_whole = true;
        while self.hard.values().any(is_partial)
            && let Some(grant) = grants.next()
        {
            is_whole &= self.walk(grant, false);
        }
        let partial = self
            .hard
            .values()
            .filter(|names| !is_whole && is_partial(names));
        self.unchecked
            .extend(partial.map(|names| names.found[0].clone()));
    }

    /// False if a part was left unread. Only where it `matters` is a new link noted.
    fn walk(&mut self, root: &Path, matters: bool) -> bool {
        let (mut pending, mut is_whole) = (Vec::new(), true);
        if let Ok(metadata) = root.symlink_metadata() {
            pending.extend(self.note(root.into(), &metadata, matters));
        }
        while let Some(folder) = pending.pop() {
            if VIRTUAL.iter().any(|root| folder.starts_with(root))
                || !self.listed.insert(folder.clone())
            {
                continue;
            }
            let entries = match fs::read_dir(&folder) {
                Ok(entries) => entries,
                // Nothing of ours can be a link to what is in another user's closed folder.
                Err(error) => {
                    let is_ours = folder
                        .metadata()
                        .is_ok_and(|folder| folder.uid() == nix::unistd::geteuid().as_raw());
                    let is_open = folder.join(".").symlink_metadata().is_ok();
                    if error.kind() != ErrorKind::NotFound && (is_ours || is_open) {
                        is_whole = false;
                        self.unlisted.extend(matters.then_some(folder));
                    }
                    continue;
                }
            };
            for entry in entries.flatten() {
                if self.files_left == 0 || Instant::now() > self.deadline {
                    (is_whole, pending) = (false, Vec::new());
                    break;
                }
                self.files_left -= 1;
                if let Ok(metadata) = entry.metadata() {
                    pending.extend(self.note(entry.path(), &metadata, matters));
                }
            }
        }
        self.unchecked
            .extend((matters && !is_whole).then(|| root.into()));
        is_whole
    }

    /// Gives back a folder, to be listed.
    fn note(&mut self, path: PathBuf, metadata: &Metadata, matters: bool) -> Option<PathBuf> {
        let key = (metadata.dev(), metadata.ino());
        if metadata.is_dir() {
            return Some(path);
        } else if metadata.is_symlink() && matters {
            // A virtual environment's `python` is no secret, and neither is /dev/null.
            let target = walk(&path).real;
            let is_inert = Target::of_path(&target, None).is_empty();
            let is_software = target
                .metadata()
                .is_ok_and(|file| file.is_file() && file.mode() & 0o111 != 0)
                || target.to_string_lossy().contains(".so");
            if !(is_inert || is_software && self.system.covers(&target))
                && self.listed.insert(path.clone())
            {
                self.symbolic.push((path, target));
            }
        } else if metadata.nlink() > 1 && (matters || self.hard.contains_key(&key)) {
            let new = || Names {
                count: metadata.nlink(),
                found: Vec::new(),
            };
            let names = self.hard.entry(key).or_insert_with(new);
            names
                .found
                .extend(self.listed.insert(path.clone()).then_some(path));
        }
        None
    }

    pub(super) fn hard(&self) -> Vec<Alias> {
        let pairs = self.hard.values().flat_map(|names| names.found.windows(2));
        let partial = self
            .hard
            .values()
            .filter(|names| (names.found.len() as u64) < names.count);
        let partial = partial
            .flat_map(|names| &names.found)
            .cloned()
            .map(Alias::Elsewhere);
        pairs
            .map(|pair| Alias::Same(pair[0].clone(), pair[1].clone()))
            .chain(partial)
            .collect()
    }

    /// Each symbolic link in `roots`, with where it leads, and where the links there lead in turn.
    pub(super) fn symbolic(&self, roots: &[PathBuf]) -> Vec<Alias> {
        let links = BTreeMap::from_iter(
            self.symbolic
                .iter()
                .map(|(link, target)| (link.as_path(), target)),
        );
        let beneath = |top: &Path| {
            let all = links
                .range::<Path, _>((Bound::Included(top), Bound::Unbounded))
                .take_while(|(link, _)| link.starts_with(top));
            Vec::from_iter(all.map(|(link, target)| (*link, *target)))
        };
        let mut aliases = Vec::new();
        for root in BTreeSet::from_iter(roots) {
            let (mut pending, mut seen) = (beneath(root), HashSet::new());
            while let Some((first, target)) = pending.pop() {
                aliases.push(Alias::Symlink(first.into(), target.clone()));
                if !target.starts_with(root) && seen.insert(target) {
                    pending.extend(beneath(target).into_iter().map(|(_, next)| (first, next)));
                }
            }
        }
        aliases
    }

    /// The names that were found for a file that has several.
    pub(super) fn names_of(&self, file: &Path) -> &[PathBuf] {
        let key = file
            .symlink_metadata()
            .map(|metadata| (metadata.dev(), metadata.ino()));
        key.ok()
            .and_then(|key| self.hard.get(&key))
            .map_or(&[], |names| &names.found)
    }

    /// Every other name that the links give to the files in `roots`.
    pub(super) fn into_other_names(self, roots: &[PathBuf]) -> OtherNames {
        OtherNames {
            symbolic: self.symbolic(roots),
            hard: self.hard,
        }
    }

    /// The first of `roots` in which a link may have been missed.
    pub(super) fn unchecked<'b>(&self, roots: &'b [PathBuf]) -> Option<&'b Path> {
        let overlaps = |root: &&PathBuf| {
            self.unchecked
                .iter()
                .any(|unchecked| unchecked.starts_with(root) || root.starts_with(unchecked))
        };
        roots.iter().find(overlaps).map(AsRef::as_ref)
    }
}

/// What is remembered of the links until the launch, whose streams may be such files.
#[derive(Debug, Default)]
pub(crate) struct OtherNames {
    hard: BTreeMap<(u64, u64), Names>,
    symbolic: Vec<Alias>,
}

impl OtherNames {
    /// A file's own real path first.
    pub(super) fn of(&self, real: &Path, identity: (u64, u64)) -> Vec<PathBuf> {
        let hard = self
            .hard
            .get(&identity)
            .into_iter()
            .flat_map(|names| &names.found);
        let mut names = Vec::from_iter(std::iter::once(real.to_owned()).chain(hard.cloned()));
        let links = self.symbolic.iter().filter_map(|alias| match alias {
            Alias::Symlink(link, target) if names.iter().any(|name| name.starts_with(target)) => {
                Some(link.clone())
            }
            _ => None,
        });
        names.extend(Vec::from_iter(links));
        names
    }
}
