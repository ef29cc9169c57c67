//! Keyed pools.

use std::collections::HashSet;
use std::fs;
use std::thread;
use std::time::Duration;

use difc_guest::{Error, KeyedPool};
use difc_monitor::{EventKind, Monitor};
use tempfile::TempDir;

use super::{ClerkClient, await_line, table, this_test};
use crate::support::{LONG, eventually, is_alone, launch, try_launch};
use crate::views::in_view;

const KEYED: &str = "start = 'on-demand'\nparams = ['id']\nenv.TENANT = '${id}'";

fn pool(top: &str, keys: &str) -> (TempDir, Monitor, KeyedPool<ClerkClient>) {
    let folder = tempfile::tempdir().unwrap();
    let own = format!("{}/${{id}}", folder.path().display());
    let keys =
        format!("{KEYED}\ncwd = '{own}'\nwrite = [{{ path = '{own}', create = true }}]\n{keys}");
    let monitor = launch(&format!(
        "{top}\nhost = {{ calls = ['clerk'], spawns = ['clerk'] }}\n{}",
        table("clerk", &keys)
    ));
    let pool = monitor.pool("clerk").unwrap();
    (folder, monitor, pool)
}

fn who(pool: &KeyedPool<ClerkClient>, key: &str) -> String {
    let answer = pool.get(key).obey("who").unwrap();
    assert_eq!(answer.split_once(' ').unwrap().1, key);
    answer
}

#[test]
fn each_key_gets_one_warm_instance_however_many_ask_at_once() {
    let (_folder, monitor, pool) = pool("", "pool = {}");
    let answers = thread::scope(|scope| {
        let asking = Vec::from_iter(
            ["ann", "bob"]
                .repeat(8)
                .into_iter()
                .map(|key| scope.spawn(|| who(&pool, key))),
        );
        HashSet::<_>::from_iter(asking.into_iter().map(|thread| thread.join().unwrap()))
    });
    let events = monitor.events();
    monitor.shutdown().unwrap();
    assert_eq!(
        (
            answers.len(),
            events
                .filter(|event| matches!(event.kind, EventKind::Started))
                .count()
        ),
        (2, 2)
    );
    assert!(matches!(pool.get("ann").obey("who"), Err(Error::Ended)));
}

#[test]
fn the_least_recently_used_makes_way() {
    let (_folder, monitor, pool) = pool("", "pool.max_instances = 2");
    let [ann, bob, _, _] = ["ann", "bob", "ann", "cyd"].map(|key| who(&pool, key));
    assert_eq!(
        await_line(&monitor, "served").params,
        [("id".into(), "bob".into())]
    );
    assert_eq!(who(&pool, "ann"), ann);
    assert_ne!(who(&pool, "bob"), bob);
}

#[test]
fn one_that_has_a_call_does_not() {
    let (_folder, _monitor, pool) = pool("", "pool.max_instances = 1");
    let held = pool.get("ann").as_ref().session().unwrap();
    let hasty = ClerkClient::from(
        pool.get("bob")
            .as_ref()
            .clone()
            .with_patience(Duration::from_millis(50)),
    );
    assert!(matches!(hasty.obey("who"), Err(Error::Busy { .. })));
    drop(held);
    who(&pool, "bob");
}

#[test]
fn nor_one_with_an_open_stream_or_a_call_that_was_given_up_or_for_a_bad_key() {
    let (_folder, monitor, pool) = pool("", "pool.max_instances = 1");
    let bob = pool.get("bob").as_ref().clone();
    let bob = ClerkClient::from(bob.with_patience(Duration::from_millis(50)));
    let ann = who(&pool, "ann");
    assert!(pool.get("../bob").obey("who").is_err());
    let download = pool.get("ann").zeros(1 << 30).unwrap();
    assert!(matches!(bob.obey("who"), Err(Error::Busy { .. })));
    drop(download);
    assert_eq!(who(&pool, "ann"), ann);

    let client = super::ClerkAsyncClient::from(pool.get("ann").as_ref().clone());
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let call = runtime.spawn(async move { client.obey("nap 600000").await });
    await_line(&monitor, "napping");
    call.abort();
    assert!(runtime.block_on(call).is_err());
    assert!(matches!(bob.obey("who"), Err(Error::Busy { .. })));
}

#[test]
fn two_instances_never_have_one_key() {
    let (_folder, _monitor, pool) = pool("", "pool.max_instances = 1");
    for key in ["ann", "bob"].repeat(20) {
        assert_eq!(pool.get(key).obey("lock database").unwrap(), "true");
    }
    assert_eq!(pool.get("bob").obey("lock database").unwrap(), "false");
}

#[test]
fn an_idle_one_is_stopped_and_a_client_outlasts_it() {
    let (_folder, monitor, pool) = pool("", "pool.idle = '50ms'");
    let ann = pool.get("ann");
    let first = ann.obey("who").unwrap();
    await_line(&monitor, "served");
    assert_ne!(ann.obey("who").unwrap(), first);
}

