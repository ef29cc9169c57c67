//! Tags, after Flume, duPro and µTiles: labels that a domain may change, as far as its
//! capabilities and the endpoints that it holds allow.
//!
//! ```
//! use difc_core::models::Verdict;
//! use difc_core::models::tags::{Capability, Denial, Endpoint, Label, Principal, Tag};
//!
//! let pii = Tag(1);
//! let secret = Label::new([pii], []);
//! let mut worker = Principal::new(Label::default(), [Capability::Add(pii)]);
//!
//! // It may not take the tag on while it can still write to a public socket.
//! let socket = Endpoint::writer(Label::default());
//! assert_eq!(
//!     worker.relabel(secret.clone(), &[socket]),
//!     Verdict::Denied(Denial::Endpoint { index: 0, tag: pii }),
//! );
//! assert!(worker.relabel(secret.clone(), &[]).is_allowed());
//! assert!(worker.may_read(&secret).is_allowed());
//! ```

mod authority;
mod endpoint;

use std::sync::Arc;

pub use authority::{Authority, NotAuthorized};
pub use endpoint::Endpoint;

use super::{Crossing, Holder, Right, Set, Verdict, flow};

/// A tag. Whoever makes one at run time has to draw its value at random, so that it tells nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tag(pub u64);

/// Secrecy tags and integrity tags. One tag may be in both.
pub type Label = super::Label<Tag>;

impl Label {
    /// A label of these tags.
    pub fn new(
        secrecy: impl IntoIterator<Item = Tag>,
        integrity: impl IntoIterator<Item = Tag>,
    ) -> Self {
        Self {
            secrecy: Set::from_iter(secrecy),
            integrity: Set::from_iter(integrity),
        }
    }
}

/// The right to change one's own label in one way.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Capability {
    /// `t+`: to take on a secrecy, or to endorse.
    Add(Tag),
    /// `t-`: to declassify, or to give up an integrity.
    Remove(Tag),
}

impl Capability {
    /// The tag that it is about.
    pub fn tag(self) -> Tag {
        match self {
            Self::Add(tag) | Self::Remove(tag) => tag,
        }
    }
}

/// Why an operation is refused.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Denial {
    /// Data may not flow that way.
    Flow(Crossing<Tag>),
    /// The principal lacks this capability.
    Lacks(Capability),
    /// The child would have this tag, which its parent neither has nor may disregard.
    Foreign(Tag),
    /// An endpoint that the principal holds would become unsafe.
    Endpoint {
        /// Its position among those given.
        index: usize,
        /// The tag that would make it so.
        tag: Tag,
    },
}

/// A domain, as this model sees it. A refused operation leaves it unchanged.
///
/// To restore a domain is to put back the copy of this value that was taken at its checkpoint.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Principal {
    label: Label,
    capabilities: Set<Capability>,
    global: Arc<Set<Capability>>,
}

impl Principal {
    /// A principal with `label` and these capabilities of its own.
    pub fn new(label: Label, capabilities: impl IntoIterator<Item = Capability>) -> Self {
        Self {
            label,
            capabilities: Set::from_iter(capabilities),
            global: Arc::default(),
        }
    }

    /// The same, in a system where everyone has the capabilities in `global` and cannot drop them.
    #[must_use]
    pub fn with_global(self, global: Arc<Set<Capability>>) -> Self {
        Self { global, ..self }
    }

    /// Its label.
    pub fn label(&self) -> &Label {
        &self.label
    }

    /// Its own capabilities, without the global ones.
    pub fn capabilities(&self) -> &Set<Capability> {
        &self.capabilities
    }

    /// Whether it has `capability`, as its own or as a global one.
    pub fn has(&self, capability: Capability) -> bool {
        self.capabilities.contains(capability) || self.global.contains(capability)
    }

    /// Whether it may read an object.
    pub fn may_read(&self, object: &Label) -> Verdict<Crossing<Tag>> {
        flow(object, self).collect()
    }

    /// Whether it may write an object.
    pub fn may_write(&self, object: &Label) -> Verdict<Crossing<Tag>> {
        flow(self, object).collect()
    }

    /// Whether it may send to `receiver`. A tag for which either has both capabilities is waived.
    pub fn may_send(&self, receiver: &Self) -> Verdict<Crossing<Tag>> {
        flow(self, receiver).collect()
    }

    /// How an object may be mapped for it now.
    pub fn right(&self, object: &Label) -> Right {
        Right::new(
            self.may_read(object).is_allowed(),
            self.may_write(object).is_allowed(),
        )
    }

