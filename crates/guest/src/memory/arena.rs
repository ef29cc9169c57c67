//! One instance's share of a region's heap.
//!
//! It deals in offsets and never touches the region, so nothing that a peer writes can mislead it.
//! The monitor supplies runs of units. A large block is a run of its own, and small ones of a size
//! class share a run, with a bitmap.

use std::ops::Range;

use difc_guest_sys::extents::Extents;
use difc_guest_sys::wire::unit_size;

use crate::Result;

/// Where an arena gets its units.
pub(super) trait Supply {
    /// `want` units in a row, or failing that `need`.
    fn claim(&self, need: usize, want: usize) -> Result<Option<Range<usize>>>;
    fn release(&self, units: Range<usize>);
}

pub(super) const CLASSES: usize = 32;
const MIN_BLOCKS_PER_SPAN: usize = 8;
const MAX_CLAIM_AHEAD: usize = 256;

#[derive(Debug)]
pub(super) struct Arena {
    unit_shift: u32,
    spare: Extents,
    spans: Vec<Span>,
    vacant_spans: Vec<usize>,
    /// For each unit that is in use, its span's index plus one.
    span_of: Vec<usize>,
    /// For each size class, the spans that have a free block.
    open: [Vec<usize>; CLASSES],
}

/// A run of units that is cut into equal blocks.
#[derive(Debug)]
struct Span {
    units: Range<usize>,
    size: usize,
    /// 2³² over `size`, rounded up. Dividing would be the slowest step of freeing.
    inverse: usize,
    /// `None` for one large block.
    class: Option<usize>,
    capacity: usize,
    used: usize,
    taken: [u64; 4],
    /// Its index in `open`, while it is there.
    place: usize,
}

/// The class and size of a small block: steps of 16 bytes, then four steps to each doubling.
#[inline]
pub(super) fn classify(len: usize) -> (usize, usize) {
    let last = len.max(1) - 1;
    let shift = (last | 64).ilog2() - 2;
    let step = last >> shift;
    (step + 4 * (shift as usize - 4), (step + 1) << shift)
}

impl Arena {
    #[cold]
    pub(super) fn new(region_len: usize) -> Self {
        let unit_shift = unit_size(region_len).ilog2();
        Self {
            unit_shift,
            spare: Extents::default(),
            spans: Vec::new(),
            vacant_spans: Vec::new(),
            span_of: vec![0; region_len >> unit_shift],
            open: Default::default(),
        }
    }

    /// The offset of a new block, unless the region is full.
    #[inline]
    pub(super) fn alloc(&mut self, len: usize, supply: &impl Supply) -> Result<Option<usize>> {
        if len <= 2 << self.unit_shift {
            let (class, size) = classify(len);
            if !self.open[class].is_empty() || self.open_span(class, size, supply)? {
                return Ok(self.alloc_small(class));
            }
        }
        self.alloc_large(len, supply)
    }

    #[inline]
    fn alloc_small(&mut self, class: usize) -> Option<usize> {
        let span = &mut self.spans[*self.open[class].last()?];
        let word = span.taken.iter().position(|word| *word != u64::MAX)?;
        let bit = span.taken[word].trailing_ones() as usize;
        span.taken[word] |= 1 << bit;
        span.used += 1;
        if span.used == span.capacity {
            self.open[class].pop();
        }
        Some((span.units.start << self.unit_shift) + (word * 64 + bit) * span.size)
    }

    #[inline(never)]
    fn alloc_large(&mut self, len: usize, supply: &impl Supply) -> Result<Option<usize>> {
        Ok(self.take_units(len.max(1), supply)?.map(|units| {
            let (offset, size) = (
                units.start << self.unit_shift,
                units.len() << self.unit_shift,
            );
            let index = self.add_span(units, size, None);
            (self.spans[index].used, self.spans[index].taken[0]) = (1, 1);
            offset
        }))
    }

    /// Frees the block at `offset`, unless none starts there.
    #[inline]
    pub(super) fn free(&mut self, offset: usize, supply: &impl Supply) -> Option<()> {
        let (index, block) = self.find(offset)?;
        let span = &mut self.spans[index];
        span.taken[block / 64] &= !(1 << (block % 64));
        span.used -= 1;
        if let Some(class) = span.class {
            let open = &mut self.open[class];
            if span.used + 1 == span.capacity {
                span.place = open.len();
                open.push(index);
            }
            // The last open span of a class stays, so that one block coming and going is cheap.
            if span.used > 0 || open.len() == 1 {
                return Some(());
            }
        }
        self.retire_span(index, supply);
        Some(())
    }

