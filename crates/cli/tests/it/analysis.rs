//! The commands that answer questions about a policy without running it.

use serde_json::{Value, json};

use crate::support::{Bench, Outcome};

const REDACT: &str = include_str!("../../../../examples/redact/app.toml");

/// The redaction example as `app.toml`, and as `leaky.toml` with the redactor bypassed.
fn redact() -> Bench {
    let bench = Bench::new(None);
    bench.file("records/patients.csv", "");
    bench.file("app.toml", REDACT);
    let leaky = REDACT.replace("stdout = \"redactor\"", "stdout = \"report\"");
    bench.file("leaky.toml", leaky);
    bench
}

#[track_caller]
fn parsed(out: &Outcome, code: i32) -> Value {
    assert_eq!(out.code, Some(code), "{out:#?}");
    let document: Value = serde_json::from_str(&out.stdout).unwrap();
    assert_eq!(document["version"], 1);
    document
}

#[track_caller]
fn says(out: &Outcome, code: i32, lines: &[&str]) {
    assert_eq!(out.code, Some(code), "{out:#?}");
    for line in lines {
        let mut printed = out.stdout.lines();
        assert!(
            printed.any(|it| it.trim() == *line),
            "no {line:?} in {out:#?}"
        );
    }
}

#[test]
fn check_names_who_is_trusted_and_what_is_discarded() {
    let bench = redact();
    let lines = [
        "app.toml is sound: 3 domains, 1 `never` claim proved.",
        "`redactor` declassifies pii",
        "stderr of `reader`: `reader` may hold data with the secrecy tag `pii`, which the terminal lacks",
    ];
    says(&bench.sh("difc check app.toml"), 0, &lines);
    let document = parsed(&bench.sh("difc check --json app.toml"), 0);
    assert_eq!(document["sound"], true);
    assert_eq!(document["trusted"][0]["declassifies"], json!(["tag:pii"]));
    assert_eq!(document["discarded"][1]["domain"], "redactor");
}

#[test]
fn check_shows_every_error_in_the_source() {
    let bench = redact();
    let out = bench.sh("difc check leaky.toml");
    let words = [
        "error: `reader` may not pipe into `report`",
        "leaky.toml:19:10",
        "error: data can travel from `file:records` to `net`",
        "3. `report` sends to the network",
        "warning: `redactor` has privileges that nothing uses",
    ];
    out.failed(1, &words);
    assert_eq!(out.stdout, "");

    let out = bench.sh("difc check --json leaky.toml");
    let document = parsed(&out, 1);
    let place = &document["diagnostics"][0]["places"][0];
    assert_eq!((&place["line"], &place["column"]), (&json!(19), &json!(10)));
    assert_eq!((&document["sound"], &*out.stderr), (&json!(false), ""));
}

#[test]
fn check_takes_settings_and_tells_bad_usage_from_a_bad_policy() {
    let bench = redact();
    let set = "difc check app.toml --set data=other";
    bench.sh(set).failed(1, &["`other` does not exist"]);
    bench.folder("other");
    assert_eq!(bench.sh(set).code, Some(0));
    bench.sh("difc check").failed(2, &["<POLICY>"]);
    let missing = parsed(&bench.sh("difc check --json none.toml"), 1);
    assert_eq!(missing["sound"], false);
}

#[test]
fn bad_input_gets_a_short_message_that_names_the_cause() {
    let bench = Bench::new(None);
    let run = "[domains.a]\nexec = ['true']\n";
    let cases = [
        ("#".repeat(4 << 20), "limit of 4 MiB"),
        (format!("x = {}", "[".repeat(100_000)), "recurs"),
        (
            format!("levels.above = {{ a = ['b'], b = ['a'] }}\n{run}"),
            "form a cycle",
        ),
        (format!("{run}secrecy = ['x']"), "unknown tag `x`"),
        (
            format!("{run}[regions.r]\nsize = 'big'"),
            "`big` is not a size",
        ),
        (
            format!("{run}entries.e.deadline = 'soon'"),
            "`soon` is not a duration",
        ),
    ];
    for (body, cause) in cases {
        bench.policy(&body);
        for (command, code) in [("check", 1), ("matrix", 2)] {
            let out = bench.sh(&format!("difc {command} app.toml"));
            out.failed(code, &[cause]);
            assert!(out.stderr.len() < 1000, "{}", out.stderr);
        }
    }
}

