//! A review on disk: a copy of each tree, and a manifest of what that held at the start.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File, FileTimes, Metadata, Permissions};
use std::io::{self, BufReader, BufWriter, Write};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use nix::fcntl::{Flock, FlockArg};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use serde::{Deserialize, Serialize};

use super::entry::{Entry, Root};
use crate::shell::scan::stamp;
use crate::state::{self, about};

const VERSION: u32 = 1;
const MANIFEST: &str = "manifest.json";
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

/// Paths are percent-encoded, since they need not be UTF-8.
#[derive(Debug, Serialize, Deserialize)]
struct Manifest {
    version: u32,
    trees: Vec<Listing>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Listing {
    root: String,
    /// Each with the stamp of its copy, which spares reading that again.
    entries: BTreeMap<String, (Entry, Option<(u64, Duration)>)>,
}

#[derive(Debug)]
pub struct Review {
    pub id: String,
    pub folder: PathBuf,
    manifest: Manifest,
    /// Held while its shell runs, and while it is applied.
    _lock: Flock<File>,
}

/// One tree of the project, and its copy.
#[derive(Debug)]
pub struct Pair<'a> {
    pub real: PathBuf,
    pub copy: PathBuf,
    /// Otherwise it is the history of a worktree or a submodule.
    pub is_checkout: bool,
    pub review: &'a str,
    listing: &'a Listing,
}

#[derive(Debug)]
pub struct Change {
    /// Relative to its tree.
    pub path: PathBuf,
    pub before: Option<Entry>,
    pub after: Option<Entry>,
}

fn encode(path: &Path) -> String {
    percent_encode(path.as_os_str().as_encoded_bytes(), ESCAPED).to_string()
}

fn decode(text: &str) -> PathBuf {
    OsString::from_vec(percent_decode_str(text).collect()).into()
}

/// Each path beneath `top`, relative to it, and a folder before what it holds. With `is_ours`, what its owner cannot read is opened up.
fn walk(
    top: &Path,
    is_ours: bool,
    visit: &mut dyn FnMut(&Path, &Metadata) -> io::Result<()>,
) -> io::Result<()> {
    let mut pending = vec![PathBuf::new()];
    while let Some(path) = pending.pop() {
        let whole = top.join(&path);
        let mut step = || {
            let file = fs::symlink_metadata(&whole)?;
            let needed = if file.is_dir() { 0o700 } else { 0o400 };
            if is_ours && file.mode() & needed != needed {
                fs::set_permissions(&whole, Permissions::from_mode(file.mode() | needed))?;
            }
            if file.is_dir() {
                for entry in fs::read_dir(&whole)? {
                    pending.push(path.join(entry?.file_name()));
                }
            }
            if path.as_os_str().is_empty() {
                Ok(())
            } else {
                visit(&path, &file)
            }
        };
        step().map_err(about(if is_ours { "read" } else { "copy" }, &whole))?;
    }
    Ok(())
}

fn copy_tree(real: &Path, copy: &Path) -> io::Result<Listing> {
    fs::create_dir(copy)?;
    walk(real, false, &mut |path, file| {
        let (from, to) = (real.join(path), copy.join(path));
        if file.is_dir() {
            fs::create_dir(&to)?;
            fs::set_permissions(&to, Permissions::from_mode(file.mode() | 0o700))?;
        } else if file.is_symlink() {
            symlink(from.read_link()?, to)?;
        } else if file.is_file() {
            // With its times, so that a build does not start over.
            fs::copy(from, &to)?;
            File::open(to)?.set_times(FileTimes::new().set_modified(file.modified()?))?;
        }
        Ok(())
    })?;
    let (root, mut entries) = (Root::new(copy)?, BTreeMap::new());
    walk(copy, true, &mut |path, file| {
        entries.extend(
            root.entry(path)?
                .map(|entry| (encode(path), (entry, stamp(file)))),
        );
        Ok(())
    })?;
    Ok(Listing {
        root: encode(real),
        entries,
    })
}

fn lock(folder: &Path) -> io::Result<Flock<File>> {
    let locked = Flock::lock(File::open(folder)?, FlockArg::LockExclusiveNonblock);
    locked.map_err(|_| {
        io::Error::new(
            io::ErrorKind::ResourceBusy,
            "it is in use, by its shell or by another `difc review`",
        )
    })
}

