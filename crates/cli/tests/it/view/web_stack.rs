//! policies/web-stack.toml, with Debian's nginx, gunicorn and PostgreSQL.

use std::fs::File;
use std::net::TcpStream;

use nix::sys::signal::Signal;

use crate::servers::{Running, free_port};
use crate::support::{as_ordinary_user, eventually};

#[test]
fn a_row_is_written_and_read_through_nginx() {
    // PostgreSQL refuses to run as root.
    let (bench, port) = (as_ordinary_user(), free_port());
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/../../policies");
    bench.folder("web-stack");
    for name in ["web-stack.toml", "web-stack/set-up", "web-stack/notes.py"] {
        bench.file(name, std::fs::read(format!("{source}/{name}")).unwrap());
    }
    bench.sh(&format!("sh web-stack/set-up {port}")).printed("");
    let checked = bench.sh("difc check --deny-warnings web-stack.toml");
    assert!(
        checked.stdout.contains("1 `never` claim proved"),
        "{checked:#?}"
    );
    assert_eq!(
        checked.stdout.matches("trusts the other end").count(),
        1,
        "{}",
        checked.stdout
    );

    let mut command = bench.command("difc");
    command.args(["run", "web-stack.toml", "--set", &format!("port={port}")]);
    let mut run = Running(
        command
            .stderr(File::create(bench.path("errors")).unwrap())
            .spawn()
            .unwrap(),
    );
    eventually("nginx listens", || {
        TcpStream::connect(("127.0.0.1", port)).is_ok()
    });
    let curl = |flags: &str| bench.sh(&format!("curl -sS {flags} 127.0.0.1:{port}"));
    curl("-d first").printed("first\n");

    bench
        .sh("sed -i 's|access_log off;|& add_header Reloaded yes;|' web-stack/state/nginx.conf")
        .printed("");
    eventually("nginx has reloaded", || {
        run.signal(Signal::SIGHUP);
        curl("-i").stdout.contains("Reloaded: yes")
    });
    curl("-d second").printed("first\nsecond\n");

    run.signal(Signal::SIGQUIT);
    assert_eq!(run.status(), Some(0));
    // A slow machine has that much to say.
    let errors = bench
        .read("errors")
        .replace("warning: difc is still waiting", "");
    assert!(
        !["Traceback", "warning", "emerg", "alert"]
            .iter()
            .any(|word| errors.contains(word)),
        "{errors}"
    );
    assert!(
        bench
            .read("web-stack/state/database.log")
            .contains("database system is shut down")
    );
}
