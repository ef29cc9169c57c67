//! `--trace`, `learn` and `init` lead users to a view, and help them in one.

use crate::support::{Bench, as_each_user};

/// Each needs one thing of its own.
const NEEDS: [&str; 5] = [
    "name = f'/var/tmp/difc-test-{os.urandom(8).hex()}'; open(name, 'x').close(); os.remove(name)",
    "import multiprocessing; multiprocessing.Lock()",
    "os.openpty()",
    "s = socket.create_server(('127.0.0.1', 0)); socket.create_connection(s.getsockname())",
    "s = socket.socket(type=socket.SOCK_DGRAM); s.bind(('127.0.0.1', 0)); s.sendto(b'x', ('127.0.0.1', s.getsockname()[1]))",
];

#[test]
fn a_trace_suggests_a_view_where_one_would_help() {
    let bench = Bench::new(None);
    let trace = |flags: &str, code: &str| {
        bench.file("job.py", format!("import os, socket\n{code}"));
        bench.sh(&format!(
            "difc run --trace --read job.py {flags} -- python3 job.py"
        ))
    };
    for code in NEEDS {
        trace("", code).failed(1, &["`--private`"]);
        let cured = trace("--private", code);
        assert!(
            cured.code == Some(0) && !cured.stderr.contains("--private"),
            "{cured:#?}"
        );
    }
    assert!(
        !trace("", "open('../outside/secret')")
            .stderr
            .contains("in a private view")
    );
}

#[test]
fn a_trace_tells_what_was_not_granted_from_what_does_not_exist() {
    as_each_user(|bench| {
        let traced =
            bench.sh("difc run --private --trace -- cat ../outside/secret ../outside/absent");
        traced.failed(1, &["may not read", "outside/secret\"]"]);
        assert_eq!(
            traced.stderr.matches("may not read").count(),
            1,
            "{}",
            traced.stderr
        );
    });
}

#[test]
fn what_is_learned_runs() {
    as_each_user(|bench| {
        for code in NEEDS {
            bench.file(
                "job.py",
                format!("import os, socket\n{code}\nprint('done')"),
            );
            bench
                .sh("difc learn --force -- python3 job.py")
                .failed(0, &["unconfined"]);
            let policy = bench.read("app.toml");
            assert!(
                policy.contains("private = true") && !policy.contains("write"),
                "{code}: {policy}"
            );
            bench.sh("difc run app.toml").printed("done\n");
        }
    });
}

#[test]
fn what_is_learned_runs_with_a_clean_home_folder() {
    as_each_user(|bench| {
        bench.file("../tmp/.toolrc", "settings\n");
        bench.folder("../tmp/.cache");
        bench.folder("../tmp/.cache/tool");
        let tool = "sh -c 'cat ~/.toolrc >/dev/null 2>&1; mkdir -p ~/.cache/tool && echo done | tee ~/.cache/tool/last'";
        bench
            .sh(&format!("difc learn -- {tool}"))
            .failed(0, &["unconfined"]);
        bench
            .sh("rm -r ~/.toolrc ~/.cache; difc run app.toml")
            .printed("done\n");
    });
}

#[test]
fn init_uses_a_view() {
    let bench = Bench::new(None);
    bench.sh("difc init").failed(0, &[]);
    assert!(
        bench
            .read("app.toml")
            .contains("\nprivate = \"if-available\"")
    );
}
