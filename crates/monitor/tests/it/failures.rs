//! Crashes, stalls and restarts.

use std::os::unix::process::ExitStatusExt;
use std::thread;

use difc_guest::Error;
use difc_monitor::{EventKind, Events, Offence};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::acts::Act;
use crate::support::*;

const RESTART: &str = "restart = 'on-failure'";

pub fn assert_ended_for(events: &mut Events, domain: &str, expected: Offence) {
    let event = next_news(events);
    assert!(
        matches!(event.kind, EventKind::Ended { offence, .. } if offence == Some(expected) && event.domain == domain),
        "{event}"
    );
}

#[test]
fn a_crash_is_an_error_and_by_default_final() {
    let (monitor, a) = single("", "");
    assert!(matches!(a.act(&[], Act::Abort), Err(Error::Crashed { .. })));
    let ended = next_news(&mut monitor.events());
    assert!(
        matches!(ended.kind, EventKind::Ended { status, offence: None, .. } if status.signal() == Some(libc::SIGABRT))
    );
    assert!(matches!(a.add(1), Err(Error::Gone { .. })));
}

#[test]
fn a_restart_gives_a_fresh_instance() {
    let (_monitor, a) = single(RESTART, "");
    let mut ids = Vec::new();
    for act in [Act::Abort, Act::Panic].into_iter().cycle().take(20) {
        assert_eq!(a.add(1).unwrap(), 1);
        ids.push(a.who().unwrap().instance);
        assert!(matches!(a.act(&[], act), Err(Error::Crashed { .. })));
    }
    assert!(ids.is_sorted_by(|earlier, later| earlier < later));
}

#[test]
fn an_instance_that_died_while_idle_costs_no_call() {
    let (monitor, a) = single(RESTART, "");
    assert_eq!(a.add(5).unwrap(), 5);
    kill(Pid::from_raw(a.pid()), Signal::SIGKILL).unwrap();
    next_news(&mut monitor.events());
    assert_eq!(a.add(1).unwrap(), 1);
}

#[test]
fn a_crash_fails_only_the_call_that_caused_it() {
    let (_monitor, a) = single(&format!("{RESTART}\ninstances = 2"), "");
    thread::scope(|scope| {
        let crasher = scope.spawn(|| {
            (0..30).all(|_| matches!(a.act(&[], Act::Abort), Err(Error::Crashed { .. })))
        });
        let done = || crasher.is_finished();
        thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| {
                    while !done() {
                        assert_eq!(a.echo(vec![7]).unwrap(), [7]);
                    }
                });
            }
        });
        assert!(crasher.join().unwrap());
    });
}

#[test]
fn an_instance_that_cannot_start_is_retried_ever_more_slowly() {
    let monitor = launch("[host]\n[domains.f]\nexec = ['false']\nrestart = 'on-failure'");
    let start = std::time::Instant::now();
    let mut events = monitor.events();
    for _ in 0..7 {
        assert!(matches!(
            next_news(&mut events).kind,
            EventKind::Ended { .. }
        ));
    }
    assert!(start.elapsed() >= millis(10 + 20 + 40 + 80 + 160));
}

#[test]
fn a_worker_that_misses_its_deadline_is_replaced() {
    let (monitor, a) = single(RESTART, "deadline = '500ms'");
    let mut events = monitor.events();
    let first = a.nap(millis(1)).unwrap();
    let missed = a.nap(LONG).unwrap_err();
    assert_eq!(missed.to_string(), "`a.nap` did not answer within 500ms");
    assert_ended_for(&mut events, "a", Offence::MissedDeadline);
    assert_ne!(a.nap(millis(1)).unwrap(), first);

    kill(Pid::from_raw(a.pid()), Signal::SIGSTOP).unwrap();
    // The stop may take a moment to arrive.
    eventually(|| matches!(a.add(0), Err(Error::Deadline { .. })));
    assert_ended_for(&mut events, "a", Offence::MissedDeadline);
    assert_eq!(a.add(1).unwrap(), 1);
}

#[test]
fn a_domain_that_stalls_on_another_is_found_out_by_the_monitor() {
    let domains = [
        worker("a", "calls = ['b']", ""),
        worker("b", RESTART, "deadline = '500ms'"),
    ];
    let monitor = launch(&format!("host.calls = ['a']\n{}", domains.concat()));
    let (a, mut events): (WorkerClient, _) = (monitor.client("a").unwrap(), monitor.events());
    assert!(
        a.has(&["b"], Act::Sleep(LONG))
            .unwrap_err()
            .contains("did not answer")
    );
    assert_ended_for(&mut events, "b", Offence::MissedDeadline);

    // Stopped between calls, it is in none by its own account, but does not respond either.
    let pid = crate::support::our_pid(&a.has(&["b"], Act::Pid).unwrap());
    kill(Pid::from_raw(pid), Signal::SIGSTOP).unwrap();
    eventually(|| a.has(&["b"], Act::Pid).is_err());
    assert_ended_for(&mut events, "b", Offence::MissedDeadline);
    assert!(a.has(&["b"], Act::Pid).is_ok());
}

#[test]
fn a_callee_is_not_blamed_for_the_time_that_another_caller_took() {
    let b =
        worker("b", "", "").replace("entries.add = {  }", "entries.add = { deadline = '200ms' }");
    let monitor = launch(&format!(
        "host.calls = ['a', 'b']\nregions.r.size = 64\n{}{b}",
        worker("a", "calls = ['b']", "")
    ));
    let [a, b]: [WorkerClient; 2] = ["a", "b"].map(|name| monitor.client(name).unwrap());
    let shared = monitor.region("r").unwrap().buffer();
    let instance = b.who().unwrap().instance;
    thread::scope(|scope| {
        let slow = scope.spawn(|| a.has(&["b"], Act::AwaitFlag("r".into())));
        eventually(|| shared.load(24).unwrap() != 0);
        let outcome = b.add(1);
        thread::sleep(millis(2500));
        crate::locks::raise_flag(&shared, 1);
        assert!(matches!(outcome, Err(Error::Deadline { .. })));
        assert!(slow.join().unwrap().is_ok());
    });
    assert_eq!(b.who().unwrap().instance, instance);
}

#[test]
fn a_callee_keeps_nothing_of_callers_that_have_ended() {
    let domains = [
        worker("a", &format!("{RESTART}\ncalls = ['b']"), ""),
        worker("b", "", ""),
    ];
    let monitor = launch(&format!("host.calls = ['a', 'b']\n{}", domains.concat()));
    let [a, b]: [WorkerClient; 2] = ["a", "b"].map(|name| monitor.client(name).unwrap());
    let before = b.does(Act::Descriptors);
    for _ in 0..5 {
        assert_ne!(a.has(&["b"], Act::Descriptors), before);
        a.act(&[], Act::Abort).unwrap_err();
    }
    eventually(|| b.does(Act::Descriptors) == before);
}

#[test]
fn a_recycled_instance_is_not_lost_with_a_channel_that_its_caller_could_not_open() {
    let domains = [
        worker("a", "calls = ['b']", ""),
        worker("b", "recycle = 'session'", ""),
    ];
    let monitor = launch(&format!("host.calls = ['a']\n{}", domains.concat()));
    let a: WorkerClient = monitor.client("a").unwrap();
    // This channel never reaches the library, as if there had been no descriptors for it.
    a.does(Act::Enter("b".into(), 0, vec![1])).unwrap();
    a.has(&["b"], Act::Pid).unwrap();
}
