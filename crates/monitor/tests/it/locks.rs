//! Mutexes and condition variables across domains.

use std::thread;

use difc_guest::{Buffer, Condvar, Locked, Mutex};
use difc_monitor::Monitor;

use crate::acts::{Act, clean, count};
use crate::support::*;

fn shared() -> (Monitor, [WorkerClient; 2], Buffer) {
    let domains = [worker("a", "", ""), worker("b", "", "")].concat();
    let monitor = launch(&format!(
        "host.calls = ['a', 'b']\nregions.r.size = 64\n{domains}"
    ));
    let clients = ["a", "b"].map(|name| monitor.client(name).unwrap());
    let buffer = monitor.region("r").unwrap().buffer();
    (monitor, clients, buffer)
}

/// Ends [`Act::AwaitFlag`].
pub fn raise_flag(buffer: &Buffer, value: u64) {
    let mutex = Mutex::at(buffer, 0).unwrap();
    let _guard = clean(mutex.lock().unwrap());
    buffer.set(16, value).unwrap();
    Condvar::at(buffer, 8).unwrap().notify_all();
}

#[test]
fn a_mutex_excludes_domains_and_threads() {
    let (_monitor, clients, buffer) = shared();
    thread::scope(|scope| {
        for client in &clients {
            scope.spawn(|| client.does(Act::Count("r".into(), 300)).unwrap());
            scope.spawn(|| count(&buffer, 300));
        }
    });
    assert_eq!(buffer.load(8).unwrap(), 1200);
}

#[test]
fn a_waiter_is_told_once_that_the_holder_died() {
    let (_monitor, [a, _], buffer) = shared();
    let mutex = Mutex::at(&buffer, 0).unwrap();
    a.does(Act::Lock("r".into())).unwrap();
    assert!(mutex.lock_timeout(millis(0)).unwrap().is_none());
    thread::scope(|scope| {
        let waiter = scope.spawn(|| matches!(mutex.lock().unwrap(), Locked::HolderDied(_)));
        assert!(mutex.lock_timeout(millis(50)).unwrap().is_none());
        a.act(&[], Act::Abort).unwrap_err();
        assert!(waiter.join().unwrap());
    });
    drop(clean(mutex.lock().unwrap()));
}

#[test]
fn a_holder_that_panicked_counts_as_dead_and_so_does_noise() {
    let (_monitor, [a, _], buffer) = shared();
    let mutex = Mutex::at(&buffer, 0).unwrap();
    a.act(&[], Act::PanicWithLock("r".into())).unwrap_err();
    assert!(matches!(mutex.lock().unwrap(), Locked::HolderDied(_)));
    buffer.set(0, 0x1234_5678_9abc_def1_u64).unwrap();
    assert!(matches!(mutex.lock().unwrap(), Locked::HolderDied(_)));
    assert!(Mutex::at(&buffer, 4).is_err() && Mutex::at(&buffer, 64).is_err());
}

#[test]
fn a_condition_variable_wakes_waiters_in_other_domains() {
    let (_monitor, clients, buffer) = shared();
    thread::scope(|scope| {
        let waiters = clients.each_ref().map(|client| {
            buffer.set(24, false).unwrap();
            let waiter = scope.spawn(|| client.does(Act::AwaitFlag("r".into())).unwrap());
            eventually(|| buffer.load(24).unwrap() != 0);
            waiter
        });
        raise_flag(&buffer, 7);
        assert_eq!(waiters.map(|waiter| waiter.join().unwrap()), ["7"; 2]);
    });
    let mutex = Mutex::at(&buffer, 0).unwrap();
    let timed = Condvar::at(&buffer, 8)
        .unwrap()
        .wait(clean(mutex.lock().unwrap()), Some(millis(1)));
    drop(clean(timed.unwrap()));
}
