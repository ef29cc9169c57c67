//! Shutting down lets the calls in progress finish.

use std::thread;

use difc_guest::Error;
use difc_monitor::EventKind;

use super::{ClerkAsyncClient, ClerkClient, await_line, table, with_clerk};
use crate::support::launch;

#[test]
fn a_running_call_finishes_and_others_are_refused() {
    let monitor = launch(&format!(
        "host.calls = ['deputy']\n{}{}",
        table("deputy", "calls = ['clerk']\nstop.grace = '30s'"),
        table("clerk", "stop.grace = '30s'")
    ));
    let (deputy, events) = (
        monitor.client::<ClerkClient>("deputy").unwrap(),
        monitor.events(),
    );
    thread::scope(|scope| {
        let running = scope.spawn(|| deputy.obey("ask nap 1500"));
        await_line(&monitor, "napping");
        let queued = scope.spawn(|| deputy.obey("who"));
        monitor.shutdown().unwrap();
        assert_eq!(running.join().unwrap().unwrap(), r#"Ok("done")"#);
        assert!(matches!(queued.join().unwrap(), Err(Error::Ended)));
    });
    assert_eq!(
        events
            .filter(
                |event| matches!(&event.kind, EventKind::Printed(line) if line.text == "served")
            )
            .count(),
        2
    );
}

#[tokio::test]
async fn one_that_outlasts_the_grace_is_ended() {
    let (monitor, _) = with_clerk("stop.grace = '200ms'");
    let clerk: ClerkAsyncClient = monitor.client("clerk").unwrap();
    let running = tokio::spawn(async move { clerk.obey("nap 600000").await });
    let mut events = monitor.events();
    while !matches!(events.recv().await.unwrap().kind, EventKind::Printed(_)) {}
    monitor.shutdown_async().await.unwrap();
    assert!(matches!(running.await.unwrap(), Err(Error::Crashed { .. })));
}
