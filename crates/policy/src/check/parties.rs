//! The domains and objects of a policy, as the models see them.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::names::Names;
use super::network::{Site, sites};
use super::resolve::{Resolver, order};
use crate::models::compartments::Compartment;
use crate::models::levels::{self, Level, Order};
use crate::models::tags::Capability;
use crate::models::{Set, categories, tags};
use crate::{Diagnostic, Diagnostics, Labels, Params, Policy, Span, Spanned, Start};

/// The labels of a file, a region, the network or the terminal.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Object {
    /// All must be reached. A file has those of the folders above it too.
    pub levels: Set<Level>,
    pub categories: categories::Label,
    pub tags: tags::Label,
}

impl Object {
    pub fn new(labels: &Labels, names: &Names, found: &mut Diagnostics) -> Self {
        Self {
            levels: labels
                .level
                .iter()
                .filter_map(|level| names.level(level, found))
                .collect(),
            categories: names.categories(&labels.label, found).into_iter().collect(),
            tags: tags::Label::new(
                names.tags(&labels.secrecy, found),
                names.tags(&labels.integrity, found),
            ),
        }
    }

    pub fn union(&self, other: &Self) -> Self {
        Self {
            levels: self.levels.union(&other.levels),
            categories: self.categories.union(&other.categories),
            tags: self.tags.union(&other.tags),
        }
    }
}

/// What a domain or the host lists in `calls` and `spawns`.
#[derive(Debug, Clone, Default)]
pub(crate) struct Requests {
    /// By callee and entry. `None` stands for all its entries.
    pub calls: BTreeMap<(usize, Option<usize>), Span>,
    pub spawns: Vec<Spanned<usize>>,
}

/// An entry point.
#[derive(Debug, Clone)]
pub(crate) struct Gate {
    /// `None` among the callers is the host.
    pub callers: Option<Set<Option<usize>>>,
    pub level: Option<Level>,
    pub has_auth: bool,
}

/// A domain.
#[derive(Debug, Clone)]
pub(crate) struct Subject {
    pub level: Level,
    pub categories: categories::Principal,
    pub tags: tags::Principal,
    /// Its label at launch, with every capability that it could ever get.
    pub potential: tags::Principal,
    /// Whether a controller could give it, or one that delegates to it, any capability at all.
    pub unbounded: bool,
    /// Those of an instance. The analysis leaves them empty.
    pub params: Params,
    pub compartment: Compartment,
    pub gates: Vec<Gate>,
    pub requests: Requests,
    pub controls: Vec<Spanned<usize>>,
    pub delegates: Vec<Spanned<usize>>,
}

/// Everything in a policy that has labels, with every name resolved.
#[derive(Debug, Clone)]
pub(crate) struct Parties {
    pub order: Order,
    pub global: Arc<Set<Capability>>,
    pub domains: Vec<Subject>,
    pub host: Requests,
    pub regions: Vec<Object>,
    /// By region, the domains that are considered.
    pub considered: Vec<Option<Set<usize>>>,
    /// By entry of `[files]`, its own labels.
    pub files: Vec<Object>,
    pub net: Object,
    pub sites: Vec<Site>,
    pub terminal: Object,
}

impl Parties {
    /// Resolves every name. The result is of use only if that adds no error to `found`.
    pub fn new(policy: &Policy, names: &Names, found: &mut Diagnostics) -> Option<Self> {
        let order = order(policy, names, found);
        let global = Arc::new(Set::from_iter(
            names.capabilities(&policy.tags.global, found),
        ));
        let mut resolver = Resolver {
            policy,
            names,
            found,
        };
        resolver.mentions();
        let domains = policy
            .domains
            .iter()
            .map(|each| resolver.subject(each, &global))
            .collect();
        let host = policy
            .host
            .as_ref()
            .map(|host| resolver.requests(&host.calls, &host.spawns));
        let considered = policy.regions.iter().map(|region| {
            Some(Set::from_iter(
                names.domains.find_all(region.domains.as_ref()?, found),
            ))
        });
        let considered = considered.collect();
        let sites = sites(policy, names, found);
        let mut object = |labels: &Labels| Object::new(labels, names, found);
        let mut parties = Self {
            regions: policy
                .regions
                .iter()
                .map(|region| object(&region.labels))
                .collect(),
            files: policy
                .files
                .iter()
                .map(|file| object(&file.labels))
                .collect(),
            net: object(&policy.net),
            sites,
            terminal: object(&policy.terminal),
            order: order?,
            host: host.unwrap_or_default(),
            global,
            domains,
            considered,
        };
        parties.infer_levels(policy, names, found);
        parties.spread_capabilities(names);
        Some(parties)
    }

