//! Exceptions, further descriptors and the service keys, as the analysis sees them.

use difc_policy::{Diff, Question};

use crate::support::*;

fn domain(keys: &str) -> String {
    format!("[domains.b]\nRUN\n[domains.a]\nRUN\n{keys}")
}

fn claiming(keys: &str, from: &str, to: &str) -> Vec<String> {
    errors(&domain(&format!(
        "{keys}\n[[never]]\nfrom = '{from}'\nto = '{to}'"
    )))
}

const EXCEPTING: &str = "read = [{ path = 'p', except = ['s'] }]";

#[test]
fn claims_and_labels_go_by_what_is_left_of_a_grant() {
    for (from, holds) in [
        ("file:p/s", true),
        ("file:p/s/x", true),
        ("file:p/t", false),
        ("file:p", false),
    ] {
        assert_eq!(claiming(EXCEPTING, from, "a").is_empty(), holds, "{from}");
    }
    let writing = EXCEPTING.replace("read", "write");
    assert!(claiming(&writing, "a", "file:p/s").is_empty());
    assert!(!claiming(&writing, "a", "file:p/t").is_empty());

    let labelled = |path: &str| {
        domain(&format!(
            "{EXCEPTING}\n[tags]\nnames = ['t']\n[files.'{path}']\nsecrecy = ['t']"
        ))
    };
    assert_sound(&labelled("p/s"));
    assert_eq!(errors(&labelled("p/t")).len(), 1);
    assert_eq!(errors(&labelled("p")).len(), 1);
}

#[test]
fn a_grant_that_keeps_the_disks_leaves_nothing_out() {
    let root = |except: &str| format!("read = [{{ path = '/', except = [{except}] }}]");
    assert!(!claiming(&root("'home'"), "file:/home", "a").is_empty());
    assert!(claiming(&root("'home', 'dev', 'proc'"), "file:/home", "a").is_empty());
}

#[test]
fn explain_and_diff_know_exceptions_descriptors_and_limits() {
    let analysis = analyse(&domain(EXCEPTING));
    for (target, allowed) in [("file:p/t", true), ("file:p/s/x", false)] {
        let question = Question::new("a", "read".parse().unwrap(), target).unwrap();
        assert_eq!(analysis.explain(&question).unwrap().allowed, allowed);
    }
    let cases = [
        (EXCEPTING, "read = ['p']", "a may read file:p"),
        ("read = ['p/t']", EXCEPTING, "a may read file:p except p/s"),
        ("", "fds.3 = 'systemd:http'", "a may listen systemd:http"),
        (
            "stdin = 'terminal'",
            "stdin = 'terminal'\nfds.3 = 'inherit'",
            "a may inherit 3",
        ),
        ("", "fds.3.to = 'b'", "a may write domain:b"),
        (
            "limits.cpu = '1s'",
            "limits.cpu = '2s'",
            "a may exceed limits.cpu",
        ),
        ("limits.files = 9", "", "a may exceed limits.files"),
    ];
    for (old, new, gain) in cases {
        let [old, new] = [old, new].map(|keys| analyse(&domain(keys)));
        let gained = Diff::new(&old, &new).rights_gained;
        assert_eq!(
            Vec::from_iter(gained.iter().map(ToString::to_string)),
            [gain]
        );
        assert!(!Diff::new(&new, &old).has_gains(), "{gain}");
    }
}

#[test]
fn every_descriptor_is_in_the_graph() {
    let silent = "stdout = 'null'\nstderr = 'null'";
    let cases = [
        ("{ to = 'b' }", "a", "b"),
        ("{ file = 'log' }", "a", "file:log"),
        ("'inherit'", "a", "terminal"),
        ("'inherit'", "terminal", "a"),
        ("'systemd:http'", "a", "net"),
        ("'systemd:http'", "net", "a"),
    ];
    for (descriptor, from, to) in cases {
        assert!(claiming(silent, from, to).is_empty());
        let broken = claiming(&format!("{silent}\nfds.3 = {descriptor}"), from, to);
        assert!(broken[0].starts_with("data can travel"), "{descriptor}");
    }
    assert!(claiming("fds.3.to = 'b'", "b", "a").is_empty());
}

