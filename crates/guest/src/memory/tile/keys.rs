//! The processor's few protection keys, shared among any number of tiles.
//!
//! A tile keeps its key while any thread has it unlocked. After that the key can go to another, and
//! the tile is locked by its page protection instead.

use std::cell::Cell;
use std::io;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Weak};

use difc_guest_sys::sys::pages::{Key, Pages, set_thread_rights};

use super::gate::Counts;
use crate::{Right, lock};

/// One unlocking, in a tile's state. The bits below are its key.
const PIN: usize = Key::COUNT;

/// A tile's pages, and the key that they have.
#[derive(Debug)]
pub(super) struct Keyed {
    pub(super) pages: Pages,
    /// Zero if it has no key.
    state: AtomicUsize,
    used_lately: AtomicBool,
}

/// Each with the tile that has it. The next to be taken away comes first.
static KEYS: Mutex<Vec<(Key, Weak<Keyed>)>> = Mutex::new(Vec::new());
/// The register bits of all those keys.
static OURS: AtomicU32 = AtomicU32::new(0);

thread_local! {
    /// By key, how often this thread has unlocked it; and the register bits that follow from that.
    static OPEN: ([Cell<Counts>; Key::COUNT], Cell<u32>) =
        const { ([const { Cell::new(Counts::NONE) }; Key::COUNT], Cell::new(0)) };
}

/// Whether this process has a key, or can get one.
pub(super) fn exist() -> bool {
    let mut keys = lock(&KEYS);
    !keys.is_empty() || grow(&mut keys).is_some()
}

/// Gives the position of a new key.
fn grow(keys: &mut Vec<(Key, Weak<Keyed>)>) -> Option<usize> {
    let key = Key::allocate()?;
    OURS.fetch_or(key.bits(Right::ReadWrite), Ordering::Relaxed);
    keys.push((key, Weak::new()));
    Some(keys.len() - 1)
}

/// Changes this thread's counts for `key`. Every other key is set afresh too, which takes from a
/// new thread what it inherited.
#[inline]
pub(super) fn change(key: Key, change: impl FnOnce(&mut Counts)) {
    OPEN.with(|(counts, open)| {
        let mut changed = counts[key.index()].get();
        change(&mut changed);
        counts[key.index()].set(changed);
        open.set(open.get() & !key.bits(Right::ReadWrite) | key.bits(changed.right()));
        set_thread_rights(OURS.load(Ordering::Relaxed), open.get());
    });
}

/// Takes from this thread the access that it has not unlocked itself.
pub(super) fn forget_inherited() {
    change(Key::DEFAULT, |_| {});
}

impl Keyed {
    pub(super) fn new(pages: Pages) -> Arc<Self> {
        Arc::new(Self {
            pages,
            state: AtomicUsize::new(0),
            used_lately: AtomicBool::new(false),
        })
    }

    /// Its key, if it has one, which it then keeps until [`Self::unpin`].
    #[inline]
    pub(super) fn pin(&self) -> Option<Key> {
        let pinned = |state: usize| (state != 0).then_some(state + PIN);
        let state = self
            .state
            .fetch_update(Ordering::Acquire, Ordering::Relaxed, pinned)
            .ok()?;
        self.used_lately.store(true, Ordering::Relaxed);
        Some(Key::from_low_bits(state))
    }

    #[inline]
    pub(super) fn unpin(&self) {
        self.state.fetch_sub(PIN, Ordering::Release);
    }

    /// What its key, if any, lets this thread do.
    pub(super) fn right(&self) -> Right {
        let key = Key::from_low_bits(self.state.load(Ordering::Acquire));
        OPEN.with(|(counts, _)| counts[key.index()].get().right())
    }

    /// Gives a tile that has no key one, pinned, unless every key is pinned by another.
    pub(super) fn assign(self: &Arc<Self>) -> io::Result<Option<Key>> {
        let mut keys = lock(&KEYS);
        let unused = keys.iter().position(|(_, tile)| tile.strong_count() == 0);
        let position = match unused.or_else(|| grow(&mut keys)) {
            None => evict(&mut keys)?,
            found => found,
        };
        let Some((key, holder)) = position.map(|position| &mut keys[position]) else {
            return Ok(None);
        };
        self.pages.protect(Right::ReadWrite, Some(*key))?;
        *holder = Arc::downgrade(self);
        self.state.store(key.index() + PIN, Ordering::Release);
        Ok(Some(*key))
    }
}

/// Frees the key of a tile that is locked, by preference one that has not been used for a while.
fn evict(keys: &mut [(Key, Weak<Keyed>)]) -> io::Result<Option<usize>> {
    for _ in 0..2 * keys.len() {
        keys.rotate_left(1);
        let last = keys.len() - 1;
        let (key, holder) = &mut keys[last];
        if let Some(tile) = holder.upgrade() {
            let take = || {
                tile.state
                    .compare_exchange(key.index(), 0, Ordering::Acquire, Ordering::Relaxed)
            };
            if tile.used_lately.swap(false, Ordering::Relaxed) || take().is_err() {
                continue;
            }
            let locked = tile.pages.protect(Right::None, Some(Key::DEFAULT));
            locked.inspect_err(|_| tile.state.store(key.index(), Ordering::Release))?;
        }
        *holder = Weak::new();
        return Ok(Some(last));
    }
    Ok(None)
}
