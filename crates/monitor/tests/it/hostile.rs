//! Guests that bypass the library.

use difc_guest::Error;
use difc_guest_sys::channel::outcome;
use difc_guest_sys::run;
use difc_guest_sys::wire::{Request, VERSION};
use difc_monitor::{Monitor, Offence};

use crate::acts::Act;
use crate::failures::assert_ended_for;
use crate::support::*;

/// `a` may call `b.add` and write region 0. Only `b` has region 1.
fn pair(limits: &str) -> (Monitor, [WorkerClient; 2]) {
    let head = "
        host.calls = ['a', 'b', 'c']
        regions.both.size = '64KiB'
        regions.private = { size = '64KiB', domains = ['b'] }
    ";
    let a = worker("a", "calls = ['b.add']\nrestart = 'on-failure'", "");
    let monitor = launch(&format!(
        "{head}{a}{}{}",
        worker("b", "", limits),
        worker("c", "", "")
    ));
    let clients = ["a", "b"].map(|name| monitor.client(name).unwrap());
    (monitor, clients)
}

#[test]
fn a_malformed_request_ends_its_sender_and_nothing_else() {
    let (monitor, [a, b]) = pair("");
    let mut events = monitor.events();
    b.does(Act::Allocate("both".into(), 100)).unwrap();
    let illegal = [
        Request::Claim {
            region: 1,
            need: 1,
            want: 1,
        },
        Request::Claim {
            region: usize::MAX,
            need: 1,
            want: 1,
        },
        Request::Release {
            region: 0,
            units: 0..1,
        },
        Request::Alive {
            region: 1,
            instance: 2,
        },
        Request::Label { region: 2 },
        Request::Fork { version: VERSION },
        Request::PeerRight { peer: 3, region: 1 },
        Request::Run(run::Request::Join { instance: 3 }),
        Request::Run(run::Request::Abandon { instance: 3 }),
        Request::Run(run::Request::Stage {
            offset: 1,
            bytes: Vec::new(),
        }),
        Request::Connect {
            domain: "b".into(),
            slots: vec![1],
        },
    ];
    let garbled = [
        Act::SendBytes(vec![0xff; 9]),
        Act::SendBytes(vec![0; 70_000]),
        Act::SendDescriptor,
        Act::AskWithoutReading,
    ];
    for (count, act) in (1..).zip(illegal.map(Act::Ask).into_iter().chain(garbled)) {
        assert!(
            matches!(a.act(&[], act.clone()), Err(Error::Crashed { .. })),
            "{act:?}"
        );
        assert_ended_for(&mut events, "a", Offence::MalformedRequest);
        assert_eq!(b.add(1).unwrap(), count);
    }
}

#[test]
fn a_request_that_is_merely_refused_is_answered() {
    let (_monitor, [a, _]) = pair("");
    for (request, answer) in [
        (
            Request::Claim {
                region: 0,
                need: 1,
                want: 1,
            },
            "Claimed(Some(0..1))",
        ),
        (
            Request::Claim {
                region: 0,
                need: usize::MAX,
                want: 0,
            },
            "Claimed(None)",
        ),
        (
            Request::PeerRight { peer: 2, region: 0 },
            "Right(ReadWrite)",
        ),
        // It has no channel to that one.
        (Request::PeerRight { peer: 4, region: 0 }, "Right(None)"),
        (Request::Regions { from: usize::MAX }, "Regions([])"),
        (Request::Hello { version: 1 }, "Welcome"),
        (
            Request::Hello {
                version: VERSION + 1,
            },
            "Denied(\"the program needs a later difc",
        ),
        (
            Request::Connect {
                domain: "c".into(),
                slots: vec![0],
            },
            "Denied",
        ),
        (
            Request::Serve {
                entries: Vec::new(),
            },
            "Denied",
        ),
    ] {
        assert!(
            a.does(Act::Ask(request)).unwrap().starts_with(answer),
            "{answer}"
        );
    }
}

#[test]
fn a_channel_enters_only_what_the_monitor_said() {
    let (_monitor, [a, b]) = pair("max_message = 8");
    for (entry, message, expected) in [
        (0, 1, outcome::DONE),
        (1, 1, outcome::DENIED),
        (0, 9, outcome::BAD_REQUEST),
    ] {
        let outcome = a
            .does(Act::Enter("b".into(), entry, vec![1; message]))
            .unwrap();
        assert_eq!(outcome, expected.to_string());
        a.act(&[], Act::Abort).unwrap_err();
    }
    assert_eq!(b.add(0).unwrap(), 1);
}

#[test]
fn a_false_report_does_not_end_a_callee() {
    let (_monitor, [a, b]) = pair("deadline = '500ms'");
    let instance = b.who().unwrap().instance;
    a.does(Act::Accuse("b".into())).unwrap();
    assert_eq!(b.who().unwrap().instance, instance);
}

#[test]
fn a_caller_that_jams_its_channel_does_not_stop_the_others() {
    let (_monitor, [a, b]) = pair("");
    a.does(Act::Jam("b".into())).unwrap();
    for call in 0..200 {
        assert_eq!(b.echo(vec![call; 100]).unwrap(), [call; 100]);
    }
}

#[test]
fn a_scribbled_reply_is_an_error() {
    for byte in [0, 1, 0xff] {
        let (_monitor, a) = single("", "deadline = '300ms'");
        a.add(0).unwrap();
        assert!(matches!(
            a.act(&[], Act::Scribble(byte)),
            Err(Error::Malformed { .. })
        ));
    }
}

#[test]
fn a_caller_whose_bell_cannot_be_watched_harms_only_itself() {
    let (monitor, [a, b]) = pair("");
    let shared = monitor.region("both").unwrap().buffer();
    // The callee is kept from taking up the channel until the harm is done.
    std::thread::scope(|scope| {
        scope.spawn(|| b.does(Act::AwaitFlag("both".into())));
        eventually(|| shared.load(24).unwrap() != 0);
        let entangled = a.act(&[], Act::Entangle("b".into()));
        crate::locks::raise_flag(&shared, 1);
        entangled.unwrap().unwrap();
    });
    std::thread::sleep(millis(100));
    assert_eq!(b.add(1).unwrap(), 1);
}

#[test]
fn a_domain_that_holds_a_pipes_lock_does_not_hold_up_the_monitor() {
    let domains = [
        worker("a", "stdout = 'b'", ""),
        "[domains.feed]\nexec = ['echo', 'word']\nstdout = 'b'\n".to_owned(),
        worker("b", "", ""),
        worker("c", "", ""),
    ];
    let monitor = launch(&format!(
        "host.calls = ['a', 'b', 'c']\n{}",
        domains.concat()
    ));
    let [a, b]: [WorkerClient; 2] = ["a", "b"].map(|name| monitor.client(name).unwrap());
    b.does(Act::HoldPipe).unwrap();
    let holder = nix::unistd::Pid::from_raw(b.pid());
    // Now the monitor closes its end of that pipe.
    let (done, outcome) = std::sync::mpsc::channel();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            a.act(&[], Act::Abort).unwrap_err();
            done.send(monitor.client::<WorkerClient>("c").unwrap().add(1).unwrap())
        });
        let outcome = outcome.recv_timeout(LONG / 3);
        nix::sys::signal::kill(holder, nix::sys::signal::SIGKILL).unwrap();
        assert_eq!(outcome, Ok(1));
    });
}
