//! The long form of a path, and the keys that make a domain a service.

use toml::de::{DeTable, DeValue};
use toml_writer::{ToTomlKey, ToTomlValue};

use super::reader::{Reader, Value, span};
use crate::{
    Descriptor, DescriptorKind, Diagnostic, Limits, Name, Output, PathGrant, Pool, Signal, Spanned,
    Stop,
};

impl Reader {
    pub(super) fn path_grant(&mut self, value: &Value<'_>) -> Option<PathGrant> {
        if !value.get_ref().is_table() {
            return Some(PathGrant {
                path: self.path(value)?,
                ..PathGrant::new("")
            });
        }
        self.table(value, |reader, fields| {
            let [optional, create, on_request] = ["optional", "create", "on_request"].map(|key| {
                let flag = fields.take(key).and_then(|value| reader.boolean(value));
                flag.is_some_and(|flag| *flag)
            });
            let passed_to = reader.names(fields.take("passed_to"));
            let exceptions =
                ["except", "read_only"].map(|key| reader.list(fields.take(key), Self::path));
            let Some(path) = fields.take("path") else {
                let error = Diagnostic::error("this grant has no `path`").at(span(value), "");
                let help = "write `{ path = \"folder\", except = [\"file\"] }`";
                reader.found.push(error.help(help));
                return None;
            };
            let path = reader.path(path)?;
            let [except, read_only] = exceptions.map(|entries| {
                Vec::from_iter(
                    entries
                        .into_iter()
                        .map(|entry| entry.map(|entry| path.join(entry))),
                )
            });
            Some(PathGrant {
                except,
                read_only,
                path,
                optional,
                create,
                on_request,
                passed_to,
            })
        })?
    }

    pub(super) fn descriptor(&mut self, key: Name, value: &Value<'_>) -> Option<Descriptor> {
        let kind = self.descriptor_kind(value);
        let Ok(number) = key.parse() else {
            let error = format!("`{}` is not a descriptor from 3 to 1023", key.value);
            self.found.push(Diagnostic::error(error).at(key.span, ""));
            return None;
        };
        Some(Descriptor {
            number: Spanned::at(number, key.span),
            kind: Spanned::at(kind?, span(value)),
        })
    }

    fn descriptor_kind(&mut self, value: &Value<'_>) -> Option<DescriptorKind> {
        let (text, item) = (value.get_ref().as_str(), value.get_ref());
        if let Some(name) = text.and_then(|text| text.strip_prefix("systemd:")) {
            return Some(DescriptorKind::Systemd(name.into()));
        }
        let output = match item {
            DeValue::String(word) if word == "inherit" => return Some(DescriptorKind::Inherit),
            DeValue::String(word) if word == "null" => Spanned::at(Output::Null, span(value)),
            DeValue::Table(_) if item.get("file").is_some() => self.output(value)?,
            DeValue::Table(_) if item.get("to").is_some() => self
                .table(value, |reader, fields| reader.string(fields.take("to")?))??
                .map(Output::Domain),
            _ => {
                let help = "write `{ to = \"domain\" }`, `{ file = \"path\" }`, \"inherit\", \
                            \"systemd:NAME\" or \"null\"";
                let error = Diagnostic::error("unknown kind of descriptor");
                self.found.push(error.at(span(value), "").help(help));
                return None;
            }
        };
        Some(DescriptorKind::Output(output))
    }

    pub(super) fn signal(&mut self, value: &Value<'_>) -> Option<Spanned<Signal>> {
        let text = value.get_ref().as_str();
        let bare = text.and_then(|text| text.strip_prefix("SIG"));
        match Signal::WORDS.iter().find(|(word, _)| Some(*word) == bare) {
            Some(&(_, signal)) => Some(Spanned::at(signal, span(value))),
            None => self.choice(value, &Signal::WORDS),
        }
    }

    pub(super) fn stop(&mut self, value: &Value<'_>) -> Option<Stop> {
        let default = Stop::default();
        self.table(value, |reader, fields| Stop {
            signal: fields
                .take("signal")
                .and_then(|value| reader.signal(value))
                .map_or(default.signal, |signal| *signal),
            grace: fields
                .take("grace")
                .and_then(|value| reader.duration(value))
                .map_or(default.grace, |grace| *grace),
        })
    }

    pub(super) fn pool(&mut self, value: &Value<'_>) -> Option<Spanned<Pool>> {
        let default = Pool::default();
        let pool = self.table(value, |reader, fields| Pool {
            idle: fields
                .take("idle")
                .and_then(|value| reader.duration(value))
                .map_or(default.idle, |idle| *idle),
            max_instances: fields
                .take("max_instances")
                .and_then(|value| reader.integer(value, "a number of instances"))
                .map_or(default.max_instances, |most| *most),
        });
        Some(Spanned::at(pool?, span(value)))
    }

    pub(super) fn limits(&mut self, value: &Value<'_>) -> Option<Limits> {
        self.table(value, |reader, fields| Limits {
            memory: fields.take("memory").and_then(|value| reader.size(value)),
            cpu: fields.take("cpu").and_then(|value| reader.duration(value)),
            wall: fields.take("wall").and_then(|value| reader.duration(value)),
            files: fields
                .take("files")
                .and_then(|value| reader.integer(value, "a number of files")),
            processes: fields
                .take("processes")
                .and_then(|value| reader.integer(value, "a number of processes")),
            total_memory: fields
                .take("total_memory")
                .and_then(|value| reader.size(value)),
            total_cpu: fields
                .take("total_cpu")
                .and_then(|value| reader.duration(value)),
            disk: fields.take("disk").and_then(|value| reader.size(value)),
            file_size: fields
                .take("file_size")
                .and_then(|value| reader.size(value)),
        })
    }
}

impl Limits {
    /// These limits, with one more as `--limit` takes it: `memory=64MiB`.
    ///
    /// # Errors
    /// If there is no such key, or the value does not suit it.
    #[doc(hidden)]
    pub fn with(self, setting: &str) -> Result<Self, Diagnostic> {
        fn or<T>(new: Option<Spanned<T>>, old: Option<Spanned<T>>) -> Option<Spanned<T>> {
            new.map(|new| Spanned::new(new.value)).or(old)
        }
        let malformed = || Diagnostic::error("expected KEY=VALUE, such as `wall=10s`");
        let (key, value) = setting.split_once('=').ok_or_else(malformed)?;
        let value = value
            .parse::<i64>()
            .map_or_else(|_| value.to_toml_value(), |number| number.to_string());
        let text = format!("{} = {value}", key.to_toml_key());
        let table = DeTable::parse(&text).map_err(|_| malformed())?;
        let mut reader = Reader::default();
        let new = reader.limits(&Value::new(
            table.span(),
            DeValue::Table(table.into_inner()),
        ));
        if let Some(problem) = reader.found.into_iter().next() {
            return Err(problem);
        }
        let new = new.ok_or_else(malformed)?;
        Ok(Self {
            memory: or(new.memory, self.memory),
            cpu: or(new.cpu, self.cpu),
            wall: or(new.wall, self.wall),
            files: or(new.files, self.files),
            processes: or(new.processes, self.processes),
            total_memory: or(new.total_memory, self.total_memory),
            total_cpu: or(new.total_cpu, self.total_cpu),
            disk: or(new.disk, self.disk),
            file_size: or(new.file_size, self.file_size),
        })
    }
}
