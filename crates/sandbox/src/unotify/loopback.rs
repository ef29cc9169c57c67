//! The two networks of a view that can also hold sockets of the real one.
//!
//! Landlock's port rules know no namespaces, so they stay as they would be without a view, and the monitor
//! performs each call on the view's own loopback. A socket belongs to one network for life, and which one a
//! program wants shows only at `bind` or `connect`. So there the monitor may put another in its place.

use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::sync::Arc;

use libc::{IPPROTO_IP, IPPROTO_IPV6, IPPROTO_TCP, SOL_SOCKET};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::socket::{
    self, AddressFamily, SockFlag, SockType, SockaddrLike, SockaddrStorage, sockopt,
};
use nix::sys::stat::fstat;

use super::caller::Caller;
use crate::sys::namespaces::{self, option, set_option};
use crate::view::View;

/// What programs set before they bind or connect.
const OPTIONS: [(i32, &[i32]); 4] = [
    (
        SOL_SOCKET,
        &[
            libc::SO_REUSEADDR,
            libc::SO_REUSEPORT,
            libc::SO_KEEPALIVE,
            libc::SO_LINGER,
            libc::SO_OOBINLINE,
            libc::SO_RCVTIMEO,
            libc::SO_SNDTIMEO,
            libc::SO_RCVLOWAT,
            libc::SO_RCVBUF,
            libc::SO_SNDBUF,
        ],
    ),
    (
        IPPROTO_TCP,
        &[
            libc::TCP_NODELAY,
            libc::TCP_CORK,
            libc::TCP_KEEPIDLE,
            libc::TCP_KEEPINTVL,
            libc::TCP_KEEPCNT,
            libc::TCP_USER_TIMEOUT,
            libc::TCP_DEFER_ACCEPT,
            libc::TCP_MAXSEG,
        ],
    ),
    (IPPROTO_IP, &[libc::IP_TOS, libc::IP_TTL]),
    (IPPROTO_IPV6, &[libc::IPV6_V6ONLY]),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Side {
    Own,
    Real,
}

pub(super) fn is_local(address: SocketAddr) -> bool {
    let ip = address.ip().to_canonical();
    ip.is_loopback() || ip.is_unspecified()
}

/// The TCP socket in the caller's first argument, which is `old` unless that is on the other side.
pub(super) fn socket_on(
    side: Side,
    caller: &Caller<'_>,
    old: Arc<OwnedFd>,
) -> nix::Result<Arc<OwnedFd>> {
    let Some(view) = caller.view else {
        return Ok(old);
    };
    if view.owns(old.as_fd())? == (side == Side::Own) {
        return Ok(old);
    }
    let is_in_use = socket::getpeername::<SockaddrStorage>(old.as_raw_fd()).is_ok()
        || socket::getsockopt(&*old, sockopt::AcceptConn)?;
    if is_in_use {
        return Err(Errno::EISCONN);
    }
    let new = like(&old, side, view)?;
    // A client may have chosen its address already.
    let mut own = socket::getsockname::<SockaddrStorage>(old.as_raw_fd())?
        .as_sockaddr_in()
        .map(|own| SocketAddr::from(*own));
    if let Some(own) = own
        .as_mut()
        .filter(|own| side == Side::Real && own.ip().is_loopback())
    {
        own.set_port(0);
        socket::bind(new.as_raw_fd(), &SockaddrStorage::from(*own))?;
    }
    put_in_place(caller, &old, &new)?;
    Ok(Arc::new(new))
}

fn like(old: &OwnedFd, side: Side, view: &View) -> nix::Result<OwnedFd> {
    let family = socket::getsockname::<SockaddrStorage>(old.as_raw_fd())?.family();
    let family =
        family.filter(|family| matches!(family, AddressFamily::Inet | AddressFamily::Inet6));
    let (Some(family), SockType::Stream) = (family, socket::getsockopt(old, sockopt::SockType)?)
    else {
        return Err(Errno::EACCES);
    };
    let new = match side {
        Side::Own => view.socket(family as i32, libc::SOCK_STREAM)?,
        Side::Real => socket::socket(family, SockType::Stream, SockFlag::SOCK_CLOEXEC, None)?,
    };
    for name in OPTIONS
        .iter()
        .flat_map(|(level, names)| names.iter().map(|name| (*level, *name)))
    {
        // To set a default would keep the kernel from tuning it.
        let Some(mut value) = option(old.as_fd(), name)
            .ok()
            .filter(|value| option(new.as_fd(), name).as_ref() != Ok(value))
        else {
            continue;
        };
        if let ((SOL_SOCKET, libc::SO_RCVBUF | libc::SO_SNDBUF), Some(size)) =
            (name, value.first_chunk_mut())
        {
            // The kernel doubles what it is given.
            *size = (i32::from_ne_bytes(*size) / 2).to_ne_bytes();
        }
        set_option(new.as_fd(), name, &value)?;
    }
    let flags = OFlag::from_bits_retain(fcntl(old, FcntlArg::F_GETFL)?);
    fcntl(&new, FcntlArg::F_SETFL(flags & OFlag::O_NONBLOCK)).map(|_| new)
}

/// Under every number that the caller has for `old`, and in every epoll set: nginx adds a socket to its set first.
fn put_in_place(caller: &Caller<'_>, old: &OwnedFd, new: &OwnedFd) -> nix::Result<()> {
    let inode = fstat(old)?.st_ino;
    let (name, marker) = (format!("socket:[{inode}]"), format!("ino:{inode:x} "));
    let details = |number: RawFd| {
        std::fs::read_to_string(format!("/proc/{}/fdinfo/{number}", caller.thread))
            .unwrap_or_default()
    };
    let entries =
        std::fs::read_dir(format!("/proc/{}/fd", caller.thread)).map_err(|_| Errno::EACCES)?;
    for entry in entries.flatten() {
        let (Some(number), Ok(target)) = (
            entry
                .file_name()
                .to_str()
                .and_then(|name| name.parse().ok()),
            entry.path().read_link(),
        ) else {
            continue;
        };
        if target.as_os_str() == &*name {
            let flags = details(number)
                .lines()
                .find_map(|line| i32::from_str_radix(line.strip_prefix("flags:")?.trim(), 8).ok());
            caller.replace(
                number,
                new.as_fd(),
                flags.is_none_or(|flags| flags & libc::O_CLOEXEC != 0),
            )?;
        } else if target.as_os_str() == "anon_inode:[eventpoll]" {
            for (added_as, event) in details(number)
                .lines()
                .filter(|line| line.contains(&marker))
                .filter_map(registration)
            {
                namespaces::watch_as(caller.borrow(number)?.as_fd(), new.as_fd(), added_as, event)?;
            }
        }
    }
    Ok(())
}

/// From a line such as `tfd: 5 events: 19 data: 7f00 pos:0 ino:2f1 sdev:9`.
fn registration(line: &str) -> Option<(RawFd, libc::epoll_event)> {
    let mut values = line.strip_prefix("tfd:")?.split_whitespace().step_by(2);
    let (number, events) = (
        values.next()?.parse().ok()?,
        u32::from_str_radix(values.next()?, 16).ok()?,
    );
    Some((
        number,
        libc::epoll_event {
            events,
            u64: u64::from_str_radix(values.next()?, 16).ok()?,
        },
    ))
}
