//! Process 1 of a private view. It reaps orphans, and when it ends the kernel kills all the rest.
//!
//! The keeper stays outside the PID namespace, where it can see the host and signal it.

use core::ffi::{c_int, c_void};

use crate::raw::{self, call};
use crate::{signals, sweep};

/// Tells it that the first process has exited. No service manager stops processes with this signal.
const FINISH: i32 = 64;

/// Its argument is the keeper's process id. It has every signal blocked.
pub(crate) extern "C" fn run(keeper: *mut c_void) -> c_int {
    // SAFETY: these take only numbers or a C string, and this process owns no descriptor.
    let is_set_up = unsafe {
        call!(close_range, 0, u32::MAX, libc::CLOSE_RANGE_UNSHARE)
            .and(call!(prctl, libc::PR_SET_PDEATHSIG, libc::SIGKILL))
            .and(call!(setsid))
            .and(call!(chdir, c"/".as_ptr()))
            .is_ok()
    };
    // The keeper may have died already. Its id means nothing in this namespace, but /proc is still the host's.
    if !is_set_up || raw::status(c"/proc/self").is_none_or(|(_, parent)| parent != keeper.addr()) {
        return 1;
    }
    while signals::wait_for_either(libc::SIGCHLD, FINISH) != Ok(FINISH) {
        while let Ok(Some(_)) = sweep::reap(0) {}
    }
    (!sweep::let_descendants_finish()).into()
}

/// In the keeper, as [`sweep::let_descendants_finish`] is without a view. It leaves `init` unreaped.
pub(crate) fn let_descendants_finish(init: i32) -> bool {
    let peek = libc::WEXITED | libc::WNOWAIT | libc::__WALL;
    // SAFETY: `siginfo_t` is plain integers, and `init` is our child.
    unsafe {
        let mut info = core::mem::zeroed::<libc::siginfo_t>();
        call!(kill, init, FINISH)
            .and_then(|_| call!(waitid, libc::P_PID, init, &raw mut info, peek, 0))
            .is_ok()
            && info.si_status() == 0
    }
}

/// In the keeper, ends every process of the view, and waits for that.
pub(crate) fn end(init: i32) {
    sweep::kill_child(init);
    // SAFETY: takes only numbers.
    while unsafe { call!(wait4, -1, 0, libc::__WALL, 0) }.is_ok() {}
}
