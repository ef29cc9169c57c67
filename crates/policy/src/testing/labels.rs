//! Strategies for the models' types. They draw on a few members only, so that two values often
//! overlap, which is where rules go wrong.

use std::sync::Arc;

use proptest::collection::vec;
use proptest::prelude::*;

use crate::models::categories::{self, Category};
use crate::models::levels::{Level, Order};
use crate::models::tags::{self, Capability, Endpoint, Tag};

/// One of two secrecy and two integrity categories.
pub fn category() -> impl Strategy<Value = Category> {
    prop_oneof![
        (0..2u64).prop_map(Category::Secrecy),
        (2..4u64).prop_map(Category::Integrity)
    ]
}

/// A label of [`category`] values.
pub fn category_label() -> impl Strategy<Value = categories::Label> {
    vec(category(), 0..4).prop_map(categories::Label::from_iter)
}

/// A principal of the category model.
pub fn category_principal() -> impl Strategy<Value = categories::Principal> {
    (category_label(), vec(category(), 0..4))
        .prop_map(|(label, owns)| categories::Principal::new(label, owns))
}

/// One of three tags.
pub fn tag() -> impl Strategy<Value = Tag> {
    (0..3u64).prop_map(Tag)
}

/// A capability for a [`tag`].
pub fn capability() -> impl Strategy<Value = Capability> {
    prop_oneof![
        tag().prop_map(Capability::Add),
        tag().prop_map(Capability::Remove)
    ]
}

/// A label of [`tag`] values.
pub fn tag_label() -> impl Strategy<Value = tags::Label> {
    (vec(tag(), 0..3), vec(tag(), 0..2))
        .prop_map(|(secrecy, integrity)| tags::Label::new(secrecy, integrity))
}

/// A principal of the tag model, in a system whose global capabilities are `global`.
pub fn tag_principal(global: &[Capability]) -> impl Strategy<Value = tags::Principal> + use<> {
    let global = Arc::new(global.iter().copied().collect());
    (tag_label(), vec(capability(), 0..7)).prop_map(move |(label, own)| {
        tags::Principal::new(label, own).with_global(Arc::clone(&global))
    })
}

/// An endpoint that reads, writes or does both.
pub fn endpoint() -> impl Strategy<Value = Endpoint> {
    prop_oneof![
        tag_label().prop_map(Endpoint::reader),
        tag_label().prop_map(Endpoint::writer),
        tag_label().prop_map(Endpoint::duplex),
    ]
}

/// A partial order of the levels `0..count`.
pub fn order(count: u8) -> impl Strategy<Value = Order> {
    let level = move || 0..count.max(1);
    vec((level(), level()), 0..=2 * usize::from(count)).prop_filter_map("a cycle", move |pairs| {
        let above = pairs.into_iter().filter(|(a, b)| a != b);
        Order::new(
            count,
            above.map(|(a, b)| (Level(a.max(b)), Level(a.min(b)))),
        )
        .ok()
    })
}
