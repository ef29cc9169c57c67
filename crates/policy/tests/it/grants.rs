//! The label rules, applied to each kind of grant.

use difc_policy::{Feed, Layout, Resolved, Right, Sink, check};

use crate::support::*;

const PII: &str = "tags.names = ['pii']\nfiles.'data/secret'.secrecy = ['pii']\n";

#[test]
fn the_redactor_is_sound_and_only_the_report_reaches_the_terminal() {
    let analysis = analyse(REDACT);
    assert_eq!(analysis.diagnostics().len(), 0);
    let streams = |name| analysis.domain(name).unwrap().streams();
    assert_eq!(streams("reader").stdin, Feed::Null);
    assert_eq!(streams("reader").stdout, Sink::Pipe("redactor".into()));
    assert_eq!(streams("redactor").stdin, Feed::Pipe(vec!["reader".into()]));
    let why = "`redactor` may hold data with the secrecy tag `pii`, which the terminal lacks";
    assert_eq!(streams("redactor").stderr, Sink::Discarded(why.into()));
    assert_eq!(streams("report").stdout, Sink::Terminal);
}

#[test]
fn a_redactor_without_capabilities_is_refused() {
    assert_one(
        &REDACT.replace("caps = [\"pii+\", \"pii-\"]", ""),
        "`reader` may not pipe into `redactor`",
        "\"redactor\"",
        "give `redactor` `secrecy = [\"pii\"]`, or trust one of them to declassify",
    );
}

#[test]
fn a_bypass_is_shown_step_by_step() {
    let text = REDACT.replace("stdout = \"redactor\"", "stdout = \"report\"");
    let errors: difc_policy::Diagnostics = diagnostics(&text)
        .into_iter()
        .filter(|it| it.is_error())
        .collect();
    let shown = render(&text, &errors);
    assert_eq!(
        shown,
        include_str!("../expected/bypass.txt").trim_end(),
        "\n{shown}\n"
    );
}

#[test]
fn a_grant_is_held_against_labels_above_and_beneath_it() {
    let reading = |path| errors(&format!("{PII}domains.a = {{ RUN, read = ['{path}'] }}"));
    assert_eq!(reading("data"), ["`a` may not read `data/secret`"]);
    assert_eq!(
        reading("data/secret/x"),
        ["`a` may not read `data/secret/x`"]
    );
    assert_eq!(
        reading("data/public/../secret"),
        ["`a` may not read `data/secret`"]
    );
    assert_eq!(reading("data/secret2"), NONE);
}

#[test]
fn a_grant_is_followed_through_a_symbolic_link() {
    let text = format!("{PII}domains.a = {{ RUN, read = ['alias'] }}");
    assert_sound(&text);
    let errors = errors_with(&text, |layout| {
        layout.paths.insert(
            "alias".into(),
            Resolved::new("/app/data", vec!["/app/alias".into()]),
        );
    });
    assert_eq!(errors, ["`a` may not read `data/secret`"]);
}

#[test]
fn a_file_has_the_labels_of_the_folders_above_it() {
    let policy = |secrecy| {
        format!(
            "tags.names = ['a', 'b']\nfiles.x.secrecy = ['a']\nfiles.'x/y'.secrecy = ['b']\n\
             domains.d = {{ RUN, write = ['x/y'], secrecy = {secrecy} }}"
        )
    };
    assert_sound(&policy("['a', 'b']"));
    assert_eq!(errors(&policy("['b']")), ["`d` may not write to `x/y`"]);
    assert_eq!(errors(&policy("['a']")), ["`d` may not write to `x/y`"]);
}

