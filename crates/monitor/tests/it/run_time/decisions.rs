//! What the host hears of requests about labels and instances.

use difc_monitor::{Act, Decision, EventKind, Events};

use super::puppet::*;
use crate::support::LONG;

fn next(events: &mut Events) -> (u64, Decision) {
    loop {
        let event = events.recv_timeout(LONG).expect("no event came");
        if let EventKind::Decided(decision) = event.kind {
            return (event.instance, decision);
        }
    }
}

#[test]
fn each_verdict_is_an_event() {
    let keys = "caps = ['t+', 't-']\nspawns = ['kid']\ndelegates = ['q']\ncontrols = ['r']";
    let domains = [("p", keys), ("q", ""), ("r", ""), ("kid", "")];
    let monitor = launch("tags.names = ['t']", &domains);
    let [p, q, r] = ["p", "q", "r"].map(|it| Actor::of(&monitor, it));
    let (mut events, kid) = (monitor.events(), r.id + 1);
    let spawn = || Op::Spawn("kid".into(), secret("t"), vec!["t+".into()]);
    let spawned = "spawn kid as {secrecy: t} with t+";
    for (actor, op, expected) in [
        (
            &q,
            Op::SetLabel(secret("t")),
            "may not relabel itself as {secrecy: t}".to_owned(),
        ),
        (
            &p,
            Op::SetLabel(secret("t")),
            "may relabel itself as {secrecy: t}".to_owned(),
        ),
        (&q, spawn(), format!("may not {spawned}")),
        (&p, spawn(), format!("may {spawned} (instance {kid})")),
        (
            &p,
            Op::Pass(r.id, "t+".into()),
            format!("may not pass t+ to instance {}", r.id),
        ),
        (
            &p,
            Op::Pass(q.id, "t+".into()),
            format!("may pass t+ to instance {}", q.id),
        ),
        (&q, Op::Drop("t+".into()), "may drop t+".to_owned()),
        (
            &q,
            Op::Drop("\u{1b}".into()),
            format!("may not drop {}", difc_policy::printable("\u{1b}")),
        ),
        (
            &p,
            Op::Assign(r.id, public(), vec!["t-".into()]),
            format!("may relabel instance {} as {{}} with [t-]", r.id),
        ),
        (&q, Op::End(r.id), format!("may not end instance {}", r.id)),
        (
            &p,
            Op::Restore(r.id),
            format!("may restore instance {}", r.id),
        ),
    ] {
        let refusal = actor.tries(op).err();
        let (instance, decision) = next(&mut events);
        let text = decision.to_string();
        assert!(
            text.starts_with(&expected) && !text.contains(char::is_control),
            "{text}"
        );
        assert_eq!((instance, decision.allowed), (actor.id, refusal.is_none()));
        assert_eq!(decision.reason.is_some(), refusal.is_some());
    }
}

#[test]
fn a_flood_of_refusals_is_cut_off_and_hides_nothing_that_is_allowed() {
    let monitor = launch("tags.names = ['t']", &[("p", "caps = ['t+']")]);
    let (p, mut events) = (Actor::of(&monitor, "p"), monitor.events());
    for count in 0..200 {
        p.tries(Op::Drop(format!("{count}{}", "x".repeat(20_000))))
            .unwrap_err();
    }
    p.does(Op::Drop("t+".into()));
    let heard = std::iter::repeat_with(|| next(&mut events).1);
    let refusals = Vec::from_iter(heard.take_while(|it| !it.allowed));
    assert_eq!(refusals.last().unwrap().act, Act::Overflow);
    let bytes: usize = refusals.iter().map(|it| it.to_string().len()).sum();
    assert!((32 << 10..128 << 10).contains(&bytes), "{bytes}");
}
