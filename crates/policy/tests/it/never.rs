//! `[[never]]` in each of its forms, and the paths behind it.

use crate::support::*;

const APP: &str = "categories = { secrecy = ['c'], integrity = ['i'] }\ntags.names = ['t']\nfiles.in = { secrecy = ['t'], label = ['c', 'i'] }\n\
    [domains]\n\
    a = { RUN, read = ['in'], caps = ['t+', 't-'], owns = ['c'], stdout = 'b' }\n\
    b = { RUN, write = ['out'], stdout = 'null', stderr = 'null' }\n\
    c = { RUN, read = ['out/x'], connect = [443] }\n";

fn claim(app: &str, keys: &str) -> Vec<String> {
    errors(&format!("{app}\n[[never]]\n{keys}"))
}

#[test]
fn each_kind_of_end_is_understood() {
    let travels = |from, to| [format!("data can travel from `{from}` to `{to}`")];
    for from in [
        "file:in",
        "file:in/deep/er",
        "tag:t",
        "category:c",
        "category:i",
    ] {
        assert_eq!(
            claim(APP, &format!("from = '{from}'\nto = 'net'")).len(),
            1,
            "{from}"
        );
    }
    assert_eq!(
        claim(APP, "from = ['net', 'domain:a']\nto = ['a', 'terminal']"),
        travels("net", "terminal")
    );
    assert_eq!(
        claim(APP, "from = 'tag:t'\nto = '*'"),
        travels("file:in", "file:out")
    );
    assert_eq!(
        claim(APP, "from = 'net'\nto = ['a', 'b', 'file:out']"),
        NONE
    );
    assert_eq!(
        claim(APP, "from = 'file:out/y'\nto = 'c'\nexcept_through = 'b'"),
        NONE
    );
}

#[test]
fn an_exception_covers_only_what_it_names() {
    let except = |gates: &str| {
        claim(
            APP,
            &format!("from = 'tag:t'\nto = 'net'\nexcept_through = {gates}"),
        )
        .is_empty()
    };
    for gates in ["['a']", "['domain:b']", "['file:out']"] {
        assert!(except(gates), "{gates}");
    }
    for gates in ["[]", "['terminal']", "['file:out/x/part']"] {
        assert!(!except(gates), "{gates}");
    }
}

#[test]
fn outside_leaves_out_where_the_data_came_from() {
    let app = |grant| format!("domains.a = {{ RUN, {grant}, stdout = 'null', stderr = 'null' }}");
    assert_eq!(
        claim(&app("write = ['d/x']"), "from = 'file:d/x'\nto = '*'"),
        NONE
    );
    assert_eq!(
        claim(&app("write = ['d']"), "from = 'file:d/x'\nto = '*'").len(),
        1
    );
}

#[test]
fn the_host_has_to_be_named() {
    let app = "host.calls = ['a']\nregions.r = { size = 1, domains = [] }\ndomains.a = { RUN, entries.e = {} }";
    for from in ["a", "region:r"] {
        assert_eq!(claim(app, &format!("from = '{from}'\nto = 'net'")).len(), 1);
        assert_eq!(
            claim(
                app,
                &format!("from = '{from}'\nto = 'net'\nexcept_through = ['host']")
            ),
            NONE
        );
    }
}

#[test]
fn rights_that_come_at_run_time_count() {
    let reaches = |a: &str, b: &str| {
        let text = format!(
            "tags.names = ['t']\nregions.r = {{ size = 1, secrecy = ['t'] }}\n\
             [domains.a]\nRUN\n{a}\n[domains.b]\nRUN\n{b}\n[domains.c]\nRUN\ndelegates = ['a']"
        );
        routes(&analyse(&text), "region:r", "a").contains(&"region:r a".to_owned())
    };
    assert!(!reaches("", ""));
    assert!(!reaches("caps = ['t-']", "caps = ['t+']"));
    assert!(reaches("caps = ['t+']", ""));
    assert!(reaches("", "caps = ['t+']\ndelegates = ['c']"));
    assert!(reaches("", "controls = ['a']"));
    assert!(reaches("", "controls = ['c']"));
}

#[test]
fn a_claim_about_no_data_is_a_warning() {
    let text = "tags.names = ['t']\ndomains.a = { RUN }\nnever = [{ from = 'tag:t', to = 'net' }]";
    assert_one(text, "nothing is labelled `tag:t`", "'tag:t'", "");
}

#[test]
fn paths_come_shortest_first_and_once_each() {
    let analysis = analyse(
        "[domains]\na = { RUN, stdout = 'b', stderr = 'c', connect = [1] }\nb = { RUN, stdout = 'c', stderr = 'a' }\nc = { RUN, listen = [1] }",
    );
    assert_eq!(
        routes(&analysis, "a", "net"),
        ["a net", "a c net", "a b c net"]
    );
}
