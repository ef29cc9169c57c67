//! Named runs, and the keys that say when a run goes on and when it ends.

use std::os::unix::net::UnixDatagram;
use std::process::Stdio;

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::servers::Running;
use crate::support::{Bench, as_each_user, eventually, is_root};

/// Starts app.toml under a name that no other test has, with its output in `out`.
pub fn start(bench: &Bench) -> (Running, String) {
    let name = format!(
        "t{}",
        bench
            .path("../outside")
            .parent()
            .unwrap()
            .file_name()
            .unwrap()
            .display()
    );
    let mut command = bench.command("sh");
    let run = Running(
        command
            .args([
                "-c",
                &format!("exec difc run --name {name} app.toml >out 2>err"),
            ])
            .spawn()
            .unwrap(),
    );
    eventually("it answers", || {
        bench.sh(&format!("difc ps {name}")).code == Some(0)
    });
    (run, name)
}

fn rows(bench: &Bench, name: &str, key: &str) -> Vec<Value> {
    let all: Value =
        serde_json::from_str(&bench.sh(&format!("difc ps {name} --json")).stdout).unwrap();
    all["runs"][0]["instances"]
        .as_array()
        .unwrap()
        .iter()
        .map(|row| row[key].clone())
        .collect()
}

#[test]
fn a_run_is_listed_restarted_signalled_and_stopped() {
    as_each_user(|bench| {
        bench.policy(
            r#"[domains.web]
               exec = ["sh", "-c", "trap 'echo hup' HUP; trap 'echo down; exit' TERM; sleep 0.1; echo up; systemd-notify --ready; while :; do sleep 0.02; done"]
               instances = 2
               ready = "notify"
               [domains.once]
               exec = ["true"]
               after = ["web"]"#,
        );
        let (mut run, name) = start(bench);
        eventually("it is ready", || {
            rows(bench, &name, "state") == ["running", "running", "ended"]
        });
        assert!(bench.sh("difc ps").stdout.contains("exited with status 0"));
        assert!(rows(bench, &name, "memory_bytes")[0].as_u64().unwrap() > 0);
        let before = rows(bench, &name, "pid");

        bench.sh(&format!("difc restart {name} web")).printed("");
        assert_eq!(rows(bench, &name, "restarts"), [2, 2, 0]);
        assert!(
            rows(bench, &name, "pid")[..2]
                .iter()
                .all(|pid| !before.contains(pid))
        );
        bench.sh(&format!("difc signal {name} web HUP")).printed("");
        eventually("both have it", || {
            bench.read("out") == "up\nup\ndown\nup\ndown\nup\nhup\nhup\n"
        });

        bench
            .sh(&format!("difc restart {name} once"))
            .failed(1, &["is not running"]);
        bench
            .sh(&format!("difc signal {name} wbe HUP"))
            .failed(1, &["has no domain `wbe`"]);
        bench
            .sh(&format!("difc run --name {name} -- echo ran"))
            .failed(125, &["another run has that name"]);
        bench
            .sh(&format!("difc stop {name}; tail -n 2 out"))
            .printed("down\ndown\n");
        assert_eq!(run.status(), Some(0));
        bench
            .sh(&format!("difc stop {name}"))
            .failed(1, &["no run of yours"]);
    });
}

#[test]
fn no_domain_and_no_other_user_operates_it_and_a_kill_frees_its_name() {
    let bench = Bench::new(None);
    bench.policy("domains.a.exec = ['sleep', '600']");
    let (mut run, name) = start(&bench);
    let ask = format!(
        "import socket; s = socket.socket(socket.AF_UNIX); s.connect('\\0difc/{}/{name}'); s.send(b'\"list\"\\n'); assert s.recv(9)",
        nix::unistd::geteuid()
    );
    assert_eq!(bench.attempt("", &ask), "ok");
    for grants in [
        "",
        "--read / --connect unix:/run/x --connect 1",
        "--private --connect 1",
    ] {
        assert_ne!(
            bench.attempt(&format!("difc run {grants} --"), &ask),
            "ok",
            "{grants}"
        );
    }
    if is_root() {
        let out = crate::support::outcome(
            Bench::new(Some(65534))
                .command("python3")
                .args(["-c", &ask]),
        );
        assert_eq!(out.code, Some(1), "{out:#?}");
    }
    run.signal(Signal::SIGKILL);
    run.status();
    eventually("the name is free", || {
        bench.sh(&format!("difc run --name {name} -- true")).code == Some(0)
    });
}

