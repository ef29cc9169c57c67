//! The names that `difc shell` hides, and those that it keeps read-only. docs/shell.md shows the same.

use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};

use difc_policy::{Glob, Match};

pub const HIDDEN: &str = "
    .env* *.pem *.key *.p12 *.pfx *.ppk id_rsa id_dsa id_ecdsa id_ecdsa_sk id_ed25519 id_ed25519_sk
    .ssh .aws .gnupg .netrc .git-credentials .npmrc .pypirc .pgpass
    .cargo/credentials* .docker/config.json .gem/credentials .kube/config .m2/settings.xml";

pub const EXAMPLES: &str = ".env*example* .env*sample* .env*template* .env*.dist";

/// What a program outside runs, or takes commands from, without being asked to build the project.
pub const READ_ONLY: &str = "
    .gitconfig .gitmodules .githooks .husky .pre-commit-config.yaml lefthook.yml .lefthook.yml
    .vscode *.code-workspace .idea .zed .helix .devcontainer .exrc .nvim.lua .nvimrc .dir-locals.el
    .envrc .direnv .mise.toml mise.toml .bashrc .bash_profile .profile .zshrc .zshenv .zprofile .ripgreprc .gdbinit
    .claude .mcp.json .codex .cursor .gemini .aider.conf.yml .opencode opencode.json";

/// The same in each of git's own folders.
pub const IN_GIT: &str = "hooks config config.worktree commondir gitdir";

/// Package managers remove and refill these, so only git's names count in them.
pub const PACKAGES: &str = "node_modules site-packages";

/// Patterns for the last parts of a path, at any depth.
#[derive(Debug, Default)]
pub struct Patterns(Vec<Pattern>);

#[derive(Debug)]
struct Pattern {
    text: PathBuf,
    glob: Glob,
    /// What every name that it matches starts and ends with. This rules out nearly all of them.
    ends: (Vec<u8>, Vec<u8>),
}

impl Patterns {
    pub fn new<'a>(list: &'a str, more: impl IntoIterator<Item = &'a Path>) -> Self {
        let pattern = |text: &Path| {
            let text = PathBuf::from_iter(
                text.components()
                    .filter(|part| matches!(part, Component::Normal(_))),
            );
            let name = text.file_name()?.as_encoded_bytes();
            let mut pieces = name.split(|byte| b"*?".contains(byte));
            let first = pieces.next()?;
            let ends = (first.into(), pieces.next_back().unwrap_or(first).into());
            Some(Pattern {
                glob: Glob::new(&Path::new("**").join(&text))?,
                ends,
                text,
            })
        };
        Self(
            list.split_whitespace()
                .map(Path::new)
                .chain(more)
                .filter_map(pattern)
                .collect(),
        )
    }

    /// The first pattern that matches `name` in the relative path `folder`.
    pub fn find(&self, folder: &Path, name: &OsStr) -> Option<&Path> {
        let bytes = name.as_encoded_bytes();
        let may_match = |(start, end): &(Vec<u8>, Vec<u8>)| {
            start.first().is_none_or(|byte| bytes.first() == Some(byte))
                && end.last().is_none_or(|byte| bytes.last() == Some(byte))
                && bytes.starts_with(start)
                && bytes.ends_with(end)
        };
        let mut candidates = self.0.iter().filter(|pattern| may_match(&pattern.ends));
        candidates
            .find(|pattern| pattern.glob.test(&folder.join(name)) == Match::Yes)
            .map(|pattern| pattern.text.as_path())
    }
}

#[derive(Debug, Default, clap::Args)]
pub struct Changes {
    /// Also hide what has this name, at any depth; `*` and `?` are wildcards
    #[arg(long, value_name = "PATTERN")]
    pub hide: Vec<PathBuf>,
    /// Also keep it read-only, and set it aside if it is new
    #[arg(long, value_name = "PATTERN")]
    pub read_only: Vec<PathBuf>,
    /// Take it out of both lists, as in `--allow .env.test` or `--allow .git/config`
    #[arg(long, value_name = "PATTERN")]
    pub allow: Vec<PathBuf>,
}

#[derive(Debug)]
pub struct Lists {
    pub hidden: Patterns,
    pub examples: Patterns,
    /// The user's own, which have no exceptions.
    pub always_hidden: Patterns,
    pub read_only: Patterns,
    pub always_read_only: Patterns,
    pub allowed: Patterns,
}

impl Lists {
    /// Whether `--allow` names this path beneath `root`.
    pub fn allows(&self, root: &Path, path: &Path) -> bool {
        let relative = path.strip_prefix(root).unwrap_or(path);
        relative
            .parent()
            .zip(relative.file_name())
            .is_some_and(|(folder, name)| self.allowed.find(folder, name).is_some())
    }

    /// An absolute pattern is one in `project`.
    pub fn new(changes: &Changes, project: &Path) -> Self {
        let own = |patterns: &[PathBuf]| {
            Patterns::new(
                "",
                patterns
                    .iter()
                    .map(|it| it.strip_prefix(project).unwrap_or(it)),
            )
        };
        Self {
            hidden: Patterns::new(HIDDEN, []),
            examples: Patterns::new(EXAMPLES, []),
            always_hidden: own(&changes.hide),
            read_only: Patterns::new(READ_ONLY, []),
            always_read_only: own(&changes.read_only),
            allowed: own(&changes.allow),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_shows_the_lists() {
        let manual =
            std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/shell.md"))
                .unwrap_or_default();
        for name in [HIDDEN, EXAMPLES, READ_ONLY, IN_GIT, PACKAGES]
            .iter()
            .flat_map(|list| list.split_whitespace())
        {
            assert!(manual.contains(&format!("`{name}`")), "{name}");
        }
    }
}
