//! Addresses: how they are written, labelled, and counted in the graph.

use difc_policy::{Action, Address, Diff, Policy, Question, Vars};

use crate::support::{analyse, assert_one, assert_sound, errors, full, warnings};

#[test]
fn spellings_of_one_address_are_equal_and_print_alike() {
    for (text, plain) in [
        ("Example.ORG.:443", "example.org:443"),
        ("[0:0::1]:80", "[::1]:80"),
        ("[::ffff:10.0.0.1]:80", "10.0.0.1:80"),
        ("unix:a b:c", "unix:a b:c"),
        ("443", "port 443"),
    ] {
        assert_eq!(text.parse::<Address>().unwrap().to_string(), plain);
    }
    let text = "vars.h = 'a.org'\n[net.'${h}:1']\n[net.'[::1]:2']\n[domains.a]\nRUN\n\
                connect = ['${h}:1', 'unix:$${x}', 3]\nlisten = ['[::]:2']\n\
                [[never]]\nfrom = 'terminal'\nto = 'net:${h}:1'";
    let policy = Policy::parse(&full(text), &Vars::new()).unwrap();
    assert_eq!(policy.domains[0].connect[0].to_string(), "a.org:1");
    let again = Policy::parse(&policy.to_toml().unwrap(), &Vars::new());
    assert_eq!(again.unwrap(), policy);
}

#[test]
fn a_wrong_address_says_how_to_write_it() {
    for (address, help) in [
        ("a.org", "add a port"),
        ("[::1]", "add a port"),
        ("https://a.org", "write \"HOST:PORT\""),
        ("a.org/x:80", "write \"HOST:PORT\""),
        ("::1:80", "IPv6 goes in brackets"),
        ("a.*.org:443", "a wildcard is a first label"),
        ("10.0.0.1/8:443", "a range starts at"),
        ("a.org:9-1", "a range of ports"),
        (":443", "a wildcard is"),
        ("127.1:80", "a host is"),
        ("a b:80", "a host is"),
        ("bücher.de:80", "a host is"),
    ] {
        assert_one(
            &format!("[domains.a]\nRUN\nconnect = ['{address}']"),
            &format!("`{address}` is not an address"),
            &format!("'{address}'"),
            help,
        );
    }
    for (line, error) in [
        ("connect = ['a.org:0']", "`0` is not a port from 1 to 65535"),
        ("connect = ['[::]:1']", "`[::]:1` is no host to connect to"),
        ("listen = ['unix:']", "a path cannot be empty"),
        ("[net.'a.b:1']\n[net.'A.b:1']", "`a.b:1` is labelled twice"),
        ("[net.'unix:s']", "a Unix socket has the labels of its path"),
    ] {
        assert_eq!(errors(&format!("[domains.a]\nRUN\n{line}")), [error]);
    }
}

const STORE: &str = "tags.names = ['t']\n[net.'127.0.0.1:5432']\nsecrecy = ['t']\n\
    [net.'db.org:443']\nsecrecy = ['t']\n";

#[test]
fn an_endpoint_has_its_own_labels_by_whatever_way_it_is_reached() {
    let with = |keys: &str| errors(&format!("{STORE}[domains.a]\nRUN\n{keys}"));
    assert!(with("secrecy = ['t']\nconnect = ['db.org:443', '127.0.0.1:5432']").is_empty());
    assert!(with("connect = ['b.org:443', '127.0.0.1:1', 80]").is_empty());
    assert_eq!(
        with("secrecy = ['t']\nconnect = ['b.org:443']"),
        ["`a` may not use `b.org:443`"]
    );
    for way in [
        "connect = [5432]",
        "connect = ['localhost:5432']",
        "connect = ['[::1]:5432']",
        "listen = ['0.0.0.0:5432']",
    ] {
        assert_eq!(with(way), ["`a` may not use `127.0.0.1:5432`"], "{way}");
    }
    let analysis = analyse(&format!("{STORE}[domains.a]\nRUN\nconnect = ['b.org:443']"));
    let fenced = analysis.spec().fenced_endpoints(0);
    assert_eq!(
        Vec::from_iter(fenced.iter().map(ToString::to_string)),
        ["db.org:443"]
    );
}

