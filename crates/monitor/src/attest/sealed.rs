//! Measuring a program, and keeping the very bytes that were measured.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use difc_core::run::quota;
use difc_guest_sys::sys::memory::create_empty;
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::stat::{Mode, fchmod};
use sha2::{Digest, Sha256};

use crate::error::Error;
use difc_sandbox::deferred_close::Memory;
use difc_sandbox::files::{PathFd, own_link};

/// The copy lives in memory, and a domain may have written the original.
const MAX_PROGRAM_BYTES: u64 = 512 << 20;

/// A copy of a program that nobody can change.
#[derive(Debug)]
pub(super) struct Sealed {
    memory: Memory,
    pub sha256: String,
}

/// How many bytes the copies of one domain's plug-ins take.
#[derive(Debug, Default)]
pub(crate) struct Room(AtomicU64);

/// One copy's part of a [`Room`], until this is dropped.
#[derive(Debug)]
pub(crate) struct Share(Arc<Room>, u64);

impl Room {
    /// `None` if a copy of `program` would pass the quota.
    pub(crate) fn take(self: Arc<Self>, program: &PathFd) -> Option<Share> {
        let len = program.size();
        let add =
            |taken: u64| Some(taken + len).filter(|total| *total <= quota::PROGRAM_BYTES as u64);
        self.0.fetch_update(Relaxed, Relaxed, add).ok()?;
        Some(Share(self, len))
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.0.0.fetch_sub(self.1, Relaxed);
    }
}

impl Sealed {
    pub(super) fn new(program: &PathFd) -> io::Result<Self> {
        if !program.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        if program.size() > MAX_PROGRAM_BYTES {
            return Err(io::Error::other("it is larger than 512 MiB"));
        }
        let original = File::open(own_link(program.as_fd()))?;
        let mut memory = create_empty("difc-program", libc::MFD_EXEC)?;
        // It may have grown since its size was counted.
        io::copy(&mut original.take(program.size()), &mut memory)?;
        fchmod(&memory, Mode::S_IRUSR | Mode::S_IXUSR)?;
        let size = SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW;
        let seals = size | SealFlag::F_SEAL_WRITE | SealFlag::F_SEAL_SEAL;
        fcntl(&memory, FcntlArg::F_ADD_SEALS(seals))?;
        memory.rewind()?;
        let sha256 = digest(&memory)?;
        let memory = Memory::new(memory);
        Ok(Self { memory, sha256 })
    }

    /// A description for one instance, since a shared one's offset would carry data.
    pub(super) fn open(&self) -> io::Result<File> {
        File::open(own_link(self.memory.as_fd()))
    }
}

/// The SHA-256 of a regular file, in hexadecimal.
///
/// # Errors
/// If it cannot be read.
#[doc(hidden)]
pub fn sha256(path: impl AsRef<Path>) -> Result<String, Error> {
    let path = path.as_ref();
    let measure = || match PathFd::open(path)? {
        place if place.is_file() => digest(&File::open(own_link(place.as_fd()))?),
        _ => Err(io::Error::other("it is not a regular file")),
    };
    measure().map_err(|error| Error::cannot(format!("measure `{}`", path.display()), error))
}

fn digest(mut file: &File) -> io::Result<String> {
    let mut hasher = Sha256::new();
    io::copy(&mut file, &mut hasher)?;
    Ok(hex::encode(hasher.finalize()))
}
