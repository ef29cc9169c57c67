//! The grants and the rules that bear on one question.

use std::path::{Path, PathBuf};

use super::edit::{Change, Table};
use super::explain::{Action, Object, Question};
use crate::check::exceptions::is_in;
use crate::check::links::{Link, Peer, Target, targets};
use crate::check::names::Selection;
use crate::check::rules::{Direction, Mode, Reason};
use crate::check::words::Other;
use crate::models::Verdict;
use crate::{
    Address, Analysis, Annotation, Diagnostic, Diagnostics, Feed, Node, Selector, Span, Start, Via,
};

/// What the policy says for and against a question.
#[derive(Debug)]
pub(super) struct Inquiry<'a> {
    pub analysis: &'a Analysis,
    /// The domain whose access is judged. `None` is the host.
    pub actor: Option<usize>,
    /// The real path that is asked about.
    pub path: Option<PathBuf>,
    /// The domain and the entry that are asked about.
    pub entry: Option<(usize, usize)>,
    /// What grants it, before labels.
    grounds: Vec<Annotation>,
    /// What is not granted, each with the change that would grant it.
    pub missing: Vec<(String, Option<Change>)>,
    /// What the rules deny or waive.
    pub findings: Vec<(Peer, Verdict<Reason>)>,
}

impl<'a> Inquiry<'a> {
    pub fn new(analysis: &'a Analysis, question: &Question) -> Result<Self, Diagnostics> {
        let facts = &analysis.facts;
        let mut found = Diagnostics::new();
        let object = Selector::Node(match &question.object {
            Object::Node(node) => node.clone(),
            Object::Address(_) => Node::Net,
            Object::Entry(domain, _) => Node::Domain(domain.clone()),
        });
        let ends = [Selector::Node(question.actor.clone()), object];
        let [Some(actor), Some(object)] = ends.each_ref().map(|end| {
            facts
                .names
                .resolve(&facts.policy, end, Span::NONE, &mut found)
        }) else {
            return Err(found);
        };
        let actor = match (actor, question.action) {
            (Selection::Domain(domain), _) => Some(domain),
            (Selection::Host, Action::Call | Action::Spawn) => None,
            _ => {
                let error = Diagnostic::error(format!("`{}` is not a domain", question.actor));
                return Err(error
                    .help("the policy limits the host only in `call` and `spawn`")
                    .into());
            }
        };
        let (grounds, missing, findings) = Default::default();
        let mut inquiry = Self {
            analysis,
            actor,
            path: None,
            entry: None,
            grounds,
            missing,
            findings,
        };
        let writes = question.action == Action::Write;
        match (&question.object, object, actor) {
            (Object::Entry(_, entry), Selection::Domain(callee), _) => {
                let entry = facts.names.entries[callee].find_at(entry, Span::NONE, &mut found);
                inquiry.call(callee, entry.ok_or(found)?);
            }
            (_, Selection::Domain(child), _) if question.action == Action::Spawn => {
                inquiry.spawn(child)
            }
            (_, Selection::Domain(other), Some(domain)) if writes => inquiry.pipe(domain, other),
            (_, Selection::Domain(other), Some(domain)) => inquiry.pipe(other, domain),
            (_, Selection::File(path), Some(domain)) => inquiry.file(domain, writes, path),
            (_, Selection::Region(region), Some(domain)) => inquiry.region(domain, writes, region),
            (_, Selection::Terminal, Some(domain)) => inquiry.terminal(domain, writes),
            (object, Selection::Net | Selection::Endpoint(_), Some(domain)) => {
                inquiry.net(domain, question.action, object)
            }
            _ => {
                let error = Diagnostic::error(
                    "a domain meets the host only when the host calls or spawns it",
                );
                return Err(error.help("ask about `host call DOMAIN.ENTRY`").into());
            }
        }
        Ok(inquiry)
    }

    pub fn is_allowed(&self) -> bool {
        self.missing.is_empty()
            && self
                .findings
                .iter()
                .all(|(_, verdict)| verdict.is_allowed())
    }

    pub fn other(&self, peer: Peer) -> Other<'_> {
        Other {
            peer,
            path: self.path.as_deref(),
        }
    }

    pub fn reasons(&self) -> Vec<Annotation> {
        let (facts, allowed) = (&self.analysis.facts, self.is_allowed());
        let missing = self.missing.iter().map(|(text, _)| Annotation {
            span: Span::NONE,
            text: text.clone(),
        });
        let mut reasons: Vec<Annotation> = if allowed {
            self.grounds.clone()
        } else {
            missing.collect()
        };
        for &(peer, verdict) in self
            .findings
            .iter()
            .filter(|(_, it)| it.is_allowed() == allowed)
        {
            let Some(reason) = verdict.reason() else {
                continue;
            };
            let because = facts.because(self.actor.map(Peer::Domain), self.other(peer), reason);
            let text = match reason {
                _ if !allowed => because,
                Reason::Level(_) => format!("{because}, so the entry's `auth` decides"),
                Reason::Flow(_, crossing) => {
                    let ends = self.actor.map(Peer::Domain).into_iter().chain([peer]);
                    let mut waivers =
                        ends.filter(|&end| facts.party(end).waives(crossing.member()));
                    let waiver = waivers
                        .next()
                        .map(|end| facts.noun(end.into()))
                        .unwrap_or_default();
                    format!("{because}, but {waiver} has the privilege to disregard it")
                }
                _ => continue,
            };
            let span = self
                .actor
                .and_then(|domain| facts.origin(domain, peer, reason))
                .unwrap_or_default();
            reasons.push(Annotation { span, text });
        }
        reasons.dedup();
        reasons
    }

    fn ground(&mut self, span: Span, text: String) {
        self.grounds.push(Annotation { span, text });
    }

    fn name(&self, domain: usize) -> &'a str {
        self.analysis.facts.domain_name(domain)
    }

    /// Judges `wanted` as the policy would. Its mode is that of the link which grants it, if one does.
    fn judge(
        &mut self,
        wanted: Link,
        grants: impl Fn(&Link) -> bool,
        lack: (String, Option<Change>),
    ) {
        let facts = &self.analysis.facts;
        let granting = self
            .analysis
            .links
            .iter()
            .filter(|link| link.domain == wanted.domain && grants(link));
        let judged = granting.map(|link| {
            let asked = Link {
                target: wanted.target.clone(),
                ..link.clone()
            };
            (link, facts.judge(&asked))
        });
        // Of several grants, one that the labels accept is enough.
        let best = judged
            .min_by_key(|(_, findings)| findings.iter().filter(|(_, it)| !it.is_allowed()).count());
        let Some((link, findings)) = best else {
            self.findings.extend(facts.judge(&wanted));
            return self.missing.push(lack);
        };
        self.findings.extend(findings);
        self.ground(
            link.span,
            format!(
                "the `{}` of `{}` grants it",
                link.via.as_str(),
                self.name(link.domain)
            ),
        );
    }

    fn file(&mut self, domain: usize, writes: bool, named: &Path) {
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
                link.mode.moves(way) && real.starts_with(path) && !is_in(&link.holes, &real)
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
        self.path = Some(real);
    }

    fn terminal(&mut self, domain: usize, writes: bool) {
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

    fn pipe(&mut self, writer: usize, reader: usize) {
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

    fn net(&mut self, domain: usize, action: Action, object: &Object) {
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

    fn region(&mut self, domain: usize, writes: bool, region: usize) {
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

    fn call(&mut self, callee: usize, entry: usize) {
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

    fn spawn(&mut self, child: usize) {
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
