use difc_policy::models::compartments::Instances;
use difc_policy::models::tags::{
    Authority, Capability, Denial, Endpoint, Label, NotAuthorized, Principal, Tag,
};
use difc_policy::models::{Right, Verdict};
use difc_policy::testing::{capability, tag, tag_label, tag_principal};
use proptest::collection::vec;
use proptest::prelude::*;

use super::naive::Flume;
use crate::support::seeded;

/// Global capabilities, and two principals that live under them.
fn system() -> impl Strategy<Value = (Vec<Capability>, Principal, Principal)> {
    vec(capability(), 0..2).prop_flat_map(|global| {
        (
            Just(global.clone()),
            tag_principal(&global),
            tag_principal(&global),
        )
    })
}

fn every_label() -> impl Iterator<Item = Label> {
    let tags = |bits: u64| (0..3).filter(move |tag| bits >> tag & 1 == 1).map(Tag);
    (0..64).map(move |bits| Label::new(tags(bits), tags(bits >> 3)))
}

proptest! {
    #![proptest_config(seeded(384))]

    #[test]
    fn flows_agree_with_the_formulas((global, p, q) in system(), x in tag_label()) {
        let (np, nq, nx) = (Flume::domain(&p, &global), Flume::domain(&q, &global), Flume::object(&x));
        prop_assert_eq!(p.may_send(&q).is_allowed(), np.sends(&nq));
        prop_assert_eq!(p.may_read(&x).is_allowed(), nx.sends(&np));
        prop_assert_eq!(p.may_write(&x).is_allowed(), np.sends(&nx));
        prop_assert_eq!(p.right(&x), Right::new(nx.sends(&np), np.sends(&nx)));
        prop_assert_eq!(p.may_become(&x).is_allowed(), np.becomes(&nx));
        prop_assert_eq!(p.may_spawn(&q).is_allowed(), np.creates(&nq));
    }

    #[test]
    fn endpoints_agree_with_the_formulas((global, p, _) in system(), e in tag_label(), f in tag_label()) {
        let (np, ne, nf) = (Flume::domain(&p, &global), Flume::object(&e), Flume::object(&f));
        let safe = |endpoint: Endpoint| endpoint.is_safe_for(&p).is_allowed();
        prop_assert_eq!(safe(Endpoint::reader(e.clone())), np.safe_to_read(&ne));
        prop_assert_eq!(safe(Endpoint::writer(e.clone())), np.safe_to_write(&ne));
        prop_assert_eq!(safe(Endpoint::duplex(e.clone())), np.safe_to_read(&ne) && np.safe_to_write(&ne));
        let sends = Endpoint::writer(e).may_send(&Endpoint::reader(f)).is_allowed();
        prop_assert_eq!(sends, ne.s.is_subset(&nf.s) && nf.i.is_subset(&ne.i));
    }

    #[test]
    fn a_label_changes_only_if_what_is_held_stays_safe((global, p, _) in system(), new in tag_label(), e in tag_label()) {
        let before = Flume::domain(&p, &global);
        let after = Flume { plus: before.plus.clone(), minus: before.minus.clone(), ..Flume::object(&new) };
        let expected = before.becomes(&after) && after.safe_to_write(&Flume::object(&e));
        let mut changed = p.clone();
        prop_assert_eq!(changed.relabel(new.clone(), &[Endpoint::writer(e)]).is_allowed(), expected);
        prop_assert_eq!(changed.label(), if expected { &new } else { p.label() });
        prop_assert_eq!(changed.capabilities(), p.capabilities());
    }

    #[test]
    fn a_capability_passes_only_along_a_legal_flow((global, p, q) in system(), given in capability()) {
        let expected = p.has(given) && Flume::domain(&p, &global).sends(&Flume::domain(&q, &global));
        let mut receiver = q.clone();
        prop_assert_eq!(p.pass(given, &mut receiver).is_allowed(), expected);
        prop_assert_eq!(receiver.has(given), expected || q.has(given));
        prop_assert!(expected || receiver == q);
    }

    #[test]
    fn capabilities_only_add_rights((_, p, q) in system(), x in tag_label(), extra in tag()) {
        let mut more = p.clone();
        more.create(extra);
        prop_assert!(more.has(Capability::Add(extra)) && more.has(Capability::Remove(extra)));
        prop_assert!(more.right(&x) >= p.right(&x));
        prop_assert!(more.attainable_right(&x) >= p.attainable_right(&x));
        prop_assert!(more.may_write(&x).is_allowed() >= p.may_write(&x).is_allowed());
        prop_assert!(more.may_send(&q).is_allowed() >= p.may_send(&q).is_allowed());
        prop_assert!(q.may_send(&more).is_allowed() >= q.may_send(&p).is_allowed());
        prop_assert!(more.may_spawn(&q).is_allowed() >= p.may_spawn(&q).is_allowed());
    }

    #[test]
    fn the_attainable_right_is_the_best_over_all_reachable_labels((_, p, _) in system(), x in tag_label()) {
        let rights = every_label().filter_map(|label| {
            let mut changed = p.clone();
            changed.relabel(label, &[]).is_allowed().then(|| changed.right(&x))
        });
        prop_assert_eq!(Some(p.attainable_right(&x)), rights.max());
    }
}

