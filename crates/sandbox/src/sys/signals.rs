//! The signal state that this process hands to the programs that it starts.

use std::sync::atomic::{AtomicBool, Ordering};

use difc_keeper::signals::is_ignored;
pub use difc_keeper::signals::{SignalState, reset};

/// The state that this process would hand to a program, had Rust not ignored SIGPIPE.
pub fn inherited() -> SignalState {
    SignalState::current(SIGPIPE_WAS_IGNORED.load(Ordering::Relaxed))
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
        Ok(nix::sys::signal::SigSet::empty().thread_set_mask()?)
    };
    // SAFETY: both calls are async-signal-safe.
    unsafe { std::os::unix::process::CommandExt::pre_exec(command, prepare) }
}
