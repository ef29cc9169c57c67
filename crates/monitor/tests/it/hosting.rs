//! What the monitor does, and does not do, to the program that embeds it.

use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::{fs, io, thread};

use difc_guest::Error;
use difc_monitor::{ErrorKind, EventKind, Monitor};

use crate::acts::Act;
use crate::support::*;

#[test]
fn monitors_are_independent_and_outlive_the_thread_that_made_them() {
    let [(first, a), (_second, b)] =
        [(); 2].map(|()| thread::spawn(|| single("", "")).join().unwrap());
    assert_eq!([a.add(1).unwrap(), b.add(2).unwrap()], [1, 2]);
    drop(first);
    assert!(matches!(a.add(1), Err(Error::Ended)));
    assert_eq!(b.add(2).unwrap(), 4);
}

#[test]
fn a_policy_file_launches_as_people_save_it() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("r\u{e8}gle app.toml");
    let text = format!(
        "\u{feff}version = 1\nhost.calls = ['a']\n{}",
        worker("a", "", "")
    );
    fs::write(&path, text.replace('\n', "\r\n")).unwrap();
    let monitor = Monitor::launch(&path).unwrap();
    let a: WorkerClient = monitor.client("a").unwrap();
    assert!(!a.does(Act::Environment).unwrap().contains("CARGO"));
}

#[test]
fn shutting_down_lets_servers_return_and_fails_calls_in_flight() {
    let domains = [worker("a", "", ""), worker("b", "", "")].concat();
    let monitor = launch(&format!(
        "host.calls = ['a', 'b']\nregions.r.size = 64\n{domains}"
    ));
    let [a, b]: [WorkerClient; 2] = ["a", "b"].map(|name| monitor.client(name).unwrap());
    let (pids, events) = ([a.pid(), b.pid()], monitor.events());
    let shared = monitor.region("r").unwrap().buffer();
    let stuck = thread::spawn(move || b.act(&[], Act::AwaitFlag("r".into())));
    eventually(|| shared.load(24).unwrap() != 0);
    monitor.shutdown().unwrap();
    assert!(matches!(stuck.join().unwrap(), Err(Error::Crashed { .. })));
    assert!(
        pids.iter()
            .all(|pid| !Path::new(&format!("/proc/{pid}")).exists())
    );
    let of_a = events
        .filter(|event| event.domain == "a")
        .map(|event| event.kind);
    assert!(matches!(
        Vec::from_iter(of_a)[..],
        [
            EventKind::Started,
            EventKind::Serving,
            EventKind::Ended { .. }
        ]
    ));
}

#[test]
fn the_end_of_main_ends_the_other_domains() {
    let monitor = launch(
        "main = 'm'\nhost = {}\ndomains.m.exec = ['true']\ndomains.s.exec = ['sleep', '100']",
    );
    let mut events = monitor.events();
    assert_eq!([(); 2].map(|()| next_news(&mut events).domain), ["m", "s"]);
}

#[test]
fn what_cannot_be_embedded_is_refused_with_a_reason() {
    let on_demand =
        "host.spawns = ['a']\n".to_owned() + &worker("a", "start = 'on-demand'\ninstances = 2", "");
    for (policy, kind, reason) in [
        (worker("a", "", ""), ErrorKind::Policy, "needs a `[host]`"),
        (
            "host = {}\ndomains.z.exec = 'self'".into(),
            ErrorKind::Policy,
            "no function for domain `z`",
        ),
        (
            "host = {}\ndomains.z.exec = ['no-such-program']".into(),
            ErrorKind::NotFound,
            "cannot find",
        ),
        (
            format!("host = {{}}\n{}", worker("a", "", "auth = 'host'")),
            ErrorKind::Policy,
            "`Application::with_auth`",
        ),
        (
            format!("host = {{}}\n{}", worker("a", "", "max_message = '4GiB'")),
            ErrorKind::Unsupported,
            "4 GiB",
        ),
        (on_demand, ErrorKind::Unsupported, "on an on-demand domain"),
        (
            format!(
                "host = {{}}\nregions.r.size = {}\n{}",
                i64::MAX,
                worker("a", "", "")
            ),
            ErrorKind::Unsupported,
            "address space",
        ),
    ] {
        let error = try_launch(&policy).unwrap_err();
        assert!(
            error.kind() == kind && error.to_string().contains(reason),
            "{error}"
        );
    }
}

#[test]
fn events_reach_the_launching_threads_subscriber() {
    #[derive(Clone, Default)]
    struct Sink(Arc<Mutex<Vec<u8>>>);
    impl io::Write for Sink {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0.lock().unwrap().write(bytes)
        }
        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let sink = Sink::default();
    let writer = sink.clone();
    let subscriber = tracing_subscriber::fmt()
        .with_ansi(false)
        .with_writer(move || writer.clone())
        .finish();
    let (monitor, a) = tracing::subscriber::with_default(subscriber, || single("", ""));
    // A subscriber that waits for its output holds up neither the monitor nor the events.
    let stalled = sink.0.lock().unwrap();
    a.act(&[], Act::Abort).unwrap_err();
    assert!(matches!(
        next_news(&mut monitor.events()).kind,
        difc_monitor::EventKind::Ended { .. }
    ));
    drop(stalled);
    drop(monitor);
    let log = String::from_utf8(sink.0.lock().unwrap().clone()).unwrap();
    assert!(
        log.contains("WARN") && log.contains("SIGABRT") && log.contains("domain=\"a\""),
        "{log}"
    );
}

#[test]
fn a_run_leaves_the_host_as_it_was() {
    if !is_alone("hosting::a_run_leaves_the_host_as_it_was") {
        return;
    }
    let lines = |file: &str, part: &str| {
        let text = fs::read_to_string(file).unwrap();
        Vec::from_iter(
            text.lines()
                .filter(|line| line.contains(part))
                .map(str::to_owned),
        )
    };
    let count = |folder: &str| fs::read_dir(folder).unwrap().count();
    let signals =
        || ["SigCgt", "SigIgn", "SigBlk"].map(|part| lines("/proc/thread-self/status", part));
    let state = || {
        (
            count("/proc/self/fd"),
            count("/proc/self/task"),
            lines("/proc/self/maps", "memfd:"),
            signals(),
        )
    };
    let mut own_child = Command::new("false").spawn().unwrap();
    let before = state();
    {
        let policy = format!(
            "host.calls = ['a']\nregions.r.size = 64\n{}",
            worker("a", "restart = 'on-failure'", "")
        );
        let monitor = launch(&policy);
        let a: WorkerClient = monitor.client("a").unwrap();
        let _block = monitor.region("r").unwrap().alloc(1).unwrap();
        let mut held = Vec::new();
        for _ in 0..30 {
            a.add(1).unwrap();
            held.push(count("/proc/self/fd"));
            a.act(&[], Act::Abort).unwrap_err();
        }
        assert!(
            held[20..].iter().min() <= held[..10].iter().max(),
            "{held:?}"
        );
        assert_eq!(signals(), before.3);
    }
    eventually(|| state() == before);
    assert_eq!(own_child.wait().unwrap().code(), Some(1));
    assert_eq!(
        nix::sys::wait::waitpid(None, Some(nix::sys::wait::WaitPidFlag::__WALL)),
        Err(nix::Error::ECHILD)
    );
}
