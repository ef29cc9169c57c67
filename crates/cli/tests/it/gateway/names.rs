//! Names, wildcards and ranges, in a network of the test's own.

use super::{Server, seen};
use crate::island::on_an_island;
use crate::support::{Bench, as_each_user};

/// Gives the island's loopback an address that does not count as local.
fn add_a_public_address() {
    let request = "struct.pack('16sH2x4B16x', b'lo:1', socket.AF_INET, 192, 0, 2, 1)";
    Bench::new(None).sh(&format!("python3 -c \"import fcntl, socket, struct; fcntl.ioctl(socket.socket(), 0x8916, {request})\"")).printed("");
}

#[test]
fn a_rules_name_resolves_and_its_other_ports_keep_their_own_grants() {
    on_an_island(|_| {
        let bench = Bench::new(None);
        let (server, plain) = (
            Server::at(&bench, "127.0.0.4", "https://api.test"),
            Server::at(&bench, "127.0.0.4", "http://api.test"),
        );
        let both = format!("curl -s $U/api/file {}/open", plain.url);
        for view in ["", "--private"] {
            for grant in [format!("api.test:{}", plain.port), plain.port.to_string()] {
                let out = bench.sh(&format!(
                    "{} {both}",
                    server.run("GET", &format!("{view} --connect {grant}"))
                ));
                assert!(
                    out.stdout.starts_with("contents\nopen to"),
                    "{view} {grant} {out:#?}"
                );
            }
            let direct = format!("-k https://127.0.0.4:{}/open", server.port);
            let out = bench.sh(&format!("{} {both} {direct}", server.run("GET", view)));
            assert_eq!((out.code, &*out.stdout), (Some(7), "contents\n"));
        }
    });
}

#[test]
fn a_wildcard_passes_bytes_to_the_named_server_alone() {
    on_an_island(|island| {
        add_a_public_address();
        as_each_user(|bench| {
            let server = Server::at(bench, "0.0.0.0", "https://api.wild.test");
            let port = server.port;
            let run = |flags: &str| {
                format!(
                    "difc run --private --trace --read ../outside/server.pem --connect '*.wild.test:{port}' {flags} --"
                )
            };
            let curl = "curl -s --cacert ../outside/server.pem";
            // The client verifies the server's own certificate, and its upgrade is not looked at.
            let out = bench.sh(&format!(
                "{} {curl} -H 'Upgrade: websocket' https://www.wild.test:{port}/open",
                run("")
            ));
            assert!(
                out.stdout.starts_with("open to") && seen(bench) == "GET /open\n",
                "{out:#?}"
            );
            island.asked();

            let fronted =
                format!("-k --connect-to ::www.wild.test: https://other.test:{port}/open");
            for (request, words) in [
                (&*fronted, "the server name in its TLS handshake"),
                (
                    &format!("https://local.wild.test:{port}/open"),
                    "a local or private address",
                ),
                (
                    &format!("-k https://other.test:{port}/open"),
                    "may not look up other.test",
                ),
                (
                    &format!("-k https://192.0.2.1:{port}/open"),
                    "may not connect",
                ),
            ] {
                let out = bench.sh(&format!("{} {curl} {request}", run("")));
                assert!(
                    out.code != Some(0) && out.stderr.contains(words) && seen(bench).is_empty(),
                    "{out:#?}"
                );
                assert!(!island.asked().contains(&"other.test".into()));
                assert!(
                    bench
                        .sh(&format!("{curl} {request}"))
                        .stdout
                        .starts_with("open to")
                );
                seen(bench);
                island.asked();
            }
            let out = bench.sh(&format!(
                "{} {curl} https://local.wild.test:{port}/open",
                run(&format!("--connect 127.0.0.2:{port}"))
            ));
            assert!(out.stdout.starts_with("open to"), "{out:#?}");

            let flags = format!("--private --connect '*.wild.test:{port}'");
            let out = bench.sh(&format!(
                "{} curl -s $U/api/file $U/open",
                server.run("GET", &flags)
            ));
            assert!(
                out.stdout.starts_with("contents\ndifc: refused"),
                "{out:#?}"
            );
        });
    });
}

#[test]
fn ranges_of_addresses_and_ports() {
    as_each_user(|bench| {
        let server = Server::at(bench, "127.0.1.9", "http://127.0.1.9");
        let (port, below) = (server.port, server.port - 1);
        let connect = format!("import socket; socket.create_connection(('127.0.1.9', {port}))");
        for grant in [
            format!("127.0.1.0/24:{port}"),
            format!("127.0.1.9:{below}-{port}"),
            format!("0.0.0.0/0:{port}-65535"),
        ] {
            bench.allows(&format!("--connect {grant}"), &connect);
        }
        for grant in [
            format!("127.0.1.0/29:{port}"),
            format!("127.0.1.0/24:1-{below}"),
            format!("[::]/0:{port}"),
        ] {
            bench.refuses(&format!("--connect '{grant}'"), &connect, "EACCES");
        }
        let listen = format!("import socket; socket.create_server(('127.0.1.10', {port}))");
        bench.allows(&format!("--listen 127.0.1.10:{below}-{port}"), &listen);
        bench.refuses(&format!("--listen 127.0.1.10:1-{below}"), &listen, "EACCES");
    });
}
