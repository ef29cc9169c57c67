//! Which names an instance looks up.
//!
//! A resolver that gets no UDP socket never says. So it gets a decoy, half of a socket pair, and is
//! refused when it sends its question.

use std::collections::VecDeque;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::{Mutex, PoisonError};

use difc_core::net::DNS_PORT;
use nix::errno::Errno;
use nix::sys::socket::{self, AddressFamily, Shutdown, SockFlag, SockType};
use nix::sys::stat::fstat;
use simple_dns::{Packet, PacketFlag, QTYPE, TYPE};
use syscalls::Sysno;

use crate::net::{Names, unsearched};
use crate::observe::Attempt;
use crate::sys::notify::Answer;
use crate::unotify::{Caller, Where, inode_at, remember};

/// The most that a question takes.
const MESSAGE_BYTES: u64 = 512;

/// The inode of each, with its other half, without which a resolver would spin.
#[derive(Debug, Default)]
pub(super) struct Decoys(Mutex<VecDeque<(u64, OwnedFd)>>);

pub(super) fn is_udp(caller: &Caller<'_>) -> bool {
    matches!(caller.int(0), libc::AF_INET | libc::AF_INET6)
        && caller.int(1) & 0xf == libc::SOCK_DGRAM
        && matches!(caller.int(2), 0 | libc::IPPROTO_UDP)
}

impl Decoys {
    pub(super) fn give(&self, caller: &Caller<'_>) -> nix::Result<Answer> {
        let flags = SockFlag::from_bits_truncate(caller.int(1));
        // Unlike a datagram socket, this kind can send only to its other half.
        let (theirs, ours) = socket::socketpair(
            AddressFamily::Unix,
            SockType::SeqPacket,
            None,
            flags | SockFlag::SOCK_CLOEXEC,
        )?;
        // Descriptors that piled up in our half could be slow to close.
        socket::shutdown(ours.as_raw_fd(), Shutdown::Read)?;
        let mut decoys = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        remember(&mut decoys, (fstat(&theirs)?.st_ino, ours));
        let cloexec = flags.contains(SockFlag::SOCK_CLOEXEC);
        caller.give(theirs.as_fd(), cloexec).map(|_| Answer::Sent)
    }

    fn holds(&self, caller: &Caller<'_>) -> bool {
        let decoys = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        !decoys.is_empty()
            && inode_at(&caller.link(caller.int(0)))
                .is_some_and(|inode| decoys.iter().any(|decoy| decoy.0 == inode))
    }

    /// Answers a call on a decoy. For `learn`, it overhears the questions on real sockets.
    pub(super) fn intercept(
        &self,
        caller: &Caller<'_>,
        names: &Names,
    ) -> Option<nix::Result<Answer>> {
        let report = |act: Attempt| caller.observer.denied(act.into());
        match caller.call {
            Sysno::write | Sysno::sendto | Sysno::sendmsg | Sysno::sendmmsg => {
                let is_decoy = self.holds(caller);
                if is_decoy || caller.is_learning() {
                    match question(caller) {
                        Some(Some(name)) if !names.lists(&name) => report(Attempt::LookUp(name)),
                        None if is_decoy => report(Attempt::Syscall("send, over UDP".into())),
                        _ => {}
                    }
                }
                is_decoy.then_some(Err(Errno::EACCES))
            }
            Sysno::bind | Sysno::setsockopt if self.holds(caller) => Some(Ok(Answer::Value(0))),
            // To any other port, this is how libc finds out which address it would send from.
            Sysno::connect if self.holds(caller) => Some(match Where::given(caller) {
                Ok(Where::Internet(to)) if to.port() == DNS_PORT => Ok(Answer::Value(0)),
                _ => Err(Errno::EACCES),
            }),
            _ => None,
        }
    }
}

/// If what is being sent is a question to a name server: the host, if it asks for one's address.
fn question(caller: &Caller<'_>) -> Option<Option<String>> {
    let pair = |at: u64| {
        let bytes = caller.bytes(at, 16).ok()?;
        let word = |bytes: Option<&[u8; 8]>| bytes.copied().map(u64::from_ne_bytes);
        word(bytes.first_chunk()).zip(word(bytes.last_chunk()))
    };
    let (start, length) = match caller.call {
        // The first part of the first message.
        Sysno::sendmsg | Sysno::sendmmsg => {
            let parts = std::mem::offset_of!(libc::msghdr, msg_iov) as u64;
            pair(pair(caller.pointer(1).checked_add(parts)?)?.0)?
        }
        _ => (caller.pointer(1), caller.pointer(2)),
    };
    let length = usize::try_from(length.min(MESSAGE_BYTES)).ok()?;
    let message = caller.bytes(start, length).ok()?;
    let packet = Packet::parse(&message).ok()?;
    let ([question], false) = (
        &packet.questions[..],
        packet.has_flags(PacketFlag::RESPONSE),
    ) else {
        return None;
    };
    let is_address = matches!(question.qtype, QTYPE::TYPE(TYPE::A | TYPE::AAAA));
    Some(unsearched(&question.qname.to_string()).filter(|_| is_address))
}
