//! Addresses, and the `[net]` table.

use super::reader::{Fields, Reader, Value};
use super::vars::Stray;
use crate::{Address, Diagnostic, Endpoint, EndpointLabels, Labels, Spanned};

impl Reader {
    /// One item of `connect` or `listen`. No variable can turn a host into a Unix socket.
    pub(super) fn address(&mut self, value: &Value<'_>) -> Option<Spanned<Address>> {
        if value.get_ref().as_str().is_none() {
            let port = self.integer::<u16>(value, "a port from 1 to 65535")?;
            return Some(port.map(Address::Port));
        }
        let text = self.string(value)?;
        match text.strip_prefix("unix:") {
            Some(path) => {
                let path = self.expand_path(&Spanned::at(path.to_owned(), text.span))?;
                Some(path.map(Address::Unix))
            }
            None => self.expanded(&text, Address::tcp),
        }
    }

    pub(super) fn endpoint(&mut self, text: &Spanned<String>) -> Option<Spanned<Endpoint>> {
        self.expanded(text, str::parse)
    }

    pub(super) fn expanded<T>(
        &mut self,
        text: &Spanned<String>,
        parse: fn(&str) -> Result<T, Diagnostic>,
    ) -> Option<Spanned<T>> {
        match parse(&self.expand(text, Stray::Refuse)?.to_string_lossy()) {
            Ok(value) => Some(Spanned::at(value, text.span)),
            Err(error) => {
                self.found.push(error.at(text.span, ""));
                None
            }
        }
    }

    /// The labels of the network, and of the endpoints that have their own.
    pub(super) fn net(&mut self, fields: &mut Fields<'_, '_>) -> (Labels, Vec<EndpointLabels>) {
        let tables = fields.take_all(|key| key.contains([':', '.', '$']));
        let endpoints = tables.into_iter().filter_map(|(key, value)| {
            if key.starts_with("unix:") {
                let error = Diagnostic::error("a Unix socket has the labels of its path");
                let help = "label it under `[files]`";
                self.found.push(error.at(key.span, "").help(help));
                return None;
            }
            let labels = self.table(value, Self::labels);
            Some(EndpointLabels {
                endpoint: self.endpoint(&key)?,
                labels: labels?,
            })
        });
        let endpoints = endpoints.collect();
        (self.labels(fields), endpoints)
    }
}
