//! The heap in a tile.

use std::cell::RefCell;
use std::ops::Range;
use std::slice;

use difc_guest_sys::extents::Extents;
use difc_guest_sys::wire::unit_size;

use super::Tile;
use crate::memory::arena::{Arena, Supply};
use crate::{Error, Result, Right, lock};

/// Its records are in ordinary memory, so allocating needs no unlocking.
#[derive(Debug)]
pub(super) struct Heap {
    arena: Arena,
    unclaimed: RefCell<Extents>,
}

impl Heap {
    fn new(size: usize) -> Box<Self> {
        let mut unclaimed = Extents::default();
        unclaimed.insert(0..size / unit_size(size));
        Box::new(Self {
            arena: Arena::new(size),
            unclaimed: unclaimed.into(),
        })
    }
}

impl Supply for RefCell<Extents> {
    fn claim(&self, need: usize, _want: usize) -> Result<Option<Range<usize>>> {
        Ok(self.borrow_mut().take(need))
    }

    fn release(&self, units: Range<usize>) {
        self.borrow_mut().insert(units);
    }
}

impl Tile {
    /// Allocates `len` zeroed bytes, aligned to 16. The tile may be locked.
    ///
    /// # Errors
    /// [`Error::Full`] if it has no room.
    pub fn alloc(&self, len: usize) -> Result<TileBlock> {
        let offset = self.alloc_offset(len)?;
        Ok(TileBlock {
            tile: self.clone(),
            offset,
            len,
        })
    }

    /// Allocates a copy of `bytes`.
    pub fn alloc_copy(&self, bytes: &[u8]) -> Result<TileBlock> {
        let mut block = self.alloc(bytes.len())?;
        block.write(|room| room.copy_from_slice(bytes))?;
        Ok(block)
    }

    /// `malloc`, for the C library.
    #[doc(hidden)]
    pub fn alloc_offset(&self, len: usize) -> Result<usize> {
        let mut heap = lock(&self.0.heap);
        let heap = heap.get_or_insert_with(|| Heap::new(self.size()));
        let offset = heap.arena.alloc(len, &heap.unclaimed)?;
        offset.ok_or_else(|| Error::Full {
            region: self.name().to_owned(),
            is_tile: true,
        })
    }

    /// `free`, for the C library. It wipes the block, which is why new ones are zeroed.
    ///
    /// # Safety
    /// No [`TileBlock`] may have this offset.
    #[doc(hidden)]
    pub unsafe fn free_offset(&self, offset: usize) -> Result<()> {
        let mut heap = lock(&self.0.heap);
        let heap = heap.as_mut().ok_or(Error::BadAddress)?;
        let room = heap.arena.room_at(offset).ok_or(Error::BadAddress)?;
        // SAFETY: the heap has set these bytes aside, and nothing refers to them any more.
        let wipe = || unsafe { self.as_ptr().add(offset).write_bytes(0, room) };
        self.0.gate.with(Right::ReadWrite, wipe)?;
        heap.arena
            .free(offset, &heap.unclaimed)
            .ok_or(Error::BadAddress)
    }
}

/// Bytes in a [`Tile`], which are wiped and freed when this is dropped.
#[derive(Debug)]
pub struct TileBlock {
    tile: Tile,
    offset: usize,
    len: usize,
}

impl TileBlock {
    /// The tile that it lies in.
    pub fn tile(&self) -> &Tile {
        &self.tile
    }

    /// Its length in bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Its first byte, for use while the tile is [unlocked](Tile::unlock).
    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.tile.as_ptr().wrapping_add(self.offset)
    }

    /// Runs `act` on its bytes, with the tile unlocked for reading.
    #[inline]
    pub fn read<T>(&self, act: impl FnOnce(&[u8]) -> T) -> Result<T> {
        // SAFETY: the bytes are this block's alone, and are readable until `act` returns.
        let bytes = || unsafe { slice::from_raw_parts(self.as_ptr(), self.len) };
        self.tile.0.gate.with(Right::Read, || act(bytes()))
    }

    /// Runs `act` on its bytes, with the tile unlocked for writing.
    #[inline]
    pub fn write<T>(&mut self, act: impl FnOnce(&mut [u8]) -> T) -> Result<T> {
        // SAFETY: as in `read`, and `self` is borrowed exclusively.
        let bytes = || unsafe { slice::from_raw_parts_mut(self.as_ptr(), self.len) };
        self.tile.0.gate.with(Right::ReadWrite, || act(bytes()))
    }
}

impl Drop for TileBlock {
    fn drop(&mut self) {
        // If the tile cannot be unlocked now, the block stays allocated, and so is never handed out.
        // SAFETY: this was the block with that offset.
        let _ = unsafe { self.tile.free_offset(self.offset) };
    }
}
