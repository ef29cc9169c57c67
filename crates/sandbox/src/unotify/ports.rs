//! The ports of the real loopback at which an instance listens, and so may call itself.

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::{Mutex, PoisonError};

use nix::sys::socket::{getsockopt, sockopt};
use nix::sys::stat::fstat;

use super::copies::remember;
use crate::procfs;

const LISTEN: u8 = 10;

#[derive(Debug, Default)]
pub(crate) struct Ports {
    listening: Mutex<VecDeque<Listening>>,
    /// For `learn`, those that it asked for by number.
    chosen: Mutex<VecDeque<u16>>,
}

#[derive(Clone, Copy, Debug)]
struct Listening {
    address: SocketAddr,
    takes_ipv4: bool,
    inode: u64,
}

impl Ports {
    pub(super) fn add(&self, socket: &OwnedFd, address: SocketAddr) -> nix::Result<()> {
        let takes_ipv4 = address.is_ipv4() || !getsockopt(socket, sockopt::Ipv6V6Only)?;
        let listening = Listening {
            address,
            takes_ipv4,
            inode: fstat(socket)?.st_ino,
        };
        remember(
            &mut self
                .listening
                .lock()
                .unwrap_or_else(PoisonError::into_inner),
            listening,
        );
        Ok(())
    }

    pub(super) fn note_chosen(&self, port: u16) {
        remember(
            &mut self.chosen.lock().unwrap_or_else(PoisonError::into_inner),
            port,
        );
    }

    pub(super) fn was_chosen(&self, port: u16) -> bool {
        self.chosen
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .contains(&port)
    }

    /// Whether a connection to `target` would arrive at one of them now.
    pub(super) fn serve(&self, target: SocketAddr) -> bool {
        let ip = target.ip().to_canonical();
        let is_reached = |own: &Listening| match (own.address.ip().to_canonical(), ip) {
            (bound, _) if !bound.is_unspecified() => bound == ip,
            (_, IpAddr::V4(_)) => own.takes_ipv4,
            (bound, IpAddr::V6(_)) => bound.is_ipv6(),
        };
        let all = self
            .listening
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone();
        let mut candidates = all.iter().filter(|own| {
            ip.is_loopback() && own.address.port() == target.port() && is_reached(own)
        });
        candidates.any(|own| procfs::tcp_state(own.inode) == Some(LISTEN))
    }
}
