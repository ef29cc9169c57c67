//! From a policy and its layout to decisions.
//!
//! The steps, in order: `validate` looks at single values; `names`, `resolve`, `parties` and `facts`
//! turn names and paths into the models' types; `streams` and `regions` decide what the policy
//! leaves open; `links` lists every way in which data can move; `grants` holds those against the
//! `rules`; `claims` proves each `never` on the flow graph; `tenants` does it all again for two tenants.

pub(crate) mod exceptions;
mod facts;
mod grants;
pub(crate) mod links;
pub(crate) mod names;
pub(crate) mod network;
pub(crate) mod parties;
pub(crate) mod regions;
mod resolve;
pub(crate) mod rules;
mod scope;
mod services;
mod streams;
mod tamper;
pub(crate) mod tenants;
mod unused;
mod validate;
mod view;
pub(crate) mod words;

use std::ops::Deref;
use std::sync::{Arc, OnceLock};

pub(crate) use facts::Facts;
pub use links::Via;
pub use streams::{Feed, Sink, Streams};
pub use view::{Admission, Caller, DomainView};

use crate::claims::{self, Claim};
use crate::graph::Graph;
use crate::{Diagnostics, Layout, Policy};

/// Decides everything about a policy, and accepts it only if it is sound.
///
/// # Errors
/// Every error in the policy, with its warnings.
pub fn check(policy: Policy, layout: Layout) -> Result<Checked, Diagnostics> {
    Analysis::new(policy, layout)?.into_checked()
}

/// A sound policy with its decisions: the only thing that a monitor should launch.
#[derive(Debug, Clone)]
pub struct Checked(Analysis);

impl Deref for Checked {
    type Target = Analysis;

    fn deref(&self) -> &Analysis {
        &self.0
    }
}

/// A policy with its decisions, whether or not it is sound. Questions about an unsound policy are
/// worth answering, because that is when people ask them.
#[derive(Debug, Clone)]
pub struct Analysis {
    pub(crate) facts: Facts,
    pub(crate) streams: Vec<Streams>,
    pub(crate) audiences: regions::Audiences,
    pub(crate) links: Vec<links::Link>,
    diagnostics: Diagnostics,
    /// One for each `never`.
    pub(crate) claims: Vec<Claim>,
    /// If the policy has tenants, its analysis for two of them.
    pub(crate) pair: Option<Arc<Self>>,
    /// Built on first use, which for most launches is never.
    graph: OnceLock<Graph>,
}

impl Analysis {
    /// Decides everything about a policy. See [`Analysis::diagnostics`] for what is wrong with it.
    ///
    /// # Errors
    /// If a name or a path in it cannot be resolved, or it is past a stated limit.
    pub fn new(policy: Policy, layout: Layout) -> Result<Self, Diagnostics> {
        let mut found = Diagnostics::new();
        if !policy.is_pair {
            validate::limits(&policy)?;
            validate::values(&policy, &mut found);
        }
        let Some(facts) = Facts::new(policy, layout, &mut found) else {
            found.sort();
            return Err(found);
        };
        let streams = streams::decide(&facts, &mut found);
        let audiences = regions::Audiences::new(&facts.parties);
        let links = links::collect(&facts, &streams);
        grants::mappings(&facts, &audiences, &mut found);
        grants::check(&facts, &links, &mut found);
        grants::calls(&facts, &mut found);
        tamper::check(&facts, &mut found);
        exceptions::check(&facts, &mut found);
        services::check(&facts, &mut found);

        let diagnostics = Diagnostics::new();
        let mut analysis = Self {
            facts,
            streams,
            audiences,
            links,
            diagnostics,
            claims: Vec::new(),
            pair: None,
            graph: OnceLock::new(),
        };
        claims::refute(&analysis, &mut found);
        analysis.pair = tenants::check(&analysis, &mut found).map(Arc::new);
        if !analysis.policy().is_pair {
            analysis.claims = claims::assess_all(&analysis, &mut found);
        }
        unused::check(&analysis, &mut found);
        found.sort();
        analysis.diagnostics = found;
        Ok(analysis)
    }

    /// The errors, then the warnings. Those of a [`Checked`] policy are all warnings.
    pub fn diagnostics(&self) -> &Diagnostics {
        &self.diagnostics
    }

    /// Accepts the policy if it is sound.
    ///
    /// # Errors
    /// Its diagnostics, if any of them is an error.
    pub fn into_checked(self) -> Result<Checked, Diagnostics> {
        if self.diagnostics.has_errors() {
            Err(self.diagnostics)
        } else {
            Ok(Checked(self))
        }
    }

    /// The policy that was analysed.
    pub fn policy(&self) -> &Policy {
        &self.facts.policy
    }

    /// The layout that it was analysed with.
    pub fn layout(&self) -> &Layout {
        &self.facts.layout
    }

    pub(crate) fn graph(&self) -> &Graph {
        self.graph.get_or_init(|| Graph::new(self))
    }
}

/// What is wrong with the names in a policy, which needs no layout.
pub(crate) fn misnamed(policy: &Policy) -> Diagnostics {
    let mut found = Diagnostics::new();
    match validate::limits(policy) {
        Ok(()) => drop(parties::Parties::new(
            policy,
            &names::Names::new(policy, &mut found),
            &mut found,
        )),
        Err(error) => found.push(error),
    }
    found
}
