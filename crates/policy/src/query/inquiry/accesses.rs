//! What each kind of access needs.

use std::path::Path;
use std::sync::Arc;

use super::Inquiry;
use crate::check::exceptions::is_in;
use crate::check::links::{Link, Peer, Target, targets};
use crate::check::rules::{Direction, Mode};
use crate::query::edit::{Change, Table};
use crate::query::explain::{Action, Object};
use crate::run::Run;
use crate::{Address, Feed, Glob, Match, Node, Span, Start, Via};

impl Inquiry<'_> {
    pub(super) fn file(&mut self, domain: usize, writes: bool, named: &Path) {
        let facts = &self.analysis.facts;
        let (real, stated) = (facts.locate(named), &facts.policy.domains[domain]);
        let (mode, via, way) = if writes {
            (Mode::Both, Via::Write, Direction::Out)
        } else {
            (Mode::Read, Via::Read, Direction::In)
        };
        let in_system = facts
            .layout
            .system
            .iter()
            .any(|path| real.starts_with(path));
        let shown = facts.layout.shorten(&real);
        let lack = format!(
            "no grant lets `{}` {} `{}`",
            self.name(domain),
            via.as_str(),
            shown.display()
        );
        let change = Change::Grant(
            domain,
            via.as_str(),
            facts
                .layout
                .shorten(&facts.folders.unfold(&real, stated))
                .into(),
        );

        let reached = targets(&real, facts.layout.scratch.as_deref());
        if reached.is_empty() {
            let mut grants = stated
                .write
                .iter()
                .chain(stated.read.iter().filter(|_| !writes));
            match stated.has_system()
                || grants.any(|grant| real.starts_with(facts.real(&grant.path)))
            {
                true => self.ground(
                    Span::NONE,
                    "this device keeps nothing, so no label applies".to_owned(),
                ),
                false => self.missing.push((lack, Some(change))),
            }
            return;
        }
        let covers = |link: &Link| match &link.target {
            Target::Path(path) => {
                let is_withheld = link.on_request && facts.folders.holds(&real);
                link.mode.moves(way)
                    && real.starts_with(path)
                    && !is_in(&link.holes, &real)
                    && !link.holes.iter().any(|hole| is_matched(path, hole, &real))
                    && !is_withheld
            }
            Target::System => in_system && !writes,
            _ => false,
        };
        for target in reached {
            self.judge(
                link(domain, mode, target, via),
                covers,
                (lack.clone(), Some(change.clone())),
            );
        }
        self.missing.dedup();
        let asks = |it: &Link| it.domain == domain && it.on_request && covers(it);
        if !self.is_allowed() && self.analysis.links.iter().any(asks) {
            self.relabel_for(domain, writes, &real);
        }
        self.path = Some(real);
    }

    /// A file on request is judged by the label of that moment, which the domain may change first.
    fn relabel_for(&mut self, domain: usize, writes: bool, real: &Path) {
        let run = Run::new(Arc::new(self.analysis.clone()));
        if run.could_open(domain, real, writes).is_ok() {
            self.findings.clear();
            let text = format!(
                "`{}` has to change its label first, and may",
                self.name(domain)
            );
            self.ground(Span::NONE, text);
        }
    }

    pub(super) fn terminal(&mut self, domain: usize, writes: bool) {
        let (mode, via, way) = if writes {
            (Mode::Send, Via::Stdout, Direction::Out)
        } else {
            (Mode::Read, Via::Stdin, Direction::In)
        };
        let lack = format!(
            "no stream of `{}` is the terminal in that direction",
            self.name(domain)
        );
        let change = match self.analysis.streams[domain].stdin {
            // Its standard input is taken.
            Feed::Pipe(_) if !writes => Change::Grant(domain, "read", "/dev/tty".into()),
            _ => Change::Set(domain, via.as_str(), "terminal".into()),
        };
        let grants = |link: &Link| link.target == Target::Terminal && link.mode.moves(way);
        self.judge(
            link(domain, mode, Target::Terminal, via),
            grants,
            (lack, Some(change)),
        );
    }

    pub(super) fn pipe(&mut self, writer: usize, reader: usize) {
        self.actor = Some(writer);
        let lack = format!(
            "`{}` does not pipe into `{}`",
            self.name(writer),
            self.name(reader)
        );
        let change =
            (writer != reader).then(|| Change::Set(writer, "stdout", self.name(reader).into()));
        let grants = |link: &Link| {
            link.target == Target::Domain(reader)
                && matches!(link.via, Via::Stdout | Via::Stderr | Via::Descriptor)
        };
        self.judge(
            link(writer, Mode::Send, Target::Domain(reader), Via::Stdout),
            grants,
            (lack, change),
        );
    }

    pub(super) fn net(&mut self, domain: usize, action: Action, object: &Object) {
        let stated = &self.analysis.policy().domains[domain];
        let lists = [
            (Action::Connect, &stated.connect),
            (Action::Listen, &stated.listen),
        ];
        let either = matches!(action, Action::Read | Action::Write);
        let grants = lists
            .into_iter()
            .filter(|(it, _)| either || *it == action)
            .flat_map(|(it, list)| list.iter().map(move |address| (it.as_str(), address)));
        let passed = stated.accept.iter().filter(|_| either);
        let mut grants = grants.chain(passed.map(|address| ("accept", address)));
        let asked = match object {
            Object::Address(address) => Some(address.clone()),
            Object::Node(Node::Endpoint(endpoint)) => Some(Address::Endpoint(endpoint.clone())),
            _ => None,
        };
        let (facts, name) = (&self.analysis.facts, self.name(domain));
        let covers = |grant: &Address| match (grant, &asked) {
            (Address::Unix(path), Some(Address::Unix(it))) => facts.real(path) == facts.locate(it),
            (Address::Unix(_), _) => false,
            (Address::Port(port), Some(Address::Endpoint(it))) => *port == it.port(),
            (Address::Endpoint(endpoint), Some(Address::Endpoint(it))) => endpoint.covers(it),
            (_, asked) => asked.as_ref().is_none_or(|asked| asked == grant),
        };
        let (connects, address) = match grants.find(|(_, address)| covers(address)) {
            Some((it, address)) => {
                let text = format!("the `{it}` of `{name}` grants it");
                self.ground(address.span, text);
                (it == "connect", address.value.clone())
            }
            None => {
                let action = if either { Action::Connect } else { action };
                let what = asked.as_ref().map_or("port".to_owned(), Address::to_string);
                // With no address asked for, HTTPS stands for any.
                let (key, address) = (action.as_str(), asked.unwrap_or(Address::Port(443)));
                let change = Change::Open(domain, key, address.clone());
                self.missing
                    .push((format!("`{name}` has no {what} in `{key}`"), Some(change)));
                (action == Action::Connect, address)
            }
        };
        if let Address::Unix(path) = &address {
            self.path = Some(facts.locate(path));
        }
        for target in facts.reached(&address, connects) {
            self.findings
                .extend(facts.judge(&link(domain, Mode::Both, target, Via::Connect)));
        }
    }

    pub(super) fn region(&mut self, domain: usize, writes: bool, region: usize) {
        let (facts, name) = (&self.analysis.facts, self.name(domain));
        if facts.parties.considered[region]
            .as_ref()
            .is_some_and(|domains| !domains.contains(domain))
        {
            let change = Change::Add(Table::Region(region), "domains", vec![name.into()]);
            self.missing.push((
                format!("the region's `domains` does not name `{name}`"),
                Some(change),
            ));
        }
        let right = self.analysis.audiences.right(domain, region);
        self.ground(
            facts.policy.regions[region].name.span,
            format!("the labels give `{name}` the right `{right}`"),
        );
        let (this, peer) = (facts.party(Peer::Domain(domain)), Peer::Region(region));
        let findings = facts.parties.findings(
            this,
            if writes { Mode::Both } else { Mode::Read },
            facts.party(peer),
        );
        self.findings
            .extend(findings.map(|verdict| (peer, verdict)));
    }

    pub(super) fn call(&mut self, callee: usize, entry: usize) {
        let facts = &self.analysis.facts;
        self.entry = Some((callee, entry));
        let calls = &facts.parties.requests(self.actor).calls;
        if let Some(&span) = calls
            .get(&(callee, Some(entry)))
            .or(calls.get(&(callee, None)))
        {
            self.ground(
                span,
                "`calls` grants it, and the entry accepts this caller".to_owned(),
            );
        }
        let admission = facts.parties.admission(self.actor, callee, entry);
        self.findings.extend(
            admission
                .into_iter()
                .map(|verdict| (Peer::Domain(callee), verdict)),
        );
        if let Some(domain) = self.actor {
            self.findings.extend(facts.judge(&link(
                domain,
                Mode::Both,
                Target::Domain(callee),
                Via::Call,
            )));
        }
    }

    pub(super) fn spawn(&mut self, child: usize) {
        let (facts, name) = (&self.analysis.facts, self.name(child));
        if facts.policy.domains[child].start.value != Start::OnDemand {
            let change = Change::Set(child, "start", "on-demand".into());
            self.missing
                .push((format!("`{name}` starts at launch"), Some(change)));
        }
        match facts
            .parties
            .requests(self.actor)
            .spawns
            .iter()
            .find(|it| it.value == child)
        {
            Some(listed) => self.ground(listed.span, "`spawns` grants it".to_owned()),
            None => {
                let change = Change::Add(
                    self.actor.map_or(Table::Host, Table::Domain),
                    "spawns",
                    vec![name.into()],
                );
                self.missing
                    .push((format!("`spawns` does not name `{name}`"), Some(change)));
            }
        }
        if let Some(parent) = self.actor {
            self.findings =
                facts.judge(&link(parent, Mode::Both, Target::Domain(child), Via::Spawn));
        }
    }
}

/// Whether `hole`, taken as a pattern beneath `root`, matches `real`.
fn is_matched(root: &Path, hole: &Path, real: &Path) -> bool {
    let glob = hole.strip_prefix(root).ok().and_then(Glob::new);
    glob.zip(real.strip_prefix(root).ok())
        .is_some_and(|(glob, rest)| glob.test(rest) == Match::Yes)
}

fn link(domain: usize, mode: Mode, target: Target, via: Via) -> Link {
    Link {
        holes: Vec::new(),
        on_request: false,
        domain,
        mode,
        target,
        via,
        span: Span::NONE,
    }
}
