//! Secrets, `http` rules, ranges and wildcard names.

use difc_policy::{Endpoint, Policy, Vars};

use crate::support::{analyse, assert_sound, errors, full};

const TWO: &str = "secrets = { a.env = 'A', b.file = 'keys/b' }
    [domains.d]
    exec = ['d']
    http = [{ url = 'https://a.test/v1/', methods = ['GET'], headers.X = 'p $${q} ${secret:a}' }, { url = 'https://b.test:8/', headers.X = '${secret:b}', ca = 'ca.pem' }]
";

#[track_caller]
fn refused(text: &str, words: &str) {
    let found = errors(text);
    assert!(
        found.iter().any(|error| error.contains(words)),
        "{words}: {found:?}"
    );
}

#[test]
fn a_secret_reaches_its_own_server_alone() {
    let outcome = |claim: &str| analyse(&format!("{TWO}[[never]]\n{claim}")).claims()[0].outcome();
    for (claim, expected) in [
        (
            "from = 'secret:a'\nto = ['*', 'd']\nexcept_through = 'net:a.test:443'",
            "proved",
        ),
        (
            "from = 'secret:b'\nto = ['*', 'd']\nexcept_through = 'net:b.test:8'",
            "proved",
        ),
        ("from = 'secret:a'\nto = ['d', 'net:b.test:8']", "assumed"),
        ("from = 'secret:a'\nto = 'net'", "broken"),
        (
            "from = 'secret:a'\nto = '*'\nexcept_through = 'net:b.test:8'",
            "broken",
        ),
        ("from = 'file:keys'\nto = 'net'", "broken"),
        // A server keeps only its secret.
        (
            "from = ['secret:a', 'terminal']\nto = 'net:b.test:8'",
            "broken",
        ),
        ("from = 'net:a.test:443'\nto = 'net:b.test:8'", "broken"),
    ] {
        assert_eq!(outcome(claim), expected, "{claim}");
    }
}

#[test]
fn no_domain_is_granted_one() {
    for grant in [
        "pass_env = ['A']",
        "read = ['keys']",
        "write = ['.']",
        "stdout.file = 'keys/b'",
    ] {
        refused(&format!("{TWO}{grant}"), "is granted the secret");
    }
    refused(&TWO.replace("keys/b", "/etc/b"), "is granted the secret");
    refused(&TWO.replace("'A'", "'LC_A'"), "is granted the secret");
    assert_sound(&format!(
        "{TWO}read = [{{ path = 'keys', except = ['b'] }}]"
    ));
}

#[test]
fn labels_cover_rules_and_the_files_of_secrets() {
    let labelled = format!("tags.names = ['k']\nfiles.keys.secrecy = ['k']\n{TWO}");
    refused(&labelled, "the secret `b` may not go to `b.test:8`");
    assert_sound(&format!(
        "{labelled}caps = ['k+', 'k-']\n[net.'b.test:8']\nsecrecy = ['k']"
    ));
    refused(
        &format!("tags.names = ['k']\n{TWO}secrecy = ['k']"),
        "may not",
    );
}

#[test]
fn mistakes_are_named() {
    for (rule, words) in [
        ("url = 'a.test'", "cannot be the URL"),
        ("url = 'https://*.a.test/'", "cannot be the URL"),
        ("url = 'https://a.test/x/*'", "cannot be the URL"),
        ("url = 'https://a.test/x/../y'", "cannot be the URL"),
        ("url = 'https://u:password@a.test/'", "`a.test/` cannot"),
        (
            "url = 'https://a.test', methods = ['get']",
            "is not a method",
        ),
        ("url = 'https://a.test', methods = []", "allows nothing"),
        (
            "url = 'https://a.test', headers.Host = 'b'",
            "cannot set the header",
        ),
        (
            "url = 'https://a.test', headers.X = '${secret:s}'",
            "unknown secret",
        ),
        (
            "url = 'https://a.test', headers.X = '${secret:s'",
            "unknown secret",
        ),
        (
            "url = 'https://a.test', headers.X = \"a\\r\\nB: c\"",
            "control character",
        ),
        (
            "url = 'https://a.test/x' }, { url = 'https://a.test/x/'",
            "two rules",
        ),
        ("url = 'https://b.test'", "is in `connect`"),
    ] {
        refused(
            &format!(
                "domains.d = {{ exec = ['d'], connect = ['b.test:443'], http = [{{ {rule} }}] }}"
            ),
            words,
        );
    }
    refused(
        "domains.d = { exec = ['d'], connect = ['*.a.test:1'] }",
        "needs a private view",
    );
    refused(
        "domains.d = { exec = ['d'], use = ['pyhton'] }",
        "unknown toolchain",
    );
}

#[test]
fn they_are_printed_as_they_were_read() {
    let text = format!(
        "{TWO}use = ['go']\nprivate = true\nconnect = ['*.c.test:1-9', '10.0.0.0/8:5', '[2001:db8::]/32:5']"
    );
    let policy = Policy::parse(&full(&text), &Vars::new()).unwrap();
    assert_eq!(
        Policy::parse(&policy.to_toml().unwrap(), &Vars::new()).unwrap(),
        policy
    );
}

#[test]
fn a_pattern_covers_what_is_in_it() {
    let covers = |one: &str, other: &str| {
        one.parse::<Endpoint>()
            .unwrap()
            .covers(&other.parse().unwrap())
    };
    for (pattern, inside, outside) in [
        (
            "*.a.test:1",
            "x.y.A.test:1",
            ["a.test:1", "xa.test:1", "x.a.test:2"],
        ),
        (
            "10.1.0.0/16:1",
            "10.1.255.0/24:1",
            ["10.2.0.0:1", "10.0.0.0/8:1", "[a01::]:1"],
        ),
        (
            "a.test:5-9",
            "a.test:9",
            ["a.test:4", "a.test:10", "a.test:8-10"],
        ),
    ] {
        assert!(
            covers(pattern, inside) && !outside.iter().any(|other| covers(pattern, other)),
            "{pattern}"
        );
    }
}

#[test]
fn a_pattern_counts_for_each_labelled_server_that_it_may_reach() {
    for (grant, labelled, reaches) in [
        ("10.0.0.0/8:5", "10.1.1.1:5", true),
        ("10.0.0.0/8:5", "11.1.1.1:5", false),
        ("0.0.0.0/1:5", "localhost:5", true),
        ("localhost:1-9", "127.0.0.1:5", true),
        ("localhost:1-4", "127.0.0.1:5", false),
        ("*.a.test:5", "b.test:5", true),
    ] {
        let text = format!(
            "tags.names = ['k']\nnet.'{labelled}'.secrecy = ['k']\ndomains.d = {{ exec = ['d'], private = true, connect = ['{grant}'] }}"
        );
        assert_eq!(!errors(&text).is_empty(), reaches, "{grant} {labelled}");
    }
}