#[test]
fn each_grant_needs_its_own_directions() {
    // With a secrecy a domain may take in but not give out, and with an integrity the reverse.
    let cases = [
        ("read = ['x']", true, false),
        ("write = ['x']", false, false),
        ("connect = [1]", false, false),
        ("listen = [1]", false, false),
        ("stdin = 'terminal'", true, false),
        ("stdout = 'terminal'", false, true),
        ("stderr = 'b'", false, true),
        ("stdout = { file = 'x' }", false, true),
        ("calls = ['b']", false, false),
        ("write = ['/dev/null']", true, true),
    ];
    for (grant, with_secrecy, with_integrity) in cases {
        let is_sound = |label: &str| {
            let text = format!(
                "tags.names = ['t']\ndomains.a = {{ RUN, {label} = ['t'], {grant} }}\ndomains.b = {{ RUN, entries.e = {{}} }}"
            );
            errors(&text).is_empty()
        };
        assert_eq!(
            (is_sound("secrecy"), is_sound("integrity")),
            (with_secrecy, with_integrity),
            "{grant}"
        );
    }
}

#[test]
fn all_models_have_to_agree() {
    let reader = |keys: &[&str]| {
        errors(&format!(
            "levels.order = ['low', 'high']\ncategories.secrecy = ['c']\ntags.names = ['t']\n\
             files.x = {{ level = 'high', label = ['c'], secrecy = ['t'] }}\n\
             [domains.a]\nRUN\nread = ['x']\n{}",
            keys.join("\n"),
        ))
    };
    let [level, label, secrecy] = ["level = 'high'", "label = ['c']", "secrecy = ['t']"];
    assert_eq!(reader(&[level, label, secrecy]), NONE);
    for two in [[level, label], [level, secrecy], [label, secrecy]] {
        assert_eq!(reader(&two), ["`a` may not read `x`"]);
    }
}

#[test]
fn levels_guard_objects_and_not_pipes() {
    let levels = "levels.order = ['low', 'high']\n";
    assert_sound(&format!(
        "{levels}domains.a = {{ RUN, level = 'high', stdout = 'b' }}\ndomains.b = {{ RUN, stdout = 'a' }}"
    ));
    let text = format!("{levels}net.level = 'high'\ndomains.a = {{ RUN, connect = [443] }}");
    assert_one(
        &text,
        "`a` may not use the network",
        "443",
        "give `a` level `high`",
    );
}

#[test]
fn programs_and_the_system_set_are_exempt_from_integrity_but_not_from_secrecy() {
    assert_sound("tags.names = ['t']\ndomains.a = { RUN, integrity = ['t'], stdin = 'null' }");
    let key = "tags.names = ['t']\nfiles.'/etc/key'.secrecy = ['t']\nfiles.bin.secrecy = ['t']\n";
    assert_eq!(
        errors(&format!("{key}domains.a = {{ RUN }}")),
        ["`a` may not read `/etc/key`"]
    );
    assert_sound(&format!("{key}domains.a = {{ RUN, system = false }}"));
    assert_sound(&format!("{key}domains.a = {{ RUN, syscalls = 'compute' }}"));
    assert_eq!(
        errors(&format!(
            "{key}domains.a = {{ exec = ['bin/x'], system = false }}"
        )),
        ["`a` may not read `bin/x`"]
    );
}

