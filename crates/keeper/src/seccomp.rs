//! Installing a seccomp filter.

use crate::raw::{RawFd, call};
use crate::{Errno, Result};

/// From Linux 7.4: a call that a signal interrupts before the monitor has seen it starts again.
pub const RESTART_BEFORE_RECV: u64 = 1 << 6;

/// Confines the calling thread, and returns the listener if one was asked for.
pub fn install_filter(filter: &[libc::sock_filter], listener: bool) -> Result<Option<RawFd>> {
    let len = filter.len().try_into().map_err(|_| Errno::E2BIG)?;
    let program = libc::sock_fprog {
        len,
        filter: filter.as_ptr().cast_mut(),
    };
    // Without WAIT_KILLABLE_RECV, a signal would make a call that was performed arrive again.
    let routing =
        libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    // SAFETY: the program points to `len` instructions, which the kernel only reads.
    let install = |flags| unsafe {
        call!(
            seccomp,
            libc::SECCOMP_SET_MODE_FILTER,
            flags,
            &raw const program
        )
    };
    let fd = match install(if listener {
        routing | RESTART_BEFORE_RECV
    } else {
        0
    }) {
        Err(Errno::EINVAL) if listener => install(routing),
        result => result,
    }?;
    Ok(listener.then_some(fd))
}