#[test]
fn mistakes_are_underlined() {
    let cases = [
        (
            "after = ['a']",
            "`after` forms a cycle: `a` after `a`",
            "'a'",
            "none of these",
        ),
        (
            "after = ['nobody']",
            "unknown domain `nobody`",
            "'nobody'",
            "declare it",
        ),
        (
            "ready = 'listen'",
            "`a` would never be ready: it has no `listen`",
            "'listen'",
            "grant it",
        ),
        (
            "signals = ['HUPP']",
            "unknown value `HUPP`",
            "'HUPP'",
            "did you mean `HUP`",
        ),
        (
            "signals = ['KILL']",
            "KILL cannot be caught, so it cannot be passed on",
            "'KILL'",
            "",
        ),
        (
            "limits.wall = '0s'",
            "the `wall` limit cannot be zero",
            "'0s'",
            "leave it out",
        ),
        (
            "limits.files = -1",
            "`-1` is not a number of files",
            "-1",
            "",
        ),
        (
            "fds.2 = 'inherit'",
            "`2` is not a descriptor from 3 to 1023",
            "2",
            "the first three",
        ),
        (
            "fds.x = 'inherit'",
            "`x` is not a descriptor from 3 to 1023",
            "x",
            "",
        ),
        (
            "fds.3 = 'b'",
            "unknown kind of descriptor",
            "'b'",
            "write `{ to",
        ),
        (
            "fds.4 = 'systemd:x'",
            "LISTEN_FDS will not count this socket",
            "4",
            "number the",
        ),
        (
            "read = [{ create = true }]",
            "this grant has no `path`",
            "{ create = true }",
            "write",
        ),
        (
            "read = [{ path = 'p', except = ['../q'] }]",
            "this exception does not lie beneath its grant",
            "'../q'",
            "name a",
        ),
        (
            "read = [{ path = 'p', except = ['.'] }]",
            "this exception leaves nothing of its grant",
            "'.'",
            "name a",
        ),
        (
            "read = [{ path = 'p', except = ['s'] }]\nwrite = ['./p']",
            "`a` can reach `p/s` all the same",
            "'p'",
            "leave it out",
        ),
        (
            "stdout.file = 'l'\nstderr = { file = './l', append = true }",
            "`./l` is both appended to and replaced",
            "'./l'",
            "give both",
        ),
    ];
    for (keys, message, underlined, help) in cases {
        assert_one(&domain(keys), message, underlined, help);
    }
    let chain = "domains.x = { RUN, after = ['a'] }\ndomains.a = { RUN, after = ['b'] }\n";
    assert_sound(&format!("{chain}domains.b = {{ RUN }}"));
    assert_eq!(
        errors(&format!("{chain}domains.b = {{ RUN, after = ['a'] }}")),
        ["`after` forms a cycle: `a` after `b` after `a`"]
    );
    assert_eq!(
        errors(&format!(
            "main = 'b'\n{chain}domains.b = {{ RUN, ready = 'exit' }}"
        )),
        ["`a` would never start"]
    );
}

#[test]
fn the_limits_on_a_whole_instance_are_printed_as_they_were_read() {
    let parse = |text: &str| difc_policy::Policy::parse(text, &Default::default()).unwrap();
    let limits = "total_memory = '1GiB', total_cpu = '90s', disk = 1001, file_size = '2MB'";
    let policy = parse(&format!(
        "version = 1\n[domains.a]\nexec = ['true']\nlimits = {{ {limits} }}"
    ));
    let again = parse(&policy.to_toml().unwrap()).domains[0].limits;
    let sizes = [again.total_memory, again.disk, again.file_size].map(|bytes| *bytes.unwrap());
    assert_eq!(
        (sizes, again.total_cpu.unwrap().as_secs()),
        ([1 << 30, 1001, 2_000_000], 90)
    );
}
