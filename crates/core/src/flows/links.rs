//! From each grant of a `Spec` to the ways in which data can move by it.

use std::path::{Path, PathBuf};

use super::Target;
use crate::labels::{Direction, Mode, Peer};
use crate::net::{Address, DNS_PORT};
use crate::origin::Span;
use crate::spec::{Files, Grant, Opened, Other, Resource, Spec, Stream, Via};

/// One way in which a domain exchanges data.
#[derive(Debug, Clone)]
pub struct Link {
    pub domain: usize,
    pub mode: Mode,
    pub target: Target,
    /// The real paths that are left out of a [`Target::Path`].
    pub holes: Vec<PathBuf>,
    /// Whether each file of a [`Target::Path`] is judged only when it is asked for.
    pub on_request: bool,
    pub via: Via,
    pub span: Span,
}

impl Link {
    pub fn new(domain: usize, mode: Mode, target: Target, via: Via, span: Span) -> Self {
        Self {
            domain,
            mode,
            target,
            holes: Vec::new(),
            on_request: false,
            via,
            span,
        }
    }

    pub fn other(&self, peer: Peer) -> Other<'_> {
        let path = match &self.target {
            Target::Path(path) => Some(path.as_path()),
            _ => None,
        };
        Other { peer, path }
    }
}

pub(super) fn collect(spec: &Spec) -> Vec<Link> {
    let is_scratch_in_system = spec
        .scratch
        .as_deref()
        .is_some_and(|base| spec.is_in_system(base));
    let mut all = Vec::new();
    for (domain, stated) in spec.domains.iter().enumerate() {
        let mut collector = Collector {
            spec,
            domain,
            is_scratch_in_system,
            links: Vec::new(),
        };
        stated
            .grants
            .iter()
            .for_each(|grant| collector.grant(grant));
        collector.relations();
        all.append(&mut collector.links);
    }
    all
}

/// The links of one domain.
struct Collector<'a> {
    spec: &'a Spec,
    domain: usize,
    is_scratch_in_system: bool,
    links: Vec<Link>,
}

impl Collector<'_> {
    fn grant(&mut self, grant: &Grant) {
        let spec = self.spec;
        let of_path = |path: &Path| Target::of_path(path, spec.scratch.as_deref());
        match &grant.resource {
            Resource::Files(files) => self.files(grant, files),
            Resource::System => {
                self.add(grant, Mode::Load, [Target::System]);
                self.add(
                    grant,
                    Mode::Read,
                    self.is_scratch_in_system.then_some(Target::Scratch),
                );
            }
            Resource::Report(path) => self.add(grant, Mode::Load, of_path(path)),
            Resource::Descriptor(number, stream) => {
                let targets = match stream {
                    Stream::Terminal | Stream::Inherited => vec![Target::Terminal],
                    Stream::Systemd(_) => vec![Target::Net],
                    Stream::ToPipe(reader) => vec![Target::Domain(*reader)],
                    Stream::ToFile { path, .. } => of_path(path),
                    // The writer of the pipe has the link, and so has the spawner.
                    Stream::Null | Stream::FromPipe | Stream::Spawner => Vec::new(),
                    // The host has no labels, so `edges` adds this one.
                    Stream::ToHost => Vec::new(),
                };
                self.add(grant, stream.mode(*number), targets);
            }
            Resource::Connect(address) => self.add(grant, Mode::Both, spec.reached(address, true)),
            Resource::Http(rule) => {
                self.add(grant, Mode::Both, spec.reached(&rule.address(), true))
            }
            // Only whoever can write there could put data in them.
            Resource::Certificates => {
                let is_written = |base: &&PathBuf| {
                    spec.domains
                        .iter()
                        .flat_map(|domain| domain.files())
                        .any(|files| files.is_written() && files.tree.covers(base))
                };
                let base = spec.scratch.as_ref().filter(is_written);
                self.add(
                    grant,
                    Mode::Load,
                    base.map(|base| Target::Path(base.join("GATEWAY"))),
                );
            }
            Resource::Listen(address) => self.add(grant, Mode::Both, spec.reached(address, false)),
            Resource::Accept(port) => self.add(
                grant,
                Mode::Both,
                spec.reached(&Address::Port(*port), false),
            ),
            Resource::NameServers { .. } => {
                self.add_new(grant, spec.reached(&Address::Port(DNS_PORT), true))
            }
            Resource::Terminal => self.add_new(grant, vec![Target::Terminal]),
            Resource::Device(path) if path == Path::new("/dev/tty") => {
                self.add_new(grant, vec![Target::Terminal])
            }
            Resource::Device(path) => self.add(grant, Mode::Both, of_path(path)),
            // These are a part of the domain itself.
            Resource::OwnProc
            | Resource::Own(_)
            | Resource::Scratch
            | Resource::OwnSockets
            | Resource::EphemeralPort => {}
            // These lead only to the monitor, which passes on nothing that the graph lacks.
            Resource::Hosts
            | Resource::Interfaces
            | Resource::NotifySocket
            | Resource::ControlSocket { .. } => {}
        }
    }

    fn add(&mut self, grant: &Grant, mode: Mode, targets: impl IntoIterator<Item = Target>) {
        let link = |target| Link::new(self.domain, mode, target, grant.via, grant.origin);
        self.links.extend(targets.into_iter().map(link));
    }

    /// Links both ways to those of `targets` that the domain does not have so already.
    fn add_new(&mut self, grant: &Grant, mut targets: Vec<Target>) {
        let has = |target: &Target, way| {
            self.links
                .iter()
                .any(|link| link.target == *target && link.mode.moves(way))
        };
        targets.retain(|target| !(has(target, Direction::In) && has(target, Direction::Out)));
        self.add(grant, Mode::Both, targets);
    }

    fn files(&mut self, grant: &Grant, files: &Files) {
        let (holes, scratch) = (files.sure_holes(), self.spec.scratch.as_deref());
        let targets = Target::of_path(&files.tree.root, scratch).into_iter();
        for target in targets.filter(|target| !target.is_left_out(&holes, scratch)) {
            let mut link = Link::new(self.domain, files.mode, target, grant.via, grant.origin);
            if let Target::Path(_) = link.target {
                link.holes.clone_from(&holes);
                link.on_request = files.opened == Opened::OnRequest;
            }
            self.links.push(link);
        }
    }

    fn relations(&mut self) {
        let (parties, domain) = (&self.spec.parties, self.domain);
        let subject = &parties.domains[domain];
        for (others, mode, via) in [
            (&parties.callees(Some(domain)), Mode::Both, Via::Call),
            (&subject.requests.spawns, Mode::Both, Via::Spawn),
            (&subject.controls, Mode::Both, Via::Control),
            (&subject.delegates, Mode::Send, Via::Delegate),
        ] {
            let links = others
                .iter()
                .map(|other| Link::new(domain, mode, Target::Domain(other.value), via, other.span));
            self.links.extend(links);
        }
    }
}
