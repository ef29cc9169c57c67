//! How the threads that watch an instance tell the supervisor that it has reached a limit.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use nix::sys::eventfd::EventFd;

/// One of a domain's `limits`. It displays as its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Limit {
    /// A process had too much memory in use, which ends the instance.
    Memory,
    /// A process took too much processor time, which ends the instance.
    Cpu,
    /// The instance ran for too long, which ends it.
    Wall,
    /// A process could open no more files.
    Files,
    /// A further process was refused.
    Processes,
    /// Its processes, memfds and files in a tmpfs took too much memory together, which ends the instance.
    TotalMemory,
    /// Its processes took too much processor time together, which ends the instance.
    TotalCpu,
    /// Its scratch folder or its private folders held too much, which ends the instance.
    Disk,
    /// It wrote too much to one file, which ends the instance.
    FileSize,
}

impl Limit {
    const ALL: [Self; 9] = [
        Self::Memory,
        Self::Cpu,
        Self::Wall,
        Self::Files,
        Self::Processes,
        Self::TotalMemory,
        Self::TotalCpu,
        Self::Disk,
        Self::FileSize,
    ];

    pub(crate) fn is_fatal(self) -> bool {
        !matches!(self, Self::Files | Self::Processes)
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Memory => "memory",
            Self::Cpu => "cpu",
            Self::Wall => "wall",
            Self::Files => "files",
            Self::Processes => "processes",
            Self::TotalMemory => "total_memory",
            Self::TotalCpu => "total_cpu",
            Self::Disk => "disk",
            Self::FileSize => "file_size",
        })
    }
}

/// Rings the supervisor's bell when a limit has been raised for the first time.
#[derive(Debug)]
pub(crate) struct Alarm {
    /// A bit for each limit.
    raised: AtomicU16,
    taken: AtomicU16,
    bell: Arc<EventFd>,
}

impl Alarm {
    pub(crate) fn new(bell: &Arc<EventFd>) -> Self {
        Self {
            raised: AtomicU16::new(0),
            taken: AtomicU16::new(0),
            bell: Arc::clone(bell),
        }
    }

    pub(crate) fn has_news(&self) -> bool {
        self.raised.load(Ordering::SeqCst) != self.taken.load(Ordering::SeqCst)
    }

    pub(crate) fn raise(&self, limit: Limit) {
        let bit = 1 << limit as u8;
        if self.raised.fetch_or(bit, Ordering::SeqCst) & bit == 0 {
            let _ = self.bell.write(1);
        }
    }

    /// The limits that have been raised, each only ever once.
    pub(crate) fn take(&self) -> impl Iterator<Item = Limit> + use<> {
        let raised = self.raised.load(Ordering::SeqCst);
        let new = raised & !self.taken.swap(raised, Ordering::SeqCst);
        Limit::ALL
            .into_iter()
            .filter(move |limit| new >> *limit as u8 & 1 == 1)
    }
}

impl difc_sandbox::unotify::ForkAlarm for Alarm {
    fn fork_refused(&self) {
        self.raise(Limit::Processes);
    }
}
