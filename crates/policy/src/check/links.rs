//! Everything by which a domain exchanges data, stated or implied, as one list. The label rules and
//! the flow graph both work from it, so neither can miss what the other counts.

use std::path::{Component, Path, PathBuf};

use super::Facts;
use super::rules::Mode;
use super::streams::{Feed, Sink, Streams};
use crate::{DescriptorKind, Output, PathGrant, Span, Spanned, Start};

/// Devices that keep nothing of what is written to them.
const INERT: [&str; 5] = [
    "/dev/full",
    "/dev/null",
    "/dev/random",
    "/dev/urandom",
    "/dev/zero",
];
const TERMINALS: [&str; 3] = ["/dev/console", "/dev/pts", "/dev/tty"];
/// How the names under /dev start that reach whole disks.
const DISKS: [&str; 12] = [
    "block", "disk", "dm-", "hd", "loop", "mapper", "md", "mmcblk", "nvme", "sd", "vd", "xvd",
];

/// What makes a step of a flow possible.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Via {
    /// A `read` grant.
    Read,
    /// A `write` grant.
    Write,
    /// The files of a domain's own program.
    Program,
    /// The system set.
    System,
    /// Standard input.
    Stdin,
    /// Standard output.
    Stdout,
    /// Standard error.
    Stderr,
    /// A descriptor in `fds`.
    Descriptor,
    /// A `connect` grant.
    Connect,
    /// A `listen` grant.
    Listen,
    /// An `accept` grant.
    Accept,
    /// A call, or its reply.
    Call,
    /// The argument of a spawn, or its result.
    Spawn,
    /// `controls`.
    Control,
    /// `delegates`.
    Delegate,
    /// A right to a region.
    Region,
    /// A right to a region that a change of label would bring.
    Relabel,
    /// The `file` of a region.
    Mapping,
    /// A process's own entry in /proc, such as its command line.
    Proc,
    /// A domain's own scratch folder.
    Scratch,
    /// What the host is assumed to reach.
    Host,
    /// An endpoint with no labels of its own is part of the network.
    Net,
}

/// The far end of a link.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Target {
    /// All at or beneath a real path.
    Path(PathBuf),
    System,
    Net,
    /// One of the endpoints that the policy names.
    Site(usize),
    Terminal,
    Domain(usize),
    /// Every domain's entry in /proc.
    Processes,
    /// Every domain's scratch folder.
    Scratch,
}

/// One party, with one set of labels, that a target includes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Peer {
    Domain(usize),
    Region(usize),
    /// A cell of [`Facts::zones`].
    Zone(usize),
    Net,
    Site(usize),
    Terminal,
}

#[derive(Debug, Clone)]
pub(crate) struct Link {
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

/// What access to a real path amounts to. The path itself comes first.
pub(crate) fn targets(real: &Path, scratch: Option<&Path>) -> Vec<Target> {
    if INERT.iter().any(|device| real == Path::new(device)) {
        return Vec::new();
    }
    let first_in = |folder: &str| match real.strip_prefix(folder).ok()?.components().next()? {
        Component::Normal(name) => name.to_str(),
        _ => None,
    };
    let is_disk = |name: &str| DISKS.iter().any(|disk| name.starts_with(disk));
    let is_process =
        |name: &str| name.ends_with("self") || name.bytes().all(|b| b.is_ascii_digit());

    let raw = real == Path::new("/dev") || first_in("/dev").is_some_and(is_disk);
    let covered = if raw { Path::new("/") } else { real };
    let overlaps =
        |other: &str| covered.starts_with(other) || Path::new(other).starts_with(covered);
    let implied = [
        (Target::Terminal, TERMINALS.into_iter().any(overlaps)),
        (
            Target::Processes,
            Path::new("/proc").starts_with(covered) || first_in("/proc").is_some_and(is_process),
        ),
        (
            Target::Scratch,
            scratch.is_some_and(|base| base.starts_with(covered)),
        ),
    ];
    let implied = implied
        .into_iter()
        .filter_map(|(target, holds)| holds.then_some(target));
    std::iter::once(Target::Path(covered.into()))
        .chain(implied)
        .collect()
}

pub(super) fn collect(facts: &Facts, streams: &[Streams]) -> Vec<Link> {
    let layout = &facts.layout;
    let scratch_is_system = layout
        .scratch
        .as_ref()
        .is_some_and(|base| layout.system.iter().any(|path| base.starts_with(path)));
    let mut links = Vec::new();
    for (domain, streams) in streams.iter().enumerate() {
        let mut collector = Collector {
            facts,
            domain,
            links: &mut links,
        };
        collector.grants();
        collector.program(scratch_is_system);
        collector.streams(streams);
        collector.peers();
    }
    links
}

struct Collector<'a> {
    facts: &'a Facts,
    domain: usize,
    links: &'a mut Vec<Link>,
}

