//! `openat2`, and the same with `openat` alone where that gives `ENOSYS`. It does under systemd's
//! `RestrictSUIDSGID=`, which `DynamicUser=` implies, since a filter cannot see the mode in its argument.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat, openat2, readlinkat};
use nix::sys::stat::{Mode, fstat};
use nix::sys::statfs::{PROC_SUPER_MAGIC, fstatfs};

use super::path_fd::MAX_LINKS;

/// Opens a path that has no `..`. Any symbolic link in it gives `ELOOP`.
pub fn open_without_links(base: BorrowedFd<'_>, path: &Path, flags: OFlag) -> nix::Result<OwnedFd> {
    if path.components().any(|part| part == Component::ParentDir) {
        return Err(Errno::EXDEV);
    }
    open(base, path, flags, ResolveFlag::RESOLVE_NO_SYMLINKS)
}

/// A handle on what `path` leads to. A link in /proc that stands for an open file gives `ELOOP`.
pub(crate) fn open_without_magic_links(
    base: BorrowedFd<'_>,
    path: &Path,
    flags: OFlag,
) -> nix::Result<OwnedFd> {
    open(
        base,
        path,
        flags | OFlag::O_PATH,
        ResolveFlag::RESOLVE_NO_MAGICLINKS,
    )
}

pub(crate) fn has_openat2() -> bool {
    let how = OpenHow::new().flags(OFlag::O_PATH | OFlag::O_CLOEXEC);
    !matches!(openat2(AT_FDCWD, "/", how), Err(Errno::ENOSYS))
}

fn open(
    base: BorrowedFd<'_>,
    path: &Path,
    flags: OFlag,
    resolve: ResolveFlag,
) -> nix::Result<OwnedFd> {
    let flags = flags | OFlag::O_CLOEXEC;
    let mode = Mode::from_bits_truncate(if flags.contains(OFlag::O_CREAT) {
        0o666
    } else {
        0
    });
    match openat2(
        base,
        path,
        OpenHow::new().flags(flags).mode(mode).resolve(resolve),
    ) {
        Err(Errno::ENOSYS) => by_steps(base, path, flags, mode, resolve),
        opened => opened,
    }
}

/// The kernel follows no link here: each name is opened in the folder that the last step holds.
fn by_steps(
    base: BorrowedFd<'_>,
    path: &Path,
    flags: OFlag,
    mode: Mode,
    resolve: ResolveFlag,
) -> nix::Result<OwnedFd> {
    let (mut ahead, mut folder, mut links) = (steps(path.as_os_str()), None::<OwnedFd>, 0);
    while let Some(name) = ahead.pop() {
        let (from, is_last) = (folder.as_ref().map_or(base, AsFd::as_fd), ahead.is_empty());
        let how = if is_last {
            flags
        } else {
            OFlag::O_PATH | OFlag::O_CLOEXEC
        };
        let found = openat(from, &*name, how | OFlag::O_NOFOLLOW, mode)?;
        let is_link = fstat(&found)?.st_mode & libc::S_IFMT == libc::S_IFLNK;
        if is_link && !how.contains(OFlag::O_NOFOLLOW) {
            links += 1;
            // Nothing tells a magic link from the other links in /proc.
            if resolve.contains(ResolveFlag::RESOLVE_NO_SYMLINKS)
                || links > MAX_LINKS
                || fstatfs(&found)?.filesystem_type() == PROC_SUPER_MAGIC
            {
                return Err(Errno::ELOOP);
            }
            ahead.extend(steps(&readlinkat(&found, "")?));
        } else if is_last {
            return Ok(found);
        } else {
            folder = Some(found);
        }
    }
    Err(Errno::ENOENT)
}

/// The names in a path, last first. A final slash becomes `.`, which only a folder has.
fn steps(path: &OsStr) -> Vec<OsString> {
    let is_folder = path.as_bytes().ends_with(b"/") || path.as_bytes().ends_with(b"/.");
    let last = is_folder.then_some(OsStr::new("."));
    last.into_iter()
        .chain(Path::new(path).iter().rev())
        .map(Into::into)
        .collect()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn steps_lead_where_openat2_does() {
        let top = tempfile::tempdir().unwrap();
        let at = |name: &str| top.path().join(name);
        std::fs::create_dir_all(at("a/b")).unwrap();
        std::fs::write(at("a/file"), "").unwrap();
        let base = std::fs::File::open(top.path()).unwrap();
        let magic = crate::files::own_link(base.as_fd());
        let links = [
            ("down", "a/b".into()),
            ("whole", at("a")),
            ("loop", "loop".into()),
            ("lost", "none".into()),
            ("slash", "a/file/".into()),
            ("a/up", "../a/file".into()),
            ("magic", magic),
        ];
        links
            .iter()
            .for_each(|(name, target)| symlink(target, at(name)).unwrap());
        let names = [
            "a", "b", "file", "none", ".", "..", "", "down", "whole", "loop", "lost", "slash",
            "up", "magic",
        ];
        let mut paths = Vec::from(names.map(String::from));
        for _ in 0..2 {
            let longer = paths
                .iter()
                .flat_map(|path| names.map(|name| format!("{path}/{name}")));
            paths.extend(Vec::from_iter(longer));
        }
        let inode = |file: OwnedFd| fstat(file).map(|file| (file.st_dev, file.st_ino));
        let (plain, none) = (
            ResolveFlag::RESOLVE_NO_MAGICLINKS,
            ResolveFlag::RESOLVE_NO_SYMLINKS,
        );
        let ways = [
            (OFlag::O_PATH, plain),
            (OFlag::O_PATH | OFlag::O_NOFOLLOW, plain),
            (OFlag::O_PATH, none),
            (OFlag::O_RDONLY, none),
        ];
        for (flags, resolve) in ways {
            for path in paths.iter().map(Path::new) {
                let kernels = openat2(&base, path, OpenHow::new().flags(flags).resolve(resolve));
                let ours = by_steps(base.as_fd(), path, flags, Mode::empty(), resolve);
                assert_eq!(
                    ours.and_then(inode),
                    kernels.and_then(inode),
                    "{path:?} {flags:?} {resolve:?}"
                );
            }
        }
    }
}
