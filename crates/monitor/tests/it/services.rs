//! Order, signals and limits under an embedded monitor.

use difc_monitor::{ErrorKind, Event, EventKind, Limit, Monitor, Offence};
use difc_policy::Signal;

use crate::support::WorkerClient;
use crate::support::{LONG, launch, worker};

/// The events up to the first that `is_last`, as text without the instances' ids.
fn story(monitor: &Monitor, is_last: impl Fn(&Event) -> bool) -> Vec<String> {
    let (mut events, mut told) = (monitor.events(), Vec::new());
    loop {
        let event = events
            .recv_timeout(LONG)
            .unwrap_or_else(|| panic!("{told:#?}"));
        told.push(event.to_string().split_once(" of ").unwrap().1.to_owned());
        if is_last(&event) {
            return told;
        }
    }
}

fn has_ended(event: &Event) -> bool {
    matches!(event.kind, EventKind::Ended { .. })
}

#[test]
fn a_call_waits_for_a_domain_that_starts_late_and_fails_if_it_never_will() {
    let start = |setup: &str| {
        launch(&format!(
            "host.calls = ['a']\ndomains.setup = {{ exec = ['sh', '-c', '{setup}'], ready = 'exit' }}\n{}",
            worker("a", "after = ['setup']", "")
        ))
    };
    let monitor = start("sleep 0.1");
    assert_eq!(
        monitor.client::<WorkerClient>("a").unwrap().add(2).unwrap(),
        2
    );
    assert_eq!(
        story(&monitor, |event| event.domain == "a"),
        [
            "`setup` started",
            "`setup` ended with exit status: 0",
            "`setup` is ready",
            "`a` started"
        ]
    );

    let monitor = start("sleep 0.1; false");
    assert!(
        monitor
            .client::<WorkerClient>("a")
            .and_then(|it| it.add(2))
            .is_err()
    );
    story(
        &monitor,
        |event| matches!(&event.kind, EventKind::Stranded(it) if it == "a"),
    );
    monitor.shutdown().unwrap();
}

#[test]
fn the_host_passes_signals_on_and_stops_a_domain_its_own_way() {
    let script = "trap 'exit 7' USR1; trap 'exit 8' QUIT; systemd-notify --ready; while :; do sleep 0.01; done";
    let start = |keys: &str| {
        let monitor = launch(&format!(
            "host = {{}}\n[domains.s]\nexec = ['sh', '-c', \"{script}\"]\nready = 'notify'\n{keys}"
        ));
        story(&monitor, |event| matches!(event.kind, EventKind::Ready));
        monitor.signal(Signal::Usr1);
        monitor
    };
    let told = story(&start("signals = ['USR1']"), has_ended);
    assert_eq!(told[2], "`s` ended with exit status: 7");

    let monitor = start("stop = { signal = 'QUIT', grace = '30s' }");
    let mut events = monitor.events();
    monitor.shutdown().unwrap();
    assert!(
        events
            .find(has_ended)
            .unwrap()
            .to_string()
            .ends_with("status: 8")
    );
}

#[test]
fn events_name_the_limit() {
    let start = |limits: &str, script: &str| {
        let keys = format!("exec = ['sh', '-c', '{script}']\nstderr = 'null'\nlimits.{limits}");
        launch(&format!("host = {{}}\n[domains.s]\n{keys}"))
    };
    let fatal = [
        (
            "memory = '16MiB'",
            "head -c 64M /dev/zero | tail | sleep 99",
            Limit::Memory,
        ),
        ("cpu = '50ms'", "while :; do :; done", Limit::Cpu),
        ("wall = '50ms'", "sleep 99", Limit::Wall),
    ];
    for (limits, script, limit) in fatal {
        let exceeded = Some(Offence::Exceeded(limit));
        story(
            &start(limits, script),
            |event| matches!(event.kind, EventKind::Ended { offence, .. } if offence == exceeded),
        );
    }
    let refusing = [
        ("processes = 1", "true | true", Limit::Processes),
        (
            "files = 8",
            "exec perl -e \"@f = map { open my \\$f, q(/dev/null); \\$f } 1..9; sleep 99\"",
            Limit::Files,
        ),
    ];
    for (limits, script, limit) in refusing {
        story(
            &start(limits, script),
            |event| matches!(event.kind, EventKind::Reached(it) if it == limit),
        );
    }
}

#[test]
fn a_command_is_held_to_the_sooner_of_its_limit_and_its_timeout() {
    let monitor = launch(
        "host.spawns = ['nap']
         domains.nap = { exec = ['sleep', '99'], start = 'on-demand', limits.wall = '50ms' }",
    );
    let error = monitor.command("nap").output().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Limit);
    assert!(error.to_string().contains("exceeded its `wall` limit"));
}
