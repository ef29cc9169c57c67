//! Which folder is the project, and what git needs beside it.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use difc_monitor::git_settings;
use difc_policy::Diagnostic;
use sha2::{Digest, Sha256};

use crate::state;

/// Real paths.
#[derive(Debug)]
pub struct Project {
    pub root: PathBuf,
    pub cwd: PathBuf,
    /// Where git keeps this checkout's index.
    git: Option<PathBuf>,
    /// For a worktree or a submodule, the folder outside with its history.
    history: Option<PathBuf>,
}

/// An earlier shell may have left anything there.
fn is_small(file: &Path, bytes: u64) -> bool {
    file.metadata()
        .is_ok_and(|it| it.is_file() && it.len() <= bytes)
}

fn line(file: &Path) -> Option<String> {
    is_small(file, 1 << 20).then(|| Some(fs::read_to_string(file).ok()?.trim_end().to_owned()))?
}

impl Project {
    /// The top of the checkout that the current folder is in, or else that folder.
    pub fn here() -> Result<Self, Diagnostic> {
        let cwd = std::env::current_dir().map_err(|error| {
            Diagnostic::error(format!("cannot find the current folder: {error}"))
        })?;
        let account = nix::unistd::User::from_uid(nix::unistd::geteuid())
            .ok()
            .flatten();
        let homes = std::env::home_dir()
            .into_iter()
            .chain(account.map(|user| user.dir));
        let homes = Vec::from_iter(
            homes
                .filter_map(|home| home.canonicalize().ok())
                .chain(["/".into()]),
        );
        let is_too_wide = |folder: &Path| homes.iter().any(|home| home.starts_with(folder));
        if is_too_wide(&cwd) {
            let error = Diagnostic::error(format!(
                "`{}` is no project: it is /, or is or holds the home folder",
                cwd.display()
            ));
            return Err(error.help("change to the folder that you want to work in"));
        }
        let is_own_checkout = |folder: &&Path| {
            folder
                .join(".git")
                .symlink_metadata()
                .is_ok_and(|git| git.uid() == nix::unistd::geteuid().as_raw())
        };
        let root = cwd
            .ancestors()
            .take_while(|above| !is_too_wide(above))
            .find(is_own_checkout);
        let root = root.unwrap_or(&cwd).to_owned();
        let (git, history) = Self::elsewhere(&root).unzip();
        Ok(Self {
            git: git.or(Some(root.join(".git")).filter(|it| it.is_dir())),
            history,
            root,
            cwd,
        })
    }

    /// A project can name any folder as its own, so only one counts that names the project in return.
    fn elsewhere(root: &Path) -> Option<(PathBuf, PathBuf)> {
        let git = root
            .join(line(&root.join(".git"))?.strip_prefix("gitdir: ")?)
            .canonicalize()
            .ok()?;
        let leads_to = |named: &str, wanted: &Path| {
            git.join(named)
                .canonicalize()
                .is_ok_and(|real| real == wanted)
        };
        let is_worktree =
            line(&git.join("gitdir")).is_some_and(|back| leads_to(&back, &root.join(".git")));
        let is_submodule = || {
            git_settings(&git.join("config"))
                .iter()
                .any(|(key, value)| key == "core.worktree" && leads_to(value, root))
        };
        let history = match git
            .parent()
            .filter(|it| is_worktree && it.ends_with("worktrees"))
        {
            Some(worktrees) => worktrees.parent()?,
            None => is_submodule().then_some(&git)?,
        };
        let is_apart = !history.starts_with(root) && history.join("objects").is_dir();
        is_apart.then(|| (git.clone(), history.into()))
    }

    /// The trees that the shell may write.
    pub fn roots(&self) -> Vec<PathBuf> {
        let is_inside_history = self
            .history
            .as_ref()
            .is_some_and(|history| self.root.starts_with(history));
        let own = (!is_inside_history).then(|| self.root.clone());
        own.into_iter().chain(self.history.clone()).collect()
    }

    /// What git lets the shell see all the same.
    pub fn warnings<'a>(&self, hidden: impl Iterator<Item = &'a PathBuf>) -> Vec<Diagnostic> {
        let Some(git) = &self.git else {
            return Vec::new();
        };
        let hidden = Vec::from_iter(hidden.filter_map(|path| path.strip_prefix(&self.root).ok()));
        let index =
            Some(git.join("index")).filter(|file| !hidden.is_empty() && is_small(file, 256 << 20));
        let index = index
            .and_then(|file| fs::read(file).ok())
            .unwrap_or_default();
        // In the index, a path comes after its length and before a NUL.
        let is_tracked = |path: &&&Path| {
            let name = path.as_os_str().as_encoded_bytes();
            memchr::memmem::find(
                &index,
                &[&name.len().to_le_bytes()[..1], name, &[0]].concat(),
            )
            .is_some()
        };
        let tracked = hidden
            .iter()
            .filter(is_tracked)
            .map(|path| path.to_path_buf());
        let tracked = Some(Vec::from_iter(tracked))
            .filter(|all| !all.is_empty())
            .map(|all| {
                Diagnostic::warning(format!(
                    "git tracks what is hidden: {}",
                    super::names(all.iter().map(|it| it.display()))
                ))
                .note("the shell can read its history, and `git add -A` and `git diff` fail on it")
                .help("if it is no secret, add `--allow NAME`")
            });
        let has_password = |(key, value): &(String, String)| {
            let user = value
                .split_once("://")
                .filter(|(scheme, _)| scheme.starts_with("http"));
            key == "http.extraheader"
                || user.is_some_and(|(_, rest)| {
                    rest.split('/').next().is_some_and(|it| it.contains('@'))
                })
        };
        let settings = git_settings(&self.history.as_ref().unwrap_or(git).join("config"));
        let password = settings
            .iter()
            .find(|setting| has_password(setting))
            .map(|(key, _)| {
                Diagnostic::warning(format!(
                    "the shell can read git's `config`, whose `{key}` seems to hold a credential"
                ))
                .help("keep it outside the project, and send it with `--secret` and `--http`")
            });
        tracked.into_iter().chain(password).collect()
    }

    /// Writes the user's own list of what git ignores, with the hidden files added: `git add -A` would fail on them.
    pub fn ignore_file<'a>(
        &self,
        hidden: impl Iterator<Item = &'a PathBuf>,
    ) -> io::Result<Option<PathBuf>> {
        let literal = |path: &Path| {
            String::from_iter(path.to_string_lossy().chars().flat_map(|c| {
                ['\\', if c == '\n' { '?' } else { c }]
                    .into_iter()
                    .skip(usize::from(!"*?[\\ ".contains(c)))
            }))
        };
        let lines = String::from_iter(
            hidden
                .filter_map(|path| path.strip_prefix(&self.root).ok())
                .map(|path| format!("/{}\n", literal(path))),
        );
        if self.git.is_none() || lines.is_empty() {
            return Ok(None);
        }
        let home = std::env::home_dir().unwrap_or_default();
        let stated = git_settings(&home.join(".gitconfig"))
            .into_iter()
            .rfind(|(key, _)| key == "core.excludesfile");
        let own = home.join(stated.as_ref().map_or(".config/git/ignore", |(_, path)| {
            path.trim_start_matches("~/")
        }));
        let text = format!("{}\n{lines}", line(&own).unwrap_or_default());
        // Named for its text, so that no shell changes another's.
        let file = state::folder("ignore")?.join(format!("{:.16x}", Sha256::digest(&text)));
        if fs::read_to_string(&file).ok().as_ref() != Some(&text) {
            fs::write(&file, text)?;
        }
        Ok(Some(file))
    }
}
