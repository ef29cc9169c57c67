//! The monitor's end of one control socket, on which nothing that a guest does can block it.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use difc_guest_sys::sys::socket;
use difc_guest_sys::wire::{self, DeserializeOwned, Reply};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::socket::{
    AddressFamily, MsgFlags, Shutdown, SockFlag, SockType, recv, recvmsg, setsockopt, shutdown,
    socketpair, sockopt,
};

use difc_sandbox::deferred_close::{self, DeferredClose};

use crate::answer::{Answer, failed};

#[derive(Debug)]
pub struct Control {
    /// Absent only while it is being dropped.
    socket: Option<OwnedFd>,
    ignored: bool,
}

#[derive(Debug)]
pub enum Incoming<T> {
    Nothing,
    Closed,
    Malformed,
    /// Its next packet carries descriptors.
    WithDescriptors(T),
    Frame(T),
}

impl Control {
    /// Our end, and the guest's.
    pub fn pair() -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) = socketpair(
            AddressFamily::Unix,
            SockType::SeqPacket,
            None,
            SockFlag::SOCK_CLOEXEC,
        )?;
        fcntl(&ours, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        Ok((
            Self {
                socket: Some(ours),
                ignored: false,
            },
            theirs,
        ))
    }

    pub(crate) fn ignore(&mut self) {
        self.ignored = true;
        let _ = shutdown(self.as_fd().as_raw_fd(), Shutdown::Both);
    }

    pub fn receive<T: DeserializeOwned>(&self, packet: &mut Vec<u8>) -> Incoming<T> {
        if self.ignored {
            return Incoming::Nothing;
        }
        packet.resize(wire::MAX_FRAME, 0);
        match self.peek(packet) {
            Err(Errno::EAGAIN | Errno::EINTR) => Incoming::Nothing,
            Ok((len, true)) => {
                wire::decode(&packet[..len]).map_or(Incoming::Malformed, Incoming::WithDescriptors)
            }
            Ok((0, _)) | Err(_) => Incoming::Closed,
            Ok((len, false)) => {
                self.skip();
                wire::decode(&packet[..len]).map_or(Incoming::Malformed, Incoming::Frame)
            }
        }
    }

    /// Takes the next packet, and closes its descriptors in this thread.
    pub(crate) fn skip(&self) {
        let _ = recv(self.as_fd().as_raw_fd(), &mut [], MsgFlags::empty());
    }

    /// Takes a [descriptor-bearing](Incoming::WithDescriptors) packet, if it has exactly one descriptor and we have room.
    pub(crate) fn take_descriptor(&self) -> Option<DeferredClose<OwnedFd>> {
        let (mut fds, are_all) = socket::peek_descriptors(self.as_fd()).ok()?;
        if !are_all || fds.len() != 1 {
            deferred_close::close(fds);
            return None;
        }
        // With a copy held, this is not the last close.
        self.skip();
        fds.pop().map(DeferredClose::new)
    }

    /// The length of the next packet, and whether it is too long or carries descriptors.
    ///
    /// Taking such a packet would close them in this thread, and a guest can make one that takes
    /// [for ever](deferred_close) to close.
    fn peek(&self, packet: &mut [u8]) -> nix::Result<(usize, bool)> {
        let mut parts = [io::IoSliceMut::new(packet)];
        let mut peek = || {
            let peeked = recvmsg::<()>(
                self.as_fd().as_raw_fd(),
                &mut parts,
                None,
                MsgFlags::MSG_PEEK,
            )?;
            let cut = peeked
                .flags
                .intersects(MsgFlags::MSG_TRUNC | MsgFlags::MSG_CTRUNC);
            Ok((peeked.bytes, cut))
        };
        // A guest that ended with an answer unread leaves this error, once, before its packets.
        peek().or_else(|errno| {
            if errno == Errno::ECONNRESET {
                peek()
            } else {
                Err(errno)
            }
        })
    }

    /// Sends an answer. False if the guest has not read the last one: descriptors in flight count
    /// against the sender's limit, so they must not pile up.
    pub(crate) fn send(&self, (reply, fds): Answer) -> bool {
        if socket::has_unread_output(self.as_fd()).unwrap_or(true) {
            return false;
        }
        let send = |reply: &Reply, fds: &[OwnedFd]| {
            socket::send(
                self.as_fd(),
                &wire::encode(reply).ok_or(Errno::EMSGSIZE)?,
                fds,
            )
        };
        if let Err(error) = send(&reply, &fds) {
            let _ = send(&failed(&error), &[]);
        }
        true
    }
}

impl AsFd for Control {
    #[expect(clippy::expect_used, reason = "only `drop` takes the socket")]
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket
            .as_ref()
            .expect("a control has a socket")
            .as_fd()
    }
}

impl Drop for Control {
    fn drop(&mut self) {
        self.ignore();
        // With this on, even an empty packet comes with credentials, unlike the end of the input.
        let _ = setsockopt(&self.as_fd(), sockopt::PassCred, &true);
        // Packets that are still queued may carry descriptors.
        if self.peek(&mut []) != Ok((0, false)) {
            deferred_close::close(self.socket.take());
        }
    }
}
