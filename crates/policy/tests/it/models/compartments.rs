use difc_policy::models::Verdict;
use difc_policy::models::compartments::{
    Compartment, Denial, Instances, Issuer, Listing, Relation,
};
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;

use crate::support::seeded;

type Stated = (Option<u64>, Option<Vec<u64>>);

fn stated() -> impl Strategy<Value = Stated> {
    (option::of(0..3u64), option::of(vec(0..3u64, 0..3)))
}

fn compartment((issuer, trusts): &Stated) -> Compartment {
    let compartment = Compartment::new(issuer.map(Issuer));
    match trusts {
        Some(trusts) => compartment.trusting(trusts.iter().copied().map(Issuer)),
        None => compartment,
    }
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn a_call_needs_both_listings_and_both_sides_trust(a in stated(), b in stated(), by_caller: bool, by_entry: bool) {
        let distrusts = |x: &Stated, y: &Stated| x.1.as_ref().is_some_and(|all| !all.iter().any(|it| Some(*it) == y.0));
        let objections = [
            (!by_caller, Denial::NotInCalls),
            (!by_entry, Denial::NotInCallers),
            (distrusts(&b, &a), Denial::CallerUntrusted),
            (distrusts(&a, &b), Denial::CalleeUntrusted),
        ];
        let verdict = compartment(&a).may_call(&compartment(&b), Listing { by_caller, by_entry });
        prop_assert_eq!(verdict.denial(), objections.into_iter().find(|it| it.0).map(|it| it.1));
    }
}

#[test]
fn identities_are_never_reused() {
    assert_eq!(
        Vec::from_iter(Instances::default().take(3).map(|id| id.get())),
        [1, 2, 3]
    );
}

#[test]
fn a_renounced_call_stays_renounced_in_descendants() {
    let mut parent = Compartment::default();
    assert!(parent.may_use(59).is_allowed());
    parent.renounce(59);
    let grandchild = parent
        .spawn(Compartment::default())
        .spawn(Compartment::default().trusting([]));
    assert_eq!(
        grandchild.may_use(59),
        Verdict::Denied(Denial::Renounced(59))
    );
    assert!(grandchild.may_use(60).is_allowed());
    assert!(!grandchild.trusts(None));
}

#[test]
fn the_public_section_is_filled_once() {
    let mut compartment = Compartment::default();
    assert_eq!(
        [compartment.publish(), compartment.publish()],
        [Verdict::Allowed, Verdict::Denied(Denial::Sealed)]
    );
}

#[test]
fn a_stranger_ends_nobody_and_nobody_assigns_its_own_label() {
    let all = [
        Relation::Itself,
        Relation::Controller,
        Relation::Host,
        Relation::Other,
    ];
    assert_eq!(
        all.map(|it| it.may_end().is_allowed()),
        [true, true, true, false]
    );
    assert_eq!(
        all.map(|it| it.may_assign().is_allowed()),
        [false, true, true, false]
    );
}