#[test]
fn what_counts_as_the_network() {
    let holds = |labels: &str, address: &str, claim: &str| {
        errors(&format!(
            "{labels}\n[domains.a]\nRUN\nconnect = ['{address}']\n[[never]]\nfrom = 'a'\n{claim}"
        ))
        .is_empty()
    };
    let to_net = "to = 'net'";
    assert!(!holds("", "127.0.0.1:1", to_net));
    assert!(holds("[net.'127.0.0.1:1']", "127.0.0.1:1", to_net));
    assert!(!holds("[net.'127.0.0.1:1']", "127.0.0.1:1", "to = '*'"));
    assert!(!holds("[net.'a.org:1']", "a.org:1", to_net));
    assert!(!holds("", "unix:s", to_net));
    assert!(holds("[files.s]", "unix:s", to_net));
    assert!(holds(
        "[domains.b]\nRUN\nlisten = ['unix:s']",
        "unix:s",
        to_net
    ));

    // One host can pass data to another, unless it is trusted not to.
    assert!(!holds("", "a.org:1", "to = 'net:b.org:1'"));
    assert!(holds("[net.'a.org:1']", "a.org:1", "to = 'net:b.org:1'"));
    let but = |gate: &str| format!("to = 'net'\nexcept_through = ['net:{gate}']");
    assert!(holds("", "a.org:1", &but("a.org:1")));
    assert!(!holds("", "a.org:1", &but("b.org:1")));
}

#[test]
fn a_unix_socket_is_a_file_that_carries_data_both_ways() {
    let pair = |keys: &str| {
        format!(
            "tags.names = ['t']\nfiles.s.secrecy = ['t']\n[domains.a]\nRUN\nsecrecy = ['t']\n\
             listen = ['unix:s']\n[domains.b]\nRUN\nconnect = ['unix:s']\n{keys}"
        )
    };
    assert_sound(&pair("secrecy = ['t']"));
    assert_eq!(errors(&pair("")), ["`b` may not write to `s`"]);
    assert_eq!(
        errors(&pair("secrecy = ['t']\n[[never]]\nfrom = 'a'\nto = 'b'")),
        ["data can travel from `domain:a` to `domain:b`"]
    );
}

#[test]
fn a_socket_that_a_domain_can_replace_may_lead_anywhere() {
    let pair = |client: &str, server: &str| {
        format!(
            "[domains.a]\nRUN\nconnect = ['unix:run/s']\nwrite = [{client}]\n\
             [domains.b]\nRUN\nlisten = ['unix:run/s']\nwrite = [{server}]\n"
        )
    };
    let stays_local =
        |policy: String| errors(&(policy + "[[never]]\nfrom = 'a'\nto = 'net'")).is_empty();
    assert!(stays_local(pair(
        "'data'",
        "{ path = 'run', except = ['s'] }"
    )));
    assert!(!stays_local(pair("'run'", "")));
    assert!(!stays_local(pair("", "'run'")));
    assert_eq!(
        warnings(&pair("'run'", "")),
        ["`a` can reach any socket that it may move"]
    );
    assert!(warnings(&pair("'data'", "")).is_empty());
}

#[test]
fn explain_and_diff_tell_addresses_apart() {
    let with = |keys: &str| analyse(&format!("[domains.a]\nRUN\n{keys}"));
    let narrow = with("connect = ['a.org:443', 'unix:s']\nlisten = ['0.0.0.0:80']");
    let ask = |action, target| {
        let question = Question::new("a", action, target).unwrap();
        narrow.explain(&question).unwrap()
    };
    for target in ["net:a.org:443", "A.org:443", "unix:./s", "net"] {
        assert!(ask(Action::Connect, target).allowed, "{target}");
    }
    assert!(ask(Action::Listen, "127.0.0.1:80").allowed);
    assert!(ask(Action::Write, "net:a.org:443").allowed);
    for (target, value) in [("b.org:443", "\"b.org:443\""), ("443", "443")] {
        assert_eq!(
            ask(Action::Connect, target).fix.unwrap().edits[0].value,
            value
        );
    }

    let wide = with("connect = [443]");
    let one = with("connect = ['a.org:443']");
    assert!(!Diff::new(&wide, &one).has_gains());
    assert!(Diff::new(&one, &wide).has_gains());
    let moved = Diff::new(&one, &with("connect = ['b.org:443']"));
    assert_eq!(
        moved.rights_gained[0].to_string(),
        "a may connect b.org:443"
    );
}
