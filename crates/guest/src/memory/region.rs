use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fmt;
use std::mem;
use std::ops::Range;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use difc_guest_sys::sys::forks::PerProcess;
use difc_guest_sys::sys::memory::Mapping;
use difc_guest_sys::wire::{Label, RegionInfo, Reply, Request, Right};
use spin::mutex::{SpinMutex, SpinMutexGuard};

use super::arena::{Arena, Supply};
use super::cache::Cache;
use super::claims::Claims;
use crate::control::{Control, unexpected};
use crate::{Block, Buffer, Error, Result};

/// Shared memory with a label, to which each domain has the right that its own label gives it.
///
/// Use a region either by offset, through [`buffer`](Self::buffer), or as a heap, through
/// [`alloc`](Self::alloc). Clones are handles to the same memory.
///
/// ```
/// # let policy = "version = 1\nhost = {}\nregions.shared.size = '1MiB'\ndomains.a.exec = ['true']";
/// # let application = difc_monitor::Application::parse(policy, ".", &Default::default())?;
/// # let monitor = difc_monitor::Monitor::start(&application)?;
/// let region = monitor.region("shared")?; // In a domain: difc_guest::region("shared")
/// let mut block = region.alloc_copy(b"hello")?;
/// block.resize(4)?;
/// assert_eq!(block.to_vec()?, b"hell");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Region(Arc<Shared>);

struct Shared {
    info: RegionInfo,
    mapping: Option<Mapping>,
    /// Unlocked by a plain store. It is held for a few instructions, and never while the monitor is asked.
    heap: PerProcess<SpinMutex<Heap, spin::Yield>>,
    control: Arc<Control>,
    /// Declared after `mapping`, and so dropped after it.
    tenure: Option<Arc<Tenure>>,
}

/// This process's hold on a region that was made at run time. Its mappings with either right share one.
#[derive(Debug)]
pub(super) struct Tenure {
    pub(super) control: Arc<Control>,
    pub(super) index: usize,
    /// Whether a raw pointer into it may be in use, so that it has to stay mapped.
    pub(super) is_kept: AtomicBool,
}

impl Drop for Tenure {
    fn drop(&mut self) {
        self.control.tell(&Request::Unmapped { region: self.index });
    }
}

#[derive(Default)]
struct Heap {
    arena: Option<Box<Arena>>,
    cache: Option<Box<Cache>>,
    /// How many [`Block`]s there are. They hold one reference to the region between them, as
    /// counting here is free, and counting in the `Arc` costs as much as the rest of allocating.
    blocks: usize,
    /// By offset, the blocks that a [`Buffer`] keeps allocated.
    pins: BTreeMap<usize, Pins>,
}

#[derive(Default)]
struct Pins {
    count: usize,
    /// Whether the block has been freed, which takes effect when the last pin goes.
    is_freed: bool,
}

impl Heap {
    #[inline]
    fn alloc(&mut self, len: usize, region: &Region, supply: &impl Supply) -> Result<usize> {
        region.mapping(region.right(), Right::ReadWrite)?;
        let new = || {
            self.cache = Cache::new(region.size());
            Box::new(Arena::new(region.size()))
        };
        let offset = self.arena.get_or_insert_with(new).alloc(len, supply)?;
        offset.ok_or_else(|| region.full())
    }

    /// Frees what a [`Block`] has, which needs no check.
    #[inline]
    fn free_block(&mut self, offset: usize, len: usize, region: &Region) {
        let cache = self.cache.as_mut().filter(|_| self.pins.is_empty());
        if cache.and_then(|cache| cache.push(offset, len)).is_none() {
            // It fails only for the second of two blocks that reclaimed one offset.
            self.free(offset, region);
        }
    }

    /// The arena, once it knows of every block that has been freed.
    fn flushed(&mut self, region: &Region) -> Option<&Arena> {
        let arena = self.arena.as_mut()?;
        for offset in self.cache.iter_mut().flat_map(|cache| cache.drain()) {
            arena.free(offset, region);
        }
        Some(arena)
    }

    /// Ends caching for good. Once blocks are named by their offsets, one can be freed twice, which only the arena sees.
    #[inline]
    fn stop_caching(&mut self, region: &Region) {
        if self.cache.is_some() {
            self.flushed(region);
            self.cache = None;
        }
    }

    fn free(&mut self, offset: usize, region: &Region) -> Option<()> {
        match self.pins.get_mut(&offset) {
            Some(pins) => (!mem::replace(&mut pins.is_freed, true)).then_some(()),
            None => self.arena.as_mut()?.free(offset, region),
        }
    }

    fn pin(&mut self, block: usize) {
        self.pins.entry(block).or_default().count += 1;
    }

    #[inline]
    fn block(&mut self, region: &Region, offset: usize, len: usize) -> Block {
        if self.blocks == 0 {
            mem::forget(region.clone());
        }
        self.blocks += 1;
        // SAFETY: the blocks' reference backs this copy, and only the last block drops its own.
        #[expect(unsafe_code, reason = "blocks share one reference")]
        Block::new(unsafe { ptr::read(region) }, offset, len)
    }
}

