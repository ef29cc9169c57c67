//! Where the tiles lie, in a form that a signal handler can read.

use std::array;
use std::ops::Range;
use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering};
use std::sync::{Mutex, OnceLock};

use crate::lock;

/// A tile's name, padded with NULs.
pub(in crate::memory) type Name = [u8; 32];

/// A link in a list that only grows. Links are used again, but never freed.
#[derive(Debug, Default)]
struct Link {
    start: AtomicUsize,
    /// Zero while it is unused.
    end: AtomicUsize,
    name: [AtomicU8; size_of::<Name>()],
    next: OnceLock<Box<Link>>,
}

static FIRST: OnceLock<Box<Link>> = OnceLock::new();
/// The end of the list, and the unused links.
static SPARE: Mutex<(&OnceLock<Box<Link>>, Vec<&Link>)> = Mutex::new((&FIRST, Vec::new()));

/// Keeps a tile in the list.
#[derive(Debug)]
pub(super) struct Entry(&'static Link);

impl Entry {
    pub(super) fn new(name: Name, addresses: Range<usize>) -> Self {
        let (end, unused) = &mut *lock(&SPARE);
        let link = unused.pop().unwrap_or_else(|| {
            let link: &'static Link = end.get_or_init(Box::default);
            *end = &link.next;
            link
        });
        for (place, byte) in link.name.iter().zip(name) {
            place.store(byte, Ordering::Relaxed);
        }
        link.start.store(addresses.start, Ordering::Relaxed);
        link.end.store(addresses.end, Ordering::Release);
        Self(link)
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.0.end.store(0, Ordering::Release);
        lock(&SPARE).1.push(self.0);
    }
}

/// The tile that holds `address`, and the offset in it. Async-signal-safe.
pub(in crate::memory) fn tile_at(address: usize) -> Option<(Name, usize)> {
    std::iter::successors(FIRST.get(), |link| link.next.get()).find_map(|link| {
        let is_below_end = address < link.end.load(Ordering::Acquire);
        let offset = address.checked_sub(link.start.load(Ordering::Relaxed));
        let name = || array::from_fn(|index| link.name[index].load(Ordering::Relaxed));
        offset
            .filter(|_| is_below_end)
            .map(|offset| (name(), offset))
    })
}
