//! The stated limits, for a host. `cli/scale` has those that are known before a run.

use std::sync::Mutex;

use difc_monitor::Monitor;

use crate::acts::Act;
use crate::support::*;

/// Each test here asks for room for 10,000 descriptors.
static TURN: Mutex<()> = Mutex::new(());

#[test]
fn ten_thousand_regions_are_each_mapped_and_used() {
    let _turn = TURN.lock();
    let names = Vec::from_iter((0..10_000).map(|index| format!("r{index}")));
    let regions = String::from_iter(names.iter().map(|it| format!("regions.{it}.size = 64\n")));
    let monitor = launch(&format!(
        "host.calls = ['a']\n{regions}{}",
        worker("a", "", "")
    ));
    let a: WorkerClient = monitor.client("a").unwrap();
    for name in &names {
        a.does(Act::Write(name.clone(), name.clone())).unwrap();
    }
    let maps = std::fs::read_to_string(format!("/proc/{}/maps", a.pid())).unwrap();
    assert_eq!(maps.matches("difc-region").count(), 10_000);
    for name in &names {
        let text = monitor.region(name).unwrap().buffer().to_vec().unwrap();
        assert!(text.starts_with(name.as_bytes()) && text[name.len()] == 0);
    }
}

#[test]
fn spawns_stop_at_a_thousand_live_instances() {
    let _turn = TURN.lock();
    // `compute`, and with no streams, because each descriptor here is one less for other tests.
    let quiet =
        "exec = ['sleep', '600'], stdout = 'null', stderr = 'null', syscalls.base = 'compute'";
    let monitor = launch(&format!(
        "host.spawns = ['more']
         domains.pool = {{ {quiet}, instances = 997 }}
         domains.more = {{ {quiet}, start = 'on-demand' }}"
    ));
    let start = |monitor: &Monitor| monitor.runtime().spawn("more").start();
    let mut children = Vec::from_iter((0..3).map(|_| start(&monitor).unwrap()));
    let why = "the limit of 1000 running instances has been reached";
    assert_eq!(start(&monitor).unwrap_err().to_string(), why);
    let refusal = monitor.command("more").output().unwrap_err();
    assert!(refusal.to_string().contains(why), "{refusal}");
    assert_eq!(monitor.runtime().instances("more").unwrap().len(), 3);
    children.pop();
    eventually(|| start(&monitor).is_ok());
}
