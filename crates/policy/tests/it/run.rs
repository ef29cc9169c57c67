//! What a run decides where tenants and claims meet control and regions, and what a queue counts.

use std::sync::Arc;

use difc_core::run::{End, InstanceId, Kind, Refusal, Run, authority, quota};
use difc_policy::{Labels, Right};

use crate::support::*;

/// The two workers name their tenants by different parameters.
const POLICY: &str = "tags = { names = ['t'], families = ['tenant'] }
[domains]
front = { RUN, caps = ['tenant:*+', 'tenant:*-', 't+'], spawns = ['x', 'y'], controls = ['x'] }
x = { RUN, start = 'on-demand', params = ['id'], caps = ['tenant:${id}+', 'tenant:${id}-', 't+'], calls = ['y'] }
y = { RUN, start = 'on-demand', params = ['who'], caps = ['tenant:${who}+', 'tenant:${who}-'], entries.e = {} }";

const FRONT: InstanceId = InstanceId(1);
const ANN: InstanceId = InstanceId(2);
const ANN_TOO: InstanceId = InstanceId(3);
const BEN: InstanceId = InstanceId(4);

fn run() -> Run {
    assert_sound(POLICY);
    let mut run = Run::unverified(Arc::clone(analyse(POLICY).spec()));
    run.instances.enter(FRONT, run.rules.at_launch(Some(0)));
    for (id, domain, name, value) in [
        (ANN, 1, "id", "ann"),
        (ANN_TOO, 2, "who", "ann"),
        (BEN, 2, "who", "ben"),
    ] {
        let context = run.may_spawn(FRONT, domain, &Labels::default(), &[]);
        let params = run
            .instances
            .bind(FRONT, domain, &[(name.into(), value.into())]);
        run.instances
            .enter(id, context.unwrap().with_params(&params.unwrap()));
    }
    run
}

fn region(run: &mut Run, creator: InstanceId, labels: &Labels) -> usize {
    let mut index = 0;
    let place = |at, _: &str| {
        index = at;
        Ok::<(), Refusal>(())
    };
    run.regions
        .create(&run.instances, &run.names, creator, (labels, 1), 1, place)
        .unwrap();
    index
}

#[test]
fn a_region_keeps_tenants_apart_whatever_their_parameters_are_called() {
    let mut run = run();
    let anns = region(&mut run, ANN, &Labels::default());
    assert_eq!(
        [ANN_TOO, BEN].map(|it| run.regions.right(&run.instances, &run.names, it, anns)),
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
        run.regions
            .hold(&mut run.instances, reader, shared, Right::Read);
        assert_eq!(authority::destroy_tag(&mut run, ANN, &tag).is_ok(), allowed);
    }
}

#[test]
fn a_controller_leaves_an_instance_its_tenant_s_capabilities() {
    let mut run = run();
    let privileges = |run: &Run| run.rules.describe(run.instances.context(ANN).unwrap()).1;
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
        let name = run
            .communicators
            .create(&run.instances, FRONT, true, 1)
            .unwrap();
        run.communicators
            .open_end(&run.instances, FRONT, &name, End::Write)
            .unwrap();
        let sent = (1000..).take_while(|random| {
            if changes {
                run.create(FRONT, Kind::Tag, *random).unwrap();
            }
            run.communicators
                .send(&run.instances, FRONT, &name, End::Write, Vec::new())
                .is_ok()
        });
        let expected = if changes {
            16..=32
        } else {
            quota::MESSAGES..=quota::MESSAGES
        };
        assert!(expected.contains(&sent.count()));
    }
}

#[test]
fn a_run_time_region_does_not_bypass_a_region_that_a_claim_excepts() {
    let shared = "regions.board = { size = '4KiB' }
domains = { writer = { RUN }, reader = { RUN } }";
    let claim = "never = [{ from = 'writer', to = 'reader', except_through = ['region:board'] }]";
    for (claim, expected) in [("", Right::ReadWrite), (claim, Right::None)] {
        let policy = format!("{claim}\n{shared}");
        assert_sound(&policy);
        let mut run = Run::unverified(Arc::clone(analyse(&policy).spec()));
        let [writer, reader] = [0, 1].map(|domain| {
            let id = InstanceId(domain as u64);
            run.instances.enter(id, run.rules.at_launch(Some(domain)));
            id
        });
        let made = region(&mut run, writer, &Labels::default());
        let right = run.regions.right(&run.instances, &run.names, reader, made);
        assert_eq!(right, expected);
    }
}
