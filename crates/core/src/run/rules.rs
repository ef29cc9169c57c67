//! The verdicts that need only the labels of those concerned. Nothing here changes during a run.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use super::context::SecurityContext;
use super::refusal::{Outcome, Refusal, denied, prefixed};
use super::tenants::{self, agree};
use crate::flows::{Flows, Place};
use crate::labels::{Labels, Member, Mode, Party, Reason};
use crate::models::levels::Level;
use crate::models::tags::Tag;
use crate::models::{Label, Verdict, categories};
use crate::origin::{Name, Spanned};
use crate::spec::Selection;

/// Categories that are owned and capabilities, written as in a policy: `c`, `t+`, `t-`.
pub type Privileges = Vec<String>;

#[derive(Debug)]
pub struct Rules {
    pub(super) flows: Arc<Flows>,
    /// By domain, how its instances start.
    pub(super) declared: Vec<SecurityContext>,
    /// By domain and then for the host, the vertices of the flow graph that it reaches directly.
    edges: Vec<OnceLock<BTreeSet<usize>>>,
}

impl Rules {
    pub(super) fn new(flows: Arc<Flows>) -> Self {
        let subjects = flows.parties.domains.iter().cloned().map(Arc::new);
        let declared = Vec::from_iter(
            subjects
                .enumerate()
                .map(|subject| SecurityContext(Some(subject))),
        );
        Self {
            edges: vec![OnceLock::new(); declared.len() + 1],
            declared,
            flows,
        }
    }

    /// The labels with which an instance of a domain starts, or with `None` the host's.
    pub fn at_launch(&self, domain: Option<usize>) -> SecurityContext {
        domain.map_or(SecurityContext(None), |domain| {
            self.declared[domain].clone()
        })
    }

    /// "`worker`", or "the host".
    pub(super) fn noun(&self, domain: Option<usize>) -> String {
        domain.map_or("the host".into(), |domain| {
            format!("`{}`", self.flows.domain_name(domain))
        })
    }

    /// A denial in words. The rule was asked about `this`, and `that` is the other party.
    pub(super) fn require(&self, verdict: Verdict<Reason>, this: &str, that: &str) -> Outcome {
        let clause = |reason| denied(self.flows.clause(this, that, reason));
        verdict.denial().map_or(Ok(()), clause)
    }

    /// Refuses if a domain's use of something would come to more than `limit`.
    ///
    /// # Errors
    /// [`Refusal::Quota`], naming `what` is counted.
    pub fn within(&self, domain: Option<usize>, total: usize, limit: usize, what: &str) -> Outcome {
        if domain.is_none() || total <= limit {
            return Ok(());
        }
        let name = self.noun(domain);
        Err(Refusal::Quota(format!(
            "{name} would pass its quota of {limit} {what}"
        )))
    }

    /// Whether the labels let an instance use an object, which is called `name`.
    pub(super) fn may_access(
        &self,
        this: &SecurityContext,
        mode: Mode,
        object: Party<'_>,
        name: &str,
    ) -> Outcome {
        let Some(party) = this.party() else {
            return Ok(());
        };
        let findings = self.flows.parties.findings(party, mode, object);
        self.require(findings.collect(), &self.noun(this.domain()), name)
    }

    /// Whether the labels let data move between two instances. The host may deal with any.
    pub(super) fn may_exchange(
        &self,
        this: &SecurityContext,
        mode: Mode,
        that: &SecurityContext,
    ) -> Outcome {
        tenants::keep_apart(&self.flows, this, mode, that)?;
        that.party().map_or(Ok(()), |party| {
            self.may_access(this, mode, party, &self.noun(that.domain()))
        })
    }

    pub(super) fn may_pass(&self, sender: &SecurityContext, receiver: &SecurityContext) -> Outcome {
        self.require_edge(sender.domain(), receiver.domain())?;
        self.may_exchange(sender, Mode::Send, receiver)
    }

    /// Whether one instance may change a run-time region that another has mapped, labels aside.
    pub(super) fn may_write_for(
        &self,
        writer: &SecurityContext,
        reader: &SecurityContext,
    ) -> Outcome {
        agree(
            &tenants::bindings(&self.flows, writer),
            &tenants::bindings(&self.flows, reader),
        )?;
        self.require_edge(writer.domain(), reader.domain())
    }

