//! Private memory that can be locked, and the protection keys that lock it for each thread.

use std::io;
use std::num::NonZeroUsize;
use std::ptr::NonNull;

use nix::errno::Errno;
use nix::sys::mman::{MapFlags, MmapAdvise, ProtFlags, madvise, mmap_anonymous, munmap};

use crate::wire::Right;

/// The largest page size, and so the room on either side that always faults.
const GUARD: usize = 64 << 10;

/// Zeroed pages that start out inaccessible, and are left out of core dumps.
#[derive(Debug)]
pub struct Pages {
    base: NonNull<u8>,
    len: usize,
}

// SAFETY: the mapping belongs to no thread.
unsafe impl Send for Pages {}
// SAFETY: it gives out only raw pointers.
unsafe impl Sync for Pages {}

impl Pages {
    /// Maps at least `len` bytes, and at least one page.
    pub fn new(len: usize) -> io::Result<Self> {
        // SAFETY: takes only a number.
        let page = usize::try_from(unsafe { libc::sysconf(libc::_SC_PAGESIZE) }).unwrap_or(GUARD);
        let len = len
            .max(1)
            .checked_next_multiple_of(page)
            .ok_or(Errno::ENOMEM)?;
        let whole = len
            .checked_add(2 * GUARD)
            .and_then(NonZeroUsize::new)
            .ok_or(Errno::ENOMEM)?;
        // SAFETY: with no address given, nothing is replaced, and the advice is for the new pages.
        unsafe {
            let start = mmap_anonymous(None, whole, ProtFlags::PROT_NONE, MapFlags::MAP_PRIVATE)?;
            let pages = Self {
                base: start.cast().add(GUARD),
                len,
            };
            madvise(pages.base.cast(), len, MmapAdvise::MADV_DONTDUMP)?;
            Ok(pages)
        }
    }

    /// The first byte.
    pub fn as_ptr(&self) -> *mut u8 {
        self.base.as_ptr()
    }

    /// The size in bytes.
    pub fn size(&self) -> usize {
        self.len
    }

    /// Sets what every thread may do at most. A `key` replaces the one that the pages had.
    pub fn protect(&self, right: Right, key: Option<Key>) -> io::Result<()> {
        let protection = match right {
            Right::None => libc::PROT_NONE,
            Right::Read => libc::PROT_READ,
            Right::ReadWrite => libc::PROT_READ | libc::PROT_WRITE,
        };
        let (base, len) = (self.as_ptr().cast(), self.len);
        // SAFETY: the pages are ours, and an access that they no longer allow merely faults.
        let result = unsafe {
            match key {
                Some(Key(key)) => libc::syscall(
                    libc::SYS_pkey_mprotect,
                    base,
                    len,
                    protection,
                    u32::from(key),
                ),
                None => libc::mprotect(base, len, protection).into(),
            }
        };
        Ok(Errno::result(result).map(drop)?)
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: this is the whole of what `new` mapped.
        let _ = unsafe { munmap(self.base.sub(GUARD).cast(), self.len + 2 * GUARD) };
    }
}

/// A protection key. Only x86-64's are used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key(u8);

impl Key {
    /// How many a processor has, with the default.
    pub const COUNT: usize = 16;
    /// The key of all ordinary memory.
    pub const DEFAULT: Self = Self(0);

    /// A key that gives this thread no access, unless there is none to be had.
    pub fn allocate() -> Option<Self> {
        const DISABLE_ACCESS: u32 = 1;
        if !cfg!(target_arch = "x86_64") {
            return None;
        }
        // SAFETY: takes only numbers.
        let key = unsafe { libc::syscall(libc::SYS_pkey_alloc, 0, DISABLE_ACCESS) };
        u8::try_from(key)
            .ok()
            .filter(|key| usize::from(*key) < Self::COUNT)
            .map(Self)
    }

    /// The key whose [`index`](Self::index) is in the low bits of `word`.
    #[inline]
    pub fn from_low_bits(word: usize) -> Self {
        Self(word.to_le_bytes()[0] & 15)
    }

    /// Its number, below [`COUNT`](Self::COUNT).
    #[inline]
    pub fn index(self) -> usize {
        self.0.into()
    }

    /// Its bits in a thread's register that have to be clear for `right`.
    #[inline]
    pub fn bits(self, right: Right) -> u32 {
        let bits = match right {
            Right::None => 0b00,
            Right::Read => 0b01,
            Right::ReadWrite => 0b11,
        };
        bits << (2 * self.0)
    }
}

/// Of the [bits](Key::bits) that are `ours`, clears those that are `open` and sets the rest, for this
/// thread. `ours` is made of keys that have been allocated.
#[inline]
pub fn set_thread_rights(ours: u32, open: u32) {
    #[cfg(target_arch = "x86_64")]
    if ours != 0 {
        let before: u32;
        // SAFETY: the processor has keys, since one was allocated. The second block counts as
        // touching memory, so that the compiler moves no access across it.
        unsafe {
            std::arch::asm!("rdpkru", in("ecx") 0, out("eax") before, out("edx") _, options(nomem, nostack));
            let after = (before | ours) & !(open & ours);
            std::arch::asm!("wrpkru", in("eax") after, in("ecx") 0, in("edx") 0, options(nostack));
        }
    }
    let _ = (ours, open);
}
