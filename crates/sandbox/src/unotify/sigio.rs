//! `O_ASYNC`, which on a terminal has its whole foreground group signalled, other domains included.

use std::io::IsTerminal;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use syscalls::Sysno;

use super::caller::Caller;
use crate::sys::notify::Answer;

/// Performs `F_SETFL` with that flag, or `FIOASYNC`, on anything but a terminal.
pub(super) fn set(caller: &Caller<'_>) -> nix::Result<Answer> {
    let file = caller.borrow(caller.int(0))?;
    let old = OFlag::from_bits_retain(fcntl(&file, FcntlArg::F_GETFL)?);
    let new = match caller.call {
        Sysno::fcntl => OFlag::from_bits_retain(caller.int(2)),
        _ if caller.bytes(caller.pointer(2), size_of::<i32>())? == [0; 4] => old - OFlag::O_ASYNC,
        _ => old | OFlag::O_ASYNC,
    };
    if (new - old).contains(OFlag::O_ASYNC) && file.is_terminal() {
        return Err(Errno::EPERM);
    }
    fcntl(&file, FcntlArg::F_SETFL(new)).map(Answer::Value)
}
