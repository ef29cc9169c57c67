//! `difc run --trace` and `--audit`.

use std::collections::BTreeMap;
use std::net::TcpListener;

use serde_json::Value;

use crate::support::{Bench, as_each_user};

/// Tries each thing twice, and prints how many were refused.
const TRIES: &str = "
import ctypes, os, socket, sys
def get_robust_list():
    word = ctypes.byref(ctypes.c_long())
    if ctypes.CDLL(None).syscall({'x86_64': 274, 'aarch64': 100}[os.uname().machine], 0, word, word): raise PermissionError
tries = [
    lambda: open('../outside/secret'),
    lambda: open('log', 'a'),
    lambda: open('out/new', 'w'),
    lambda: os.chmod('mode', 0o600),
    lambda: os.listdir('list'),
    lambda: socket.create_connection(('127.0.0.1', PORT)),
    lambda: socket.create_server(('127.0.3.1', PORT)).close(),
    get_robust_list,
]
refused = 0
for each in tries * 2:
    try: each()
    except PermissionError: refused += 1
for harmless in ['missing', '/dev/stdin', '/dev/null', '/proc/self/status', '/etc/passwd']:
    try: open(harmless)
    except FileNotFoundError: pass
open(os.environ['TMPDIR'] + '/file', 'w')
print(refused)
";

#[test]
fn each_denial_is_reported_once_with_a_line_that_allows_it() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let code = TRIES.replace("PORT", &server.local_addr().unwrap().port().to_string());
    as_each_user(|bench| {
        ["out", "list"].iter().for_each(|name| bench.folder(name));
        ["log", "mode"].iter().for_each(|name| bench.file(name, ""));
        let domain = format!("[domains.app]\nexec = ['python3', '-I', '-c', '''{code}''']\n");
        bench.policy(&domain);
        bench.sh("difc run app.toml").printed("16\n");
        bench.file("restrict.py", include_str!("../cases/restrict.py"));
        let traced = bench.sh("difc run --trace app.toml");
        let contained = bench.sh("python3 restrict.py 1 438 difc run --trace app.toml");
        assert_eq!(
            (&*traced.stdout, &traced.stderr),
            ("16\n", &contained.stderr)
        );
        assert_eq!(
            traced.stderr.matches("warning: `app` may not").count(),
            8,
            "{}",
            traced.stderr
        );

        let mut keys = BTreeMap::<&str, Vec<&str>>::new();
        for line in traced
            .stderr
            .lines()
            .filter_map(|it| it.split_once("in [domains.app]: "))
        {
            let (key, list) = line.1.split_once(" = ").unwrap();
            keys.entry(key)
                .or_default()
                .push(list.trim_matches(['[', ']']));
        }
        let lines = keys
            .iter()
            .map(|(key, items)| format!("{key} = [{}]\n", items.join(", ")));
        bench.policy(&(domain + &lines.collect::<String>()));
        let mended = bench.sh("difc run --trace app.toml");
        assert_eq!(mended.stdout, "0\n");
        assert!(!mended.stderr.contains("may not"), "{}", mended.stderr);
    });
}

#[test]
fn probes_and_floods_do_not_bury_the_denial_that_matters() {
    let bench = Bench::new(None);
    bench.sh("difc run --trace -- true").printed("");
    let node = bench
        .sh("difc run --trace -- node -e 'try { fs.readFileSync(`../outside/secret`) } catch {}'");
    assert_eq!(node.stderr.matches("may not").count(), 1, "{}", node.stderr);
    assert!(
        node.stderr
            .lines()
            .next()
            .unwrap()
            .ends_with("outside/secret")
    );

    let flood = bench.sh("mkdir many; cd many; touch $(seq 50); difc run --trace -- sh -c 'cat $(seq 50) /proc/1/stat 2>&-'");
    assert_eq!(
        flood.stderr.matches("may not").count(),
        5,
        "{}",
        flood.stderr
    );
    flood.failed(
        1,
        &[
            "many\"]: read",
            " more\n",
            "usually do without",
            "read = [\"/proc\"]",
        ],
    );
}