#[test]
fn a_crash_or_a_missed_deadline_costs_one_call() {
    let monitor = launch(&format!(
        "host = {{ calls = ['clerk'], spawns = ['clerk'] }}\n{}",
        table("clerk", &format!("{KEYED}\npool = {{}}"))
            .replace("obey = {}", "obey.deadline = '1s'")
    ));
    let pool = monitor.pool("clerk").unwrap();
    let [ann, bob] = ["ann", "bob"].map(|key| who(&pool, key));
    assert_eq!(
        pool.get("ann")
            .obey("exit")
            .unwrap_err()
            .ending()
            .unwrap()
            .code,
        Some(3)
    );
    let second = who(&pool, "ann");
    assert!(matches!(
        pool.get("ann").obey("nap 60000"),
        Err(Error::Deadline { .. })
    ));
    let third = who(&pool, "ann");
    assert!(ann != second && second != third && who(&pool, "bob") == bob);

    // Nobody is calling it when this one ends.
    let (id, mut events) = (
        third.split(' ').next().unwrap().parse().unwrap(),
        monitor.events(),
    );
    monitor.runtime().instance(id).end().unwrap();
    while !events
        .recv_timeout(LONG)
        .is_some_and(|event| event.instance == id && matches!(event.kind, EventKind::Ended { .. }))
    {
    }
    assert_ne!(who(&pool, "ann"), third);
}

#[test]
fn bad_keys_and_workers_that_cannot_start() {
    let (folder, _monitor, pool) = pool("", "pool = {}\nenv.BROKEN = ''");
    for key in ["", "../ann", "-x", &"a".repeat(100_000)] {
        assert!(
            matches!(pool.get(key).obey("who"), Err(Error::Denied(_))),
            "{key:.9}"
        );
    }
    let error = pool.get("ann").obey("who").unwrap_err();
    assert!(
        matches!(error, Error::CannotStart { .. }) && error.to_string().ends_with("no database"),
        "{error}"
    );
    std::os::unix::fs::symlink("ann", folder.path().join("eve")).unwrap();
    assert!(
        pool.get("eve")
            .obey("who")
            .unwrap_err()
            .to_string()
            .contains("symbolic link")
    );
}

#[test]
fn a_domain_can_keep_a_pool() {
    let deputy = table("deputy", "calls = ['clerk']\nspawns = ['clerk']");
    let monitor = launch(&format!(
        "host.calls = ['deputy']\n{deputy}{}",
        table("clerk", &format!("{KEYED}\npool.max_instances = 1"))
    ));
    let deputy: ClerkClient = monitor.client("deputy").unwrap();
    for (order, answer) in [
        ("ann who", " ann"),
        ("bob who", " bob"),
        ("bob exit", "Crashed"),
        ("bob who", " bob"),
    ] {
        let said = deputy.obey(&format!("tenant {order}")).unwrap();
        assert!(said.contains(answer), "{order}: {said}");
    }
    assert!(matches!(
        monitor.pool::<ClerkClient>("clerk"),
        Err(Error::Denied(_))
    ));
}

#[test]
fn a_tenant_costs_eight_descriptors_and_no_thread() {
    const TENANTS: usize = 40;
    if in_view() || !is_alone(&this_test()) {
        return;
    }
    let (folder, _monitor, pool) = pool("", "pool = {}\nlimits.memory = '1GiB'");
    let count = |what: &str| fs::read_dir(format!("/proc/self/{what}")).unwrap().count();
    who(&pool, "first");
    let (descriptors, threads) = (count("fd"), count("task"));
    for tenant in 0..TENANTS {
        // The monitor judges these, for which it takes a thread and opens the folder again.
        let clerk = pool.get(&tenant.to_string());
        assert_eq!(
            [".", folder.path().join("first").to_str().unwrap()]
                .map(|path| clerk.obey(&format!("chmod {path}")).unwrap()),
            ["true", "false"]
        );
        clerk.obey("say hello\n").unwrap();
    }
    eventually(|| count("fd") <= descriptors + 8 * TENANTS && count("task") <= threads);
    assert_eq!(pool.get("0").obey("chmod .").unwrap(), "true");
}

#[test]
fn the_policy_sets_the_cap() {
    let (_folder, monitor, _pool) = pool("max_instances = 2", "pool.max_instances = 2");
    let spawn = |key| monitor.runtime().spawn("clerk").param("id", key).start();
    let _both = [spawn("a").unwrap(), spawn("b").unwrap()];
    assert!(
        spawn("c")
            .unwrap_err()
            .to_string()
            .contains("limit of 2 running instances")
    );
    let policy = |top: &str| {
        try_launch(&format!(
            "{top}\nhost.spawns = ['clerk']\n{}",
            table("clerk", &format!("{KEYED}\npool.max_instances = 2000"))
        ))
    };
    assert!(
        policy("")
            .unwrap_err()
            .to_string()
            .contains("room for only 1000")
    );
    policy("max_instances = 2000").unwrap();
}

#[test]
fn a_client_for_each_request_keeps_the_one_channel() {
    let (_folder, monitor, _pool) = pool("", "pool = {}");
    let child = monitor
        .runtime()
        .spawn("clerk")
        .param("id", "ann")
        .start()
        .unwrap();
    let client = |patience| {
        ClerkClient::from(
            monitor
                .runtime()
                .instance(child.id())
                .client::<difc_guest::Client>()
                .unwrap()
                .with_patience(patience),
        )
    };
    client(LONG).obey("who").unwrap();
    // A second channel would have to be waited for.
    client(Duration::ZERO).obey("who").unwrap();
}
