//! The page on which a callee tells the monitor, and nobody else, how it is getting on.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::Ordering;
use std::time::Duration;

use crate::sys::memory::{self, Mapping};

const DUE: usize = 0;
const PROBED: usize = 8;
const LEN: usize = 16;

/// A mapped status page.
#[derive(Debug)]
pub struct Status(Mapping);

impl Status {
    /// Makes a page for the monitor to read, and the descriptor for the callee.
    pub fn create() -> io::Result<(Self, OwnedFd)> {
        let page = memory::create("difc-status", LEN)?;
        Ok((Self(Mapping::new(&page, LEN, false)?), page.into()))
    }

    /// Maps the page for the callee to write.
    pub fn open(page: impl AsFd) -> io::Result<Self> {
        Mapping::new(page, LEN, true).map(Self)
    }

    /// When, on the [monotonic clock](crate::wait::now), the call in progress has to end.
    pub fn due(&self) -> Option<Duration> {
        self.0
            .load(DUE)
            .filter(|nanos| *nanos != 0)
            .map(Duration::from_nanos)
    }

    /// Sets [`Self::due`].
    #[inline]
    pub fn set_due(&self, due: Option<Duration>) {
        self.store(
            DUE,
            due.map_or(0, |due| due.as_nanos().try_into().unwrap_or(u64::MAX)),
        );
    }

    /// The last [probe](crate::wire::Notice::Probe) that the callee has dealt with.
    pub fn probed(&self) -> u64 {
        self.0.load(PROBED).unwrap_or(0)
    }

    /// Sets [`Self::probed`].
    pub fn set_probed(&self, probe: u64) {
        self.store(PROBED, probe);
    }

    #[inline]
    fn store(&self, offset: usize, value: u64) {
        if let Some([word]) = self.0.words(offset) {
            word.store(value, Ordering::Release);
        }
    }
}