#[test]
fn a_trace_escapes_names_and_says_what_no_policy_allows() {
    let bench = Bench::new(None);
    bench.file("a\x1b[2J\nb", "");
    let run = bench.sh("difc run --trace -- sh -c 'cat \"$0\" 2>&-; unshare -U true 2>&-' a*");
    run.failed(
        1,
        &[
            "a\\u{1b}[2J\\nb",
            "may not call unshare",
            "no policy can allow this",
        ],
    );
    assert!(!run.stderr.contains('\x1b'));
    bench.policy("[domains.a]\nexec = ['sh', '-c', '/bin/true']\nsyscalls.deny = ['execve']");
    bench
        .sh("difc run --trace app.toml")
        .failed(126, &["syscalls.deny, without \"execve\""]);
}

fn records(text: &str) -> Vec<Value> {
    text.lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

#[test]
fn the_log_keeps_to_the_frozen_sample() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port();
    as_each_user(|bench| {
        bench.policy(&format!(
            "[domains.app]\nconnect = [{port}]\nexec = ['python3', '-I', '-c', '''
import socket
big = b'x' * (64 << 20)
for host, port in [('127.0.0.1', {port})] * 2 + [('127.0.0.1', 1)]: socket.socket().connect_ex((host, port))
raise SystemExit(3)''']"
        ));
        let run = "difc run --audit ../outside/log app.toml";
        assert_eq!(bench.sh(&format!("{run}; {run}")).code, Some(3));
        let (log, sample) = (
            records(&bench.read("../outside/log")),
            records(include_str!("../cases/audit-1.jsonl")),
        );
        assert_eq!(log.len(), sample.len() * 2, "{log:#?}");
        for (ours, frozen) in log.iter().zip(sample.iter().cycle()) {
            for (key, value) in frozen.as_object().unwrap() {
                let varies = ["time", "run", "uid", "policy", "program", "target"]
                    .contains(&&**key)
                    || key.ends_with("_us")
                    || key.ends_with("_bytes");
                let found = ours
                    .get(key)
                    .unwrap_or_else(|| panic!("no {key} in {ours}"));
                assert_eq!(
                    std::mem::discriminant(found),
                    std::mem::discriminant(value),
                    "{key}"
                );
                assert!(varies || found == value, "{key} in {ours}");
            }
        }
        assert_eq!(log[2]["target"], format!("127.0.0.1:{port}"));
        assert!(log[5]["peak_memory_bytes"].as_u64().unwrap() > 64 << 20);
    });
}

#[test]
fn no_domain_can_write_or_forge_the_log() {
    as_each_user(|bench| {
        bench.folder("out");
        bench.file("kept", "");
        for (before, flags, why) in [
            ("", "--write out --audit out/log", "`main` could write"),
            (
                "ln -s ../../outside out/link;",
                "--write out --audit out/link/log",
                "`main` could write",
            ),
            ("", "--audit kept >>kept", "own streams"),
            ("", "--audit kept --keep-fd 5 5>>kept", "own streams"),
            ("", "--audit /dev/stderr", "not an ordinary file"),
            (
                "ln kept out/twin;",
                "--write out --audit kept",
                "another name",
            ),
            ("", "--audit none/log", "no such file"),
        ] {
            bench
                .sh(&format!("{before} difc run {flags} -- touch out/ran"))
                .failed(125, &[why]);
        }
        assert!(!bench.path("out/ran").exists() && !bench.path("out/log").exists());
        bench.policy("domains.a = { exec = ['true'], read = ['.'] }\ndomains.b.exec = ['true']");
        bench
            .sh("difc run --audit log app.toml")
            .failed(125, &["`a` could read it"]);

        bench.file("forge.sh", "echo '{}' >>log; echo >\"$(printf 'x\\n{\"event\":\"end\"}\\302\\233')\"; ls /proc/self/fd");
        bench.sh("difc run --trace --audit log --read forge.sh -- sh forge.sh");
        let log = bench.read("log");
        assert!(log.is_ascii());
        let log = records(&log);
        assert_eq!(log.iter().filter(|it| it["event"] == "end").count(), 1);
        for action in ["write", "create_or_remove"] {
            assert!(
                log.iter()
                    .any(|it| it["action"] == action && it["allowed"] == false)
            );
        }
    });
}
