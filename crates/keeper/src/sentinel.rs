//! A process in the launcher's process group that says which signals it has been sent.

use core::ffi::{c_int, c_void};

use crate::raw::{self, RawFd, call};
use crate::signals;

/// # Safety
/// `link` points to the number of a socket until the first message on that.
pub unsafe extern "C" fn run(link: *mut c_void) -> c_int {
    // SAFETY: the caller's contract.
    let link = unsafe { *link.cast::<RawFd>() };
    // SAFETY: this process owns no descriptor but the link; the name is a C string.
    unsafe {
        // Its own name keeps a signal sent to everything called difc from looking like a group's.
        let _ = call!(prctl, libc::PR_SET_NAME, c"sentinel".as_ptr());
        if raw::unshare_all_but(link).is_err() {
            return 1;
        }
    }
    raw::send(link, [0, 0]);
    while let Ok(Some([signal, _])) = raw::receive(link, 0) {
        raw::send(link, [signals::take_pending(signal).into(), 0]);
    }
    0
}
