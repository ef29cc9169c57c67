//! The keys of `[domains.NAME]`.

use toml::de::DeValue;

use super::reader::{Fields, Reader, Value, span};
use crate::{
    Auth, Diagnostic, Domain, Entry, Exec, Input, Name, Output, OutputFile, Private, Ready,
    Recycle, Restart, Spanned, Start, SyscallBase, Syscalls,
};

const INPUTS: [(&str, Input); 2] = [("terminal", Input::Terminal), ("null", Input::Null)];
const BASES: [(&str, SyscallBase); 2] = [
    ("default", SyscallBase::Default),
    ("compute", SyscallBase::Compute),
];
const RECYCLES: [(&str, Recycle); 3] = [
    ("never", Recycle::Never),
    ("call", Recycle::Call),
    ("session", Recycle::Session),
];
const STARTS: [(&str, Start); 2] = [("launch", Start::Launch), ("on-demand", Start::OnDemand)];
const RESTARTS: [(&str, Restart); 3] = [
    ("never", Restart::Never),
    ("on-failure", Restart::OnFailure),
    ("always", Restart::Always),
];

impl Reader {
    pub(super) fn domain(&mut self, name: Name, value: &Value<'_>) -> Option<Domain> {
        self.table(value, |reader, fields| reader.domain_fields(name, fields))
    }

    fn domain_fields(&mut self, name: Name, fields: &mut Fields<'_, '_>) -> Domain {
        let default = Domain::new("", Exec::Command(Vec::new()));
        Domain {
            exec: self
                .exec(&name, fields.take("exec"))
                .unwrap_or(default.exec),
            name,
            read: self.list(fields.take("read"), Self::path_grant),
            write: self.list(fields.take("write"), Self::path_grant),
            connect: self.list(fields.take("connect"), Self::address),
            http: self.http_rules(fields.take("http")),
            uses: self.names(fields.take("use")),
            listen: self.list(fields.take("listen"), Self::address),
            accept: self.list(fields.take("accept"), Self::address),
            stdin: fields
                .take("stdin")
                .and_then(|value| self.choice(value, &INPUTS)),
            stdout: fields.take("stdout").and_then(|value| self.output(value)),
            stderr: fields.take("stderr").and_then(|value| self.output(value)),
            fds: self.named(fields.take("fds"), Self::descriptor),
            env: self.named(fields.take("env"), |reader, name, value| {
                Some((name.map(Into::into), reader.word(value)?))
            }),
            pass_env: self.list(fields.take("pass_env"), |reader, value| {
                Some(reader.string(value)?.map(Into::into))
            }),
            cwd: fields.take("cwd").and_then(|value| self.path(value)),
            system: fields
                .take("system")
                .and_then(|value| self.boolean(value))
                .unwrap_or(default.system),
            private: fields
                .take("private")
                .and_then(|value| self.private(value))
                .unwrap_or(default.private),
            syscalls: fields
                .take("syscalls")
                .and_then(|value| self.syscalls(value))
                .unwrap_or_default(),
            limits: fields
                .take("limits")
                .and_then(|value| self.limits(value))
                .unwrap_or_default(),
            after: self.names(fields.take("after")),
            ready: fields
                .take("ready")
                .and_then(|value| self.choice(value, &Ready::WORDS))
                .unwrap_or_default(),
            signals: fields
                .take("signals")
                .map(|value| self.list(Some(value), Self::signal)),
            stop: fields.take("stop").and_then(|value| self.stop(value)),
            labels: self.labels(fields),
            owns: self.names(fields.take("owns")),
            caps: self.names(fields.take("caps")),
            sha256: fields
                .take("sha256")
                .and_then(|value| self.fingerprint(value)),
            report: fields.take("report").and_then(|value| self.path(value)),
            issuer: fields.take("issuer").and_then(|value| self.string(value)),
            trusts: fields.take("trusts").map(|value| self.names(Some(value))),
            entries: self.named(fields.take("entries"), Self::entry),
            calls: self.names(fields.take("calls")),
            spawns: self.names(fields.take("spawns")),
            controls: self.names(fields.take("controls")),
            delegates: self.names(fields.take("delegates")),
            start: fields
                .take("start")
                .and_then(|value| self.choice(value, &STARTS))
                .unwrap_or(default.start),
            params: self.names(fields.take("params")),
            instances: fields
                .take("instances")
                .and_then(|value| self.integer(value, "a number of instances"))
                .unwrap_or(default.instances),
            pool: fields.take("pool").and_then(|value| self.pool(value)),
            recycle: fields
                .take("recycle")
                .and_then(|value| self.choice(value, &RECYCLES))
                .unwrap_or(default.recycle),
            checkpoint: fields
                .take("checkpoint")
                .and_then(|value| self.boolean(value))
                .unwrap_or(default.checkpoint),
            restart: fields
                .take("restart")
                .and_then(|value| self.choice(value, &RESTARTS))
                .unwrap_or(default.restart),
            restart_delay: fields
                .take("restart_delay")
                .and_then(|value| self.duration(value)),
            max_restarts: fields
                .take("max_restarts")
                .and_then(|value| self.integer(value, "a number of restarts")),
            ready_timeout: fields
                .take("ready_timeout")
                .and_then(|value| self.duration(value)),
            essential: fields
                .take("essential")
                .and_then(|value| self.boolean(value))
                .unwrap_or_default(),
        }
    }

