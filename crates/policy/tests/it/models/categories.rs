use difc_policy::models::categories::{Category, Denial, Label, Principal};
use difc_policy::models::{Crossing, Right, Verdict};
use difc_policy::testing::{category, category_label, category_principal};
use proptest::prelude::*;

use super::naive::{below, owned};
use crate::support::seeded;

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn the_rules_agree_with_the_formulas(p in category_principal(), q in category_principal(), x in category_label()) {
        let (read, write) = (below(&x, p.label(), &owned(&p)), below(p.label(), &x, &owned(&p)));
        prop_assert_eq!(p.may_read(&x).is_allowed(), read);
        prop_assert_eq!(p.may_write(&x).is_allowed(), write);
        prop_assert_eq!(p.right(&x), Right::new(read, write));
        prop_assert_eq!(p.may_send(&q).is_allowed(), below(p.label(), q.label(), &(&owned(&p) | &owned(&q))));
        let spawns = below(p.label(), q.label(), &owned(&p)) && owned(&q).is_subset(&owned(&p));
        prop_assert_eq!(p.may_spawn(&q).is_allowed(), spawns);
    }

    #[test]
    fn ownership_only_adds_rights(
        p in category_principal(), q in category_principal(), x in category_label(), extra in category(),
    ) {
        let mut more = p.clone();
        more.create(extra);
        prop_assert!(more.owns().contains(extra));
        prop_assert!(more.right(&x) >= p.right(&x));
        prop_assert!(more.may_write(&x).is_allowed() >= p.may_write(&x).is_allowed());
        prop_assert!(more.may_send(&q).is_allowed() >= p.may_send(&q).is_allowed());
        prop_assert!(q.may_send(&more).is_allowed() >= q.may_send(&p).is_allowed());
        prop_assert!(more.may_spawn(&q).is_allowed() >= p.may_spawn(&q).is_allowed());
    }
}

#[test]
fn a_verdict_says_what_was_waived_or_missing() {
    let secret = Category::Secrecy(1);
    let (owner, stranger) = (
        Principal::new(Label::default(), [secret]),
        Principal::default(),
    );
    let object = Label::from_iter([secret]);
    assert_eq!(
        owner.may_read(&object),
        Verdict::Privileged(Crossing::Secrecy(secret))
    );
    assert_eq!(
        stranger.may_read(&object),
        Verdict::Denied(Crossing::Secrecy(secret))
    );
    assert_eq!(
        stranger.may_spawn(&owner),
        Verdict::Denied(Denial::NotOwned(secret))
    );
    let tainted = Principal::new(object, []);
    assert_eq!(
        tainted.may_spawn(&stranger),
        Verdict::Denied(Denial::Flow(Crossing::Secrecy(secret)))
    );
}
