//! What the monitor does in place of the parts of Landlock that an older kernel lacks. The filter's side
//! is `confine::filter::stand_ins`.
//!
//! Landlock is not there to judge a call that is let through. So each is performed here, on the monitor's
//! own copy of its arguments, unless it names the caller itself in a register.

mod signals;

use std::io::IsTerminal;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::socket::{
    self, AddressFamily, NetlinkAddr, SockType, SockaddrLike, SockaddrStorage, UnixAddr, sockopt,
};
use nix::sys::stat::fstat;

pub(super) use self::signals::{set_owner, signal};
use super::address::Where;
use super::caller::{Caller, Target};
use super::{Grants, State, rights};
use crate::files::own_link;
use crate::observe::Attempt;
use crate::sys::notify::Answer;
use crate::sys::process;

pub(super) fn truncate(caller: &Caller<'_>, grants: &Grants) -> nix::Result<Answer> {
    let file = caller.open(&Target::Path {
        from: libc::AT_FDCWD,
        address: caller.pointer(0),
        flags: 0,
    })?;
    if !rights::may_change(caller, grants, file.as_fd())? {
        return caller.refuse_on(file.as_fd(), Attempt::Write, Errno::EACCES);
    }
    // The kernel would hold it against the monitor's limit.
    let length = caller.pointer(1).cast_signed();
    if length > fstat(&file)?.st_size
        && length.unsigned_abs() > process::file_size_limit(caller.thread)?
    {
        return Err(Errno::EFBIG);
    }
    nix::unistd::truncate(&own_link(file.as_fd()), length).map(|()| Answer::Value(0))
}

/// Sets a terminal that the instance was given or may write, but none that it may only read.
pub(super) fn set_terminal(caller: &Caller<'_>, grants: &Grants) -> nix::Result<Answer> {
    let (file, request) = (caller.borrow(caller.int(0))?, caller.int(1));
    if !file.is_terminal() {
        return Err(Errno::ENOTTY);
    }
    let mode = OFlag::from_bits_retain(fcntl(&file, FcntlArg::F_GETFL)?) & OFlag::O_ACCMODE;
    let own = grants.stand_ins.terminals.as_deref().unwrap_or_default();
    if mode == OFlag::O_RDONLY && !own.contains(&fstat(&file)?.st_rdev) {
        return Err(Errno::EACCES);
    }
    // Some wait for output to drain.
    caller.before_waiting()?;
    let by_value = [libc::TCFLSH, libc::TCXONC, libc::TCSBRK, libc::TCSBRKP];
    let has_data = !by_value
        .iter()
        .any(|other| i32::try_from(*other) == Ok(request));
    let mut data = [0; 64];
    if has_data {
        caller.id_valid(caller.read(caller.pointer(2), &mut data)?)?;
    }
    process::set_terminal(
        file.as_fd(),
        request,
        caller.int(2),
        has_data.then_some(&data),
    )
    .map(Answer::Value)
}

/// Ends a `bind` that Landlock would allow, and that makes no file. Its address is `given`, and `is_tcp`
/// says whether that was judged as one for TCP.
pub(super) fn bind(
    caller: &Caller<'_>,
    (grants, state): (&Grants, &State),
    given: &Where,
    is_tcp: bool,
) -> nix::Result<Answer> {
    if !grants.stand_ins.ports {
        return Ok(Answer::Continue);
    }
    let socket = state.copies.get(caller)?;
    let bind = |address: &dyn SockaddrLike| socket::bind(socket.as_raw_fd(), address);
    match (given, family(&socket)?) {
        (Where::Internet(address), _)
            if is_tcp || socket::getsockopt(&*socket, sockopt::SockType)? == SockType::Datagram =>
        {
            bind(&SockaddrStorage::from(*address))
        }
        (Where::Abstract(name), Some(AddressFamily::Unix)) => bind(&UnixAddr::new_abstract(name)?),
        (Where::Other, Some(AddressFamily::Unix)) => bind(&UnixAddr::new_unnamed()),
        (Where::Other, Some(AddressFamily::Netlink)) => {
            let address = caller.id_valid(caller.bytes(caller.pointer(1), 12)?)?;
            let word =
                |at: usize| u32::from_ne_bytes(std::array::from_fn(|byte| address[at + byte]));
            bind(&NetlinkAddr::new(word(4), word(8)))
        }
        _ => Err(Errno::EACCES),
    }
    .map(|()| Answer::Value(0))
}

fn family(socket: &OwnedFd) -> nix::Result<Option<AddressFamily>> {
    socket::getsockname::<SockaddrStorage>(socket.as_raw_fd()).map(|own| own.family())
}
