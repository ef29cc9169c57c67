use difc_policy::models::tags::{Label, Tag};
use difc_policy::models::{Crossing, Right, Verdict};
use difc_policy::testing::{category_label, tag_label};
use proptest::prelude::*;

use crate::support::seeded;

fn lattice_laws<M: Copy + Ord + std::fmt::Debug>([a, b, c]: [&difc_policy::models::Label<M>; 3]) {
    let le = |x: &difc_policy::models::Label<M>, y| x.flows_to(y).is_allowed();
    let (join, meet) = (a.join(b), a.meet(b));
    assert!(le(a, a));
    assert_eq!(le(a, b) && le(b, a), a == b);
    assert!(!(le(a, b) && le(b, c)) || le(a, c));
    assert!(le(a, &join) && le(b, &join) && le(&meet, a) && le(&meet, b));
    assert_eq!(le(a, c) && le(b, c), le(&join, c));
    assert_eq!(le(c, a) && le(c, b), le(c, &meet));
    assert_eq!((&join, &meet), (&b.join(a), &b.meet(a)));
    assert_eq!(join.join(c), a.join(&b.join(c)));
    assert_eq!(meet.meet(c), a.meet(&b.meet(c)));
    assert_eq!((&a.meet(&join), &a.join(&meet)), (a, a));
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn category_labels_form_a_lattice(a in category_label(), b in category_label(), c in category_label()) {
        lattice_laws([&a, &b, &c]);
    }

    #[test]
    fn tag_labels_form_a_lattice(a in tag_label(), b in tag_label(), c in tag_label()) {
        lattice_laws([&a, &b, &c]);
    }
}

#[test]
fn a_denial_names_what_is_in_the_way() {
    let (secret, trusted) = (Label::new([Tag(7)], []), Label::new([], [Tag(8)]));
    let crossings: Vec<_> = secret.crossings(&trusted).collect();
    assert_eq!(
        crossings,
        [Crossing::Secrecy(Tag(7)), Crossing::Integrity(Tag(8))]
    );
    assert_eq!(secret.flows_to(&trusted), Verdict::Denied(crossings[0]));
    assert_eq!(trusted.flows_to(&secret), Verdict::Allowed);
}

#[test]
fn the_worst_verdict_wins_and_the_first_reason_stays() {
    use Verdict::{Allowed, Denied, Privileged};
    let all = |verdicts: &[Verdict<u8>]| verdicts.iter().copied().collect::<Verdict<u8>>();
    assert_eq!(all(&[]), Allowed);
    assert_eq!(
        all(&[Allowed, Privileged(1), Privileged(2), Allowed]),
        Privileged(1)
    );
    assert_eq!(
        all(&[Privileged(1), Denied(2), Denied(3), Allowed]),
        Denied(2)
    );
    assert_eq!(
        [Allowed, Privileged(1), Denied(2)].map(Verdict::reason),
        [None, Some(1), Some(2)]
    );
    assert_eq!(Denied(1).and(Denied(2)), Denied(1));
    assert_eq!(
        [Allowed, Privileged(1), Denied(2)].map(Verdict::denial),
        [None, None, Some(2)]
    );
}

#[test]
fn memory_is_never_write_only() {
    let rights = [(true, true), (true, false), (false, true), (false, false)];
    assert_eq!(
        rights.map(|(read, write)| Right::new(read, write).to_string()),
        ["rw", "r", "none", "none"]
    );
}

#[test]
fn a_flow_check_allocates_nothing() {
    use difc_policy::models::categories::{self, Category};
    use difc_policy::models::tags::{Capability, Principal};

    let tags = || (0..64).map(Tag);
    let (secret, public) = (Label::new(tags(), tags()), Label::default());
    let owner = Principal::new(
        public,
        tags().flat_map(|tag| [Capability::Add(tag), Capability::Remove(tag)]),
    );
    let label = categories::Label::from_iter((0..64).map(Category::Secrecy));
    let (holder, stranger) = (
        categories::Principal::new(label.clone(), []),
        categories::Principal::default(),
    );
    let counted = allocation_counter::measure(|| {
        assert_eq!(owner.right(&secret), Right::ReadWrite);
        assert_eq!(holder.right(&label), Right::ReadWrite);
        assert!(!holder.may_send(&stranger).is_allowed());
    });
    assert_eq!(counted.count_total, 0);
    assert_eq!(
        allocation_counter::measure(|| drop(std::hint::black_box(secret.clone()))).count_total,
        2
    );
}
