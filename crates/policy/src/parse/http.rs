//! Secrets, and `http` rules.

use super::reader::{Reader, Value, span};
use super::vars::Stray;
use crate::policy::http::{SECRET, parts};
use crate::{Diagnostic, HttpRule, Name, Secret, SecretSource, Spanned};

impl Reader {
    pub(super) fn secret(&mut self, name: Name, value: &Value<'_>) -> Option<Secret> {
        let source = self.table(value, |reader, fields| {
            match (fields.take("env"), fields.take("file")) {
                (Some(variable), None) => Some(reader.string(variable)?.map(SecretSource::Env)),
                (None, Some(file)) => Some(reader.path(file)?.map(SecretSource::File)),
                _ => {
                    let error =
                        Diagnostic::error("a secret has either `env` or `file`").at(name.span, "");
                    reader
                        .found
                        .push(error.help("its value never stands in the policy"));
                    None
                }
            }
        })??;
        Some(Secret { name, source })
    }

    pub(super) fn http_rules(&mut self, value: Option<&Value<'_>>) -> Vec<HttpRule> {
        if let Some(value) = value.filter(|value| value.get_ref().is_table()) {
            let error = Diagnostic::error("`http` is a list of tables").at(span(value), "");
            self.found
                .push(error.help("write `[[domains.NAME.http]]`, with two pairs of brackets"));
            return Vec::new();
        }
        self.list(value, Self::http_rule)
    }

    fn http_rule(&mut self, value: &Value<'_>) -> Option<HttpRule> {
        self.table(value, |reader, fields| {
            let url = fields.take("url");
            let methods = fields
                .take("methods")
                .map(|value| reader.names(Some(value)));
            let headers = reader.named(fields.take("headers"), |reader, name, value| {
                Some((name, reader.header(value)?))
            });
            let ca = fields.take("ca").and_then(|value| reader.path(value));
            if url.is_none() {
                reader
                    .found
                    .push(Diagnostic::error("this rule has no `url`").at(span(value), ""));
            }
            let url = reader.string(url?)?;
            Some(HttpRule {
                url: reader.expanded(&url, str::parse)?,
                methods,
                headers,
                ca,
            })
        })?
    }

    /// No variable can choose which secret is sent.
    fn header(&mut self, value: &Value<'_>) -> Option<Spanned<String>> {
        let (text, mut expanded) = (self.string(value)?, String::new());
        for (plain, secret) in parts(&text) {
            expanded += &self
                .expand(&Spanned::at(plain.into(), text.span), Stray::Refuse)?
                .to_string_lossy();
            expanded.extend(secret.map(|name| format!("{SECRET}{name}}}")));
        }
        if parts(&expanded).count() != parts(&text).count() {
            let error = Diagnostic::error("a variable cannot name a secret");
            self.found.push(error.at(text.span, ""));
            return None;
        }
        Some(Spanned::at(expanded, text.span))
    }
}
