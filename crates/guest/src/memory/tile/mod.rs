//! Memory that one process locks against its own stray reads and writes.

#[expect(
    unsafe_code,
    reason = "slices of memory that is unlocked for their lifetime"
)]
mod block;
mod gate;
mod keys;
mod registry;

use std::marker::PhantomData;
use std::sync::{Arc, Mutex};
use std::{fmt, io};

use self::block::Heap;
pub use self::block::TileBlock;
use self::gate::{Gate, Ticket};
pub(super) use self::registry::tile_at;
use super::report_violations;
use crate::{Result, Right};

/// Private memory that faults on every access, except while it is unlocked.
///
/// With protection keys, unlocking takes no system call and opens the tile to one thread. Without,
/// it opens the tile to the whole process. Tiles stop stray accesses, such as an over-read in a C
/// library, but not an attacker who runs code in the process. They work outside domains too.
///
/// ```
/// use difc_guest::{Right, Tile};
///
/// let tile = Tile::new("keys", 4096)?;
/// let mut key = tile.alloc(32)?;
/// key.write(|bytes| bytes.fill(7))?;
/// assert_eq!(tile.right(), Right::None);
/// assert_eq!(key.read(|bytes| bytes[31])?, 7);
/// # Ok::<(), difc_guest::Error>(())
/// ```
///
/// Clones are handles to the same memory, which is unmapped after the last handle and block.
#[derive(Clone)]
pub struct Tile(Arc<Shared>);

struct Shared {
    name: String,
    /// Dropped before the pages, whose addresses may then be used again.
    _entry: registry::Entry,
    gate: Gate,
    heap: Mutex<Option<Box<Heap>>>,
}

/// Keeps a [`Tile`] unlocked until it is dropped. Unlockings nest, and may end in any order.
#[derive(Debug)]
#[must_use]
pub struct Unlocked {
    tile: Tile,
    ticket: Ticket,
    _on_this_thread: PhantomData<*const ()>,
}

impl Tile {
    /// A locked tile of at least `size` bytes, which uses a protection key whenever one can be had.
    ///
    /// The name, of at most 32 bytes, is for the log of violations. The first tile installs a
    /// SIGSEGV handler that writes that log, and then passes the signal on.
    pub fn new(name: &str, size: usize) -> Result<Self> {
        Self::create(name, size, false)
    }

    /// Like [`new`](Self::new), but the tile is only ever unlocked for one thread.
    ///
    /// # Errors
    /// [`NoKey`](crate::Error::NoKey) if the process can have no protection key. Unlocking fails so
    /// while other unlocked tiles have them all.
    pub fn per_thread(name: &str, size: usize) -> Result<Self> {
        Self::create(name, size, true)
    }

    fn create(name: &str, size: usize, needs_key: bool) -> Result<Self> {
        let mut padded = registry::Name::default();
        let room = padded
            .get_mut(..name.len())
            .filter(|_| !name.contains(char::is_control));
        let why = "a tile's name has at most 32 bytes, and no control character";
        room.ok_or_else(|| io::Error::new(io::ErrorKind::InvalidInput, why))?
            .copy_from_slice(name.as_bytes());
        report_violations()?;
        let gate = Gate::new(size, needs_key)?;
        let start = gate.pages().as_ptr().addr();
        Ok(Self(Arc::new(Shared {
            name: name.to_owned(),
            _entry: registry::Entry::new(padded, start..start + gate.pages().size()),
            gate,
            heap: Mutex::default(),
        })))
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Its size in bytes, which is a whole number of pages.
    pub fn size(&self) -> usize {
        self.0.gate.pages().size()
    }

    /// Its first byte. Use a tile either through this pointer or as a heap, not both.
    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.0.gate.pages().as_ptr()
    }

    /// What it is unlocked for, in this thread and at this moment.
    pub fn right(&self) -> Right {
        self.0.gate.right()
    }

    /// Unlocks it for reading and writing.
    #[inline]
    pub fn unlock(&self) -> Result<Unlocked> {
        self.unlock_for(Right::ReadWrite)
    }

    /// Unlocks it for reading.
    #[inline]
    pub fn unlock_read(&self) -> Result<Unlocked> {
        self.unlock_for(Right::Read)
    }

    #[inline]
    fn unlock_for(&self, right: Right) -> Result<Unlocked> {
        let ticket = self.0.gate.open(right)?;
        Ok(Unlocked {
            tile: self.clone(),
            ticket,
            _on_this_thread: PhantomData,
        })
    }

    /// Locks the tiles that this thread has not unlocked itself.
    ///
    /// A new thread inherits the protection keys that its parent had unlocked, and with them any
    /// tile that has those keys later. Such a thread calls this first.
    pub fn lock_inherited() {
        keys::forget_inherited();
    }
}

impl Unlocked {
    /// The tile.
    pub fn tile(&self) -> &Tile {
        &self.tile
    }

    /// Whether the tile is unlocked by a protection key, and so for this thread alone.
    pub fn is_per_thread(&self) -> bool {
        self.ticket.key.is_some()
    }
}

impl Drop for Unlocked {
    #[inline]
    fn drop(&mut self) {
        self.tile.0.gate.close(self.ticket);
    }
}

impl fmt::Debug for Tile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut f = f.debug_struct("Tile");
        f.field("name", &self.name())
            .field("size", &self.size())
            .finish()
    }
}
