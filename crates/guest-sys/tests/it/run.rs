use std::time::Duration;

use difc_guest_sys::run::*;
use difc_guest_sys::wire::{Label, Right, decode, encode};

/// Programs built against version 1 send and expect these bytes for ever.
#[test]
#[rustfmt::skip]
fn the_frames_about_labels_are_frozen() {
    use {Action as A, Request as Q, Reply as R, SpawnOption as O};
    let (a, all, instance) = (|| "a".to_owned(), || vec!["b".to_owned()], 7);
    let label = || Label::default().with_level("l").with_category("c").with_secrecy("s").with_integrity("i");
    let options = vec![
        O::Arg(vec![9]), O::Label(label()), O::Privilege(a()), O::Inherit, O::Input,
        O::Timeout(Duration::new(1, 2)), O::MaxOutput(3),
    ];
    let mut requests = vec![
        Q::CreateTag, Q::CreateCategory { secrecy: true }, Q::Standing { instance },
        Q::SetLabel { label: label() }, Q::Drop { privileges: all() },
        Q::Pass { instance, capabilities: all() }, Q::Assign { instance, label: label(), capabilities: all() },
        Q::Instances { domain: a() }, Q::End { instance }, Q::Restore { instance },
        Q::Stage { offset: 1, bytes: vec![2] }, Q::Spawn { domain: a(), options }, Q::Join { instance },
        Q::Abandon { instance }, Q::Callee { instance }, Q::Connect { instance },
        Q::CreateRegion { label: label(), size: 5 }, Q::Map { name: a(), right: Right::Read },
        Q::MapAt { address: 6 }, Q::DestroyRegion { name: a() }, Q::DestroyTag { tag: a() },
        Q::Limit { tag: a(), ceiling: Right::ReadWrite }, Q::Lend { tag: a(), instance: Some(7) },
        Q::CreateCommunicator { two_way: true }, Q::FileLabel { path: vec![47] },
        Q::OpenFile { path: vec![47], mode: FileMode::ReadWrite },
    ];
    let actions = [A::Open, A::Send(vec![1]), A::Receive, A::Label, A::SetLabel(label()), A::Close];
    requests.extend(actions.map(|action| Q::Communicate { name: a(), end: End::Read, action }));
    let replies = vec![
        R::Done, R::Pending, R::Quota(a()), R::Name(a()), R::Standing { label: label(), privileges: all() },
        R::Instances(vec![7]), R::Spawned { instance }, R::NotStarted(a()), R::Joined { status: 1, stdout: 3 },
        R::Exceeded(a()), R::Callee { domain: a(), entries: Vec::new() }, R::Message(vec![1]),
    ];
    let (frames, sample) = ((requests, replies), include_bytes!("../samples/run-version-1"));
    assert_eq!(encode(&frames).unwrap(), sample);
    assert_eq!(decode(sample), Some(frames));
}
