use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// The units of a region that no arena has.
struct Unclaimed {
    units: RefCell<Extents>,
    visits: Cell<usize>,
}

impl Supply for Unclaimed {
    fn claim(&self, need: usize, want: usize) -> Result<Option<Range<usize>>> {
        self.visits.set(self.visits.get() + 1);
        let mut units = self.units.borrow_mut();
        Ok(units.take(want).or_else(|| units.take(need)))
    }

    fn release(&self, units: Range<usize>) {
        self.visits.set(self.visits.get() + 1);
        self.units.borrow_mut().insert(units);
    }
}

fn region(len: usize) -> (Arena, Unclaimed) {
    let mut units = Extents::default();
    units.insert(0..len / unit_size(len));
    (
        Arena::new(len),
        Unclaimed {
            units: units.into(),
            visits: 0.into(),
        },
    )
}

#[test]
fn every_small_length_has_a_close_aligned_class() {
    let mut sizes = [0; CLASSES];
    for len in 0..=8192 {
        let (class, size) = classify(len);
        assert!(
            size % 16 == 0 && size >= len && size <= (len + 16).max(len * 5 / 4),
            "{len}"
        );
        assert!([0, size].contains(&std::mem::replace(&mut sizes[class], size)));
    }
}

#[test]
fn only_an_allocated_block_can_be_freed() {
    let (mut arena, supply) = region(1 << 20);
    for len in [0, 100, 20_000] {
        let offset = arena.alloc(len, &supply).unwrap().unwrap();
        for stray in [offset + 1, offset + 16, offset + 4096, 1 << 20, usize::MAX] {
            assert_eq!(arena.free(stray, &supply), None);
        }
        assert_eq!(Arena::new(1 << 20).free(offset, &supply), None);
        assert_eq!(arena.free(offset, &supply), Some(()));
        assert_eq!(arena.free(offset, &supply), None);
    }
}

#[test]
fn what_cannot_fit_is_refused() {
    let (mut arena, supply) = region(4096);
    for len in [4097, usize::MAX] {
        assert_eq!(arena.alloc(len, &supply).unwrap(), None);
    }
    assert_eq!(arena.alloc(4096, &supply).unwrap(), Some(0));
    assert_eq!(arena.alloc(1, &supply).unwrap(), None);
}

#[test]
fn a_warm_arena_leaves_the_monitor_alone() {
    let (mut arena, supply) = region(64 << 20);
    let mut round = || {
        let offsets = [1, 100, 5000, 1 << 20].map(|len| arena.alloc(len, &supply).unwrap());
        for offset in offsets {
            arena.free(offset.unwrap(), &supply).unwrap();
        }
        supply.visits.get()
    };
    let warm = round();
    assert!((0..1000).all(|_| round() == warm));
}

#[test]
fn a_large_block_that_one_arena_frees_is_free_for_another() {
    let (mut first, supply) = region(1 << 20);
    let offset = first.alloc(900_000, &supply).unwrap().unwrap();
    let mut second = Arena::new(1 << 20);
    assert_eq!(second.alloc(900_000, &supply).unwrap(), None);
    first.free(offset, &supply).unwrap();
    assert!(second.alloc(900_000, &supply).unwrap().is_some());
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 96,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn blocks_of_two_arenas_never_overlap_and_nothing_is_lost(
        size in prop::sample::select(vec![512, 4096, 1 << 16, 1 << 20]),
        steps in prop::collection::vec(
            (0..2usize, 0..5, prop_oneof![4 => 0..40usize, 2 => 0..9000usize, 1 => 0..200_000usize]),
            1..800,
        ),
    ) {
        let (arena, supply) = region(size);
        let mut arenas = [arena, Arena::new(size)];
        let mut live: BTreeMap<usize, (usize, usize)> = BTreeMap::new();
        for (owner, step, len) in steps {
            if step < 2 && !live.is_empty() {
                let offset = *live.keys().nth(len % live.len()).unwrap();
                let (_, owner) = live.remove(&offset).unwrap();
                prop_assert_eq!(arenas[owner].free(offset, &supply), Some(()));
            } else if let Some(offset) = arenas[owner].alloc(len, &supply).unwrap() {
                let end = offset + arenas[owner].room_at(offset).unwrap();
                prop_assert!(offset % 16 == 0 && offset + len <= end && end <= size);
                prop_assert!(live.range(..end).next_back().is_none_or(|(_, (e, _))| *e <= offset));
                live.insert(offset, (end, owner));
            }
        }
        for (offset, (_, owner)) in live {
            prop_assert_eq!(arenas[owner].free(offset, &supply), Some(()));
        }
        arenas[1].remove_empty_spans();
        arenas[1].shed(0, &supply);
        prop_assert_eq!(arenas[0].alloc(size, &supply).unwrap(), Some(0));
    }
}
