//! Real clients, tenants, time, limits, and starting and ending.

use std::process::Command;

use nix::sys::signal::Signal;

use crate::server::{Client, PROGRAM, Server, eventually};

fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn memccapable_passes() {
    for server in Server::both(1) {
        let port = server.ports[0].to_string();
        let report = output(Command::new("memccapable").args([
            "-a",
            "-t",
            "60",
            "-h",
            "127.0.0.1",
            "-p",
            &port,
        ]));
        assert!(report.contains("All tests passed"), "{report}");
    }
}

#[test]
fn libmemcached_copies_lists_and_removes_a_file() {
    let (server, folder) = (Server::partitioned(), tempfile::tempdir().unwrap());
    let text = "line\r\nEND\r\n".repeat(30_000);
    std::fs::write(folder.path().join("notes"), &text).unwrap();
    let tool = |name: &str, key: &[&str]| {
        let servers = format!("--servers=127.0.0.1:{}", server.ports[0]);
        output(
            Command::new(name)
                .arg(servers)
                .args(key)
                .current_dir(&folder),
        )
    };
    tool("memccp", &["notes"]);
    assert!(tool("memccat", &["notes"]).trim_end() == text.trim_end());
    assert_eq!(tool("memcdump", &[]), "notes\n");
    assert!(tool("memcstat", &[]).contains("curr_items: 1\n"));
    tool("memcrm", &["notes"]);
    assert_eq!(server.connect(0).ask("get notes"), "END~");
}

#[test]
fn each_port_has_its_own_items() {
    for server in Server::both(4) {
        let mut clients = [0, 1, 2, 3].map(|tenant| server.connect(tenant));
        for (tenant, client) in clients.iter_mut().enumerate() {
            assert_eq!(client.ask(&format!("add k 0 0 1~{tenant}")), "STORED~");
        }
        assert_eq!(clients[0].ask("flush_all~get k"), "OK~END~");
        for tenant in 1..4 {
            let mut client = server.connect(tenant);
            assert_eq!(client.ask("mg k v"), format!("VA 1~{tenant}~"));
            assert_eq!(client.stat("total_connections"), 2);
        }
    }
}

#[test]
fn items_expire_and_a_flush_can_wait() {
    let server = Server::partitioned();
    let mut client = server.connect(0);
    let soon = client.stat("time") + 2;
    client.ask(&format!(
        "ms kept 0 T2~~touch kept 0~ms relative 0 T2~~ms absolute 0 T{soon}~"
    ));
    eventually(|| (client.ask("get relative absolute") == "END~").then_some(()));
    assert!(client.stat("time") >= soon);
    client.ask("ms kept 0~~flush_all 2");
    eventually(|| (client.ask("mg kept") == "EN~").then_some(()));
    assert!(client.stat("time") >= soon + 2);
    assert_eq!(client.ask("ms later 0~~mg later"), "HD~HD~");
}

#[test]
fn the_least_recently_used_items_make_way() {
    let server = Server::partitioned();
    let mut client = server.connect(0);
    client.ask("ms used 0~~ms unused 0~");
    // Of mixed sizes, and more than the whole heap.
    let mut random = fastrand::Rng::with_seed(1);
    let value = vec![b'x'; 1_000_000];
    for key in 0..1200 {
        let len = random.usize(..value.len()) >> random.usize(..8);
        client.send(&format!("ms {key} {len}~"));
        std::io::Write::write_all(client.0.get_mut(), &value[..len]).unwrap();
        assert_eq!(client.ask("~mg used"), "HD~HD~");
    }
    assert_eq!(client.ask("mg unused~mg 0~mg 1199"), "EN~EN~HD~");
    assert!((62 << 20..=64 << 20).contains(&client.stat("bytes")));
    assert_eq!(client.stat("evictions") + client.stat("curr_items"), 1202);
    assert!(
        client
            .ask("cache_memlimit 65")
            .starts_with("MEMLIMIT_ADJUST_FAILED")
    );
    assert_eq!(client.ask("cache_memlimit 8"), "OK~");
    assert!(client.stat("bytes") <= 8 << 20);
}

#[test]
fn items_are_described() {
    let server = Server::partitioned();
    let mut client = server.connect(0);
    client.ask("set a/b 0 0 2~10~get a/b z");
    assert!(
        client
            .ask("me a/b")
            .ends_with(" cas=1 fetch=yes cls=1 size=64~")
    );
    assert!(
        client
            .ask("lru_crawler metadump all")
            .starts_with("key=a%2Fb exp=-1 ")
    );
    let counts = ["cmd_get", "get_hits", "get_misses", "cmd_set"].map(|name| client.stat(name));
    assert_eq!(counts, [2, 1, 1, 1]);
}

#[test]
fn awkward_clients_hold_up_nobody() {
    let server = Server::partitioned();
    let [mut slow, mut deaf, mut endless, mut other] = [0; 4].map(|tenant| server.connect(tenant));
    // A whole request is answered while the next is still on its way.
    slow.send("mn~set k 0 0 2~x");
    assert_eq!(slow.line(), "MN~");
    deaf.ask(&format!("set big 0 0 1000000~{}", "x".repeat(1_000_000)));
    deaf.send(&format!("get{}~", " big".repeat(5000)));
    assert!(deaf.line().starts_with("VALUE big"));
    endless.send(&"x".repeat(1 << 20));
    assert_eq!(
        endless.line() + &endless.line(),
        "CLIENT_ERROR line too long~"
    );
    assert_eq!(other.ask("get k"), "END~");
    assert_eq!(slow.ask("y~mg k v"), "STORED~VA 2~xy~");
    slow.send("version~quit~");
    assert!(slow.line().starts_with("VERSION 1.6"));
    assert_eq!(slow.line(), "");
}

#[test]
fn concurrent_increments_all_count() {
    let server = Server::partitioned();
    server.connect(0).ask("set n 0 0 1~0");
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| server.connect(0).ask(&"ma n q~".repeat(500)));
        }
    });
    assert_eq!(server.connect(0).ask("mg n v"), "VA 4~4000~");
}

#[test]
fn a_signal_ends_it_with_its_workers() {
    for signal in [Signal::SIGTERM, Signal::SIGINT] {
        for mut server in Server::both(1) {
            let mut client = server.connect(0);
            assert_eq!(client.ask("get k"), "END~");
            assert_eq!(server.end(signal).code(), Some(0));
            assert_eq!(client.line(), "");
            assert!(Client::new(server.ports[0]).is_none());
        }
    }
}

#[test]
fn a_port_in_use_is_named() {
    let server = Server::partitioned();
    let port = server.ports[0].to_string();
    let output = Command::new(PROGRAM).arg(&port).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    let problem = String::from_utf8(output.stderr).unwrap();
    assert!(
        problem.contains(&format!("cannot listen on port {port}")),
        "{problem}"
    );
}
