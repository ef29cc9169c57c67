//! The monitor's own threads.

use std::io;
use std::thread::{Builder, JoinHandle};

use crate::sys::signals::Blocked;

/// Starts a thread with every signal blocked: it takes none of the host's, and SIGPIPE is harmless.
pub(crate) fn spawn<T: Send + 'static>(
    name: &str,
    stack_bytes: Option<usize>,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    let mut thread = Builder::new().name(name.into());
    if let Some(bytes) = stack_bytes {
        thread = thread.stack_size(bytes);
    }
    let _inherited = Blocked::all();
    thread.spawn(work)
}
