//! Opens an audit log, or a usage file, only where no domain can write or forge it.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use difc_policy::{Action, Analysis, Diagnostic, Question};

use crate::error::{Error, ErrorKind};

pub(crate) fn open(path: &Path, what: &str, analysis: &Analysis) -> Result<File, Error> {
    let shown = path.display();
    let failed = |error: io::Error| Error::cannot(format!("open {what} `{shown}`"), error);
    let refuse = |why: &str| {
        let problem = Diagnostic::error(format!("`{shown}` cannot be {what}: {why}"));
        let help = "name a file of its own, outside every grant";
        Err(Error::new(ErrorKind::Policy, problem.help(help)))
    };
    let whole = std::path::absolute(path).map_err(failed)?;
    let real = located(&whole).map_err(failed)?;
    if real.symlink_metadata().is_ok_and(|file| !file.is_file()) {
        return refuse("it is not an ordinary file");
    }
    let domains = &analysis.policy().domains;
    let who_may = |action: Action, path: &Path| {
        let may = |name: &&str| {
            let question = Question::about_file(name, action, path).ok();
            let answer = question.and_then(|question| analysis.explain(&question).ok());
            answer.is_none_or(|answer| answer.allowed)
        };
        domains.iter().map(|domain| domain.name.as_str()).find(may)
    };

    let links = whole.ancestors().filter(|above| above.is_symlink());
    let mut names = links
        .filter_map(|link| located(link).ok())
        .chain([real.clone()]);
    if let Some(name) = names.find_map(|name| who_may(Action::Write, &name)) {
        return refuse(&format!("`{name}` could write or replace it"));
    }
    // One domain chooses names in it, so another that read it would have a channel.
    if let Some(name) = who_may(Action::Read, &real).filter(|_| domains.len() > 1) {
        return refuse(&format!("`{name}` could read it"));
    }
    if let Ok(file) = real.symlink_metadata() {
        let is_it = |other: Metadata| (other.dev(), other.ino()) == (file.dev(), file.ino());
        let regions = analysis
            .policy()
            .regions
            .iter()
            .flat_map(|region| &region.file);
        let mut mapped = regions.filter_map(|file| analysis.layout().real(file)?.metadata().ok());
        let descriptors = std::fs::read_dir("/proc/self/fd").map_err(failed)?;
        let mut inherited = descriptors.flatten().filter_map(|entry| {
            entry
                .file_name()
                .to_str()?
                .parse()
                .ok()
                .filter(|&fd| is_inherited(fd))?;
            entry.path().metadata().ok()
        });
        if file.nlink() > 1 {
            return refuse("it has another name, which a grant may cover");
        } else if mapped.any(is_it) {
            return refuse("a region maps it");
        } else if inherited.any(is_it) {
            return refuse("it is one of difc's own streams, which domains may get");
        }
    }
    let mut options = File::options();
    options.append(true).create(true).mode(0o600);
    options
        .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
        .open(&real)
        .map_err(failed)
}

fn is_inherited(fd: i32) -> bool {
    difc_sandbox::sys::process::inherited_descriptor(fd).is_ok()
}

/// An absolute path with every link resolved but its last part.
fn located(path: &Path) -> io::Result<PathBuf> {
    let (folder, name) = path
        .parent()
        .zip(path.file_name())
        .ok_or(nix::Error::EISDIR)?;
    Ok(folder.canonicalize()?.join(name))
}
