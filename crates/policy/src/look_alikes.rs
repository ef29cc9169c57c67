//! Values that are valid, but mean something else in the tools that people come from.

use std::time::Duration;

use crate::{Address, Diagnostic, Diagnostics, Domain, Endpoint, Policy, Source, Span, Spanned};

/// What people write before a port, and are not the names of hosts.
const PROTOCOLS: [&str; 16] = [
    "all", "any", "dns", "http", "https", "ip", "net", "port", "ssh", "ssl", "tcp", "tcp4", "tcp6",
    "tls", "udp", "udp6",
];

/// System calls, each with the one that C libraries make in its place on some machines.
const SUCCESSORS: [(&str, &str); 14] = [
    ("accept", "accept4"),
    ("chmod", "fchmodat"),
    ("chown", "fchownat"),
    ("creat", "openat"),
    ("execve", "execveat"),
    ("fork", "clone"),
    ("link", "linkat"),
    ("mkdir", "mkdirat"),
    ("open", "openat"),
    ("rename", "renameat2"),
    ("rmdir", "unlinkat"),
    ("symlink", "symlinkat"),
    ("unlink", "unlinkat"),
    ("vfork", "clone"),
];

/// A warning for each such value. Some show only in how they are spelt in `source`.
pub fn look_alikes(policy: &Policy, source: &Source) -> Diagnostics {
    let mut found = Diagnostics::new();
    for domain in &policy.domains {
        units(domain, source, &mut found);
        variables(domain, &mut found);
        for address in domain.connect.iter().chain(&domain.listen) {
            if let Address::Endpoint(endpoint) = &address.value {
                found.extend(protocol(endpoint, address.span));
            }
        }
    }
    found.extend(
        policy
            .endpoints
            .iter()
            .filter_map(|it| protocol(&it.endpoint, it.endpoint.span)),
    );
    let claimed = policy.never.iter().flat_map(|never| never.endpoints());
    found.extend(claimed.filter_map(|it| protocol(it.value, it.span)));
    let mut found = Diagnostics::from_iter(found.into_iter().map(Diagnostic::urgent));
    found.extend(policy.domains.iter().flat_map(denied_calls));
    found
}

fn protocol(endpoint: &Endpoint, span: Span) -> Option<Diagnostic> {
    let name = endpoint.name().filter(|name| PROTOCOLS.contains(name))?;
    let help = format!(
        "a TCP port on any host is written `{}`, and there are no grants for UDP",
        endpoint.port()
    );
    let warning = Diagnostic::warning(format!("`{endpoint}` is a port on a host called `{name}`"));
    Some(warning.at(span, "").help(help))
}

fn units(domain: &Domain, source: &Source, found: &mut Diagnostics) {
    let spelling = |span: Span| source.slice(span).trim_matches(['"', '\'', ' ']);
    let limits = &domain.limits;
    let deadlines = domain.entries.iter().filter_map(|entry| entry.deadline);
    for time in [limits.cpu, limits.total_cpu, limits.wall]
        .into_iter()
        .flatten()
        .chain(deadlines)
    {
        if spelling(time.span).contains('M') {
            let warning = Diagnostic::warning("`M` stands for months").at(time.span, "");
            found.push(warning.help("write `min` for minutes"));
        }
    }
    let is_millicores = |cpu: &Spanned<Duration>| {
        let number = spelling(cpu.span).strip_suffix('m');
        number
            .and_then(|it| it.parse::<u32>().ok())
            .is_some_and(|it| it >= 10)
    };
    for cpu in [limits.cpu, limits.total_cpu]
        .into_iter()
        .flatten()
        .filter(is_millicores)
    {
        let minutes = cpu.as_secs() / 60;
        let message = format!("this is {minutes} minutes of processor time, not a share of a core");
        let help = format!("write \"{minutes}min\" if you mean that; a cgroup limits the share");
        found.push(Diagnostic::warning(message).at(cpu.span, "").help(help));
    }
    for memory in [limits.memory, limits.total_memory]
        .into_iter()
        .flatten()
        .filter(|bytes| bytes.value < 256 << 10)
    {
        let message = format!("no program runs in {} bytes", memory.value);
        let help = "give a unit, as in \"256MiB\"";
        found.push(Diagnostic::warning(message).at(memory.span, "").help(help));
    }
}

fn variables(domain: &Domain, found: &mut Diagnostics) {
    for name in &domain.pass_env {
        if name.to_string_lossy().contains(['*', '?', '$', ',', ' ']) {
            let message = format!(
                "this passes only a variable that is called `{}`",
                name.display()
            );
            let help = "list each name by itself; there are no patterns";
            found.push(Diagnostic::warning(message).at(name.span, "").help(help));
        }
    }
    for (name, value) in &domain.env {
        let (name, text) = (name.to_string_lossy(), value.to_string_lossy());
        let mut parts = text.split(':');
        let is_for_a_shell = |part: &&str| {
            let first = part.split('/').next().unwrap_or_default();
            first == "~"
                || ["HOME", "PWD", &name].contains(&first.strip_prefix('$').unwrap_or_default())
        };
        if let Some(part) = parts.find(is_for_a_shell) {
            let warning =
                Diagnostic::warning(format!("no shell expands `{part}`")).at(value.span, "");
            found.push(warning.help("a policy has `${HOME}`, `${PWD}` and its `[vars]`"));
        }
    }
}

fn denied_calls(domain: &Domain) -> impl Iterator<Item = Diagnostic> {
    let denied = |name: &str| domain.syscalls.deny.iter().find(|it| it.value == name);
    SUCCESSORS.into_iter().filter_map(move |(old, new)| {
        let span = denied(old).filter(|_| denied(new).is_none())?.span;
        let help = match new {
            "clone" => "`limits.processes = 1` refuses new processes, and allows threads".into(),
            _ => format!("deny `{new}` too"),
        };
        let message = format!("`{new}` does what `{old}` does, and is not denied");
        Some(Diagnostic::warning(message).at(span, "").help(help))
    })
}
