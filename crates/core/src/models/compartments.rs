//! Compartments, after Salus: who may enter whom, decided by identity and not by labels.
//!
//! ```
//! use difc_core::models::Verdict;
//! use difc_core::models::compartments::{Compartment, Denial, Issuer, Listing};
//!
//! let (bank, stranger) = (Issuer(1), Issuer(2));
//! let vault = Compartment::new(Some(bank)).trusting([bank]);
//! let plugin = Compartment::new(Some(stranger));
//!
//! let listing = Listing { by_caller: true, by_entry: true };
//! assert_eq!(plugin.may_call(&vault, listing), Verdict::Denied(Denial::CallerUntrusted));
//! ```

use super::{Set, Verdict};

/// Someone who signs reports. The caller has verified the signature.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Issuer(pub u64);

/// The identity of one running instance. It is never used again, so one that was checked once can
/// be trusted again.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Instance(pub(crate) u64);

impl Instance {
    /// The number by which guests know it.
    pub fn get(self) -> u64 {
        self.0
    }
}

/// The source of a run's instance identities. It ends rather than repeat one.
#[derive(Debug, Default)]
pub struct Instances(u64);

impl Iterator for Instances {
    type Item = Instance;

    fn next(&mut self) -> Option<Instance> {
        self.0 = self.0.checked_add(1)?;
        Some(Instance(self.0))
    }
}

/// Why an operation is refused.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Denial {
    /// The caller does not list the entry in its `calls`.
    NotInCalls,
    /// The entry's `callers` leaves the caller out.
    NotInCallers,
    /// The callee does not trust the caller's issuer.
    CallerUntrusted,
    /// The caller does not trust the callee's issuer.
    CalleeUntrusted,
    /// The actor does not control the compartment.
    NotController,
    /// The compartment, or one that it descends from, gave this system call up.
    Renounced(u32),
    /// The public section has been filled already.
    Sealed,
}

/// Whether each side of a call names the other.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Listing {
    /// The caller's `calls` covers the entry.
    pub by_caller: bool,
    /// The entry has no `callers`, or they include the caller.
    pub by_entry: bool,
}

impl Listing {
    /// Whether both do. This is all that is asked of the host, which is trusted.
    pub fn agrees(self) -> Verdict<Denial> {
        Verdict::require(self.by_caller, Denial::NotInCalls)
            .and(Verdict::require(self.by_entry, Denial::NotInCallers))
    }
}

/// What an actor is to the compartment that it acts on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Relation {
    /// The same instance.
    Itself,
    /// A domain that `controls` it.
    Controller,
    /// The embedding program.
    Host,
    /// Anyone else.
    Other,
}

impl Relation {
    /// Whether the actor may end the compartment, or restore it to its checkpoint.
    pub fn may_end(self) -> Verdict<Denial> {
        Verdict::require(self != Self::Other, Denial::NotController)
    }

    /// Whether the actor may [assign](super::tags::Principal::assign) it any label.
    pub fn may_assign(self) -> Verdict<Denial> {
        Verdict::require(
            matches!(self, Self::Controller | Self::Host),
            Denial::NotController,
        )
    }
}

/// A domain, as this model sees it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Compartment {
    issuer: Option<Issuer>,
    trusts: Option<Set<Issuer>>,
    renounced: Set<u32>,
    published: bool,
}

impl Compartment {
    /// A compartment signed by `issuer`, or by nobody, that deals with anyone.
    pub fn new(issuer: Option<Issuer>) -> Self {
        Self {
            issuer,
            ..Self::default()
        }
    }

    /// The same, dealing only with compartments signed by one of `issuers`.
    #[must_use]
    pub fn trusting(self, issuers: impl IntoIterator<Item = Issuer>) -> Self {
        Self {
            trusts: Some(Set::from_iter(issuers)),
            ..self
        }
    }

    /// Whether it deals with a compartment whose report is signed by `issuer`.
    pub fn trusts(&self, issuer: Option<Issuer>) -> bool {
        let among = |trusted: &Set<Issuer>| issuer.is_some_and(|issuer| trusted.contains(issuer));
        self.trusts.as_ref().is_none_or(among)
    }

    /// Whether it may call an entry of `callee`.
    pub fn may_call(&self, callee: &Self, listing: Listing) -> Verdict<Denial> {
        listing
            .agrees()
            .and(Verdict::require(
                callee.trusts(self.issuer),
                Denial::CallerUntrusted,
            ))
            .and(Verdict::require(
                self.trusts(callee.issuer),
                Denial::CalleeUntrusted,
            ))
    }

    /// Gives up the system call with this number for good.
    pub fn renounce(&mut self, call: u32) {
        self.renounced.insert(call);
    }

    /// Whether it still has the system call with this number.
    pub fn may_use(&self, call: u32) -> Verdict<Denial> {
        Verdict::require(!self.renounced.contains(call), Denial::Renounced(call))
    }

    /// `child` as it starts when this compartment creates it: without what this one gave up.
    #[must_use]
    pub fn spawn(&self, child: Self) -> Self {
        Self {
            renounced: child.renounced.union(&self.renounced),
            ..child
        }
    }

    /// Fills its public section, which is allowed once.
    pub fn publish(&mut self) -> Verdict<Denial> {
        let sealed = std::mem::replace(&mut self.published, true);
        Verdict::require(!sealed, Denial::Sealed)
    }
}
