//! Which requests a domain may make.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use difc_core::net::{Address, Endpoint};
use difc_policy::path_segments;
use hyper::Method;
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::http::request::Parts;
use serde::Deserialize;

use crate::refusal::Refusal;
use crate::{Failure, VERSION};

/// Some servers take these in place of the request's own method, path or host.
const OVERRIDES: [&str; 14] = [
    "forwarded",
    "x-forwarded-method",
    "x-forwarded-uri",
    "x-http-host-override",
    "x-original-host",
    "x-original-method",
    "x-original-uri",
    "x-http-method",
    "x-http-method-override",
    "x-method-override",
    "x-original-url",
    "x-rewrite-url",
    "x-forwarded-host",
    "x-host",
];

/// What the monitor sends.
#[derive(Deserialize)]
#[allow(missing_debug_implementations, reason = "it holds secrets")]
pub struct Orders {
    version: String,
    pub(crate) rules: Vec<Order>,
    /// The domain's `connect` grants.
    connect: Vec<String>,
}

#[derive(Deserialize)]
pub(crate) struct Order {
    tls: bool,
    pub server: String,
    path: String,
    methods: Vec<String>,
    headers: Vec<(String, String)>,
    pub ca: Option<String>,
}

/// A domain's rules, by server.
#[derive(Debug)]
pub struct Rules {
    pub(crate) servers: Vec<Server>,
    connect: Vec<Address>,
}

/// A server that has rules.
#[derive(Debug)]
pub struct Server {
    pub(crate) endpoint: Endpoint,
    pub(crate) tls: bool,
    /// The longest path comes first.
    rules: Vec<Rule>,
}

#[derive(Debug)]
struct Rule {
    segments: Vec<String>,
    methods: Vec<Method>,
    headers: Vec<(HeaderName, HeaderValue)>,
}

impl Rules {
    /// # Errors
    /// If the orders are not what this version's monitor sends.
    pub fn new(orders: &Orders) -> Result<Self, Failure> {
        if orders.version != VERSION {
            return Err(format!("it is version {}, and not {}", VERSION, orders.version).into());
        }
        let mut servers = Vec::<Server>::new();
        for order in &orders.rules {
            let endpoint = order
                .server
                .parse::<difc_policy::Endpoint>()
                .map_err(|error| error.message)?
                .core;
            let header = |(name, value): &(String, String)| {
                let mut value = HeaderValue::from_bytes(value.as_bytes())?;
                value.set_sensitive(true);
                Ok::<_, Failure>((name.parse()?, value))
            };
            let rule = Rule {
                segments: path_segments(&order.path).ok_or("a rule's path is ambiguous")?,
                methods: order
                    .methods
                    .iter()
                    .map(|method| method.parse())
                    .collect::<Result<_, _>>()?,
                headers: order.headers.iter().map(header).collect::<Result<_, _>>()?,
            };
            match servers
                .iter_mut()
                .find(|server| server.endpoint == endpoint)
            {
                Some(server) => server.rules.push(rule),
                None => servers.push(Server {
                    endpoint,
                    tls: order.tls,
                    rules: vec![rule],
                }),
            }
        }
        for server in &mut servers {
            server
                .rules
                .sort_by_key(|rule| std::cmp::Reverse(rule.segments.len()));
        }
        let address = |text: &String| {
            text.parse::<difc_policy::Address>()
                .map(|it| it.lower(|path| path.into()))
        };
        let connect = orders.connect.iter().map(address).collect::<Result<_, _>>();
        Ok(Self {
            servers,
            connect: connect.map_err(|error| error.message)?,
        })
    }

    /// Those that a connection may be for. `localhost` and its address can both have rules.
    pub fn servers(&self, destination: &Endpoint) -> impl Iterator<Item = &Server> {
        let destination = Address::Endpoint(destination.clone());
        self.servers
            .iter()
            .filter(move |server| Address::Endpoint(server.endpoint.clone()).covers(&destination))
    }

    /// Whether one of the domain's `connect` grants covers it.
    pub(crate) fn grants(&self, endpoint: impl Into<Endpoint>) -> bool {
        let asked = Address::Endpoint(endpoint.into());
        self.connect.iter().any(|granted| granted.covers(&asked))
    }

