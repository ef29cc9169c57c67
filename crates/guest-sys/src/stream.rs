//! A stream of bytes between two instances: packets on a `SOCK_SEQPACKET` socket, which the monitor relays.
//!
//! Each packet starts with [`DATA`] or is [`END`], so a reader can tell a finished stream from one that broke off.

use std::io::{self, IoSlice};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockType};

/// The most bytes of data in a packet.
pub const PIECE: usize = 64 << 10;
/// The first byte of a packet of data.
pub const DATA: u8 = 0;
/// The only byte of the last packet.
pub const END: u8 = 1;

/// The two ends of a new stream.
pub fn pair() -> io::Result<(OwnedFd, OwnedFd)> {
    Ok(socket::socketpair(
        AddressFamily::Unix,
        SockType::SeqPacket,
        None,
        SockFlag::SOCK_CLOEXEC,
    )?)
}

/// Sends one packet, or fails with `WouldBlock`.
pub fn send(end: BorrowedFd<'_>, kind: u8, data: &[u8]) -> io::Result<()> {
    let (kind, flags) = ([kind], MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL);
    Ok(socket::sendmsg::<()>(
        end.as_raw_fd(),
        &[IoSlice::new(&kind), IoSlice::new(data)],
        &[],
        flags,
        None,
    )
    .map(drop)?)
}

/// Receives one packet into `room`, and gives its data, or `None` for the last. Fails with `WouldBlock` if
/// none is waiting, and with `UnexpectedEof` if the stream has broken off.
pub fn receive<'a>(end: BorrowedFd<'_>, room: &'a mut Vec<u8>) -> io::Result<Option<&'a [u8]>> {
    room.resize(1 + PIECE, 0);
    let len = match socket::recv(
        end.as_raw_fd(),
        room,
        MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_TRUNC,
    ) {
        Err(Errno::ECONNRESET) => 0,
        len => len?,
    };
    match room.get(..len) {
        Some([DATA, data @ ..]) => Ok(Some(data)),
        Some([END]) => Ok(None),
        _ => Err(io::Error::new(
            io::ErrorKind::UnexpectedEof,
            "the stream's writer did not finish it",
        )),
    }
}

/// Repeats `attempt` while it would block, and in between waits for `events` on `end`.
pub fn blocking<T>(
    end: BorrowedFd<'_>,
    events: PollFlags,
    timeout: Option<Duration>,
    mut attempt: impl FnMut() -> io::Result<T>,
) -> io::Result<T> {
    let timeout = timeout.map_or(PollTimeout::NONE, |timeout| {
        timeout.try_into().unwrap_or(PollTimeout::MAX)
    });
    loop {
        match attempt() {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                match poll(&mut [PollFd::new(end, events)], timeout) {
                    Ok(0) => return Err(io::ErrorKind::TimedOut.into()),
                    Ok(_) | Err(Errno::EINTR) => {}
                    Err(errno) => return Err(errno.into()),
                }
            }
            result => return result,
        }
    }
}
