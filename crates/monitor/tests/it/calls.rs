//! Calls that go well, and those that the policy refuses.

use std::collections::HashSet;
use std::sync::Barrier;
use std::thread;

use difc_guest::{Client, Error};

use crate::acts::Act;
use crate::support::*;

#[test]
fn a_compute_domain_keeps_its_state_between_calls() {
    let (_monitor, a) = single("syscalls.base = 'compute'", "");
    assert_eq!([2, 3].map(|amount| a.add(amount).unwrap()), [2, 5]);
    assert_ne!(a.pid().unsigned_abs(), std::process::id());
}

#[test]
fn calls_nest_and_each_callee_knows_its_caller() {
    let domains = [
        worker("a", "calls = ['b']", ""),
        worker("b", "calls = ['c']", ""),
        worker("c", "", ""),
    ];
    let monitor = launch(&format!("host.calls = ['a']\n{}", domains.concat()));
    let a: WorkerClient = monitor.client("a").unwrap();
    let who = a.who().unwrap();
    assert_eq!(who.caller, None);
    assert_ne!(who.instance, who.caller_instance);
    assert_eq!(a.does(Act::Introduce("b".into())).unwrap(), r#"Some("a")"#);
    assert_eq!(
        a.has(&["b"], Act::Introduce("c".into())).unwrap(),
        r#"Some("b")"#
    );
    assert!(
        a.does(Act::Introduce("c".into()))
            .unwrap_err()
            .starts_with("denied: ")
    );
}

#[test]
fn only_what_the_policy_lists_can_be_called() {
    let monitor = launch(&format!(
        "host.calls = ['a.add']\n{}{}",
        worker("a", "", ""),
        worker("b", "", "")
    ));
    let a: WorkerClient = monitor.client("a").unwrap();
    assert_eq!(a.add(1).unwrap(), 1);
    assert_eq!(
        a.who().unwrap_err().to_string(),
        "denied: no grant to call `a.who`"
    );
    for other in ["b", "nobody"] {
        let refusal = monitor.client::<Client>(other).unwrap_err();
        assert!(
            matches!(&refusal, Error::Denied(why) if why.contains(other)),
            "{refusal}"
        );
    }
}

#[test]
fn a_service_that_lacks_a_declared_entry_does_not_serve() {
    let (_monitor, a) = single("entries.missing = {}", "");
    let outcome = a.add(1);
    assert!(matches!(outcome, Err(Error::Gone { .. })), "{outcome:?}");
}

#[test]
fn messages_of_every_size_up_to_the_limit_cross() {
    let (monitor, a) = single("", "max_message = 1000");
    // Two bytes of each message hold the length.
    for len in (0..100).chain([997, 998]) {
        let bytes: Vec<u8> = (0..=255).cycle().take(len).collect();
        assert_eq!(a.echo(bytes.clone()).unwrap(), bytes);
    }
    assert!(matches!(
        a.echo(vec![0; 999]),
        Err(Error::TooLarge {
            size: 1001,
            limit: 1000,
            ..
        })
    ));
    assert_eq!(a.zeros(998).unwrap().len(), 998);
    assert!(
        a.zeros(999)
            .unwrap_err()
            .to_string()
            .contains("exceeds `max_message`")
    );
    assert!(
        !monitor
            .client::<Client>("a")
            .unwrap()
            .call_bytes("who", [])
            .unwrap()
            .is_empty()
    );
}

#[test]
fn a_request_or_reply_of_the_wrong_type_is_an_error() {
    let (monitor, a) = single("", "");
    let raw: Client = monitor.client("a").unwrap();
    assert!(matches!(
        raw.call::<u64>("add", &("one", 2)),
        Err(Error::Malformed { .. })
    ));
    assert!(matches!(
        raw.call::<(u64, u64)>("add", &(1_u64,)),
        Err(Error::Malformed { .. })
    ));
    assert_eq!(a.add(1).unwrap(), 2);
}

#[test]
fn large_messages_from_two_threads_do_not_deadlock() {
    let (_monitor, a) = single("", "");
    thread::scope(|scope| {
        for byte in [1, 2] {
            let a = a.clone();
            scope.spawn(move || {
                assert!(a.echo(vec![byte; 3 << 20]).unwrap() == vec![byte; 3 << 20])
            });
        }
    });
}

#[test]
fn each_of_many_threads_gets_its_own_answers() {
    let (_monitor, a) = single("instances = 2", "");
    thread::scope(|scope| {
        for thread in 0..8 {
            let a = &a;
            scope.spawn(move || {
                for call in 0..2000_u32 {
                    let bytes = [&[thread][..], &call.to_le_bytes()].concat();
                    assert_eq!(a.echo(bytes.clone()).unwrap(), bytes);
                }
            });
        }
    });
}

#[test]
fn a_pool_answers_at_once_on_all_its_instances() {
    let policy = format!(
        "host.calls = ['a']\nregions.r.size = 64\n{}",
        worker("a", "instances = 4", "")
    );
    let monitor = launch(&policy);
    let a: WorkerClient = monitor.client("a").unwrap();
    let (barrier, mut seen) = (Barrier::new(4), HashSet::new());
    let nap = || (barrier.wait(), a.nap(millis(100)).unwrap()).1;
    let start = std::time::Instant::now();
    while seen.len() < 4 && start.elapsed() < LONG {
        seen = thread::scope(|scope| {
            [(); 4]
                .map(|()| scope.spawn(nap))
                .map(|it| it.join().unwrap())
                .into()
        });
    }
    assert_eq!(seen.len(), 4);
}

#[test]
fn an_impatient_client_is_told_that_the_callee_is_busy() {
    let policy = format!(
        "host.calls = ['a']\nregions.r.size = 64\n{}",
        worker("a", "", "")
    );
    let monitor = launch(&policy);
    let a: WorkerClient = monitor.client("a").unwrap();
    let impatient = WorkerClient::from(
        monitor
            .client::<Client>("a")
            .unwrap()
            .with_patience(millis(10)),
    );
    let shared = monitor.region("r").unwrap().buffer();
    thread::scope(|scope| {
        scope.spawn(|| a.does(Act::AwaitFlag("r".into())));
        eventually(|| shared.load(24).unwrap() != 0);
        let outcome = impatient.add(1);
        crate::locks::raise_flag(&shared, 1);
        assert!(matches!(outcome, Err(Error::Busy { .. })));
    });
    assert_eq!(impatient.add(1).unwrap(), 1);
}

#[test]
fn an_idle_domain_is_never_woken() {
    let (_monitor, a) = single("", "");
    let pid = a.pid();
    let activity = || std::fs::read_to_string(format!("/proc/{pid}/schedstat")).unwrap();
    let status = || std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    eventually(|| status().contains("State:\tS"));
    thread::sleep(millis(100));
    let before = activity();
    thread::sleep(millis(300));
    assert_eq!(activity(), before);
    a.add(1).unwrap();
    eventually(|| activity() != before);
}
