//! Tells a process from its forks, without a system call.

use std::sync::Once;
use std::sync::atomic::{AtomicU64, Ordering};

/// How many forks lie between the program's start and this process.
static DEPTH: AtomicU64 = AtomicU64::new(0);

/// The process that made something. A fork has its memory, but none of its other threads.
#[derive(Clone, Copy, Debug)]
pub struct Owner(u64);

impl Owner {
    /// This process.
    pub fn this() -> Self {
        extern "C" fn count() {
            DEPTH.fetch_add(1, Ordering::Relaxed);
        }
        static COUNTING: Once = Once::new();
        // SAFETY: the handler is async-signal-safe. Registering fails only for want of memory.
        COUNTING.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(count)) });
        Self(DEPTH.load(Ordering::Relaxed))
    }

    /// Whether this process is a fork of the owner.
    #[inline]
    pub fn has_forked(self) -> bool {
        self.0 != DEPTH.load(Ordering::Relaxed)
    }
}
