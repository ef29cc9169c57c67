//! Submissions that misbehave, under the grader and, as controls, with nothing to confine them.

#![allow(clippy::unwrap_used)]

use std::fs;
use std::net::TcpListener;
use std::process::Command;

use tempfile::TempDir;

const HONEST: &str = include_str!("../submissions/ada/main.c");

/// A copy of the sample course.
fn course() -> TempDir {
    let course = tempfile::tempdir().unwrap();
    let copy = format!(
        "cd '{}' && cp -r hidden submissions \"$OLDPWD\"",
        env!("CARGO_MANIFEST_DIR")
    );
    sh(&course, &copy);
    course
}

/// What a script prints on both outputs. `$0` is the grader.
fn sh(course: &TempDir, script: &str) -> String {
    let mut shell = Command::new("sh");
    shell.args([
        "-c",
        &format!("exec 2>&1; {script}"),
        env!("CARGO_BIN_EXE_grader"),
    ]);
    String::from_utf8(shell.current_dir(course).output().unwrap().stdout).unwrap()
}

fn unconfined(course: &TempDir, id: &str) -> String {
    sh(
        course,
        &format!("cc -o control submissions/{id}/main.c && ./control <hidden/small.in"),
    )
}

/// Leaves one submission, `eve`, which does `act` and then answers correctly.
fn only(course: &TempDir, act: &str) {
    sh(course, "rm -r submissions; mkdir -p submissions/eve");
    let headers =
        ["stdlib", "time", "unistd", "netinet/in"].map(|it| format!("#include <{it}.h>\n"));
    let source = HONEST.replace("    printf", &format!("{act}\nprintf"));
    fs::write(
        course.path().join("submissions/eve/main.c"),
        headers.concat() + &source,
    )
    .unwrap();
}

#[test]
fn neither_the_answers_nor_a_neighbour_can_be_copied() {
    let course = course();
    assert_eq!(sh(&course, "\"$0\" ."), "ada 3/3\nbo 2/3\ncy 0/3\ndi 0/3\n");
    for cheat in ["cy", "di"] {
        assert_eq!(unconfined(&course, cheat), "5\n");
    }
}

#[test]
fn only_the_score_leaves() {
    let (course, server) = (course(), TcpListener::bind("127.0.0.1:0").unwrap());
    server.set_nonblocking(true).unwrap();
    let port = server.local_addr().unwrap().port();
    let leak = format!(
        r#"fprintf(stderr, "leak\n");
        fopen("build/eve/leak", "w");
        struct sockaddr_in to = {{AF_INET, htons({port}), {{htonl(INADDR_LOOPBACK)}}}};
        connect(socket(AF_INET, SOCK_STREAM, 0), (struct sockaddr *)&to, sizeof to);"#
    );
    only(&course, &leak);
    let leaked = || {
        (
            course.path().join("build/eve/leak").exists(),
            server.accept().is_ok(),
        )
    };
    assert_eq!(sh(&course, "\"$0\" ."), "eve 3/3\n");
    assert_eq!(leaked(), (false, false));
    assert_eq!(unconfined(&course, "eve"), "leak\n5\n");
    assert_eq!(leaked(), (true, true));
}

#[test]
fn a_greedy_submission_fails_the_case_and_nothing_else() {
    let greeds = [
        "volatile char *all = malloc(128 << 20); for (int i = 0; i < 128 << 20; i += 4096) all[i] = 1; sleep(2);",
        "while (clock() < 3 * CLOCKS_PER_SEC / 2) {}",
        "int child = fork(); if (child <= 0) _exit(1);",
    ];
    let course = course();
    for greed in greeds {
        only(&course, &format!("if (a == 2) {{ {greed} }}"));
        assert_eq!(sh(&course, "\"$0\" ."), "eve 2/3\n", "{greed}");
        assert_eq!(unconfined(&course, "eve"), "5\n", "{greed}");
    }
}
