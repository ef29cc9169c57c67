//! What passes a gateway.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{Server, TOKEN, certificate, seen};
use crate::servers::Running;
use crate::support::{Bench, as_each_user};

#[test]
fn the_rules_header_replaces_the_clients_on_one_connection() {
    as_each_user(|bench| {
        for (origin, view) in [
            ("https://localhost", ""),
            ("https://127.0.0.1", "--private"),
            ("http://localhost", "--private"),
        ] {
            let server = Server::at(bench, "127.0.0.1", origin);
            let curl = format!(
                "{} curl -sS -H 'Authorization: mine' -H 'Connection: Authorization'",
                server.run("GET", view)
            );
            bench
                .sh(&format!("{curl} $U/api/file"))
                .printed("contents\n");
            assert_eq!(seen(bench), format!("GET /api/file Bearer {TOKEN}\n"));
            bench
                .sh(&format!(
                    "{curl} --http2 $U/api/port $U/api/port | uniq -c | cut -c7"
                ))
                .printed("2\n");
            assert_eq!(bench.scratch(), [] as [std::path::PathBuf; 0]);
        }
    });
}

#[test]
fn what_no_rule_allows_never_reaches_the_server() {
    let bench = Bench::new(None);
    let server = Server::start(&bench);
    let cases = [
        ("$U/private", "no rule allows it"),
        ("$U/api-old/file", "no rule allows it"),
        ("-X DELETE $U/api/file", "methods = [\"DELETE\"]"),
        ("--path-as-is $U/api/../private", "ambiguous"),
        ("$U/api/..%2fprivate", "ambiguous"),
        ("-H 'Host: other.test' $U/api/file", "`Host` is not"),
        (
            "-H 'X-HTTP-Method-Override: DELETE' $U/api/file",
            "another request",
        ),
        (
            "-H 'Upgrade: websocket' -H 'Connection: Upgrade' $U/api/file",
            "no upgrade",
        ),
        ("-X TRACE $U/api/file", "no rule allows this method"),
    ];
    for (request, words) in cases {
        let curl = format!("curl -ks -w %{{http_code}} {request}");
        let out = bench.sh(&format!(
            "{} {curl}",
            server.run("GET", "--trace --private --audit log")
        ));
        assert!(
            out.stdout.contains(words) && out.stdout.ends_with("403") && out.stderr.contains(words),
            "{out:#?}"
        );
        assert_eq!(seen(&bench), "", "{request}");
        bench.sh(&format!("U={}; {curl}", server.url));
        assert_ne!(seen(&bench), "", "control: {request}");
    }
    assert_eq!(
        bench.read("log").matches(r#""action":"request""#).count(),
        cases.len()
    );

    let out = bench.sh(&format!("{} curl -sL $U/api/away", server.run("GET", "")));
    assert!(
        out.stdout.contains("/private: no rule allows it") && !seen(&bench).contains("private"),
        "{out:#?}"
    );
    let out = bench.sh(&format!(
        "{} curl -so /dev/null -w %{{http_code}} -H \"X: $(printf %070000d 0)\" $U/api/file",
        server.run("GET", "")
    ));
    assert_eq!((&*out.stdout, &*seen(&bench)), ("431", ""));
    let out = bench.sh(&format!(
        "{} curl -s -H \"X: $(printf %060000d 0)\" $U/api/file",
        server.run("GET", "")
    ));
    out.printed("contents\n");
}

#[test]
fn nor_does_another_server_name_or_http_2() {
    let bench = Bench::new(None);
    let server = Server::start(&bench);
    for (options, words) in [
        (
            "-servername other.test",
            "the server name in its TLS handshake",
        ),
        ("-servername localhost -alpn h2", "only HTTP/1.1"),
    ] {
        let client = format!(
            "openssl s_client -connect 127.0.0.1:{} {options}",
            server.port
        );
        bench
            .sh(&format!("{} {client}", server.run("GET", "--trace")))
            .failed(1, &[words]);
        assert_eq!(bench.sh(&client).code, Some(0));
    }
}

#[test]
fn the_real_server_is_verified() {
    let bench = Bench::new(None);
    let server = Server::start(&bench);
    certificate(&bench, "other");
    for ca in ["--ca ../outside/other.pem", ""] {
        let run = server
            .run("GET", "")
            .replace("--ca ../outside/server.pem", ca);
        let out = bench.sh(&format!("{run} curl -s -w %{{http_code}} $U/api/file"));
        assert!(
            out.stdout.contains("invalid peer certificate") && out.stdout.ends_with("502"),
            "{out:#?}"
        );
    }
    assert_eq!(seen(&bench), "");
}

#[test]
fn events_are_not_held_back() {
    let bench = Bench::new(None);
    let server = Server::start(&bench);
    let read = "while read -r line; do touch ../outside/heard; printf %s \"$line\"; done";
    bench
        .sh(&format!(
            "{} curl -sN $U/api/events | {read}",
            server.run("GET", "")
        ))
        .printed("data: firstdata: second");
}

/// A confined shell, and the process of its gateway.
fn session(bench: &Bench, server: &Server) -> (impl FnMut(&str) -> String + use<>, Pid) {
    let mut command = bench.command("sh");
    command.args([
        "-c",
        &format!(
            "{} sh",
            server
                .run("", "--read big")
                .replace("; difc", "; exec difc")
        ),
    ]);
    let mut run = Running(
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap(),
    );
    let (launcher, mut lines) = (
        run.0.id(),
        BufReader::new(run.0.stdout.take().unwrap()).lines(),
    );
    let mut ask = move |command: &str| {
        let run = &mut run;
        writeln!(run.0.stdin.as_ref().unwrap(), "{command}").unwrap();
        lines.next().unwrap().unwrap()
    };
    assert_eq!(ask("curl -s $U/api/file"), "contents");
    let find = format!(
        "kids() {{ for p; do cat /proc/$p/task/*/children; done; }}; for p in $(kids $(kids $(kids {launcher}))); do grep -qa gateway /proc/$p/cmdline && echo $p; done"
    );
    (
        ask,
        Pid::from_raw(bench.sh(&find).stdout.trim().parse().unwrap()),
    )
}

#[test]
fn a_gibibyte_and_a_slow_reader_take_little_memory() {
    let bench = Bench::new(None);
    bench.sh("truncate -s 1G big").printed("");
    let server = Server::at(&bench, "127.0.0.1", "http://localhost");
    let (mut ask, gateway) = session(&bench, &server);
    let peak = || -> u64 {
        bench
            .sh(&format!(
                "awk '/VmHWM/ {{ print $2 }}' /proc/{gateway}/status"
            ))
            .stdout
            .trim()
            .parse()
            .unwrap()
    };
    let before = peak();
    assert_eq!(
        ask("curl -s $U/api/gibibyte | { sleep 1; wc -c; }"),
        "1073741824"
    );
    assert_eq!(ask("curl -s -T big $U/api/upload"), "1073741824");
    assert!(peak() < before + 4096, "{before} KiB, and then {}", peak());
}

#[test]
fn it_is_confined_and_without_it_there_is_no_network() {
    let bench = Bench::new(None);
    bench.file("big", "");
    let server = Server::start(&bench);
    let (mut ask, gateway) = session(&bench, &server);
    let facts = format!(
        "cd /proc/{gateway}; grep Seccomp: status; cat coredump_filter; cat environ cmdline | grep -ca {TOKEN} || true"
    );
    bench.sh(&facts).printed("Seccomp:\t2\n00000000\n0\n");
    seen(&bench);
    kill(gateway, Signal::SIGKILL).unwrap();
    assert_eq!(ask("curl -ks $U/api/open || echo cut off"), "cut off");
    assert_eq!(seen(&bench), "");
}

#[test]
fn another_domain_has_no_use_of_it() {
    let bench = Bench::new(None);
    let server = Server::at(&bench, "127.0.0.1", "http://localhost");
    let (url, port) = (&server.url, server.port);
    bench.policy(&format!(
        "secrets.t.env = 'TOKEN'
         domains.a = {{ exec = ['curl', '-s', '{url}/api/a'], stdout = 'null', http = [{{ url = '{url}', headers.Authorization = '${{secret:t}}' }}] }}
         domains.b = {{ exec = ['curl', '-s', '{url}/api/b'], stdout = 'null', connect = ['localhost:{port}-65535'] }}"
    ));
    bench
        .sh("TOKEN=t difc run app.toml && sort ../outside/seen")
        .printed("GET /api/a t\nGET /api/b\n");
}

#[test]
fn a_host_can_embed_it() {
    let bench = Bench::new(None);
    let server = Server::at(&bench, "127.0.0.1", "http://localhost");
    let policy = format!(
        "version = 1\nhost.spawns = ['curl']\ndomains.curl = {{ exec = ['curl', '-s'], start = 'on-demand', http = [{{ url = '{}/api' }}] }}",
        server.url
    );
    let application = difc_monitor::Application::parse(&policy, "/", &Default::default()).unwrap();
    let monitor =
        difc_monitor::Monitor::start(&application.with_gateway(bench.path("../bin/difc"))).unwrap();
    for (path, answer) in [("api/open", "open to"), ("open", "difc: refused")] {
        let output = monitor
            .command("curl")
            .arg(format!("{}/{path}", server.url))
            .output()
            .unwrap();
        assert!(output.stdout.starts_with(answer.as_bytes()), "{output:?}");
    }
    monitor.shutdown().unwrap();
}
