//! One-way and two-way communicators.

use std::time::Duration;

use difc_core::run::quota;
use difc_guest::End::{Read, Write};
use difc_guest::{Communicator, Error};
use difc_monitor::Monitor;

use super::puppet::*;
use crate::support::LONG;

/// `p` at the writing end of a communicator, and `q` at the other.
fn pair(two_way: bool, p: &str, q: &str) -> (Monitor, [Actor; 2], String) {
    let monitor = launch("tags.names = ['t']", &[("p", p), ("q", q)]);
    let [p, q] = ["p", "q"].map(|name| Actor::of(&monitor, name));
    let name = p.makes(Op::CreateCommunicator { two_way });
    p.does(Op::Open(name.clone(), Write));
    (monitor, [p, q], name)
}

fn poll(name: &str, end: difc_guest::End) -> Op {
    Op::Receive(name.into(), end, Duration::ZERO)
}

#[test]
fn one_way_goes_up_and_tells_its_sender_nothing() {
    let (_monitor, [p, q], name) = pair(false, "delegates = ['q']", "secrecy = ['t']");
    let send = |mark| p.does(Op::Send(name.clone(), Write, mark));
    let limit = quota::MESSAGES as u64;
    (0..limit + 5).for_each(|mark| drop(send(mark)));
    q.does(Op::Open(name.clone(), Read));
    p.is_refused(Op::Open(name.clone(), Read), "opened already");
    for mark in 0..limit {
        assert_eq!(q.does(poll(&name, Read)), Seen::Number(mark));
    }
    assert_eq!(q.does(poll(&name, Read)), Seen::Nothing);
    q.is_refused(Op::Send(name.clone(), Read, 0), "only receives");
    p.is_refused(poll(&name, Write), "only sends");
    q.does(Op::Close(name.clone(), Read));
    send(0);
}

#[test]
fn what_may_not_flow_is_dropped_and_so_is_the_senders_end() {
    for keys in ["secrecy = ['t']\ndelegates = ['q']", ""] {
        let (_monitor, [p, q], name) = pair(false, keys, "");
        p.does(Op::Send(name.clone(), Write, 1));
        q.does(Op::Open(name.clone(), Read));
        p.does(Op::Send(name.clone(), Write, 2));
        p.does(Op::Close(name.clone(), Write));
        assert_eq!(q.does(poll(&name, Read)), Seen::Nothing);
    }
}

#[test]
fn a_change_of_label_cuts_it_for_good() {
    let (_monitor, [p, q], name) = pair(true, "calls = ['q']\ncaps = ['t+']", "caps = ['t+']");
    q.does(Op::Open(name.clone(), Read));
    q.does(Op::Send(name.clone(), Read, 1));
    assert_eq!(p.does(poll(&name, Write)), Seen::Number(1));
    p.does(Op::Send(name.clone(), Write, 2));
    for actor in [&p, &q] {
        actor.does(Op::SetLabel(secret("t")));
        p.is_refused(Op::Send(name.clone(), Write, 3), "was cut");
    }
    assert_eq!(
        [(); 2].map(|()| q.does(poll(&name, Read))),
        [Seen::Number(2), Seen::Closed]
    );
}

#[test]
fn two_way_needs_both_directions_and_reports_a_full_queue() {
    let (_monitor, [p, q], name) = pair(true, "delegates = ['q']", "");
    q.is_refused(Op::Open(name.clone(), Read), "no edge from `q` to `p`");
    let send = || Op::Send(name.clone(), Write, 0);
    (0..quota::MESSAGES).for_each(|_| drop(p.does(send())));
    p.is_refused(send(), "queue is full");
    let create = || Op::CreateCommunicator { two_way: false };
    (1..quota::COMMUNICATORS).for_each(|_| drop(p.does(create())));
    p.is_refused(create(), "quota of 64 communicators");
}

#[test]
fn an_end_with_its_own_label_is_not_waived_and_has_to_stay_safe() {
    let (_monitor, [p, q], name) = pair(false, "delegates = ['q']\ncaps = ['t+', 't-']", "");
    q.does(Op::Open(name.clone(), Read));
    q.is_refused(
        Op::LabelEnd(name.clone(), Read, secret("t")),
        "has the secrecy tag `t`",
    );
    p.does(Op::SetLabel(secret("t")));
    p.does(Op::LabelEnd(name.clone(), Write, public()));
    p.is_refused(Op::Drop("t-".into()), "its end of communicator");
    p.does(Op::Send(name.clone(), Write, 1));
    p.does(Op::LabelEnd(name.clone(), Write, secret("t")));
    p.does(Op::Send(name.clone(), Write, 2));
    assert_eq!(
        [(); 2].map(|()| q.does(poll(&name, Read))),
        [Seen::Number(1), Seen::Closed]
    );
}

#[test]
fn a_receiver_sleeps_until_a_message_comes() {
    let monitor = launch("", &[("p", "")]);
    let (runtime, p) = (monitor.runtime(), Actor::of(&monitor, "p"));
    let name = runtime.create_two_way().unwrap();
    let end = runtime.open_communicator(&name, Write).unwrap();
    p.does(Op::Open(name.clone(), Read));
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| p.does(Op::Receive(name.clone(), Read, LONG)));
        end.send(&9_u64.to_le_bytes()).unwrap();
        assert_eq!(waiting.join().unwrap(), Seen::Number(9));
    });
    end.send(&[0; Communicator::MAX_MESSAGE]).unwrap();
    let too_large = end.send(&[0; Communicator::MAX_MESSAGE + 1]);
    assert!(matches!(too_large, Err(Error::TooLarge { .. })));
    runtime.instance(p.id).end().unwrap();
    assert_eq!(end.recv().unwrap(), None);
}
