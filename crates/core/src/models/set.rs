//! The sets that labels and privileges are made of.

/// A sorted set. It suits members that are sparse 64-bit values, and is read far more often than
/// it is changed.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Set<M>(Vec<M>);

impl<M> Default for Set<M> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<M: Copy + Ord> Set<M> {
    /// Whether `member` is in the set.
    pub fn contains(&self, member: M) -> bool {
        self.0.binary_search(&member).is_ok()
    }

    /// The members, in ascending order.
    pub fn iter(&self) -> impl Iterator<Item = M> + '_ {
        self.0.iter().copied()
    }

    /// The members that `other` lacks.
    pub fn difference<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = M> + 'a {
        self.iter().filter(|&member| !other.contains(member))
    }

    /// The members of either.
    #[must_use]
    pub fn union(&self, other: &Self) -> Self {
        self.iter().chain(other.iter()).collect()
    }

    /// The members of both.
    #[must_use]
    pub fn intersection(&self, other: &Self) -> Self {
        self.iter()
            .filter(|&member| other.contains(member))
            .collect()
    }

    /// Adds `member`, if it is missing.
    pub fn insert(&mut self, member: M) {
        if let Err(at) = self.0.binary_search(&member) {
            self.0.insert(at, member);
        }
    }

    /// Takes `member` out, if it is there.
    pub fn remove(&mut self, member: M) {
        self.0.retain(|&other| other != member);
    }
}

impl<M: Ord> FromIterator<M> for Set<M> {
    fn from_iter<I: IntoIterator<Item = M>>(members: I) -> Self {
        let mut members = Vec::from_iter(members);
        members.sort_unstable();
        members.dedup();
        Self(members)
    }
}
