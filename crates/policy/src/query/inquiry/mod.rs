//! The grants and the rules that bear on one question.

mod accesses;

use std::path::PathBuf;

use difc_core::flows::Link;
use difc_core::labels::{Peer, Reason};
use difc_core::spec::{Other, Selection};

use super::edit::Change;
use super::explain::{Action, Object, Question};
use crate::models::Verdict;
use crate::{Analysis, Annotation, Diagnostic, Diagnostics, Node, Selector, Span};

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
            facts.names.resolve(
                &facts.policy,
                end,
                Span::NONE,
                |path| facts.locate(path),
                &mut found,
            )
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
            (_, Selection::File(path), Some(domain)) => {
                inquiry.file(domain, writes, &path, question)
            }
            (_, Selection::Region(region), Some(domain)) => inquiry.region(domain, writes, region),
            (_, Selection::Terminal, Some(domain)) => inquiry.terminal(domain, writes),
            (object, Selection::Net | Selection::Endpoint(_), Some(domain)) => {
                inquiry.net(domain, question.action, object)
            }
            (_, Selection::Secret(_), _) => {
                let error = Diagnostic::error(
                    "no domain can read or write a secret, which only a gateway has",
                );
                return Err(error.help("`difc flows` shows where it goes").into());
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

    /// The links of a domain that have some property.
    fn links(&self, domain: usize, is_wanted: impl Fn(&Link) -> bool) -> Vec<Link> {
        let links = self.analysis.facts.links().iter();
        links
            .filter(|link| link.domain == domain && is_wanted(link))
            .cloned()
            .collect()
    }

    /// Judges `wanted` as the policy would. Its mode is that of the link which grants it, if one does.
    fn judge(&mut self, wanted: Link, granting: &[Link], lack: (String, Option<Change>)) {
        let facts = &self.analysis.facts;
        let judged = granting.iter().map(|link| {
            let asked = Link {
                target: wanted.target.clone(),
                // Under a `write` grant too, a file can be asked for only to be read.
                mode: if link.on_request {
                    wanted.mode
                } else {
                    link.mode
                },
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
        self.granted_by(link);
    }

    fn granted_by(&mut self, link: &Link) {
        self.ground(
            link.span,
            format!(
                "the `{}` of `{}` grants it{}",
                link.via.as_str(),
                self.name(link.domain),
                if link.on_request { " on request" } else { "" }
            ),
        );
    }
}
