//! All that one domain is given: what its keys state, and what they imply.

use std::path::Path;

use difc_core::labels::{Audiences, Mode};
use difc_core::net::{self, LOCALHOST};
use difc_core::paths::Subtree;
use difc_core::spec::{Files, Grant, HeaderPart, Opened, Resource, Spec, Stream};

use super::{Feed, Lowering, Sink, Streams, programs};
use crate::policy::http::parts;
use crate::{
    Address, DescriptorKind, Domain, HttpRule, Output, PathGrant, Ready, Right, Span, Spanned,
    Start, Via,
};

/// Devices that forget what is written to them.
const SINKS: [&str; 3] = ["/dev/null", "/dev/zero", "/dev/full"];

pub(super) fn of<'a>(lowering: Lowering<'a>, domain: &'a Domain, streams: &Streams) -> Vec<Grant> {
    let mut list = List {
        lowering,
        domain,
        grants: Vec::new(),
    };
    domain
        .read
        .iter()
        .for_each(|grant| list.files(grant, Mode::Read, Via::Read));
    domain
        .write
        .iter()
        .for_each(|grant| list.files(grant, Mode::Both, Via::Write));
    list.network();
    domain.http.iter().for_each(|rule| list.http(rule));
    list.program();
    list.descriptors(streams);
    list.grants
}

struct List<'a> {
    lowering: Lowering<'a>,
    domain: &'a Domain,
    grants: Vec<Grant>,
}

impl<'a> List<'a> {
    fn add(&mut self, resource: Resource, via: Via, origin: Span) {
        self.grants.push(Grant {
            resource,
            via,
            origin,
        });
    }

    fn files(&mut self, grant: &'a PathGrant, mode: Mode, via: Via) {
        let lowering = self.lowering;
        let opened = match lowering.param_path(self.domain, &grant.path, grant.create) {
            Some(path) => Opened::ForTenant(path),
            None if grant.on_request => Opened::OnRequest,
            None => Opened::AtLaunch,
        };
        let position = |name: &crate::Name| {
            self.domain
                .entries
                .iter()
                .position(|entry| entry.name == *name)
        };
        let passed_to = Vec::from_iter(grant.passed_to.iter().filter_map(position));
        let (mode, via) = match mode {
            _ if grant.passed_to.is_empty() => (mode, via),
            Mode::Both => (Mode::Send, Via::Passed),
            _ => (mode, Via::Passed),
        };
        let files = Files {
            tree: lowering.layout.subtree(grant),
            mode,
            passed_to,
            opened,
            optional: grant.optional,
            exposed: Vec::new(),
        };
        if let Some(first) = grant.read_only.first() {
            let tree = lowering.layout.subtree_without(grant, grant.except.iter());
            let readable = Files {
                tree,
                mode: Mode::Read,
                ..files.clone()
            };
            self.add(Resource::Files(readable), Via::Read, first.span);
        }
        self.add(Resource::Files(files), via, grant.path.span);
    }

    fn http(&mut self, rule: &'a HttpRule) {
        let lowering = self.lowering;
        let header = |(name, value): &(crate::Name, Spanned<String>)| {
            let parts = parts(value).flat_map(|(text, secret)| {
                let secret = secret.and_then(|name| lowering.names.secrets.get(name));
                [
                    Some(HeaderPart::Text(text.into())),
                    secret.map(HeaderPart::Secret),
                ]
            });
            (name.value.clone(), parts.flatten().collect())
        };
        let lowered = difc_core::spec::HttpRule {
            methods: rule
                .methods
                .iter()
                .flatten()
                .map(|method| method.value.clone())
                .collect(),
            headers: rule.headers.iter().map(header).collect(),
            ca: rule.ca.as_ref().map(|ca| lowering.real(ca).into()),
            ..rule.url.lower()
        };
        self.add(Resource::Http(lowered), Via::Http, rule.url.span);
        let has = |resource: &Resource| self.grants.iter().any(|grant| grant.resource == *resource);
        let implied = [
            (Resource::Certificates, rule.url.tls),
            (Resource::EphemeralPort, true),
            (
                Resource::Hosts,
                rule.url
                    .endpoint
                    .name()
                    .is_some_and(|name| name != LOCALHOST),
            ),
            (
                Resource::Interfaces,
                programs::needs_an_interface(self.domain) && !lowering.layout.has_view(self.domain),
            ),
        ];
        for (resource, _) in Vec::from_iter(
            implied
                .into_iter()
                .filter(|(it, is_needed)| *is_needed && !has(it)),
        ) {
            self.add(resource, Via::Http, rule.url.span);
        }
    }

