//! What a run decides where tenants meet control and regions, and what a queue counts.

use std::sync::Arc;

use difc_core::run::{End, Kind, Refusal, Run, quota};
use difc_policy::{Labels, Right};

use crate::support::*;

/// The two workers name their tenants by different parameters.
const POLICY: &str = "tags = { names = ['t'], families = ['tenant'] }
[domains]
front = { RUN, caps = ['tenant:*+', 'tenant:*-', 't+'], spawns = ['x', 'y'], controls = ['x'] }
x = { RUN, start = 'on-demand', params = ['id'], caps = ['tenant:${id}+', 'tenant:${id}-', 't+'], calls = ['y'] }
y = { RUN, start = 'on-demand', params = ['who'], caps = ['tenant:${who}+', 'tenant:${who}-'], entries.e = {} }";

const FRONT: u64 = 1;
const ANN: u64 = 2;
const ANN_TOO: u64 = 3;
const BEN: u64 = 4;

fn run() -> Run {
    assert_sound(POLICY);
    let mut run = Run::unverified(Arc::clone(analyse(POLICY).spec()));
    run.enter(FRONT, Some(0));
    for (id, domain, name, value) in [
        (ANN, 1, "id", "ann"),
        (ANN_TOO, 2, "who", "ann"),
        (BEN, 2, "who", "ben"),
    ] {
        let standing = run.may_spawn(FRONT, domain, &Labels::default(), &[]);
        let params = run.bind(FRONT, domain, &[(name.into(), value.into())]);
        run.enter_as(id, standing.unwrap().with_params(&params.unwrap()));
    }
    run
}

fn region(run: &mut Run, creator: u64, labels: &Labels) -> usize {
    let mut index = 0;
    let place = |at, _: &str| {
        index = at;
        Ok::<(), Refusal>(())
    };
    run.create_region(creator, (labels, 1), 1, place).unwrap();
    index
}

#[test]
fn a_region_keeps_tenants_apart_whatever_their_parameters_are_called() {
    let mut run = run();
    let anns = region(&mut run, ANN, &Labels::default());
    assert_eq!(
        [ANN_TOO, BEN].map(|it| run.right(it, anns)),
        [Right::ReadWrite, Right::None]
    );
}

#[test]
fn one_tenant_erases_nothing_that_another_has_mapped() {
    for (reader, allowed) in [(ANN_TOO, true), (BEN, false)] {
        let mut run = run();
        let (tag, mut labels) = (run.create(ANN, Kind::Tag, 7).unwrap(), Labels::default());
        labels.secrecy.push(tag.as_str().into());
        let shared = region(&mut run, FRONT, &labels);
        run.hold(reader, shared, Right::Read);
        assert_eq!(run.destroy_tag(ANN, &tag).is_ok(), allowed);
    }
}

#[test]
fn a_controller_leaves_an_instance_its_tenant_s_capabilities() {
    let mut run = run();
    let privileges = |run: &Run| run.describe(run.standing(ANN).unwrap()).1;
    let (all, none) = (privileges(&run), Labels::default());
    run.assign(FRONT, ANN, &none, &all).unwrap();
    assert_eq!(privileges(&run), all);
    run.assign(FRONT, ANN, &none, &[]).unwrap();
    assert_eq!(privileges(&run), ["tenant:ann+", "tenant:ann-"]);
    assert!(
        run.assign(FRONT, ANN, &none, &["tenant:ben+".into()])
            .is_err()
    );
}

#[test]
fn the_labels_of_waiting_messages_count_against_the_queue() {
    for changes in [false, true] {
        let mut run = run();
        for random in 0..500 {
            run.create(FRONT, Kind::Tag, random).unwrap();
        }
        let name = run.create_communicator(FRONT, true, 1).unwrap();
        run.open_end(FRONT, &name, End::Write).unwrap();
        let sent = (1000..).take_while(|random| {
            if changes {
                run.create(FRONT, Kind::Tag, *random).unwrap();
            }
            run.send(FRONT, &name, End::Write, Vec::new()).is_ok()
        });
        let expected = if changes {
            16..=32
        } else {
            quota::MESSAGES..=quota::MESSAGES
        };
        assert!(expected.contains(&sent.count()));
    }
}
