//! Connections that a caller passes to its callee.
//!
//! They go through the monitor, since a socket between two domains would carry any descriptor. The
//! analysis counts the callee's `accept` as a link to the network, so the graph stays true.

use std::os::fd::{AsRawFd, OwnedFd};

use difc_guest_sys::wire::{Reply, Request};
use difc_policy::Address;
use nix::sys::socket::{SockType, SockaddrStorage, getpeername, getsockname, getsockopt, sockopt};

use super::control::Answer;
use super::table::{Granted, Refusal, plain};
use super::{Broker, HOST};

impl Broker {
    /// The answer to a request that carries descriptors, or `None` if it is illegal.
    pub(super) fn hear_laden(&mut self, id: u64, request: Request) -> Option<Answer> {
        let guest = self.guests.get(&id)?;
        self.in_transit = guest.control.unload();
        if self.in_transit.is_some() {
            return self.answer(id, guest.party, request);
        }
        // The host is trusted not to make closing slow, so it survives a lack of descriptors.
        (id == HOST).then(|| {
            guest.control.skip();
            Some((Reply::Failed(libc::EMFILE), Vec::new()))
        })
    }

    pub(super) fn pass(&mut self, caller: u64, callee: u64) -> Granted {
        let is_linked = self.server(callee).is_some_and(|it| it.has_caller(caller));
        let domain = self.guests.get(&callee).and_then(|guest| guest.party);
        let Some(domain) = domain.filter(|_| is_linked) else {
            return plain(Reply::Gone);
        };
        let domain = self.rights.domain(domain);
        if let Some(connection) = &self.in_transit {
            let port = local_port(connection)
                .ok_or_else(|| Refusal::Denied("only a TCP connection can be passed".into()))?;
            if !domain
                .accept
                .iter()
                .any(|it| it.value == Address::Port(port))
            {
                let name = &domain.name.value;
                return Err(Refusal::Denied(format!(
                    "`{name}` has no port {port} in `accept`"
                )));
            }
        }
        let connection = self.in_transit.take();
        let Some(place) = self.server(callee).and_then(|it| it.passed_by(caller)) else {
            return plain(Reply::Gone);
        };
        *place = connection;
        plain(Reply::Noted)
    }

    pub(super) fn take(&mut self, id: u64, caller: u64) -> Granted {
        let none = || Refusal::Denied("the caller has passed no connection".into());
        let server = self.server(id).ok_or(Refusal::Illegal)?;
        let place = server.passed_by(caller).ok_or_else(none)?;
        let copy = place.as_ref().ok_or_else(none)?.try_clone()?;
        // Kept until the copy is closed, so that the last close happens aside.
        self.in_transit = place.take();
        Ok((Reply::Noted, vec![copy]))
    }
}

/// `None` for anything but a connected stream socket of the internet.
fn local_port(socket: &OwnedFd) -> Option<u16> {
    getsockopt(socket, sockopt::SockType)
        .ok()
        .filter(|it| *it == SockType::Stream)?;
    getpeername::<SockaddrStorage>(socket.as_raw_fd()).ok()?;
    let address: SockaddrStorage = getsockname(socket.as_raw_fd()).ok()?;
    let v4 = address.as_sockaddr_in().map(|it| it.port());
    v4.or(address.as_sockaddr_in6().map(|it| it.port()))
}
