//! The folder in which difc keeps what has to outlast a run.

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

/// The real path of `name` in it, which is made if need be, for this user alone.
pub fn folder(name: &str) -> io::Result<PathBuf> {
    let stated = std::env::var_os("XDG_STATE_HOME")
        .map(PathBuf::from)
        .filter(|path| path.is_absolute());
    let base = stated.or_else(|| Some(std::env::home_dir()?.join(".local/state")));
    let path = base
        .ok_or_else(|| io::Error::other("HOME is not set"))?
        .join("difc")
        .join(name);
    let made = DirBuilder::new().recursive(true).mode(0o700).create(&path);
    made.and_then(|()| path.canonicalize())
        .map_err(about("make", &path))
}

/// Adds to an error what was tried.
pub fn about<E: Into<io::Error>>(verb: &str, path: &Path) -> impl FnOnce(E) -> io::Error {
    move |error| {
        let error = error.into();
        io::Error::new(
            error.kind(),
            format!("cannot {verb} `{}`: {error}", path.display()),
        )
    }
}
