//! Who may do what, as one flat list.

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};

use difc_core::flows::{Link, Target};
use difc_core::labels::Mode;
use difc_core::net;
use difc_core::paths::is_in;
use difc_core::spec::{Own, Resource, Stream, Variable};

use crate::{Admission, Analysis, Node, Right, Via};

/// One thing that a domain or the host may do.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Permit {
    /// The domain's name, or `host`.
    pub holder: String,
    /// What it may do: `read`, `write`, `connect`, `listen`, `call`, `call-with-auth`, `spawn`,
    /// `control`, `delegate`, `declassify`, `endorse`, `getenv`, `inherit`, `have-own` or `syscall`; and in
    /// a [`Diff`](crate::Diff), `exceed`.
    pub action: &'static str,
    /// What to: a node of the graph, a port, an entry, a tag, a category or a name.
    pub target: String,
    /// The real path, if the target is a file.
    pub(crate) path: Option<PathBuf>,
    /// The real paths that are left out of it.
    pub(crate) holes: Vec<PathBuf>,
    /// Whether it is only for single files that are asked of the monitor.
    pub(crate) on_request: bool,
}

impl fmt::Display for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} may {} {}", self.holder, self.action, self.target)
    }
}

/// The target that stands for the whole system set.
pub(super) const SYSTEM: &str = "system";

struct List<'a> {
    analysis: &'a Analysis,
    permits: BTreeSet<Permit>,
}

impl Analysis {
    /// Every right that the policy gives at launch, sorted by holder. A domain's right to its own
    /// program counts as a `read` where the system set does not include it, and `syscall default`
    /// stands for all that the default filter allows beyond `compute`.
    pub fn permits(&self) -> Vec<Permit> {
        let mut list = List {
            analysis: self,
            permits: BTreeSet::new(),
        };
        self.facts.links().iter().for_each(|link| list.link(link));
        list.regions();
        list.calls();
        list.settings();
        for trust in self.trusted() {
            trust
                .declassifies
                .iter()
                .for_each(|it| list.add(&trust.domain, "declassify", it));
            trust
                .endorses
                .iter()
                .for_each(|it| list.add(&trust.domain, "endorse", it));
        }
        Vec::from_iter(list.permits)
    }
}

