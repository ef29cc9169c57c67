//! Who an instance is, and what it may do at one moment.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use crate::labels::{Party, Subject};
use crate::models::compartments;
use crate::models::tags::Capability;
use crate::paths::Params;

/// One running copy of a domain, or the host. A run never uses an id twice.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct InstanceId(pub u64);

impl fmt::Display for InstanceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl From<InstanceId> for compartments::Instance {
    fn from(id: InstanceId) -> Self {
        Self(id.0)
    }
}

/// The labels and privileges of an instance at one moment, or the host, which needs none.
#[derive(Debug, Clone)]
pub struct SecurityContext(pub(super) Option<(usize, Arc<Subject>)>);

impl SecurityContext {
    /// The position of its domain, or `None` for the host.
    pub fn domain(&self) -> Option<usize> {
        self.0.as_ref().map(|(domain, _)| *domain)
    }

    pub(super) fn subject(&self) -> Option<&Subject> {
        self.0.as_ref().map(|(_, subject)| &**subject)
    }

    pub(super) fn party(&self) -> Option<Party<'_>> {
        self.subject().map(Subject::at_launch)
    }

    /// About how many bytes its names take, unless it shares them with `other`.
    pub(super) fn size_beyond(&self, other: Option<&Self>) -> usize {
        let other = other.and_then(Self::subject);
        let own = self
            .subject()
            .filter(|subject| !other.is_some_and(|other| std::ptr::eq(*subject, other)));
        own.map_or(0, |subject| {
            let privileges = subject.categories.owns().iter().count()
                + subject.tags.capabilities().iter().count();
            (subject.at_launch().members().count() + privileges) * size_of::<Capability>()
        })
    }

    /// A copy with `change` made to it. The host stays as it is.
    pub(super) fn with(&self, change: impl FnOnce(&mut Subject)) -> Self {
        let mut next = self.clone();
        if let Some((_, subject)) = &mut next.0 {
            change(Arc::make_mut(subject));
        }
        next
    }

    /// The same, for an instance that is started with these parameters.
    #[must_use]
    pub fn with_params(&self, params: &Params) -> Self {
        self.with(|subject| subject.params.clone_from(params))
    }

    pub fn params(&self) -> &Params {
        static NONE: Params = Params(BTreeMap::new());
        self.subject().map_or(&NONE, |subject| &subject.params)
    }
}
