//! From a policy and its layout to decisions.
//!
//! The steps, in order: `validate` looks at single values; `names`, `resolve` and `parties` turn names
//! into the models' types; [`lower`](crate::lower) makes the `Spec`; the core verifies that, and
//! `violations` words what it finds. `tenants` does it all again for two tenants. The rest is lint.

mod embedding;
mod exceptions;
mod facts;
mod http;
pub(crate) mod names;
mod network;
mod origins;
mod parties;
mod resolve;
mod scope;
mod services;

mod tamper;
pub(crate) mod tenants;
mod unused;
mod validate;
mod view;
mod violations;
pub(crate) mod words;

use std::ops::Deref;
use std::sync::Arc;

use difc_core::flows::{Flows, Graph};
use difc_core::{Verified, verify};

pub(crate) use facts::Facts;

pub use view::{Admission, Caller, DomainView};

use crate::claims::{self, Claim};

use crate::{Diagnostic, Diagnostics, Layout, Policy, Private};

/// Decides everything about a policy, and accepts it only if it is sound.
///
/// # Errors
/// Every error in the policy, with its warnings.
pub fn check(policy: Policy, layout: Layout) -> Result<Checked, Diagnostics> {
    Analysis::new(policy, layout)?.into_checked()
}

/// A sound policy with its decisions.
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
    verified: Option<Verified>,
    diagnostics: Diagnostics,
    /// One for each `never`.
    pub(crate) claims: Vec<Claim>,
    /// If the policy has tenants, its analysis for two of them.
    pub(crate) pair: Option<Arc<Self>>,
}

impl Analysis {
    /// Decides everything about a policy. See [`Analysis::diagnostics`] for what is wrong with it.
    ///
    /// # Errors
    /// If a name or a path in it cannot be resolved, or it is past a stated limit.
    pub fn new(policy: Policy, layout: Layout) -> Result<Self, Diagnostics> {
        let has_two_specs = policy
            .domains
            .iter()
            .any(|domain| *domain.private == Private::IfAvailable);
        let other = (has_two_specs && !policy.is_pair).then(|| {
            let mut layout = layout.clone();
            layout.machine.allows_views ^= true;
            Self::for_machine(policy.clone(), layout)
        });
        let mut analysis = Self::for_machine(policy, layout)?;
        if let Some(other) = other.transpose()? {
            let note = match other.layout().machine.allows_views {
                true => "that is so on a machine where `private = \"if-available\"` gives a view",
                false => "that is so on a machine where `private = \"if-available\"` gives no view",
            };
            let is_new = |found: &Diagnostic| {
                found.is_error()
                    && !analysis
                        .diagnostics
                        .iter()
                        .any(|own| own.message == found.message)
            };
            let errors = Vec::from_iter(other.diagnostics.into_iter().filter(is_new));
            analysis
                .diagnostics
                .extend(errors.into_iter().map(|error| error.note(note)));
            analysis.diagnostics.sort();
        }
        Ok(analysis)
    }

    fn for_machine(policy: Policy, layout: Layout) -> Result<Self, Diagnostics> {
        let mut found = Diagnostics::new();
        if !policy.is_pair {
            validate::limits(&policy)?;
            validate::values(&policy, &mut found);
        }
        let Some(facts) = Facts::new(policy, layout, &mut found) else {
            found.sort();
            return Err(found);
        };
        let pair = tenants::pair(&facts);
        let sound_pair = pair
            .as_ref()
            .and_then(|pair| pair.as_ref().ok()?.verified());
        let verdict = verify(&facts.flows, sound_pair);
        violations::report(
            &facts,
            verdict.as_ref().err().map_or(&[], Vec::as_slice),
            &mut found,
        );
        violations::refused_calls(&facts, &mut found);
        tamper::check(&facts, &mut found);
        http::authorities(&facts, &mut found);
        exceptions::check(&facts, &mut found);
        services::check(&facts, &mut found);
        let mut analysis = Self {
            facts,
            verified: verdict.ok(),
            diagnostics: Diagnostics::new(),
            claims: Vec::new(),
            pair: pair
                .and_then(|pair| tenants::report(pair, &mut found))
                .map(Arc::new),
        };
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
        if self.verified().is_none() {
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
        self.facts.graph()
    }

    /// Its `Spec`, sound or not, with all that follows from that.
    #[doc(hidden)]
    pub fn spec(&self) -> &Arc<Flows> {
        &self.facts.flows
    }

    /// The same as the sandbox takes it, if the policy has no errors.
    #[doc(hidden)]
    pub fn verified(&self) -> Option<&Verified> {
        self.verified
            .as_ref()
            .filter(|_| !self.diagnostics.has_errors())
    }
}

/// What is wrong with the names in a policy, which needs no layout.
pub(crate) fn misnamed(policy: &Policy) -> Diagnostics {
    let mut found = Diagnostics::new();
    match validate::limits(policy) {
        Ok(()) => drop(parties::parties(
            policy,
            &names::Names::new(policy, &mut found),
            &mut found,
        )),
        Err(error) => found.push(error),
    }
    found
}
