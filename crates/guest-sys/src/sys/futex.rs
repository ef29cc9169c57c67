//! Sleeping on the low half of a word in shared memory.

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use nix::sys::time::TimeSpec;

/// Sleeps if the low half of `word` still matches that of `seen`. May return for no reason.
pub fn wait(word: &AtomicU64, seen: u64, timeout: Option<Duration>) {
    // The kernel rejects a negative count of seconds, which is what a huge one would become.
    let timeout = timeout.map(|t| TimeSpec::from_duration(t.min(Duration::from_secs(1 << 32))));
    let timeout: Option<&libc::timespec> = timeout.as_ref().map(AsRef::as_ref);
    let low = seen & u64::from(u32::MAX);
    // SAFETY: the kernel only reads `word` and `timeout`, which outlive the call.
    unsafe {
        libc::syscall(
            libc::SYS_futex,
            word.as_ptr(),
            libc::FUTEX_WAIT,
            low,
            timeout,
        )
    };
}

/// Wakes up to `count` threads, of any process, that sleep on `word`.
pub fn wake(word: &AtomicU64, count: i32) {
    // SAFETY: the kernel uses the address only as a key.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), libc::FUTEX_WAKE, count) };
}
