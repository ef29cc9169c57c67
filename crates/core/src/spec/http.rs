//! The requests that a domain may make through its gateway, and the secrets that the gateway adds to them.

use std::fmt;
use std::path::PathBuf;

use super::{Domain, Grant, Resource, Spec};
use crate::net::{Address, Endpoint};
use crate::origin::Name;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HttpRule {
    pub tls: bool,
    pub endpoint: Endpoint,
    /// A prefix, by whole segments, as it is written in a request.
    pub path: String,
    /// With none, all.
    pub methods: Vec<String>,
    pub headers: Vec<(String, Vec<HeaderPart>)>,
    /// The real path of the only authorities that may vouch for the server.
    pub ca: Option<PathBuf>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum HeaderPart {
    Text(String),
    /// A position in [`Spec::secrets`].
    Secret(usize),
}

/// A value that no domain gets.
#[derive(Debug, Clone)]
pub struct Secret {
    pub name: Name,
    pub source: SecretSource,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SecretSource {
    /// The launcher's variable of this name.
    Variable(String),
    /// A real path.
    File(PathBuf),
}

impl HttpRule {
    pub fn secrets(&self) -> impl Iterator<Item = usize> {
        let parts = self.headers.iter().flat_map(|(_, parts)| parts);
        parts.filter_map(|part| match part {
            HeaderPart::Secret(secret) => Some(*secret),
            HeaderPart::Text(_) => None,
        })
    }

    pub fn address(&self) -> Address {
        Address::Endpoint(self.endpoint.clone())
    }
}

/// Its URL.
impl fmt::Display for HttpRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (scheme, usual) = if self.tls {
            ("https", ":443")
        } else {
            ("http", ":80")
        };
        let server = self.endpoint.to_string();
        write!(
            f,
            "{scheme}://{}{}",
            server.strip_suffix(usual).unwrap_or(&server),
            self.path
        )
    }
}

impl Secret {
    pub fn file(&self) -> Option<&PathBuf> {
        match &self.source {
            SecretSource::File(path) => Some(path),
            SecretSource::Variable(_) => None,
        }
    }
}

impl Domain {
    pub fn http_rules(&self) -> impl Iterator<Item = (&Grant, &HttpRule)> {
        self.grants
            .iter()
            .filter_map(|grant| match &grant.resource {
                Resource::Http(rule) => Some((grant, rule)),
                _ => None,
            })
    }

    /// Its `connect` grants on `*.name`.
    pub fn wildcard_names(&self) -> impl Iterator<Item = &Endpoint> {
        self.addresses().filter_map(|(address, _)| match address {
            Address::Endpoint(endpoint) if endpoint.is_wildcard_name() => Some(endpoint),
            _ => None,
        })
    }

    pub fn has_gateway(&self) -> bool {
        self.http_rules().next().is_some() || self.wildcard_names().next().is_some()
    }
}

impl Spec {
    /// Each secret with each site that it is sent to, and the rule that sends it.
    pub fn deliveries(&self) -> Vec<(usize, usize, &Grant)> {
        let mut all = Vec::new();
        for (grant, rule) in self.domains.iter().flat_map(Domain::http_rules) {
            for (site, known) in self.parties.sites.iter().enumerate() {
                if known.endpoint == rule.endpoint
                    || known.own.is_some() && known.endpoint.may_be(&rule.endpoint)
                {
                    all.extend(rule.secrets().map(|secret| (secret, site, grant)));
                }
            }
        }
        all
    }
}
