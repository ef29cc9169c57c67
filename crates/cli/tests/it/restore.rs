//! Checkpoints, sessions and tiles from a C program under `difc run`.

use std::net::TcpListener;
use std::process::Command;

use crate::support::{Bench, as_each_user, outcome};

fn build(bench: &Bench) {
    let build = r#""$0/../c/install" "$PWD" "$1"
        cc -O2 -std=gnu99 -Wall -Wextra -Werror -pthread "$0/tests/it/restore.c" -o guest \
            -Iinclude -Llib -ldifc -Wl,-rpath,'$ORIGIN/lib'"#;
    let mut shell = Command::new("sh");
    shell.args(["-ec", build, env!("CARGO_MANIFEST_DIR")]);
    shell.arg(std::env::current_exe().unwrap().parent().unwrap());
    outcome(shell.current_dir(bench.path(""))).failed(0, &[]);
}

#[test]
fn a_c_program_restores_passes_connections_and_locks_tiles() {
    as_each_user(|bench| {
        build(bench);
        let port = TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap()
            .port();
        bench.policy(&format!(
            "main = 'front'
            domains.front = {{ exec = ['./guest', 'front', '{port}'], calls = ['worker'], listen = [{port}], connect = [{port}] }}
            [domains.worker]
            exec = ['./guest', 'worker']
            checkpoint = true
            recycle = 'session'
            accept = [{port}]
            entries = {{ count = {{}}, greet = {{}}, leave = {{}} }}"
        ));
        bench
            .sh("difc run app.toml | sort")
            .printed("done\ninitialised\n");
        assert_eq!(bench.scratch().len(), 0);

        // Each use of this domain reads one line, and the last gives the run its status.
        for (checkpoint, starts) in [(true, 1), (false, 3)] {
            bench.policy(&format!(
                "regions.r.size = 8\ndomains.a = {{ exec = ['./guest', 'lines'], checkpoint = {checkpoint} }}"
            ));
            let out = bench.sh("printf 'ab' | difc run app.toml");
            out.failed(7, &[]);
            assert_eq!(out.stdout.matches("start\n").count(), starts);
            assert_eq!(out.stdout.replace("start\n", ""), "a1\nb1\n");
        }

        bench.policy("domains.a = { exec = ['./guest', 'wait'], checkpoint = true }");
        let signalled =
            "difc run app.toml >out & until [ -s out ]; do sleep 0.01; done; kill $!; wait $!";
        bench.sh(signalled).failed(3, &[]);

        bench.policy("regions.r.size = 8\ndomains.a.exec = ['./guest', 'tiles']");
        bench
            .sh("difc run app.toml")
            .failed(0, &["`a` tried to write tile `keys` at offset 2"]);
    });
}
