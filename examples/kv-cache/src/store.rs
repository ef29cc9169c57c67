//! Items, with expiry and eviction. The index is private, and the items are in the heap.

use std::time::SystemTime;

use difc_guest::{Error, Result};
use lru::LruCache;

use crate::heap::{Heap, Stored};
use crate::protocol::Counts;

/// The most that a tenant's items may take.
pub const MAX_BYTES: usize = 64 << 20;
/// The most that one item may take, by [`size`].
pub const MAX_ITEM: usize = 1 << 20;
/// A longer time to live is a Unix time.
const MAX_RELATIVE: i64 = 30 * 24 * 60 * 60;

/// An item's size as memcached reckons it, so that the same values fit.
pub fn size(key: &[u8], len: usize) -> usize {
    key.len() + len + 59
}

/// What an item is charged, with its entry in the index.
fn cost(key: &[u8], len: usize) -> usize {
    2 * key.len() + len + 160
}

/// All that is known of an item but its bytes.
#[derive(Clone, Copy, Default)]
pub struct Marks {
    pub flags: u32,
    /// A Unix time.
    pub expires: Option<i64>,
    pub accessed: i64,
    pub fetched: bool,
    pub stale: bool,
    /// Whether a client has been told to refresh it.
    pub won: bool,
}

pub struct Item {
    stored: Stored,
    key_len: usize,
    pub len: usize,
    pub cas: u64,
    pub marks: Marks,
}

impl Item {
    /// Appends its value to `out`.
    pub fn copy_to(&self, out: &mut Vec<u8>) -> Result<()> {
        let start = out.len();
        out.resize(start + self.len, 0);
        self.stored.read(self.key_len, &mut out[start..])
    }

    /// The seconds that it has left, or -1 if it never expires.
    pub fn ttl(&self, now: i64) -> i64 {
        self.marks.expires.map_or(-1, |at| (at - now).max(0))
    }

    fn is_live(&self, now: i64) -> bool {
        self.marks.expires.is_none_or(|at| at > now)
    }
}

/// The Unix time that the protocol's `exptime` stands for.
pub fn expiry(exptime: i64, now: i64) -> Option<i64> {
    match exptime {
        0 => None,
        ..0 => Some(0),
        1..=MAX_RELATIVE => Some(now + exptime),
        _ => Some(exptime),
    }
}

pub struct Store {
    heap: Heap,
    items: LruCache<Box<[u8]>, Item>,
    last_cas: u64,
    pub bytes: usize,
    pub limit: usize,
    pub flush_at: Option<i64>,
    pub started: i64,
    pub now: i64,
    pub total_connections: u64,
    pub counts: Counts,
}

fn unix_time() -> i64 {
    let since = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    since.as_secs().cast_signed()
}

impl Store {
    pub fn new(heap: Heap) -> Self {
        Self {
            heap,
            items: LruCache::unbounded(),
            last_cas: 0,
            bytes: 0,
            limit: MAX_BYTES,
            flush_at: None,
            started: unix_time(),
            now: 0,
            total_connections: 0,
            counts: Counts::default(),
        }
    }

    /// Reads the clock, and carries out a flush that is due.
    pub fn tick(&mut self) {
        self.now = unix_time();
        if self.flush_at.take_if(|at| *at <= self.now).is_some() {
            self.items.clear();
            self.bytes = 0;
        }
    }

    /// Finds an item, which does not count as a use.
    pub fn peek(&mut self, key: &[u8]) -> Option<&mut Item> {
        if !self.items.peek(key)?.is_live(self.now) {
            self.remove(key);
        }
        self.items.peek_mut(key)
    }

    /// Finds an item, and makes it the last to be evicted.
    pub fn fetch(&mut self, key: &[u8]) -> Option<&mut Item> {
        if !self.items.get(key)?.is_live(self.now) {
            self.remove(key);
            self.counts.get_expired += 1;
            return None;
        }
        // The one just used is first, which saves hashing its key again.
        let (_, item) = self.items.iter_mut().next()?;
        (item.marks.fetched, item.marks.accessed) = (true, self.now);
        Some(item)
    }

    /// Makes an item the last to be evicted, without marking it as fetched.
    pub fn promote(&mut self, key: &[u8]) {
        self.items.promote(key);
    }

    /// Adds or replaces an item, evicts others until it fits, and gives its CAS value.
    pub fn put(&mut self, key: &[u8], value: &[u8], marks: Marks) -> Result<u64> {
        self.remove(key);
        self.make_room(cost(key, value.len()));
        let stored = loop {
            match self.heap.store(key, value) {
                Err(Error::Full { .. }) if self.evict() => {}
                stored => break stored?,
            }
        };
        let (cas, accessed) = (self.next_cas(), self.now);
        let item = Item {
            stored,
            key_len: key.len(),
            len: value.len(),
            cas,
            marks: Marks { accessed, ..marks },
        };
        self.items.put(key.into(), item);
        self.bytes += cost(key, value.len());
        self.counts.total_items += 1;
        Ok(cas)
    }

    pub fn remove(&mut self, key: &[u8]) {
        if let Some(item) = self.items.pop(key) {
            self.bytes -= cost(key, item.len);
        }
    }

    pub fn make_room(&mut self, bytes: usize) {
        while self.bytes + bytes > self.limit && self.evict() {}
    }

    /// False if nothing is left to evict.
    fn evict(&mut self) -> bool {
        let Some((key, item)) = self.items.pop_lru() else {
            return false;
        };
        self.bytes -= cost(&key, item.len);
        self.counts.evictions += u64::from(item.is_live(self.now));
        true
    }

    pub fn next_cas(&mut self) -> u64 {
        self.last_cas += 1;
        self.last_cas
    }

    /// How many items it holds, with those that have expired unnoticed.
    pub fn count(&self) -> usize {
        self.items.len()
    }

    /// The live items, the last used first.
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &Item)> {
        let all = self.items.iter().map(|(key, item)| (&**key, item));
        all.filter(|(_, item)| item.is_live(self.now))
    }
}
