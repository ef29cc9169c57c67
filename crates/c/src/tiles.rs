//! Tiles, with each thread's unlockings kept here in place of guards.

use std::cell::RefCell;
use std::ffi::{c_char, c_int, c_void};
use std::ptr;

use difc_guest::{Error, Right, Tile, Unlocked};

use crate::status::{Failure, pointer, status};
use crate::{c_right, required, str_from};

/// `DIFC_TILE_PER_THREAD`.
const PER_THREAD: u32 = 1;

thread_local! {
    static UNLOCKED: RefCell<Vec<Unlocked>> = const { RefCell::new(Vec::new()) };
}

const ENDING: Failure = Failure::Invalid("the thread is ending");

#[unsafe(no_mangle)]
unsafe extern "C" fn difc_tile_create(name: *const c_char, size: usize, flags: u32) -> *mut Tile {
    pointer(|| {
        // SAFETY: difc.h asks for a string.
        let name = unsafe { str_from(name) }?;
        let tile = match flags {
            0 => Tile::new(name, size)?,
            PER_THREAD => Tile::per_thread(name, size)?,
            _ => return Err(Failure::Invalid("unknown flags")),
        };
        Ok(Box::into_raw(Box::new(tile)))
    })
}

#[unsafe(no_mangle)]
extern "C" fn difc_tile_destroy(tile: Option<Box<Tile>>) {
    let Some(tile) = tile else { return };
    let is_other = |it: &Unlocked| it.tile().as_ptr() != tile.as_ptr();
    let _ = UNLOCKED.try_with(|unlocked| unlocked.borrow_mut().retain(is_other));
}

#[unsafe(no_mangle)]
extern "C" fn difc_tile_base(tile: Option<&Tile>) -> *mut u8 {
    tile.map_or(ptr::null_mut(), Tile::as_ptr)
}

#[unsafe(no_mangle)]
extern "C" fn difc_tile_size(tile: Option<&Tile>) -> usize {
    tile.map_or(0, Tile::size)
}

#[unsafe(no_mangle)]
extern "C" fn difc_tile_right(tile: Option<&Tile>) -> c_int {
    c_right(tile.map_or(Right::None, Tile::right))
}

#[unsafe(no_mangle)]
extern "C" fn difc_tile_unlock(tile: Option<&Tile>, right: c_int) -> c_int {
    status(|| {
        let guard = match right {
            _ if right == c_right(Right::Read) => required(tile)?.unlock_read()?,
            _ if right == c_right(Right::ReadWrite) => required(tile)?.unlock()?,
            _ => {
                return Err(Failure::Invalid(
                    "a tile is unlocked for DIFC_READ or DIFC_READ_WRITE",
                ));
            }
        };
        UNLOCKED
            .try_with(|unlocked| unlocked.borrow_mut().push(guard))
            .or(Err(ENDING))
    })
}

#[unsafe(no_mangle)]
extern "C" fn difc_tile_lock(tile: Option<&Tile>) -> c_int {
    status(|| {
        let base = required(tile)?.as_ptr();
        let undo = |unlocked: &RefCell<Vec<Unlocked>>| {
            let mut unlocked = unlocked.borrow_mut();
            let last = unlocked.iter().rposition(|it| it.tile().as_ptr() == base);
            last.map(|last| drop(unlocked.remove(last)))
        };
        let undone = UNLOCKED.try_with(undo).or(Err(ENDING))?;
        undone.ok_or(Failure::Invalid("this thread has not unlocked the tile"))
    })
}

#[unsafe(no_mangle)]
extern "C" fn difc_tile_lock_inherited() {
    Tile::lock_inherited();
}

#[unsafe(no_mangle)]
extern "C" fn difc_tile_malloc(tile: Option<&Tile>, size: usize) -> *mut u8 {
    pointer(|| {
        let tile = required(tile)?;
        Ok(tile.as_ptr().wrapping_add(tile.alloc_offset(size)?))
    })
}

#[unsafe(no_mangle)]
extern "C" fn difc_tile_free(tile: Option<&Tile>, block: *mut c_void) -> c_int {
    status(|| {
        let tile = required(tile)?;
        if !block.is_null() {
            let offset = block.addr().checked_sub(tile.as_ptr().addr());
            // SAFETY: a tile that C made has no `TileBlock`.
            unsafe { tile.free_offset(offset.ok_or(Error::BadAddress)?) }?;
        }
        Ok(())
    })
}
