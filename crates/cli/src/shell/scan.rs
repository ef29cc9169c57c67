//! Finds the names of both lists in a tree. A second look reads only the folders that have changed.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, FileType, Metadata, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use difc_monitor::walk;

use super::lists::{IN_GIT, Lists, PACKAGES};

/// All paths are absolute.
#[derive(Debug, Default)]
pub struct Found {
    pub hidden: BTreeSet<PathBuf>,
    /// Some of these may be hidden as well.
    pub read_only: BTreeSet<PathBuf>,
    pub git_folders: BTreeSet<PathBuf>,

    pub unlisted: Vec<(PathBuf, io::Error)>,
    /// The user's patterns that have matched something.
    pub used: BTreeSet<PathBuf>,
}

#[derive(Debug, Default)]
pub struct Folder {
    /// Its inode and the time of its last change, which no program can set back.
    stamp: Option<(u64, Duration)>,
    folders: BTreeMap<OsString, Folder>,
}

pub struct Scan<'a> {
    pub root: &'a Path,
    pub lists: &'a Lists,
    /// Whether it may open up a folder that has been made unreadable.
    pub is_after_a_run: bool,
    pub found: Found,
}

fn is_listed(list: &str, name: &OsStr) -> bool {
    list.split(' ').any(|listed| name == listed)
}

/// `None` if it is so recent that a further change could have the same time.
pub fn stamp(file: &Metadata) -> Option<(u64, Duration)> {
    let changed = Duration::new(
        file.ctime().try_into().ok()?,
        file.ctime_nsec().try_into().ok()?,
    );
    let tick = Duration::from_millis(if changed.subsec_nanos() == 0 {
        2000
    } else {
        20
    });
    (changed + tick < SystemTime::UNIX_EPOCH.elapsed().ok()?).then_some((file.ino(), changed))
}

impl Scan<'_> {
    /// Brings `known` up to date. Links are never followed.
    pub fn folder(&mut self, path: &Path, known: &mut Folder) {
        let entries = fs::symlink_metadata(path).and_then(|folder| {
            if known.stamp.is_some() && known.stamp == stamp(&folder) {
                return Ok(None);
            }
            if self.is_after_a_run && folder.mode() & 0o500 != 0o500 {
                fs::set_permissions(path, Permissions::from_mode(folder.mode() | 0o500))?;
            }
            known.stamp = stamp(&folder);
            let entry = |entry: io::Result<fs::DirEntry>| {
                entry.and_then(|it| Ok((it.file_name(), it.file_type()?)))
            };
            fs::read_dir(path)?
                .map(entry)
                .collect::<io::Result<_>>()
                .map(Some)
        });
        match entries {
            Ok(Some(entries)) => self.entries(path, entries, known),
            Ok(None) => {}
            Err(error) if error.kind() == io::ErrorKind::NotFound => return,
            Err(error) => return self.found.unlisted.push((path.into(), error)),
        }
        for (name, folder) in &mut known.folders {
            self.folder(&path.join(name), folder);
        }
    }

    fn entries(&mut self, path: &Path, entries: Vec<(OsString, FileType)>, known: &mut Folder) {
        // The root's own name counts, for a git folder that lies outside the project.
        let relative = path.strip_prefix(
            self.root
                .parent()
                .filter(|_| self.root.ends_with(".git"))
                .unwrap_or(self.root),
        );
        let (relative, lists) = (relative.unwrap_or(path), self.lists);
        let has = |wanted: &str| entries.iter().any(|(name, _)| name == wanted);
        let is_git = path.ends_with(".git") || has("HEAD") && (has("objects") || has("commondir"));
        if is_git {
            self.found.git_folders.insert(path.into());
        }
        // Branches can have any name.
        let is_exempt = relative
            .iter()
            .any(|name| is_listed(PACKAGES, name) || name == ".git");
        let mut before = std::mem::take(&mut known.folders);
        for (name, kind) in entries {
            let (own_hidden, own_read_only) = (
                lists.always_hidden.find(relative, &name),
                lists.always_read_only.find(relative, &name),
            );
            let is_hidden = own_hidden.is_some()
                || !is_exempt
                    && lists.hidden.find(relative, &name).is_some()
                    && lists.examples.find(relative, &name).is_none()
                    && may_be_secret(&path.join(&name), kind);
            let is_read_only = own_read_only.is_some()
                || is_git && is_listed(IN_GIT, &name)
                || name == ".git" && !kind.is_dir()
                || !is_exempt && lists.read_only.find(relative, &name).is_some();
            let allowed = (is_hidden || is_read_only)
                .then(|| lists.allowed.find(relative, &name))
                .flatten();
            self.found.used.extend(
                [own_hidden, own_read_only, allowed]
                    .into_iter()
                    .flatten()
                    .map(PathBuf::from),
            );
            if (is_hidden || is_read_only) && allowed.is_none() {
                let file = path.join(&name);
                // To cover a link covers what it leads to, which must not be the whole project.
                if kind.is_symlink()
                    && !self.is_after_a_run
                    && self.root.starts_with(walk(&file).real)
                {
                    continue;
                }
                self.found.hidden.extend(is_hidden.then(|| file.clone()));
                self.found.read_only.extend(is_read_only.then_some(file));
            }
            if kind.is_dir() {
                let folder = before.remove(&name).unwrap_or_default();
                known.folders.insert(name, folder);
            }
        }
    }
}

/// A virtual environment may be called `.env`, and programs need the certificates that they ship.
fn may_be_secret(path: &Path, kind: FileType) -> bool {
    if kind.is_dir() {
        return !path.join("pyvenv.cfg").exists() && path.extension().is_none_or(|it| it != "key");
    }
    let mut text = String::new();
    let is_read = kind.is_file()
        && path
            .extension()
            .is_some_and(|it| it == "pem" || it == "key")
        && File::open(path)
            .and_then(|file| file.take(4 << 20).read_to_string(&mut text))
            .is_ok();
    let mut blocks = text.split("-----BEGIN ").skip(1).peekable();
    !(is_read
        && blocks.peek().is_some()
        && blocks.all(|block| block.starts_with("CERTIFICATE") || block.starts_with("PUBLIC KEY")))
}