    /// Refuses unless the flow graph lets data go from one domain to another directly, or through a
    /// shared region. A path through a third domain does not count: a `never` may rest on that one.
    /// Nor does one through a region that a `never` excepts.
    pub(super) fn require_edge(&self, from: Option<usize>, to: Option<usize>) -> Outcome {
        let graph = self.flows.graph();
        let vertex = |domain: Option<usize>| domain.unwrap_or(graph.host());
        let reached = self.edges[from.unwrap_or(self.declared.len())].get_or_init(|| {
            let claims = self.flows.claims.iter();
            let excepted = claims.flat_map(|claim| &claim.except_through);
            let excepted =
                BTreeSet::from_iter(excepted.flat_map(|it| graph.select(&self.flows, it)));
            let (mut reached, mut pending) = (BTreeSet::new(), vec![vertex(from)]);
            while let Some(at) = pending.pop() {
                for next in graph.edges[at].iter().map(|edge| edge.to) {
                    let leads_on = match graph.places[next] {
                        Place::Region(region) => {
                            !self.flows.regions[region].per_instance && !excepted.contains(&next)
                        }
                        place => place == Place::Hub,
                    };
                    if reached.insert(next) && leads_on {
                        pending.push(next);
                    }
                }
            }
            reached.retain(|at| matches!(graph.places[*at], Place::Domain(_) | Place::Host));
            reached
        });
        if reached.contains(&vertex(to)) {
            return Ok(());
        }
        let (from, to) = (self.noun(from), self.noun(to));
        denied(format!("the flow graph has no edge from {from} to {to}"))
    }

    /// Whether a parent may learn how its child has ended, and what it printed.
    ///
    /// # Errors
    /// If the child's labels do not let it send to its parent.
    pub fn may_join(&self, parent: &SecurityContext, child: &SecurityContext) -> Outcome {
        let what = format!("cannot join {}", self.noun(child.domain()));
        (self.may_exchange(parent, Mode::Read, child)).map_err(prefixed(what))
    }

    /// Whether a parent may have a child's standard streams while that runs. Like a channel, they then have a
    /// say in both labels.
    ///
    /// # Errors
    /// Unless data may move both ways.
    pub fn may_pipe(&self, parent: &SecurityContext, child: &SecurityContext) -> Outcome {
        let what = format!("cannot have the streams of {}", self.noun(child.domain()));
        (self.may_exchange(parent, Mode::Both, child)).map_err(prefixed(what))
    }

    /// Whether an instance may read the message of its callee's panic. Nobody has reviewed what that quotes,
    /// so it does not leave a domain that is trusted to filter.
    pub fn may_see_panic(&self, caller: &SecurityContext, callee: &SecurityContext) -> bool {
        let mut trusted = self
            .flows
            .claims
            .iter()
            .flat_map(|claim| &claim.except_through);
        let is_trusted = trusted.any(|node| {
            callee
                .domain()
                .is_some_and(|domain| *node == Selection::Domain(domain))
        });
        caller.domain().is_none()
            || !is_trusted
                && self.describe(callee).1.is_empty()
                && self.may_pass(callee, caller).is_ok()
    }

    pub(super) fn labels(
        &self,
        level: Option<Level>,
        categories: &categories::Label,
        tags: &Label<Tag>,
    ) -> Labels {
        let names = &self.flows.vocabulary;
        let name = |member| Name::new(names.member_name(member));
        let tag = |tag| name(Member::Tag(tag));
        Labels {
            level: level
                .and_then(|level| names.level_name(level))
                .map(Name::new),
            label: Vec::from_iter(
                categories
                    .members()
                    .map(|crossing| name(Member::Category(crossing.member()))),
            ),
            secrecy: tags.secrecy().iter().map(tag).collect(),
            integrity: tags.integrity().iter().map(tag).collect(),
        }
    }

    /// Labels and privileges by name. Global capabilities are left out, and the host has neither.
    pub fn describe(&self, context: &SecurityContext) -> (Labels, Privileges) {
        let Some(subject) = context.subject() else {
            return Default::default();
        };
        let (names, categories) = (&self.flows.vocabulary, &subject.categories);
        let owned = categories.owns().iter();
        let owned = owned.map(|category| names.member_name(Member::Category(category)));
        let capabilities = subject.tags.capabilities().iter();
        let capabilities = capabilities.map(|capability| names.capability_name(capability));
        let mut labels = self.labels(
            Some(subject.level),
            categories.label(),
            subject.tags.label(),
        );
        let mut privileges = Vec::from_iter(owned.chain(capabilities));
        let tags = labels.secrecy.iter_mut().chain(&mut labels.integrity);
        for name in tags.map(|tag| &mut tag.value).chain(&mut privileges) {
            tenants::unfold(&self.flows, context, name);
        }
        (labels, privileges)
    }
}

pub(super) fn lists(domains: &[Spanned<usize>], other: &SecurityContext) -> bool {
    domains
        .iter()
        .any(|listed| Some(listed.value) == other.domain())
}