    fn network(&mut self) {
        let (domain, layout) = (self.domain, self.lowering.layout);

        let lower =
            |address: &Address| address.lower(|path| layout.real(path).unwrap_or(path).into());
        for address in &domain.connect {
            self.add(
                Resource::Connect(lower(address)),
                Via::Connect,
                address.span,
            );
        }
        for address in &domain.listen {
            self.add(Resource::Listen(lower(address)), Via::Listen, address.span);
        }
        for address in &domain.accept {
            if let net::Address::Port(port) = lower(address) {
                self.add(Resource::Accept(port), Via::Accept, address.span);
            }
        }

        // A port is open on every host, so any name may be looked up.
        if let Some(port) = domain
            .connect
            .iter()
            .find(|address| matches!(address.value, Address::Port(_)))
        {
            self.add(
                Resource::NameServers {
                    udp: layout.machine.limits_udp || layout.has_view(domain),
                },
                Via::Connect,
                port.span,
            );
        }
        if let Some(tcp) = domain
            .connect
            .iter()
            .find(|address| !matches!(address.value, Address::Unix(_)))
        {
            self.add(Resource::EphemeralPort, Via::Connect, tcp.span);
        }
        let addresses = || {
            let connects = domain.connect.iter().map(|address| (address, Via::Connect));
            connects.chain(domain.listen.iter().map(|address| (address, Via::Listen)))
        };
        let is_named = |address: &Address| matches!(address, Address::Endpoint(endpoint) if endpoint.name().is_some_and(|name| name != LOCALHOST) || endpoint.core.is_wildcard_name());
        if let Some((address, via)) = addresses().find(|(address, _)| is_named(address)) {
            self.add(Resource::Hosts, via, address.span);
        }
        let by_address =
            addresses().find(|(address, _)| !matches!(address.value, Address::Port(_)));
        if let Some((address, via)) =
            by_address.filter(|_| programs::needs_an_interface(domain) && !layout.has_view(domain))
        {
            self.add(Resource::Interfaces, via, address.span);
        }
        if layout.machine.limits_unix_sockets
            && (domain.has_scratch() || domain.syscalls.allow.contains(&"socketpair".into()))
        {
            self.add(Resource::OwnSockets, Via::Scratch, domain.name.span);
        }
        if *domain.ready == Ready::Notify {
            self.add(Resource::NotifySocket, Via::Descriptor, domain.ready.span);
        }
    }

    fn program(&mut self) {
        let (domain, lowering) = (self.domain, self.lowering);
        for file in lowering
            .layout
            .programs
            .get(domain.name.as_str())
            .into_iter()
            .flatten()
        {
            let tree = Subtree::whole(&file.real);
            let files = Files {
                tree,
                mode: Mode::Load,
                opened: Opened::AtLaunch,
                passed_to: Vec::new(),
                optional: false,
                exposed: Vec::new(),
            };
            self.add(Resource::Files(files), Via::Program, domain.exec.span);
        }
        // A plug-in's report lies in one of its grants.
        if let Some(report) = domain
            .report
            .as_ref()
            .filter(|_| domain.chosen_program().is_none())
        {
            self.add(
                Resource::Report(lowering.real(report).into()),
                Via::Program,
                report.span,
            );
        }
        if domain.has_system() {
            let sinks = SINKS.map(|path| Resource::Device(path.into()));
            let own_proc = (!lowering.layout.has_view(domain)).then_some(Resource::OwnProc);
            for resource in [Resource::System].into_iter().chain(own_proc).chain(sinks) {
                self.add(
                    resource,
                    Via::System,
                    domain.system.span.or(domain.name.span),
                );
            }
        }
        if domain.has_scratch() && lowering.own_temporary(domain).is_none() {
            self.add(Resource::Scratch, Via::Scratch, domain.name.span);
        }
        for own in lowering.own(domain) {
            self.add(Resource::Own(own), Via::Scratch, domain.private.span);
        }
    }

