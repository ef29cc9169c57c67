//! The matching of requests to rules.

#![allow(clippy::unwrap_used)]

mod oracle;

use oracle::allows;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

const PIECES: &[&str] = &[
    "/", "/", "/", "a", "b", ".", "..", "%2e", "%2E", "%2f", "%5c", "\\", "%25", "2e", ";", "%20",
    "%00", "%3f", "%c0%ae", "?",
];

#[test]
fn paths_match_by_whole_segments() {
    for path in [
        "/a/b",
        "/a/b/",
        "/%61/b/c",
        "/a/b/@scope%2fname",
        "/a/b/x..y/.well-known?../..",
        "/a/b/100%25",
        "https://a.test/a/b",
    ] {
        assert!(allows(path.as_bytes(), b"A.test:443"), "{path}");
    }
    for path in [
        "/a",
        "/a/bc",
        "/a%2fb",
        "//a/b",
        "/a/b/../c",
        "/a/b/%252e%252e/c",
        "/a/b/..;/c",
        "/a/b/..%5cc",
        "*",
        "https://b.test/a/b",
    ] {
        assert!(!allows(path.as_bytes(), b"a.test"), "{path}");
    }
    for host in [
        "b.test",
        "a.test:80",
        "a.test:443-444",
        "*.a.test",
        "u@a.test",
        "",
    ] {
        assert!(!allows(b"/a/b", host.as_bytes()), "{host}");
    }
}

proptest! {
    #![proptest_config(Config { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn no_server_reads_an_allowed_path_as_outside_its_rule(rest in prop::collection::vec(prop::sample::select(PIECES), 0..7)) {
        allows(format!("/a/b{}", rest.concat()).as_bytes(), b"a.test");
    }
}
