//! The long form of a path, and the keys that make a domain a service.

use std::time::Duration;

use toml_writer::ToTomlValue;

use super::{Printed, Printer, inline, list, output, path, size, try_list};
use crate::{Descriptor, DescriptorKind, Domain, Output, PathGrant, Ready};

pub(super) fn grant(grant: &PathGrant) -> Printed {
    let mut pairs = vec![("path", path(&grant.path)?.to_toml_value())];
    let flags = [
        ("optional", grant.optional),
        ("create", grant.create),
        ("on_request", grant.on_request),
    ];
    let set = flags.into_iter().filter(|(_, flag)| *flag);
    pairs.extend(set.map(|(key, flag)| (key, flag.to_string())));
    pairs.extend(
        (!grant.passed_to.is_empty()).then(|| ("passed_to", super::names(&grant.passed_to))),
    );
    for (key, entries) in [("except", &grant.except), ("read_only", &grant.read_only)] {
        let list = try_list(entries, |entry| {
            Ok(path(entry.strip_prefix(&*grant.path).unwrap_or(entry))?.to_toml_value())
        })?;
        pairs.extend((!entries.is_empty()).then_some((key, list)));
    }
    Ok(match &pairs[..] {
        [(_, path)] => path.clone(),
        _ => inline(pairs),
    })
}

fn descriptor(fd: &Descriptor) -> Printed<(String, String)> {
    let value = match &fd.kind.value {
        DescriptorKind::Inherit => "inherit".to_toml_value(),
        DescriptorKind::Systemd(name) => format!("systemd:{name}").to_toml_value(),
        DescriptorKind::Output(to) if matches!(to.value, Output::Domain(_)) => {
            inline([("to", output(to)?)])
        }
        DescriptorKind::Output(to) => output(to)?,
    };
    Ok((fd.number.to_string(), value))
}

fn word(word: impl ToString) -> String {
    word.to_string().to_toml_value()
}

fn duration(time: Duration) -> String {
    word(humantime::format_duration(time))
}

impl Printer {
    pub(super) fn service(&mut self, domain: &Domain) -> Printed<()> {
        let fds = domain.fds.iter().map(descriptor);
        let fds = fds.collect::<Printed<Vec<_>>>()?;
        self.optional("fds", (!fds.is_empty()).then(|| inline(fds)));

        let limits = domain.limits;
        let limits = [
            ("memory", limits.memory.map(|it| size(*it))),
            ("cpu", limits.cpu.map(|it| duration(*it))),
            ("wall", limits.wall.map(|it| duration(*it))),
            ("files", limits.files.map(|it| it.to_string())),
            ("processes", limits.processes.map(|it| it.to_string())),
            (
                "total_memory",
                limits.total_memory.map(|bytes| size(*bytes)),
            ),
            ("total_cpu", limits.total_cpu.map(|time| duration(*time))),
            ("disk", limits.disk.map(|bytes| size(*bytes))),
            ("file_size", limits.file_size.map(|bytes| size(*bytes))),
        ];
        let limits = Vec::from_iter(limits.into_iter().filter_map(|(key, it)| Some((key, it?))));
        self.optional("limits", (!limits.is_empty()).then(|| inline(limits)));

        self.optional(
            "pool",
            domain.pool.map(|pool| {
                inline([
                    ("idle", duration(pool.idle)),
                    ("max_instances", pool.max_instances.to_string()),
                ])
            }),
        );
        self.names("after", &domain.after);
        let ready = Some(*domain.ready).filter(|ready| *ready != Ready::default());
        self.optional("ready", ready.map(word));
        self.optional(
            "ready_timeout",
            domain.ready_timeout.map(|it| duration(*it)),
        );
        self.optional(
            "restart_delay",
            domain.restart_delay.map(|it| duration(*it)),
        );
        self.optional("max_restarts", domain.max_restarts.map(|it| it.to_string()));
        self.optional("essential", domain.essential.then(|| true.to_string()));
        let signals = domain.signals.as_ref();
        self.optional(
            "signals",
            signals.map(|all| list(all.iter().map(|it| word(**it)))),
        );
        let stop = domain
            .stop
            .map(|it| inline([("signal", word(it.signal)), ("grace", duration(it.grace))]));
        self.optional("stop", stop);
        Ok(())
    }
}