impl List<'_> {
    fn add(&mut self, holder: &str, action: &'static str, target: impl ToString) {
        self.permits.insert(Permit {
            holder: holder.into(),
            action,
            target: target.to_string(),
            path: None,
            holes: Vec::new(),
            on_request: false,
        });
    }

    fn link(&mut self, link: &Link) {
        let facts = &self.analysis.facts;
        let holder = facts.domain_name(link.domain);
        let actions: &[&'static str] = match (link.via, link.mode) {
            (Via::Spawn, _) => &["spawn"],
            (Via::Control, _) => &["control"],
            (Via::Delegate, _) => &["delegate"],
            // These are listed by entry and by port.
            (Via::Call | Via::Connect | Via::Listen | Via::Accept, _) => &[],
            (Via::Passed, Mode::Send) => &["write-passed"],
            (Via::Passed, _) => &["read-passed"],
            (_, Mode::Read | Mode::Load) => &["read"],
            (_, Mode::Send) => &["write"],
            (_, Mode::Both) => &["read", "write"],
        };
        let in_system = |path: &PathBuf| {
            facts.domains[link.domain].has(&Resource::System) && facts.is_in_system(path)
        };
        for &action in actions {
            match &link.target {
                Target::Path(path) if link.via == Via::Program && in_system(path) => {}
                Target::Path(path) if link.on_request => self.requestable(link, action, path),
                Target::Path(path) => self.path(link, action, path, link.holes.clone()),
                Target::System => self.add(holder, action, SYSTEM),
                Target::Terminal => self.add(holder, action, Node::Terminal),
                Target::Domain(other) => self.add(
                    holder,
                    action,
                    Node::Domain(facts.domain_name(*other).into()),
                ),
                // The path that implies one of these is listed.
                Target::Net | Target::Site(_) | Target::Processes | Target::Scratch => {}
            }
        }
    }

    fn path(&mut self, link: &Link, action: &'static str, path: &Path, holes: Vec<PathBuf>) {
        let facts = &self.analysis.facts;
        let mut target = Node::File(facts.layout.shorten(path).into()).to_string();
        for (index, hole) in holes.iter().enumerate() {
            target += if index == 0 { " except " } else { ", " };
            target += &facts.layout.shorten(hole).to_string_lossy();
        }
        if link.on_request {
            target += " on request";
        }
        self.permits.insert(Permit {
            holder: facts.domain_name(link.domain).into(),
            action,
            target,
            path: Some(path.into()),
            holes,
            on_request: link.on_request,
        });
    }

    /// The parts of a grant on request that some label within the domain's reach would open.
    fn requestable(&mut self, link: &Link, action: &'static str, root: &Path) {
        let facts = &self.analysis.facts;
        let (zones, top) = (&facts.zones, facts.zones.cell(root));
        let needed = if action == "write" {
            Right::ReadWrite
        } else {
            Right::Read
        };
        let path = |zone: usize| if zone == top { root } else { zones.path(zone) };
        let is_open = |zone: usize| {
            facts
                .parties
                .rights(link.domain, &facts.zone_labels[zone])
                .1
                >= needed
                && !facts.folders.holds(path(zone))
                && !is_in(&link.holes, path(zone))
        };
        let is_border =
            |zone: &usize| *zone == top || zones.parent(*zone).map(is_open) != Some(is_open(*zone));
        let (open, closed): (Vec<_>, Vec<_>) = zones
            .cells(root)
            .filter(is_border)
            .partition(|it| is_open(*it));
        for start in open.into_iter().map(path) {
            let holes = link
                .holes
                .iter()
                .map(AsRef::as_ref)
                .chain(closed.iter().map(|it| path(*it)));
            let holes = BTreeSet::<&Path>::from_iter(holes.filter(|it| it.starts_with(start)));
            self.path(
                link,
                action,
                start,
                holes.into_iter().map(Into::into).collect(),
            );
        }
    }

    fn regions(&mut self) {
        for region in &self.analysis.policy().regions {
            let node = Node::Region(region.name.value.clone());
            for (domain, right) in self.analysis.holders(&region.name) {
                self.add(domain.name(), "read", &node);
                if right == Right::ReadWrite {
                    self.add(domain.name(), "write", &node);
                }
            }
        }
    }

    fn calls(&mut self) {
        let analysis = self.analysis;
        let (facts, parties) = (&analysis.facts, &analysis.facts.parties);
        for caller in (0..parties.domains.len()).map(Some).chain([None]) {
            let holder = caller.map_or(crate::policy::HOST, |domain| facts.domain_name(domain));
            for &(callee, entry) in parties.requests(caller).calls.keys() {
                for entry in parties.entries(callee, entry) {
                    let action = match analysis.admission(caller, callee, entry) {
                        Admission::Allowed => "call",
                        Admission::Authenticate => "call-with-auth",
                        Admission::Denied(_) => continue,
                    };
                    let callee = &facts.policy.domains[callee];
                    self.add(
                        holder,
                        action,
                        format!("{}.{}", callee.name.value, callee.entries[entry].name.value),
                    );
                }
            }
        }
        for child in &parties.host.spawns {
            self.add(
                crate::policy::HOST,
                "spawn",
                Node::Domain(facts.domain_name(child.value).into()),
            );
        }
    }

    fn settings(&mut self) {
        let facts = &self.analysis.facts;
        for domain in &facts.domains {
            let name = domain.name.as_str();
            let shown = |address: &net::Address| match address {
                net::Address::Unix(path) => net::Address::Unix(facts.layout.shorten(path).into()),
                other => other.clone(),
            };
            for resource in domain.resources() {
                match resource {
                    Resource::Connect(address) => self.add(name, "connect", shown(address)),
                    Resource::NameServers { .. } => {
                        self.add(name, "connect", net::Address::Port(net::DNS_PORT))
                    }
                    Resource::Listen(address) => self.add(name, "listen", shown(address)),
                    Resource::Descriptor(_, difc_core::spec::Stream::ToHost) => {
                        self.add(name, "write", Node::Host)
                    }
                    Resource::Accept(port) => self.add(name, "accept", net::Address::Port(*port)),
                    Resource::Descriptor(number, Stream::Inherited) => {
                        self.add(name, "inherit", number)
                    }
                    Resource::Descriptor(_, Stream::Systemd(socket)) => {
                        self.add(name, "listen", format!("systemd:{socket}"))
                    }
                    Resource::Own(own) => match own {
                        Own::Folder(folder) => self.add(name, "have-own", folder.display()),
                        Own::Proc => self.add(name, "have-own", "/proc"),
                        Own::Ipc => self.add(name, "have-own", "IPC"),
                        Own::Terminals => self.add(name, "have-own", "terminals"),
                        Own::Loopback => self.add(name, "have-own", "loopback"),
                    },
                    // The links list these, or they are a part of `system` or of the domain itself.
                    _ => {}
                }
            }
            // Every domain gets the variables before those that name the locale.
            let stated = domain
                .command
                .env
                .iter()
                .skip_while(|variable| !matches!(variable, Variable::PassAll(_)));
            for variable in stated {
                if let Variable::Pass(variable) = variable {
                    self.add(name, "getenv", variable.display());
                }
            }
            let class = (!domain.syscalls.compute).then_some("default");
            for call in class
                .into_iter()
                .chain(domain.syscalls.allow.iter().map(String::as_str))
            {
                self.add(name, "syscall", call);
            }
        }
    }
}
