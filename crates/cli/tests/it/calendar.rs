//! The calendar example, built against the installed C library.

use std::process::Command;

use crate::support::{Bench, as_each_user, outcome};

const README: &str = include_str!("../../../../examples/calendar/README.md");

/// Builds `source` as `calendar` with libdifc, and as `unconfined` on POSIX threads.
fn build(bench: &Bench, source: &str, flags: &str) {
    let script = format!(
        r#""$0/crates/c/install" "$PWD" "$1"; cp "$0/examples/calendar/app.toml" .
        compile() {{ cc {flags} -Wall -Wextra -Werror -I"$0/examples/calendar" "$0/{source}" "$@"; }}
        compile -o calendar -Iinclude -Llib -ldifc -Wl,-rpath,'$ORIGIN/lib'
        compile -o unconfined -I"$0/crates/cli/tests/it/calendar/pthreads" -pthread"#
    );
    let mut shell = Command::new("sh");
    shell.args([
        "-ec",
        &script,
        concat!(env!("CARGO_MANIFEST_DIR"), "/../.."),
    ]);
    shell.arg(std::env::current_exe().unwrap().parent().unwrap());
    outcome(shell.current_dir(bench.path(""))).failed(0, &[]);
}

#[test]
fn real_loads_and_stores_give_the_table_in_its_readme() {
    let expected = README
        .split("```text\n")
        .nth(1)
        .unwrap()
        .split("```")
        .next()
        .unwrap();
    as_each_user(|bench| {
        build(bench, "examples/calendar/calendar.c", "-O2");
        let out = bench.sh("difc run app.toml --set program=./calendar --deny-warnings");
        out.failed(
            0,
            &[
                "domain `thread` tried to read region",
                "domain `thread` tried to write region",
            ],
        );
        assert_eq!(out.stdout, expected);
        assert_eq!(bench.sh("./unconfined").stdout.matches("rw").count(), 12);
    });
}

#[test]
fn memory_bugs_in_a_worker_give_away_another_calendar_only_without_difc() {
    let bench = Bench::new(None);
    build(
        &bench,
        "crates/cli/tests/it/calendar/bugs.c",
        "-O0 -no-pie -U_FORTIFY_SOURCE",
    );
    let lost = bench.sh("./unconfined");
    lost.failed(0, &["the intruder runs"]);
    assert_eq!(
        lost.stdout,
        "export: kept\nover-read: lost\nretitle: kept\noverflow: lost\n"
    );

    let kept = bench.sh("difc run app.toml --set program=./calendar");
    // The overflow's read is at Bob's slot, so the intruder ran there too.
    kept.failed(0, &["domain `thread` tried to read region"]);
    let ended = "`thread` ended during the call: it was killed by SIGSEGV";
    assert_eq!(
        kept.stdout,
        format!("export: kept\nover-read: {ended}\nretitle: kept\noverflow: {ended}\n")
    );
}
