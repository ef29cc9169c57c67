//! A [`Policy`] as TOML text.

mod service;

use std::ffi::{OsStr, OsString};
use std::path::Path;

use toml_writer::{ToTomlKey, ToTomlValue};

use crate::parse::VERSION;
use crate::{
    Address, Auth, Diagnostic, Domain, Entry, Exec, Input, Labels, Levels, Name, Never, Node,
    Output, Policy, Recycle, Region, Restart, Selector, Spanned, Start, SyscallBase, Syscalls,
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
        out.declarations(self);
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
        Output::Domain(domain) => domain.to_toml_value(),
        Output::File(file) => inline([
            ("file", path(&file.path)?.to_toml_value()),
            ("append", file.append.to_string()),
        ]),
    })
}

fn syscalls(syscalls: &Syscalls) -> Option<String> {
    let base =
        (syscalls.base.value == SyscallBase::Compute).then(|| ("base", "compute".to_toml_value()));
    let lists = [("allow", &syscalls.allow), ("deny", &syscalls.deny)]
        .into_iter()
        .filter(|(_, it)| !it.is_empty());
    (*syscalls != Syscalls::default()).then(|| {
        inline(
            base.into_iter()
                .chain(lists.map(|(key, it)| (key, names(it)))),
        )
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

    fn domain(&mut self, domain: &Domain) -> Printed<()> {
        let heading = format!("domains.{}", domain.name.to_toml_key());
        self.table(&format!("[{heading}]"));
        self.key(
            "exec",
            match &domain.exec.value {
                Exec::Command(words) => try_list(words, word)?,
                Exec::HostBinary => "self".to_toml_value(),
            },
        );
        for (key, grants) in [("read", &domain.read), ("write", &domain.write)] {
            self.list(key, try_list(grants, service::grant)?);
        }
        for (key, addresses) in [
            ("connect", &domain.connect),
            ("listen", &domain.listen),
            ("accept", &domain.accept),
        ] {
            let address = |address: &Spanned<Address>| match &address.value {
                Address::Unix(socket) => Ok(format!("unix:{}", path(socket)?).to_toml_value()),
                other => Ok(other.to_toml()),
            };
            self.list(key, try_list(addresses, address)?);
        }
        let stdin = domain.stdin.map(|stdin| {
            if *stdin == Input::Terminal {
                "terminal"
            } else {
                "null"
            }
        });
        self.optional("stdin", stdin.map(|it| it.to_toml_value()));
        self.optional("stdout", domain.stdout.as_ref().map(output).transpose()?);
        self.optional("stderr", domain.stderr.as_ref().map(output).transpose()?);
        let env = domain
            .env
            .iter()
            .map(|(key, value)| Ok((utf8(key)?, word(value)?)));
        let env = env.collect::<Printed<Vec<_>>>()?;
        self.optional("env", (!env.is_empty()).then(|| inline(env)));
        self.list(
            "pass_env",
            try_list(&domain.pass_env, |key| Ok(utf8(key)?.to_toml_value()))?,
        );
        self.optional(
            "cwd",
            domain
                .cwd
                .as_ref()
                .map(|cwd| path(cwd))
                .transpose()?
                .map(|it| it.to_toml_value()),
        );
        self.optional("system", (!*domain.system).then(|| false.to_string()));
        self.optional("syscalls", syscalls(&domain.syscalls));
        self.service(domain)?;
        self.labels(&domain.labels);
        self.names("owns", &domain.owns);
        self.names("caps", &domain.caps);
        self.optional("sha256", domain.sha256.as_ref().map(name));
        let report = domain.report.as_ref().map(|it| path(it)).transpose()?;
        self.optional("report", report.map(|it| it.to_toml_value()));
        self.optional("issuer", domain.issuer.as_ref().map(name));
        self.optional("trusts", domain.trusts.as_deref().map(names));
        self.names("calls", &domain.calls);
        self.names("spawns", &domain.spawns);
        self.names("controls", &domain.controls);
        self.names("delegates", &domain.delegates);
        self.optional(
            "start",
            (*domain.start == Start::OnDemand).then(|| "on-demand".to_toml_value()),
        );
        self.names("params", &domain.params);
        self.optional(
            "instances",
            (*domain.instances != 1).then(|| domain.instances.to_string()),
        );
        let recycle = match *domain.recycle {
            Recycle::Never => None,
            Recycle::Call => Some("call"),
            Recycle::Session => Some("session"),
        };
        self.optional("recycle", recycle.map(|it| it.to_toml_value()));
        self.optional("checkpoint", domain.checkpoint.then(|| "true".to_owned()));
        self.optional(
            "restart",
            (*domain.restart == Restart::OnFailure).then(|| "on-failure".to_toml_value()),
        );
        domain
            .entries
            .iter()
            .try_for_each(|entry| self.entry(&heading, entry))
    }

    fn entry(&mut self, domain: &str, entry: &Entry) -> Printed<()> {
        self.table(&format!("[{domain}.entries.{}]", entry.name.to_toml_key()));
        self.optional("callers", entry.callers.as_deref().map(names));
        self.optional("level", entry.level.as_ref().map(name));
        match entry.auth.as_deref() {
            Some(Auth::Host) => self.key("auth", "host".to_toml_value()),
            Some(Auth::Pam(service)) => {
                self.key("auth", inline([("pam", service.to_toml_value())]))
            }
            Some(Auth::Program(words)) => {
                self.key("auth", inline([("exec", try_list(words, word)?)]))
            }
            None => {}
        }
        self.optional(
            "deadline",
            entry
                .deadline
                .map(|it| humantime::format_duration(*it).to_string().to_toml_value()),
        );
        self.optional("max_message", entry.max_message.map(|bytes| size(*bytes)));
        Ok(())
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
