//! The names that the host makes. It has no quota, so they cannot each take a record: a name is the
//! encryption of a serial number, and is known again by decrypting it.

use std::hash::{DefaultHasher, Hash, Hasher};

use crate::labels::MINTED;

const HALF_BITS: u32 = 31;
const HALF: u64 = (1 << HALF_BITS) - 1;
const ROUNDS: u8 = 6;

/// The numbers of one kind of name.
#[derive(Debug, Default)]
pub(super) struct Serials {
    key: u64,
    issued: u64,
}

impl Serials {
    /// `random` has to be unpredictable.
    pub(super) fn issue(&mut self, random: u64) -> u64 {
        if self.issued == 0 {
            self.key = random;
        }
        self.issued += 1;
        self.feistel(self.issued - 1, 0..ROUNDS) | MINTED
    }

    pub(super) fn has_issued(&self, value: u64) -> bool {
        value >> (2 * HALF_BITS) == MINTED >> (2 * HALF_BITS)
            && self.feistel(value, (0..ROUNDS).rev()) < self.issued
    }

    /// A permutation of 62 bits, which the same rounds in reverse undo.
    fn feistel(&self, value: u64, rounds: impl Iterator<Item = u8>) -> u64 {
        let (left, right) = rounds.fold(
            (value >> HALF_BITS & HALF, value & HALF),
            |(left, right), round| {
                let mut hasher = DefaultHasher::new();
                (self.key, round, right).hash(&mut hasher);
                (right, left ^ hasher.finish() & HALF)
            },
        );
        right << HALF_BITS | left
    }
}
