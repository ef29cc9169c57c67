//! A [`Policy`] as TOML text.

mod domain;
mod http;
mod service;

use std::ffi::{OsStr, OsString};
use std::path::Path;

use toml_writer::{ToTomlKey, ToTomlValue};

use crate::parse::VERSION;
use crate::{
    Diagnostic, Labels, Levels, Name, Never, Node, Output, Policy, Region, Selector, Spanned,
};

impl Policy {
    /// The policy as text. If it is valid, [`Policy::parse`] gives it back. Defaults are left out,
    /// and comments and variables are not part of a `Policy`.
    ///
    /// # Errors
    /// If a path, an argument or an environment variable is not UTF-8, which TOML cannot hold.
    pub fn to_toml(&self) -> Result<String, Diagnostic> {
        let mut out = Printer {
            text: format!("version = {VERSION}\n"),
            heading: None,
        };
        out.optional("main", self.main.as_ref().map(name));
        out.optional(
            "max_instances",
            self.max_instances.map(|most| most.to_string()),
        );
        out.optional("pipefail", self.pipefail.then(|| true.to_string()));
        out.declarations(self);
        self.secrets
            .iter()
            .try_for_each(|secret| out.secret(secret))?;
        for file in &self.files {
            out.table(&format!("[files.{}]", path(&file.path)?.to_toml_key()));
            out.labels(&file.labels);
        }
        for (heading, labels) in [("[net]", &self.net), ("[terminal]", &self.terminal)] {
            out.heading = Some(heading);
            out.labels(labels);
        }
        for entry in &self.endpoints {
            out.table(&format!(
                "[net.{}]",
                entry.endpoint.to_string().to_toml_key()
            ));
            out.labels(&entry.labels);
        }
        if let Some(host) = &self.host {
            out.table("[host]");
            out.names("calls", &host.calls);
            out.names("spawns", &host.spawns);
        }
        self.domains
            .iter()
            .try_for_each(|domain| out.domain(domain))?;
        self.regions
            .iter()
            .try_for_each(|region| out.region(region))?;
        self.never.iter().try_for_each(|never| out.never(never))?;
        Ok(self.unescape_parameters(out.text))
    }

    /// Undoes [`escape`] for parameters, which no literal text can look like.
    pub(crate) fn unescape_parameters(&self, text: String) -> String {
        self.parameters().into_iter().fold(text, |text, name| {
            text.replace(&format!("$${{{name}}}"), &format!("${{{name}}}"))
        })
    }
}

type Printed<T = String> = Result<T, Diagnostic>;

/// `text` such that expanding its variables gives it back.
pub(crate) fn escape(text: &str) -> String {
    text.replace("${", "$${")
}

fn utf8(text: &OsStr) -> Printed<&str> {
    text.to_str().ok_or_else(|| {
        Diagnostic::error(format!(
            "`{}` is not UTF-8, so TOML cannot hold it",
            text.display()
        ))
    })
}

fn path(path: &Path) -> Printed {
    let text = escape(utf8(path.as_os_str())?);
    Ok(if path.starts_with("~") {
        format!("./{text}")
    } else {
        text
    })
}

fn word(word: &Spanned<OsString>) -> Printed {
    Ok(escape(utf8(word)?).to_toml_value())
}

fn name(name: &Name) -> String {
    name.to_toml_value()
}

fn list(items: impl IntoIterator<Item = String>) -> String {
    format!("[{}]", Vec::from_iter(items).join(", "))
}

fn names(names: &[Name]) -> String {
    list(names.iter().map(name))
}

fn try_list<T>(items: &[T], item: impl Fn(&T) -> Printed) -> Printed {
    items
        .iter()
        .map(item)
        .collect::<Printed<Vec<String>>>()
        .map(list)
}

fn inline(pairs: impl IntoIterator<Item = (impl AsRef<str>, String)>) -> String {
    let pairs = pairs
        .into_iter()
        .map(|(key, value)| format!("{} = {value}", key.as_ref().to_toml_key()));
    format!("{{ {} }}", Vec::from_iter(pairs).join(", "))
}

