//! `connect`, `bind` and `listen`.
//!
//! Landlock knows only ports, and does not see the port that `listen` picks for an unbound socket.
//! So it is told of bare ports at most, and the monitor performs what an address allows, on its own
//! copies of the socket and the address. A call that is let through can gain nothing by changing
//! its arguments afterwards, because Landlock then judges it. Where it has no rules for ports, none is let through.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use difc_core::net::{Address, DNS_PORT, Endpoint, LOCALHOST, LOOPBACK};
use nix::errno::Errno;
use nix::sys::socket::{self, Shutdown, SockType, SockaddrStorage, sockopt};

use super::address::{Where, in_family_of};
use super::caller::Caller;
use super::copies::Use;
use super::loopback::{Side, is_local, socket_on};
use super::{Grants, State, connecting, gateway, hosts, stand_ins};
use crate::net::{Addresses, Permission, Route};
use crate::observe::{ANY_PORT, Attempt, UDP_SERVER};
use crate::sys::from_rustix;
use crate::sys::notify::Answer;

fn judge(
    caller: &Caller<'_>,
    grants: &Grants,
    list: &Addresses,
    address: SocketAddr,
) -> nix::Result<Permission> {
    let network = &grants.network;
    network.judge(list, address, || hosts::table(caller, &network.names))
}

/// An address as the policy would best name it.
fn named(grants: &Grants, address: SocketAddr, verdict: &Permission) -> Address {
    let names = &grants.network.names;
    let by_name = || {
        let name = names.last().name_of(names, address.ip().to_canonical())?;
        Some(Endpoint::named(name.into(), address.port()))
    };
    Address::Endpoint(match verdict {
        Permission::ByEndpoint(endpoint, _) if endpoint.name().is_some() => {
            Endpoint::named(endpoint.name().unwrap_or_default().into(), address.port())
        }
        Permission::Fenced(endpoint) => endpoint.clone(),
        Permission::Denied => by_name().unwrap_or_else(|| Endpoint::from(address)),
        _ => address.into(),
    })
}

fn any_free_port() -> Attempt {
    Attempt::Listen(Address::Endpoint(Endpoint::named(LOCALHOST.into(), 0)))
}

fn is_udp(caller: &Caller<'_>) -> bool {
    let mut protocol = [0; 32];
    rustix::fs::getxattr(
        caller.link(caller.int(0)),
        "system.sockprotoname",
        &mut protocol,
    )
    .is_ok()
        && protocol.starts_with(b"UDP")
}

/// Leaves a `connect` to Landlock, where that covers every socket that the guest can have.
pub(super) fn leave_to_landlock(grants: &Grants) -> nix::Result<Answer> {
    match grants.landlock_sees_connect {
        true => Ok(Answer::Continue),
        false => Err(Errno::EACCES),
    }
}

pub(super) fn connect(caller: &Caller<'_>, grants: &Grants, state: &State) -> nix::Result<Answer> {
    if !grants.by_address {
        state.copies.release(caller, Use::Connecting);
        return leave_to_landlock(grants);
    }
    let given = match Where::given(caller)? {
        Where::Internet(address) if !is_udp(caller) => address,
        Where::Internet(address) if !grants.landlock_sees_connect => {
            return connect_own_udp(caller, state, Some(address));
        }
        // glibc's resolver frees a socket in this way, and aborts if it cannot.
        Where::Other if !grants.landlock_sees_connect && is_udp(caller) => {
            return connect_own_udp(caller, state, None);
        }
        Where::Internet(_) | Where::Other => return leave_to_landlock(grants),
        unix => return grants.sockets.connect(caller, grants, state, &unix),
    };
    let mut meant = given;
    if let Some(way) = &grants.gateway {
        match way.route(given) {
            Route::Gateway(destination) => {
                return gateway::connect(caller, (grants, state, way), given, destination);
            }
            Route::Named(name) => match gateway::real_address(caller, grants, &name, given.port())?
            {
                Some(real) => meant = real,
                None => {
                    return caller.refuse(
                        Attempt::Connect(Address::Endpoint(Endpoint::named(name, given.port()))),
                        Errno::EACCES,
                    );
                }
            },
            Route::Direct => {}
        }
    }
    let list = &grants.network.connect;
    let verdict = match given.port() == DNS_PORT && grants.network.name_servers {
        true => Permission::ByPort,
        false => match judge(caller, grants, list, meant)? {
            Permission::Denied if grants.ports.serve(given) => {
                Permission::ByEndpoint(given.into(), given)
            }
            verdict => verdict,
        },
    };
    let act = Attempt::Connect(named(grants, meant, &verdict));
    let address = match verdict {
        Permission::ByPort => meant,
        Permission::ByEndpoint(_, address) => address,
        Permission::Fenced(_) | Permission::Denied if grants.own_loopback && is_local(given) => {
            let socket = socket_on(Side::Own, caller, state.copies.get(caller)?)?;
            let result = connecting::connect(
                caller,
                (grants, state),
                &socket,
                &SockaddrStorage::from(given),
            );
            // Nothing listens there in the view, so it may have meant the machine's.
            if caller.is_traced()
                && (matches!(result, Err(Errno::ECONNREFUSED)) || connecting::has_failed(&socket))
            {
                caller.observer.denied(act.into());
            }
            return result;
        }
        Permission::Fenced(_) | Permission::Denied => {
            if caller.is_learning() {
                state.copies.release(caller, Use::Connecting);
            }
            return caller.refuse(act, Errno::EACCES);
        }
    };
    if let Some(answer) = connecting::resume(caller, state) {
        return answer;
    }
    caller.observer.allowed(act);
    match state.copies.get(caller) {
        Ok(socket) if socket::getsockopt(&*socket, sockopt::SockType)? != SockType::Stream => {
            Err(Errno::EACCES)
        }
        Ok(socket) => connecting::connect(
            caller,
            (grants, state),
            &*socket_on(Side::Real, caller, socket)?,
            &in_family_of(given, address),
        ),
        Err(_) if verdict == Permission::ByPort => leave_to_landlock(grants),
        Err(errno) => Err(errno),
    }
}

