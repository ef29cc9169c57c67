//! What `difc run` refuses, before it starts anything, and how it says so.

use crate::pipelines::{EXAMPLE, example};
use crate::support::Bench;

/// A domain that leaves a trace if anything is started.
const CANARY: &str = "\n[domains.canary]\nexec = ['touch', 'trace/started']\nwrite = ['trace']\n";

#[track_caller]
fn refused(bench: &Bench, policy: &str, words: &[&str]) {
    bench.folder("trace");
    example(bench, &format!("{policy}{CANARY}"));
    let out = bench.sh("difc run app.toml");
    out.failed(125, words);
    assert_eq!(out.stdout, "");
    assert!(!bench.path("trace/started").exists());
}

#[test]
fn the_example_without_its_declassifier() {
    let bench = Bench::new(None);
    refused(
        &bench,
        &EXAMPLE.replace("caps = ", "# caps = "),
        &["`reader`", "`redactor`", "pii", "^^^"],
    );
    refused(
        &bench,
        &EXAMPLE.replace("stdout = \"redactor\"", "stdout = \"report\""),
        &["`reader`", "`report`", "pii"],
    );
    // Its labels allow this, and its `never` does not.
    let trusted_report = EXAMPLE.replace(
        "connect = [443]",
        "connect = [443]\nread = ['records']\ncaps = ['pii+', 'pii-']",
    );
    refused(&bench, &trusted_report, &["never", "report"]);
}

#[test]
fn a_grant_that_reaches_a_labelled_path_indirectly() {
    let bench = Bench::new(None);
    example(&bench, EXAMPLE);
    bench
        .sh("ln -s records link; ln -s link/patients.csv chain; ln -s .. trace-up")
        .printed("");
    for grant in [
        ".",
        "link",
        "chain",
        "records/patients.csv",
        "trace-up",
        "records/../records",
    ] {
        let policy = EXAMPLE.replace("connect = [443]", &format!("read = ['{grant}']"));
        refused(&bench, &policy, &["`report`", "pii"]);
    }
    // The label itself is behind a symlink, or on another name of the same file.
    bench.sh("ln records/patients.csv hard").printed("");
    for (label, grant, word) in [
        ("link", "records", "`t`"),
        ("records/patients.csv", "hard", "the same file"),
    ] {
        let policy = format!(
            "version = 1\ntags.names = ['t']\nfiles.'{label}'.secrecy = ['t']\n[domains.a]\nexec = ['true']\nread = ['{grant}']"
        );
        refused(&bench, &policy, &[word]);
    }
}

#[test]
fn every_missing_thing_is_named_at_once() {
    let bench = Bench::new(None);
    let policy = "version = 1
        files.recrods = {}
        [domains.a]
        exec = ['no-such-program']
        read = ['record']
        cwd = 'app.toml'
        stdout = { file = 'nowhere/out' }
        syscalls = { allow = ['io_uring_setup'], deny = ['sokcet'] }";
    let words = [
        "`recrods` does not exist",
        "cannot find the program `no-such-program`",
        "did you mean `records`?",
        "`app.toml` is not a folder",
        "the folder of `nowhere/out`",
        "`io_uring_setup` cannot be allowed",
        "did you mean `socket`?",
    ];
    refused(&bench, policy, &words);
}

#[test]
fn keys_that_are_not_enforced() {
    let bench = Bench::new(None);
    let issuer =
        "version = 1\nissuers.x = 'ed25519:0'\ndomains.a = { exec = ['true'], issuer = 'x' }";
    refused(&bench, issuer, &["an `issuer` that no `report` proves"]);
}

#[test]
fn a_refused_policy_costs_no_output_file_its_content() {
    let bench = Bench::new(None);
    bench.file("out", "precious");
    refused(
        &bench,
        "version = 1\n[domains.a]\nexec = ['true']\nstdout = { file = 'out' }\nread = ['missing']",
        &["missing"],
    );
    assert_eq!(bench.read("out"), "precious");
}

#[test]
fn neither_does_a_failed_launch() {
    let bench = Bench::new(None);
    bench.policy("[domains.a]\nexec = ['./broken']\nstdout = { file = 'out' }");
    bench
        .sh("echo precious | tee out >broken; chmod +x broken; difc run app.toml")
        .failed(126, &["broken"]);
    assert_eq!(bench.read("out"), "precious\n");
}

#[test]
fn a_run_warns_of_a_grant_that_may_not_be_what_it_seems() {
    let bench = Bench::new(None);
    let planted = "ln -s ../outside cache; difc run --write . --write cache -- true";
    bench
        .sh(planted)
        .failed(0, &["can re-point the symbolic link `cache`", "outside"]);
    if bench.is_root() {
        let foreign = "chown 1234 ../outside; difc run --write ../outside -- true";
        bench.sh(foreign).failed(0, &["belongs to another user"]);
    }
}

#[test]
fn bad_command_lines() {
    let bench = Bench::new(None);
    bench.sh("difc run").failed(125, &["POLICY"]);
    bench
        .sh("difc run missing.toml")
        .failed(125, &["missing.toml", "no such file"]);
    bench.sh("difc run ls").failed(125, &["difc run -- ls"]);
    bench
        .sh("difc run --write . ls")
        .failed(125, &["put `--` before it"]);
    bench.sh("difc run .").failed(125, &["directory"]);
    bench.sh("difc run /dev/zero").failed(125, &["4 MiB"]);
    bench
        .sh("printf 'version = 1 # \\351' >latin; difc run latin")
        .failed(125, &["UTF-8"]);
    bench
        .sh("difc run app.toml --read .")
        .failed(125, &["--read"]);
    bench
        .sh("difc run --set a=b -- true")
        .failed(125, &["POLICY"]);
    bench
        .sh("difc run --connect 70000 -- true")
        .failed(125, &["70000"]);
    bench
        .sh("difc run --read missing -- true")
        .failed(125, &["`missing` does not exist"]);
    bench
        .sh("difc run --keep-fd 4 -- true")
        .failed(125, &["descriptor 4"]);
    bench
        .sh("printf '#!/bin/sh\\r\\n' >dos; chmod +x dos; difc run -- ./dos")
        .failed(127, &["Windows line endings"]);
    bench
        .sh("difc run -- dos")
        .failed(127, &["did you mean `./dos`?"]);
    let escape = bench.sh("difc run --read \"$(printf '\\033[2J')\" -- true");
    assert!(escape.code == Some(125) && !escape.stderr.contains('\x1b'));
}

#[test]
fn a_kernel_that_lacks_something() {
    let bench = Bench::new(None);
    bench.file("restrict.py", include_str!("../cases/restrict.py"));
    for (call, feature) in [
        (libc::SYS_landlock_create_ruleset, "Landlock"),
        (libc::SYS_landlock_restrict_self, "Landlock"),
        (libc::SYS_seccomp, "seccomp"),
    ] {
        let out = bench.sh(&format!(
            "python3 restrict.py 38 {call} difc run -- echo ran"
        ));
        out.failed(125, &[feature]);
        assert_eq!(out.stdout, "");
        assert!(bench.scratch().is_empty());
    }
    let doctor = bench.sh("python3 restrict.py 38 444 difc doctor");
    assert_eq!(doctor.code, Some(1));
    assert!(
        doctor.stdout.contains("MISSING  Landlock"),
        "{}",
        doctor.stdout
    );
    let healthy: serde_json::Value =
        serde_json::from_str(&bench.sh("difc doctor --json").stdout).unwrap();
    assert_eq!(healthy["usable"], true);
}
