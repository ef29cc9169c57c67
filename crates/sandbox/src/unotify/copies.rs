//! The monitor's own copy of a guest's socket, on which it checks and acts.
//!
//! It borrows that from the caller. Where the host forbids borrowing, it makes each socket itself,
//! and keeps a copy until the socket listens or connects.

use std::collections::VecDeque;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use nix::errno::Errno;
use nix::sys::socket::{self, AddressFamily, SockFlag, SockType, SockaddrStorage};
use nix::sys::stat;

use super::address::Where;
use super::caller::Caller;
use crate::sys::notify::Answer;

/// How many sockets are remembered for one instance. The oldest makes way.
const KEPT_LIMIT: usize = 64;

#[derive(Debug, Default)]
pub(super) struct Copies(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    kept: VecDeque<Kept>,
    /// The inodes of kept sockets that went on to listen or connect.
    released: VecDeque<(u64, Use)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Use {
    Listening,
    Connecting,
    /// A blocking `connect` was cut short by a signal, and may be started again.
    Interrupted,
}

#[derive(Debug)]
struct Kept {
    socket: Arc<OwnedFd>,
    inode: u64,
    /// Where /proc showed the guest's copy when it was made.
    link: String,
}

/// The inode of the socket that a link in /proc refers to.
pub(crate) fn inode_at(link: &str) -> Option<u64> {
    let file = stat::stat(link).ok()?;
    (file.st_mode & libc::S_IFMT == libc::S_IFSOCK).then_some(file.st_ino)
}

pub(crate) fn remember<T>(queue: &mut VecDeque<T>, item: T) {
    queue.truncate(KEPT_LIMIT - 1);
    queue.push_front(item);
}

/// The inode of the socket in the caller's first argument.
fn subject(caller: &Caller<'_>) -> Option<u64> {
    inode_at(&caller.link(caller.int(0)))
}

impl Copies {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The filter routes only plain TCP and Unix streams here.
    pub(super) fn create(&self, caller: &Caller<'_>, keeps_copy: bool) -> nix::Result<Answer> {
        const TYPE: i32 = 0xf;
        let family = AddressFamily::from_i32(caller.int(0)).ok_or(Errno::EAFNOSUPPORT)?;
        let flags = SockFlag::from_bits(caller.int(1) & !TYPE).ok_or(Errno::EINVAL)?;
        let kind = SockType::try_from(caller.int(1) & TYPE)?;
        if !crate::limits::can_spare(1) {
            return Err(Errno::ENFILE);
        }
        let socket = socket::socket(family, kind, flags | SockFlag::SOCK_CLOEXEC, None)?;
        let inode = stat::fstat(&socket)?.st_ino;
        // Locked first, since the guest runs on at once.
        let mut state = self.lock();
        let number = caller.give(socket.as_fd(), flags.contains(SockFlag::SOCK_CLOEXEC))?;
        let kept = Kept {
            socket: Arc::new(socket),
            inode,
            link: caller.link(number),
        };
        if keeps_copy {
            remember(&mut state.kept, kept);
        }
        Ok(Answer::Sent)
    }

    /// The socket in the caller's first argument.
    pub(super) fn get(&self, caller: &Caller<'_>) -> nix::Result<Arc<OwnedFd>> {
        let inode = subject(caller);
        let state = self.lock();
        match state.kept.iter().find(|kept| Some(kept.inode) == inode) {
            Some(kept) => Ok(Arc::clone(&kept.socket)),
            None => caller.borrow(caller.int(0)).map(Arc::new),
        }
    }

    /// Our copy must not keep a port taken or a connection open.
    pub(super) fn release(&self, caller: &Caller<'_>, now: Use) {
        let inode = subject(caller);
        let mut state = self.lock();
        let index = state.kept.iter().position(|kept| Some(kept.inode) == inode);
        if let Some(kept) = index.and_then(|index| state.kept.remove(index)) {
            remember(&mut state.released, (kept.inode, now));
        }
    }

    /// The inode of the caller's socket, if our copy of it was released for this use.
    pub(super) fn released(&self, caller: &Caller<'_>, to: Use) -> Option<u64> {
        subject(caller).filter(|inode| self.lock().released.contains(&(*inode, to)))
    }

    /// Drops our copies of sockets that the guest has bound and closed.
    pub(super) fn free_ports(&self) {
        let is_unbound = |socket: &OwnedFd| {
            let own = socket::getsockname::<SockaddrStorage>(socket.as_raw_fd());
            match own.map(|own| Where::of(&own)) {
                Ok(Where::Internet(address)) => address.port() == 0,
                Ok(Where::Other) => true,
                _ => false,
            }
        };
        self.lock()
            .kept
            .retain(|kept| is_unbound(&kept.socket) || inode_at(&kept.link) == Some(kept.inode));
    }
}

/// What another `connect` gives on a socket that we have let go of, as programs call it again to
/// learn how the first went.
pub(super) fn progress(inode: u64) -> Errno {
    const SYN_SENT: u8 = 2;
    match crate::procfs::tcp_state(inode) {
        Some(SYN_SENT) => Errno::EALREADY,
        Some(_) => Errno::EISCONN,
        None => Errno::ECONNABORTED,
    }
}