const T: Tag = Tag(5);

#[test]
fn a_capability_that_an_endpoint_rests_on_cannot_be_dropped() {
    let mut owner = Principal::default();
    owner.create(T);
    let held = [
        Endpoint::duplex(Label::default()),
        Endpoint::reader(Label::new([T], [])),
    ];
    let minus = Capability::Remove(T);
    assert_eq!(
        owner.drop_capability(minus, &held),
        Verdict::Denied(Denial::Endpoint { index: 1, tag: T })
    );
    assert!(owner.has(minus));
    assert!(owner.drop_capability(minus, &held[..1]).is_allowed());
    assert!(!owner.has(minus) && owner.has(Capability::Add(T)));
    assert_eq!(
        owner.drop_capability(minus, &[]),
        Verdict::Denied(Denial::Lacks(minus))
    );
    assert_eq!(minus.tag(), T);
}

#[test]
fn a_controller_sets_any_label_but_breaks_no_endpoint_and_no_global_capability() {
    let global = Capability::Add(Tag(9));
    let mut worker =
        Principal::default().with_global(std::sync::Arc::new([global].into_iter().collect()));
    let secret = Principal::new(Label::new([T], []), []);
    let socket = [Endpoint::writer(Label::default())];
    assert_eq!(
        worker.assign(secret.clone(), &socket),
        Verdict::Denied(Denial::Endpoint { index: 0, tag: T })
    );
    assert_eq!(worker.label(), &Label::default());
    assert!(worker.assign(secret.clone(), &[]).is_allowed());
    assert_eq!(worker.label(), secret.label());
    assert!(!worker.drop_capability(global, &[]).is_allowed() && worker.has(global));
}

#[test]
fn a_parent_cannot_launder_a_secret_through_a_child() {
    let parent = Principal::new(Label::new([T], []), []);
    assert!(matches!(
        parent.may_spawn(&Principal::default()),
        Verdict::Denied(Denial::Flow(_))
    ));
    assert_eq!(
        Principal::default().may_spawn(&parent),
        Verdict::Denied(Denial::Foreign(T))
    );
}

#[test]
fn authority_is_lent_and_taken_back_by_its_creator_only() {
    let mut ids = Instances::default();
    let [creator, deputy, other] = [(); 3].map(|()| ids.next().unwrap());
    let mut authority = Authority::new(creator);
    assert_eq!(
        authority.set_ceiling(deputy, Right::None),
        Verdict::Denied(NotAuthorized::NotInCharge)
    );
    assert_eq!(
        authority.lend(deputy, Some(deputy)),
        Verdict::Denied(NotAuthorized::NotCreator)
    );
    assert_eq!(authority.limit(other, Right::ReadWrite), Right::ReadWrite);
    assert!(!authority.may_destroy(deputy).is_allowed());

    assert!(authority.lend(creator, Some(deputy)).is_allowed());
    assert!(authority.set_ceiling(deputy, Right::Read).is_allowed());
    assert!(!authority.lend(deputy, Some(other)).is_allowed());
    let limits = [creator, deputy, other].map(|id| authority.limit(id, Right::ReadWrite));
    assert_eq!(limits, [Right::ReadWrite, Right::ReadWrite, Right::Read]);
    assert_eq!(authority.limit(other, Right::None), Right::None);

    assert!(authority.lend(creator, None).is_allowed());
    assert!(!authority.may_destroy(deputy).is_allowed());
}