fn connect_own_udp(
    caller: &Caller<'_>,
    state: &State,
    address: Option<SocketAddr>,
) -> nix::Result<Answer> {
    let socket = state.copies.get(caller)?;
    if !is_own(caller, &socket)?
        || socket::getsockopt(&*socket, sockopt::SockType)? != SockType::Datagram
    {
        return Err(Errno::EACCES);
    }
    match address {
        Some(address) => socket::connect(socket.as_raw_fd(), &SockaddrStorage::from(address)),
        None => rustix::net::connect_unspec(&*socket).map_err(from_rustix),
    }
    .map(|()| Answer::Value(0))
}

/// Whether it is a socket of the caller's view.
pub(super) fn is_own(caller: &Caller<'_>, socket: &OwnedFd) -> nix::Result<bool> {
    caller
        .view
        .map_or(Ok(false), |view| view.owns(socket.as_fd()))
}

pub(super) fn bind(caller: &Caller<'_>, grants: &Grants, state: &State) -> nix::Result<Answer> {
    state.copies.free_ports();
    if !grants.by_address {
        return stand_ins::bind(caller, (grants, state), &Where::Other, false);
    }
    let given = match Where::given(caller)? {
        Where::Internet(address) if !is_udp(caller) => address,
        Where::Internet(address) if caller.is_learning() && address.ip().is_loopback() => {
            caller
                .observer
                .denied(Attempt::Syscall(UDP_SERVER.into()).into());
            return Ok(Answer::Continue);
        }
        other @ (Where::Internet(_) | Where::Other) => {
            return stand_ins::bind(caller, (grants, state), &other, false);
        }
        unix => return grants.sockets.bind(caller, grants, state, &unix),
    };
    let network = &grants.network;
    let mut verdict = judge(caller, grants, &network.listen, given)?;
    if verdict == Permission::Denied && given.ip() == Ipv6Addr::UNSPECIFIED {
        // Go, Java and Node bind `[::]` to mean every address. They get those of IPv4.
        let narrowed = SocketAddr::new(Ipv4Addr::UNSPECIFIED.into(), given.port());
        let is_dual = |fd: &OwnedFd| socket::getsockopt(fd, sockopt::Ipv6V6Only) == Ok(false);
        if state
            .copies
            .get(caller)
            .is_ok_and(|socket| is_dual(&socket))
        {
            verdict = judge(caller, grants, &network.listen, narrowed)?;
        }
    }
    if verdict == Permission::Denied
        && given.port() == 0
        && given.ip().is_unspecified()
        && !network.ephemeral_port
        && !grants.own_loopback
    {
        // It has nowhere to connect to, so this is a server. It gets a free port of the loopback alone.
        let is_v6_only = given.is_ipv6()
            && socket::getsockopt(&*state.copies.get(caller)?, sockopt::Ipv6V6Only)?;
        verdict = judge(
            caller,
            grants,
            &network.listen,
            SocketAddr::new(LOOPBACK[usize::from(is_v6_only)], 0),
        )?;
    }
    // A server that binds every address of a granted port is not meant to serve only the view.
    let is_meant_for_real = given.ip().is_unspecified()
        && network
            .listen
            .endpoints
            .iter()
            .any(|endpoint| endpoint.ports().contains(&given.port()) && given.port() != 0);
    let as_given = || stand_ins::bind(caller, (grants, state), &Where::Internet(given), true);
    let address = match verdict {
        Permission::ByPort => return as_given(),
        Permission::ByEndpoint(_, address) => address,
        _ if grants.own_loopback && is_local(given) && !is_meant_for_real => {
            let socket = socket_on(Side::Own, caller, state.copies.get(caller)?)?;
            return socket::bind(socket.as_raw_fd(), &SockaddrStorage::from(given))
                .map(|()| Answer::Value(0));
        }
        // A client that chooses its own address leaves the port to the kernel.
        _ if given.port() == 0 && (network.ephemeral_port || caller.is_learning()) => {
            return as_given();
        }
        _ if given.port() == 0 && is_local(given) => {
            return caller.refuse(any_free_port(), Errno::EACCES);
        }
        _ if given.port() == 0 => {
            return caller.refuse(Attempt::Syscall(ANY_PORT.into()), Errno::EACCES);
        }
        verdict => {
            grants.ports.note_chosen(given.port());
            return caller.refuse(
                Attempt::Listen(named(grants, given, &verdict)),
                Errno::EACCES,
            );
        }
    };
    let socket = state.copies.get(caller)?;
    if socket::getsockopt(&*socket, sockopt::SockType)? != SockType::Stream {
        return Err(Errno::EACCES);
    }
    socket::bind(socket.as_raw_fd(), &in_family_of(given, address)).map(|()| Answer::Value(0))
}