    /// Whether a wildcard name may lead there.
    pub(crate) fn may_lead_to(&self, address: SocketAddr) -> bool {
        is_public(address.ip()) || self.grants(address)
    }
}

impl Server {
    fn is_named(&self, authority: &str) -> bool {
        difc_policy::Endpoint::of_server(authority, self.tls)
            .is_ok_and(|named| named.core == self.endpoint)
    }

    /// Whether a request says that it is for this server, and for no other.
    pub(crate) fn is_addressed_by(&self, request: &Parts) -> bool {
        let hosts = Vec::from_iter(request.headers.get_all(header::HOST));
        matches!(hosts[..], [host] if host.to_str().is_ok_and(|host| self.is_named(host)))
            && request
                .uri
                .authority()
                .is_none_or(|authority| self.is_named(authority.as_str()))
    }

    fn url(&self, path: &str) -> String {
        let (scheme, usual) = if self.tls {
            ("https", ":443")
        } else {
            ("http", ":80")
        };
        let server = self.endpoint.to_string();
        format!(
            "{scheme}://{}{path}",
            server.strip_suffix(usual).unwrap_or(&server)
        )
    }

    /// With no query, which may hold the client's own secrets.
    pub(crate) fn describe(&self, request: &Parts) -> String {
        format!("{} {}", request.method, self.url(request.uri.path()))
    }

    /// The headers of the rule that allows a request.
    ///
    /// # Errors
    /// If none does.
    pub fn judge(&self, request: &Parts) -> Result<&[(HeaderName, HeaderValue)], Refusal> {
        let (method, headers) = (&request.method, &request.headers);
        let refusal = |reason: &str| Refusal::new(self.describe(request), reason);
        if !self.is_addressed_by(request) {
            return Err(refusal("its `Host` is not the server that it connected to"));
        } else if ["CONNECT", "TRACE", "TRACK"].contains(&method.as_str())
            || method
                .as_str()
                .bytes()
                .any(|byte| byte.is_ascii_lowercase())
        {
            return Err(refusal("no rule allows this method"));
        } else if headers
            .get_all(header::UPGRADE)
            .iter()
            .any(|protocol| protocol != "h2c")
        {
            return Err(refusal(
                "an `http` rule allows no upgrade, such as to WebSocket; a `connect` grant does",
            ));
        } else if let Some(name) = headers.keys().find(|name| {
            name.as_str().starts_with(['x', 'f'])
                && OVERRIDES.contains(&&*name.as_str().replace('_', "-"))
        }) {
            return Err(refusal(&format!(
                "the header `{name}` would make it another request"
            )));
        }
        let segments =
            path_segments(request.uri.path()).ok_or_else(|| refusal("its path is ambiguous"))?;
        let allows = |rule: &&Rule| {
            segments.starts_with(&rule.segments)
                && (rule.methods.is_empty() || rule.methods.contains(method))
        };
        let rule = self.rules.iter().find(allows).ok_or_else(|| {
            let url = serde_json::Value::from(self.url(request.uri.path()).replace("${", "$${"));
            refusal("no rule allows it").mended_by(format!(
                "http = [{{ url = {url}, methods = [\"{method}\"] }}]"
            ))
        })?;
        Ok(&rule.headers)
    }
}

/// Whether an address is neither this machine's loopback nor in a private, link-local or reserved range.
fn is_public(ip: IpAddr) -> bool {
    match ip.to_canonical() {
        IpAddr::V4(ip) => {
            let is_reserved = matches!(
                ip.octets(),
                [0 | 224.., ..] | [100, 64..128, ..] | [192, 0, 0, _]
            );
            !(ip.is_loopback() || ip.is_private() || ip.is_link_local() || is_reserved)
        }
        IpAddr::V6(ip) => match ip.octets() {
            // NAT64 leads to the IPv4 address at its end.
            [0, 0x64, 0xff, 0x9b, 0, 0, .., a, b, c, d] => {
                is_public(Ipv4Addr::new(a, b, c, d).into())
            }
            [first, ..] => first & 0xe0 == 0x20,
        },
    }
}
