//! The table of one domain, and those of its entries.

use toml_writer::{ToTomlKey, ToTomlValue};

use super::{
    Printed, Printer, inline, name, names, output, path, service, size, try_list, utf8, word,
};
use crate::{
    Address, Auth, Domain, Entry, Exec, Input, Private, Recycle, Restart, Spanned, Start,
    SyscallBase, Syscalls,
};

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

impl Printer {
    pub(super) fn domain(&mut self, domain: &Domain) -> Printed<()> {
        let heading = format!("domains.{}", domain.name.to_toml_key());
        self.table(&format!("[{heading}]"));
        self.key(
            "exec",
            match &domain.exec.value {
                Exec::Command(words) => try_list(words, word)?,
                Exec::HostBinary => "self".to_toml_value(),
            },
        );
        self.names("use", &domain.uses);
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
        let private = match *domain.private {
            Private::Never => None,
            Private::Always => Some("true"),
            Private::IfAvailable => Some("\"if-available\""),
        };
        self.optional("private", private.map(String::from));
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
        let restart = match *domain.restart {
            Restart::Never => None,
            Restart::OnFailure => Some("on-failure"),
            Restart::Always => Some("always"),
        };
        self.optional("restart", restart.map(|it| it.to_toml_value()));
        domain
            .http
            .iter()
            .try_for_each(|rule| self.http_rule(&heading, rule))?;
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
}
