//! The signal state that this process hands to the programs that it starts.

use std::sync::atomic::{AtomicBool, Ordering};

use difc_keeper::signals::{Blocked, is_ignored};
pub use difc_keeper::signals::{SignalState, reset};

use nix::sys::signal::SigSet;

/// The state that this process would hand to a program, had Rust not ignored SIGPIPE.
pub fn inherited() -> SignalState {
    SignalState::current(SIGPIPE_WAS_IGNORED.load(Ordering::Relaxed))
}

/// Blocks `set` in this thread, until the result is dropped.
pub fn block(set: SigSet) -> impl Drop {
    // SAFETY: libc's set is an aligned array that starts with the kernel's.
    Blocked::also(unsafe { std::ptr::from_ref(set.as_ref()).cast::<u64>().read() })
}

/// Every signal that a program can handle, for a launcher to pass on. A launcher never changes its ids.
pub fn all_of_programs() -> SigSet {
    /// SIGRTMIN of the programs that use glibc. musl leaves it out of every set, and changes ids with it.
    const FIRST_REAL_TIME: u64 = 1 << (34 - 1);
    if cfg!(target_env = "musl") {
        // musl unblocks that signal when the first thread starts, so that has to be over.
        let _ = std::thread::Builder::new()
            .spawn(|| ())
            .map(|thread| thread.join());
    }
    let mut all = *SigSet::all().as_ref();
    // SAFETY: libc's set is an aligned array that starts with the kernel's.
    unsafe {
        *(&raw mut all).cast::<u64>() |= FIRST_REAL_TIME;
        SigSet::from_sigset_t_unchecked(all)
    }
}

static SIGPIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);

/// The Rust runtime overwrites the disposition of SIGPIPE before `main`, so look earlier.
#[used]
#[unsafe(link_section = ".init_array")]
static REMEMBER_SIGPIPE: extern "C" fn() = {
    extern "C" fn remember() {
        SIGPIPE_WAS_IGNORED.store(is_ignored(libc::SIGPIPE), Ordering::Relaxed);
    }
    remember
};

/// Has a command start with no signal blocked, and die with the thread that starts it.
pub fn tie_to_thread(command: &mut std::process::Command) -> &mut std::process::Command {
    let prepare = || {
        nix::sys::prctl::set_pdeathsig(nix::sys::signal::SIGKILL)?;
        Ok(SigSet::empty().thread_set_mask()?)
    };
    // SAFETY: both calls are async-signal-safe.
    unsafe { std::os::unix::process::CommandExt::pre_exec(command, prepare) }
}
