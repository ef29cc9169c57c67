//! Who may do what, as one flat list.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::path::{Path, PathBuf};

use difc_core::flows::{Link, Target};
use difc_core::labels::Mode;
use difc_core::net;
use difc_core::paths::within;
use difc_core::spec::{Own, Resource, Stream, Variable};

use super::region_rights::RegionRights;
use crate::policy::HOST;
use crate::{Admission, Analysis, Node, Right, Trust, Via};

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

impl Permit {
    /// One that is not about a file.
    pub(super) fn new(holder: &str, action: &'static str, target: String) -> Self {
        Self {
            holder: holder.into(),
            action,
            target,
            path: None,
            holes: Vec::new(),
            on_request: false,
        }
    }
}

impl fmt::Display for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} may {} {}", self.holder, self.action, self.target)
    }
}

/// The target that stands for the whole system set.
pub(super) const SYSTEM: &str = "system";

impl Analysis {
    /// Every right that the policy gives at launch, sorted by holder. A domain's right to its own
    /// program counts as a `read` where the system set does not include it, and `syscall default`
    /// stands for all that the default filter allows beyond `compute`.
    pub fn permits(&self) -> Vec<Permit> {
        Permits::new(self).iter().collect()
    }
}

/// The same, one holder at a time, for when they might not all fit in memory.
#[derive(Debug)]
pub struct Permits<'a> {
    analysis: &'a Analysis,
    trusted: HashMap<String, Trust>,
    regions: RegionRights<'a>,
}

impl<'a> Permits<'a> {
    /// Those of a policy.
    pub fn new(analysis: &'a Analysis) -> Self {
        Self::less_regions_of(analysis, None)
    }

    /// Without the rights to regions that `other` gives too.
    pub(super) fn less_regions_of(analysis: &'a Analysis, other: Option<&'a Analysis>) -> Self {
        let trusted = analysis.trusted().into_iter();
        Self {
            analysis,
            trusted: trusted.map(|it| (it.domain.clone(), it)).collect(),
            regions: RegionRights::new(analysis, other),
        }
    }

    /// All of them, sorted.
    pub fn iter(&self) -> impl Iterator<Item = Permit> {
        self.holders().flat_map(|holder| self.of(holder))
    }

    pub(super) fn holders(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        let domains = self.analysis.domains().map(|domain| domain.name());
        BTreeSet::from_iter(domains.chain([HOST])).into_iter()
    }

    /// Those of a domain or of `host`, sorted.
    pub fn of(&self, holder: &str) -> Vec<Permit> {
        let mut permits = self.apart_from_regions(holder);
        if let Some(domain) = self.analysis.facts.names.domains.get(holder) {
            for (action, needed) in [("read", Right::Read), ("write", Right::ReadWrite)] {
                let permit = |name| Permit::new(holder, action, ["region:", name].concat());
                permits.extend(self.regions.with(domain, needed).into_iter().map(permit));
            }
        }
        permits.sort();
        permits
    }

    /// The same, less its rights to regions.
    pub fn apart_from_regions(&self, holder: &str) -> Vec<Permit> {
        let facts = &self.analysis.facts;
        let mut list = List {
            analysis: self.analysis,
            permits: BTreeSet::new(),
        };
        if holder == HOST {
            list.calls(None);
            for child in &facts.parties.host.spawns {
                let child = Node::Domain(facts.domain_name(child.value).into());
                list.add(HOST, "spawn", child);
            }
        } else if let Some(domain) = facts.names.domains.get(holder) {
            // Links are in the order of their domains.
            let first = facts.links().partition_point(|link| link.domain < domain);
            let links = facts.links()[first..].iter();
            links
                .take_while(|link| link.domain == domain)
                .for_each(|link| list.link(link));
            list.calls(Some(domain));
            list.settings(domain);
        }
        if let Some(trust) = self.trusted.get(holder) {
            for (action, what) in [
                ("declassify", &trust.declassifies),
                ("endorse", &trust.endorses),
            ] {
                what.iter().for_each(|it| list.add(holder, action, it));
            }
        }
        Vec::from_iter(list.permits)
    }
}

struct List<'a> {
    analysis: &'a Analysis,
    permits: BTreeSet<Permit>,
}

impl List<'_> {
    fn add(&mut self, holder: &str, action: &'static str, target: impl ToString) {
        self.permits
            .insert(Permit::new(holder, action, target.to_string()));
    }

    fn link(&mut self, link: &Link) {
        let facts = &self.analysis.facts;
        let holder = facts.domain_name(link.domain);
        let actions: &[&'static str] = match (link.via, link.mode) {
            (Via::Spawn, _) => &["spawn"],
            (Via::Control, _) => &["control"],
            (Via::Delegate, _) => &["delegate"],
            // These are listed by entry and by port.
            (Via::Call | Via::Http | Via::Connect | Via::Listen | Via::Accept, _) => &[],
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
        let is_left_out = within(&link.holes);
        let is_open = |zone: usize| {
            facts
                .parties
                .rights(link.domain, &facts.zone_labels[zone])
                .1
                >= needed
                && !facts.folders.holds(path(zone))
                && !is_left_out(path(zone))
        };
        let is_border =
            |zone: &usize| *zone == top || zones.parent(*zone).map(is_open) != Some(is_open(*zone));
        let (open, closed): (Vec<_>, Vec<_>) = zones
            .cells(root)
            .filter(is_border)
            .partition(|it| is_open(*it));
        let holes = link.holes.iter().map(AsRef::as_ref);
        let holes = BTreeSet::<&Path>::from_iter(holes.chain(closed.into_iter().map(path)));
        for start in open.into_iter().map(path) {
            let beneath = holes.range(start..).take_while(|it| it.starts_with(start));
            self.path(link, action, start, beneath.map(Into::into).collect());
        }
    }

    fn calls(&mut self, caller: Option<usize>) {
        let analysis = self.analysis;
        let (facts, parties) = (&analysis.facts, &analysis.facts.parties);
        let holder = caller.map_or(HOST, |domain| facts.domain_name(domain));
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

    fn settings(&mut self, domain: usize) {
        let facts = &self.analysis.facts;
        let domain = &facts.domains[domain];
        let name = domain.name.as_str();
        let shown = |address: &net::Address| match address {
            net::Address::Unix(path) => net::Address::Unix(facts.layout.shorten(path).into()),
            other => other.clone(),
        };
        for resource in domain.resources() {
            match resource {
                Resource::Connect(address) => self.add(name, "connect", shown(address)),
                Resource::Http(rule) => {
                    let methods = if rule.methods.is_empty() {
                        &["*".to_owned()][..]
                    } else {
                        &rule.methods
                    };
                    for method in methods {
                        self.add(name, "request", format!("{method} {rule}"));
                        for secret in rule.secrets() {
                            self.add(
                                name,
                                "request",
                                format!(
                                    "{method} {rule} with secret:{}",
                                    facts.secrets[secret].name.value
                                ),
                            );
                        }
                    }
                    if let Some(ca) = &rule.ca {
                        self.add(
                            name,
                            "request",
                            format!(
                                "{} as vouched for by {}",
                                rule.endpoint,
                                facts.layout.shorten(ca).display()
                            ),
                        );
                    }
                }
                Resource::NameServers { .. } => {
                    self.add(name, "connect", net::Address::Port(net::DNS_PORT))
                }
                Resource::Listen(address) => self.add(name, "listen", shown(address)),
                Resource::Descriptor(_, Stream::ToHost) => self.add(name, "write", Node::Host),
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