#[test]
fn matrix_gives_the_rights_in_the_tables_of_the_arbiter_paper() {
    let (bench, folder) = (
        Bench::new(None),
        concat!(env!("CARGO_MANIFEST_DIR"), "/tests/rights"),
    );
    for name in ["calendar", "memcached", "memcached-as-printed"] {
        let expected: Value =
            serde_json::from_str(&bench.read(&format!("{folder}/{name}.json"))).unwrap();
        let out = bench.sh(&format!("difc matrix --json '{folder}/{name}.toml'"));
        assert_eq!(parsed(&out, 0)["regions"], expected["regions"], "{name}");
    }
    let lines = [
        "region          alice  bob   charlie  scheduler",
        "result          r      r     none     rw",
    ];
    says(
        &bench.sh(&format!("difc matrix '{folder}/calendar.toml'")),
        0,
        &lines,
    );
}

#[test]
fn explain_gives_a_verdict_its_reason_and_a_fix() {
    let bench = redact();
    let lines = [
        "allowed: `reader` may read `records/patients.csv`",
        "the `read` of `reader` grants it (line 17)",
    ];
    says(
        &bench.sh("difc explain app.toml reader read file:records/patients.csv"),
        0,
        &lines,
    );

    let lines = [
        "denied: `report` may not read `records`",
        "add \"records\" to domains.report.read",
        "data can travel from `file:records` to `net`",
    ];
    let through_a_link = "ln -s records link; difc explain app.toml report read file:link";
    says(&bench.sh(through_a_link), 1, &lines);

    let document = parsed(
        &bench.sh("difc explain --json app.toml report listen 8080"),
        1,
    );
    let edit = json!({ "verb": "add", "key": "domains.report.listen", "value": "8080" });
    assert_eq!(document["fix"], json!({ "edits": [edit], "breaks": [] }));

    let out = bench.sh("difc explain app.toml reprot read net");
    out.failed(2, &["unknown domain `reprot`", "did you mean `report`?"]);
    let out = bench.sh("difc explain app.toml report read records/x");
    out.failed(2, &["`file:records/x`"]);
}

#[test]
fn flows_lists_paths_step_by_step() {
    let bench = redact();
    let lines = [
        "file:records -> domain:reader -> domain:redactor -> domain:report -> net",
        "2. the stdout of `reader` goes to `redactor` (line 19)",
    ];
    says(&bench.sh("difc flows app.toml file:records net"), 0, &lines);
    let none = "No data can travel from file:records to net.

Claims:
  never from file:records to net, except through domain:redactor
    proved
    trusts `redactor`, which runs `cut -d, -f3` (/usr/bin/cut)
";
    bench
        .sh("difc flows app.toml file:records net --except-through redactor")
        .printed(none);

    let document = parsed(
        &bench.sh("difc flows --json --limit 1 app.toml tag:pii '*'"),
        0,
    );
    assert_eq!(document["complete"], false);
    assert_eq!(document["paths"][0][2]["via"], "connect");

    let out = bench.sh("difc flows leaky.toml file:records net");
    out.failed(0, &["has 2 errors and will not run"]);
    says(
        &out,
        0,
        &["file:records -> domain:reader -> domain:report -> net"],
    );
}

#[test]
fn graph_draws_the_picture_in_the_readme_and_other_formats() {
    let bench = redact();
    // To renew it: difc graph examples/redact/app.toml > docs/img/redact.svg
    let current = include_str!("../../../../docs/img/redact.svg");
    bench.sh("difc graph app.toml").printed(current);
    says(
        &bench.sh("difc graph app.toml --format dot"),
        0,
        &["n1 -> n2 [label=\"stdout\"];"],
    );
    says(
        &bench.sh("difc graph app.toml --format mermaid"),
        0,
        &["n1 -->|\"stdout\"| n2"],
    );
    let document = parsed(&bench.sh("difc graph app.toml --json"), 0);
    assert_eq!(document["nodes"][1]["powers"], json!(["declassifies pii"]));
}

