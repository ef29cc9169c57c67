//! From the name of a program to the files that running it takes.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use difc_core::spec::Spec;
use difc_policy::{Diagnostic, Resolved};
use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};

use super::conffiles;
use super::inputs::Input;
use super::libraries::Loader;
use super::system::System;
use crate::error::{ErrorKind, reason};
use difc_sandbox::files::{PathFd, own_link};

/// The program of a domain with `exec = "self"`.
pub(super) const HOST_BINARY: &str = "/proc/self/exe";

/// How much of a `#!` line the kernel reads.
const SHEBANG_BYTES: u64 = 256;

/// The kernel follows four interpreters, and `env` starts the count again.
const MAX_INTERPRETERS: usize = 16;

#[derive(Debug, Default)]
pub(crate) struct Program {
    /// What is executed. Symlinks stay, because programs act on the name that they are run by.
    pub path: PathBuf,
    /// The program, its interpreters, its libraries, and its settings as its package has them.
    pub files: Vec<Arc<PathFd>>,
    pub resolved: Vec<Resolved>,
    /// The folders that it, its libraries or its variables have the loader search.
    pub library_folders: Vec<PathBuf>,
    /// Its files in /etc that are left out, because they are not as its package has them.
    pub changed_settings: Vec<PathBuf>,
    /// The path by which each of `files` was found.
    named: Vec<PathBuf>,
    pub(super) search: Option<Search>,
}

impl Program {
    /// The files that can be replaced. The host's own binary stays the one that runs.
    pub(super) fn inputs(&self) -> impl Iterator<Item = Input> {
        let all = self.named.iter().zip(&self.resolved).zip(&self.files);
        all.filter(|((named, _), _)| *named != Path::new(HOST_BINARY))
            .map(|((named, way), file)| Input::new(named.clone(), way.clone(), Some(file), true))
    }

    /// What `search` finds now, unless a domain could have had a hand in what is new.
    pub(super) fn successor(
        &self,
        search: &Search,
        system: &System,
        spec: &Spec,
    ) -> Result<Self, String> {
        let mut new = search
            .run(system)
            .map_err(|missing| missing.problem.message)?;
        if search.name == HOST_BINARY {
            (new.files[0], new.resolved[0]) =
                (Arc::clone(&self.files[0]), self.resolved[0].clone());
        }
        let known = Vec::from_iter(self.inputs());
        let mut changed = known.iter().filter(|input| input.has_changed());
        changed
            .find_map(|input| input.distrust(spec))
            .map_or(Ok(()), Err)?;
        new.inputs()
            .filter(|input| !known.contains(input))
            .try_for_each(|input| input.may_follow(spec))?;
        Ok(new)
    }
}

/// All that finding a program depends on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Search {
    pub name: OsString,
    /// What the program's name is relative to.
    pub folder: PathBuf,
    /// What its interpreter's is.
    pub cwd: PathBuf,
    pub path: OsString,
    pub library_path: Option<OsString>,
    pub preload: Vec<OsString>,
    pub system: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Missing {
    pub kind: ErrorKind,
    pub problem: Diagnostic,
}

impl Search {
    pub(super) fn run(&self, system: &System) -> Result<Program, Missing> {
        let first = self.find(&self.name, &self.folder)?;
        // A script sees the name that it was run by, so keep a relative one where it works.
        let as_named = has_slash(&self.name) && self.folder == self.cwd;
        let path = if as_named {
            PathBuf::from(&self.name)
        } else {
            first.0.clone()
        };

        let mut chain = vec![first];
        let mut next = 0;
        while let Some((script, place)) = chain.get(next).filter(|_| next < MAX_INTERPRETERS) {
            let interpreters = self.interpreters(place).map_err(|missing| {
                let note = format!("the first line of `{}` names it", script.display());
                Missing {
                    problem: missing.problem.note(note),
                    ..missing
                }
            })?;
            chain.extend(interpreters);
            next += 1;
        }
        let loader = Loader {
            cwd: &self.cwd,
            library_path: self.library_path.as_deref(),
            preload: &self.preload,
            system: self.system.then_some(system),
        };
        let (mut library_folders, mut warnings) = (Vec::new(), Vec::new());
        for libraries in Vec::from_iter(chain.iter().map(|(_, place)| loader.needed(place))) {
            chain.extend(libraries.files);
            library_folders.extend(libraries.folders);
        }
        if self.system {
            let settings = conffiles::of(&chain[0], system);
            chain.extend(settings.pristine);
            warnings = settings.changed;
        }

        let resolved = chain
            .iter()
            .map(|(named, place)| super::resolved(place, named))
            .collect();
        Ok(Program {
            path,
            named: chain.iter().map(|(named, _)| named.clone()).collect(),
            search: Some(self.clone()),
            files: chain
                .into_iter()
                .map(|(_, place)| Arc::new(place))
                .collect(),
            resolved,
            library_folders,
            changed_settings: warnings,
        })
    }

