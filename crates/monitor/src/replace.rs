//! Replaces a file in one step, so that a kill or a full disk leaves all of the old one.

use std::ffi::OsString;
use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use difc_sandbox::files::XATTR_BYTES;
use nix::unistd::{AccessFlags, Gid, access, getegid, geteuid, getgroups};
use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags, XattrFlags};

use difc_sandbox::files::own_link;

const ACL: &str = "system.posix_acl_access";

/// Why a new file could not take the place of the one at the real path `path`.
pub(crate) fn obstacle(path: &Path) -> Option<&'static str> {
    let file = rustix::fs::statx(CWD, path, AtFlags::empty(), StatxFlags::BASIC_STATS).ok()?;
    let group = Gid::from_raw(file.stx_gid);
    let is_member = || group == getegid() || getgroups().is_ok_and(|all| all.contains(&group));
    if file.stx_nlink > 1 {
        Some("it has another hard link")
    } else if file.stx_attributes.contains(StatxAttributes::MOUNT_ROOT) {
        Some("it is a mount point")
    } else if access(path.parent()?, AccessFlags::W_OK).is_err() {
        Some("its folder cannot be written")
    } else if !(geteuid().is_root() || file.stx_uid == geteuid().as_raw() && is_member()) {
        Some("it belongs to another user or group")
    } else {
        None
    }
}

/// The name that the new file has for a moment. Only a kill in that moment leaves it behind.
pub(crate) fn staging_path(path: &Path) -> PathBuf {
    let name = path.file_name().unwrap_or_default();
    path.with_file_name(OsString::from_iter([
        ".".as_ref(),
        name,
        ".difc-new".as_ref(),
    ]))
}

/// Puts what `fill` writes at the real path `path`, with the owner, mode and attributes of `old`.
pub(crate) fn replace(
    path: &Path,
    old: &File,
    fill: impl FnOnce(&File) -> io::Result<()>,
) -> io::Result<()> {
    let (folder, staged) = (path.parent().unwrap_or(path), staging_path(path));
    let _ = fs::remove_file(&staged);
    let mut options = OpenOptions::new();
    options.write(true).mode(0o600);
    let nameless = options.clone().custom_flags(libc::O_TMPFILE).open(folder);
    let is_nameless = nameless.is_ok();
    // Some file systems, such as NFS, have no nameless files.
    let new = nameless.or_else(|_| options.create_new(true).open(&staged))?;
    let finish = || {
        fill(&new)?;
        copy_metadata(old, &new)?;
        new.sync_all()?;
        if is_nameless {
            rustix::fs::linkat(
                CWD,
                own_link(new.as_fd()),
                CWD,
                &staged,
                AtFlags::SYMLINK_FOLLOW,
            )?;
        }
        fs::rename(&staged, path)
    };
    finish().inspect_err(|_| drop(fs::remove_file(&staged)))
}

fn copy_metadata(old: &File, new: &File) -> io::Result<()> {
    let metadata = old.metadata()?;
    fchown(new, Some(metadata.uid()), Some(metadata.gid()))?;
    // What the folder has handed down could let in more than the old file did.
    let _ = rustix::fs::fremovexattr(new, ACL);
    let (mut names, mut value) = (vec![0; XATTR_BYTES], vec![0; XATTR_BYTES]);
    let listed = rustix::fs::flistxattr(old, &mut names[..]).unwrap_or(0);
    for name in names[..listed]
        .split(|byte| *byte == 0)
        .filter(|name| !name.is_empty())
    {
        let length = rustix::fs::fgetxattr(old, name, &mut value[..])?;
        let copied = rustix::fs::fsetxattr(new, name, &value[..length], XattrFlags::empty());
        // A security module labels new files by its own rules.
        if !name.starts_with(b"security.") {
            copied?;
        }
    }
    new.set_permissions(Permissions::from_mode(metadata.mode() & 0o777))
}

/// [`fs::write`], but a failure leaves an existing file as it was, if it can be replaced.
///
/// # Errors
/// If the file cannot be written.
pub fn write_file(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let real = path
        .canonicalize()
        .ok()
        .filter(|real| real.is_file() && obstacle(real).is_none());
    let Some(real) = real else {
        return fs::write(path, bytes);
    };
    let old = OpenOptions::new().write(true).open(&real)?;
    replace(&real, &old, |mut new| new.write_all(bytes))
}
