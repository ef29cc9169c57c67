//! A domain's network grants, and which addresses they come to.

mod names;
mod turns;

use std::net::SocketAddr;
use std::path::PathBuf;

use difc_policy::{Address, Analysis, Domain, Endpoint, Spanned};

pub(crate) use self::names::{Names, Table, look_up};
pub(crate) use self::turns::Turns;

pub(crate) const DNS_PORT: u16 = 53;

/// `connect` or `listen`, sorted by form.
#[derive(Debug, Default)]
pub(crate) struct Addresses {
    pub ports: Vec<u16>,
    pub endpoints: Vec<Endpoint>,
    /// Real paths.
    pub sockets: Vec<PathBuf>,
}

impl Addresses {
    fn new(stated: &[Spanned<Address>], analysis: &Analysis) -> Option<Self> {
        let mut all = Self::default();
        for address in stated {
            match &address.value {
                Address::Port(port) => all.ports.push(*port),
                Address::Endpoint(endpoint) => all.endpoints.push(endpoint.clone()),
                Address::Unix(path) => all.sockets.push(analysis.layout().real(path)?.into()),
                _ => return None,
            }
        }
        Some(all)
    }

    /// The item that allows an address at which an instance listens.
    pub(crate) fn grant_of(&self, address: &Address) -> Option<Address> {
        match address {
            Address::Endpoint(it) if self.ports.contains(&it.port()) => {
                Some(Address::Port(it.port()))
            }
            Address::Endpoint(it) => {
                let exact = self.endpoints.iter().find(|grant| *grant == it);
                let grant = exact.or_else(|| self.endpoints.iter().find(|grant| grant.covers(it)));
                grant.cloned().map(Address::Endpoint)
            }
            Address::Unix(path) => self.sockets.contains(path).then(|| address.clone()),
            _ => None,
        }
    }

    pub(crate) fn has_tcp(&self) -> bool {
        !self.ports.is_empty() || !self.endpoints.is_empty()
    }
}

#[derive(Debug, Default)]
pub(crate) struct Network {
    pub connect: Addresses,
    pub listen: Addresses,
    /// Labelled endpoints that no grant may turn out to lead to.
    fenced: Vec<Endpoint>,
    pub names: Names,
    pub turns: Turns,
}

/// What the grants say of one address.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// By a bare port, so that Landlock would allow it too.
    ByPort,
    /// By this endpoint, which is now at this address.
    ByEndpoint(Endpoint, SocketAddr),
    /// It belongs to this labelled endpoint.
    Fenced(Endpoint),
    Denied,
}

impl Network {
    /// `None` for a form of address that this monitor does not know.
    pub(crate) fn new(domain: &Domain, analysis: &Analysis) -> Option<Self> {
        let connect = Addresses::new(&domain.connect, analysis)?;
        let listen = Addresses::new(&domain.listen, analysis)?;
        let fenced = match connect.endpoints.is_empty() && listen.endpoints.is_empty() {
            true => Vec::new(),
            false => {
                let spec = analysis.spec();
                spec.fenced_endpoints(spec.domains.iter().position(|it| it.name == domain.name)?)
                    .into_iter()
                    .map(|core| Endpoint { core })
                    .collect()
            }
        };
        Some(Self {
            names: Names::new(connect.endpoints.iter().chain(&listen.endpoints), &fenced),
            connect,
            listen,
            fenced,
            turns: Turns::default(),
        })
    }

    pub(crate) fn has_tcp(&self) -> bool {
        self.connect.has_tcp() || self.listen.has_tcp()
    }

    pub(crate) fn has_unix(&self) -> bool {
        !self.connect.sockets.is_empty() || !self.listen.sockets.is_empty()
    }

    /// Whether a grant is narrower than Landlock can express.
    pub(crate) fn is_by_address(&self) -> bool {
        self.has_unix() || !self.connect.endpoints.is_empty() || !self.listen.endpoints.is_empty()
    }

    /// Judges an address by `self.connect` or `self.listen`. `table` is asked only if a name matters.
    pub(crate) fn judge<T: AsRef<Table>>(
        &self,
        list: &Addresses,
        address: SocketAddr,
        table: impl FnOnce() -> nix::Result<T>,
    ) -> nix::Result<Verdict> {
        let (ip, port, asked) = (address.ip().to_canonical(), address.port(), address.into());
        if list.ports.contains(&port) {
            return Ok(Verdict::ByPort);
        }
        let granted = || list.endpoints.iter().filter(|it| it.port() == port);
        let fenced = || self.fenced.iter().filter(|it| it.port() == port);
        let by_ip = granted().find(|it| it.covers(&asked));
        let mut relevant = granted().filter(|_| by_ip.is_none()).chain(fenced());
        let table = relevant
            .any(|it| it.name().is_some())
            .then(table)
            .transpose()?;
        let table = table.as_ref().map(AsRef::as_ref);

        let by_name = |current: bool| {
            granted().find_map(|it| {
                let now = table?.follow(it.name()?, ip)?;
                (current == (now == ip)).then_some((it, now))
            })
        };
        let found = by_ip.map(|it| (it, ip)).or_else(|| by_name(true));
        let Some((endpoint, ip)) = found.or_else(|| by_name(false)) else {
            return Ok(Verdict::Denied);
        };
        let is_there = |it: &&Endpoint| match it.name().zip(table) {
            Some((name, table)) => table.addresses(name).contains(&ip),
            None => it.ip() == Some(ip),
        };
        Ok(match fenced().find(is_there) {
            Some(labelled) => Verdict::Fenced(labelled.clone()),
            None => Verdict::ByEndpoint(endpoint.clone(), SocketAddr::new(ip, port)),
        })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn an_address_that_a_name_has_left_leads_to_where_the_name_is_now() {
        let endpoint: Endpoint = "a.test:1".parse().unwrap();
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
        let now = Ok(Verdict::ByEndpoint(
            endpoint,
            "127.0.0.3:1".parse().unwrap(),
        ));
        for address in ["127.0.0.3:1", "[::ffff:127.0.0.3]:1", "127.0.0.2:1"] {
            assert_eq!(judge(address), now);
        }
        for address in ["127.0.0.4:1", "127.0.0.3:2", "0.0.0.0:1"] {
            assert_eq!(judge(address), Ok(Verdict::Denied));
        }
    }
}
