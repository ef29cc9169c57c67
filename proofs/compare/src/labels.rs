//! Generated labels, and the verdicts of each model by itself.

use std::sync::Arc;

use difc_core::models::Set;
use difc_core::models::categories::{self, Category};
use difc_core::models::levels::{Level, Order};
use difc_core::models::tags::{self, Capability, Tag};

use crate::case::Case;
use crate::encode::{own_tags, words};
use crate::random::Random;

/// Few, so that labels often overlap.
pub const TAGS: [Tag; 3] = [Tag(0), Tag(1), Tag(2)];
pub const CATEGORIES: [Category; 3] = [
    Category::Secrecy(0),
    Category::Secrecy(1),
    Category::Integrity(2),
];

pub fn both(tag: Tag) -> [Capability; 2] {
    [Capability::Add(tag), Capability::Remove(tag)]
}

pub fn tag_label(random: &mut Random, chance: usize) -> tags::Label {
    tags::Label::new(random.subset(chance, TAGS), random.subset(chance / 2, TAGS))
}

pub fn category_label(random: &mut Random, chance: usize) -> categories::Label {
    random.subset(chance, CATEGORIES).into_iter().collect()
}

pub fn capabilities(random: &mut Random, chance: usize) -> Vec<Capability> {
    random.subset(chance, TAGS.into_iter().flat_map(both))
}

/// Pairs of the levels below `count` that close no cycle.
pub fn acyclic(random: &mut Random, count: u8) -> Vec<(Level, Level)> {
    let mut unranked = Vec::from_iter((0..count).map(Level));
    let mut pairs = Vec::new();
    while !unranked.is_empty() {
        let high = unranked.swap_remove(random.below(unranked.len()));
        pairs.extend(random.subset(50, unranked.iter().map(|low| (high, *low))));
    }
    // The order in which pairs are given must not matter.
    for at in 0..pairs.len() {
        let other = random.below(at + 1);
        pairs.swap(at, other);
    }
    pairs
}

pub fn compare_levels(random: &mut Random, case: &mut Case) {
    let count = random.pick(&[0, 1, 2, 3, 4, 4, 5, 5]);
    let levels = Vec::from_iter((0..=count).map(Level));
    let mut above = acyclic(random, count);
    // Two levels that are both over two others have no greatest lower bound.
    if count >= 4 && random.percent(30) {
        above = random.subset(
            90,
            [(2, 0), (2, 1), (3, 0), (3, 1)].map(|(high, low)| (Level(high), Level(low))),
        );
    }
    above.extend(random.maybe(15, |it| (it.pick(&levels), it.pick(&levels))));
    let stated = (0..5)
        .map(|_| Some(random.pick(&levels)).filter(|level| level.0 < count && random.percent(60)));
    let stated = Vec::from_iter(stated);
    let calls = random.up_to(12, |it| (it.below(5), it.below(5)));
    case.ask(words!(count, above, stated, calls));

    let order = Order::new(count, above);
    case.verdict("no-order", "no-order", order.is_err());
    let Ok(order) = order else { return };
    case.state(format!("bottom:{}", order.bottom().0));
    let inferred = order.infer(&stated, &calls);
    case.verdict("no-bound", "no-bound", inferred.is_err());
    for (domain, level) in inferred.iter().flatten().enumerate() {
        case.state(format!("inferred:{domain}:{}", level.0));
    }
    for (a, b) in (0..count + 2).flat_map(|a| (0..count + 2).map(move |b| (a, b))) {
        case.verdict("le", format!("le:{a}:{b}"), order.le(Level(a), Level(b)));
        if let Some(Level(meet)) = order.meet(Level(a), Level(b)) {
            case.state(format!("meet:{a}:{b}:{meet}"));
        }
    }
}

pub fn compare_categories(random: &mut Random, case: &mut Case) {
    let [p, q] = [50, 25].map(|chance| {
        categories::Principal::new(
            category_label(random, 40),
            random.subset(chance, CATEGORIES),
        )
    });
    case.ask((&p, &q));
    case.state(format!("category-right:{}", p.right(q.label())));
    for (kind, holds) in [
        ("category-flow", p.label().flows_to(q.label()).is_allowed()),
        ("category-read", p.may_read(q.label()).is_allowed()),
        ("category-write", p.may_write(q.label()).is_allowed()),
        ("category-send", p.may_send(&q).is_allowed()),
        ("category-spawn", p.may_spawn(&q).is_allowed()),
    ] {
        case.verdict(kind, kind, holds);
    }
}

pub fn compare_tags(random: &mut Random, case: &mut Case) {
    let global = Arc::new(Set::from_iter(capabilities(random, 10)));
    let [p, q] = [60, 25].map(|chance| {
        tags::Principal::new(tag_label(random, 40), capabilities(random, chance))
            .with_global(Arc::clone(&global))
    });
    let passed = random.pick(&TAGS.map(both).concat());
    case.ask(words!(own_tags(&p), *global, own_tags(&q), *global, passed));
    case.state(format!("tag-right:{}", p.right(q.label())));
    case.state(format!("tag-attainable:{}", p.attainable_right(q.label())));
    for (kind, holds) in [
        ("tag-flow", p.label().flows_to(q.label()).is_allowed()),
        ("tag-read", p.may_read(q.label()).is_allowed()),
        ("tag-write", p.may_write(q.label()).is_allowed()),
        ("tag-send", p.may_send(&q).is_allowed()),
        ("tag-spawn", p.may_spawn(&q).is_allowed()),
        ("tag-become", p.may_become(q.label()).is_allowed()),
        ("tag-pass", p.pass(passed, &mut q.clone()).is_allowed()),
    ] {
        case.verdict(kind, kind, holds);
    }
}
