//! Where a domain may connect and listen.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::path::PathBuf;

pub const DNS_PORT: u16 = 53;

/// The one name that needs no resolver, and its addresses.
pub const LOCALHOST: &str = "localhost";
pub const LOOPBACK: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::LOCALHOST),
    IpAddr::V6(Ipv6Addr::LOCALHOST),
];

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Address {
    /// A TCP port on any host.
    Port(u16),
    Endpoint(Endpoint),
    /// The real path of a Unix socket.
    Unix(PathBuf),
}

impl Address {
    pub fn port(&self) -> Option<u16> {
        match self {
            Self::Port(port) => Some(*port),
            Self::Endpoint(endpoint) => Some(endpoint.port),
            Self::Unix(_) => None,
        }
    }

    /// Whether a grant on this includes `other`, as far as can be told without looking names up.
    pub fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Port(port), Self::Endpoint(other)) => other.ports() == (*port..=*port),
            (Self::Endpoint(own), Self::Endpoint(other)) => {
                let others = other.spellings();
                own.spellings()
                    .iter()
                    .any(|own| others.iter().any(|other| own.covers(other)))
            }
            _ => self == other,
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Port(port) => write!(f, "port {port}"),
            Self::Endpoint(endpoint) => endpoint.fmt(f),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

/// Some TCP ports on some hosts, and usually one of each. Two spellings of one name or one address compare equal.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Endpoint {
    host: Host,
    port: u16,
    last_port: u16,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Host {
    Name(String),
    Ip(IpAddr),
    /// Its first address, and how many leading bits the others share with that.
    Subnet(IpAddr, u8),
    /// Every name beneath this one.
    Beneath(String),
}

/// An address's bits, from the top.
fn bits(ip: IpAddr) -> u128 {
    match ip {
        IpAddr::V4(ip) => u128::from(ip.to_bits()) << 96,
        IpAddr::V6(ip) => ip.to_bits(),
    }
}

fn is_beneath(name: &str, top: &str) -> bool {
    name.strip_suffix(top)
        .is_some_and(|rest| rest.ends_with('.'))
}

impl Host {
    fn covers(&self, other: &Self) -> bool {
        let is_in = |first: IpAddr, length: u8, ip: IpAddr| {
            first.is_ipv4() == ip.is_ipv4()
                && (bits(first) ^ bits(ip)).leading_zeros() >= length.into()
        };
        match (self, other) {
            (Self::Subnet(first, length), Self::Ip(ip)) => is_in(*first, *length, *ip),
            (Self::Subnet(first, length), Self::Subnet(ip, longer)) => {
                length <= longer && is_in(*first, *length, *ip)
            }
            (Self::Beneath(top), Self::Name(name)) => is_beneath(name, top),
            (Self::Beneath(top), Self::Beneath(name)) => name == top || is_beneath(name, top),
            _ => self == other,
        }
    }
}

impl Endpoint {
    fn new(host: Host, port: u16) -> Self {
        Self {
            host,
            port,
            last_port: port,
        }
    }

    /// `name` is in lower case, with no final dot.
    pub fn named(name: String, port: u16) -> Self {
        Self::new(Host::Name(name), port)
    }

    /// `*.name`, which does not include `name` itself.
    pub fn beneath(name: String, port: u16) -> Self {
        Self::new(Host::Beneath(name), port)
    }

    /// `None` unless `first` is the first address of a range with such a prefix.
    pub fn subnet(first: IpAddr, length: u8, port: u16) -> Option<Self> {
        let whole = if first.is_ipv4() { 32 } else { 128 };
        let is_first = bits(first).checked_shl(length.into()).unwrap_or(0) == 0;
        let host = if length == whole {
            Host::Ip(first)
        } else {
            Host::Subnet(first, length)
        };
        (length <= whole && is_first && first == first.to_canonical())
            .then(|| Self::new(host, port))
    }

    /// The same hosts, with every port up to `last`.
    #[must_use]
    pub fn up_to(self, last: u16) -> Self {
        Self {
            last_port: last.max(self.port),
            ..self
        }
    }

    /// Whether its hosts are given as `*.name`.
    pub fn is_wildcard_name(&self) -> bool {
        matches!(self.host, Host::Beneath(_))
    }

    /// Whether it has more than one host or port.
    pub fn is_pattern(&self) -> bool {
        self.port != self.last_port || matches!(self.host, Host::Subnet(..) | Host::Beneath(_))
    }

    pub fn ports(&self) -> RangeInclusive<u16> {
        self.port..=self.last_port
    }

