//! A `connect` that leads to the domain's gateway.
//!
//! Programs expect a TCP socket, so it is connected over loopback, to a listener that lasts for this one call. The other end
//! goes to the gateway, which has no port by which anything else could reach it.

use std::net::{SocketAddr, TcpListener};
use std::os::fd::{AsFd, AsRawFd};
use std::time::{Duration, Instant};

use difc_core::net::{Address, Endpoint, LOOPBACK};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::socket::{self, SockType, SockaddrStorage, sockopt};

use super::address::{Where, in_family_of};
use super::caller::Caller;
use super::loopback::{Side, socket_on};
use super::{Grants, State, connecting, hosts};
use crate::net::{Gateway, look_up};
use crate::observe::Attempt;
use crate::sys::notify::Answer;

/// How long a connection over loopback may take to arrive.
const PATIENCE: Duration = Duration::from_secs(5);

pub(super) fn connect(
    caller: &Caller<'_>,
    (grants, state, gateway): (&Grants, &State, &Gateway),
    given: SocketAddr,
    destination: Endpoint,
) -> nix::Result<Answer> {
    if let Some(answer) = connecting::resume(caller, state) {
        return answer;
    }
    caller.before_waiting()?;
    let socket = socket_on(Side::Real, caller, state.copies.get(caller)?)?;
    if socket::getsockopt(&*socket, sockopt::SockType)? != SockType::Stream {
        return Err(Errno::EACCES);
    }
    // A program may ask again, to see how its first attempt went.
    if socket::getpeername::<SockaddrStorage>(socket.as_raw_fd()).is_ok() {
        return Err(Errno::EISCONN);
    }
    let errno = |error: std::io::Error| Errno::from_raw(error.raw_os_error().unwrap_or(libc::EIO));
    let loopback = LOOPBACK[usize::from(given.ip().to_canonical().is_ipv6())];
    let listener = TcpListener::bind((loopback, 0)).map_err(errno)?;
    listener.set_nonblocking(true).map_err(errno)?;
    let address = in_family_of(given, listener.local_addr().map_err(errno)?);
    let answer = connecting::connect(caller, (grants, state), &socket, &address);
    if !matches!(answer, Ok(Answer::Value(_)) | Err(Errno::EINPROGRESS)) {
        return answer;
    }
    let Where::Internet(own) = Where::of(&socket::getsockname(socket.as_raw_fd())?) else {
        return Err(Errno::EACCES);
    };
    let start = Instant::now();
    while start.elapsed() < PATIENCE {
        match listener.accept() {
            Ok((connection, peer)) if Endpoint::from(peer) == own.into() => {
                gateway
                    .hand_over(connection.as_fd(), &destination)
                    .map_err(|_| Errno::ECONNREFUSED)?;
                caller
                    .observer
                    .allowed(Attempt::Connect(Address::Endpoint(destination)));
                return answer;
            }
            Ok(_) => {}
            Err(_) => drop(poll(
                &mut [PollFd::new(listener.as_fd(), PollFlags::POLLIN)],
                100_u16,
            )),
        }
    }
    Err(Errno::ETIMEDOUT)
}

/// The real address of a name that the gateway serves on other ports, if a grant could allow this one.
pub(super) fn real_address(
    caller: &Caller<'_>,
    grants: &Grants,
    name: &str,
    port: u16,
) -> nix::Result<Option<SocketAddr>> {
    let network = &grants.network;
    let found = if network.names.lists(name) {
        hosts::table(caller, &network.names)?
            .addresses(name)
            .to_vec()
    } else if network.connect.ports.contains(&port) {
        caller.before_waiting()?;
        look_up(&[name.into()])
            .into_iter()
            .flat_map(|(_, found)| found)
            .collect()
    } else {
        return Ok(None);
    };
    // The program has a socket for IPv4, since that is all that it was told of.
    let first = found.into_iter().find(|ip| ip.is_ipv4());
    Ok(Some((first.ok_or(Errno::EHOSTUNREACH)?, port).into()))
}
