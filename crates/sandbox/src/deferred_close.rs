//! Closing what a guest could make slow to close.
//!
//! Whoever holds a pipe can keep its lock, by splicing between it and a socket that never moves,
//! and closing either end then waits for that lock. A socket that lingers does much the same.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::background;
use crate::sys::per_process::PerProcess;

const STACK_BYTES: usize = 64 << 10;
/// How long a thread waits for more to close, which spares a busy monitor starting one each time.
const LINGER: Duration = Duration::from_millis(20);

/// There is an idle thread for each item that waits, so no item waits for another.
#[derive(Default)]
struct Waiting {
    items: Vec<Box<dyn Send>>,
    idle_threads: usize,
}

static WAITING: PerProcess<Mutex<Waiting>> = PerProcess::new();
static ADDED: Condvar = Condvar::new();

fn waiting() -> MutexGuard<'static, Waiting> {
    WAITING.get().lock().unwrap_or_else(PoisonError::into_inner)
}

/// Drops `descriptors` on a thread that has nothing else to do, or here if no thread can be had.
pub fn close(descriptors: impl Send + 'static) {
    let mut waiting = waiting();
    if waiting.idle_threads > waiting.items.len() {
        waiting.items.push(Box::new(descriptors));
        drop(waiting);
        return ADDED.notify_one();
    }
    drop(waiting);
    let _ = background::spawn("difc-close", Some(STACK_BYTES), move || {
        drop(descriptors);
        std::iter::from_fn(next_item).for_each(drop);
    });
}

/// Does `work` on such a thread. It may take for ever, and is dropped undone if no thread can be had.
pub fn run(work: impl FnOnce() + Send + 'static) {
    struct OnDrop<F: FnOnce()>(Option<F>, std::thread::ThreadId);
    impl<F: FnOnce()> Drop for OnDrop<F> {
        fn drop(&mut self) {
            self.0
                .take()
                .filter(|_| std::thread::current().id() != self.1)
                .into_iter()
                .for_each(|work| work());
        }
    }
    close(OnDrop(Some(work), std::thread::current().id()));
}

fn next_item() -> Option<Box<dyn Send>> {
    let mut waiting = waiting();
    waiting.idle_threads += 1;
    let waited = ADDED.wait_timeout_while(waiting, LINGER, |queue| queue.items.is_empty());
    let (mut waiting, _) = waited.unwrap_or_else(PoisonError::into_inner);
    waiting.idle_threads -= 1;
    waiting.items.pop()
}

/// Something that is [closed](close) on another thread when this is dropped.
#[derive(Debug)]
pub struct DeferredClose<T: Send + 'static>(Option<T>);

impl<T: Send> DeferredClose<T> {
    pub fn new(descriptors: T) -> Self {
        Self(Some(descriptors))
    }
}

impl<T: Send> std::ops::Deref for DeferredClose<T> {
    type Target = T;

    #[expect(clippy::expect_used, reason = "only `drop` takes it")]
    fn deref(&self) -> &T {
        self.0.as_ref().expect("it has not been dropped")
    }
}

impl<T: Send> Drop for DeferredClose<T> {
    fn drop(&mut self) {
        close(self.0.take());
    }
}

/// A memfd that a guest may have filled. Its last close frees every page, so a large one is closed
/// on another thread.
#[derive(Debug)]
pub struct Memory(Option<File>);

impl Memory {
    pub fn new(memory: File) -> Self {
        Self(Some(memory))
    }
}

impl std::ops::Deref for Memory {
    type Target = File;

    #[expect(clippy::expect_used, reason = "only `drop` takes it")]
    fn deref(&self) -> &File {
        self.0.as_ref().expect("it has not been dropped")
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        const LARGE: u64 = (4 << 20) / 512;
        if self
            .metadata()
            .is_ok_and(|metadata| metadata.blocks() > LARGE)
        {
            close(self.0.take());
        }
    }
}
