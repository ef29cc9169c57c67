//! What each kind of access needs.

use std::path::Path;
use std::sync::Arc;

use difc_core::flows::{Link, Target};
use difc_core::labels::{Direction, Mode, Peer};

use difc_core::run::Run;

use difc_core::net;
use difc_core::spec::{Access, Opened, Resource, Stream};

use super::Inquiry;
use crate::check::tenants::unfold;
use crate::query::edit::{Change, Table};
use crate::query::explain::{Action, Object, Question};
use crate::{Address, Feed, Node, Span, Start, Via};

impl Inquiry<'_> {
    pub(super) fn file(&mut self, domain: usize, writes: bool, real: &Path, question: &Question) {
        let facts = &self.analysis.facts;
        let (mode, via, way) = if writes {
            (Mode::Both, Via::Write, Direction::Out)
        } else {
            (Mode::Read, Via::Read, Direction::In)
        };
        let mut lack = format!(
            "no grant lets `{}` {} `{}`",
            self.name(domain),
            via.as_str(),
            facts.layout.shorten(real).display()
        );
        let narrowest = unfold(&facts.folders, real, &facts.policy.domains[domain]);
        let change = Change::Grant(
            domain,
            via.as_str(),
            facts.layout.shorten(&narrowest).into(),
        );

        let (mut granting, mut reached) =
            (Vec::new(), Target::of_path(real, facts.scratch.as_deref()));
        let stated = &facts.domains[domain];
        if stated.own_folders().any(|folder| real.starts_with(folder)) {
            lack += "; in its view, that path lies in a folder of its own";
        }
        // A view protects only the names that exist.
        let existing = question
            .existing
            .as_deref()
            .filter(|existing| stated.view.is_some() && *existing != real);
        let above = existing
            .into_iter()
            .flat_map(|existing| facts.grants_for(domain, Access::File(existing, way)));
        let above = above.filter(|grant| matches!(grant.resource, Resource::Files(_)));
        for grant in facts
            .grants_for(domain, Access::File(real, way))
            .chain(above)
        {
            let (mode, on_request) = match &grant.resource {
                Resource::Files(files) if question.carved.contains(&files.tree) => {
                    lack += ": beside what `except` leaves out, only what exists is granted, and a folder above one that is left out cannot be listed";
                    continue;
                }
                Resource::Files(files) => (files.mode, files.opened == Opened::OnRequest),
                Resource::System => (Mode::Load, false),
                Resource::Descriptor(_, Stream::ToFile { path, .. }) if path == real => {
                    (Mode::Send, false)
                }
                // The labels have had their say on the grant itself, if they have any.
                _ => {
                    reached.clear();
                    (mode, false)
                }
            };
            granting.push(Link {
                on_request,
                ..Link::new(
                    domain,
                    mode,
                    Target::Path(real.into()),
                    grant.via,
                    grant.origin,
                )
            });
        }
        match granting.first() {
            None if reached.is_empty() => self.missing.push((lack.clone(), Some(change.clone()))),
            Some(first) if reached.is_empty() => self.granted_by(first),
            _ => {}
        }
        for target in reached {
            self.judge(
                link(domain, mode, target, via),
                &granting,
                (lack.clone(), Some(change.clone())),
            );
        }
        self.missing.dedup();
        if !self.is_allowed() && granting.iter().any(|link| link.on_request) {
            self.relabel_for(domain, writes, real);
        }
        self.path = Some(real.into());
    }

    /// A file on request is judged by the label of that moment, which the domain may change first.
    fn relabel_for(&mut self, domain: usize, writes: bool, real: &Path) {
        let run = Run::unverified(Arc::clone(self.analysis.spec()));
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
        let change = match self.analysis.facts.streams[domain].stdin {
            // Its standard input is taken.
            Feed::Pipe(_) if !writes => Change::Grant(domain, "read", "/dev/tty".into()),
            _ => Change::Set(domain, via.as_str(), "terminal".into()),
        };
        let grants = |link: &Link| link.target == Target::Terminal && link.mode.moves(way);
        self.judge(
            link(domain, mode, Target::Terminal, via),
            &self.links(domain, grants),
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
            &self.links(writer, grants),
            (lack, change),
        );
    }

    pub(super) fn net(&mut self, domain: usize, action: Action, object: &Object) {
        let (facts, name) = (&self.analysis.facts, self.name(domain));
        let stated = match object {
            Object::Address(address) => Some(address.clone()),
            Object::Node(Node::Endpoint(endpoint)) => Some(Address::Endpoint(endpoint.clone())),
            _ => None,
        };
        let asked = stated
            .as_ref()
            .map(|address| address.lower(|path| facts.locate(path)));
        let either = matches!(action, Action::Read | Action::Write);
        let granted = facts.domains[domain].grants.iter().find_map(|grant| {
            let (own, connects) = match &grant.resource {
                Resource::Connect(address) => (address.clone(), true),
                Resource::Http(rule) => (rule.address(), true),
                Resource::NameServers { .. } => (net::Address::Port(net::DNS_PORT), true),
                Resource::Listen(address) => (address.clone(), false),
                Resource::Accept(port) if either => (net::Address::Port(*port), false),
                _ => return None,
            };
            // With no address asked for, any on the network will do.
            let covers = asked
                .as_ref()
                .map_or(own.port().is_some(), |asked| own.covers(asked));
            (covers && (either || connects == (action == Action::Connect)))
                .then_some((grant, own, connects))
        });
        let (address, connects) = match granted {
            Some((grant, address, connects)) => {
                self.granted_by(&Link::new(
                    domain,
                    Mode::Both,
                    Target::Net,
                    grant.via,
                    grant.origin,
                ));
                (address, connects)
            }
            None => {
                let action = if either { Action::Connect } else { action };
                let what = stated
                    .as_ref()
                    .map_or("port".to_owned(), Address::to_string);
                // HTTPS stands for any port.
                let change = Change::Open(
                    domain,
                    action.as_str(),
                    stated.unwrap_or(Address::Port(443)),
                );
                self.missing.push((
                    format!("`{name}` has no {what} in `{}`", action.as_str()),
                    Some(change),
                ));
                (
                    asked.unwrap_or(net::Address::Port(443)),
                    action == Action::Connect,
                )
            }
        };
        if let net::Address::Unix(path) = &address {
            self.path = Some(path.clone());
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
        let right = self.analysis.facts.audiences().right(domain, region);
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

fn link(domain: usize, mode: Mode, target: Target, via: Via) -> Link {
    Link::new(domain, mode, target, via, Span::NONE)
}
