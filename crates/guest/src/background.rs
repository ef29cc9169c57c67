//! Waiting for the monitor somewhere else than in a future or a destructor.

use std::cell::Cell;
use std::io;

use nix::sys::signal::{SigSet, SigmaskHow};

use crate::{Error, Result};

thread_local! {
    static MUST_NOT_WAIT: Cell<bool> = const { Cell::new(false) };
}

/// Starts a thread that takes none of the program's signals.
pub(crate) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let before = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let started = std::thread::Builder::new()
        .name(name.into())
        .stack_size(256 << 10)
        .spawn(work);
    let _ = before.thread_set_mask();
    started.map(drop)
}

/// Fails with `WouldBlock` inside [`without_waiting`].
pub(crate) fn may_wait() -> Result<()> {
    if MUST_NOT_WAIT.get() {
        Err(Error::Os(io::ErrorKind::WouldBlock.into()))
    } else {
        Ok(())
    }
}

#[cfg(feature = "tokio")]
pub(crate) fn without_waiting<T>(act: impl FnOnce() -> T) -> T {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            MUST_NOT_WAIT.set(self.0);
        }
    }
    let _restore = Restore(MUST_NOT_WAIT.replace(true));
    act()
}

/// Starts `work` on one of tokio's blocking threads. It runs to its end even if the future is dropped.
#[cfg(feature = "tokio")]
pub fn unblock<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> impl Future<Output = Result<T>> + Send {
    // tokio panics if it has no such thread and cannot start one. It keeps `work` for the next that it gets.
    let runtime = tokio::runtime::Handle::current();
    let task = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        runtime.spawn_blocking(work)
    }));
    let task = task.map_err(|_| io::Error::other("no thread can be started"));
    async { task?.await.map_err(io::Error::from)? }
}

/// Registers a descriptor with the current runtime, until the result is dropped.
///
/// # Safety
/// It has to stay open until then.
#[cfg(feature = "tokio")]
#[expect(unsafe_code, reason = "tokio cannot register a descriptor safely")]
pub(crate) unsafe fn register(
    fd: std::os::fd::BorrowedFd<'_>,
    interest: tokio::io::Interest,
) -> io::Result<tokio::io::unix::AsyncFd<std::os::fd::RawFd>> {
    // SAFETY: as required.
    Ok(unsafe {
        tokio::io::unix::AsyncFd::register_with_interest(
            std::os::fd::AsRawFd::as_raw_fd(&fd),
            interest,
        )
    }?)
}

#[cfg(all(test, feature = "tokio"))]
mod tests {
    #[test]
    fn a_shortage_of_threads_is_an_error() {
        let with_stack = |bytes: usize| {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .thread_stack_size(bytes)
                .build()
                .unwrap();
            runtime.block_on(async { super::unblock(|| Ok(7)).await })
        };
        assert!(matches!(with_stack(1 << 20), Ok(7)));
        assert!(matches!(with_stack(1 << 60), Err(crate::Error::Os(_))));
    }
}
