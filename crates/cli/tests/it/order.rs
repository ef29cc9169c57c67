//! `after`, `ready` and `restart`.

use crate::servers::free_port;
use crate::support::{Bench, as_each_user};

#[test]
fn steps_run_in_order_and_find_the_output_complete() {
    as_each_user(|bench| {
        bench.policy(
            r#"
            main = "count"
            [domains.count]
            exec = ["sh", "-c", "wc -l <out/copy"]
            read = ["out"]
            after = ["copy"]
            [domains.copy]
            exec = ["cp", "out/numbers", "out/copy"]
            write = [{ path = "out", create = true }]
            after = ["make"]
            ready = "exit"
            [domains.make]
            exec = ["seq", "200000"]
            stdout = { file = "out/numbers" }
            ready = "exit"
            "#,
        );
        bench.sh("difc run app.toml").printed("200000\n");
    });
}

fn waiting_for(bench: &Bench, keys: &str, main: &str) {
    bench.policy(&format!(
        r#"
        {main}
        domains.first = {{ {keys} }}
        domains.second = {{ exec = ["echo", "second"], after = ["first"] }}
        domains.third = {{ exec = ["echo", "third"], after = ["second"] }}
        "#
    ));
}

#[test]
fn nobody_waits_for_a_domain_that_died() {
    let bench = Bench::new(None);
    let cases = [
        ("exec = ['sh', '-c', 'exit 3'], ready = 'exit'", 3),
        (
            "exec = ['false'], ready = 'exit', restart = 'on-failure'",
            1,
        ),
        (
            "exec = ['sleep', '99'], ready = 'exit', limits.wall = '50ms'",
            137,
        ),
    ];
    for (keys, status) in cases {
        for main in ["", "main = 'third'"] {
            waiting_for(&bench, keys, main);
            let out = bench.sh("difc run app.toml");
            let stranded = [
                "`second` was not started: `first`",
                "`third` was not started",
            ];
            out.failed(status, &stranded);
            assert_eq!(out.stdout, "");
        }
    }
}

#[test]
fn a_signal_ends_the_wait() {
    let bench = Bench::new(None);
    let first = "exec = ['sh', '-c', 'echo up; exec sleep 99'], ready = 'exit'";
    waiting_for(&bench, first, "main = 'third'");
    let script = "difc run app.toml >log & until [ -s log ]; do sleep .01; done
                  kill $!; wait $!; echo $?; cat log";
    bench
        .sh(script)
        .warned("143\nup\n", "was still waiting for domain `first`");
}

#[test]
fn a_late_domain_that_cannot_start_fails_the_run() {
    let bench = Bench::new(None);
    bench.policy(
        "domains.a = { exec = ['true'], ready = 'exit' }
         domains.b = { exec = ['./broken'], after = ['a'] }",
    );
    let out = bench.sh("echo text >broken; chmod +x broken; difc run app.toml");
    out.failed(126, &["broken"]);
}

#[test]
fn a_late_domain_gets_what_was_piped_to_it_meanwhile() {
    let bench = Bench::new(None);
    bench.policy(
        "main = 'writer'
         domains.writer = { exec = ['echo', 'early'], stdout = 'reader' }
         domains.setup = { exec = ['sleep', '0.2'], ready = 'exit' }
         domains.reader = { exec = ['cat'], after = ['setup'] }",
    );
    bench.sh("difc run app.toml").printed("early\n");
}

#[test]
fn an_unmodified_program_is_restarted_until_it_succeeds() {
    as_each_user(|bench| {
        bench.policy(
            r#"
            [domains.flaky]
            exec = ["sh", "-c", "echo try; mkdir state/$(ls state | wc -l); test -d state/2"]
            write = [{ path = "state", create = true }]
            stdout = { file = "log" }
            restart = "on-failure"
            ready = "exit"
            [domains.next]
            exec = ["echo", "next"]
            after = ["flaky"]
            "#,
        );
        let out = bench.sh("difc run app.toml");
        assert_eq!((out.code, &*out.stdout), (Some(0), "next\n"));
        assert_eq!(
            out.stderr.matches("`flaky` exited with status 1").count(),
            2
        );
        assert_eq!(bench.read("log"), "try\n".repeat(3));
    });
}

#[test]
fn a_client_starts_once_every_port_listens() {
    const SERVER: &str = "import socket, sys, time
held = [time.sleep(0.1) or socket.create_server(('127.0.0.1', int(it))) for it in sys.argv[1:]]
time.sleep(99)";
    as_each_user(|bench| {
        let (one, two) = (free_port(), free_port());
        bench.file("server.py", SERVER);
        bench.policy(&format!(
            r#"
            main = "client"
            [domains.client]
            exec = ["bash", "-c", "echo >/dev/tcp/127.0.0.1/{two}"]
            connect = [{two}]
            after = ["server"]
            [domains.server]
            exec = ["python3", "server.py", "{one}", "{two}"]
            read = ["server.py"]
            listen = [{one}, {two}]
            ready = "listen"
            "#
        ));
        bench.sh("difc run app.toml").printed("");
        let taken = std::net::TcpListener::bind(("127.0.0.1", two));
        let out = bench.sh("difc run app.toml");
        out.failed(1, &["`client` was not started"]);
        drop(taken.unwrap());
    });
}
