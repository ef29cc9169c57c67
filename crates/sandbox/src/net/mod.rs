//! A domain's network grants, and which addresses they come to.

mod gateway;
mod names;
mod semaphore;

use std::net::SocketAddr;
use std::path::PathBuf;

use difc_core::net::{Address, Endpoint};

pub(crate) use self::gateway::Route;
pub use self::gateway::{Gateway, send_descriptor};
pub(crate) use self::names::unsearched;
pub use self::names::{Names, Table, look_up};
pub use self::semaphore::Semaphore;

/// `connect` or `listen`, sorted by form.
#[derive(Debug, Default)]
pub struct Addresses {
    pub ports: Vec<u16>,
    pub endpoints: Vec<Endpoint>,
    /// Real paths.
    pub sockets: Vec<PathBuf>,
}

impl Addresses {
    pub fn add(&mut self, address: &Address) {
        match address {
            Address::Port(port) => self.ports.push(*port),
            Address::Endpoint(endpoint) => self.endpoints.push(endpoint.clone()),
            Address::Unix(path) => self.sockets.push(path.clone()),
        }
    }

    pub fn has_tcp(&self) -> bool {
        !self.ports.is_empty() || !self.endpoints.is_empty()
    }
}

#[derive(Debug, Default)]
pub struct Network {
    pub connect: Addresses,
    pub listen: Addresses,
    /// The servers of its `http` rules, and its wildcard names.
    pub by_gateway: Vec<Endpoint>,
    /// Whether it may reach port 53 of any host.
    pub name_servers: bool,
    pub ephemeral_port: bool,
    /// Whether it is served /etc/hosts.
    pub hosts: bool,
    /// Whether it is served /proc/net/if_inet6.
    pub interfaces: bool,
    /// Labelled endpoints that no grant may turn out to lead to.
    fenced: Vec<Endpoint>,
    pub names: Names,
    pub turns: Semaphore,
}

/// What the grants say of one address.
#[derive(Debug, PartialEq, Eq)]
pub enum Permission {
    /// By a bare port, so that Landlock would allow it too.
    ByPort,
    /// By this endpoint, which is now at this address.
    ByEndpoint(Endpoint, SocketAddr),
    /// It belongs to this labelled endpoint.
    Fenced(Endpoint),
    Denied,
}

impl Network {
    /// Completes it, once it has all its grants.
    pub fn fenced_from(mut self, fenced: impl FnOnce() -> Vec<Endpoint>) -> Self {
        let endpoints = || self.connect.endpoints.iter().chain(&self.listen.endpoints);
        if endpoints().next().is_some() {
            self.fenced = fenced();
            self.names = Names::new(endpoints(), &self.fenced);
        }
        self
    }

    pub fn has_tcp(&self) -> bool {
        self.connect.has_tcp() || self.listen.has_tcp() || !self.by_gateway.is_empty()
    }

    pub fn has_unix(&self) -> bool {
        !self.connect.sockets.is_empty() || !self.listen.sockets.is_empty()
    }

    /// Whether a grant is narrower than Landlock can express.
    pub fn is_by_address(&self) -> bool {
        self.has_unix()
            || !self.connect.endpoints.is_empty()
            || !self.listen.endpoints.is_empty()
            || !self.by_gateway.is_empty()
    }

    /// Whether a labelled endpoint that it was not granted may be at `address`.
    pub fn is_fenced(&self, address: SocketAddr) -> bool {
        self.fenced
            .iter()
            .any(|endpoint| endpoint.may_be(&address.into()))
    }

    /// Judges an address by `self.connect` or `self.listen`. `table` is asked only if a name matters.
    pub fn judge<T: AsRef<Table>>(
        &self,
        list: &Addresses,
        address: SocketAddr,
        table: impl FnOnce() -> nix::Result<T>,
    ) -> nix::Result<Permission> {
        let (ip, port, asked) = (address.ip().to_canonical(), address.port(), address.into());
        if list.ports.contains(&port) {
            return Ok(Permission::ByPort);
        }
        let granted = || {
            list.endpoints
                .iter()
                .filter(|endpoint| endpoint.ports().contains(&port))
        };
        let fenced = || {
            self.fenced
                .iter()
                .filter(|endpoint| endpoint.ports().contains(&port))
        };
        let by_ip = granted().find(|endpoint| endpoint.covers(&asked));
        let mut relevant = granted().filter(|_| by_ip.is_none()).chain(fenced());
        let table = relevant
            .any(|endpoint| endpoint.name().is_some())
            .then(table)
            .transpose()?;
        let table = table.as_ref().map(AsRef::as_ref);

        let by_name = |current: bool| {
            granted().find_map(|endpoint| {
                let now = table?.follow(endpoint.name()?, ip)?;
                (current == (now == ip)).then_some((endpoint, now))
            })
        };
        let found = by_ip
            .map(|endpoint| (endpoint, ip))
            .or_else(|| by_name(true));
        let Some((endpoint, ip)) = found.or_else(|| by_name(false)) else {
            return Ok(Permission::Denied);
        };
        let is_there = |endpoint: &&Endpoint| match endpoint.name().zip(table) {
            Some((name, table)) => table.addresses(name).contains(&ip),
            None => endpoint.has_ip(ip),
        };
        Ok(match fenced().find(is_there) {
            Some(labelled) => Permission::Fenced(labelled.clone()),
            None => Permission::ByEndpoint(endpoint.clone(), SocketAddr::new(ip, port)),
        })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn an_address_that_a_name_has_left_leads_to_where_the_name_is_now() {
        let endpoint: Endpoint = Endpoint::named("a.test".into(), 1);
        let mut network = Network::default();
        network.connect.endpoints.push(endpoint.clone());
        let at = |ip: &str| [("a.test".to_owned(), vec![ip.parse().unwrap()])];
        let table = Arc::new(
            Table::default()
                .updated(at("127.0.0.2"))
                .updated(at("127.0.0.3")),
        );
        let judge = |address: &str| {
            network.judge(&network.connect, address.parse().unwrap(), || Ok(&table))
        };
        let now = Ok(Permission::ByEndpoint(
            endpoint,
            "127.0.0.3:1".parse().unwrap(),
        ));
        for address in ["127.0.0.3:1", "[::ffff:127.0.0.3]:1", "127.0.0.2:1"] {
            assert_eq!(judge(address), now);
        }
        for address in ["127.0.0.4:1", "127.0.0.3:2", "0.0.0.0:1"] {
            assert_eq!(judge(address), Ok(Permission::Denied));
        }
    }
}
