//! `[secrets]`, and `[[domains.NAME.http]]`.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use crate::{Diagnostic, Endpoint, Name, Spanned};

/// How a header names a secret, up to the name.
pub(crate) const SECRET: &str = "${secret:";

/// A value that a gateway adds to requests, and that no domain gets.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Secret {
    /// Its name.
    pub name: Name,
    /// Where a run finds it.
    pub source: Spanned<SecretSource>,
}

/// Where a run finds a secret.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum SecretSource {
    /// In the launcher's variable of this name.
    Env(String),
    /// In this file, less the white space at its ends.
    File(PathBuf),
}

impl Secret {
    /// A secret that comes from `source`.
    pub fn new(name: &str, source: SecretSource) -> Self {
        Self {
            name: name.into(),
            source: source.into(),
        }
    }
}

/// Requests that a domain may make through its gateway.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct HttpRule {
    /// The server, and what their paths start with.
    pub url: Spanned<Url>,
    /// `None` allows every method.
    pub methods: Option<Vec<Name>>,
    /// The names and values of headers that replace the client's. `${secret:NAME}` in a value stands for a secret.
    pub headers: Vec<(Name, Spanned<String>)>,
    /// A PEM file with the only authorities that may vouch for the server. `None` is the system's.
    pub ca: Option<Spanned<PathBuf>>,
}

impl HttpRule {
    /// A rule that allows every request beneath `url`, and adds nothing.
    pub fn new(url: Url) -> Self {
        Self {
            url: url.into(),
            methods: None,
            headers: Vec::new(),
            ca: None,
        }
    }

    /// The names of the secrets that it sends.
    pub fn secrets(&self) -> impl Iterator<Item = Spanned<&str>> {
        self.headers.iter().flat_map(|(_, value)| {
            parts(value).filter_map(|(_, name)| Some(Spanned::at(name?, value.span)))
        })
    }
}

/// Each piece of a header's text, with the name of the secret that follows it.
pub(crate) fn parts(value: &str) -> impl Iterator<Item = (&str, Option<&str>)> {
    let mut rest = Some(value);
    std::iter::from_fn(move || {
        let text = rest.take()?;
        let Some((before, after)) = text.split_once(SECRET) else {
            return Some((text, None));
        };
        let (name, tail) = after.split_once('}').unwrap_or(("", ""));
        rest = Some(tail);
        Some((before, Some(name)))
    })
}

/// A scheme, a host, a port and the start of a path.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Url {
    pub(crate) tls: bool,
    pub(crate) endpoint: Endpoint,
    pub(crate) path: String,
}

impl Url {
    /// Its server.
    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }
}

impl FromStr for Url {
    type Err = Diagnostic;

    fn from_str(text: &str) -> Result<Self, Diagnostic> {
        let wrong = |help: &str| {
            // What comes before an `@` may be a password.
            let shown = text
                .rsplit('@')
                .next()
                .filter(|_| has_user(text))
                .unwrap_or(text);
            Diagnostic::error(format!("`{shown}` cannot be the URL of a rule")).help(help)
        };
        let (tls, rest) = match text.split_once("://") {
            Some(("https", rest)) => (true, rest),
            Some(("http", rest)) => (false, rest),
            _ => return Err(wrong("start it with `https://` or `http://`")),
        };
        let (server, path) = rest.find('/').map_or((rest, "/"), |at| rest.split_at(at));
        if has_user(text) || rest.contains(['?', '#']) {
            return Err(wrong(
                "it has no user, query or fragment; credentials go in `headers`",
            ));
        }
        let endpoint = Endpoint::of_server(server, tls)
            .map_err(|_| wrong("its host is one name or one address, with perhaps a port"))?;
        if path.contains('*') {
            return Err(wrong("a path has no wildcard, and covers all beneath it"));
        }
        let is_plain = path.bytes().all(|byte| byte.is_ascii_graphic()) && !path.contains("//");
        if !is_plain || crate::path_segments(path).is_none() {
            return Err(wrong(
                "its path is percent-encoded, and has no empty, `.` or `..` segment",
            ));
        }
        Ok(Self {
            tls,
            endpoint,
            path: path.into(),
        })
    }
}

fn has_user(url: &str) -> bool {
    url.split('/')
        .nth(2)
        .is_some_and(|server| server.contains('@'))
}

impl Endpoint {
    /// The one server that a URL or a `Host` header names.
    #[doc(hidden)]
    pub fn of_server(server: &str, tls: bool) -> Result<Self, Diagnostic> {
        let has_port = server.contains(':') && !server.ends_with(']');
        let usual = if tls { 443 } else { 80 };
        let endpoint: Self = if has_port {
            server.parse()
        } else {
            format!("{server}:{usual}").parse()
        }?;
        let core = &endpoint.core;
        let is_one = !core.is_pattern() && !core.is_wildcard() && core.port() != 0;
        is_one
            .then_some(endpoint)
            .ok_or_else(|| Diagnostic::error(format!("`{server}` is not one server")))
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lower().fmt(f)
    }
}

impl Url {
    /// A rule with nothing but this.
    pub(crate) fn lower(&self) -> difc_core::spec::HttpRule {
        difc_core::spec::HttpRule {
            tls: self.tls,
            endpoint: self.endpoint.core.clone(),
            path: self.path.clone(),
            methods: Vec::new(),
            headers: Vec::new(),
            ca: None,
        }
    }
}