fn size(bytes: u64) -> String {
    let units = [("GiB", 30), ("MiB", 20), ("KiB", 10)];
    match units
        .into_iter()
        .find(|&(_, bits)| bytes.trailing_zeros() >= bits)
    {
        Some((unit, bits)) => format!("\"{}{unit}\"", bytes >> bits),
        None => bytes.to_string(),
    }
}

fn output(output: &Spanned<Output>) -> Printed {
    Ok(match &output.value {
        Output::Terminal => "terminal".to_toml_value(),
        Output::Null => "null".to_toml_value(),
        Output::Host => "host".to_toml_value(),
        Output::Domain(domain) => domain.to_toml_value(),
        Output::File(file) => inline([
            ("file", path(&file.path)?.to_toml_value()),
            ("append", file.append.to_string()),
        ]),
    })
}

fn selector(selector: &Selector) -> Printed {
    Ok(match selector.path() {
        Some(file) => format!("file:{}", path(file)?).to_toml_value(),
        None => selector.to_string().to_toml_value(),
    })
}

struct Printer {
    text: String,
    /// The heading of a table that is written only if it gets a key.
    heading: Option<&'static str>,
}

impl Printer {
    fn table(&mut self, heading: &str) {
        self.heading = None;
        self.text.extend(["\n", heading, "\n"]);
    }

    fn key(&mut self, key: &str, value: String) {
        if let Some(heading) = self.heading {
            self.table(heading);
        }
        self.text.extend([&key.to_toml_key(), " = ", &value, "\n"]);
    }

    fn optional(&mut self, key: &str, value: Option<String>) {
        value.into_iter().for_each(|value| self.key(key, value));
    }

    /// A list, unless it is empty.
    fn list(&mut self, key: &str, list: String) {
        self.optional(key, Some(list).filter(|list| list != "[]"));
    }

    fn names(&mut self, key: &str, items: &[Name]) {
        self.list(key, names(items));
    }

    fn declarations(&mut self, policy: &Policy) {
        self.heading = Some("[levels]");
        match &policy.levels {
            Some(Levels::Order(chain)) => self.key("order", names(chain)),
            Some(Levels::Above(pairs)) => {
                self.key(
                    "above",
                    inline(pairs.iter().map(|(high, lows)| (&high.value, names(lows)))),
                );
            }
            None => {}
        }
        self.heading = Some("[categories]");
        self.names("secrecy", &policy.categories.secrecy);
        self.names("integrity", &policy.categories.integrity);
        self.heading = Some("[tags]");
        self.names("names", &policy.tags.names);
        self.names("families", &policy.tags.families);
        self.names("global", &policy.tags.global);
        self.heading = Some("[issuers]");
        policy
            .issuers
            .iter()
            .for_each(|issuer| self.key(&issuer.name, escape(&issuer.key).to_toml_value()));
    }

    fn labels(&mut self, labels: &Labels) {
        self.optional("level", labels.level.as_ref().map(name));
        self.names("label", &labels.label);
        self.names("secrecy", &labels.secrecy);
        self.names("integrity", &labels.integrity);
    }

    fn region(&mut self, region: &Region) -> Printed<()> {
        self.table(&format!("[regions.{}]", region.name.to_toml_key()));
        self.optional("size", region.size.map(|bytes| size(*bytes)));
        self.labels(&region.labels);
        self.optional("domains", region.domains.as_deref().map(names));
        self.optional(
            "file",
            region
                .file
                .as_ref()
                .map(|file| path(file))
                .transpose()?
                .map(|it| it.to_toml_value()),
        );
        self.optional(
            "per_instance",
            region.per_instance.then(|| true.to_string()),
        );
        Ok(())
    }

    fn never(&mut self, never: &Never) -> Printed<()> {
        self.table("[[never]]");
        self.list("from", try_list(&never.from, |end| selector(end))?);
        self.list("to", try_list(&never.to, |end| selector(end))?);
        self.optional("between", never.between.as_ref().map(name));
        self.list(
            "except_through",
            try_list(&never.except_through, |gate| {
                selector(&Node::clone(gate).into())
            })?,
        );
        Ok(())
    }
}
