//! The installed library, used from a real C program in real domains.

#![expect(clippy::unwrap_used, reason = "the helpers of tests fail as tests do")]

mod compartment;
mod forks;
mod run_time;
mod serving;
mod threads;

use std::collections::BTreeSet;
use std::process::Command;

use difc_guest::Client;
use difc_monitor::{EventKind, Monitor};
use tempfile::TempDir;

/// Installs the library in a new folder, and runs a script there.
fn installed(script: &str) -> (TempDir, String) {
    let folder = tempfile::tempdir().unwrap();
    let output = Command::new("sh")
        .arg("-ec")
        .arg(format!(r#""$SOURCE/install" prefix "$BUILT"; {script}"#))
        .current_dir(&folder)
        .env("SOURCE", env!("CARGO_MANIFEST_DIR"))
        .env("BUILT", std::env::current_exe().unwrap().parent().unwrap())
        .env(
            "PKG_CONFIG_PATH",
            folder.path().join("prefix/lib/pkgconfig"),
        )
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    (folder, String::from_utf8(output.stdout).unwrap())
}

fn play_every_role(libraries: &str) {
    let (folder, outside) = installed(&format!(
        r#"cp "$SOURCE/tests/it/app.toml" .
        cc -std=c99 -Wall -Wextra -pedantic -Werror -pthread -o guest "$SOURCE/tests/it/guest.c" \
            $(pkg-config --cflags difc) {libraries}
        ./guest outside"#
    ));
    assert_eq!(outside, "done\n");

    let monitor = Monitor::launch(folder.path().join("app.toml")).unwrap();
    let server: Client = monitor.client("server").unwrap();
    assert_eq!(server.call_bytes("greet", []).unwrap(), b"hello the host");
    for role in ["heap", "locks", "violations", "calls"] {
        let output = monitor.command("client").arg(role).output().unwrap();
        assert_eq!(output.stdout, b"done\n", "{role}: {output:?}");
    }
    let events = monitor.events();
    monitor.shutdown().unwrap();
    let violations = events.filter_map(|event| match event.kind {
        EventKind::Violation(violation) => Some(violation.to_string()),
        _ => None,
    });
    assert_eq!(
        Vec::from_iter(violations),
        [
            "tried to write region `notes` at offset 3",
            "tried to read region `secret` at offset 0"
        ]
    );
}

#[test]
fn a_program_works_with_the_shared_library() {
    play_every_role("$(pkg-config --libs difc) -Wl,-rpath,$(pkg-config --variable=libdir difc)");
}

#[test]
fn a_program_works_with_the_static_library() {
    play_every_role("$(rm prefix/lib/libdifc.so*; pkg-config --static --libs difc)");
}

#[test]
fn the_header_is_valid_cpp_and_declares_exactly_what_is_exported() {
    let (_folder, symbols) = installed(
        "c++ -fsyntax-only -Wall -Werror -x c++ prefix/include/difc.h
        nm -D --defined-only --format=just-symbols prefix/lib/libdifc.so",
    );
    let for_guests = include_str!("../../include/difc.h")
        .split("---- Hosting")
        .next();
    let before_brackets = for_guests.unwrap().split('(');
    let names = before_brackets.filter_map(|text| text.rsplit([' ', '*']).next());
    let declared = BTreeSet::from_iter(names.filter(|name| name.starts_with("difc_")));
    assert_eq!(declared, symbols.lines().collect());
}
