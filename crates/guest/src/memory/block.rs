#![expect(unsafe_code, reason = "blocks share one reference to their region")]

use std::mem::ManuallyDrop;
use std::ops::Deref;

use difc_guest_sys::sys::forks::Owner;

use crate::{Buffer, Region, Result, Right};

/// A [`Buffer`] from a region's heap, which goes back there once the block, the buffers that were
/// taken from it, and the calls that those were lent to have all ended.
///
/// Only the process that allocated a block can free it, so in a fork, dropping one does nothing. A block outlives
/// that process, until its instance is replaced by a restart.
#[derive(Debug)]
pub struct Block {
    /// Its region is the one reference that all the region's blocks share.
    buffer: ManuallyDrop<Buffer>,
    owner: Owner,
}

impl Block {
    #[inline]
    pub(super) fn new(region: Region, offset: usize, len: usize) -> Self {
        Self {
            buffer: ManuallyDrop::new(Buffer::of_block(region, offset, len)),
            owner: Owner::this(),
        }
    }

    /// Changes its length and keeps its contents, which may move. A failure changes nothing.
    pub fn resize(&mut self, len: usize) -> Result<()> {
        let (region, offset) = (self.region(), self.offset());
        if region
            .room_at(offset)
            .is_some_and(|room| (room / 2..=room).contains(&len) && !self.owner.has_forked())
        {
            self.buffer.set_len(len);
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
        self.buffer.forget_block();
        let buffer = Buffer::clone(&self);
        // SAFETY: the block is neither used nor dropped afterwards.
        unsafe { ManuallyDrop::new(self).end(None) };
        buffer
    }

    /// # Safety
    /// Nothing may use the block afterwards.
    #[inline]
    unsafe fn end(&mut self, freed: Option<(usize, usize)>) {
        if !self.owner.has_forked() && self.region().end_block(freed) {
            self.buffer.forget_block();
            // SAFETY: no other block relies on the reference, and the caller is done with this one.
            unsafe { ManuallyDrop::drop(&mut self.buffer) };
        }
    }
}

impl Deref for Block {
    type Target = Buffer;

    #[inline]
    fn deref(&self) -> &Buffer {
        &self.buffer
    }
}

impl Drop for Block {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: this is its end.
        unsafe { self.end(Some((self.offset(), self.len()))) };
    }
}
