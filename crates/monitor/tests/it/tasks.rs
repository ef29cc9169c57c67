//! Async clients.

use std::time::Duration;

use difc_guest::Error;
use difc_monitor::{EventKind, Offence};
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::acts::Act;
use crate::failures::assert_ended_for;
use crate::support::*;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn each_of_many_tasks_gets_its_own_answers() {
    let (monitor, _) = single("instances = 3", "");
    let a: WorkerAsyncClient = monitor.client("a").unwrap();
    let mut tasks = JoinSet::new();
    for task in 0..50 {
        let a = a.clone();
        tasks.spawn(async move {
            for call in 0..100 {
                assert_eq!(a.echo(vec![task, call]).await.unwrap(), [task, call]);
            }
            a.nap(millis(1)).await.unwrap();
        });
    }
    tasks.join_all().await;
}

#[tokio::test]
async fn a_slow_call_does_not_hold_up_its_thread() {
    let monitor = launch(&format!(
        "host.calls = ['a']\nregions.r.size = 64\n{}",
        worker("a", "", "")
    ));
    let a: WorkerAsyncClient = monitor.client("a").unwrap();
    let shared = monitor.region("r").unwrap().buffer();
    let raise = async {
        while shared.load(24).unwrap() == 0 {
            tokio::time::sleep(millis(1)).await;
        }
        crate::locks::raise_flag(&shared, 9);
    };
    let (answer, ()) = tokio::join!(a.act(&[], Act::AwaitFlag("r".into())), raise);
    assert_eq!(answer.unwrap().unwrap(), "9");
}

#[tokio::test]
async fn dropped_futures_never_give_a_later_call_the_wrong_answer() {
    let (monitor, blocking) = single("", "");
    let a: WorkerAsyncClient = monitor.client("a").unwrap();
    let instance = blocking.who().unwrap().instance;
    for round in 0..20 {
        // One is dropped after it was sent, and one while it queues.
        let both = async { tokio::join!(a.nap(millis(30)), a.nap(millis(30))) };
        assert!(
            timeout(Duration::from_micros(round * 200), both)
                .await
                .is_err()
        );
        assert_eq!(a.echo(vec![1, 2]).await.unwrap(), [1, 2]);
    }
    assert_eq!(blocking.who().unwrap().instance, instance);
}

#[tokio::test]
async fn a_call_that_nobody_waits_for_still_has_its_deadline() {
    let (monitor, _) = single("restart = 'on-failure'", "deadline = '500ms'");
    let a: WorkerAsyncClient = monitor.client("a").unwrap();
    a.add(1).await.unwrap();
    assert!(timeout(millis(20), a.nap(LONG)).await.is_err());
    assert_ended_for(&mut monitor.events(), "a", Offence::MissedDeadline);
    assert_eq!(a.add(1).await.unwrap(), 1);
}

#[tokio::test]
async fn crashes_and_deadlines_are_errors_and_events() {
    let (monitor, _) = single("restart = 'on-failure'", "deadline = '500ms'");
    let a: WorkerAsyncClient = monitor.client("a").unwrap();
    let mut events = monitor.events();
    let offences = tokio::spawn(async move {
        let mut offences = Vec::new();
        while let Some(event) = events.recv().await {
            if let EventKind::Ended { offence, .. } = event.kind {
                offences.push(offence);
            }
        }
        offences
    });
    assert!(matches!(
        a.act(&[], Act::Abort).await,
        Err(Error::Crashed { .. })
    ));
    assert!(matches!(a.nap(LONG).await, Err(Error::Deadline { .. })));
    a.add(1).await.unwrap();
    drop(monitor);
    assert_eq!(
        offences.await.unwrap(),
        [None, Some(Offence::MissedDeadline), None]
    );
}

#[test]
fn one_client_serves_one_runtime_after_another() {
    let (monitor, _) = single("", "");
    let a: WorkerAsyncClient = monitor.client("a").unwrap();
    for _ in 0..2 {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap();
        runtime.block_on(a.nap(millis(5))).unwrap();
    }
}
