use difc_policy::models::Verdict;
use difc_policy::models::levels::{Error, Level, Order};
use difc_policy::testing::order;
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;

use crate::support::seeded;

const COUNT: u8 = 5;
const DOMAINS: usize = 6;

fn level() -> impl Strategy<Value = Level> {
    (0..COUNT).prop_map(Level)
}

fn calls() -> impl Strategy<Value = Vec<(usize, usize)>> {
    vec((0..DOMAINS, 0..DOMAINS), 0..10)
}

fn reaches<T: Copy + PartialEq>(edges: &[(T, T)], from: T, to: T) -> bool {
    let mut seen = vec![from];
    while let Some(&(_, next)) = edges
        .iter()
        .find(|(a, b)| seen.contains(a) && !seen.contains(b))
    {
        seen.push(next);
    }
    seen.contains(&to)
}

/// The greatest lower bound, by trying every level.
fn glb(order: &Order, of: &[Level]) -> Option<Level> {
    let all = (0..COUNT).map(Level).chain([order.bottom()]);
    let lower: Vec<Level> = all
        .filter(|&low| of.iter().all(|&high| order.le(low, high)))
        .collect();
    lower
        .iter()
        .copied()
        .find(|&top| lower.iter().all(|&low| order.le(low, top)))
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn an_order_is_the_closure_of_its_pairs(pairs in vec((level(), level()), 0..6)) {
        let cyclic = pairs.iter().any(|&(high, low)| reaches(&pairs, low, high));
        let order = Order::new(COUNT, pairs.iter().copied());
        prop_assert_eq!(matches!(order, Err(Error::Cycle(..))), cyclic);
        let all = || (0..COUNT).map(Level);
        if let Ok(order) = order {
            for (low, high) in all().flat_map(|low| all().map(move |high| (low, high))) {
                prop_assert_eq!(order.le(low, high), reaches(&pairs, high, low));
            }
            let lowest = all().find(|&low| all().all(|high| reaches(&pairs, high, low)));
            prop_assert_eq!(order.bottom(), lowest.unwrap_or(Level(COUNT)));
        }
    }

    #[test]
    fn order_laws(order in order(COUNT), a in level(), b in level(), c in level()) {
        prop_assert!(order.le(a, a) && order.le(order.bottom(), a) && order.le(order.bottom(), order.bottom()));
        prop_assert_eq!(order.le(a, b) && order.le(b, a), a == b);
        prop_assert!(!(order.le(a, b) && order.le(b, c)) || order.le(a, c));
        prop_assert_eq!(order.meet(a, b), glb(&order, &[a, b]));
        prop_assert_eq!(order.may_access(a, b).is_allowed(), order.le(b, a));
    }

    #[test]
    fn inference_is_a_fixed_point(order in order(COUNT), stated in vec(option::of(level()), DOMAINS), calls in calls()) {
        let Ok(levels) = order.infer(&stated, &calls) else { return Ok(()) };
        let open: Vec<_> = calls.iter().copied().filter(|&(_, callee)| stated[callee].is_none()).collect();
        let reached = |it| (0..DOMAINS).any(|from| stated[from].is_some() && reaches(&open, from, it));
        for domain in 0..DOMAINS {
            let callers: Vec<Level> = calls.iter().filter(|it| it.1 == domain).map(|it| levels[it.0]).collect();
            let expected = if reached(domain) { glb(&order, &callers) } else { Some(order.bottom()) };
            prop_assert_eq!(Some(levels[domain]), stated[domain].or(expected));
        }
        let again: Vec<_> = levels.iter().copied().map(Some).collect();
        prop_assert_eq!(order.infer(&again, &calls), Ok(levels));
    }

    #[test]
    fn inference_gives_the_bound_of_all_that_reach_a_domain(
        order in order(COUNT), stated in vec(option::of(level()), DOMAINS), calls in calls(),
    ) {
        let open: Vec<_> = calls.iter().copied().filter(|&(_, callee)| stated[callee].is_none()).collect();
        let reached = |it| (0..DOMAINS).any(|from| stated[from].is_some() && reaches(&open, from, it));
        let fixed = |it: usize| stated[it].or((!reached(it)).then(|| order.bottom()));
        let expected = (0..DOMAINS).map(|domain| {
            let sources: Vec<Level> = (0..DOMAINS).filter(|&it| reaches(&open, it, domain)).filter_map(fixed).collect();
            glb(&order, &sources).ok_or(Error::NoBound(domain))
        });
        prop_assert_eq!(order.infer(&stated, &calls), expected.collect());
    }

    #[test]
    fn inference_is_independent_of_order(
        order in order(COUNT),
        stated in vec(option::of(level()), DOMAINS),
        (calls, shuffled) in calls().prop_flat_map(|it| (Just(it.clone()), Just(it).prop_shuffle())),
        place in Just(Vec::from_iter(0..DOMAINS)).prop_shuffle(),
    ) {
        let mut moved = vec![None; DOMAINS];
        (0..DOMAINS).for_each(|domain| moved[place[domain]] = stated[domain]);
        let shuffled: Vec<_> = shuffled.iter().map(|&(a, b)| (place[a], place[b])).collect();
        let back = order.infer(&moved, &shuffled).ok().map(|levels| place.iter().map(|&it| levels[it]).collect());
        prop_assert_eq!(order.infer(&stated, &calls).ok(), back);
    }
}

#[test]
fn a_bound_is_needed_only_of_all_callers_together() {
    let [x, y, a, b] = [0, 1, 2, 3].map(Level);
    let order = Order::new(4, [(a, x), (a, y), (b, x), (b, y)]).unwrap();
    let stated = [Some(a), Some(b), Some(x), None];
    assert_eq!(
        order.infer(&stated, &[(0, 3), (1, 3)]),
        Err(Error::NoBound(3))
    );
    assert_eq!(
        order.infer(&stated, &[(0, 3), (1, 3), (2, 3)]),
        Ok(vec![a, b, x, x])
    );
}

#[test]
fn the_longest_chain_keeps_every_level_apart() {
    let order = Order::new(255, (1..255).map(|high| (Level(high), Level(high - 1)))).unwrap();
    for (a, b) in (0..255).flat_map(|a| (0..255).map(move |b| (a, b))) {
        assert_eq!(order.le(Level(a), Level(b)), a <= b);
    }
    assert!(!order.le(Level(0), Level(255)) && !order.le(Level(255), Level(254)));
}

#[test]
fn a_pair_must_name_levels_of_the_order() {
    let error = Order::new(2, [(Level(2), Level(0))]).unwrap_err();
    assert_eq!(error.to_string(), "there is no level 2");
}

#[test]
fn a_call_upwards_is_left_to_auth_and_an_allocation_cannot_go_up() {
    let [low, high] = [0, 1].map(Level);
    let order = Order::new(2, [(high, low)]).unwrap();
    assert_eq!(order.may_call(high, low, true), Verdict::Allowed);
    assert!(matches!(
        order.may_call(low, high, true),
        Verdict::Privileged(_)
    ));
    let denial = order.may_call(low, high, false).denial().unwrap();
    assert_eq!((denial.held, denial.needed), (low, high));
    assert_eq!(order.allocate(high, None), Ok(high));
    assert_eq!(order.allocate(high, Some(low)), Ok(low));
    assert_eq!(order.allocate(low, Some(high)), Err(denial));
}
