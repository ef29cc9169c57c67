//! Reads git's settings without running git, which would run whatever they name.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

const SETTINGS_BYTES: u64 = 1 << 20;

/// It may be a named pipe that a domain has left.
pub(super) fn read_small(path: &Path) -> Option<String> {
    let (file, mut bytes) = (
        File::options()
            .read(true)
            .custom_flags(libc::O_NONBLOCK)
            .open(path)
            .ok()?,
        Vec::new(),
    );
    file.take(SETTINGS_BYTES).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into())
}

/// Each `section.key`, in lower case and without any subsection, with its value. Includes are not followed.
pub fn git_settings(file: &Path) -> Vec<(String, String)> {
    let (text, mut section, mut all) = (read_small(file).unwrap_or_default(), "", Vec::new());
    for mut line in text.lines().map(str::trim) {
        if let Some((heading, rest)) = line.strip_prefix('[').and_then(|it| it.split_once(']')) {
            (section, line) = (heading.split([' ', '.']).next().unwrap_or_default(), rest);
        }
        if let Some((key, value)) = line.split_once('=') {
            let value = match value.trim().strip_prefix('"') {
                Some(quoted) => quoted.split('"').next(),
                None => value.split(['#', ';']).next().map(str::trim),
            };
            all.push((
                format!("{section}.{}", key.trim()).to_lowercase(),
                value.unwrap_or_default().into(),
            ));
        }
    }
    all
}

/// The variables that say who commits. The user's own settings may hold tokens, so they are not granted.
pub(super) fn identity() -> Vec<(&'static str, String)> {
    let home = std::env::home_dir().unwrap_or_default();
    let folder = std::env::var_os("XDG_CONFIG_HOME").map_or(home.join(".config"), PathBuf::from);
    let settings = [
        git_settings(&folder.join("git/config")),
        git_settings(&home.join(".gitconfig")),
    ]
    .concat();
    let variables = [
        ("GIT_AUTHOR_NAME", "user.name"),
        ("GIT_COMMITTER_NAME", "user.name"),
        ("GIT_AUTHOR_EMAIL", "user.email"),
        ("GIT_COMMITTER_EMAIL", "user.email"),
    ];
    let value = |(name, key): (&'static str, &str)| {
        let stated = || Some(settings.iter().rfind(|(other, _)| other == key)?.1.clone());
        Some((name, std::env::var(name).ok().or_else(stated)?))
    };
    variables.into_iter().filter_map(value).collect()
}