#[test]
fn diff_fails_only_on_a_gain() {
    let bench = redact();
    bench.file("old/offline.toml", REDACT.replace("connect = [443]", ""));
    let lines = ["+ report may connect port 443", "+ file:records -> net"];
    says(&bench.sh("difc diff old/offline.toml app.toml"), 1, &lines);
    let piped = "cat old/offline.toml | difc diff --json /dev/stdin app.toml";
    let document = parsed(&bench.sh(piped), 1);
    assert_eq!(document["gained"]["rights"][0]["action"], "connect");

    let out = bench.sh("cp old/offline.toml . && difc diff app.toml offline.toml");
    says(&out, 0, &["- file:records -> net"]);
    bench
        .sh("difc diff app.toml app.toml")
        .printed("The two policies give the same rights and allow the same flows.\n");
    bench
        .sh("difc diff none.toml app.toml")
        .failed(2, &["none.toml"]);
}

#[test]
fn init_writes_a_policy_that_runs_and_overwrites_nothing() {
    let bench = Bench::new(None);
    bench
        .sh("difc init >/dev/null && difc run app.toml")
        .printed("1\n");
    let out = bench.sh("sed -i 's/# connect/connect/' app.toml; difc check app.toml");
    out.failed(1, &["data can travel"]);
    let edited = bench.read("app.toml");
    bench
        .sh("difc init")
        .failed(1, &["`app.toml` already exists"]);
    assert_eq!(bench.read("app.toml"), edited);
    bench
        .sh("difc init no/app.toml")
        .failed(1, &["cannot write"]);
}

#[test]
fn the_schema_is_json_and_bash_can_complete() {
    let bench = Bench::new(None);
    let schema: Value = serde_json::from_str(&bench.sh("difc schema").stdout).unwrap();
    assert_eq!(schema["properties"]["version"]["const"], 1);
    bench.file(
        "try",
        "eval \"$(difc completions bash)\"; COMP_WORDS=(difc mat); COMP_CWORD=1; _difc difc mat difc; echo $COMPREPLY",
    );
    bench.sh("bash try").printed("matrix\n");
    bench.sh("difc completions cmd").failed(2, &["zsh"]);
}

#[test]
fn output_that_cannot_be_written_is_a_failure() {
    let bench = redact();
    for (command, code) in [("check app.toml", 1), ("matrix app.toml", 2), ("schema", 1)] {
        let out = bench.sh(&format!("difc {command} >/dev/full"));
        assert_eq!(out.code, Some(code), "{out:#?}");
    }
}

/// `monitor/agreement` has every other kind of access, in domains that have no terminal.
#[test]
fn explain_knows_who_may_open_the_terminal() {
    let bench = Bench::new(None);
    let on_a_terminal =
        "import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))";
    for (streams, is_allowed) in [("stdin = 'terminal'", true), ("stdin = 'null'", false)] {
        bench.policy(&format!(
            "[domains.a]\nexec = ['sh', '-c', ': > /dev/tty']\n{streams}"
        ));
        let said = bench.sh("difc explain app.toml a write file:/dev/tty");
        let met = bench.sh(&format!("python3 -c '{on_a_terminal}' difc run app.toml"));
        assert_eq!(
            [said.code == Some(0), met.code == Some(0)],
            [is_allowed; 2],
            "{said:#?} {met:#?}"
        );
    }
}

#[test]
fn check_refuses_what_no_run_would_take() {
    let bench = Bench::new(None);
    bench.file("empty", "");
    for (keys, words) in [
        (
            "domains.b = { exec = ['true'], start = 'on-demand', restart = 'on-failure' }",
            "on an on-demand domain",
        ),
        ("regions.r.file = 'empty'", "it is empty"),
        ("regions.r.size = 9000000000000000000", "address space"),
    ] {
        bench.policy(&format!("domains.a.exec = ['true']\n{keys}"));
        bench.sh("difc run app.toml").failed(125, &[words]);
        let checked = bench.sh("difc check app.toml 2>&1");
        assert!(
            checked.code == Some(1) && checked.stdout.contains(words),
            "{checked:#?}"
        );
    }
}
