//! The domains and objects of a policy, as the models see them.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Vocabulary;
use crate::models::compartments::Compartment;
use crate::models::levels::{Level, Order};
use crate::models::tags::Capability;
use crate::models::{Set, categories, tags};
use crate::net::Endpoint;
use crate::origin::{Span, Spanned};
use crate::paths::Params;

/// One party, with one set of labels.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Peer {
    Domain(usize),
    Region(usize),
    /// A cell of the labelled paths.
    Zone(usize),
    Net,
    Site(usize),
    Terminal,
}

/// An endpoint that the policy names.
#[derive(Debug, Clone)]
pub struct Site {
    pub endpoint: Endpoint,
    /// Without labels of its own it has those of the network, and passes data to and from it.
    pub own: Option<Object>,
}

impl Site {
    /// Whether `net` stands for it too. Only a label on a loopback port takes it out.
    pub fn is_in_net(&self) -> bool {
        self.own.is_none() || !self.endpoint.is_loopback()
    }
}

/// The labels of a file, a region, the network or the terminal.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Object {
    /// All must be reached. A file has those of the folders above it too.
    pub levels: Set<Level>,
    pub categories: categories::Label,
    pub tags: tags::Label,
}

impl Object {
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
pub struct Requests {
    /// By callee and entry. `None` stands for all its entries.
    pub calls: BTreeMap<(usize, Option<usize>), Span>,
    pub spawns: Vec<Spanned<usize>>,
}

/// An entry point.
#[derive(Debug, Clone)]
pub struct Gate {
    /// `None` among the callers is the host.
    pub callers: Option<Set<Option<usize>>>,
    pub level: Option<Level>,
    pub has_auth: bool,
}

/// A domain.
#[derive(Debug, Clone)]
pub struct Subject {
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
pub struct Parties {
    pub order: Order,
    pub global: Arc<Set<Capability>>,
    pub domains: Vec<Subject>,
    pub host: Requests,
    pub regions: Vec<Object>,
    /// By region, those that its `domains` lists. `None` stands for all.
    pub considered: Vec<Option<Set<usize>>>,
    /// By entry of `[files]`, its own labels.
    pub files: Vec<Object>,
    pub net: Object,
    /// Sorted.
    pub sites: Vec<Site>,
    pub terminal: Object,
}

impl Parties {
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

    /// Gives each domain's `potential` what `controls` and chains of `delegates` could bring it.
    pub fn spread_capabilities(&mut self, names: &Vocabulary) {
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
