//! Ordinary programs. A case is a shell script that confines commands with `$RUN [GRANTS] -- …`,
//! and the output that it must give. Those in `like-direct` must give it without difc as well.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::{Bench, as_each_user, outcome};
use crate::views::{by_mode, in_view};

fn folder(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests")
        .join(name)
}

fn run(bench: &Bench, kind: &str, case: &str, launcher: &str) {
    for entry in fs::read_dir(folder(kind)).unwrap().map(Result::unwrap) {
        bench.file(
            &format!("../cases/{}", entry.file_name().display()),
            fs::read(entry.path()).unwrap(),
        );
    }
    let mut script = bench.script(&format!("sh \"$CASES/{case}.sh\" >../tmp/out 2>../tmp/err"));
    outcome(
        script
            .env("RUN", launcher)
            .env("CASES", bench.path("../cases")),
    );
    // Where a view rightly gives another result, that has a file of its own.
    let own = format!("../cases/{case}.private.out");
    let expected = bench.read(&if in_view() && bench.path(&own).exists() {
        own
    } else {
        format!("../cases/{case}.out")
    });
    assert_eq!(
        bench.read("../tmp/out"),
        expected,
        "with `{launcher}`:\n{}",
        bench.read("../tmp/err")
    );
}

macro_rules! cases {
    ($module:ident, $kind:literal, $control:literal: $($case:ident)*) => {
        mod $module {
            use super::*;

            $(#[test]
            fn $case() {
                let case = stringify!($case).replace('_', "-");
                // Not by the wrapper, whose shell would change the state of signals.
                let launcher = |bench: &Bench| by_mode("difc run --write .".into(), format!("{} run --private --write .", bench.path("../bin/plain/difc").display()));
                as_each_user(|bench| run(bench, $kind, &case, &launcher(bench)));
                if $control && !in_view() {
                    as_each_user(|bench| run(bench, $kind, &case, "env"));
                }
            })*

            #[test]
            fn every_case_is_listed() {
                let names = fs::read_dir(folder($kind)).unwrap().map(|entry| entry.unwrap().file_name());
                let mut found: Vec<String> =
                    names.filter_map(|name| Some(name.to_str()?.strip_suffix(".sh")?.replace('-', "_"))).collect();
                found.sort();
                assert_eq!(found, [$(stringify!($case)),*]);
            }
        }
    };
}

cases! { ordinary, "cases", false:
    descriptors dev_shm devices environment exit_status loader metadata nested orphans path_kinds
    peer_death proc_self restricted_host scratch shebang socketpair symlinks terminal threads
}

cases! { like_direct, "like-direct", true:
    attributes folder_work git job_control library_search names own_libraries own_threads runtimes
    scripts settings signal_state signals streams substitution unpacking
}

/// Apart from the other runtimes, so that it is built once, with the user's own build cache.
#[test]
fn go_programs() {
    let build = Bench::new(None);
    build.file("main.go", include_str!("program.go"));
    let mut go = std::process::Command::new("go");
    outcome(
        go.args(["build", "-o", "main", "main.go"])
            .current_dir(build.path("")),
    )
    .printed("");
    as_each_user(|bench| {
        bench.file("built", fs::read(build.path("main")).unwrap());
        let runs = "./main; difc run -- ./main; difc run --read . -- sh -c './main; true'";
        let out = bench.sh(&format!("install built main; {runs}"));
        out.printed(&"9 <nil> go <nil>\n".repeat(3));
    });
}