    fn descriptors(&mut self, streams: &Streams) {
        let (domain, names) = (self.domain, self.lowering.names);
        // What the policy leaves unstated is kept for whoever starts an on-demand instance.
        let is_on_demand = *domain.start == Start::OnDemand;
        let stdin = match streams.stdin {
            Feed::Null if is_on_demand && domain.stdin.is_none() => Stream::Spawner,
            Feed::Null => Stream::Null,
            Feed::Terminal => Stream::Terminal,
            Feed::Pipe(_) => Stream::FromPipe,
        };
        let mut ways = [stdin == Stream::Terminal, false];
        self.add(
            Resource::Descriptor(0, stdin),
            Via::Stdin,
            domain.stdin.map_or(domain.name.span, |stated| stated.span),
        );

        for fd in &domain.fds {
            let stream = match &*fd.kind {
                DescriptorKind::Inherit => Stream::Inherited,
                DescriptorKind::Systemd(name) => Stream::Systemd(name.clone()),
                DescriptorKind::Output(_) => continue,
            };
            self.add(
                Resource::Descriptor((*fd.number).into(), stream),
                Via::Descriptor,
                fd.kind.span,
            );
        }

        let standard = [
            (1, domain.stdout.as_ref(), &streams.stdout, Via::Stdout),
            (2, domain.stderr.as_ref(), &streams.stderr, Via::Stderr),
        ];
        let further = domain
            .fds
            .iter()
            .filter_map(|fd| fd.output())
            .zip(&streams.further);
        let further = further.map(|(stated, (number, sink))| {
            (i32::from(*number), Some(stated), sink, Via::Descriptor)
        });
        for (number, stated, sink, via) in standard.into_iter().chain(further) {
            let stream = match sink {
                _ if is_on_demand && stated.is_none() => Stream::Spawner,
                Sink::Terminal => Stream::Terminal,
                Sink::Host => Stream::ToHost,
                Sink::Null | Sink::Discarded(_) => Stream::Null,
                Sink::Pipe(reader) => names
                    .domains
                    .get(reader)
                    .map_or(Stream::Null, Stream::ToPipe),
                Sink::File { path, append } => Stream::ToFile {
                    path: path.clone(),
                    append: *append,
                },
            };
            let origin = match stated {
                Some(Spanned {
                    value: Output::File(file),
                    ..
                }) => file.path.span,
                _ => stated.map_or(domain.name.span, |stated| stated.span),
            };
            ways[1] |= stream == Stream::Terminal && number <= 2;
            self.add(Resource::Descriptor(number, stream), via, origin);
        }

        // None of the launcher's descriptors is reliably one-way, so only this case gets them as they are.
        if ways == [true; 2] {
            self.add(Resource::Terminal, Via::Stdin, domain.name.span);
            if domain.has_system() {
                self.add(
                    Resource::Device(Path::new("/dev/tty").into()),
                    Via::System,
                    domain.name.span,
                );
            }
        }
    }
}

/// Gives one to each domain that could have anything to ask of the broker.
pub(super) fn add_control_sockets(spec: &mut Spec) {
    let parties = &spec.parties;
    let mut asks = vec![parties.global.iter().next().is_some(); spec.domains.len()];
    for (index, (domain, subject)) in spec.domains.iter().zip(&parties.domains).enumerate() {
        asks[index] |= !domain.entries.is_empty()
            || domain.syscalls.checkpoint
            || domain
                .files()
                .any(|files| files.opened == Opened::OnRequest)
            || !subject.requests.calls.is_empty()
            || !subject.requests.spawns.is_empty()
            || subject.tags.capabilities().iter().next().is_some();
        for other in subject.controls.iter().chain(&subject.delegates) {
            (asks[index], asks[other.value]) = (true, true);
        }
    }
    if asks.contains(&false) {
        let seats = Audiences::new(parties)
            .lists
            .into_iter()
            .flat_map(|(_, seats)| seats);
        seats
            .filter(|seat| seat.right != Right::None)
            .for_each(|seat| asks[seat.domain] = true);
    }
    for (domain, always) in spec
        .domains
        .iter_mut()
        .zip(asks)
        .filter(|(domain, asks)| *asks || domain.is_on_demand())
    {
        let grant = Grant {
            resource: Resource::ControlSocket { always },
            via: Via::Call,
            origin: domain.name.span,
        };
        domain.grants.push(grant);
    }
}
