//! Levels, after Trellis: privileges in a partial order. They are not taint, so they say who may
//! touch an object or enter an entry, and nothing about where data goes afterwards.
//!
//! ```
//! use difc_core::models::levels::{Level, Order};
//!
//! let [clerk, auditor, manager] = [0, 1, 2].map(Level);
//! let order = Order::new(3, [(auditor, clerk), (manager, clerk)])?;
//! assert!(order.may_access(manager, clerk).is_allowed());
//! assert!(!order.may_access(manager, auditor).is_allowed());
//!
//! // A helper that both call runs at the most that both may do.
//! let levels = order.infer(&[Some(auditor), Some(manager), None], &[(0, 2), (1, 2)])?;
//! assert_eq!(levels[2], clerk);
//! # Ok::<(), difc_core::models::levels::Error>(())
//! ```

use std::fmt;

use super::Verdict;

/// A level, by its position among the levels of its [`Order`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Level(pub u8);

/// A level that is out of reach.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Denial {
    /// The level of the domain.
    pub held: Level,
    /// The level of what it asked for.
    pub needed: Level,
}

/// Why there is no order, or no level for a domain.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// This level is not one of the order's.
    Unknown(Level),
    /// The first is said to be above the second, which it already is at or below.
    Cycle(Level, Level),
    /// The callers of the domain at this position have no greatest lower bound.
    NoBound(usize),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unknown(Level(level)) => write!(f, "there is no level {level}"),
            Self::Cycle(Level(a), Level(b)) => write!(f, "levels {a} and {b} form a cycle"),
            Self::NoBound(at) => write!(f, "domain {at}'s callers have no greatest lower bound"),
        }
    }
}

impl std::error::Error for Error {}

/// A set of levels with all that are below them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
struct DownSet([u64; 4]);

impl DownSet {
    fn of(Level(level): Level) -> Self {
        let mut words = [0; 4];
        words[usize::from(level / 64)] = 1 << (level % 64);
        Self(words)
    }

    fn contains(self, level: Level) -> bool {
        self.and(Self::of(level)) != Self::default()
    }

    fn and(self, other: Self) -> Self {
        Self(std::array::from_fn(|word| self.0[word] & other.0[word]))
    }

    fn or(self, other: Self) -> Self {
        Self(std::array::from_fn(|word| self.0[word] | other.0[word]))
    }
}

/// A partial order of levels with a bottom.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Order {
    below: Vec<DownSet>,
    bottom: Level,
}

impl Order {
    /// The levels `0..count`, with the first of each pair in `above` over the second. Unless just
    /// one of them is lowest, `Level(count)` is added below all.
    ///
    /// # Errors
    /// If a pair names a level that does not exist, or closes a cycle.
    pub fn new(count: u8, above: impl IntoIterator<Item = (Level, Level)>) -> Result<Self, Error> {
        let levels = || (0..count).map(Level);
        let mut below: Vec<DownSet> = levels().map(DownSet::of).collect();
        for (high, low) in above {
            let of = |level: Level| below.get(usize::from(level.0)).ok_or(Error::Unknown(level));
            let (_, under_low) = (of(high)?, *of(low)?);
            if under_low.contains(high) {
                return Err(Error::Cycle(high, low));
            }
            for set in below.iter_mut().filter(|set| set.contains(high)) {
                *set = set.or(under_low);
            }
        }
        let lowest = levels().find(|&level| below.iter().all(|set| set.contains(level)));
        let bottom = lowest.unwrap_or(Level(count));
        if lowest.is_none() {
            below.push(DownSet::default());
        }
        let below = below
            .into_iter()
            .map(|set| set.or(DownSet::of(bottom)))
            .collect();
        Ok(Self { below, bottom })
    }

    /// The level of an object that has none.
    pub fn bottom(&self) -> Level {
        self.bottom
    }

    /// Whether `low` is at or below `high`. A level that is not the order's is related to none.
    pub fn le(&self, low: Level, high: Level) -> bool {
        self.down(high).contains(low)
    }

    /// The greatest level that is at or below both, if there is one.
    pub fn meet(&self, a: Level, b: Level) -> Option<Level> {
        self.greatest(self.down(a).and(self.down(b)))
    }

    /// Whether a domain at level `held` may read and write an object, or start a domain, at
    /// level `needed`.
    pub fn may_access(&self, held: Level, needed: Level) -> Verdict<Denial> {
        Verdict::require(self.le(needed, held), Denial { held, needed })
    }

    /// Whether a caller at level `held` may enter at level `needed`.
    /// [`Privileged`](Verdict::Privileged) means that the entry's `auth` has to agree first. The
    /// caller keeps its level either way.
    pub fn may_call(&self, held: Level, needed: Level, has_auth: bool) -> Verdict<Denial> {
        match self.may_access(held, needed) {
            Verdict::Denied(denial) => Verdict::unless(has_auth, denial),
            allowed => allowed,
        }
    }

    /// The level of a heap object that a domain at level `held` allocates: its own, unless it
    /// names a lower one.
    ///
    /// # Errors
    /// If `named` is not at or below `held`.
    pub fn allocate(&self, held: Level, named: Option<Level>) -> Result<Level, Denial> {
        let level = named.unwrap_or(held);
        self.may_access(held, level).denial().map_or(Ok(level), Err)
    }

    /// A level for every domain. `stated` has those that are given, and `calls` has pairs of
    /// positions in it, caller first. A domain with none gets the greatest lower bound of its
    /// callers' levels, or the bottom if no stated level reaches it.
    ///
    /// # Errors
    /// If a bound that is needed does not exist.
    ///
    /// # Panics
    /// If a position in `calls` is not one of `stated`.
    pub fn infer(
        &self,
        stated: &[Option<Level>],
        calls: &[(usize, usize)],
    ) -> Result<Vec<Level>, Error> {
        let mut callees = vec![Vec::new(); stated.len()];
        for &(caller, callee) in calls
            .iter()
            .filter(|&&(_, callee)| stated[callee].is_none())
        {
            callees[caller].push(callee);
        }
        // Sets of lower bounds descend, rather than levels, because two callers may lack a greatest
        // one until a third is counted. That makes the result independent of the order of `calls`.
        let mut bounds: Vec<Option<DownSet>> = stated
            .iter()
            .map(|level| level.map(|level| self.down(level)))
            .collect();
        descend(&mut bounds, &callees);
        for unreached in &mut bounds {
            unreached.get_or_insert(self.down(self.bottom));
        }
        descend(&mut bounds, &callees);
        let levels = bounds.into_iter().flatten().map(|set| self.greatest(set));
        levels
            .enumerate()
            .map(|(at, level)| level.ok_or(Error::NoBound(at)))
            .collect()
    }

    fn down(&self, Level(level): Level) -> DownSet {
        self.below
            .get(usize::from(level))
            .copied()
            .unwrap_or_default()
    }

    fn greatest(&self, set: DownSet) -> Option<Level> {
        let at = self.below.iter().position(|&down| down == set)?;
        u8::try_from(at).ok().map(Level)
    }
}

/// Narrows each callee's bounds to those of its callers, until nothing changes.
fn descend(bounds: &mut [Option<DownSet>], callees: &[Vec<usize>]) {
    let mut pending = Vec::from_iter(0..bounds.len());
    while let Some(caller) = pending.pop() {
        let Some(limit) = bounds[caller] else {
            continue;
        };
        for &callee in &callees[caller] {
            let narrowed = Some(bounds[callee].map_or(limit, |set| set.and(limit)));
            if bounds[callee] != narrowed {
                bounds[callee] = narrowed;
                pending.push(callee);
            }
        }
    }
}
