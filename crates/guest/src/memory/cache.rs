//! The small blocks that were freed last, which the arena still counts as allocated. To reuse one
//! takes no look at the arena's records.

use std::mem;

use super::arena::{CLASSES, classify};

const MAX_DEPTH: usize = 15;
/// A cached block keeps its whole span from other uses. With one of each class for so many bytes
/// of the region, that is at most about a tenth of it.
const BYTES_PER_DEPTH: usize = 4 << 20;

#[derive(Debug)]
pub(super) struct Cache {
    stacks: [Stack; CLASSES],
    depth: usize,
}

#[derive(Debug, Default)]
struct Stack {
    count: usize,
    offsets: [usize; MAX_DEPTH],
}

impl Cache {
    /// `None` if the region is too small to spare any.
    pub(super) fn new(region_len: usize) -> Option<Box<Self>> {
        let (stacks, depth) = (Default::default(), region_len / BYTES_PER_DEPTH);
        let depth = depth.min(MAX_DEPTH);
        (depth > 0).then(|| Box::new(Self { stacks, depth }))
    }

    /// The offset of a block that holds `len` bytes.
    #[inline]
    pub(super) fn pop(&mut self, len: usize) -> Option<usize> {
        let stack = self.stacks.get_mut(classify(len).0)?;
        stack.count = stack.count.checked_sub(1)?;
        stack.offsets.get(stack.count).copied()
    }

    /// Keeps a block that holds `len` bytes, if there is room for it.
    #[inline]
    pub(super) fn push(&mut self, offset: usize, len: usize) -> Option<()> {
        let stack = self.stacks.get_mut(classify(len).0)?;
        let count = Some(stack.count).filter(|count| *count < self.depth)?;
        *stack.offsets.get_mut(count)? = offset;
        stack.count += 1;
        Some(())
    }

    pub(super) fn drain(&mut self) -> impl Iterator<Item = usize> {
        let stacks = self.stacks.iter_mut();
        stacks.flat_map(|stack| stack.offsets[..mem::take(&mut stack.count)].iter().copied())
    }
}
