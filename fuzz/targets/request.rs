//! The target and the host of a request, as a gateway judges them.

#![no_main]

#[path = "../../crates/gateway/tests/oracle/mod.rs"]
mod oracle;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    oracle::allows(&[b"/a/b", data].concat(), b"a.test");
    oracle::allows(data, b"a.test");
    oracle::allows(b"/a/b", data);
});