/// The oldest comes first.
pub fn ids() -> io::Result<Vec<String>> {
    let names = fs::read_dir(state::folder("reviews")?)?
        .flatten()
        .filter_map(|entry| entry.file_name().into_string().ok());
    Ok(std::collections::BTreeSet::from_iter(names)
        .into_iter()
        .collect())
}

/// Also one whose copy was never finished.
pub fn discard(id: &str) -> io::Result<()> {
    let folder = state::folder("reviews")?.join(id);
    let _lock = lock(&folder)?;
    remove(&folder)
}

/// The manifest goes first, so that a half-removed copy is never taken for changes.
fn remove(folder: &Path) -> io::Result<()> {
    if folder.join(MANIFEST).exists() {
        fs::remove_file(folder.join(MANIFEST))?;
    }
    walk(folder, true, &mut |_, _| Ok(()))?;
    fs::remove_dir_all(folder)
}

impl Review {
    /// Copies the trees.
    pub fn begin(roots: &[PathBuf]) -> io::Result<Self> {
        let (reviews, mut time) = (
            state::folder("reviews")?,
            SystemTime::UNIX_EPOCH
                .elapsed()
                .unwrap_or_default()
                .as_secs(),
        );
        let (id, folder) = loop {
            let id = format!("{time:x}");
            match fs::create_dir(reviews.join(&id)) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => time += 1,
                made => break made.map(|()| (id.clone(), reviews.join(id)))?,
            }
        };
        let _lock = lock(&folder)?;
        let fill = || {
            let trees = roots
                .iter()
                .enumerate()
                .map(|(index, root)| copy_tree(root, &folder.join(index.to_string())));
            let manifest = Manifest {
                version: VERSION,
                trees: trees.collect::<io::Result<_>>()?,
            };
            let mut file = BufWriter::new(File::create(folder.join("draft"))?);
            serde_json::to_writer(&mut file, &manifest)?;
            file.flush()?;
            nix::unistd::syncfs(file.get_ref())?;
            fs::rename(folder.join("draft"), folder.join(MANIFEST)).map(|()| manifest)
        };
        let manifest = fill().inspect_err(|_| drop(remove(&folder)))?;
        Ok(Self {
            id,
            folder,
            manifest,
            _lock,
        })
    }

    pub fn open(id: &str) -> io::Result<Self> {
        let folder = state::folder("reviews")?.join(id);
        let _lock = lock(&folder)?;
        let file = File::open(folder.join(MANIFEST))
            .map_err(|_| io::Error::other("its copy was never finished, so it has no changes"))?;
        let manifest: Manifest = serde_json::from_reader(BufReader::new(file))?;
        if manifest.version != VERSION {
            return Err(io::Error::other("it is from a later version of difc"));
        }
        Ok(Self {
            id: id.into(),
            folder,
            manifest,
            _lock,
        })
    }

    /// The project's own comes first.
    pub fn pairs(&self) -> impl Iterator<Item = Pair<'_>> {
        let trees = self.manifest.trees.iter().enumerate();
        trees.map(|(index, listing)| Pair {
            real: decode(&listing.root),
            copy: self.folder.join(index.to_string()),
            is_checkout: index == 0,
            review: &self.id,
            listing,
        })
    }

    pub fn remove(self) -> io::Result<()> {
        remove(&self.folder)
    }
}

impl Pair<'_> {
    /// Whether a relative path was there at the start.
    pub fn had(&self, path: &Path) -> bool {
        self.listing.entries.contains_key(&encode(path))
    }

    /// A folder comes before what it holds.
    pub fn changes(&self) -> io::Result<Vec<Change>> {
        let (root, mut changes) = (Root::new(&self.copy)?, Vec::new());
        let mut unseen = BTreeMap::from_iter(&self.listing.entries);
        walk(&self.copy, true, &mut |path, file| {
            let known = unseen.remove(&encode(path));
            if !known.is_some_and(|(_, then)| then.is_some() && *then == stamp(file)) {
                changes.push(Change {
                    path: path.into(),
                    before: known.map(|(entry, _)| entry.clone()),
                    after: root.entry(path)?,
                });
            }
            Ok(())
        })?;
        changes.retain(|change| change.before != change.after);
        changes.extend(unseen.into_iter().map(|(path, (entry, _))| Change {
            path: decode(path),
            before: Some(entry.clone()),
            after: None,
        }));
        changes.sort_by(|one, other| one.path.cmp(&other.path));
        Ok(changes)
    }
}
