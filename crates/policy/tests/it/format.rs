//! The text of a policy: its frozen sample, variables, schema and printing.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use difc_policy::{Admission, Caller, Domain, Exec, PathGrant, Policy, Right, SCHEMA, Sink, Vars};
use serde_json::Value;

use crate::support::*;

const SAMPLE: &str = include_str!("../samples/version-1.toml");

fn sample(text: &str) -> Policy {
    Policy::parse(text, Vars::new().set("HOME", "/home/u").set("PWD", "/cwd")).unwrap()
}

#[test]
fn version_1_keeps_its_meaning() {
    let policy = sample(SAMPLE);
    let [front, _, store, _] = &policy.domains[..] else {
        panic!()
    };
    assert_eq!(
        *front.exec,
        Exec::command(["sh", "-c", "echo $HOME $$ ${x:-1} ${y} records"])
    );
    assert_eq!(
        (&front.read[0], &front.write[0]),
        (&PathGrant::new("/home/u/conf"), &PathGrant::new("/cwd/out"))
    );
    assert_eq!(
        *store.entries[0].deadline.unwrap(),
        Duration::from_millis(1500)
    );
    assert_eq!(
        (
            *store.entries[0].max_message.unwrap(),
            *policy.regions[0].size.unwrap()
        ),
        (65_536, 1 << 20)
    );
    assert_eq!(sample(&policy.to_toml().unwrap()), policy);

    let checked = analysed(policy).into_checked().unwrap();
    assert_eq!(
        checked.domain("front").unwrap().streams().stderr,
        Sink::File {
            path: "/app/records.log".into(),
            append: true
        }
    );
    assert_eq!(
        Vec::from_iter(
            checked
                .holders("ledger")
                .map(|(it, right)| (it.name(), right))
        ),
        [("store", Right::ReadWrite)]
    );
    assert_eq!(
        checked.call(Caller::Domain("front"), "store", "get"),
        Admission::Allowed
    );
    assert_eq!(
        checked.call(Caller::Domain("front"), "store", "put"),
        Admission::Authenticate
    );
}

#[test]
fn a_file_as_windows_saves_it_means_the_same() {
    assert_eq!(
        sample(&format!("\u{feff}{}", SAMPLE.replace('\n', " \r\n"))),
        sample(SAMPLE)
    );
    let text = "\u{feff}versión = 1\r\nversion = 1\r\n[domains.\"café\"]\r\nexec = [\"x\"]\r\nreed = []\r\n";
    let text = text.replace("versión", "\"versión\"");
    let shown = render(&text, &diagnostics(&text));
    assert!(
        shown.contains("app.toml:1:1") && shown.contains("5 | reed = []\n  | ^^^^\n"),
        "{shown}"
    );
}

#[test]
fn a_value_that_is_set_is_literal_and_need_not_be_utf_8() {
    let value = OsStr::from_bytes(b"caf\xe9 ${data}");
    let policy = Policy::parse(REDACT, Vars::new().set("data", value)).unwrap();
    assert_eq!(policy.domains[0].read, [PathGrant::new(value)]);
    assert_eq!(policy.never[0].from[0].path().unwrap(), value);
    assert!(
        policy
            .to_toml()
            .unwrap_err()
            .message
            .contains("is not UTF-8")
    );
    assert!(analysed(policy).into_checked().is_ok());
    let found = Policy::parse(REDACT, Vars::new().set("date", "x")).unwrap_err();
    assert_eq!(
        (&*found[0].message, found[0].help.as_deref()),
        (
            "the policy has no variable `date` to set",
            Some("did you mean `data`?")
        )
    );
}

#[test]
fn a_policy_built_in_code_is_literal_and_is_validated() {
    let checked = analysed(Policy::single(Domain::new(
        "a",
        Exec::command(["echo", "${x}"]),
    )))
    .into_checked()
    .unwrap();
    assert!(
        checked
            .policy()
            .to_toml()
            .unwrap()
            .contains(r#"exec = ["echo", "$${x}"]"#)
    );
    let found = analysed(Policy::single(Domain::new("a", Exec::command(["a\0"]))))
        .into_checked()
        .unwrap_err();
    assert_eq!(
        found.to_string(),
        "error: an argument cannot contain a NUL byte"
    );
}

/// The parser lists a table's keys when it meets an unknown one, so the two can be compared.
#[test]
fn the_schema_has_the_keys_that_the_parser_has() {
    let schema: Value = serde_json::from_str(SCHEMA).unwrap();
    let tables = [
        ("", ""),
        ("[levels]", "/properties/levels"),
        ("[categories]", "/properties/categories"),
        ("[tags]", "/properties/tags"),
        ("[host]", "/properties/host"),
        ("[[never]]", "/properties/never/items"),
        ("[net]", "/properties/net"),
        ("[net.'a.org:1']", "/definitions/labels"),
        ("[files.x]", "/definitions/labels"),
        ("[regions.x]", "/definitions/region"),
        ("[domains.x]", "/definitions/domain"),
        ("[domains.x.entries.x]", "/definitions/entry"),
        ("[[domains.x.read]]", "/definitions/grants/items/anyOf/1"),
        (
            "[domains.x.limits]",
            "/definitions/domain/properties/limits",
        ),
        ("[domains.x.stop]", "/definitions/domain/properties/stop"),
        ("[domains.x.stdout]", "/definitions/output/anyOf/1"),
        (
            "[domains.x.syscalls]",
            "/definitions/domain/properties/syscalls/anyOf/1",
        ),
    ];
    for (heading, pointer) in tables {
        let found = diagnostics(&format!("{heading}\nzzzzzzzz = 1"));
        let help = found
            .iter()
            .filter_map(|it| it.help.as_ref())
            .find(|it| it.starts_with("the keys here"))
            .unwrap();
        let mut parsed: Vec<&str> = help.split('`').skip(1).step_by(2).collect();
        parsed.sort_unstable();
        let mut listed = Vec::from_iter(
            schema.pointer(pointer).unwrap()["properties"]
                .as_object()
                .unwrap()
                .keys(),
        );
        listed.sort_unstable();
        assert_eq!(parsed, listed, "{heading}");
    }
}
