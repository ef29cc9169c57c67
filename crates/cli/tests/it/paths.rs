//! The long form of a path, log files and further descriptors.

use crate::support::{Bench, as_each_user, assert_refused};
use crate::views::{by_mode, in_view};

const CONFINED: &str = "difc run app.toml --";

/// A policy whose `main` runs its arguments.
fn granting(bench: &Bench, keys: &str) {
    bench.policy(&format!("main = 'a'\n[domains.a]\nexec = ['env']\n{keys}"));
}

#[track_caller]
fn refused(bench: &Bench, code: &str, errno: &str) {
    assert_refused(&bench.attempt(CONFINED, code), errno, code);
    assert_eq!(bench.attempt("", code), "ok", "control: {code}");
}

#[track_caller]
fn allowed(bench: &Bench, code: &str) {
    assert_eq!(bench.attempt(CONFINED, code), "ok", "{code}");
}

fn project(bench: &Bench) {
    let script = "mkdir -p p/src p/conf/keys; echo | tee p/.env p/a p/src/b p/conf/c p/conf/keys/k
                  ln p/.env p/twin; ln -s .env p/link; ln -s ../../outside p/out";
    bench.sh(script).printed("\n");
}

#[test]
fn what_is_left_out_cannot_be_read_by_any_name() {
    as_each_user(|bench| {
        project(bench);
        granting(
            bench,
            "read = [{ path = 'p', except = ['.env', 'conf/keys'] }]",
        );
        allowed(
            bench,
            "[open('p/' + it) for it in ['a', 'src/b', 'conf/c']]; os.listdir('p/src')",
        );
        for name in [".env", "twin", "link", "conf/keys/k", "out/secret"] {
            refused(bench, &format!("open('p/{name}')"), "EACCES");
        }
        refused(bench, "os.listdir('p/conf/keys')", "EACCES");

        granting(bench, "read = [{ path = 'p', except = ['link'] }]");
        allowed(bench, "assert 'a' in os.listdir('p')");
        refused(bench, "open('p/.env')", "EACCES");
    });
}

#[test]
fn what_is_left_out_cannot_be_changed() {
    as_each_user(|bench| {
        project(bench);
        granting(
            bench,
            "write = [{ path = 'p', except = ['conf/keys', 'later'] }]",
        );
        allowed(
            bench,
            "open('p/a', 'w'); open('p/src/new', 'w'); os.chmod('p/src/new', 0o600)",
        );
        refused(bench, "os.chmod('p/conf/keys/k', 0o600)", "EPERM");

        refused(bench, "open('p/conf/keys/k', 'a')", "EACCES");
        if !in_view() {
            refused(bench, "os.chmod('p/conf', 0o700)", "EPERM");
            refused(bench, "open('p/later', 'w')", "EACCES");
        }
        refused(
            bench,
            "os.rename('p/conf', 'p/src/conf')",
            by_mode("EACCES", "EBUSY"),
        );

        granting(bench, "write = [{ path = 'p', except = ['.env'] }]");
        allowed(bench, "os.chmod('p/a', 0o666)");
        refused(bench, "os.chmod('p/twin', 0o666)", "EPERM");
    });
}

#[test]
fn an_exception_that_misses_is_pointed_out() {
    let bench = Bench::new(None);
    project(&bench);
    granting(&bench, "read = [{ path = 'p', except = ['p/.env'] }]");
    let out = bench.sh("difc run app.toml -- true");
    out.failed(125, &["relative to the grant's `path`"]);
    granting(&bench, "read = [{ path = 'p', except = ['.evn'] }]");
    bench
        .sh("difc check app.toml")
        .failed(0, &["did you mean `.env`?"]);
}

#[test]
fn only_a_run_creates_folders() {
    as_each_user(|bench| {
        let keys = "write = [{ path = 'new/deep', create = true }]
                    read = [{ path = 'absent', optional = true }]
                    cwd = 'new/deep'";
        granting(bench, keys);
        assert_eq!(bench.sh("difc check app.toml").code, Some(0));
        assert!(!bench.path("new").exists());
        bench.sh("difc run app.toml -- touch made").printed("");
        assert!(bench.path("new/deep/made").exists() && !bench.path("absent").exists());
        bench.file("absent", "here\n");
        bench
            .sh("difc run app.toml -- cat ../../absent")
            .printed("here\n");

        granting(
            bench,
            "write = [{ path = 'other', create = true }]\nread = ['missing']",
        );
        bench
            .sh("difc run app.toml")
            .failed(125, &["`missing` does not exist"]);
        assert!(!bench.path("other").exists());
    });
}

#[test]
fn nothing_is_created_through_a_link_that_a_domain_could_plant() {
    let bench = Bench::new(None);
    granting(
        &bench,
        "write = ['p', { path = 'p/out/new', create = true }]",
    );
    project(&bench);
    bench.sh("difc run app.toml").failed(125, &["can re-point"]);
    assert!(!bench.path("../outside/new").exists());
}

#[test]
fn a_log_can_only_grow() {
    const VANDAL: &str = r#"
import fcntl, os
for act in [
    lambda: os.ftruncate(3, 0),
    lambda: (fcntl.fcntl(3, fcntl.F_SETFL, 0), os.pwrite(3, b"X", 0)),
    lambda: open("/dev/fd/3", "w"),
    lambda: open("log", "w"),
]:
    try: act()
    except OSError: pass
os.write(3, b"new\n")
"#;
    as_each_user(|bench| {
        bench.file("vandal.py", VANDAL);
        bench.file("log", "old\n");
        granting(
            bench,
            "read = ['vandal.py']\nfds.3 = { file = 'log', append = true }",
        );
        bench
            .sh("difc run app.toml -- python3 vandal.py; cat log")
            .printed("old\nnew\n");
        bench
            .sh("python3 vandal.py 3>>log; grep -c old log; true")
            .printed("0\n");
    });
}

#[test]
fn further_descriptors_lead_to_a_domain_or_come_from_the_launcher() {
    as_each_user(|bench| {
        bench.policy(
            r#"
            main = "a"
            [domains.a]
            exec = ["sh", "-c", "cat <&7 >&4; echo gone >&5"]
            fds = { 7 = "inherit", 4 = { to = "b" }, 5 = "null" }
            [domains.b]
            exec = ["sh", "-c", "tr a-z A-Z; test -e /dev/fd/7 || echo alone"]
            "#,
        );
        bench
            .sh("difc run app.toml 7<../outside/secret")
            .printed("SECRET\nalone\n");
        bench
            .sh("difc run app.toml")
            .failed(125, &["did not inherit descriptor 7"]);
    });
}
