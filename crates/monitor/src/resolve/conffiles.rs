//! The files in /etc that are named after a program of the system's.
//!
//! Any of them could hold a password. But one that is still as its package shipped it is public, and
//! dpkg keeps the checksums that tell.

use std::fs;
use std::path::{Path, PathBuf};

use difc_policy::Diagnostic;
use md5::{Digest, Md5};

use super::System;
use difc_sandbox::files::PathFd;

const STATUS: &str = "/var/lib/dpkg/status";
const SUFFIXES: [&str; 6] = ["", "rc", ".conf", ".cfg", ".d", ".rc"];

#[derive(Debug, Default)]
pub(super) struct Settings {
    pub pristine: Vec<(PathBuf, PathFd)>,
    pub changed: Vec<PathBuf>,
}

/// For the program that was found at `named`.
pub(super) fn of((named, program): &(PathBuf, PathFd), system: &System) -> Settings {
    let mut settings = Settings::default();
    // `mvn` is /usr/share/maven/bin/mvn, and has /etc/maven.
    let package = ["/usr/share", "/usr/lib"]
        .iter()
        .find_map(|root| program.real.strip_prefix(root).ok()?.iter().next());
    let names = [named.file_name(), program.real.file_name(), package]
        .into_iter()
        .flatten();
    let entries =
        names.flat_map(|name| SUFFIXES.map(|suffix| format!("{}{suffix}", name.display())));
    let entries = entries
        .filter(|entry| system.etc.contains(entry))
        .map(|entry| Path::new("/etc").join(entry));
    let entries = Vec::from_iter(entries.filter(|entry| !system.covers(entry)));
    if entries.is_empty() || !program.real.starts_with("/usr") {
        return settings;
    }
    let status = fs::read(STATUS).unwrap_or_default();
    for line in String::from_utf8_lossy(&status)
        .lines()
        .filter(|line| line.starts_with(" /etc/"))
    {
        let Some((path, sum)) = line[1..].split_once(' ') else {
            continue;
        };
        let path = Path::new(path);
        let is_wanted =
            entries.iter().any(|entry| path.starts_with(entry)) && !system.withholds(path);
        let place = is_wanted.then(|| PathFd::open(path).ok()).flatten();
        if let Some(place) = place
            .filter(|place| place.is_file() && place.is_public() && !system.covers(&place.real))
        {
            match fs::read(path)
                .is_ok_and(|bytes| sum.starts_with(&hex::encode(Md5::digest(bytes))))
            {
                true => settings.pristine.push((path.into(), place)),
                false => settings.changed.push(place.real),
            }
        }
    }
    settings
}

pub(super) fn warning(changed: &Path) -> Diagnostic {
    Diagnostic::warning(format!(
        "this program runs without its settings in `{}`",
        changed.display()
    ))
    .note("that file has been changed since it was installed, so it may hold a password")
    .help("grant it if it does not, and the program needs it")
    .urgent()
}