    pub fn shares_a_port(&self, other: &Self) -> bool {
        self.port <= other.last_port && other.port <= self.last_port
    }

    /// Whether `name` is among its hosts.
    pub fn has_name(&self, name: &str) -> bool {
        self.host.covers(&Host::Name(name.into()))
    }

    /// Whether `ip` is among its hosts.
    pub fn has_ip(&self, ip: IpAddr) -> bool {
        self.host.covers(&Host::Ip(ip))
    }

    /// Itself, or for `localhost` that name's addresses.
    fn spellings(&self) -> Vec<Self> {
        match self.name() {
            Some(LOCALHOST) => LOOPBACK
                .map(|ip| Self::new(Host::Ip(ip), self.port).up_to(self.last_port))
                .into(),
            _ => vec![self.clone()],
        }
    }

    /// The host's name, in lower case, if it is given by name.
    pub fn name(&self) -> Option<&str> {
        match &self.host {
            Host::Name(name) => Some(name),
            _ => None,
        }
    }

    /// The host's address, if it is given by address. IPv4 is never written as IPv6.
    pub fn ip(&self) -> Option<IpAddr> {
        match self.host {
            Host::Ip(ip) => Some(ip),
            _ => None,
        }
    }

    /// The port, or the first of a range.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Whether a grant on this includes `other`: it is the same, or a wildcard above it. `[::]`
    /// takes in IPv4, as a socket that is bound to it does.
    pub fn covers(&self, other: &Self) -> bool {
        let by_wildcard = match self.ip().filter(IpAddr::is_unspecified) {
            Some(wildcard) => wildcard.is_ipv6() || other.ip().is_some_and(|ip| ip.is_ipv4()),
            None => false,
        };
        self.port <= other.port
            && other.last_port <= self.last_port
            && (self.host.covers(&other.host) || by_wildcard)
    }

    pub fn is_wildcard(&self) -> bool {
        self.ip().is_some_and(|ip| ip.is_unspecified())
    }

    /// Whether it is `localhost:0` or the like, which in `listen` is any port that the kernel picks.
    pub fn is_any_free_port(&self) -> bool {
        self.port == 0 && self.is_loopback()
    }

    pub fn is_loopback(&self) -> bool {
        match &self.host {
            Host::Name(name) => name == LOCALHOST,
            Host::Ip(ip) | Host::Subnet(ip, 8..) => ip.is_loopback(),
            _ => false,
        }
    }

    /// The kernel takes 0.0.0.0 and :: for this machine too.
    fn has_loopback(&self) -> bool {
        let mut local = LOOPBACK
            .into_iter()
            .chain([Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()]);
        self.is_loopback() || local.any(|ip| self.has_ip(ip))
    }

    /// Whether one server may be behind both, as far as can be told without looking names up.
    pub fn may_be(&self, other: &Self) -> bool {
        self.shares_a_port(other)
            && (self.host.covers(&other.host)
                || other.host.covers(&self.host)
                || self.has_loopback() && other.has_loopback()
                || self.is_wildcard()
                || other.is_wildcard())
    }
}

impl From<SocketAddr> for Endpoint {
    fn from(address: SocketAddr) -> Self {
        Self::new(Host::Ip(address.ip().to_canonical()), address.port())
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            Host::Name(name) => f.write_str(name),
            Host::Beneath(name) => write!(f, "*.{name}"),
            Host::Ip(IpAddr::V4(ip)) => write!(f, "{ip}"),
            Host::Ip(ip) => write!(f, "[{ip}]"),
            Host::Subnet(IpAddr::V4(ip), length) => write!(f, "{ip}/{length}"),
            Host::Subnet(ip, length) => write!(f, "[{ip}]/{length}"),
        }?;
        write!(f, ":{}", self.port)?;
        if self.last_port != self.port {
            write!(f, "-{}", self.last_port)?;
        }
        Ok(())
    }
}

/// `text` in lower case and without a final dot, if it is a name that resolvers take for one.
pub fn host_name(text: &str) -> Option<String> {
    let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
    let is_label = |label: &str| {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
        (1..=63).contains(&label.len()) && label.chars().all(is_plain)
    };
    // Resolvers take `127.1` and `0x7f000001` for addresses.
    let last = name.rsplit('.').next()?;
    let is_number = last.starts_with("0x") || last.bytes().all(|byte| byte.is_ascii_digit());
    (name.len() <= 253 && name.split('.').all(is_label) && !is_number).then_some(name)
}
