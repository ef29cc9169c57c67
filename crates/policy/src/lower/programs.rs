//! A domain's command, with all that difc knows about particular programs.

use std::path::Path;

use difc_core::spec::{CERTIFICATES, Command, Hint, NOTIFY_PATH, SCRATCH, Variable};

use crate::{Address, DescriptorKind, Domain, Exec, Layout, Machine, Ready};

const MIB: u64 = 1 << 20;
/// About what each needs besides its heap.
const JAVA_OVERHEAD: u64 = 112 * MIB;
const NODE_OVERHEAD: u64 = 64 * MIB;
/// With more memory than this, Node's own default is the lower.
const NODE_CEILING: u64 = 4096 * MIB;

/// With no working folder yet. `temporary` is the folder of its own that it has in place of scratch.
pub(super) fn command(domain: &Domain, layout: &Layout, temporary: Option<&str>) -> Command {
    let machine = &layout.machine;
    let args = match &*domain.exec {
        Exec::Command(words) => words.iter().map(|word| word.value.clone()).collect(),
        Exec::HostBinary => vec![domain.name.as_str().into()],
    };
    let mut scratch = Vec::from_iter(
        ["HOME", "TMPDIR"]
            .into_iter()
            .filter(|_| domain.has_scratch())
            .map(|name| match temporary {
                Some(folder) => Variable::Set(name.into(), folder.into()),
                None => Variable::Scratch(name),
            }),
    );
    if layout.has_view(domain) && domain.has_scratch() && !*domain.checkpoint {
        scratch.push(Variable::Pass("HOME".into()));
    }
    let usual = ["PATH", "TERM", "TZ", "LANG"].map(|name| Variable::Pass(name.into()));
    let passed = domain
        .pass_env
        .iter()
        .map(|name| Variable::Pass(name.value.clone()));
    let set = domain
        .env
        .iter()
        .map(|(name, value)| Variable::Set(name.value.clone(), value.value.clone()));
    let env = scratch
        .into_iter()
        .chain(resolver(
            domain,
            machine.limits_udp || layout.has_view(domain),
        ))
        .chain(usual)
        .chain([Variable::PassAll("LC_")]);
    Command {
        args,
        env: env
            .chain(passed)
            .chain(set)
            .chain(systemd(domain))
            .collect(),
        hints: hints(domain, machine, temporary),
        ..Command::default()
    }
}

/// Java does without IPv6 unless it finds an interface that has it.
pub(super) fn needs_an_interface(domain: &Domain) -> bool {
    matches!(&*domain.exec, Exec::Command(words) if words.first().is_some_and(|word| Path::new(&word.value).ends_with("java")))
}

/// The variables of systemd's protocols. The process sets LISTEN_PID itself.
fn systemd(domain: &Domain) -> impl Iterator<Item = Variable> {
    let socket_at = |number: u16| match &*domain.fds.iter().find(|fd| *fd.number == number)?.kind {
        DescriptorKind::Systemd(name) => Some(name.as_str()),
        _ => None,
    };
    let names = Vec::from_iter((3..).map_while(socket_at));
    let table = [
        (!names.is_empty(), "LISTEN_FDS", names.len().to_string()),
        (!names.is_empty(), "LISTEN_FDNAMES", names.join(":")),
        (
            *domain.ready == Ready::Notify,
            "NOTIFY_SOCKET",
            NOTIFY_PATH.into(),
        ),
    ];
    table
        .into_iter()
        .filter(|row| row.0)
        .map(|(_, name, value)| Variable::Set(name.into(), value.into()))
}

/// For glibc's resolver.
fn resolver(domain: &Domain, has_udp: bool) -> impl Iterator<Item = Variable> {
    let has_port = domain
        .connect
        .iter()
        .any(|address| matches!(address.value, Address::Port(_)));
    let mut addresses = domain.connect.iter().chain(&domain.listen);
    let is_named = |name: &str| name != difc_core::net::LOCALHOST;
    let has_name = addresses.any(|address| matches!(&address.value, Address::Endpoint(endpoint) if endpoint.name().is_some_and(is_named)));
    let table = [
        // Look names up over TCP.
        (has_port && !has_udp, "RES_OPTIONS", "use-vc"),
        // Take all of a name's addresses from /etc/hosts, and not only the first.
        (has_name, "RESOLV_MULTI", "on"),
    ];
    table
        .into_iter()
        .filter(|row| row.0)
        .map(|(_, name, value)| Variable::Set(name.into(), value.into()))
}

