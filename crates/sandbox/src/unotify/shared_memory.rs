//! An account of the shared memory that an instance makes, for a `total_memory` with no cgroup.
//!
//! /proc shows only the pages that a process has mapped. A memfd keeps its pages while it is in flight on a socket,
//! and a shared anonymous mapping keeps them all while a single page of it is mapped.

use std::collections::VecDeque;
use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use rustix::fs::{MemfdFlags, inotify, memfd_create};

use super::caller::Caller;
use crate::files::own_link;
use crate::limits;
use crate::sys::notify::Answer;
use crate::sys::{from_rustix, process};

/// Each takes a descriptor of the monitor's.
const MOST_MEMFDS: usize = 1024;
const MOST_LENGTHS: usize = 4096;
/// How long a memfd may outlive its last descriptor, since the process that closed that may have been preempted.
const LINGERING: Duration = Duration::from_millis(500);

#[derive(Debug, Default)]
pub struct SharedMemory(Mutex<Account>);

#[derive(Debug, Default)]
struct Account {
    memfds: Vec<File>,
    /// An inotify watch on each memfd that we have let go of, and since when.
    released: VecDeque<(i32, Instant)>,
    /// Whether one of those lived on, by an O_PATH descriptor, where we cannot see its size.
    has_hidden_memfd: bool,
    /// The longest shared anonymous mappings that were ever asked for, longest first.
    lengths: Vec<u64>,
    mappings: usize,
}

/// One for the process, since a user can have few and closing one is slow. Its events are never read.
fn watcher() -> Option<&'static OwnedFd> {
    static WATCHER: OnceLock<OwnedFd> = OnceLock::new();
    WATCHER.get().or_else(|| {
        let new = inotify::init(inotify::CreateFlags::CLOEXEC).ok()?;
        Some(WATCHER.get_or_init(|| new))
    })
}

impl Account {
    /// Closes the memfds that nobody else has open, mapped or in flight.
    fn release_unused(&mut self) {
        let Self {
            memfds, released, ..
        } = self;
        memfds.retain(|memfd| {
            let watch = || {
                inotify::add_watch(
                    watcher()?,
                    own_link(memfd.as_fd()),
                    inotify::WatchFlags::DELETE_SELF,
                )
                .ok()
            };
            let watch = process::is_only_opener(memfd.as_fd()).then(watch).flatten();
            released.extend(watch.map(|watch| (watch, Instant::now())));
            watch.is_none()
        });
        while let Some(&(watch, _)) = released
            .front()
            .filter(|(_, since)| since.elapsed() > LINGERING)
        {
            // A watch ends with its file.
            self.has_hidden_memfd |=
                watcher().is_some_and(|watcher| inotify::remove_watch(watcher, watch).is_ok());
            released.pop_front();
        }
    }
}

impl SharedMemory {
    fn account(&self) -> MutexGuard<'_, Account> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn create_memfd(&self, caller: &Caller<'_>) -> nix::Result<Answer> {
        // The memory of a non-dumpable process cannot be read, and the name is only for show.
        let name = caller.path(caller.pointer(0)).unwrap_or_default();
        let mut account = self.account();
        account.release_unused();
        if account.memfds.len() >= MOST_MEMFDS || !limits::can_spare(3) {
            return Err(Errno::ENFILE);
        }
        let flags = MemfdFlags::from_bits_retain(caller.int(1).cast_unsigned());
        let made = memfd_create(&name, flags | MemfdFlags::CLOEXEC).map_err(from_rustix)?;
        // A lease does not notice the descriptor that `memfd_create` gives, so both sides get another.
        let reopen = |write: bool| {
            File::options()
                .read(true)
                .write(write)
                .open(own_link(made.as_fd()))
                .map_err(|_| Errno::ENFILE)
        };
        let (ours, theirs) = (reopen(false)?, reopen(true)?);
        account.memfds.push(ours);
        drop((made, account));
        caller
            .give(theirs.as_fd(), flags.contains(MemfdFlags::CLOEXEC))
            .map(|_| Answer::Sent)
    }

    /// The length is in a register, so the guest cannot change it afterwards.
    pub(super) fn note_mapping(&self, caller: &Caller<'_>) -> Answer {
        let (mut account, length) = (self.account(), caller.pointer(1));
        let place = account.lengths.partition_point(|other| *other >= length);
        account.lengths.insert(place, length);
        account.lengths.truncate(MOST_LENGTHS);
        account.mappings += 1;
        Answer::Continue
    }

    /// Whether every memfd that it has closed is known to be gone.
    pub fn is_settled(&self) -> bool {
        self.account().released.is_empty()
    }

    /// The most that it can be holding. `count_mappings` says how many shared anonymous mappings it still has.
    /// Which ones those are is unknown, so they count as the longest.
    pub fn bytes(&self, count_mappings: impl FnOnce() -> Option<usize>) -> u64 {
        let has_mapped = self.account().mappings > 0;
        let alive = if has_mapped {
            count_mappings()
        } else {
            Some(0)
        };
        let mut account = self.account();
        account.release_unused();
        if account.has_hidden_memfd {
            return u64::MAX;
        }
        let memfds = account
            .memfds
            .iter()
            .flat_map(File::metadata)
            .map(|memfd| memfd.blocks() * 512);
        let lengths = account
            .lengths
            .iter()
            .chain(account.lengths.last().into_iter().cycle());
        memfds
            .chain(lengths.copied().take(alive.unwrap_or(account.mappings)))
            .fold(0, u64::saturating_add)
    }
}
