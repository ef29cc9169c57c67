//! Instances with parameters, as a monitor asks about them.

use std::path::Path;
use std::sync::Arc;

use difc_core::run::{End, InstanceId, Run, files};
use difc_policy::{Labels, Right};

use crate::support::*;

const POLICY: &str = "tags = { names = ['t'], families = ['tenant'] }
files.'data/${id}'.secrecy = ['tenant:${id}']
[domains]
front = { RUN, caps = ['tenant:*+', 'tenant:*-'], spawns = ['worker'], read = [{ path = 'data', on_request = true }] }
backup = { RUN, secrecy = ['tenant:*'] }
[domains.worker]
RUN
start = 'on-demand'
params = ['id']
secrecy = ['tenant:${id}']
caps = ['tenant:${id}+', 'tenant:${id}-']
spawns = ['worker']";

const FRONT: InstanceId = InstanceId(1);
const BACKUP: InstanceId = InstanceId(2);
const ANN: InstanceId = InstanceId(3);
const ANN_TOO: InstanceId = InstanceId(4);
const BEN: InstanceId = InstanceId(5);
const WORKER: usize = 2;

fn id(value: &str) -> [(String, String); 1] {
    [("id".into(), value.into())]
}

fn run() -> Run {
    assert_sound(POLICY);
    let mut run = Run::unverified(Arc::clone(analyse(POLICY).spec()));
    run.instances.enter(FRONT, run.rules.at_launch(Some(0)));
    run.instances.enter(BACKUP, run.rules.at_launch(Some(1)));
    for (instance, tenant) in [(ANN, "ann"), (ANN_TOO, "ann"), (BEN, "ben")] {
        let context = run
            .may_spawn(FRONT, WORKER, &Labels::default(), &[])
            .unwrap();
        let params = run.instances.bind(FRONT, WORKER, &id(tenant)).unwrap();
        run.instances.enter(instance, context.with_params(&params));
    }
    run
}

#[test]
fn only_instances_of_one_tenant_deal_with_each_other() {
    let mut run = run();
    assert_eq!(
        run.instances
            .may_link(ANN, ANN_TOO)
            .and(run.instances.may_link(FRONT, BEN)),
        Ok(())
    );
    assert!(run.instances.may_link(ANN, BEN).is_err());

    let name = run
        .communicators
        .create(&run.instances, ANN, true, 1)
        .unwrap();
    run.communicators
        .open_end(&run.instances, ANN, &name, End::Write)
        .unwrap();
    assert!(
        run.communicators
            .open_end(&run.instances, BEN, &name, End::Read)
            .is_err()
    );
    run.communicators
        .open_end(&run.instances, ANN_TOO, &name, End::Read)
        .unwrap();

    // What holds all tenants' data may hear from one, and may not speak to it.
    let [ann, backup] = [ANN, BACKUP].map(|it| run.instances.context(it).unwrap().clone());
    assert_eq!(run.rules.may_join(&backup, &ann), Ok(()));
    assert!(
        run.rules.may_join(&ann, &backup).is_err() && run.instances.may_link(BACKUP, ANN).is_err()
    );
}

#[test]
fn a_region_that_one_tenant_may_write_is_closed_to_the_others() {
    let mut run = run();
    let mut region = |creator, random| {
        let mut index = 0;
        let place = |at, _: &str| {
            index = at;
            Ok::<(), difc_core::run::Refusal>(())
        };
        run.regions
            .create(
                &run.instances,
                &run.names,
                creator,
                (&Labels::default(), 1),
                random,
                place,
            )
            .unwrap();
        index
    };
    let (anns, shared, lent) = (region(ANN, 1), region(FRONT, 2), region(FRONT, 3));
    assert_eq!(
        [ANN_TOO, BEN].map(|it| run.regions.right(&run.instances, &run.names, it, anns)),
        [Right::ReadWrite, Right::None]
    );
    run.regions
        .hold(&mut run.instances, ANN, shared, Right::Read);
    assert_eq!(
        run.regions.right(&run.instances, &run.names, BEN, shared),
        Right::Read
    );
    run.regions
        .hold(&mut run.instances, ANN, lent, Right::ReadWrite);
    run.leave(ANN);
    assert_eq!(
        run.regions.right(&run.instances, &run.names, BEN, lent),
        Right::None
    );
}

#[test]
fn an_instance_keeps_its_tenant_and_gives_it_to_its_children() {
    let mut run = run();
    let (mut labels, privileges) = run.rules.describe(run.instances.context(ANN).unwrap());
    assert_eq!(labels.secrecy, ["tenant:ann".into()]);
    assert_eq!(privileges, ["tenant:ann+", "tenant:ann-"]);
    assert_eq!(
        run.rules.describe(run.instances.context(FRONT).unwrap()).1,
        ["tenant:*+", "tenant:*-"]
    );
    for same in [&labels, &Labels::default()] {
        run.set_label(ANN, same).unwrap();
        assert_eq!(
            run.rules.describe(run.instances.context(ANN).unwrap()).0,
            labels
        );
    }
    for other in ["tenant:ben", "tenant:*"] {
        labels.secrecy = vec![other.into()];
        assert!(run.set_label(ANN, &labels).is_err());
        assert!(
            run.may_spawn(ANN, WORKER, &Labels::default(), &[format!("{other}-")])
                .is_err()
        );
    }
    assert_eq!(
        run.instances.bind(ANN, WORKER, &[]).unwrap().get("id"),
        Some("ann")
    );
    assert!(run.instances.bind(ANN, WORKER, &id("ben")).is_err());
}

#[test]
fn no_tenant_s_file_is_opened_on_request() {
    let run = run();
    let refusal = files::may_open(
        &run.rules,
        run.instances.context(FRONT).unwrap(),
        Path::new("/app/data/ann/notes"),
        false,
    )
    .unwrap_err();
    assert!(refusal.to_string().contains("a tenant's files"));
}
