//! What is at one path of a tree, read without following any link.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, OpenHow, ResolveFlag, openat2, readlinkat};
use nix::sys::stat::{SFlag, fstatat};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// Sockets, pipes and devices count as nothing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Entry {
    Folder,
    File { mode: u32, sha256: String },
    Link(Vec<u8>),
}

/// The top of the project, or of its copy.
#[derive(Debug)]
pub struct Root(OwnedFd);

impl Root {
    pub fn new(path: &Path) -> io::Result<Self> {
        File::open(path).map(|folder| Self(folder.into()))
    }

    pub fn open(&self, path: &Path, flags: OFlag) -> nix::Result<OwnedFd> {
        let how = OpenHow::new().flags(flags | OFlag::O_CLOEXEC);
        openat2(
            &self.0,
            &Path::new(".").join(path),
            how.resolve(ResolveFlag::RESOLVE_NO_SYMLINKS | ResolveFlag::RESOLVE_BENEATH),
        )
    }

    pub fn read(&self, path: &Path) -> io::Result<File> {
        Ok(self.open(path, OFlag::O_RDONLY | OFlag::O_NONBLOCK)?.into())
    }

    /// The folder that holds `path`, and its name there.
    pub fn place<'a>(&self, path: &'a Path) -> nix::Result<(OwnedFd, &'a Path)> {
        let (folder, name) = path.parent().zip(path.file_name()).ok_or(Errno::EINVAL)?;
        Ok((
            self.open(folder, OFlag::O_PATH | OFlag::O_DIRECTORY)?,
            name.as_ref(),
        ))
    }

    /// What lies beneath a link or a file is nothing.
    pub fn entry(&self, path: &Path) -> io::Result<Option<Entry>> {
        let found = self.place(path).and_then(|(folder, name)| {
            Ok((
                fstatat(&folder, name, AtFlags::AT_SYMLINK_NOFOLLOW)?,
                folder,
                name,
            ))
        });
        let (file, folder, name) = match found {
            Err(Errno::ENOENT | Errno::ENOTDIR | Errno::ELOOP) => return Ok(None),
            found => found?,
        };
        Ok(
            match SFlag::from_bits_truncate(file.st_mode) & SFlag::S_IFMT {
                SFlag::S_IFDIR => Some(Entry::Folder),
                SFlag::S_IFLNK => {
                    Some(Entry::Link(readlinkat(&folder, name)?.into_encoded_bytes()))
                }
                SFlag::S_IFREG => {
                    let mut hasher = Sha256::new();
                    io::copy(&mut self.read(path)?, &mut hasher)?;
                    Some(Entry::File {
                        mode: file.st_mode & 0o777,
                        sha256: format!("{:x}", hasher.finalize()),
                    })
                }
                _ => None,
            },
        )
    }
}
