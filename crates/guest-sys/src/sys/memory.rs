//! Memory that another process may change at any moment.
//!
//! No plain reference into it ever exists: it is reached through atomics and copies.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::fs::File;
use std::io;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU64, Ordering, fence};
use std::sync::{Arc, Weak};

use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::mman::{MapFlags, ProtFlags, mmap, mmap_anonymous};
use nix::sys::stat::{Mode, fchmod, fstat};

/// Creates `len` bytes of zeroed shared memory that nobody can resize, seal further, or reopen
/// for writing.
pub fn create(name: &str, len: usize) -> io::Result<File> {
    create_sealed(name, len, SealFlag::F_SEAL_SEAL)
}

/// Creates a memfd that takes seals. `exec` is `MFD_EXEC` or `MFD_NOEXEC_SEAL`, which Linux 6.1 does without.
pub fn create_empty(name: &str, exec: u32) -> io::Result<File> {
    let flags = MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING;
    let memory = match memfd_create(name, flags | MFdFlags::from_bits_retain(exec)) {
        Err(nix::Error::EINVAL) => memfd_create(name, flags),
        created => created,
    };
    Ok(memory?.into())
}

/// Creates memory with its size sealed, and with `more` seals.
pub(super) fn create_sealed(name: &str, len: usize, more: SealFlag) -> io::Result<File> {
    let file = create_empty(name, libc::MFD_NOEXEC_SEAL)?;
    file.set_len(len as u64)?;
    fchmod(&file, Mode::S_IRUSR)?;
    let seals = SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW | more;
    fcntl(&file, FcntlArg::F_ADD_SEALS(seals))?;
    Ok(file)
}

/// A shared mapping of memory that cannot shrink, so that no access to it raises SIGBUS.
///
/// Accessors give `None` for what is out of bounds, misaligned, or a write to a read-only mapping.
#[derive(Debug)]
pub struct Mapping {
    base: NonNull<u8>,
    len: usize,
    writable: bool,
    /// Absent if it stays mapped for the life of the process.
    pages: Option<Arc<Pages>>,
}

/// Addresses that are unmapped with the last [`Mapping`] of them.
#[derive(Debug)]
struct Pages(Range<usize>);

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: every reference into them borrows a `Mapping`, and none is left.
        unsafe { libc::munmap(ptr::with_exposed_provenance_mut(self.0.start), self.0.len()) };
    }
}

