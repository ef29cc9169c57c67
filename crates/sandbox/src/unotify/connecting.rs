//! Connects a guest's socket as the guest's own call would have, without blocking on it.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{self, AddressFamily, SockaddrLike, sockopt};

use super::caller::Caller;
use super::copies::{Use, progress};
use super::{Grants, State};
use crate::net::Semaphore;
use crate::procfs;
use crate::sys::notify::Answer;

/// How often a waiting call looks for signals, and for room at a Unix socket.
const TICK: Duration = Duration::from_millis(20);

/// A crowd of calls that have waited for long looks less often, or it would keep a CPU busy.
fn pause(state: &State, since: Instant) -> Duration {
    let crowd = u32::try_from(state.waiting.load(Ordering::Relaxed)).unwrap_or(u32::MAX);
    (TICK * (crowd / 4)).min(since.elapsed()).max(TICK)
}

pub(super) fn connect(
    caller: &Caller<'_>,
    (grants, state): (&Grants, &State),
    socket: &OwnedFd,
    address: &dyn SockaddrLike,
) -> nix::Result<Answer> {
    let turns = &grants.network.turns;
    let flags = OFlag::from_bits_retain(fcntl(socket, FcntlArg::F_GETFL)?);
    let result = if flags.contains(OFlag::O_NONBLOCK) {
        turns.connect(socket, address).map(|()| Answer::Value(0))
    } else {
        wait_for(caller, (turns, state), socket, address, flags)
    };
    if matches!(result, Ok(Answer::Value(_)) | Err(Errno::EINPROGRESS)) {
        state.copies.release(caller, Use::Connecting);
    } else if matches!(result, Ok(Answer::Interrupted) | Err(Errno::EINTR))
        && address.family() != Some(AddressFamily::Unix)
    {
        state.copies.release(caller, Use::Interrupted);
    }
    result
}

/// Whether a connection that was begun without blocking has been refused already.
pub(super) fn has_failed(socket: &OwnedFd) -> bool {
    poll(
        &mut [PollFd::new(socket.as_fd(), PollFlags::empty())],
        PollTimeout::ZERO,
    ) == Ok(1)
}

/// Answers another `connect` on a TCP socket whose copy we have let go of, if this is one.
pub(super) fn resume(caller: &Caller<'_>, state: &State) -> Option<nix::Result<Answer>> {
    if let Some(inode) = state.copies.released(caller, Use::Connecting) {
        return Some(Err(progress(inode)));
    }
    let inode = state.copies.released(caller, Use::Interrupted)?;
    let since = Instant::now();
    loop {
        match progress(inode) {
            Errno::EALREADY => {}
            Errno::EISCONN => return Some(Ok(Answer::Value(0))),
            errno => return Some(Err(errno)),
        }
        let stop = caller.before_waiting().err().map(Err);
        if let Some(answer) = stop.or_else(|| interruption(caller, true)) {
            return Some(answer);
        }
        std::thread::sleep(pause(state, since));
    }
}

fn wait_for(
    caller: &Caller<'_>,
    (turns, state): (&Semaphore, &State),
    socket: &OwnedFd,
    address: &dyn SockaddrLike,
    flags: OFlag,
) -> nix::Result<Answer> {
    let is_unix = address.family() == Some(AddressFamily::Unix);
    // The guest chose this, and it need not fit one number.
    let timeout = socket::getsockopt(socket, sockopt::SendTimeout)?;
    let patience = Duration::from_secs(timeout.tv_sec().unsigned_abs())
        .saturating_add(Duration::from_micros(timeout.tv_usec().unsigned_abs()));
    let since = Instant::now();
    let deadline = since.checked_add(patience).filter(|_| !patience.is_zero());
    let is_settled = |within: Duration| {
        let within = PollTimeout::try_from(within).unwrap_or(PollTimeout::MAX);
        // Nothing tells when a Unix socket's queue has room.
        let mut watched = [PollFd::new(socket.as_fd(), PollFlags::POLLOUT)];
        poll(&mut watched[..usize::from(!is_unix)], within).is_ok_and(|ready| ready > 0)
    };
    let mut may_hurry = true;
    loop {
        fcntl(socket, FcntlArg::F_SETFL(flags | OFlag::O_NONBLOCK))?;
        let attempt = turns.connect(socket, address);
        fcntl(socket, FcntlArg::F_SETFL(flags))?;
        let on_timeout = match attempt {
            Err(Errno::EINPROGRESS | Errno::EALREADY) => Errno::EINPROGRESS,
            Err(Errno::EAGAIN) if is_unix => Errno::EAGAIN,
            done => return done.map(|()| Answer::Value(0)),
        };
        // On loopback it is usually over already.
        if std::mem::take(&mut may_hurry) && is_settled(Duration::ZERO) {
            continue;
        }
        caller.before_waiting()?;
        let left = deadline.map_or(Duration::MAX, |deadline| {
            deadline.duration_since(Instant::now())
        });
        if !is_settled(pause(state, since).min(left.max(TICK))) {
            if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return Err(on_timeout);
            }
            if let Some(answer) = interruption(caller, deadline.is_none()) {
                return answer;
            }
        }
    }
}

/// Only a fatal signal ends the wait for the monitor, but alarms and Ctrl-C have to end a `connect`.
fn interruption(caller: &Caller<'_>, may_restart: bool) -> Option<nix::Result<Answer>> {
    let field = |name: &str| u64::from_str_radix(&procfs::status(caller.thread, name)?, 16).ok();
    let blocked = field("SigBlk")?;
    let [own, shared] = ["SigPnd", "ShdPnd"].map(|set| field(set).unwrap_or(0) & !blocked != 0);
    // A restart is only safe if this is the thread that the signal is bound to reach.
    let is_certain = || own || field("Threads") == Some(1);
    (own || shared).then(|| match may_restart && is_certain() {
        true => Ok(Answer::Interrupted),
        false => Err(Errno::EINTR),
    })
}
