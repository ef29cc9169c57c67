//! Safe wrappers for what the kernel offers only through `unsafe`.

pub mod fault;
pub mod filter;
pub mod forks;
pub mod futex;
pub mod memory;
pub mod pages;
pub mod sealed;
pub mod socket;
pub mod template;

/// The CPU that this thread is on, as a hint that may be stale at once.
#[inline]
pub fn current_cpu() -> u16 {
    // SAFETY: takes no arguments and touches no memory of ours.
    u16::try_from(unsafe { libc::sched_getcpu() }).unwrap_or(u16::MAX)
}
