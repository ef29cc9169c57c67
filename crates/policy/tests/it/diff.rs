//! Differences in what two policies allow.

use difc_policy::Diff;

use crate::support::*;

fn diff(old: &str, new: &str) -> Diff {
    let [old, new] = [old, new].map(|keys| {
        analyse(&format!(
            "[domains.b]\nRUN\nread = ['d/y']\n[domains.a]\nRUN\n{keys}"
        ))
    });
    Diff::new(&old, &new)
}

fn strings(items: &[impl ToString]) -> Vec<String> {
    items.iter().map(ToString::to_string).collect()
}

#[test]
fn a_narrower_path_is_no_gain() {
    let narrowed = diff("read = ['d']", "read = ['d/x', '/usr/share']");
    assert!(!narrowed.has_gains());
    assert_eq!(strings(&narrowed.rights_lost), ["a may read file:d"]);
    assert_eq!(
        diff("write = ['d']", "read = ['d/x']\nwrite = ['./d/']"),
        Diff::default()
    );
}

#[test]
fn a_new_right_brings_flows_beyond_its_holder() {
    let widened = diff("read = ['d']", "write = ['d']");
    assert_eq!(strings(&widened.rights_gained), ["a may write file:d"]);
    assert!(strings(&widened.flows_gained).contains(&"domain:a -> domain:b".to_owned()));
    assert!(widened.rights_lost.is_empty() && widened.flows_lost.is_empty());
}

#[test]
fn settings_that_widen_are_gains() {
    let cases = [
        ("connect = [1]", "connect = [2]", "a may connect port 2"),
        ("", "pass_env = ['KEY']", "a may getenv KEY"),
        ("system = false", "", "a may read system"),
        ("syscalls.deny = ['fork']", "", "a may syscall fork"),
        ("", "syscalls.allow = ['mlock']", "a may syscall mlock"),
        (
            "system = false\nsyscalls = 'compute'",
            "system = false",
            "a may syscall default",
        ),
    ];
    for (old, new, gain) in cases {
        assert_eq!(strings(&diff(old, new).rights_gained), [gain]);
    }
}

#[test]
fn new_trust_is_a_gain_even_where_the_flows_stay() {
    let new = REDACT.replace(
        "exec = [\"sort\"]",
        "exec = [\"sort\"]\ncaps = ['pii+', 'pii-']",
    );
    assert_eq!(
        strings(&Diff::new(&analyse(REDACT), &analyse(&new)).rights_gained),
        ["report may declassify tag:pii"]
    );
}