    fn exec(&mut self, domain: &Name, value: Option<&Value<'_>>) -> Option<Spanned<Exec>> {
        let Some(value) = value else {
            let error = Diagnostic::error(format!("`{}` has no `exec`", domain.value))
                .at(domain.span, "")
                .help("say what it runs: `exec = [\"program\", \"argument\"]`");
            self.found.push(error);
            return None;
        };
        let exec = match value.get_ref().as_str() {
            Some("self") => Exec::HostBinary,
            Some(line) => {
                let words: Vec<&str> = line.split_whitespace().collect();
                let error =
                    Diagnostic::error("`exec` is a list of words, because no shell splits it")
                        .at(span(value), "")
                        .help(format!("write `exec = {words:?}`"));
                self.found.push(error);
                return None;
            }
            None => Exec::Command(self.list(Some(value), Self::word)),
        };
        Some(Spanned::at(exec, span(value)))
    }

    pub(super) fn output(&mut self, value: &Value<'_>) -> Option<Spanned<Output>> {
        let output = match value.get_ref() {
            DeValue::String(word) if word == "terminal" => Output::Terminal,
            DeValue::String(word) if word == "null" => Output::Null,
            DeValue::String(word) if word == "host" => Output::Host,
            DeValue::String(domain) => Output::Domain(domain.to_string()),
            DeValue::Table(_) => Output::File(self.output_file(value)?),
            _ => return self.mismatch(value, "\"terminal\", \"null\", a domain or `{ file = … }`"),
        };
        Some(Spanned::at(output, span(value)))
    }

    fn private(&mut self, value: &Value<'_>) -> Option<Spanned<Private>> {
        let private = match value.get_ref() {
            DeValue::Boolean(true) => Private::Always,
            DeValue::Boolean(false) => Private::Never,
            DeValue::String(word) if word == "if-available" => Private::IfAvailable,
            _ => return self.mismatch(value, "true, false or \"if-available\""),
        };
        Some(Spanned::at(private, span(value)))
    }

    fn output_file(&mut self, value: &Value<'_>) -> Option<OutputFile> {
        self.table(value, |reader, fields| {
            let append = fields
                .take("append")
                .and_then(|value| reader.boolean(value));
            let Some(file) = fields.take("file") else {
                let error = Diagnostic::error("this stream has no `file`").at(span(value), "");
                reader
                    .found
                    .push(error.help("write `{ file = \"out.log\" }`"));
                return None;
            };
            Some(OutputFile {
                path: reader.path(file)?,
                append: append.is_some_and(|flag| *flag),
            })
        })?
    }

    fn syscalls(&mut self, value: &Value<'_>) -> Option<Syscalls> {
        if value.get_ref().is_str() {
            return Some(Syscalls {
                base: self.choice(value, &BASES)?,
                ..Syscalls::default()
            });
        }
        self.table(value, |reader, fields| Syscalls {
            base: fields
                .take("base")
                .and_then(|value| reader.choice(value, &BASES))
                .unwrap_or_default(),
            allow: reader.names(fields.take("allow")),
            deny: reader.names(fields.take("deny")),
        })
    }

    fn entry(&mut self, name: Name, value: &Value<'_>) -> Option<Entry> {
        self.table(value, |reader, fields| Entry {
            name,
            callers: fields
                .take("callers")
                .map(|value| reader.names(Some(value))),
            level: fields.take("level").and_then(|value| reader.string(value)),
            auth: fields.take("auth").and_then(|value| reader.auth(value)),
            deadline: fields
                .take("deadline")
                .and_then(|value| reader.duration(value)),
            max_message: fields
                .take("max_message")
                .and_then(|value| reader.size(value)),
        })
    }

    fn auth(&mut self, value: &Value<'_>) -> Option<Spanned<Auth>> {
        let fields = value.get_ref().as_table().map_or(0, |table| table.len());
        let auth = match (value.get_ref().get("pam"), value.get_ref().get("exec")) {
            _ if value.get_ref().as_str() == Some("host") => Auth::Host,
            (Some(service), None) if fields == 1 => Auth::Pam(self.string(service)?.value),
            (None, words @ Some(_)) if fields == 1 => Auth::Program(self.list(words, Self::word)),
            _ => {
                let error = Diagnostic::error("unknown kind of `auth`")
                    .at(span(value), "")
                    .help("write `{ pam = \"service\" }`, `{ exec = [\"program\"] }` or \"host\"");
                self.found.push(error);
                return None;
            }
        };
        Some(Spanned::at(auth, span(value)))
    }
}