#[test]
fn restarts_can_be_endless_or_counted() {
    let bench = Bench::new(None);
    for (keys, command, code, starts) in [
        ("restart = 'always', max_restarts = 2", "true", 0, 3),
        (
            "restart = 'on-failure', max_restarts = 7, restart_delay = '1ms'",
            "exit 4",
            4,
            8,
        ),
        ("restart = 'on-failure', max_restarts = 0", "exit 4", 4, 1),
    ] {
        bench.policy(&format!(
            "domains.a = {{ exec = ['sh', '-c', 'echo; {command}'], {keys} }}"
        ));
        let out = bench.sh("difc run app.toml");
        assert_eq!(
            (out.code, out.stdout.len()),
            (Some(code), starts),
            "{out:#?}"
        );
    }
    bench.policy("domains.a = { exec = ['true'], restart = 'always', restart_delay = '1h' }");
    let (_run, name) = start(&bench);
    eventually("it waits", || {
        rows(&bench, &name, "state") == ["restarting"]
    });
    assert_eq!(rows(&bench, &name, "restarts"), [0]);
    bench.policy("domains.a = { exec = ['true'], max_restarts = 1 }");
    bench
        .sh("difc run app.toml")
        .failed(125, &["needs `restart`"]);
}

#[test]
fn a_run_ends_with_what_it_cannot_do_without() {
    let bench = Bench::new(None);
    let main = "main = 'web'\ndomains.web.exec = ['sleep', '600']\n";
    bench.policy(&format!(
        "{main}domains.db = {{ exec = ['sh', '-c', 'exit 3'], essential = true }}"
    ));
    bench
        .sh("difc run app.toml")
        .failed(3, &["the essential domain `db` is gone"]);
    bench.policy(&format!("{main}domains.web.after = ['db']\ndomains.db = {{ exec = ['sleep', '600'], ready = 'notify', ready_timeout = '50ms' }}"));
    bench.sh("difc run app.toml").failed(
        137,
        &["`db` was ended: it was not ready", "`web` was not started"],
    );
    bench.policy("main = 'web'\ndomains.web.exec = ['true']\ndomains.db = { exec = ['sleep', '600'], essential = true }");
    bench.sh("difc run app.toml").printed("");

    bench.file("program", "#!/bin/sh\nrm program; exit 1");
    bench.policy("domains.a = { exec = ['./program'], write = ['.'], restart = 'on-failure' }");
    bench
        .sh("chmod +x program; difc run app.toml")
        .failed(125, &["`a` can no longer start"]);
}

#[test]
fn pipefail_gives_the_status_of_a_stage() {
    let bench = Bench::new(None);
    let policy = |first: &str, main: &str, last: &str| {
        format!(
            "main = 'b'
         domains.a = {{ exec = ['sh', '-c', '{first}'], stdout = 'b' }}
         domains.b = {{ exec = ['sh', '-c', '{main}'], stdout = 'c' }}
         domains.c.exec = ['sh', '-c', 'cat; {last}']
         domains.aside.exec = ['false']"
        )
    };
    for (first, main, last, plain, strict) in [
        ("exit 3", "cat", "", 0, 3),
        ("true", "cat", "exit 9", 0, 9),
        ("exit 3", "cat; exit 5", "", 5, 5),
        ("exec yes", "head -n 1", "", 0, 0),
    ] {
        for (top, code) in [("", plain), ("pipefail = true\n", strict)] {
            bench.policy(&format!("{top}{}", policy(first, main, last)));
            assert_eq!(
                bench.sh("difc run app.toml").code,
                Some(code),
                "{top} {first} {main} {last}"
            );
        }
    }
}

#[test]
fn term_keeps_to_the_order_and_names_what_was_awaited() {
    let bench = Bench::new(None);
    let serve = |name: &str, drain: &str| {
        format!(
            "exec = ['sh', '-c', 'trap \"{drain} echo {name}; exit\" TERM; echo; while :; do sleep 0.02; done']"
        )
    };
    bench.policy(&format!(
        "domains.db = {{ {} }}\ndomains.web = {{ {}, after = ['db'] }}
         domains.slow = {{ exec = ['sleep', '600'], ready = 'notify' }}\ndomains.late = {{ exec = ['true'], after = ['slow'] }}",
        serve("db", ""), serve("web", "sleep 0.3;")
    ));
    let (mut run, _) = start(&bench);
    eventually("both run", || bench.read("out") == "\n\n");
    run.signal(Signal::SIGTERM);
    run.status();
    assert_eq!(bench.read("out"), "\n\nweb\ndb\n");
    assert_eq!(
        bench
            .read("err")
            .matches("was still waiting for domain `slow`")
            .count(),
        1
    );
}

#[test]
fn systemds_watchdog_is_fed() {
    let bench = Bench::new(None);
    let socket = UnixDatagram::bind(bench.path("../outside/notify")).unwrap();
    socket
        .set_read_timeout(Some(std::time::Duration::from_secs(60)))
        .unwrap();
    let mut command = bench.command("difc");
    command
        .args(["run", "--", "sleep", "600"])
        .env("NOTIFY_SOCKET", bench.path("../outside/notify"))
        .env("WATCHDOG_USEC", "20000");
    let (_run, mut buffer) = (
        Running(command.stderr(Stdio::null()).spawn().unwrap()),
        [0; 64],
    );
    let notices = std::iter::repeat_with(|| {
        socket
            .recv(&mut buffer)
            .map(|length| buffer[..length].to_vec())
            .unwrap()
    });
    assert_eq!(
        notices
            .take(4)
            .filter(|notice| notice == b"WATCHDOG=1")
            .count(),
        3
    );
}
