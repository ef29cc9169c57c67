//! What an error says about how its instance ended.

use difc_guest::{Client, Ending, Error};

use super::{ClerkClient, ClerkServer, Obedient, table, with_clerk};
use crate::support::launch;

#[test]
fn each_cause_has_its_own_words() {
    let (_monitor, clerk) = with_clerk(
        "restart = 'on-failure'\nlimits.memory = '64MiB'\n[regions.closed]\nsize = 64\ndomains = []",
    );
    let end = |order: &str| {
        let instance = clerk.obey("who").unwrap().trim().parse::<u64>().unwrap();
        let error = clerk.obey(order).unwrap_err();
        assert!(
            matches!(&error, Error::Crashed { ending, .. } if ending.instance == instance),
            "{error:?}"
        );
        (
            error
                .to_string()
                .replace("`clerk` ended during the call: it ", ""),
            error.ending().unwrap().clone(),
        )
    };
    let (words, ending) = end("panic no \"input\"\n\x1b");
    assert!(
        words.starts_with("panicked at ")
            && words.ends_with(r#"no "input"\n\u{1b}"#)
            && ending.code == Some(101),
        "{words}"
    );
    assert!(end(&format!("panic {}", "é".repeat(9000))).0.len() < 2100);
    let (words, ending) = end("segfault");
    assert_eq!(
        (&*words, ending.signal),
        ("was killed by SIGSEGV", Some(libc::SIGSEGV))
    );
    assert_eq!(
        end("trespass").0,
        "tried to write region `closed` at offset 0"
    );
    assert_eq!(end("exit").0, "exited with status 3");
    let (words, ending) = end("hog");
    assert_eq!(
        (&*words, ending.limit.as_deref()),
        ("exceeded its `memory` limit", Some("memory"))
    );
}

#[test]
fn a_domain_sees_no_panic_of_one_that_is_trusted() {
    let sees = |keys: &str| {
        let monitor = launch(&format!(
            "host.calls = ['deputy']\ntags.names = ['t']\n{}{}",
            table("deputy", "calls = ['clerk']"),
            table("clerk", keys)
        ));
        let said = monitor
            .client::<ClerkClient>("deputy")
            .unwrap()
            .obey("ask panic hunter2")
            .unwrap();
        assert!(said.contains("code: Some(101)"), "{said}");
        said.contains("hunter2")
    };
    let trusted = "read = ['/etc/passwd']\n[[never]]\nfrom = 'file:/proc/version'\nto = 'file:/dev/full'\nexcept_through = ['clerk', 'host', 'deputy']";
    assert_eq!(
        ["", "caps = ['t-']", trusted].map(sees),
        [true, false, false]
    );
}

#[test]
fn a_pool_that_cannot_start_says_why() {
    let (_monitor, clerk) = with_clerk("env.BROKEN = ''\ninstances = 2\nrestart = 'on-failure'");
    let error = clerk.obey("who").unwrap_err();
    assert!(
        matches!(error, Error::CannotStart { .. }) && error.to_string().ends_with("no database"),
        "{error}"
    );
    let (_monitor, clerk) = with_clerk("env.BROKEN = ''");
    let error = clerk.obey("who").unwrap_err();
    assert!(
        matches!(error, Error::Gone { .. }) && error.to_string().ends_with("no database"),
        "{error}"
    );
}

#[test]
fn a_test_can_make_errors_and_needs_no_monitor() {
    let mut ending = Ending::default();
    ending.signal = Some(9);
    assert_eq!(
        Error::crashed("a", ending).to_string(),
        "`a` ended during the call: it was killed by SIGKILL"
    );
    let clerk = ClerkClient::from(Client::in_process(ClerkServer(Obedient)));
    assert_eq!(
        clerk
            .obey("panic oh")
            .unwrap_err()
            .ending()
            .unwrap()
            .panic
            .as_deref(),
        Some("panicked: oh")
    );
    assert_eq!(clerk.obey("open /").unwrap(), "true");
}
