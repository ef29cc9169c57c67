use difc_guest_sys::extents::Extents;
use proptest::prelude::*;

const UNITS: usize = 48;

proptest! {
    #![proptest_config(crate::seeded(256))]

    #[test]
    fn extents_agree_with_a_bitmap(steps in prop::collection::vec((0..3, 0..UNITS, 1..9usize), 1..80)) {
        let (mut set, mut model) = (Extents::default(), [false; UNITS + 8]);
        for (step, start, len) in steps {
            let run = start..start + len;
            match step {
                0 if !model[run.clone()].contains(&true) => {
                    model[run.clone()].fill(true);
                    set.insert(run);
                }
                1 => {
                    let held = !model[run.clone()].contains(&false);
                    prop_assert_eq!(set.remove(run.clone()), held);
                    if held {
                        model[run].fill(false);
                    }
                }
                _ => match set.take(len) {
                    Some(run) => {
                        prop_assert!(run.len() == len && !model[run.clone()].contains(&false));
                        model[run].fill(false);
                    }
                    None => prop_assert!(model.windows(len).all(|run| run.contains(&false))),
                },
            }
            prop_assert_eq!(set.total(), model.iter().filter(|held| **held).count());
        }
    }
}

#[test]
fn absurd_runs_are_refused() {
    let mut set = Extents::default();
    set.insert(4..8);
    assert_eq!(set.take(0), None);
    assert_eq!(set.take(usize::MAX), None);
    assert!(!set.remove(std::ops::Range { start: 7, end: 5 }));
    assert!(!set.remove(4..usize::MAX));
    assert_eq!(set.take_longest(), Some(4..8));
}
