//! The socket on which an instance says that it is ready.
//!
//! A notice can carry descriptors, and whoever takes it may be the last to close them, which a guest
//! can make slow. So the supervisor only peeks, and from the first such notice on, a thread reads.

use std::io::IoSliceMut;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::socket::{self, AddressFamily, MsgFlags, Shutdown, SockFlag, SockType};

use difc_sandbox::background;
use difc_sandbox::deferred_close::DeferredClose;

/// As long as systemd lets a notice be.
const NOTICE_BYTES: usize = 4096;
/// How many are read at a time. A socket's buffer holds fewer, and a flood must not hold up the loop.
const AT_ONCE: usize = 1024;
const STACK_BYTES: usize = 64 << 10;

#[derive(Debug)]
pub(crate) struct Notices {
    /// Notices that were never read may hold descriptors.
    ours: DeferredClose<Arc<OwnedFd>>,
    /// What the instance gets whenever it makes a Unix datagram socket.
    pub theirs: Arc<OwnedFd>,
    /// Rung by the thread for `READY=1`.
    bell: Arc<EventFd>,
    is_left_to_thread: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Received {
    pub is_ready: bool,
    /// The socket is no longer to be watched, as it would be readable for ever.
    pub is_last: bool,
}

struct Notice {
    says_ready: bool,
    has_descriptors: bool,
    /// The socket has been shut down, and has nothing more.
    is_end: bool,
}

impl Notices {
    pub(crate) fn new() -> nix::Result<Self> {
        // This type ignores the address in a message, so it can reach nobody but us.
        let (kind, flags) = (SockType::SeqPacket, SockFlag::SOCK_CLOEXEC);
        let (ours, theirs) = socket::socketpair(AddressFamily::Unix, kind, None, flags)?;
        let bell = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        Ok(Self {
            ours: DeferredClose::new(Arc::new(ours)),
            theirs: Arc::new(theirs),
            bell: Arc::new(bell),
            is_left_to_thread: false,
        })
    }

    pub(crate) fn socket(&self) -> BorrowedFd<'_> {
        self.ours.as_fd()
    }

    /// When either is readable, there is something to [`receive`](Self::receive).
    pub(crate) fn watched(&self) -> [BorrowedFd<'_>; 2] {
        [self.socket(), self.bell.as_fd()]
    }

    /// Never waits.
    pub(crate) fn receive(&mut self) -> Received {
        let mut received = Received {
            is_ready: self.bell.read().is_ok(),
            is_last: self.is_left_to_thread,
        };
        for _ in 0..AT_ONCE {
            if received.is_last {
                break;
            }
            let Ok(notice) = next(&self.ours, MsgFlags::MSG_PEEK | MsgFlags::MSG_DONTWAIT) else {
                break;
            };
            received.is_ready |= notice.says_ready;
            received.is_last = notice.has_descriptors || notice.is_end;
            if notice.has_descriptors {
                self.leave_to_thread();
            } else {
                let _ = next(&self.ours, MsgFlags::MSG_DONTWAIT);
            }
        }
        received
    }

    fn leave_to_thread(&mut self) {
        self.is_left_to_thread = true;
        let (socket, bell) = (Arc::clone(&self.ours), Arc::clone(&self.bell));
        let read = move || {
            loop {
                match next(&socket, MsgFlags::empty()) {
                    Ok(Notice { is_end: true, .. }) => return,
                    Ok(Notice { says_ready, .. }) if says_ready => drop(bell.write(1)),
                    Ok(_) | Err(Errno::EINTR) => {}
                    Err(_) => return,
                }
            }
        };
        if background::spawn("difc-notices", Some(STACK_BYTES), read).is_err() {
            // Better that its notices fail than that they wait for ever.
            let _ = socket::shutdown(self.ours.as_raw_fd(), Shutdown::Both);
        }
    }
}

impl Drop for Notices {
    fn drop(&mut self) {
        // This ends the thread.
        let _ = socket::shutdown(self.ours.as_raw_fd(), Shutdown::Both);
    }
}

/// With no room for descriptors, the kernel closes them, which is the answer to `BARRIER=1`.
fn next(socket: &OwnedFd, flags: MsgFlags) -> nix::Result<Notice> {
    let mut bytes = [0; NOTICE_BYTES];
    let mut parts = [IoSliceMut::new(&mut bytes)];
    let message = socket::recvmsg::<()>(socket.as_raw_fd(), &mut parts, None, flags)?;
    let (length, flags) = (message.bytes, message.flags);
    let has_descriptors = flags.contains(MsgFlags::MSG_CTRUNC);
    let mut lines = bytes[..length].split(|&byte| byte == b'\n');
    Ok(Notice {
        says_ready: !flags.contains(MsgFlags::MSG_TRUNC) && lines.any(|line| line == b"READY=1"),
        has_descriptors,
        is_end: length == 0 && !has_descriptors && is_shut(socket),
    })
}

fn is_shut(socket: &OwnedFd) -> bool {
    // Any event at all is the one that was asked for, which nix has no name for.
    let mut watched = [PollFd::new(
        socket.as_fd(),
        PollFlags::from_bits_retain(libc::POLLRDHUP),
    )];
    poll(&mut watched, PollTimeout::ZERO) == Ok(1)
}