// SAFETY: the mapping belongs to no thread.
unsafe impl Send for Mapping {}
// SAFETY: every access is atomic or an opaque copy, as other processes race with it anyway.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Maps the first `len` bytes of `memory` wherever there is room.
    pub fn new(memory: impl AsFd, len: usize, writable: bool) -> io::Result<Self> {
        // SAFETY: with no address given, nothing is replaced.
        unsafe { Self::map(None, memory.as_fd(), len, writable) }
    }

    /// # Safety
    /// Nothing may be using the `len` bytes at `address`.
    unsafe fn map(
        address: Option<NonZeroUsize>,
        memory: BorrowedFd<'_>,
        len: usize,
        writable: bool,
    ) -> io::Result<Self> {
        let seals = SealFlag::from_bits_retain(fcntl(memory, FcntlArg::F_GET_SEALS)?);
        let size = usize::try_from(fstat(memory)?.st_size).unwrap_or(0);
        let length = NonZeroUsize::new(len)
            .filter(|_| seals.contains(SealFlag::F_SEAL_SHRINK) && len <= size)
            .ok_or_else(|| io::Error::other("shared memory is too small, or could shrink"))?;
        let mut protection = ProtFlags::PROT_READ;
        protection.set(ProtFlags::PROT_WRITE, writable);
        let mut flags = MapFlags::MAP_SHARED;
        flags.set(MapFlags::MAP_FIXED, address.is_some());
        // SAFETY: the caller vouches for the address.
        let base: NonNull<u8> =
            unsafe { mmap(address, length, protection, flags, memory, 0) }?.cast();
        let start = base.as_ptr().expose_provenance();
        Ok(Self {
            base,
            len,
            writable,
            pages: address
                .is_none()
                .then(|| Arc::new(Pages(start..start + len))),
        })
    }

    /// The first byte.
    pub fn as_ptr(&self) -> *mut u8 {
        self.base.as_ptr()
    }

    #[inline]
    fn span(&self, offset: usize, len: usize) -> Option<*mut u8> {
        (offset.checked_add(len)? <= self.len).then(|| self.base.as_ptr().wrapping_add(offset))
    }

    #[inline]
    fn span_mut(&self, offset: usize, len: usize) -> Option<*mut u8> {
        self.span(offset, len).filter(|_| self.writable)
    }

    /// `N` words at `offset`.
    #[inline]
    pub fn words<const N: usize>(&self, offset: usize) -> Option<&[AtomicU64; N]> {
        let words = self.span_mut(offset, N * 8)?.cast::<[AtomicU64; N]>();
        // SAFETY: in bounds, aligned, writable, and mapped for as long as `self` lives.
        words.is_aligned().then(|| unsafe { &*words })
    }

    /// Loads the word at `offset` with acquire ordering, from a read-only mapping too.
    pub fn load(&self, offset: usize) -> Option<u64> {
        let word = self.span(offset, 8)?.cast::<AtomicU64>();
        // SAFETY: in bounds and aligned. Rust allows relaxed loads, and only those, from
        // read-only memory, hence the separate fence.
        let value = word
            .is_aligned()
            .then(|| unsafe { (*word).load(Ordering::Relaxed) });
        fence(Ordering::Acquire);
        value
    }

    /// Fills `out` with the bytes at `offset`.
    #[must_use]
    pub fn read(&self, offset: usize, out: &mut [u8]) -> Option<()> {
        let from = self.span(offset, out.len())?;
        // SAFETY: both ranges are valid, and no slice points into a mapping.
        unsafe { racy_copy(out.as_mut_ptr(), from, out.len()) };
        Some(())
    }

    /// Appends the `len` bytes at `offset` to `out`.
    #[must_use]
    pub fn append_to(&self, offset: usize, len: usize, out: &mut Vec<u8>) -> Option<()> {
        let from = self.span(offset, len)?;
        out.reserve(len);
        // SAFETY: the copy initialises exactly the `len` bytes that were just reserved.
        unsafe {
            racy_copy(out.as_mut_ptr().add(out.len()), from, len);
            out.set_len(out.len() + len);
        }
        Some(())
    }

    /// Copies `bytes` to `offset`.
    #[must_use]
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Option<()> {
        let to = self.span_mut(offset, bytes.len())?;
        // SAFETY: both ranges are valid, and no slice points into a mapping.
        unsafe { racy_copy(to, bytes.as_ptr(), bytes.len()) };
        Some(())
    }

    /// One `read` into the `len` bytes at `offset`.
    pub fn read_from(
        &self,
        source: BorrowedFd<'_>,
        offset: usize,
        len: usize,
    ) -> Option<io::Result<usize>> {
        let to = self.span_mut(offset, len)?;
        // SAFETY: the range is mapped and writable.
        Some(transfer(|| unsafe {
            libc::read(source.as_raw_fd(), to.cast(), len)
        }))
    }

    /// One `write` of the `len` bytes at `offset`.
    pub fn write_to(
        &self,
        sink: BorrowedFd<'_>,
        offset: usize,
        len: usize,
    ) -> Option<io::Result<usize>> {
        let from = self.span(offset, len)?;
        // SAFETY: the range is mapped.
        Some(transfer(|| unsafe {
            libc::write(sink.as_raw_fd(), from.cast(), len)
        }))
    }

    /// Copies `len` bytes from offset `from` to offset `to`.
    #[must_use]
    pub fn copy_within(&self, from: usize, to: usize, len: usize) -> Option<()> {
        let (from, to) = (self.span(from, len)?, self.span_mut(to, len)?);
        // SAFETY: both ranges are in the mapping, and may overlap.
        unsafe { racy_copy(to, from, len) };
        Some(())
    }
}

fn transfer(call: impl Fn() -> isize) -> io::Result<usize> {
    loop {
        match nix::Error::result(call()) {
            Err(nix::Error::EINTR) => {}
            result => return Ok(result?.unsigned_abs()),
        }
    }
}

