//! Where a domain may connect and listen.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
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
            (Self::Port(port), _) => other.port() == Some(*port),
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

/// A TCP port on one host. Two spellings of one name or one address compare equal.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Endpoint {
    host: Host,
    port: u16,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Host {
    Name(String),
    Ip(IpAddr),
}

impl Endpoint {
    /// `name` is in lower case, with no final dot.
    pub fn named(name: String, port: u16) -> Self {
        Self {
            host: Host::Name(name),
            port,
        }
    }

    /// Itself, or for `localhost` that name's addresses.
    fn spellings(&self) -> Vec<Self> {
        match self.name() {
            Some(LOCALHOST) => LOOPBACK
                .map(|ip| SocketAddr::new(ip, self.port).into())
                .into(),
            _ => vec![self.clone()],
        }
    }

    /// The host's name, in lower case, if it is given by name.
    pub fn name(&self) -> Option<&str> {
        match &self.host {
            Host::Name(name) => Some(name),
            Host::Ip(_) => None,
        }
    }

    /// The host's address, if it is given by address. IPv4 is never written as IPv6.
    pub fn ip(&self) -> Option<IpAddr> {
        match self.host {
            Host::Name(_) => None,
            Host::Ip(ip) => Some(ip),
        }
    }

    /// The port.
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
        self.port == other.port && (self.host == other.host || by_wildcard)
    }

    pub fn is_wildcard(&self) -> bool {
        self.ip().is_some_and(|ip| ip.is_unspecified())
    }

    /// Whether it is `localhost:0` or the like, which in `listen` is any port that the kernel picks.
    pub fn is_any_free_port(&self) -> bool {
        self.port == 0 && self.is_loopback()
    }

    pub fn is_loopback(&self) -> bool {
        self.name() == Some(LOCALHOST) || self.ip().is_some_and(|ip| ip.is_loopback())
    }

    /// Whether one server may be behind both, as far as can be told without looking names up.
    pub fn may_be(&self, other: &Self) -> bool {
        self.port == other.port
            && (self.host == other.host
                || self.is_loopback() && other.is_loopback()
                || self.is_wildcard()
                || other.is_wildcard())
    }
}

impl From<SocketAddr> for Endpoint {
    fn from(address: SocketAddr) -> Self {
        Self {
            host: Host::Ip(address.ip().to_canonical()),
            port: address.port(),
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            Host::Name(name) => write!(f, "{name}:{}", self.port),
            Host::Ip(ip) => SocketAddr::new(*ip, self.port).fmt(f),
        }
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
