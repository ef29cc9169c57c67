//! A set of units, kept as runs: what the monitor has left of a region, or a heap of its arena.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// Disjoint runs, of which no two touch.
#[derive(Clone, Debug, Default)]
pub struct Extents {
    ends: BTreeMap<usize, usize>,
    by_len: BTreeSet<(usize, usize)>,
    total: usize,
}

impl Extents {
    /// How many units the set holds.
    pub fn total(&self) -> usize {
        self.total
    }

    /// Adds `run`, none of which may be in the set already.
    pub fn insert(&mut self, mut run: Range<usize>) {
        if let Some(before) = self
            .run_from(run.start)
            .filter(|before| before.end == run.start)
        {
            run.start = self.unlink(before).start;
        }
        if let Some(&end) = self.ends.get(&run.end) {
            run.end = self.unlink(run.end..end).end;
        }
        self.link(run);
    }

    /// Removes `run` if all of it is in the set, and otherwise nothing.
    #[must_use]
    pub fn remove(&mut self, run: Range<usize>) -> bool {
        let around = self.run_from(run.start);
        let Some(around) = around.filter(|around| !run.is_empty() && run.end <= around.end) else {
            return false;
        };
        self.unlink(around.clone());
        self.link(around.start..run.start);
        self.link(run.end..around.end);
        true
    }

    /// Removes `len` units from the start of the shortest run that has them.
    pub fn take(&mut self, len: usize) -> Option<Range<usize>> {
        let &(_, start) = self.by_len.range((len, 0)..).next()?;
        self.remove(start..start + len)
            .then_some(start..start + len)
    }

    /// Removes the longest run.
    pub fn take_longest(&mut self) -> Option<Range<usize>> {
        let &(len, start) = self.by_len.last()?;
        Some(self.unlink(start..start + len))
    }

    /// The last run that starts at or before `unit`.
    fn run_from(&self, unit: usize) -> Option<Range<usize>> {
        self.ends
            .range(..=unit)
            .next_back()
            .map(|(start, end)| *start..*end)
    }

    fn link(&mut self, run: Range<usize>) {
        if !run.is_empty() {
            self.ends.insert(run.start, run.end);
            self.by_len.insert((run.len(), run.start));
            self.total += run.len();
        }
    }

    fn unlink(&mut self, run: Range<usize>) -> Range<usize> {
        self.ends.remove(&run.start);
        self.by_len.remove(&(run.len(), run.start));
        self.total -= run.len();
        run
    }
}
