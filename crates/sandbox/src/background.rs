//! The monitor's own threads.

use std::io;
use std::thread::{Builder, JoinHandle};

use nix::sys::signal::SigSet;

use crate::sys::signals;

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
    // libc's set leaves out the signal that it needs in order to change the process's ids.
    let _blocked = signals::block(SigSet::all());
    thread.spawn(work)
}