pub(super) fn listen(caller: &Caller<'_>, grants: &Grants, state: &State) -> nix::Result<Answer> {
    if state.copies.released(caller, Use::Listening).is_some() {
        return Ok(Answer::Value(0));
    }
    let mut socket = state.copies.get(caller)?;
    let before = bound(&socket)?;
    if grants.own_loopback && matches!(before, Where::Internet(address) if address.port() == 0) {
        socket = socket_on(Side::Own, caller, socket)?;
    }
    if grants.own_loopback && is_own(caller, &socket)? {
        if !grants.landlock_sees_connect {
            grants.sockets.note_served(&socket);
        }
        if !matches!(before, Where::Path(_)) {
            return rustix::net::listen(&*socket, caller.int(1))
                .map(|()| Answer::Value(0))
                .map_err(from_rustix);
        }
    }
    let mut may_call_itself = grants.own_loopback;
    let address = match &before {
        Where::Internet(address) => {
            let (list, any_port) = (&grants.network.listen, SocketAddr::new(address.ip(), 0));
            let mut verdict = judge(caller, grants, list, *address)?;
            if verdict == Permission::Denied
                && address.port() != 0
                && !grants.network.is_fenced(*address)
            {
                verdict = judge(caller, grants, list, any_port)?;
                may_call_itself = true;
            }
            match verdict {
                Permission::ByEndpoint(endpoint, _) if endpoint.is_any_free_port() => {
                    Ok(Address::Endpoint(endpoint))
                }
                verdict @ (Permission::ByPort | Permission::ByEndpoint(..)) => {
                    Ok(named(grants, *address, &verdict))
                }
                _ if caller.is_learning() && grants.ports.was_chosen(address.port()) => {
                    state.copies.release(caller, Use::Listening);
                    return Ok(Answer::Continue);
                }
                // `bind` refuses any other port, so the kernel picked this one.
                _ if is_local(*address) && address.port() != 0 => {
                    if caller.is_learning() {
                        state.copies.release(caller, Use::Listening);
                        grants.ports.add(&socket, *address)?;
                    }
                    Err(any_free_port())
                }
                _ => Err(Attempt::Syscall(ANY_PORT.into())),
            }
        }
        // Landlock or a grant allowed the file to be made, and no other domain connects ungranted.
        Where::Path(path) => Ok(Address::Unix(grants.sockets.path_of(caller, &socket, path))),
        _ => Err(Attempt::Syscall(
            "listen, on a Unix socket with no path".into(),
        )),
    };
    let address = match address {
        Ok(address) => address,
        Err(act) => return caller.refuse(act, Errno::EACCES),
    };
    rustix::net::listen(&*socket, caller.int(1)).map_err(from_rustix)?;
    // A port that the kernel lent to a connection is given up when that ends, yet still reported.
    if bound(&socket).as_ref() != Ok(&before) {
        let _ = socket::shutdown(socket.as_raw_fd(), Shutdown::Both);
        return Err(Errno::EACCES);
    }
    if let (Where::Internet(address), true) = (before, may_call_itself) {
        grants.ports.add(&socket, address)?;
    }
    state.copies.release(caller, Use::Listening);
    caller.observer.allowed(Attempt::Listen(address));
    Ok(Answer::Value(0))
}

fn bound(socket: &OwnedFd) -> nix::Result<Where> {
    socket::getsockname::<SockaddrStorage>(socket.as_raw_fd()).map(|own| Where::of(&own))
}