    /// What a domain, or with `None` the host, asks for.
    pub fn requests(&self, caller: Option<usize>) -> &Requests {
        caller.map_or(&self.host, |domain| &self.domains[domain].requests)
    }

    /// The tags that something has as a secrecy at launch. Only those can mark a secret.
    pub fn secrets(&self) -> Set<tags::Tag> {
        self.tag_labels()
            .flat_map(|label| label.secrecy().iter())
            .collect()
    }

    pub fn tag_labels(&self) -> impl Iterator<Item = &tags::Label> {
        let objects = self
            .files
            .iter()
            .chain(&self.regions)
            .chain(self.sites.iter().flat_map(|site| &site.own))
            .chain([&self.net, &self.terminal]);
        objects
            .map(|object| &object.tags)
            .chain(self.domains.iter().map(|each| each.tags.label()))
    }

    fn infer_levels(&mut self, policy: &Policy, names: &Names, found: &mut Diagnostics) {
        let stated = policy
            .domains
            .iter()
            .map(|domain| names.level(domain.labels.level.as_ref()?, &mut Diagnostics::new()));
        let calls = self
            .domains
            .iter()
            .enumerate()
            .flat_map(|(caller, subject)| {
                subject
                    .requests
                    .calls
                    .keys()
                    .map(move |&(callee, _)| (caller, callee))
            });
        match self
            .order
            .infer(&Vec::from_iter(stated), &Vec::from_iter(calls))
        {
            Ok(levels) => self
                .domains
                .iter_mut()
                .zip(levels)
                .for_each(|(each, level)| each.level = level),
            Err(levels::Error::NoBound(domain)) => {
                let name = &policy.domains[domain].name;
                let error = Diagnostic::error(format!("cannot infer a level for `{}`", name.value))
                    .at(
                        name.span,
                        "the levels of its callers have no greatest lower bound",
                    )
                    .help("give it a `level`");
                found.push(error);
            }
            Err(error) => found.push(Diagnostic::error(error.to_string())),
        }
    }

    /// Gives each domain's `potential` what `controls` and chains of `delegates` could bring it.
    fn spread_capabilities(&mut self, names: &Names) {
        let controlled: Vec<usize> = self
            .domains
            .iter()
            .flat_map(|each| &each.controls)
            .map(|each| each.value)
            .collect();
        let mut gained = vec![Vec::new(); self.domains.len()];
        for (giver, subject) in self.domains.iter().enumerate() {
            if !subject.delegates.is_empty() {
                for receiver in self.downstream(vec![giver]) {
                    gained[receiver].extend(subject.tags.capabilities().iter());
                }
            }
        }
        for (subject, gained) in self.domains.iter_mut().zip(gained) {
            let all = subject.tags.capabilities().iter().chain(gained);
            subject.potential = tags::Principal::new(subject.tags.label().clone(), all)
                .with_global(Arc::clone(&self.global));
        }
        if controlled.is_empty() {
            return;
        }
        let both = |tag| [Capability::Add(tag), Capability::Remove(tag)];
        let every: Arc<Set<Capability>> = Arc::new(names.all_tags().flat_map(both).collect());
        for domain in self.downstream(controlled) {
            let subject = &mut self.domains[domain];
            subject.potential = subject.tags.clone().with_global(Arc::clone(&every));
            subject.unbounded = true;
        }
    }

    /// By domain, whether a run can have an instance of it.
    pub fn startable(&self, policy: &Policy) -> Vec<bool> {
        let is_launched = |domain: &usize| *policy.domains[*domain].start == Start::Launch;
        let mut pending = Vec::from_iter((0..self.domains.len()).filter(is_launched));
        pending.extend(self.host.spawns.iter().map(|it| it.value));
        let mut starts = vec![false; self.domains.len()];
        while let Some(domain) = pending.pop() {
            if !std::mem::replace(&mut starts[domain], true) {
                pending.extend(
                    self.domains[domain]
                        .requests
                        .spawns
                        .iter()
                        .map(|it| it.value),
                );
            }
        }
        starts
    }

    /// The domains in `pending`, and all that they delegate to at any remove.
    pub fn downstream(&self, mut pending: Vec<usize>) -> Vec<usize> {
        let mut seen = vec![false; self.domains.len()];
        let mut reached = Vec::new();
        while let Some(domain) = pending.pop() {
            if !std::mem::replace(&mut seen[domain], true) {
                reached.push(domain);
                pending.extend(self.domains[domain].delegates.iter().map(|each| each.value));
            }
        }
        reached
    }
}
