//! The one flow rule that categories and tags share.

use super::{Set, Verdict};

/// A secrecy set and an integrity set, of the members `M` of one model.
///
/// Labels form a lattice under [`flows_to`](Self::flows_to): secrecy may only grow along a flow,
/// and integrity may only shrink.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Label<M> {
    pub(super) secrecy: Set<M>,
    pub(super) integrity: Set<M>,
}

/// A member of a label that stands in the way of a flow.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Crossing<M> {
    /// The source has this secrecy and the destination lacks it. To waive that is to declassify.
    Secrecy(M),
    /// The destination has this integrity and the source lacks it. To waive that is to endorse.
    Integrity(M),
}

impl<M> Crossing<M> {
    /// The category or tag.
    pub fn member(self) -> M {
        match self {
            Self::Secrecy(member) | Self::Integrity(member) => member,
        }
    }

    pub(crate) fn map<N>(self, convert: impl FnOnce(M) -> N) -> Crossing<N> {
        match self {
            Self::Secrecy(member) => Crossing::Secrecy(convert(member)),
            Self::Integrity(member) => Crossing::Integrity(convert(member)),
        }
    }
}

impl<M> Default for Label<M> {
    fn default() -> Self {
        Self {
            secrecy: Set::default(),
            integrity: Set::default(),
        }
    }
}

impl<M: Copy + Ord> Label<M> {
    /// What limits who may read.
    pub fn secrecy(&self) -> &Set<M> {
        &self.secrecy
    }

    /// What limits who may write.
    pub fn integrity(&self) -> &Set<M> {
        &self.integrity
    }

    /// All that stands in the way of a flow to `to`.
    pub fn crossings<'a>(&'a self, to: &'a Self) -> impl Iterator<Item = Crossing<M>> + 'a {
        let secrecy = self.secrecy.difference(&to.secrecy).map(Crossing::Secrecy);
        secrecy.chain(
            to.integrity
                .difference(&self.integrity)
                .map(Crossing::Integrity),
        )
    }

    /// Whether data may move to `to` with no privilege.
    pub fn flows_to(&self, to: &Self) -> Verdict<Crossing<M>> {
        flow(self, to).collect()
    }

    /// The least label that both flow to: that of data made from both.
    #[must_use]
    pub fn join(&self, other: &Self) -> Self {
        Self {
            secrecy: self.secrecy.union(&other.secrecy),
            integrity: self.integrity.intersection(&other.integrity),
        }
    }

    /// The greatest label that flows to both.
    #[must_use]
    pub fn meet(&self, other: &Self) -> Self {
        Self {
            secrecy: self.secrecy.intersection(&other.secrecy),
            integrity: self.integrity.union(&other.integrity),
        }
    }

    /// Its members, each on its side.
    pub(crate) fn members(&self) -> impl Iterator<Item = Crossing<M>> + '_ {
        self.secrecy
            .iter()
            .map(Crossing::Secrecy)
            .chain(self.integrity.iter().map(Crossing::Integrity))
    }

    /// Every member of both: the label of a labelled file in a labelled folder.
    pub(crate) fn union(&self, other: &Self) -> Self {
        Self {
            secrecy: self.secrecy.union(&other.secrecy),
            integrity: self.integrity.union(&other.integrity),
        }
    }
}

/// One end of a flow: a label, and the members that its holder may disregard.
pub(crate) trait Holder<M> {
    fn held(&self) -> &Label<M>;
    fn waives(&self, member: M) -> bool;
}

/// An object has no privilege.
impl<M> Holder<M> for Label<M> {
    fn held(&self) -> &Self {
        self
    }

    fn waives(&self, _: M) -> bool {
        false
    }
}

/// A verdict on each crossing of a flow. A privilege at either end waives it.
pub(crate) fn flow<'a, M: Copy + Ord + 'a>(
    from: &'a (impl Holder<M> + ?Sized),
    to: &'a (impl Holder<M> + ?Sized),
) -> impl Iterator<Item = Verdict<Crossing<M>>> + 'a {
    from.held().crossings(to.held()).map(|crossing| {
        let member = crossing.member();
        Verdict::unless(from.waives(member) || to.waives(member), crossing)
    })
}
