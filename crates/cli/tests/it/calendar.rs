//! The calendar example, built against the installed C library.

use std::process::Command;

use crate::support::{as_each_user, outcome};

const README: &str = include_str!("../../../../examples/calendar/README.md");

#[test]
fn real_loads_and_stores_give_the_table_in_its_readme() {
    let build = r#""$0/crates/c/install" "$PWD" "$1"; cp "$0/examples/calendar/app.toml" .
        cc -O2 -Wall -Wextra -Werror "$0/examples/calendar/calendar.c" -o calendar \
            -Iinclude -Llib -ldifc -Wl,-rpath,'$ORIGIN/lib'"#;
    let expected = README
        .split("```text\n")
        .nth(1)
        .unwrap()
        .split("```")
        .next()
        .unwrap();
    as_each_user(|bench| {
        let mut shell = Command::new("sh");
        shell.args(["-ec", build, concat!(env!("CARGO_MANIFEST_DIR"), "/../..")]);
        shell.arg(std::env::current_exe().unwrap().parent().unwrap());
        outcome(shell.current_dir(bench.path(""))).failed(0, &[]);
        let out = bench.sh("difc run app.toml --set program=./calendar");
        out.failed(0, &["domain `bob` tried to read region `alice_calendar`"]);
        assert_eq!(out.stdout, expected);
    });
}
