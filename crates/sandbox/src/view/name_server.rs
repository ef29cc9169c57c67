//! Answers the look-ups of an instance in a view, whose UDP reaches nothing but its own loopback.
//!
//! The names that its gateway serves get their stand-ins. With a grant on port 53, any other question goes on to the server that it was for. Otherwise the names in the
//! grants are answered from the monitor's table, and no other name exists.

use std::collections::VecDeque;
use std::io::{self, IoSlice, IoSliceMut};
use std::net::{IpAddr, Ipv4Addr, UdpSocket};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Weak};

use difc_core::net::{DNS_PORT, host_name};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::socket::{
    ControlMessage, ControlMessageOwned, MsgFlags, SockaddrIn, recvmsg, sendmsg, setsockopt,
    sockopt,
};
use simple_dns::rdata::RData;
use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};

use super::live::View;
use crate::net::{Gateway, Network, unsearched};
use crate::observe::{Attempt, Observer};

/// The most that resolvers ask for over UDP.
const MESSAGE_BYTES: usize = 4096;
/// How many questions can be waiting for a real server. The oldest makes way.
const WAITING_LIMIT: usize = 16;
/// Few enough for an answer of 512 bytes.
const MOST_ADDRESSES: usize = 12;
/// How often it looks whether the instance has ended.
const PATIENCE_MILLIS: u16 = 1000;

#[derive(Debug)]
pub struct NameServer {
    socket: OwnedFd,
    network: Arc<Network>,
    gateway: Option<Arc<Gateway>>,
    view: Weak<View>,
}

/// Who asked, and at which address.
#[derive(Clone, Copy)]
struct Asker(SockaddrIn, libc::in_addr);

impl NameServer {
    pub(crate) fn new(
        socket: OwnedFd,
        network: &Arc<Network>,
        gateway: Option<Arc<Gateway>>,
        view: &Arc<View>,
    ) -> nix::Result<Self> {
        setsockopt(&socket, sockopt::Ipv4PacketInfo, &true)?;
        Ok(Self {
            socket,
            network: Arc::clone(network),
            gateway,
            view: Arc::downgrade(view),
        })
    }

    pub fn is_deserted(&self) -> bool {
        self.view.strong_count() == 0
    }

    /// Serves until the instance has ended.
    pub fn run(&self, observer: &dyn Observer) -> io::Result<()> {
        let (mut waiting, mut buffer) = (VecDeque::<(UdpSocket, Asker)>::new(), [0; MESSAGE_BYTES]);
        while !self.is_deserted() {
            let sockets = waiting
                .iter()
                .map(|(socket, _)| socket.as_fd())
                .chain([self.as_fd()]);
            let _ = poll(
                &mut Vec::from_iter(sockets.map(|fd| PollFd::new(fd, PollFlags::POLLIN))),
                PATIENCE_MILLIS,
            );
            waiting.retain(|(socket, asker)| match socket.recv(&mut buffer) {
                Ok(length) => {
                    self.send(&buffer[..length], *asker);
                    false
                }
                Err(error) => error.kind() == io::ErrorKind::WouldBlock,
            });
            let Some((length, asker)) = self.receive(&mut buffer) else {
                continue;
            };
            if let Some(answer) = self.answer(&buffer[..length], observer) {
                self.send(&answer, asker);
            } else if self.network.name_servers {
                waiting.truncate(WAITING_LIMIT - 1);
                let sent = forward(&buffer[..length], asker);
                sent.into_iter()
                    .for_each(|socket| waiting.push_front((socket, asker)));
            }
        }
        Ok(())
    }

    fn receive(&self, buffer: &mut [u8]) -> Option<(usize, Asker)> {
        let (mut parts, mut control) = (
            [IoSliceMut::new(buffer)],
            nix::cmsg_space!(libc::in_pktinfo),
        );
        let message = recvmsg(
            self.socket.as_raw_fd(),
            &mut parts,
            Some(&mut control),
            MsgFlags::MSG_DONTWAIT,
        )
        .ok()?;
        let ControlMessageOwned::Ipv4PacketInfo(packet) = message.cmsgs().ok()?.next()? else {
            return None;
        };
        Some((message.bytes, Asker(message.address?, packet.ipi_addr)))
    }

    fn send(&self, answer: &[u8], Asker(client, server): Asker) {
        let from = libc::in_pktinfo {
            ipi_ifindex: 0,
            ipi_spec_dst: server,
            ipi_addr: server,
        };
        let control = [ControlMessage::Ipv4PacketInfo(&from)];
        let _ = sendmsg(
            self.socket.as_raw_fd(),
            &[IoSlice::new(answer)],
            &control,
            MsgFlags::MSG_DONTWAIT,
            Some(&client),
        );
    }

    fn answer(&self, message: &[u8], observer: &dyn Observer) -> Option<Vec<u8>> {
        let asked = Packet::parse(message)
            .ok()
            .filter(|packet| !packet.has_flags(PacketFlag::RESPONSE))?;
        let ([question], mut answer) = (&asked.questions[..], Packet::new_reply(asked.id())) else {
            return None;
        };
        answer.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
        answer.questions.push(question.clone());
        let (names, name) = (&self.network.names, question.qname.to_string());
        let stand_in = host_name(&name).and_then(|name| self.gateway.as_ref()?.stand_in(&name));
        if let Some(ip) = stand_in {
            let record =
                ResourceRecord::new(question.qname.clone(), CLASS::IN, 0, RData::A(ip.into()));
            answer
                .answers
                .extend((question.qtype == QTYPE::TYPE(TYPE::A)).then_some(record));
        } else if self.network.name_servers {
            return None;
        } else if let Some(name) = host_name(&name).filter(|name| names.lists(name)) {
            let table = names.fresh().unwrap_or_else(|| names.refresh());
            let records =
                table
                    .addresses(&name)
                    .iter()
                    .filter_map(|ip| match (ip, question.qtype) {
                        (IpAddr::V4(ip), QTYPE::TYPE(TYPE::A)) => Some(RData::A((*ip).into())),
                        (IpAddr::V6(ip), QTYPE::TYPE(TYPE::AAAA)) => {
                            Some(RData::AAAA((*ip).into()))
                        }
                        _ => None,
                    });
            let records = records
                .take(MOST_ADDRESSES)
                .map(|data| ResourceRecord::new(question.qname.clone(), CLASS::IN, 0, data));
            answer.answers.extend(records);
        } else {
            *answer.rcode_mut() = RCODE::NameError;
            let is_for_an_address = matches!(question.qtype, QTYPE::TYPE(TYPE::A | TYPE::AAAA));
            if let Some(name) =
                unsearched(&name).filter(|name| is_for_an_address && !names.lists(name))
            {
                observer.denied(Attempt::LookUp(name).into());
            }
        }
        answer.build_bytes_vec_compressed().ok()
    }
}

fn forward(question: &[u8], Asker(_, server): Asker) -> io::Result<UdpSocket> {
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
    socket.set_nonblocking(true)?;
    socket.connect((Ipv4Addr::from(u32::from_be(server.s_addr)), DNS_PORT))?;
    socket.send(question).map(|_| socket)
}

impl AsFd for NameServer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
