//! Where items live. It is all that the cache knows of difc.

use difc_guest::{Block, Region, Result};

pub enum Heap {
    Labelled(Region),
    /// For the unpartitioned baseline.
    Ordinary,
}

/// Freed when dropped.
pub enum Stored {
    Labelled(Block),
    Ordinary(Vec<u8>),
}

impl Heap {
    /// A copy of the key, followed by the value.
    pub fn store(&self, key: &[u8], value: &[u8]) -> Result<Stored> {
        let Self::Labelled(region) = self else {
            return Ok(Stored::Ordinary([key, value].concat()));
        };
        let block = region.alloc(key.len() + value.len())?;
        block.write(0, key)?;
        block.write(key.len(), value)?;
        Ok(Stored::Labelled(block))
    }
}

impl Stored {
    /// Fills `out` with the bytes at `offset`.
    pub fn read(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        match self {
            Self::Labelled(block) => block.read(offset, out)?,
            Self::Ordinary(bytes) => out.copy_from_slice(&bytes[offset..][..out.len()]),
        }
        Ok(())
    }
}