    #[cold]
    fn retire_span(&mut self, index: usize, supply: &impl Supply) {
        self.remove_span(index);
        self.shed(self.span_of.len() / 8, supply);
    }

    /// How many bytes the block at `offset` may use.
    pub(super) fn room_at(&self, offset: usize) -> Option<usize> {
        self.find(offset).map(|(index, _)| self.spans[index].size)
    }

    /// The offset of the allocated block that holds the byte at `offset`.
    pub(super) fn block_at(&self, offset: usize) -> Option<usize> {
        let index = self
            .span_of
            .get(offset >> self.unit_shift)?
            .checked_sub(1)?;
        let span = &self.spans[index];
        let start = offset - (offset - (span.units.start << self.unit_shift)) % span.size;
        self.find(start).map(|_| start)
    }

    /// The offset of every allocated block.
    pub(super) fn blocks(&self) -> impl Iterator<Item = usize> {
        let spans = self.spans.iter().filter(|span| span.used > 0);
        let places = spans.flat_map(|span| {
            let start = span.units.start << self.unit_shift;
            (0..span.capacity).map(move |block| start + block * span.size)
        });
        places.filter(|offset| self.find(*offset).is_some())
    }

    /// The span, and the position in it, of the allocated block that starts at `offset`.
    #[inline]
    fn find(&self, offset: usize) -> Option<(usize, usize)> {
        let index = self
            .span_of
            .get(offset >> self.unit_shift)?
            .checked_sub(1)?;
        let span = &self.spans[index];
        let within = offset - (span.units.start << self.unit_shift);
        let block = (within * span.inverse) >> 32;
        let taken = span.taken.get(block / 64)? & (1 << (block % 64)) != 0;
        (taken && block * span.size == within).then_some((index, block))
    }

    #[cold]
    fn open_span(&mut self, class: usize, size: usize, supply: &impl Supply) -> Result<bool> {
        let Some(units) = self.take_units(size * MIN_BLOCKS_PER_SPAN, supply)? else {
            return Ok(false);
        };
        let index = self.add_span(units, size, Some(class));
        self.open[class].push(index);
        Ok(true)
    }

    fn add_span(&mut self, units: Range<usize>, size: usize, class: Option<usize>) -> usize {
        let capacity = (units.len() << self.unit_shift) / size;
        let span = Span {
            units,
            size,
            inverse: (1_usize << 32).div_ceil(size),
            class,
            capacity,
            used: 0,
            taken: [0; 4],
            place: 0,
        };
        let index = self.vacant_spans.pop().unwrap_or(self.spans.len());
        self.span_of[span.units.clone()].fill(index + 1);
        match self.spans.get_mut(index) {
            Some(vacant) => *vacant = span,
            None => self.spans.push(span),
        }
        index
    }

    fn remove_span(&mut self, index: usize) {
        let span = &self.spans[index];
        self.span_of[span.units.clone()].fill(0);
        self.spare.insert(span.units.clone());
        self.vacant_spans.push(index);
        if let (Some(class), place) = (span.class, span.place) {
            self.open[class].swap_remove(place);
            if let Some(&moved) = self.open[class].get(place) {
                self.spans[moved].place = place;
            }
        }
    }

    /// A run of units that holds `len` bytes.
    fn take_units(&mut self, len: usize, supply: &impl Supply) -> Result<Option<Range<usize>>> {
        let need = len.div_ceil(1 << self.unit_shift);
        if need > self.span_of.len() {
            return Ok(None);
        }
        if let Some(units) = self.spare.take(need) {
            return Ok(Some(units));
        }
        let want = need.max((self.span_of.len() / 16).min(MAX_CLAIM_AHEAD));
        let mut claimed = supply.claim(need, want)?;
        if claimed.is_none() {
            // What this arena has spare may join up with what nobody has claimed.
            self.remove_empty_spans();
            self.shed(0, supply);
            claimed = supply.claim(need, need)?;
        }
        Ok(claimed.and_then(|units| {
            self.spare.insert(units);
            self.spare.take(need)
        }))
    }

    fn remove_empty_spans(&mut self) {
        for index in self.open.concat() {
            if self.spans[index].used == 0 {
                self.remove_span(index);
            }
        }
    }

    /// Hands back spare units, for other instances to use, until at most `keep` are left.
    fn shed(&mut self, keep: usize, supply: &impl Supply) {
        while self.spare.total() > keep
            && let Some(units) = self.spare.take_longest()
        {
            supply.release(units);
        }
    }
}

#[cfg(test)]
mod tests;
