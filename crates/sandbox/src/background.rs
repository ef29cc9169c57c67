//! The monitor's own threads.

use std::io;
use std::thread::{Builder, JoinHandle};

use nix::sys::signal::{SigSet, SigmaskHow};

/// Starts a thread with every signal blocked: it takes none of the host's, and SIGPIPE is harmless.
pub fn spawn<T: Send + 'static>(
    name: &str,
    stack_bytes: Option<usize>,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    let mut thread = Builder::new().name(name.into());
    if let Some(bytes) = stack_bytes {
        thread = thread.stack_size(bytes);
    }
    // By libc, which leaves open the signal that it needs in order to change the process's ids.
    let before = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let started = thread.spawn(work);
    let _ = before.thread_set_mask();
    started
}
