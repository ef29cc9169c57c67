//! Memory that is written once, and that nobody can change afterwards.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use nix::fcntl::{FcntlArg, SealFlag, fcntl};

use super::memory::{self, Mapping};

const FINAL: SealFlag = SealFlag::F_SEAL_WRITE.union(SealFlag::F_SEAL_SHRINK);

/// Creates `len` bytes for [`fill`].
pub fn create(len: usize) -> io::Result<File> {
    memory::create_sealed("difc-public", len, SealFlag::empty())
}

/// Writes the memory, and seals it for good.
pub fn fill(memory: &File, bytes: &[u8]) -> io::Result<()> {
    memory.write_all_at(bytes, 0)?;
    fcntl(memory, FcntlArg::F_ADD_SEALS(FINAL))?;
    Ok(())
}

/// Whether the kernel lets nobody change the memory any more.
pub fn is_sealed(memory: &File) -> bool {
    let seals = fcntl(memory, FcntlArg::F_GET_SEALS).map(SealFlag::from_bits_retain);
    seals.is_ok_and(|seals| seals.contains(FINAL))
}

/// A mapping of sealed memory, which can therefore be a plain slice.
#[derive(Debug)]
pub struct Sealed(Option<(Mapping, usize)>);

impl Sealed {
    /// Maps all of `memory`, if it is sealed.
    pub fn map(memory: &File) -> io::Result<Self> {
        if !is_sealed(memory) {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let len = usize::try_from(memory.metadata()?.len()).map_err(io::Error::other)?;
        let mapping = (len > 0).then(|| Mapping::new(memory, len, false));
        Ok(Self(mapping.transpose()?.map(|mapping| (mapping, len))))
    }

    /// Its contents.
    pub fn bytes(&self) -> &[u8] {
        self.0.as_ref().map_or(&[], |(mapping, len)| {
            // SAFETY: the mapping lasts as long as `self`, and the seals keep it whole and unchanged.
            unsafe { std::slice::from_raw_parts(mapping.as_ptr(), *len) }
        })
    }
}