impl Collector<'_> {
    fn add(&mut self, mode: Mode, target: Target, via: Via, span: Span) {
        self.links.push(Link {
            domain: self.domain,
            mode,
            target,
            holes: Vec::new(),
            on_request: false,
            via,
            span,
        });
    }

    fn path(&mut self, mode: Mode, path: &Spanned<PathBuf>, via: Via) {
        for target in targets(self.facts.real(path), self.facts.layout.scratch.as_deref()) {
            self.add(mode, target, via, path.span);
        }
    }

    fn grant(&mut self, mode: Mode, grant: &PathGrant, via: Via) {
        let (first, holes) = (self.links.len(), self.facts.holes(grant));
        self.path(mode, &grant.path, via);
        for mut link in self.links.split_off(first) {
            if let Target::Path(_) = link.target {
                link.holes.clone_from(&holes);
                link.on_request = grant.on_request;
            }
            if !self.facts.is_left_out(&link.target, &holes) {
                self.links.push(link);
            }
        }
    }

    fn grants(&mut self) {
        let domain = &self.facts.policy.domains[self.domain];
        domain
            .read
            .iter()
            .for_each(|grant| self.grant(Mode::Read, grant, Via::Read));
        domain
            .write
            .iter()
            .for_each(|grant| self.grant(Mode::Both, grant, Via::Write));
        for (addresses, via) in [
            (&domain.connect, Via::Connect),
            (&domain.listen, Via::Listen),
            (&domain.accept, Via::Accept),
        ] {
            for address in addresses {
                for target in self.facts.reached(address, via == Via::Connect) {
                    self.add(Mode::Both, target, via, address.span);
                }
            }
        }
    }

    fn program(&mut self, scratch_is_system: bool) {
        let domain = &self.facts.policy.domains[self.domain];
        for file in self.facts.program(domain) {
            self.add(
                Mode::Load,
                Target::Path(file.real.clone()),
                Via::Program,
                domain.exec.span,
            );
        }
        // Its peers are told what the report says. A plug-in's lies in a grant.
        if let Some(report) = domain
            .report
            .as_ref()
            .filter(|_| domain.chosen_program().is_none())
        {
            self.path(Mode::Load, report, Via::Program);
        }
        if domain.has_system() {
            let span = domain.system.span.or(domain.name.span);
            self.add(Mode::Load, Target::System, Via::System, span);
            if scratch_is_system {
                self.add(Mode::Read, Target::Scratch, Via::System, span);
            }
        }
    }

    fn streams(&mut self, streams: &Streams) {
        let domain = &self.facts.policy.domains[self.domain];
        if streams.stdin == Feed::Terminal {
            let span = domain.stdin.map_or(domain.name.span, |stated| stated.span);
            self.add(Mode::Read, Target::Terminal, Via::Stdin, span);
        }
        let outputs = [
            (domain.stdout.as_ref(), &streams.stdout, Via::Stdout),
            (domain.stderr.as_ref(), &streams.stderr, Via::Stderr),
        ];
        for fd in &domain.fds {
            let target = match &*fd.kind {
                DescriptorKind::Inherit => Target::Terminal,
                DescriptorKind::Systemd(_) => Target::Net,
                DescriptorKind::Output(_) => continue,
            };
            self.add(Mode::Both, target, Via::Descriptor, fd.kind.span);
        }
        let further = domain.fds.iter().filter_map(|fd| fd.output());
        let further = further
            .zip(&streams.further)
            .map(|(stated, (_, sink))| (Some(stated), sink, Via::Descriptor));
        for (stated, sink, via) in outputs.into_iter().chain(further) {
            let span = stated.map_or(domain.name.span, |stated| stated.span);
            if let Some(Output::File(file)) = stated.map(|stated| &stated.value) {
                self.path(Mode::Send, &file.path, via);
            } else if stated.is_none() && *domain.start == Start::OnDemand {
                // It leads to whoever spawns the domain, as the link of that spawn has it.
            } else if *sink == Sink::Terminal {
                self.add(Mode::Send, Target::Terminal, via, span);
            } else if let Sink::Pipe(name) = sink
                && let Some(reader) = self.facts.names.domains.get(name)
            {
                self.add(Mode::Send, Target::Domain(reader), via, span);
            }
        }
    }

    fn peers(&mut self) {
        let parties = &self.facts.parties;
        let subject = &parties.domains[self.domain];
        for callee in parties.callees(Some(self.domain)) {
            self.add(
                Mode::Both,
                Target::Domain(callee.value),
                Via::Call,
                callee.span,
            );
        }
        let relations = [
            (&subject.requests.spawns, Mode::Both, Via::Spawn),
            (&subject.controls, Mode::Both, Via::Control),
            (&subject.delegates, Mode::Send, Via::Delegate),
        ];
        for (others, mode, via) in relations {
            others
                .iter()
                .for_each(|other| self.add(mode, Target::Domain(other.value), via, other.span));
        }
    }
}
