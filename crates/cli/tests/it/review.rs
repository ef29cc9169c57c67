//! What `check` writes for reviewers: the hash, the page and SARIF.

use std::process::Command;

use serde_json::Value;

use crate::support::{Bench, outcome};

const REDACT: &str = include_str!("../../../../examples/redact/app.toml");

/// Runs tests that need packages from npm, which `scripts/test` installs.
fn node_test(file: &str) {
    let out = outcome(
        Command::new("node")
            .args(["--test", file])
            .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/review"))
            .env("DIFC", env!("CARGO_BIN_EXE_difc")),
    );
    assert_eq!(out.code, Some(0), "{}{}", out.stdout, out.stderr);
}

#[test]
fn the_page_works_in_a_browser() {
    node_test("page.test.js");
}

#[test]
fn sarif_is_valid_and_has_the_path_of_a_leak() {
    node_test("sarif.test.js");
}

fn hash(bench: &Bench, policy: &str, flags: &str) -> String {
    bench.file("app.toml", policy);
    let out = bench.sh(&format!("difc check --json app.toml {flags}"));
    let document: Value = serde_json::from_str(&out.stdout).unwrap();
    document["spec_hash"].as_str().expect(&out.stdout).into()
}

#[test]
fn the_audit_log_has_the_hash_that_was_checked() {
    let bench = Bench::new(None);
    let checked = hash(&bench, "version = 1\ndomains.a.exec = ['true']", "");
    bench.sh("difc run --audit log app.toml").printed("");
    assert!(bench.read("log").contains(&checked));
}

#[test]
fn the_hash_changes_with_the_spec_and_with_nothing_else() {
    let bench = Bench::new(None);
    bench.file("records/patients.csv", "");
    bench.file("other/patients.csv", "");
    let original = hash(&bench, REDACT, "");
    let digits = original.strip_prefix("sha256:").unwrap();
    assert!(digits.len() == 64 && digits.bytes().all(|it| it.is_ascii_hexdigit()));

    let with = |keys: &str| REDACT.replace("connect = [443]", &format!("connect = [443]\n{keys}"));
    let rewritten = format!("# A comment.\n\n{}", REDACT.replace("\"net\"", "'net'"));
    assert_eq!(hash(&bench, &rewritten, ""), original);
    assert_eq!(
        hash(&bench, &with("env.TOKEN = 'one'"), ""),
        hash(&bench, &with("env.TOKEN = 'two'"), "")
    );

    let changed = [
        REDACT.replace("[443]", "[444]"),
        REDACT.replace("-f3", "-f1"),
        REDACT.replace("\"net\"", "\"*\""),
        REDACT.replace(", \"pii-\"", ""),
        with("read = ['other']"),
        with("write = ['other']"),
        with("read = [{ path = 'other', except = ['*.pem'] }]"),
        with("secrecy = ['pii']"),
        with("env.TOKEN = ''"),
        with("pass_env = ['TOKEN']"),
        with("syscalls.deny = ['fork']"),
        with("private = true"),
        with("controls = ['reader']"),
        with("entries.e = {}"),
        with("entries.e.callers = ['reader']"),
        with("[regions.r]\nsize = 1"),
        with("[regions.r]\nsize = 1\ndomains = ['report']"),
    ];
    let mut seen = vec![original, hash(&bench, REDACT, "--set data=other")];
    assert_ne!(seen[0], seen[1]);
    for policy in changed {
        let new = hash(&bench, &policy, "");
        assert!(!seen.contains(&new), "{policy}");
        seen.push(new);
    }
}

#[test]
fn every_format_has_the_same_hash_and_the_same_status() {
    let bench = Bench::new(None);
    // Its tables of tenants' folders and of names have no fixed order in memory.
    bench.file(
        "app.toml",
        include_str!("../../../../policies/tenants.toml"),
    );
    bench.folder("tenants");
    let expected = hash(&bench, &bench.read("app.toml"), "");
    bench.file(
        "doubtful.toml",
        "version = 1\ndomains.a.exec = ['true']\nnever = [{ from = 'file:no', to = 'net' }]",
    );
    for format in ["json", "html", "sarif"] {
        let check = |args: &str| bench.sh(&format!("difc check --format {format} {args}"));
        let out = check("app.toml");
        assert!(
            out.code == Some(0) && out.stdout.contains(&expected),
            "{out:#?}"
        );
        for (args, code) in [
            ("doubtful.toml", 0),
            ("doubtful.toml --deny-warnings", 1),
            ("missing.toml", 1),
            ("app.toml >/dev/full", 1),
            ("app.toml --json", 2),
        ] {
            assert_eq!(check(args).code, Some(code), "{format} {args}");
        }
    }
}

#[test]
fn the_manuals_gate_stops_a_leak_a_warning_and_a_wider_policy() {
    let manual = include_str!("../../../../docs/review.md");
    let gate = manual
        .split("```sh\n")
        .find(|block| block.starts_with("set -e"));
    let gate = gate.unwrap().split_once("```").unwrap().0;
    let bench = Bench::new(None);
    bench.file("records/patients.csv", "");
    bench.file("app.toml", REDACT);
    let commit = "git init -q 2>/dev/null; git add app.toml; git -c user.name=a -c user.email=a@example.org commit -qm a";
    bench
        .sh(&format!(
            "{commit}; git update-ref refs/remotes/origin/main HEAD"
        ))
        .printed("");
    for (old, new, code) in [
        ("[443]", "[443] # HTTPS", 0),
        ("connect = [443]", "", 0),
        ("[443]", "[443, 80]", 1),
        ("stdout = \"redactor\"", "stdout = \"report\"", 1),
        (
            "[[never]]",
            "[[never]]\nfrom = 'file:no'\nto = 'net'\n[[never]]",
            1,
        ),
    ] {
        bench.file("app.toml", REDACT.replace(old, new));
        let out = bench.sh(&format!("rm -f difc.*\n{gate}"));
        assert_eq!(out.code, Some(code), "{new}: {out:#?}");
        assert!(
            bench.read("difc.sarif").contains("2.1.0")
                && bench.read("difc.html").ends_with("</html>\n")
        );
    }
}
