//! Where a domain may connect and listen.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use difc_core::net;
use toml_writer::ToTomlValue;

use super::Labels;
use crate::{Diagnostic, Spanned};

/// One item of `connect` or `listen`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Address {
    /// A TCP port on any host.
    Port(u16),
    /// `"HOST:PORT"`.
    Endpoint(Endpoint),
    /// `"unix:PATH"`.
    Unix(PathBuf),
}

impl Address {
    /// The item as a policy would have it.
    #[doc(hidden)]
    pub fn to_toml(&self) -> String {
        match self {
            Self::Port(port) => port.to_string(),
            _ => crate::print::escape(&self.to_string()).to_toml_value(),
        }
    }

    /// The same address, if it is that of a Unix socket with the path that `real` gives.
    #[doc(hidden)]
    pub fn lower(&self, real: impl FnOnce(&Path) -> PathBuf) -> net::Address {
        match self {
            Self::Port(port) => net::Address::Port(*port),
            Self::Endpoint(endpoint) => net::Address::Endpoint(endpoint.core.clone()),
            Self::Unix(path) => net::Address::Unix(real(path)),
        }
    }

    #[doc(hidden)]
    pub fn from_core(address: net::Address) -> Self {
        match address {
            net::Address::Port(port) => Self::Port(port),
            net::Address::Endpoint(core) => Self::Endpoint(Endpoint { core }),
            net::Address::Unix(path) => Self::Unix(path),
        }
    }

    /// A port, or a host with one.
    pub(crate) fn tcp(text: &str) -> Result<Self, Diagnostic> {
        if !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit()) {
            port(text).map(Self::Port)
        } else {
            text.parse().map(Self::Endpoint)
        }
    }
}

impl FromStr for Address {
    type Err = Diagnostic;

    fn from_str(text: &str) -> Result<Self, Diagnostic> {
        match text.strip_prefix("unix:") {
            Some(path) => Ok(Self::Unix(path.into())),
            None => Self::tcp(text),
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

/// A TCP port on one host, or a range of ports, a range of addresses or a wildcard name. Two spellings of one name or one address compare equal.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Endpoint {
    #[doc(hidden)]
    pub core: net::Endpoint,
}

impl Endpoint {
    /// The host's name, in lower case, if it is given by name.
    pub fn name(&self) -> Option<&str> {
        self.core.name()
    }

    /// The host's address, if it is given by address. IPv4 is never written as IPv6.
    pub fn ip(&self) -> Option<IpAddr> {
        self.core.ip()
    }

    /// The port, or the first of a range.
    pub fn port(&self) -> u16 {
        self.core.port()
    }

    /// Whether a grant on this includes `other`: it is the same, or a wildcard above it. `[::]`
    /// takes in IPv4, as a socket that is bound to it does.
    pub fn covers(&self, other: &Self) -> bool {
        self.core.covers(&other.core)
    }
}

impl From<SocketAddr> for Endpoint {
    fn from(address: SocketAddr) -> Self {
        Self {
            core: address.into(),
        }
    }
}

impl FromStr for Endpoint {
    type Err = Diagnostic;

    fn from_str(text: &str) -> Result<Self, Diagnostic> {
        let wrong =
            |help: &str| Diagnostic::error(format!("`{text}` is not an address")).help(help);
        let is_mask = |rest: &str| {
            rest.split_once(':')
                .is_some_and(|(length, _)| length.parse::<u8>().is_ok())
        };
        if text.split_once('/').is_some_and(|(_, rest)| !is_mask(rest)) {
            return Err(wrong(
                "write \"HOST:PORT\", with no scheme or path; a Unix socket is \"unix:PATH\"",
            ));
        }
        let Some((host, number)) = text.rsplit_once(':').filter(|_| !text.ends_with(']')) else {
            return Err(wrong(&format!("add a port, as in \"{text}:443\"")));
        };
        let is_loopback = ["localhost", "127.0.0.1", "[::1]"].contains(&host);
        let (first, last) = match number
            .split_once('-')
            .filter(|(first, _)| !first.is_empty())
        {
            Some((first, last)) => (port(first)?, port(last)?),
            None if is_loopback && number == "0" => (0, 0),
            None => (port(number)?, 0),
        };
        if last != 0 && last < first {
            return Err(wrong("a range of ports starts with the lowest"));
        }
        let (host, length) = host
            .split_once('/')
            .map_or((host, None), |(host, length)| (host, Some(length)));
        let bracketed = host.strip_prefix('[').and_then(|it| it.strip_suffix(']'));
        let ip = match bracketed {
            Some(inside) => inside.parse::<Ipv6Addr>().ok().map(IpAddr::from),
            None => host.parse::<Ipv4Addr>().ok().map(IpAddr::from),
        };
        let name = |text: &str| {
            let help = "a host is an IP address, or a name of ASCII letters, digits, `-`, `_` and \
                        dots; other names have an `xn--` form";
            net::host_name(text).ok_or_else(|| wrong(help))
        };
        let core = if let Some(length) = length {
            let subnet = ip
                .zip(length.parse().ok())
                .and_then(|(ip, length)| net::Endpoint::subnet(ip, length, first));
            subnet.ok_or_else(|| wrong("a range starts at its first address: \"192.0.2.0/24:443\" or \"[2001:db8::]/32:443\""))?
        } else if let Some(ip) = ip {
            SocketAddr::new(ip, first).into()
        } else if host.contains([':', '[']) {
            return Err(wrong("IPv6 goes in brackets, with no zone: \"[::1]:443\""));
        } else if let Some(top) = host.strip_prefix("*.").filter(|top| !top.contains('*')) {
            net::Endpoint::beneath(name(top)?, first)
        } else if host.is_empty() || host.contains('*') {
            return Err(wrong(
                "a wildcard is a first label, as in \"*.example.org:443\"; give a bare port for every host",
            ));
        } else {
            net::Endpoint::named(name(host)?, first)
        };
        Ok(Self {
            core: core.up_to(last),
        })
    }
}

fn port(text: &str) -> Result<u16, Diagnostic> {
    let port = text.parse().ok().filter(|&port| port != 0);
    port.ok_or_else(|| Diagnostic::error(format!("`{text}` is not a port from 1 to 65535")))
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.core.fmt(f)
    }
}

/// `[net."HOST:PORT"]`: labels that an endpoint has in place of those of `[net]`.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct EndpointLabels {
    /// The endpoint.
    pub endpoint: Spanned<Endpoint>,
    /// What it carries.
    pub labels: Labels,
}

impl EndpointLabels {
    /// An entry for `endpoint` with no labels yet.
    pub fn new(endpoint: Endpoint) -> Self {
        Self {
            endpoint: Spanned::new(endpoint),
            labels: Labels::default(),
        }
    }
}