#[test]
fn a_default_stream_is_discarded_if_the_domain_could_ever_hold_too_much() {
    let is_kept = |terminal: &str, own: &str, other: &str| {
        let analysis = analyse(&format!(
            "levels.order = ['low', 'high']\ncategories = {{ secrecy = ['s'], integrity = ['i'] }}\ntags.names = ['t', 'u']\n\
             files.x.secrecy = ['t']\n[terminal]\n{terminal}\n[domains.a]\nRUN\n{own}\n[domains.b]\nRUN\n{other}"
        ));
        analysis.domain("a").unwrap().streams().stdout == Sink::Terminal
    };
    for own in [
        "secrecy = ['t']",
        "caps = ['t+']",
        "label = ['s']",
        "owns = ['s']",
    ] {
        assert!(!is_kept("", own, ""), "{own}");
        assert!(is_kept("secrecy = ['t']\nlabel = ['s']", own, ""), "{own}");
    }
    for own in [
        "",
        "caps = ['t-']",
        "caps = ['u+', 'u-']",
        "owns = ['i']",
        "level = 'high'",
    ] {
        assert!(is_kept("", own, ""), "{own}");
    }
    assert!(!is_kept("", "", "controls = ['a']"));
    assert!(!is_kept("", "", "delegates = ['a']\ncaps = ['t+']"));
    assert!(!is_kept("level = 'high'", "", ""));
    assert!(is_kept(
        "integrity = ['u']\nlabel = ['i']",
        "integrity = ['u']\nlabel = ['i']",
        ""
    ));
    assert!(!is_kept(
        "integrity = ['u']",
        "integrity = ['u']\ncaps = ['u-']",
        ""
    ));
    assert!(!is_kept("label = ['i']", "owns = ['i']", ""));
    assert!(!is_kept("label = ['i']", "label = ['i']\nowns = ['i']", ""));
}

#[test]
fn only_a_domain_that_is_alone_gets_the_terminal_as_its_input() {
    let stdin = |rest: &str| {
        analyse(&format!("domains.a = {{ RUN }}\n{rest}"))
            .domain("a")
            .unwrap()
            .streams()
            .stdin
            .clone()
    };
    assert_eq!(stdin(""), Feed::Terminal);
    assert_eq!(stdin("domains.b = { RUN }"), Feed::Null);
    assert_eq!(stdin("[host]"), Feed::Null);
    let writers =
        "domains.b = { RUN, stdout = 'a', stderr = 'a' }\ndomains.c = { RUN, stderr = 'a' }";
    assert_eq!(stdin(writers), Feed::Pipe(vec!["b".into(), "c".into()]));
}

#[test]
fn a_region_needs_the_labels_of_the_file_that_it_maps() {
    let mapping = |file: &str, region: &str, domain: &str| {
        errors(&format!(
            "levels.order = ['low', 'high']\ntags.names = ['t']\n[files.x]\n{file}\n\
             [regions.r]\nfile = 'x'\n{region}\n[domains.a]\nRUN\n{domain}"
        ))
    };
    let (refused, secret, high) = (
        ["region `r` may not map `x`"],
        "secrecy = ['t']",
        "level = 'high'",
    );
    assert_eq!(mapping(secret, "", ""), refused);
    assert_eq!(mapping(high, "", ""), refused);
    assert_eq!(mapping(high, high, ""), NONE);
    assert_eq!(mapping(secret, secret, secret), NONE);
    assert_eq!(mapping("", secret, ""), NONE);
    assert_eq!(mapping("", secret, "caps = ['t+']"), refused);
    assert_eq!(
        errors("regions.r.file = '/proc/1/cmdline'\ndomains.a = { RUN }"),
        ["region `r` may not map `/proc/1/cmdline`"]
    );
}

#[test]
fn domains_narrows_a_region_and_never_widens_it() {
    let analysis = analyse(
        "tags.names = ['t']\nregions.r = { size = 1, secrecy = ['t'], domains = ['a', 'c'] }\n\
         domains = { a = { RUN, secrecy = ['t'] }, b = { RUN, secrecy = ['t'] }, c = { RUN } }",
    );
    assert_eq!(
        Vec::from_iter(analysis.holders("r").map(|(it, right)| (it.name(), right))),
        [("a", Right::ReadWrite)]
    );
    assert_eq!(analysis.domain("a").unwrap().right("missing"), Right::None);
}

#[test]
fn a_gap_in_the_layout_is_an_error() {
    let policy = analyse("domains.a = { RUN, read = ['x'] }")
        .policy()
        .clone();
    let found = check(policy, Layout::new("/app")).unwrap_err();
    let messages: Vec<_> = found.iter().map(|it| &it.message).collect();
    assert_eq!(
        messages,
        [
            "the layout has no real program for `a`",
            "the layout has no real path for `x`"
        ]
    );
}
