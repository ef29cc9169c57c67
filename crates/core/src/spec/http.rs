//! The requests that a domain may make through its gateway, and the secrets that the gateway adds to them.

use std::fmt;
use std::path::PathBuf;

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
    /// A position in [`Spec::secrets`](super::Spec::secrets).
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
