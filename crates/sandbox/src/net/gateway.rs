//! One instance's way to its domain's gateway.
//!
//! Each name that the gateway serves resolves to an address of its own that stands in for it, so a `connect` tells which
//! name was meant, and no look-up leaves the machine.

use std::io::IoSlice;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::sync::{Mutex, PoisonError};

use difc_core::net::{Address, Endpoint, LOCALHOST};
use nix::sys::socket::{ControlMessage, MsgFlags, Shutdown, sendmsg, shutdown};

/// In a range that is set aside for benchmarks, and so leads nowhere on the internet.
const FIRST_STAND_IN: u32 = Ipv4Addr::new(198, 19, 224, 1).to_bits();
/// Past this many names under wildcards, the oldest gives up its address.
const MOST_NAMES: usize = 4096;

#[derive(Debug)]
pub struct Gateway {
    socket: OwnedFd,
    served: Vec<Endpoint>,
    /// How many of the names are those of `http` rules, which come first and stay.
    fixed: usize,
    /// By their addresses, and how many have been added.
    names: Mutex<(Vec<String>, usize)>,
}

/// What an address means to an instance with a gateway.
#[derive(Debug)]
pub(crate) enum Route {
    Gateway(Endpoint),
    /// A name that the gateway serves, but not on this port.
    Named(String),
    Direct,
}

/// # Errors
/// If the other end is closed, or has no room within the socket's timeout.
pub fn send_descriptor(
    socket: BorrowedFd<'_>,
    message: &[u8],
    fd: BorrowedFd<'_>,
) -> nix::Result<()> {
    let fds = [fd.as_raw_fd()];
    let control = [ControlMessage::ScmRights(&fds)];
    sendmsg::<()>(
        socket.as_raw_fd(),
        &[IoSlice::new(message)],
        &control,
        MsgFlags::MSG_NOSIGNAL,
        None,
    )
    .map(drop)
}

impl Gateway {
    pub(crate) fn new(socket: OwnedFd, served: &[Endpoint]) -> Self {
        let names = served
            .iter()
            .filter_map(Endpoint::name)
            .filter(|name| *name != LOCALHOST);
        let mut names = Vec::from_iter(names.map(String::from));
        names.sort();
        names.dedup();
        Self {
            socket,
            served: served.into(),
            fixed: names.len(),
            names: Mutex::new((names, 0)),
        }
    }

    /// The address that stands in for `name`, if the gateway serves that.
    pub(crate) fn stand_in(&self, name: &str) -> Option<Ipv4Addr> {
        self.served
            .iter()
            .find(|it| it.has_name(name) && name != LOCALHOST)?;
        let (names, added) = &mut *self.names.lock().unwrap_or_else(PoisonError::into_inner);
        let position = names
            .iter()
            .position(|known| known == name)
            .unwrap_or_else(|| {
                let position = self.fixed + *added % MOST_NAMES;
                names.resize(names.len().max(position + 1), String::new());
                (names[position], *added) = (name.into(), *added + 1);
                position
            });
        Some(Ipv4Addr::from_bits(
            FIRST_STAND_IN + u32::try_from(position).ok()?,
        ))
    }

    /// The names of its `http` rules, in the format of /etc/hosts.
    pub(crate) fn hosts(&self) -> String {
        let names = self.served.iter().filter_map(Endpoint::name);
        names
            .filter_map(|name| Some(format!("{} {name}\n", self.stand_in(name)?)))
            .collect()
    }

    pub(crate) fn route(&self, address: SocketAddr) -> Route {
        let name = self.name_at(address.ip());
        let asked = name
            .clone()
            .map_or(address.into(), |name| Endpoint::named(name, address.port()));
        let covers = |served: &Endpoint| {
            Address::Endpoint(served.clone()).covers(&Address::Endpoint(asked.clone()))
        };
        match self.served.iter().any(covers) {
            true => Route::Gateway(asked),
            false => name.map_or(Route::Direct, Route::Named),
        }
    }

    fn name_at(&self, ip: IpAddr) -> Option<String> {
        let IpAddr::V4(ip) = ip.to_canonical() else {
            return None;
        };
        let position = usize::try_from(ip.to_bits().checked_sub(FIRST_STAND_IN)?).ok()?;
        self.names
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .0
            .get(position)
            .cloned()
    }

    /// Gives the gateway a connection that was meant for `destination`.
    pub(crate) fn hand_over(
        &self,
        connection: BorrowedFd<'_>,
        destination: &Endpoint,
    ) -> nix::Result<()> {
        send_descriptor(
            std::os::fd::AsFd::as_fd(&self.socket),
            destination.to_string().as_bytes(),
            connection,
        )
    }

    /// The monitor reads the gateway's reports on a copy of the socket, until this.
    pub(crate) fn close(&self) {
        let _ = shutdown(self.socket.as_raw_fd(), Shutdown::Both);
    }
}
