//! JSON files beneath the folder that is the program's argument.

use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

fn path(name: &str) -> Result<PathBuf> {
    let folder = std::env::args_os().nth(1).context("no folder is given")?;
    Ok(PathBuf::from(folder).join(name))
}

pub fn load<T: Default + DeserializeOwned>(name: &str) -> Result<T> {
    match std::fs::read(path(name)?) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(T::default()),
        text => serde_json::from_slice(&text?).with_context(|| format!("{name} is damaged")),
    }
}

/// Replaces the file, unless writing the new one or `confirm` fails.
pub fn save(
    name: &str,
    value: &impl Serialize,
    confirm: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let path = path(name)?;
    let mut file = tempfile::NamedTempFile::new_in(path.parent().context("no folder is given")?)?;
    file.write_all(&serde_json::to_vec_pretty(value)?)?;
    file.as_file().sync_all()?;
    confirm()?;
    file.persist(path)?;
    Ok(())
}
