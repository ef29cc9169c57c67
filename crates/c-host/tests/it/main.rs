//! The installed library, used from a real C host.

#![expect(clippy::unwrap_used, reason = "the helpers of tests fail as tests do")]

use std::collections::BTreeSet;
use std::process::Command;

const BUILD: &str = r#""$SOURCE/../c/install" --host prefix "$BUILT"
    cp "$SOURCE/tests/it/app.toml" .
    build() {
        cc -Wall -Wextra -Werror -pthread -o "$1" "$SOURCE/tests/it/$1.c" -Wl,-rpath,"$PWD/prefix/lib" \
            $(pkg-config --cflags --libs $2)
    }
    build worker difc
    build host difc-host"#;

/// Builds the host and its domains in a new folder, and runs a script there.
fn built(script: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    let output = Command::new("timeout")
        .args([
            "-s",
            "KILL",
            "200",
            "sh",
            "-ec",
            &format!("{BUILD}\n{script}"),
        ])
        .current_dir(&folder)
        .env("SOURCE", env!("CARGO_MANIFEST_DIR"))
        .env("BUILT", std::env::current_exe().unwrap().parent().unwrap())
        .env(
            "PKG_CONFIG_PATH",
            folder.path().join("prefix/lib/pkgconfig"),
        )
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn a_c_host_has_calls_regions_events_and_errors() {
    let scenes = "for scene in calls regions events mistakes; do ./host $scene; done";
    assert_eq!(built(scenes), "done\n".repeat(4));
}

#[test]
fn the_hosts_signals_children_and_forks_stay_its_own() {
    assert_eq!(
        built("./host process; ./host forks; ./host leaving"),
        "done\n".repeat(4)
    );
}

#[test]
fn it_exports_the_whole_header_and_is_not_mixed_with_libdifc() {
    let printed = built(
        r#"build host "difc difc-host"
        ./host calls 2>&1 | grep -q 'link only the second'
        nm -D --defined-only --format=just-symbols prefix/lib/libdifc-host.so"#,
    );
    let before_brackets = include_str!("../../../c/include/difc.h").split('(');
    let names = before_brackets.filter_map(|text| text.rsplit([' ', '*']).next());
    let declared = BTreeSet::from_iter(names.filter(|name| name.starts_with("difc_")));
    assert_eq!(declared, printed.lines().collect());
}
