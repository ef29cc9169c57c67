//! `stdout` and `stderr` that lead to the host.

use std::sync::{Arc, Mutex};

use difc_monitor::{EventKind, Line, Monitor};

use super::{await_line, table, with_clerk};
use crate::support::{eventually, launch, try_launch};

fn all_lines(monitor: Monitor) -> Vec<Line> {
    let events = monitor.events();
    monitor.shutdown().unwrap();
    Vec::from_iter(events.filter_map(|event| {
        if let EventKind::Printed(line) = event.kind {
            Some(line)
        } else {
            None
        }
    }))
}

#[test]
fn lines_arrive_live_escaped_and_bounded() {
    for keys in ["stdout = 'host'", "stdout = 'host'\ncheckpoint = true"] {
        let (monitor, clerk) = with_clerk(keys);
        clerk.obey("print hello").unwrap();
        assert_eq!(await_line(&monitor, "hello").stream, "stdout");
        for part in [
            "say one, ",
            "say two\r\n\x1b[2J\u{202e}é\n",
            &format!("say {}\nunfinished ", "x".repeat(5000)),
        ] {
            clerk.obey(part).unwrap();
        }
        let lines = Vec::from_iter(all_lines(monitor).into_iter().skip(1).map(|line| line.text));
        assert!(
            lines[1].ends_with('é')
                && lines[1].contains("[2J")
                && !lines[1].contains(['\x1b', '\u{202e}']),
            "{:?}",
            lines[1]
        );
        assert_eq!(
            [&lines[0], &lines[2], &lines[3], &lines[4]],
            [
                "one, two",
                &"x".repeat(4096),
                &"x".repeat(904),
                "unfinished served"
            ]
        );
    }
}

#[test]
fn a_flood_is_dropped_and_counted_and_ends_nothing() {
    const LINES: u64 = 200_000;
    let (monitor, clerk) = with_clerk("");
    let mut events = monitor.events();
    let counting = std::thread::spawn(move || {
        let lines = Vec::from_iter(events.by_ref().filter_map(|event| {
            if let EventKind::Printed(line) = event.kind {
                Some(line.dropped)
            } else {
                None
            }
        }));
        (
            lines.len() as u64,
            lines.iter().sum::<u64>(),
            events.missed(),
        )
    });
    clerk
        .obey(&format!(
            "say {}",
            "0123456789\n".repeat(LINES.try_into().unwrap())
        ))
        .unwrap();
    clerk.obey("who").unwrap();
    monitor.shutdown().unwrap();
    let (passed, dropped, missed) = counting.join().unwrap();
    assert!(
        dropped > 0 && (missed > 0 || passed + dropped >= LINES),
        "{passed} and {dropped}"
    );
}

#[test]
fn they_reach_tracing_with_the_tenant() {
    #[derive(Clone, Default)]
    struct Shared(Arc<Mutex<Vec<u8>>>);
    impl std::io::Write for Shared {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            self.0.lock().unwrap().write(bytes)
        }
        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }
    let (log, copy) = {
        let log = Shared::default();
        (log.clone(), log)
    };
    let _guard = tracing::subscriber::set_default(
        tracing_subscriber::fmt()
            .with_writer(move || copy.clone())
            .with_ansi(false)
            .finish(),
    );
    let monitor = launch(&format!(
        "host = {{ calls = ['clerk'], spawns = ['clerk'] }}\n{}",
        table("clerk", "start = 'on-demand'\nparams = ['id']\npool = {}")
    ));
    monitor
        .pool::<super::ClerkClient>("clerk")
        .unwrap()
        .get("ann")
        .obey("say hello\n")
        .unwrap();
    let wanted =
        r#"difc_monitor::output: hello domain="clerk" instance=2 params="id=ann" stream="stderr""#;
    eventually(|| String::from_utf8_lossy(&log.0.lock().unwrap()).contains(wanted));
}

#[test]
fn they_are_an_edge_to_the_host() {
    let policy = |stream: &str| {
        try_launch(&format!(
            "host = {{}}\ndomains.a = {{ exec = ['true'], stdout = 'null', stderr = '{stream}' }}\n[[never]]\nfrom = 'a'\nto = 'host'"
        ))
    };
    assert!(
        policy("host")
            .unwrap_err()
            .to_string()
            .contains("can travel")
    );
    policy("null").unwrap();
    assert!(
        try_launch("domains.a = { exec = ['true'], stderr = 'host' }")
            .unwrap_err()
            .to_string()
            .contains("no `[host]` to get the lines")
    );
}