    fn folders(&self, list: &OsStr) -> Vec<PathBuf> {
        std::env::split_paths(list)
            .map(|folder| self.cwd.join(folder))
            .collect()
    }

    /// Looks for an executable as a shell does.
    fn find(&self, name: &OsStr, folder: &Path) -> Result<(PathBuf, PathFd), Missing> {
        let list = self.path.as_os_str();
        let folders = if has_slash(name) {
            vec![folder.to_owned()]
        } else {
            self.folders(list)
        };
        let mut refusal = None;
        for path in folders.into_iter().map(|folder| folder.join(name)) {
            match PathFd::open(&path) {
                Ok(place) if place.is_file() && access(&path, AccessFlags::X_OK).is_ok() => {
                    return Ok((path, place));
                }
                Ok(place) if place.is_file() => refusal = Some("it is not executable".to_owned()),
                _ if !has_slash(name) => {}
                Ok(_) => refusal = Some("it is not a regular file".to_owned()),
                Err(Errno::ENOENT) => {}
                Err(errno) => refusal = Some(reason(errno)),
            }
        }
        let shown = name.display();
        Err(match refusal {
            Some(why) => Missing {
                kind: ErrorKind::NotExecutable,
                problem: Diagnostic::error(format!("cannot run `{shown}`: {why}")),
            },
            None => Missing {
                kind: ErrorKind::NotFound,
                problem: Diagnostic::error(format!("cannot find the program `{shown}`"))
                    .help(hint(name, folder, list)),
            },
        })
    }

    /// What a script's first line names: an interpreter, or `env` and what that is to run.
    fn interpreters(&self, script: &PathFd) -> Result<Vec<(PathBuf, PathFd)>, Missing> {
        let mut head = Vec::new();
        // A program can be executable without being readable. It is no script then.
        let _ = File::open(own_link(script.as_fd()))
            .and_then(|file| file.take(SHEBANG_BYTES).read_to_end(&mut head));
        let line = head
            .strip_prefix(b"#!")
            .unwrap_or_default()
            .split(|&byte| byte == b'\n')
            .next();
        let mut words = line
            .unwrap_or_default()
            .split(|byte| b" \t".contains(byte))
            .filter(|word| !word.is_empty());
        let Some(interpreter) = words.next().map(|word| Path::new(OsStr::from_bytes(word))) else {
            return Ok(Vec::new());
        };
        let mut found = vec![self.find(self.cwd.join(interpreter).as_os_str(), &self.cwd)?];
        if interpreter.ends_with("env") {
            // Only a bare name that env will run, or a script could pick any executable to read.
            let mut words = words.map(|word| word.strip_prefix(b"-S").unwrap_or(word));
            let name = words
                .find(|word| !word.is_empty() && !word.contains(&b'='))
                .map(OsStr::from_bytes);
            found.extend(
                name.filter(|name| !has_slash(name))
                    .and_then(|name| self.find(name, &self.cwd).ok()),
            );
        }
        Ok(found)
    }
}

fn has_slash(name: &OsStr) -> bool {
    name.as_bytes().contains(&b'/')
}

fn hint(name: &OsStr, folder: &Path, path: &OsStr) -> String {
    if name.as_bytes().ends_with(b"\r") {
        "the script has Windows line endings; save it with Unix ones".to_owned()
    } else if has_slash(name) {
        format!("there is no file at `{}`", folder.join(name).display())
    } else if folder.join(name).is_file() {
        format!(
            "a bare name is looked up in PATH; did you mean `./{}`?",
            name.display()
        )
    } else if name.as_bytes().contains(&b' ') {
        "no shell splits the command, so give each argument as a word of its own".to_owned()
    } else {
        format!("it is in no folder of PATH, which is `{}`", path.display())
    }
}
