//! Whether copies of a process would share nothing through which one could reach the next.
//!
//! The process is trusted, so this catches mistakes, not attacks.

use std::fs;
use std::io;
use std::os::fd::RawFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use difc_guest_sys::sys::sealed;
use nix::unistd::Pid;

use crate::error::reason;
use difc_sandbox::procfs;

/// The descriptors that each copy has to open afresh, or why the process can be no template.
pub(super) fn template(
    pid: Pid,
    socket: RawFd,
    scratch: Option<&Path>,
) -> Result<Vec<RawFd>, String> {
    let unreadable =
        |error: io::Error| format!("the process cannot be inspected: {}", reason(error));
    let threads = procfs::status(pid, "Threads").unwrap_or_default();
    if threads != "1" {
        return Err(format!(
            "the process has {threads} threads; start them afterwards"
        ));
    }
    if let Some(name) = shared_mapping(pid).map_err(unreadable)? {
        return Err(format!(
            "all copies would share its writable mapping of {name:?}"
        ));
    }
    let mut files = Vec::new();
    for entry in fs::read_dir(format!("/proc/{pid}/fd")).map_err(unreadable)? {
        let link = entry.map_err(unreadable)?.path();
        let number = link
            .file_name()
            .and_then(|name| name.to_str()?.parse().ok());
        let Some(number) = number.filter(|number| *number > 2 && *number != socket) else {
            continue;
        };
        let target = fs::read_link(&link).map_err(unreadable)?;
        let in_scratch = scratch.is_some_and(|scratch| target.starts_with(scratch));
        if in_scratch || !is_read_only_file(&link).map_err(unreadable)? {
            return Err(format!(
                "all copies would share its descriptor {number}, {target:?}; open that afterwards"
            ));
        }
        files.push(number);
    }
    Ok(files)
}

/// The name of a shared mapping that is writable, or can be made so.
fn shared_mapping(pid: Pid) -> io::Result<Option<String>> {
    let maps = fs::read(format!("/proc/{pid}/smaps"))?;
    let maps = String::from_utf8_lossy(&maps);
    let mut name = "";
    for line in maps.lines() {
        match line.split_once(' ') {
            Some(("VmFlags:", flags)) if flags.split(' ').any(|flag| flag == "sh") => {
                return Ok(Some(name.to_owned()));
            }
            Some((first, rest)) if !first.ends_with(':') => {
                name = rest.splitn(5, ' ').last().unwrap_or_default().trim_start();
            }
            _ => {}
        }
    }
    Ok(None)
}

fn is_read_only_file(link: &Path) -> io::Result<bool> {
    // The link's own mode tells how the descriptor is open.
    let (open, file) = (
        fs::symlink_metadata(link)?.mode() & 0o600,
        fs::metadata(link)?,
    );
    let has_a_path = file.is_file() || file.is_dir() || file.file_type().is_char_device();
    // A measured program runs from sealed memory, which has no name.
    let is_sealed = || fs::File::open(link).is_ok_and(|file| sealed::is_sealed(&file));
    Ok(open == 0o400 && has_a_path && (file.nlink() > 0 || is_sealed()))
}
