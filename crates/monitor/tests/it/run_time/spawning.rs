//! On-demand domains: their labels, arguments, calls and results.

use std::io::ErrorKind;

use difc_core::run::quota;
use difc_guest::{Error, Right};
use difc_monitor::Monitor;

use super::puppet::*;
use crate::support::{eventually, millis};

const SHELL: &str = "domains.sh = { exec = ['sh', '-c'], start = 'on-demand' }";

fn family(keys: &str) -> (Monitor, Actor) {
    let head = format!("host.spawns = ['kid', 'sh']\ntags.names = ['t']\n{SHELL}");
    let parent = format!("spawns = ['kid', 'sh']\ncalls = ['kid']\n{keys}");
    let monitor = launch(
        &head,
        &[("p", &parent), ("q", ""), ("kid", "spawns = ['kid']")],
    );
    let parent = Actor::of(&monitor, "p");
    (monitor, parent)
}

fn count(monitor: &Monitor, domain: &str) -> usize {
    monitor.runtime().instances(domain).unwrap().len()
}

#[test]
fn any_program_takes_arguments_and_input_and_gives_its_result() {
    let (monitor, _) = family("");
    let input = Vec::from_iter((0..300_000_u32).flat_map(|it| it.to_le_bytes()));
    let spawn = monitor.runtime().spawn("sh").max_output(2 << 20);
    let spawn = spawn.args(["cat; echo \"$0\" >/dev/stderr; exit 3", "é b"]);
    let output = spawn.input(input.clone()).output().unwrap();
    assert!(output.stdout == input);
    assert_eq!(output.stderr, "é b\n".as_bytes());
    assert_eq!(output.status.code(), Some(3));
}

#[test]
fn a_child_that_is_ended_for_its_limits_gives_an_error() {
    let head = format!(
        "host.spawns = ['sh']\n{}",
        SHELL.replace(" }", ", limits.wall = '50ms' }")
    );
    let monitor = launch(&head, &[]);
    let output = monitor.runtime().spawn("sh").arg("sleep 100").output();
    assert!(matches!(output, Err(Error::Limit(it)) if it == "`sh` exceeded its `wall` limit"));
}

#[test]
fn a_child_is_ended_for_its_time_or_its_output() {
    let (monitor, _) = family("");
    let spawn = monitor.runtime().spawn("sh");
    for (spawn, what) in [
        (
            spawn.clone().arg("sleep 100").timeout(millis(20)),
            "`sh` ran out of time",
        ),
        (
            spawn.clone().arg("trap '' PIPE; yes; sleep 100"),
            "`sh` printed too much",
        ),
    ] {
        assert!(matches!(spawn.output(), Err(Error::Limit(it)) if it == what));
    }
    eventually(|| count(&monitor, "sh") == 0);
    let unrunnable = spawn.arg("\0").start();
    assert!(matches!(unrunnable, Err(Error::Os(it)) if it.kind() == ErrorKind::Other));
}

#[test]
fn each_instance_is_called_by_its_handle_and_stops_serving_when_joined() {
    let (monitor, _) = family("");
    let spawn = monitor.runtime().spawn("kid");
    let [first, second] = [(); 2].map(|()| spawn.start().unwrap());
    let [one, other]: [PuppetClient; 2] = [&first, &second].map(|it| it.client().unwrap());
    assert_eq!(
        [one.ping().unwrap(), other.ping().unwrap()],
        [first.id(), second.id()]
    );
    assert!(first.join().unwrap().status.success());

    // The third takes the place of the first, but not its callers.
    let third = spawn.start().unwrap();
    assert_eq!(Actor::at(&monitor, third.id()).id, third.id());
    assert!(matches!(one.ping(), Err(Error::Gone { .. })));
    assert!(spawn.output().unwrap().status.success());
    let by_name = monitor.client::<PuppetClient>("kid");
    assert!(matches!(by_name, Err(Error::Denied(why)) if why.contains("on demand")));
}

#[test]
fn children_end_with_their_handle_and_with_their_parent() {
    let (monitor, _) = family("");
    let child = monitor.runtime().spawn("kid").start().unwrap();
    Actor::at(&monitor, child.id()).spawns(&monitor, public(), &[]);
    assert_eq!(count(&monitor, "kid"), 2);
    drop(child);
    eventually(|| count(&monitor, "kid") == 0);
}