    /// The best right to an object under any label that its capabilities can reach.
    pub fn attainable_right(&self, object: &Label) -> Right {
        let read = needed_to_rise(object, &self.label).all(|needed| self.has(needed));
        Right::new(read, self.may_become(object).is_allowed())
    }

    /// Whether its capabilities cover a change to `label`, whatever endpoints it holds.
    pub fn may_become(&self, label: &Label) -> Verdict<Denial> {
        let fall = self.label.crossings(label).map(|crossing| match crossing {
            Crossing::Secrecy(tag) => Capability::Remove(tag),
            Crossing::Integrity(tag) => Capability::Add(tag),
        });
        self.has_all(needed_to_rise(label, &self.label).chain(fall))
    }

    /// Whether it may start `child`, which gets no capability that it is not given.
    pub fn may_spawn(&self, child: &Self) -> Verdict<Denial> {
        let secrecy = child.label.secrecy.difference(&self.label.secrecy);
        let integrity = child.label.integrity.difference(&self.label.integrity);
        let foreign = secrecy.chain(integrity);
        let label: Verdict<Denial> = foreign
            .map(|tag| Verdict::unless(self.waives(tag), Denial::Foreign(tag)))
            .collect();
        label
            .and(self.has_all(child.capabilities.iter()))
            .and(self.may_send(child).map(Denial::Flow))
    }

    /// Records that it made `fresh`, and so has both capabilities. The caller vouches that `fresh`
    /// is new.
    pub fn create(&mut self, fresh: Tag) {
        self.capabilities.insert(Capability::Add(fresh));
        self.capabilities.insert(Capability::Remove(fresh));
    }

    /// Changes its own label, if its capabilities allow that and all that it `holds` stays safe.
    pub fn relabel(&mut self, label: Label, holds: &[Endpoint]) -> Verdict<Denial> {
        let verdict = self.may_become(&label);
        self.change(
            verdict,
            Self {
                label,
                ..self.clone()
            },
            holds,
        )
    }

    /// Gives up a capability of its own, if all that it `holds` stays safe without.
    pub fn drop_capability(
        &mut self,
        capability: Capability,
        holds: &[Endpoint],
    ) -> Verdict<Denial> {
        let mut next = self.clone();
        next.capabilities.remove(capability);
        let verdict = Verdict::require(
            self.capabilities.contains(capability),
            Denial::Lacks(capability),
        );
        self.change(verdict, next, holds)
    }

    /// Gives `receiver` a copy of a capability, if it has that and may send to `receiver`.
    pub fn pass(&self, capability: Capability, receiver: &mut Self) -> Verdict<Denial> {
        let verdict = self
            .has_all([capability])
            .and(self.may_send(receiver).map(Denial::Flow));
        if verdict.is_allowed() {
            receiver.capabilities.insert(capability);
        }
        verdict
    }

    /// Becomes `next` on the word of a controller, which needs no capability. What it `holds` still
    /// has to stay safe.
    pub fn assign(&mut self, next: Self, holds: &[Endpoint]) -> Verdict<Denial> {
        let global = Arc::clone(&self.global);
        self.change(Verdict::Allowed, next.with_global(global), holds)
    }

    fn change(
        &mut self,
        verdict: Verdict<Denial>,
        next: Self,
        holds: &[Endpoint],
    ) -> Verdict<Denial> {
        let safety = holds.iter().enumerate().map(|(index, endpoint)| {
            endpoint
                .is_safe_for(&next)
                .map(|tag| Denial::Endpoint { index, tag })
        });
        let verdict = verdict.and(safety.collect());
        if verdict.is_allowed() {
            *self = next;
        }
        verdict
    }

    fn has_all(&self, needed: impl IntoIterator<Item = Capability>) -> Verdict<Denial> {
        needed
            .into_iter()
            .map(|each| Verdict::unless(self.has(each), Denial::Lacks(each)))
            .collect()
    }
}

/// The capabilities that the holder of `label` needs in order to reach one that `source` flows to.
fn needed_to_rise<'a>(
    source: &'a Label,
    label: &'a Label,
) -> impl Iterator<Item = Capability> + 'a {
    source.crossings(label).map(|crossing| match crossing {
        Crossing::Secrecy(tag) => Capability::Add(tag),
        Crossing::Integrity(tag) => Capability::Remove(tag),
    })
}

impl Holder<Tag> for Principal {
    fn held(&self) -> &Label {
        &self.label
    }

    fn waives(&self, tag: Tag) -> bool {
        self.has(Capability::Add(tag)) && self.has(Capability::Remove(tag))
    }
}
