//! Frames, in both directions. Whatever decodes has to come back the same once it is encoded.

#![no_main]

use std::fmt::Debug;

use difc_guest_sys::{template, wire};
use serde::Serialize;

fn frame<T: Serialize + wire::DeserializeOwned + PartialEq + Debug>(packet: &[u8]) {
    if let Some(frame) = wire::decode::<T>(packet) {
        let again = wire::encode(&frame).unwrap();
        assert!(again.len() <= packet.len());
        assert_eq!(wire::decode(&again), Some(frame));
    }
}

libfuzzer_sys::fuzz_target!(|packet: &[u8]| {
    frame::<wire::Request>(packet);
    frame::<wire::Reply>(packet);
    frame::<template::FromTemplate>(packet);
    frame::<template::ToTemplate>(packet);
});
