//! Differences in what two policies allow.

use difc_policy::{Analysis, Diff, Never, Node};
use proptest::prelude::*;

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

fn has_path(analysis: &Analysis, from: &Node, to: &Node) -> bool {
    let paths = analysis.flows(&Never::new(from.clone(), to.clone()), 1);
    paths.is_ok_and(|paths| !paths.is_empty())
}

/// Up to six domains, each with the domain that it pipes into, and one that it may call.
fn wiring() -> impl Strategy<Value = Analysis> {
    let wires = proptest::collection::vec((0..9_usize, 0..24_usize), 2..=6);
    wires.prop_map(|wires| {
        let domain = |(this, &(reader, callee)): (usize, &(usize, usize))| {
            let other = |it: usize| (it < wires.len() && it != this).then(|| format!("'d{it}'"));
            format!(
                "domains.d{this} = {{ RUN, stderr = 'null', entries.e = {{}}, stdout = {}, calls = [{}] }}\n",
                other(reader).unwrap_or("'null'".into()),
                other(callee).unwrap_or_default()
            )
        };
        analyse(&String::from_iter(wires.iter().enumerate().map(domain)))
    })
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn the_flows_gained_are_those_that_a_search_finds_in_the_new_policy_alone(old in wiring(), new in wiring()) {
        let nodes = Vec::from_iter((0..6).map(|it| Node::Domain(format!("d{it}"))));
        let pairs = nodes.iter().flat_map(|from| nodes.iter().map(move |to| (from, to)));
        let gained = pairs.filter(|(from, to)| from != to && has_path(&new, from, to) && !has_path(&old, from, to));
        let expected = Vec::from_iter(gained.map(|(from, to)| format!("{from} -> {to}")));
        prop_assert_eq!(strings(&Diff::new(&old, &new).flows_gained), expected);
    }
}

#[test]
fn regions_that_had_the_same_holders_can_change_apart() {
    let policy = |second: &str| {
        analyse(&format!(
            "domains = {{ a.RUN, b.RUN }}\n[regions]\nr = {{ size = 1, domains = ['a'] }}\ns = {{ size = 1, domains = [{second}] }}"
        ))
    };
    let moved = Diff::new(&policy("'a'"), &policy("'b'"));
    assert_eq!(
        strings(&moved.rights_gained),
        ["b may read region:s", "b may write region:s"]
    );
    assert_eq!(
        strings(&moved.rights_lost),
        ["a may read region:s", "a may write region:s"]
    );
}
