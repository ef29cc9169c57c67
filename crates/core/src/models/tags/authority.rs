//! The say that a tag's creator has over the tag's memory, after µTiles.

use crate::models::compartments::Instance;
use crate::models::{Right, Verdict};

/// Why an instance has no say.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum NotAuthorized {
    /// Only the creator lends the authority and takes it back.
    NotCreator,
    /// It is neither the creator nor the present delegate.
    NotInCharge,
}

/// Who is in charge of one tag's memory, and the most that anyone else may do to it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Authority {
    creator: Instance,
    delegate: Option<Instance>,
    ceiling: Right,
}

impl Authority {
    /// The authority over a new tag, which leaves everything to the labels.
    pub fn new(creator: Instance) -> Self {
        Self {
            creator,
            delegate: None,
            ceiling: Right::ReadWrite,
        }
    }

    /// What is left for `instance` of the `right` that the labels give it.
    pub fn limit(&self, instance: Instance, right: Right) -> Right {
        if self.may_destroy(instance).is_allowed() {
            right
        } else {
            right.min(self.ceiling)
        }
    }

    /// Whether `actor` may destroy the tag's memory.
    pub fn may_destroy(&self, actor: Instance) -> Verdict<NotAuthorized> {
        let in_charge = actor == self.creator || Some(actor) == self.delegate;
        Verdict::require(in_charge, NotAuthorized::NotInCharge)
    }

    /// Sets the most that others may do.
    pub fn set_ceiling(&mut self, actor: Instance, ceiling: Right) -> Verdict<NotAuthorized> {
        let verdict = self.may_destroy(actor);
        if verdict.is_allowed() {
            self.ceiling = ceiling;
        }
        verdict
    }

    /// Lends the authority to `delegate`, or with `None` takes it back.
    pub fn lend(&mut self, actor: Instance, delegate: Option<Instance>) -> Verdict<NotAuthorized> {
        let verdict = Verdict::require(actor == self.creator, NotAuthorized::NotCreator);
        if verdict.is_allowed() {
            self.delegate = delegate;
        }
        verdict
    }
}