#[test]
fn a_child_has_what_it_is_given_and_its_parent_has() {
    let (monitor, p) = family("");
    let q = Actor::of(&monitor, "q");
    let category = p.makes(Op::CreateCategory { secrecy: true });
    let tag = p.makes(Op::CreateTag);
    let (label, plus) = (secret(&tag).with_category(&category), format!("{tag}+"));
    let kid = p.spawns(&monitor, label.clone(), &[&plus]);
    let standing = Seen::Standing(label.clone(), vec![plus]);
    assert_eq!(kid.does(Op::Standing(None)), standing);
    assert_eq!(p.does(Op::CallInstance(kid.id)), Seen::Number(kid.id));

    let spawn = |label, privileges: &[&str]| {
        Op::Spawn(
            "kid".into(),
            label,
            privileges.iter().map(|it| it.to_string()).collect(),
        )
    };
    q.is_refused(spawn(public(), &[]), "`q` does not list it in `spawns`");
    q.is_refused(Op::CallInstance(kid.id), "does not list it in `calls`");
    p.is_refused(spawn(secret("t"), &[]), "has the tag `t`, and `p` does not");
    p.is_refused(spawn(public(), &["t-"]), "has `t-`, and `p` does not");
    p.is_refused(spawn(secret("u"), &[]), "there is no tag `u`");
    kid.is_refused(spawn(public(), &[]), "`kid` has the secrecy");
    kid.is_refused(spawn(label, &[&category]), "owns");
    assert_eq!(count(&monitor, "kid"), 1);

    let Seen::Number(twin) = kid.does(Op::Duplicate("kid".into())) else {
        panic!("no id");
    };
    assert_eq!(Actor::at(&monitor, twin).does(Op::Standing(None)), standing);
}

#[test]
fn a_result_reaches_only_a_parent_that_may_read_it() {
    let (monitor, p) = family("");
    let tag = p.makes(Op::CreateTag);
    assert_eq!(p.makes(Op::Shell("echo 9".into(), secret(&tag))), "9\n");
    let kid = p.spawns(&monitor, secret(&tag), &[]);
    p.does(Op::Drop(format!("{tag}-")));
    p.is_refused(Op::CallInstance(kid.id), "cannot call `kid`");
    p.is_refused(Op::Join(kid.id), "cannot join `kid`");
}

#[test]
fn a_label_has_to_suit_the_childs_own_grants() {
    let monitor = launch("host.spawns = ['kid']", &[("kid", "connect = [9]")]);
    let runtime = monitor.runtime();
    let (tag, spawn) = (runtime.create_tag().unwrap(), runtime.spawn("kid"));
    let refusal = spawn.clone().label(&secret(&tag)).start().unwrap_err();
    assert!(
        refusal
            .to_string()
            .contains("the `connect` of `kid` is in the way")
    );
    drop(spawn.start().unwrap());
}

#[test]
fn tenants_of_one_domain_have_heaps_of_their_own() {
    let (monitor, p) = family("");
    let [(one, first), (other, second)] = [(); 2].map(|()| {
        let label = public().with_category(p.makes(Op::CreateCategory { secrecy: true }));
        let heap = p.makes(Op::CreateRegion(1 << 20, label.clone()));
        (p.spawns(&monitor, label, &[]), heap)
    });
    let share = |region: &str, with| Op::Share {
        region: region.into(),
        with,
    };
    assert_eq!(p.makes(share(&first, one.id)), "shared");
    assert_eq!(
        other.does(touch(&second, Right::ReadWrite, 5)),
        Seen::Number(5)
    );
    one.is_refused(touch(&second, Right::Read, 0), "has the secrecy category");
    assert!(
        p.tries(share(&first, other.id))
            .unwrap_err()
            .contains("out of reach")
    );
}

#[test]
fn spawns_have_quotas() {
    let monitor = launch(SHELL, &[("p", "spawns = ['sh']")]);
    let p = Actor::of(&monitor, "p");
    let spawn = || Op::Spawn("sh".into(), public(), Vec::new());
    let first = p.does(spawn());
    (1..quota::INSTANCES).for_each(|_| drop(p.does(spawn())));
    // They have all ended, but their results wait.
    eventually(|| count(&monitor, "sh") == 0);
    p.is_refused(spawn(), "`p` would pass its quota of 256 instances");
    let Seen::Number(first) = first else {
        panic!("no id")
    };
    p.does(Op::Forget(first));
    p.does(spawn());
}
