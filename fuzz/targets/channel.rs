//! A channel whose memory a peer has filled with anything, as each end reads and decodes it.

#![no_main]

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use difc_guest::__private::decode_arguments;
use difc_guest::Buffer;
use difc_guest_sys::channel::{CalleeEnd, CallerEnd, Parts};

const CAPACITY: usize = 256;
/// Where a channel has its two mailboxes and its body.
const REQUESTS: usize = 0;
const REPLIES: usize = 256;
const BODY: usize = 640;

/// What an entry might take or return.
#[derive(serde::Deserialize)]
#[expect(dead_code, reason = "it is only decoded")]
enum Message<'a> {
    Text(&'a str, char, String),
    Numbers(Vec<i64>, u128, f64, Duration),
    Shared(Buffer),
    Nested(Vec<Self>, Option<Box<Self>>, BTreeMap<u8, Self>),
}

/// A message is exactly what the memory says, or is refused because it is too long.
fn check(memory: &[u8], mailbox: usize, limit: usize, received: Option<&[u8]>) {
    let letter = &memory[mailbox + 8..][..56];
    let len = u32::from_le_bytes(letter[4..8].try_into().unwrap()) as usize;
    let message = letter[8..].get(..len).or(memory[BODY..].get(..len));
    assert_eq!(received, message.filter(|_| len <= limit));
    if let Some(message) = received {
        let _ = decode_arguments::<Message>(message);
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = decode_arguments::<Message>(bytes);

    let mut memory = bytes.to_vec();
    memory.resize(BODY + CAPACITY, 0);
    let parts = Parts::new(CAPACITY).unwrap();
    let peer = File::from(parts.caller[0].try_clone().unwrap());
    let mut caller = CallerEnd::open(parts.caller, CAPACITY).unwrap();
    let mut callee = CalleeEnd::open(parts.callee, CAPACITY).unwrap();
    caller.send(0, b"request").unwrap();
    peer.write_all_at(&memory, 0).unwrap();

    let (request, mut out) = (callee.begin(), Vec::new());
    for limit in [0, 100, CAPACITY] {
        let reply = caller.receive(limit, &mut out);
        check(&memory, REPLIES, limit, reply.map(|_| &*out));
        if let Some(request) = &request {
            let read = callee.read(request, limit, &mut out);
            check(&memory, REQUESTS, limit, read.map(|()| &*out));
        }
    }
    callee.answer(0, b"reply").unwrap();
    caller.send(0, b"the next").unwrap();
});
