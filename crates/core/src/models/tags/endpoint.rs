//! What a domain holds open: descriptors, mappings and communicators.

use super::{Label, Principal, Tag};
use crate::models::{Crossing, Verdict};

/// Something open, with the label that it was opened under. The kernel goes on honouring it after
/// its holder's label has changed, which is why it has a say in that change.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Endpoint {
    label: Label,
    reads: bool,
    writes: bool,
}

impl Endpoint {
    /// One that only receives.
    pub fn reader(label: Label) -> Self {
        Self {
            label,
            reads: true,
            writes: false,
        }
    }

    /// One that only sends.
    pub fn writer(label: Label) -> Self {
        Self {
            label,
            reads: false,
            writes: true,
        }
    }

    /// One that does both.
    pub fn duplex(label: Label) -> Self {
        Self {
            label,
            reads: true,
            writes: true,
        }
    }

    /// Whether `holder` may have it: every tag that it would cross is one that `holder` may waive.
    pub fn is_safe_for(&self, holder: &Principal) -> Verdict<Tag> {
        let read = self.reads.then(|| holder.may_read(&self.label));
        let write = self.writes.then(|| holder.may_write(&self.label));
        read.into_iter()
            .chain(write)
            .collect::<Verdict<_>>()
            .map(Crossing::member)
    }

    /// Whether a message may pass to `receiver`. Privileges play no part here. On a one-way
    /// communicator the sender must not learn the verdict.
    pub fn may_send(&self, receiver: &Self) -> Verdict<Crossing<Tag>> {
        self.label.flows_to(&receiver.label)
    }
}