impl Region {
    pub(crate) fn new(control: Arc<Control>, info: RegionInfo, mapping: Option<Mapping>) -> Self {
        Self::held(control, info, mapping, None)
    }

    pub(super) fn held(
        control: Arc<Control>,
        info: RegionInfo,
        mapping: Option<Mapping>,
        tenure: Option<Arc<Tenure>>,
    ) -> Self {
        Self(Arc::new(Shared {
            info,
            mapping,
            tenure,
            heap: PerProcess::default(),
            control,
        }))
    }

    /// A fork starts with an empty one, so that it hands out none of its parent's blocks.
    #[inline]
    fn heap(&self) -> SpinMutexGuard<'_, Heap> {
        self.0.heap.get().lock()
    }

    pub(super) fn tenure(&self) -> Option<&Arc<Tenure>> {
        self.0.tenure.as_ref()
    }

    /// Sets whether it stays mapped once it is destroyed and has no handle.
    #[doc(hidden)]
    pub fn set_kept(&self, is_kept: bool) {
        self.tenure()
            .inspect(|tenure| tenure.is_kept.store(is_kept, Ordering::Relaxed));
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.0.info.name
    }

    /// Its size in bytes.
    pub fn size(&self) -> usize {
        self.0.info.len
    }

    /// What this domain may do to it.
    #[inline]
    pub fn right(&self) -> Right {
        self.0.info.right
    }

    /// Its label, which is that of everything in it.
    pub fn label(&self) -> Result<Label> {
        match self
            .0
            .control
            .ask(&Request::Label {
                region: self.0.info.index,
            })?
            .0
        {
            Reply::Label(label) => Ok(label),
            _ => Err(unexpected()),
        }
    }

    /// Its first byte, which is at the same address in every domain, though not in a host. An
    /// access beyond this domain's right is a [`Violation`](crate::Violation).
    pub fn as_ptr(&self) -> *mut u8 {
        let unmapped = ptr::with_exposed_provenance_mut(self.0.info.address);
        self.0.mapping.as_ref().map_or(unmapped, Mapping::as_ptr)
    }

    /// Where domains have its first byte, for the C library.
    #[doc(hidden)]
    pub fn address(&self) -> usize {
        self.0.info.address
    }

    /// Fails in a fork of the process that has it, for the C library.
    #[doc(hidden)]
    pub fn check_owner(&self) -> Result<()> {
        self.0.control.check_owner()
    }

    /// All of it.
    pub fn buffer(&self) -> Buffer {
        Buffer::new(self.clone(), 0, self.size(), self.right())
    }

    /// Allocates `len` bytes, aligned to 16, that hold whatever was last stored there.
    ///
    /// Each process allocates from its own arena in the region, and keeps the arena's records in
    /// private memory, so a peer can spoil what a block holds but not the heap.
    // Or the caller stalls on copying the block that was just written.
    #[inline(always)]
    pub fn alloc(&self, len: usize) -> Result<Block> {
        let (mut heap, offset) = match self.take_cached(len) {
            Some(cached) => cached,
            None => self.allocate(len)?,
        };
        Ok(heap.block(self, offset, len))
    }

    #[inline]
    fn take_cached(&self, len: usize) -> Option<(SpinMutexGuard<'_, Heap>, usize)> {
        let mut heap = self.heap();
        let offset = heap.cache.as_mut()?.pop(len)?;
        Some((heap, offset))
    }

    fn allocate(&self, len: usize) -> Result<(SpinMutexGuard<'_, Heap>, usize)> {
        let attempt = || {
            let mut heap = self.heap();
            match heap.alloc(len, self, self) {
                Ok(offset) => Ok((heap, offset)),
                Err(_) => {
                    drop(heap);
                    self.grow(len)
                }
            }
        };
        let control = self.control();
        control.check_owner()?;
        if !control.abandoned().exist() {
            return attempt();
        }
        control
            .abandoned()
            .review_if_due(&|it| control.is_at_work(it));
        attempt().or_else(|_| {
            control.abandoned().review(&|it| control.is_at_work(it));
            attempt()
        })
    }

    /// Allocates with more units. Each claim that the arena comes to is made with the heap unlocked, and then it tries again.
    #[cold]
    fn grow(&self, len: usize) -> Result<(SpinMutexGuard<'_, Heap>, usize)> {
        self.heap().flushed(self);
        let mut claims = Claims::new(self);
        loop {
            let mut heap = self.heap();
            match heap.alloc(len, self, &claims) {
                Ok(offset) => return Ok((heap, offset)),
                Err(error) => {
                    drop(heap);
                    claims.make_next(error)?;
                }
            }
        }
    }

    /// Allocates `len` zeroed bytes.
    pub fn alloc_zeroed(&self, len: usize) -> Result<Block> {
        static ZEROS: [u8; 4096] = [0; 4096];
        let block = self.alloc(len)?;
        for offset in (0..len).step_by(ZEROS.len()) {
            block.write(offset, &ZEROS[..ZEROS.len().min(len - offset)])?;
        }
        Ok(block)
    }

    /// Allocates a copy of `bytes`.
    pub fn alloc_copy(&self, bytes: &[u8]) -> Result<Block> {
        let block = self.alloc(bytes.len())?;
        block.write(0, bytes)?;
        Ok(block)
    }

    /// Takes back the block that this instance [leaked](Block::leak) at `offset`, with its length
    /// rounded up to what the heap set aside for it.
    pub fn reclaim(&self, offset: usize) -> Result<Block> {
        self.heap().stop_caching(self);
        let len = self.room_at(offset).ok_or(Error::BadAddress)?;
        Ok(self.heap().block(self, offset, len))
    }

    /// `malloc`, for the C library.
    #[doc(hidden)]
    #[inline]
    pub fn alloc_offset(&self, len: usize) -> Result<usize> {
        self.allocate(len).map(|(_, offset)| offset)
    }

    /// `free`, for the C library.
    #[doc(hidden)]
    #[inline]
    pub fn free_offset(&self, offset: usize) -> Result<()> {
        let mut heap = self.heap();
        heap.stop_caching(self);
        heap.free(offset, self).ok_or(Error::BadAddress)
    }

    /// Counts a block less, and frees its memory if given its offset and length. True if it was the last.
    #[inline]
    pub(super) fn end_block(&self, freed: Option<(usize, usize)>) -> bool {
        let mut heap = self.heap();
        if let Some((offset, len)) = freed {
            heap.free_block(offset, len, self);
        }
        heap.blocks -= 1;
        heap.blocks == 0
    }

    pub(super) fn room_at(&self, offset: usize) -> Option<usize> {
        let heap = self.heap();
        let is_freed = heap.pins.get(&offset).is_some_and(|pins| pins.is_freed);
        heap.arena.as_ref()?.room_at(offset).filter(|_| !is_freed)
    }

    /// Keeps the block at `block` allocated, until it is [unpinned](Self::unpin).
    pub(super) fn pin(&self, block: usize) {
        self.heap().pin(block);
    }

    /// Pins this instance's block that holds the byte at `offset`, if there is one.
    pub(super) fn pin_at(&self, offset: usize) -> Option<Buffer> {
        let mut heap = self.heap();
        let block = heap.flushed(self)?.block_at(offset)?;
        heap.pin(block);
        Some(Buffer::of_block(self.clone(), block, 0))
    }

    /// Pins every block of this instance.
    pub(super) fn pin_all(&self) -> Vec<Buffer> {
        let mut heap = self.heap();
        let blocks = Vec::from_iter(heap.flushed(self).into_iter().flat_map(Arena::blocks));
        let pin = |block| {
            heap.pin(block);
            Buffer::of_block(self.clone(), block, 0)
        };
        blocks.into_iter().map(pin).collect()
    }

    pub(super) fn unpin(&self, block: usize) {
        let mut heap = self.heap();
        if let Entry::Occupied(mut pins) = heap.pins.entry(block) {
            pins.get_mut().count -= 1;
            if pins.get().count == 0 && pins.remove().is_freed {
                heap.free(block, self);
            }
        }
    }

    #[inline]
    pub(crate) fn info(&self) -> &RegionInfo {
        &self.0.info
    }

    pub(super) fn control(&self) -> &Control {
        &self.0.control
    }

    /// The memory, if the right that is `held` covers the one that is `needed`.
    #[inline]
    pub(super) fn mapping(&self, held: Right, needed: Right) -> Result<&Mapping> {
        self.0
            .mapping
            .as_ref()
            .filter(|_| held >= needed)
            .ok_or_else(|| self.denied(needed))
    }

    #[cold]
    fn denied(&self, needed: Right) -> Error {
        let verb = if needed == Right::Read {
            "read"
        } else {
            "write"
        };
        Error::Denied(format!(
            "no right to {verb} this part of region `{}`",
            self.name()
        ))
    }

    #[cold]
    fn full(&self) -> Error {
        Error::Full {
            region: self.name().to_owned(),
            is_tile: false,
        }
    }
}

/// It makes no claim, which is for [`Claims`] to do.
impl Supply for Region {
    #[inline]
    fn claim(&self, _: usize, _: usize) -> Result<Option<Range<usize>>> {
        Err(Error::BadAddress)
    }

    fn release(&self, units: Range<usize>) {
        self.0.control.tell(&Request::Release {
            region: self.0.info.index,
            units,
        });
    }
}

impl fmt::Debug for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut f = f.debug_struct("Region");
        f.field("name", &self.name())
            .field("size", &self.size())
            .field("right", &self.right());
        f.finish()
    }
}
