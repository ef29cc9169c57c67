//! Secrets, and `http` rules.

use toml_writer::{ToTomlKey, ToTomlValue};

use super::{Printed, Printer, escape, inline, names, path};
use crate::policy::http::{SECRET, parts};
use crate::{HttpRule, Secret, SecretSource};

fn header(value: &str) -> String {
    let part = |(text, secret): (&str, Option<&str>)| {
        escape(text)
            + &secret
                .map(|name| format!("{SECRET}{name}}}"))
                .unwrap_or_default()
    };
    String::from_iter(parts(value).map(part)).to_toml_value()
}

impl Printer {
    pub(super) fn secret(&mut self, secret: &Secret) -> Printed<()> {
        self.table(&format!("[secrets.{}]", secret.name.to_toml_key()));
        match &*secret.source {
            SecretSource::Env(name) => self.key("env", name.to_toml_value()),
            SecretSource::File(file) => self.key("file", path(file)?.to_toml_value()),
        }
        Ok(())
    }

    pub(super) fn http_rule(&mut self, domain: &str, rule: &HttpRule) -> Printed<()> {
        self.table(&format!("[[{domain}.http]]"));
        self.key("url", escape(&rule.url.to_string()).to_toml_value());
        self.optional("methods", rule.methods.as_deref().map(names));
        let headers = rule
            .headers
            .iter()
            .map(|(name, value)| (&name.value, header(value)));
        self.optional(
            "headers",
            (!rule.headers.is_empty()).then(|| inline(headers)),
        );
        let ca = rule.ca.as_ref().map(|file| path(file)).transpose()?;
        self.optional("ca", ca.map(|file| file.to_toml_value()));
        Ok(())
    }
}
