//! What the rules are for: over any sequence of legal steps, data that started under a secrecy is
//! only ever found under it, and data that started without an integrity is never found under it.

use difc_policy::models::categories::{self, Category};
use difc_policy::models::tags::{self, Capability, Endpoint, Tag};
use difc_policy::testing::{
    capability, category_label, category_principal, tag_label, tag_principal,
};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::support::seeded;

const N: usize = 3;

#[derive(Debug, Clone)]
enum Step {
    Open {
        domain: usize,
        object: usize,
        write: bool,
    },
    /// Uses what is open, with no check, as the kernel would.
    Use(usize),
    Close(usize),
    Send(usize, usize),
    Relabel(usize, tags::Label),
    Pass(usize, usize, Capability),
    Drop(usize, Capability),
    Spawn(usize, usize, tags::Principal),
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        (0..N, 0..N, any::<bool>()).prop_map(|(domain, object, write)| Step::Open {
            domain,
            object,
            write
        }),
        (0..N).prop_map(Step::Use),
        (0..N).prop_map(Step::Close),
        (0..N, 0..N).prop_map(|(from, to)| Step::Send(from, to)),
        (0..N, tag_label()).prop_map(|(domain, label)| Step::Relabel(domain, label)),
        (0..N, 0..N, capability()).prop_map(|(from, to, it)| Step::Pass(from, to, it)),
        (0..N, capability()).prop_map(|(domain, it)| Step::Drop(domain, it)),
        (0..N, 0..N, tag_principal(&[]))
            .prop_map(|(parent, slot, child)| Step::Spawn(parent, slot, child)),
    ]
}

/// Runs `steps` where nobody has `withheld`, and tells whether data from a `marked` label was ever
/// found under one that is not.
fn escapes(
    mut domains: Vec<tags::Principal>,
    objects: &[tags::Label],
    steps: &[Step],
    withheld: Option<Capability>,
    marked: impl Fn(&tags::Label) -> bool,
) -> bool {
    for domain in &mut domains {
        let _ = withheld.map(|it| domain.drop_capability(it, &[]));
    }
    let mut in_domain: Vec<bool> = domains.iter().map(|it| marked(it.label())).collect();
    let mut in_object: Vec<bool> = objects.iter().map(&marked).collect();
    let mut open: Vec<Vec<(usize, bool)>> = vec![Vec::new(); N];
    let endpoint = |&(object, write): &(usize, bool)| match write {
        true => Endpoint::writer(objects[object].clone()),
        false => Endpoint::reader(objects[object].clone()),
    };
    steps.iter().cloned().any(|step| {
        let held = |domain: usize| Vec::from_iter(open[domain].iter().map(endpoint));
        match step {
            Step::Open {
                domain,
                object,
                write,
            } => {
                if endpoint(&(object, write))
                    .is_safe_for(&domains[domain])
                    .is_allowed()
                {
                    open[domain].push((object, write));
                }
            }
            Step::Use(domain) => {
                for &(object, write) in &open[domain] {
                    in_object[object] |= write && in_domain[domain];
                    in_domain[domain] |= !write && in_object[object];
                }
            }
            Step::Close(domain) => open[domain].clear(),
            Step::Send(from, to) => {
                in_domain[to] |=
                    in_domain[from] && domains[from].may_send(&domains[to]).is_allowed()
            }
            Step::Relabel(domain, label) => drop(domains[domain].relabel(label, &held(domain))),
            Step::Drop(domain, it) => drop(domains[domain].drop_capability(it, &held(domain))),
            Step::Pass(from, to, it) => {
                in_domain[to] |= domains[from]
                    .clone()
                    .pass(it, &mut domains[to])
                    .is_allowed()
                    && in_domain[from];
            }
            Step::Spawn(parent, slot, child) => {
                if domains[parent].may_spawn(&child).is_allowed() {
                    (domains[slot], in_domain[slot], open[slot]) =
                        (child, in_domain[parent], Vec::new());
                }
            }
        }
        (0..N).any(|it| {
            in_domain[it] && !marked(domains[it].label()) || in_object[it] && !marked(&objects[it])
        })
    })
}

const T: Tag = Tag(0);

fn secret(label: &tags::Label) -> bool {
    label.secrecy().contains(T)
}

fn untrusted(label: &tags::Label) -> bool {
    !label.integrity().contains(T)
}

proptest! {
    #![proptest_config(seeded(192))]

    #[test]
    fn tags_keep_secrecy_and_integrity(
        domains in vec(tag_principal(&[]), N), objects in vec(tag_label(), N), steps in vec(step(), 0..60),
    ) {
        prop_assert!(!escapes(domains.clone(), &objects, &steps, Some(Capability::Remove(T)), secret));
        prop_assert!(!escapes(domains, &objects, &steps, Some(Capability::Add(T)), untrusted));
    }

    #[test]
    fn categories_keep_secrecy_and_integrity(
        domains in vec(category_principal(), N),
        objects in vec(category_label(), N),
        steps in vec((0..4, 0..N, 0..N, category_principal()), 0..40),
        unowned in prop_oneof![Just(Category::Secrecy(0)), Just(Category::Integrity(2))],
    ) {
        let marked = |label: &categories::Label| match unowned {
            Category::Secrecy(_) => label.secrecy().contains(unowned),
            Category::Integrity(_) => !label.integrity().contains(unowned),
        };
        let strip = |it: categories::Principal| {
            categories::Principal::new(it.label().clone(), it.owns().iter().filter(|&it| it != unowned))
        };
        let mut domains: Vec<_> = domains.into_iter().map(strip).collect();
        let mut in_domain: Vec<bool> = domains.iter().map(|it| marked(it.label())).collect();
        let mut in_object: Vec<bool> = objects.iter().map(marked).collect();
        for (kind, a, b, child) in steps {
            match kind {
                0 if domains[a].may_read(&objects[b]).is_allowed() => in_domain[a] |= in_object[b],
                1 if domains[a].may_write(&objects[b]).is_allowed() => in_object[b] |= in_domain[a],
                2 if domains[a].may_send(&domains[b]).is_allowed() => in_domain[b] |= in_domain[a],
                3 if domains[a].may_spawn(&child).is_allowed() => (domains[b], in_domain[b]) = (child, in_domain[a]),
                _ => {}
            }
            prop_assert!(!in_domain[a] || marked(domains[a].label()));
            prop_assert!(!in_domain[b] || marked(domains[b].label()));
            prop_assert!(!in_object[b] || marked(&objects[b]));
        }
    }
}

/// The control: the same harness does see an escape once the privilege is there.
#[test]
fn with_the_privilege_a_secret_does_get_out() {
    let holder = tags::Principal::new(tags::Label::new([T], []), [Capability::Remove(T)]);
    let run = |withheld| {
        let steps = [Step::Relabel(0, tags::Label::default())];
        escapes(
            vec![holder.clone(); N],
            &vec![tags::Label::default(); N],
            &steps,
            withheld,
            secret,
        )
    };
    assert!(run(None));
    assert!(!run(Some(Capability::Remove(T))));
}
