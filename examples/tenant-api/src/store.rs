//! The confined side: one tenant's files, in its working folder.

use std::fs::{self, File};
use std::io::{self, BufReader};

use difc_guest::StreamReader;
use serde::{Deserialize, Serialize};

#[difc_guest::service]
pub(crate) trait Store {
    fn list(&mut self) -> Result<Vec<String>, Problem>;
    fn put(&mut self, name: &str, contents: StreamReader) -> Result<u64, Problem>;
    fn get(&mut self, name: &str) -> Result<(u64, StreamReader), Problem>;
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Problem {
    NotFound,
    Other(String),
}

impl From<io::Error> for Problem {
    fn from(error: io::Error) -> Self {
        eprintln!("{error}");
        match error.kind() {
            io::ErrorKind::NotFound => Self::NotFound,
            _ => Self::Other(error.to_string()),
        }
    }
}

/// It checks no name: whatever a request says, the kernel keeps it in its own folder.
struct Folder;

const PARTIAL: &str = ".partial";

impl Store for Folder {
    fn list(&mut self) -> Result<Vec<String>, Problem> {
        let entries = fs::read_dir(".")?.map(|entry| Ok(entry?.file_name().display().to_string()));
        let mut names = entries.collect::<io::Result<Vec<_>>>()?;
        names.retain(|name| name != PARTIAL);
        names.sort();
        Ok(names)
    }

    fn put(&mut self, name: &str, contents: StreamReader) -> Result<u64, Problem> {
        // An upload that breaks off is an error here, and so leaves the old file.
        let size = io::copy(
            &mut BufReader::with_capacity(64 << 10, contents),
            &mut File::create(PARTIAL)?,
        )?;
        fs::rename(PARTIAL, name)?;
        eprintln!("stored {name}, {size} bytes");
        Ok(size)
    }

    fn get(&mut self, name: &str) -> Result<(u64, StreamReader), Problem> {
        let (file, (mut writer, reader)) = (
            File::open(name)?,
            difc_guest::stream().map_err(io::Error::other)?,
        );
        let size = file.metadata()?.len();
        std::thread::spawn(move || {
            io::copy(&mut BufReader::with_capacity(64 << 10, file), &mut writer)
                .and_then(|_| writer.finish())
        });
        Ok((size, reader))
    }
}

pub(crate) fn serve() -> difc_guest::Result<()> {
    difc_guest::serve(StoreServer(Folder))
}
