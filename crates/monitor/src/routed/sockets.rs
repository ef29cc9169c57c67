//! `listen`, which on an unbound socket picks a port that Landlock never sees.
//!
//! The monitor checks and listens on its own copy of the socket. It borrows that from the caller.
//! Where the host forbids borrowing, it makes each TCP socket itself, and keeps a copy until the
//! socket listens or connects.

use std::collections::VecDeque;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use nix::errno::Errno;
use nix::sys::socket::{
    self, AddressFamily, Shutdown, SockFlag, SockType, SockaddrLike, SockaddrStorage,
};
use nix::sys::stat;

use super::caller::Caller;
use crate::sys::notify::Answer;
use crate::sys::process;

/// How many sockets are remembered for one instance. The oldest makes way.
const KEPT_LIMIT: usize = 64;

#[derive(Debug, Default)]
pub(super) struct Sockets {
    kept: VecDeque<Kept>,
    /// The inodes of kept sockets that went on to listen.
    listening: VecDeque<u64>,
}

#[derive(Debug)]
struct Kept {
    socket: OwnedFd,
    inode: u64,
    /// Where /proc showed the guest's copy when it was made.
    link: String,
}

/// The inode of the socket that a link in /proc refers to.
fn inode_at(link: &str) -> Option<u64> {
    let file = stat::stat(link).ok()?;
    (file.st_mode & libc::S_IFMT == libc::S_IFSOCK).then_some(file.st_ino)
}

fn remember<T>(queue: &mut VecDeque<T>, item: T) {
    queue.truncate(KEPT_LIMIT - 1);
    queue.push_front(item);
}

impl Sockets {
    /// The filter routes only plain TCP here.
    pub(super) fn create(&mut self, caller: &Caller<'_>) -> nix::Result<Answer> {
        let family = AddressFamily::from_i32(caller.int(0)).ok_or(Errno::EAFNOSUPPORT)?;
        let flags = SockFlag::from_bits(caller.int(1) & !libc::SOCK_STREAM).ok_or(Errno::EINVAL)?;
        let socket = socket::socket(
            family,
            SockType::Stream,
            flags | SockFlag::SOCK_CLOEXEC,
            None,
        )?;
        let inode = stat::fstat(&socket)?.st_ino;
        let number = caller.give(socket.as_fd(), flags.contains(SockFlag::SOCK_CLOEXEC))?;
        remember(
            &mut self.kept,
            Kept {
                socket,
                inode,
                link: caller.link(number),
            },
        );
        Ok(Answer::Sent)
    }

    /// Our copy of a socket that the guest bound and closed must not keep the port taken.
    pub(super) fn before_bind(&mut self) -> Answer {
        self.kept.retain(|kept| {
            matches!(address(&kept.socket), Ok(Address::Port(0)))
                || inode_at(&kept.link) == Some(kept.inode)
        });
        Answer::Proceed
    }

    /// Our copy must not keep a connection open. Landlock checks the port.
    pub(super) fn before_connect(&mut self, caller: &Caller<'_>) -> Answer {
        let inode = inode_at(&caller.link(caller.int(0)));
        self.kept.retain(|kept| Some(kept.inode) != inode);
        Answer::Proceed
    }

    pub(super) fn listen(&mut self, caller: &Caller<'_>, ports: &[u16]) -> nix::Result<Answer> {
        let (fd, backlog) = (caller.int(0), caller.int(1));
        let inode = inode_at(&caller.link(fd));
        if let Some(index) = self.kept.iter().position(|kept| Some(kept.inode) == inode) {
            listen(&self.kept[index].socket, backlog, ports)?;
            if let Some(kept) = self.kept.remove(index) {
                remember(&mut self.listening, kept.inode);
            }
        } else if !inode.is_some_and(|inode| self.listening.contains(&inode)) {
            listen(&caller.borrow(fd)?, backlog, ports)?;
        }
        Ok(Answer::Value(0))
    }
}

#[derive(Debug)]
enum Address {
    Port(u16),
    /// Landlock allowed the file to be made, and keeps other domains from connecting.
    Path,
    Other,
}

fn address(socket: &OwnedFd) -> nix::Result<Address> {
    let address: SockaddrStorage = socket::getsockname(socket.as_raw_fd())?;
    let found = match address.family() {
        Some(AddressFamily::Inet) => address.as_sockaddr_in().map(|v4| Address::Port(v4.port())),
        Some(AddressFamily::Inet6) => address.as_sockaddr_in6().map(|v6| Address::Port(v6.port())),
        _ => address
            .as_unix_addr()
            .and_then(|unix| unix.path())
            .map(|_| Address::Path),
    };
    Ok(found.unwrap_or(Address::Other))
}

fn listen(socket: &OwnedFd, backlog: i32, ports: &[u16]) -> nix::Result<()> {
    let check = || match address(socket)? {
        Address::Port(port) if ports.contains(&port) => Ok(()),
        Address::Path => Ok(()),
        Address::Port(_) | Address::Other => Err(Errno::EACCES),
    };
    check()?;
    process::listen(socket.as_fd(), backlog)?;
    // A port that the kernel lent to a connection is given up when that ends, yet still reported.
    check().inspect_err(|_| {
        let _ = socket::shutdown(socket.as_raw_fd(), Shutdown::Both);
    })
}
