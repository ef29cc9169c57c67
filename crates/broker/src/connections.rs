//! Connections that a caller passes to its callee.
//!
//! They go through the broker, since a socket between two domains would carry any descriptor. The
//! analysis counts the callee's `accept` as a link to the network, so the graph stays true.

use std::os::fd::{AsRawFd, OwnedFd};

use difc_core::run::InstanceId;
use difc_core::spec::Resource;
use difc_guest_sys::wire::Reply;
use difc_sandbox::deferred_close::DeferredClose;
use nix::sys::socket::{SockType, SockaddrStorage, getpeername, getsockname, getsockopt, sockopt};

use crate::answer::{Granted, Refusal, denied, plain};
use crate::instances::Instances;
use crate::later::Asker;
use crate::rights::Rights;

/// The connection that comes with a request, or goes with its answer. It is dropped after that.
pub(crate) type InTransit = Option<DeferredClose<OwnedFd>>;

pub(crate) fn pass(
    rights: &Rights,
    instances: &mut Instances,
    caller: Asker,
    callee: InstanceId,
    connection: InTransit,
) -> Granted {
    let domain = instances
        .connected(callee)
        .and_then(|instance| instance.party);
    let Some((domain, place)) = domain.zip(instances.server_mut(callee).and_then(|server| {
        server.passed_by(caller.id, server.number_of(caller.id, caller.process)?)
    })) else {
        return plain(Reply::Gone);
    };
    if let Some(connection) = &connection {
        let Some(port) = local_port(connection) else {
            return denied("only a TCP connection can be passed");
        };
        let domain = rights.domain(domain);
        if !domain.has(&Resource::Accept(port)) {
            return denied(format!(
                "`{}` has no port {port} in `accept`",
                domain.name.value
            ));
        }
    }
    *place = connection;
    plain(Reply::Noted)
}

pub(crate) fn take(
    instances: &mut Instances,
    id: InstanceId,
    (caller, channel): (InstanceId, u16),
    in_transit: &mut InTransit,
) -> Granted {
    let none = || Refusal::Denied("the caller has passed no connection".into());
    let place = instances
        .server_mut(id)
        .ok_or(Refusal::Illegal)?
        .passed_by(caller, channel.into())
        .ok_or_else(none)?;
    let copy = place.as_ref().ok_or_else(none)?.try_clone()?;
    // Kept until the copy is closed, so that the last close is a deferred one.
    *in_transit = place.take();
    Ok((Reply::Noted, vec![copy]))
}

/// `None` for anything but a connected stream socket of the internet.
fn local_port(socket: &OwnedFd) -> Option<u16> {
    getsockopt(socket, sockopt::SockType)
        .ok()
        .filter(|kind| *kind == SockType::Stream)?;
    getpeername::<SockaddrStorage>(socket.as_raw_fd()).ok()?;
    let address: SockaddrStorage = getsockname(socket.as_raw_fd()).ok()?;
    let v4 = address.as_sockaddr_in().map(|address| address.port());
    v4.or(address.as_sockaddr_in6().map(|address| address.port()))
}