/// `memmove`, called so that the compiler cannot tell. It may otherwise assume that the source
/// holds still, and read it again in place of the copy that was validated.
///
/// # Safety
/// `from` must be readable, and `to` writable, for `len` bytes.
#[inline]
unsafe fn racy_copy(to: *mut u8, from: *const u8, len: usize) {
    type Memmove = unsafe extern "C" fn(*mut c_void, *const c_void, usize) -> *mut c_void;
    static MEMMOVE: Memmove = libc::memmove;
    // SAFETY: reads a static; the caller vouches for the ranges.
    unsafe { ptr::read_volatile(&raw const MEMMOVE)(to.cast(), from.cast(), len) };
}

/// Address space set aside for regions, for the life of the process. What is not mapped in it
/// faults, and is never reused for anything else.
#[derive(Debug)]
pub struct Window {
    reserved: Range<usize>,
    /// By address, the length of each mapping and whether it is writable.
    mapped: BTreeMap<usize, (usize, bool)>,
    /// Those of them that lie beyond the window, and so do not last.
    beyond: BTreeMap<usize, Weak<Pages>>,
}

impl Window {
    /// Reserves `addresses`, or fails if any of them is in use.
    pub fn reserve(addresses: Range<usize>) -> io::Result<Self> {
        reserve(&addresses).map(|()| Self {
            reserved: addresses,
            mapped: BTreeMap::new(),
            beyond: BTreeMap::new(),
        })
    }

    /// Maps `memory` at `address` for good. Only a read-only mapping of the same length can be
    /// replaced, by a writable one.
    pub fn map(
        &mut self,
        address: usize,
        memory: impl AsFd,
        len: usize,
        writable: bool,
    ) -> io::Result<Mapping> {
        if !self.reserved.contains(&address) || len > self.reserved.end - address {
            return Err(io::Error::other("a region lies outside its window"));
        }
        self.add(address, memory, len, writable)
    }

    /// The same, also at addresses beyond the window that are not in use. Those are unmapped with the last mapping of them.
    pub fn add(
        &mut self,
        address: usize,
        memory: impl AsFd,
        len: usize,
        writable: bool,
    ) -> io::Result<Mapping> {
        let taken = || io::Error::other("a region's addresses are taken");
        let end = address.checked_add(len).ok_or_else(taken)?;
        self.beyond
            .retain(|start, pages| pages.strong_count() > 0 || self.mapped.remove(start).is_none());
        // Held from here, so that the old mapping cannot be unmapped beneath the new one.
        let mut pages = self
            .beyond
            .get(&address)
            .map(|old| old.upgrade().ok_or_else(taken))
            .transpose()?;
        let below = self.mapped.range(..end).next_back();
        match below.filter(|(start, (len, _))| *start + len > address) {
            Some(old) if writable && old == (&address, &(len, false)) => {}
            Some(_) => return Err(taken()),
            None if self.reserved.start <= address && end <= self.reserved.end => {}
            None => {
                reserve(&(address..end))?;
                pages = Some(Arc::new(Pages(address..end)));
            }
        }
        // SAFETY: the range is reserved and unused, or else shared memory that others may change
        // at any moment anyway, and that stays readable.
        let mut mapping =
            unsafe { Mapping::map(NonZeroUsize::new(address), memory.as_fd(), len, writable) }?;
        self.beyond
            .extend(pages.iter().map(|pages| (address, Arc::downgrade(pages))));
        mapping.pages = pages;
        self.mapped.insert(address, (len, writable));
        Ok(mapping)
    }
}

fn reserve(addresses: &Range<usize>) -> io::Result<()> {
    if let Some(len) = NonZeroUsize::new(addresses.len()) {
        let start = NonZeroUsize::new(addresses.start);
        let flags = MapFlags::MAP_PRIVATE | MapFlags::MAP_NORESERVE | MapFlags::MAP_FIXED_NOREPLACE;
        // SAFETY: MAP_FIXED_NOREPLACE replaces nothing.
        unsafe { mmap_anonymous(start, len, ProtFlags::PROT_NONE, flags) }?;
    }
    Ok(())
}
