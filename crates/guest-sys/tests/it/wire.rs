use std::fmt::Debug;
use std::time::Duration;

use difc_guest_sys::wire::*;
use proptest::prelude::*;
use serde::Serialize;

fn frozen<T: Serialize + DeserializeOwned + PartialEq + Debug>(frame: T, bytes: &[u8]) {
    assert_eq!(encode(&frame).as_deref(), Some(bytes), "{frame:?}");
    assert_eq!(decode(bytes), Some(frame));
}

/// Programs built against version 1 send these bytes for ever.
#[test]
fn the_requests_of_version_1_are_frozen() {
    let a = || "a".to_owned();
    frozen(Request::Hello { version: 1 }, b"\0\x01");
    frozen(Request::Regions { from: 300 }, b"\x01\xac\x02");
    frozen(Request::Locate { name: a() }, b"\x02\x01a");
    frozen(Request::Label { region: 2 }, b"\x03\x02");
    frozen(Request::PeerRight { peer: 7, region: 2 }, b"\x04\x07\x02");
    frozen(
        Request::Claim {
            region: 1,
            need: 2,
            want: 3,
        },
        b"\x05\x01\x02\x03",
    );
    frozen(
        Request::Release {
            region: 1,
            units: 2..3,
        },
        b"\x06\x01\x02\x03",
    );
    frozen(
        Request::Alive {
            region: 1,
            instance: 2,
        },
        b"\x07\x01\x02",
    );
    frozen(Request::Callee { domain: a() }, b"\x08\x01a");
    frozen(
        Request::Connect {
            domain: a(),
            slots: vec![3],
        },
        b"\x09\x01a\x01\x03",
    );
    frozen(Request::Overdue { instance: 2 }, b"\x0a\x02");
    frozen(Request::Abandoned { instance: 2 }, b"\x0b\x02");
    frozen(Request::Serve { entries: vec![a()] }, b"\x0c\x01\x01a");
    frozen(Request::Next, b"\x0d");
    frozen(
        Request::Violation {
            address: 2,
            access: Access::Write,
        },
        b"\x0e\x02\x01",
    );
}

#[test]
fn the_requests_of_version_2_are_frozen() {
    frozen(Request::AtWork { instance: 2 }, b"\x1b\x02");
}

#[test]
fn the_frames_of_version_4_are_frozen() {
    frozen(Request::Fork { version: 4 }, b"\x2c\x04");
    frozen(
        Request::ServeForks {
            entries: vec!["a".into()],
            room: 2,
        },
        b"\x2d\x01\x01a\x02",
    );
    frozen(
        Request::TakeFurther {
            caller: 2,
            channel: 3,
        },
        b"\x2e\x02\x03",
    );
    frozen(
        Request::RedeemFurther {
            caller: 2,
            channel: 3,
            entry: "a".into(),
        },
        b"\x2f\x02\x03\x01a",
    );
    frozen(
        Reply::Forked {
            instance: 1,
            process: 2,
            window: 3..4,
        },
        b"\x18\x01\x02\x03\x04",
    );
    frozen(
        Notice::AcceptFurther {
            instance: 1,
            channel: 2,
            domain: None,
            entries: Vec::new(),
        },
        b"\x04\x01\x02\0\0",
    );
    frozen(
        Notice::Close {
            instance: 1,
            channel: 2,
        },
        b"\x05\x01\x02",
    );
}

#[test]
fn the_replies_of_version_1_are_frozen() {
    let a = || "a".to_owned();
    let region = RegionInfo {
        index: 1,
        name: a(),
        address: 2,
        len: 3,
        right: Right::Read,
    };
    let entries = vec![Entry {
        needs_auth: false,
        name: a(),
        deadline: Duration::new(1, 2),
        max_message: 3,
    }];
    let mut label = Label::default();
    (label.level, label.secrecy) = (Some(a()), vec![a()]);
    frozen(Reply::Denied(a()), b"\0\x01a");
    frozen(Reply::Failed(24), b"\x01\x30");
    frozen(
        Reply::Welcome {
            instance: 1,
            window: 2..3,
        },
        b"\x02\x01\x02\x03",
    );
    frozen(
        Reply::Regions(vec![region.clone()]),
        b"\x03\x01\x01\x01a\x02\x03\x01",
    );
    frozen(Reply::Region(region), b"\x04\x01\x01a\x02\x03\x01");
    frozen(Reply::Label(label), b"\x05\x01\x01a\0\x01\x01a\0");
    frozen(Reply::Right(Right::ReadWrite), b"\x06\x02");
    frozen(Reply::Claimed(Some(2..3)), b"\x07\x01\x02\x03");
    frozen(Reply::Alive(true), b"\x08\x01");
    frozen(
        Reply::Callee {
            slots: 4,
            entries: entries.clone(),
            recycle: Recycle::Session,
        },
        b"\x09\x04\x01\x01a\x01\x02\x03\0\x02",
    );
    frozen(
        Reply::Linked {
            slot: 1,
            instance: 2,
        },
        b"\x0a\x01\x02",
    );
    frozen(Reply::NotYet, b"\x0b");
    frozen(Reply::Gone, b"\x0c");
    frozen(Reply::Serving(Recycle::Call), b"\x0d\x01");
    frozen(Reply::Noted, b"\x0f");
    frozen(Reply::Notice(Some(Notice::Done)), b"\x0e\x01\x03");
    frozen(
        Notice::Accept {
            instance: 2,
            domain: None,
            entries,
        },
        b"\0\x02\0\x01\x01a\x01\x02\x03\0",
    );
    frozen(Notice::Hangup { instance: 2 }, b"\x01\x02");
    frozen(Notice::Probe(5), b"\x02\x05");
}

#[test]
fn the_frames_of_a_template_are_frozen() {
    use difc_guest_sys::template::{FromTemplate, ToTemplate};
    frozen(
        FromTemplate::Checkpoint {
            version: 1,
            pid: 2,
            socket: 3,
        },
        b"\0\x01\x04\x06",
    );
    frozen(FromTemplate::Ready, b"\x01");
    frozen(
        FromTemplate::Ended {
            status: 9,
            clean: true,
        },
        b"\x02\x12\x01",
    );
    frozen(ToTemplate::Refused("a".into()), b"\0\x01a");
    frozen(ToTemplate::Accepted { files: vec![4] }, b"\x01\x01\x08");
    frozen(ToTemplate::Copy, b"\x02");
    frozen(ToTemplate::Kill, b"\x03");
}

#[test]
fn a_packet_holds_exactly_one_frame() {
    for packet in [
        &b""[..],
        b"\x0d\x0d",
        b"\x7f",
        b"\x0c\xff\xff\xff\xff\xff\xff\xff\x7f",
    ] {
        assert_eq!(decode::<Request>(packet), None);
    }
    assert_eq!(
        encode(&Request::Locate {
            name: "a".repeat(MAX_FRAME)
        }),
        None
    );
}

proptest! {
    #![proptest_config(crate::seeded(4096))]

    #[test]
    fn whatever_noise_decodes_to_survives_a_round_trip(packet in prop::collection::vec(0..16u8, 0..8)) {
        if let Some(request) = decode::<Request>(&packet) {
            prop_assert_eq!(decode(&encode(&request).unwrap()), Some(request));
        }
    }
}
