//! A guest's further restriction of itself.

use std::io;

use nix::errno::Errno;

use crate::wire::Instruction;

/// Adds a seccomp filter to every thread of this process.
pub fn install(code: &[Instruction]) -> io::Result<()> {
    let step = |&(code, jt, jf, k): &Instruction| libc::sock_filter { code, jt, jf, k };
    let mut code = Vec::from_iter(code.iter().map(step));
    let program = libc::sock_fprog {
        len: code.len().try_into().map_err(|_| Errno::E2BIG)?,
        filter: code.as_mut_ptr(),
    };
    let mode = libc::SECCOMP_SET_MODE_FILTER;
    let all_threads = libc::SECCOMP_FILTER_FLAG_TSYNC | libc::SECCOMP_FILTER_FLAG_TSYNC_ESRCH;
    // SAFETY: the program points at `len` instructions, which the kernel only reads.
    Errno::result(unsafe {
        libc::syscall(libc::SYS_seccomp, mode, all_threads, &raw const program)
    })?;
    Ok(())
}