/// Runtimes cannot see `limits.memory`, nor a cgroup's limits from any process but the first, which
/// alone has /proc/self. They would size their heaps and pools by the machine.
fn hints(domain: &Domain, machine: &Machine, temporary: Option<&str>) -> Vec<Hint> {
    let own = [domain.limits.memory, domain.limits.total_memory]
        .into_iter()
        .flatten()
        .map(|limit| limit.value)
        .min();
    let memory = own
        .into_iter()
        .chain(machine.memory_quota)
        .min()
        .filter(|bytes| *bytes < machine.memory);
    let heap = |memory: u64, overhead: u64| {
        memory
            .saturating_sub(overhead.max(memory / 4))
            .max(memory / 4)
    };
    // A cgroup is shared, so there Java keeps its usual quarter. `limits.memory` is for one process.
    let percent = memory
        .filter(|_| memory == own)
        .map(|bytes| heap(bytes, JAVA_OVERHEAD) / (bytes / 100).max(1));
    let java_sizes = [
        memory.map(|bytes| format!("-XX:MaxRAM={bytes}")),
        percent.map(|percent| format!("-XX:MaxRAMPercentage={percent}.0")),
        percent.map(|percent| format!("-XX:MinRAMPercentage={percent}.0")),
        machine
            .cpu_quota
            .map(|cpus| format!("-XX:ActiveProcessorCount={cpus}")),
    ];
    let java = |words: Vec<String>, variable| {
        Some(Hint::Arguments {
            program: "java",
            words,
            variable,
        })
    };
    // A `compute` domain runs nothing further, and has no scratch folder.
    let runs_others = domain.has_scratch();
    let node_heap = memory
        .filter(|bytes| *bytes < NODE_CEILING)
        .map(|bytes| (heap(bytes, NODE_OVERHEAD) / MIB).max(16));
    let table = [
        // The JVM ignores TMPDIR, and prints a note about every variable that it takes options from.
        java(
            vec![format!("-Djava.io.tmpdir={}", temporary.unwrap_or(SCRATCH))],
            None,
        )
        .filter(|_| temporary != Some("/tmp")),
        java(
            java_sizes.into_iter().flatten().collect(),
            Some("JAVA_TOOL_OPTIONS"),
        ),
        node_heap.map(|mib| Hint::Options("NODE_OPTIONS", format!("--max-old-space-size={mib}"))),
        memory.map(|bytes| Hint::Default("GOMEMLIMIT", (bytes / 10 * 9).to_string())),
        machine
            .cpu_quota
            .map(|cpus| Hint::Default("GOMAXPROCS", cpus.to_string())),
        // tar takes user id 0 to mean that it can give files away, and fails when it cannot.
        machine
            .is_root
            .then(|| Hint::Options("TAR_OPTIONS", "--no-same-owner".into())),
    ];
    table
        .into_iter()
        .flatten()
        .chain(trust(domain))
        .filter(|_| runs_others)
        .collect()
}

/// What makes programs trust the gateway's authority, beside the system's.
fn trust(domain: &Domain) -> impl Iterator<Item = Hint> {
    let bundles = [
        "SSL_CERT_FILE",
        "CURL_CA_BUNDLE",
        "GIT_SSL_CAINFO",
        "REQUESTS_CA_BUNDLE",
        "PIP_CERT",
        "CARGO_HTTP_CAINFO",
        "AWS_CA_BUNDLE",
    ];
    let bundles = bundles.map(|name| Hint::Default(name, format!("{CERTIFICATES}/bundle.pem")));
    let others = [
        Hint::Default(
            "NODE_EXTRA_CA_CERTS",
            format!("{CERTIFICATES}/authority.pem"),
        ),
        Hint::Options(
            "JAVA_TOOL_OPTIONS",
            format!("-Djavax.net.ssl.trustStore={CERTIFICATES}/bundle.jks"),
        ),
    ];
    let ends_tls = domain.http.iter().any(|rule| rule.url.tls);
    bundles.into_iter().chain(others).filter(move |_| ends_tls)
}
