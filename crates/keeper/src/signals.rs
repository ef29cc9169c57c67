//! Signal masks and dispositions, as the kernel's own 64-bit sets.

use crate::Result;
use crate::raw::call;

const SET_SIZE: usize = size_of::<u64>();

/// The kernel's `struct sigaction`: handler, flags, restorer and mask.
type Action = [usize; 4];

const fn bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

/// What a program inherits across `exec`.
#[derive(Clone, Copy, Debug, Default)]
pub struct SignalState {
    ignored: u64,
    blocked: u64,
}

impl SignalState {
    /// The state that this process would hand to a program, had Rust not ignored SIGPIPE.
    pub fn current(sigpipe_was_ignored: bool) -> Self {
        let ignored = (1..=64)
            .filter(|&signal| match signal {
                libc::SIGPIPE => sigpipe_was_ignored,
                _ => is_ignored(signal),
            })
            .fold(0, |set, signal| set | bit(signal));
        Self {
            ignored,
            blocked: change_mask(libc::SIG_BLOCK, 0),
        }
    }

    /// Handlers go first, so that none of the host's runs once its signal is unblocked.
    pub fn install(self) {
        for signal in 1..=64 {
            let ignored = self.ignored & bit(signal) != 0;
            set_disposition(
                signal,
                if ignored {
                    libc::SIG_IGN
                } else {
                    libc::SIG_DFL
                },
            );
        }
        change_mask(libc::SIG_SETMASK, self.blocked);
    }
}

pub fn is_ignored(signal: i32) -> bool {
    let mut action: Action = [0; 4];
    // SAFETY: only reads the disposition, into a buffer of the kernel's size.
    let _ = unsafe { call!(rt_sigaction, signal, 0, action.as_mut_ptr(), SET_SIZE) };
    matches!(action, [libc::SIG_IGN, ..])
}

fn set_disposition(signal: i32, handler: libc::sighandler_t) {
    let action: Action = [handler, 0, 0, 0];
    // SAFETY: the callers pass SIG_DFL or SIG_IGN, which run no code. SIGKILL and SIGSTOP refuse.
    let _ = unsafe { call!(rt_sigaction, signal, action.as_ptr(), 0, SET_SIZE) };
}

/// Gives a signal its default action.
pub fn reset(signal: i32) {
    set_disposition(signal, libc::SIG_DFL);
}

fn change_mask(how: i32, set: u64) -> u64 {
    let mut old = 0_u64;
    // SAFETY: both pointers are to sets of the stated size.
    let _ = unsafe { call!(rt_sigprocmask, how, &raw const set, &raw mut old, SET_SIZE) };
    old
}

/// Consumes a blocked signal, and says whether it was pending.
pub fn take_pending(signal: i32) -> bool {
    wait_for(signal, 0)
}

/// Consumes every blocked signal that is pending.
pub fn discard_pending() {
    while wait_for_any(u64::MAX, 0) {}
}

/// Waits up to `nanoseconds`, less than a second, to consume a blocked signal.
pub fn wait_for(signal: i32, nanoseconds: i64) -> bool {
    wait_for_any(bit(signal), nanoseconds)
}

/// Waits to consume one of two blocked signals, and says which.
pub fn wait_for_either(one: i32, other: i32) -> Result<i32> {
    let set = bit(one) | bit(other);
    // SAFETY: the pointer is to a set of the stated size.
    unsafe { call!(rt_sigtimedwait, &raw const set, 0, 0, SET_SIZE) }
}

fn wait_for_any(set: u64, nanoseconds: i64) -> bool {
    let limit = libc::timespec {
        tv_sec: 0,
        tv_nsec: nanoseconds,
    };
    // SAFETY: the pointers are to a set of the stated size and to a timespec.
    unsafe {
        call!(
            rt_sigtimedwait,
            &raw const set,
            0,
            &raw const limit,
            SET_SIZE
        )
    }
    .is_ok()
}

/// Blocks signals in this thread until dropped, even those that libc needs in order to change ids.
#[derive(Debug)]
pub struct Blocked(u64);

impl Blocked {
    pub fn all() -> Self {
        Self(change_mask(libc::SIG_SETMASK, u64::MAX))
    }

    /// Adds to the mask. Unlike libc, this puts back the whole of the old one.
    pub fn also(signals: u64) -> Self {
        Self(change_mask(libc::SIG_BLOCK, signals))
    }
}

impl Drop for Blocked {
    fn drop(&mut self) {
        change_mask(libc::SIG_SETMASK, self.0);
    }
}

/// A descriptor that can be read while the blocked `signal` is pending.
pub fn descriptor(signal: i32) -> Result<crate::raw::Fd> {
    let set = bit(signal);
    // SAFETY: the pointer is to a set of the stated size.
    unsafe { call!(signalfd4, -1, &raw const set, SET_SIZE, libc::SFD_CLOEXEC) }.map(crate::raw::Fd)
}
