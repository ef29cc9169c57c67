//! Locks in shared memory.
//!
//! A robust pthread mutex keeps list pointers in its shared bytes, through which a hostile peer
//! could write anywhere in the holder. These are one word each, and no value of it is unsafe.

use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use difc_guest_sys::sys::forks::Owner;
use difc_guest_sys::sys::futex;
use difc_guest_sys::wire::{Reply, Request};

use crate::control::unexpected;
use crate::{Buffer, Result};

/// A mutex's word is the monitor's id for the process that holds it, shifted to make room for this flag.
const WAITERS: u64 = 1;
/// The holder of a mutex that a panicking thread let go of.
const PANICKED: u64 = u64::MAX >> 1;
/// How long a waiter sleeps before it asks whether the holder still runs, at first and at most.
const FIRST_NAP: Duration = Duration::from_millis(1);
const LONGEST_NAP: Duration = Duration::from_millis(100);

/// A mutex among the threads of all domains that may write a region. It is eight aligned bytes,
/// which are zero when it is new.
///
/// It orders domains that cooperate. A hostile writer can hold it for ever, or ignore it.
///
/// ```
/// use difc_guest::{Locked, Mutex};
///
/// # let policy = "version = 1\nhost = {}\nregions.shared.size = '1MiB'\ndomains.a.exec = ['true']";
/// # let application = difc_monitor::Application::parse(policy, ".", &Default::default())?;
/// # let monitor = difc_monitor::Monitor::start(&application)?;
/// let region = monitor.region("shared")?; // In a domain: difc_guest::region("shared")
/// let shared = region.buffer();
/// let mutex = Mutex::at(&shared, 0)?;
/// let _guard = match mutex.lock()? {
///     Locked::Clean(guard) => guard,
///     Locked::HolderDied(guard) => shared.set(8, 0_u64).map(|()| guard)?,
/// };
/// assert!(mutex.lock_timeout(std::time::Duration::ZERO)?.is_none());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Mutex(Word);

/// A condition variable to go with a [`Mutex`]. It is eight aligned bytes of any value.
#[derive(Clone, Debug)]
pub struct Condvar(Word);

/// A [`Mutex`] that has been locked, and whether what it protects can be relied on.
#[derive(Debug)]
#[must_use]
pub enum Locked<'a> {
    /// Its last holder unlocked it.
    Clean(MutexGuard<'a>),
    /// Its last holder ended or panicked, perhaps half-way through a change. Only you are told, so
    /// repair the data before you unlock.
    HolderDied(MutexGuard<'a>),
}

/// Unlocks a [`Mutex`] when it is dropped.
#[derive(Debug)]
#[must_use]
pub struct MutexGuard<'a>(&'a Mutex, Owner);

/// A buffer that is known to be one writable, aligned word.
#[derive(Clone, Debug)]
struct Word(Buffer);

impl Word {
    fn at(buffer: &Buffer, offset: usize) -> Result<Self> {
        buffer.atomic(offset)?;
        buffer.slice(offset..offset + 8).map(Self)
    }

    #[expect(clippy::expect_used, reason = "`at` made the same check")]
    fn get(&self) -> &AtomicU64 {
        self.0.atomic(0).expect("a lock is a word")
    }
}

impl Mutex {
    /// The mutex at `offset` in `buffer`.
    pub fn at(buffer: &Buffer, offset: usize) -> Result<Self> {
        Word::at(buffer, offset).map(Self)
    }

    /// Waits for the mutex, or for its holder to end.
    pub fn lock(&self) -> Result<Locked<'_>> {
        loop {
            if let Some(locked) = self.lock_timeout(Duration::MAX)? {
                return Ok(locked);
            }
        }
    }

    /// Like [`lock`](Self::lock), but gives `None` after `timeout`, which may be zero.
    pub fn lock_timeout(&self, timeout: Duration) -> Result<Option<Locked<'_>>> {
        let (word, ours) = (self.0.get(), self.our_id()? << 1);
        let replace = |old, new| {
            word.compare_exchange(old, new, Ordering::Acquire, Ordering::Relaxed)
                .is_ok()
        };
        if replace(0, ours) {
            return Ok(Some(Locked::Clean(MutexGuard(self, Owner::this()))));
        }
        let start = Instant::now();
        let (mut nap, mut next_check) = (FIRST_NAP, FIRST_NAP.min(timeout));
        loop {
            let (seen, waited) = (word.load(Ordering::Relaxed), start.elapsed());
            let holder = seen >> 1;
            let check = waited >= next_check;
            let died = holder == PANICKED || (holder != 0 && check && !self.is_alive(holder)?);
            // Ids are never reused, so an unchanged word still names the dead holder.
            if (holder == 0 || died) && replace(seen, ours | WAITERS) {
                let locked = if died {
                    Locked::HolderDied
                } else {
                    Locked::Clean
                };
                return Ok(Some(locked(MutexGuard(self, Owner::this()))));
            }
            // Flagged before giving up, too: this thread may have used up another's wake-up.
            let flagged = holder != 0 && replace(seen, seen | WAITERS);
            if waited >= timeout {
                return Ok(None);
            }
            if check {
                nap = LONGEST_NAP.min(nap * 2);
                next_check = timeout.min(waited + nap);
            }
            if flagged {
                futex::wait(word, seen | WAITERS, Some(next_check - waited));
            }
        }
    }

    /// The guard of a mutex that this process has locked, for the C library.
    #[doc(hidden)]
    pub fn held(&self) -> Option<MutexGuard<'_>> {
        (self.0.get().load(Ordering::Relaxed) >> 1 == self.our_id().ok()?)
            .then(|| MutexGuard(self, Owner::this()))
    }

    fn our_id(&self) -> Result<u64> {
        self.0.0.region().control().process()
    }

    fn is_alive(&self, instance: u64) -> Result<bool> {
        let region = self.0.0.region();
        if instance == self.our_id()? {
            return Ok(true);
        }
        match region
            .control()
            .ask(&Request::Alive {
                region: region.info().index,
                instance,
            })?
            .0
        {
            Reply::Alive(alive) => Ok(alive),
            _ => Err(unexpected()),
        }
    }
}

impl Drop for MutexGuard<'_> {
    fn drop(&mut self) {
        // A fork has a copy of the guard, and its parent still has the mutex.
        if self.1.has_forked() {
            return;
        }
        let word = self.0.0.get();
        let next = if thread::panicking() {
            PANICKED << 1
        } else {
            0
        };
        if word.swap(next, Ordering::Release) & WAITERS != 0 {
            futex::wake(word, 1);
        }
    }
}

impl Condvar {
    /// The condition variable at `offset` in `buffer`.
    pub fn at(buffer: &Buffer, offset: usize) -> Result<Self> {
        Word::at(buffer, offset).map(Self)
    }

    /// Unlocks the mutex, sleeps until a notification or the end of `timeout`, and locks it again.
    /// It may also wake for no reason, so check your condition in a loop.
    pub fn wait<'a>(&self, guard: MutexGuard<'a>, timeout: Option<Duration>) -> Result<Locked<'a>> {
        let (mutex, word) = (guard.0, self.0.get());
        let seen = word.load(Ordering::Relaxed);
        drop(guard);
        futex::wait(word, seen, timeout);
        mutex.lock()
    }

    /// Wakes one waiter.
    pub fn notify_one(&self) {
        self.notify(1);
    }

    /// Wakes every waiter.
    pub fn notify_all(&self) {
        self.notify(i32::MAX);
    }

    fn notify(&self, count: i32) {
        self.0.get().fetch_add(1, Ordering::Relaxed);
        futex::wake(self.0.get(), count);
    }
}
