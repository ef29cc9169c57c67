use std::ops::Deref;

use crate::{Buffer, Region, Result, Right};

/// A [`Buffer`] from a region's heap, which goes back there when the block is dropped.
///
/// Only the instance that allocated a block can free it. A block outlives that instance, until the
/// instance is replaced by a restart.
#[derive(Debug)]
pub struct Block {
    buffer: Buffer,
    leaked: bool,
}

impl Block {
    #[inline]
    pub(super) fn new(region: Region, offset: usize, len: usize) -> Self {
        Self {
            buffer: Buffer::new(region, offset, len, Right::ReadWrite),
            leaked: false,
        }
    }

    /// Changes its length and keeps its contents, which may move. A failure changes nothing.
    pub fn resize(&mut self, len: usize) -> Result<()> {
        let (region, offset) = (self.region(), self.offset());
        if region
            .room_at(offset)
            .is_some_and(|room| (room / 2..=room).contains(&len))
        {
            self.buffer = Buffer::new(region.clone(), offset, len, Right::ReadWrite);
            return Ok(());
        }
        let (moved, kept) = (region.alloc(len)?, len.min(self.len()));
        moved.access(Right::ReadWrite, 0, kept, |memory, to| {
            memory.copy_within(offset, to, kept)
        })?;
        *self = moved;
        Ok(())
    }

    /// Keeps it allocated, until it is [reclaimed](Region::reclaim).
    pub fn leak(mut self) -> Buffer {
        self.leaked = true;
        self.buffer.clone()
    }
}

impl Deref for Block {
    type Target = Buffer;

    fn deref(&self) -> &Buffer {
        &self.buffer
    }
}

impl Drop for Block {
    #[inline]
    fn drop(&mut self) {
        if !self.leaked {
            // It fails only for the second of two blocks that reclaimed one offset.
            let _ = self.region().free_offset(self.offset());
        }
    }
}
