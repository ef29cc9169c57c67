//! Closing what a guest could make slow to close.
//!
//! Whoever holds a pipe can keep its lock, by splicing between it and a socket that never moves,
//! and closing either end then waits for that lock. A socket that lingers does much the same.

use std::thread;

use crate::sys::signals::Blocked;

const STACK_BYTES: usize = 64 << 10;

/// Drops `descriptors` on a thread of their own, or here if no thread can be had.
pub(crate) fn close(descriptors: impl Send + 'static) {
    // The thread inherits this, and so takes none of the host's signals.
    let _blocked = Blocked::all();
    let thread = thread::Builder::new()
        .name("difc-close".into())
        .stack_size(STACK_BYTES);
    let _ = thread.spawn(move || drop(descriptors));
}
