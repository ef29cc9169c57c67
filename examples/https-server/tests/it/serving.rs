//! curl, `openssl s_client` and wrk.

use std::collections::HashSet;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::Arc;

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

use crate::support::*;

const STATUS: &str = "-k -o /dev/null -w %{http_code}";

#[test]
fn http_is_the_same_in_both_modes() {
    let large = Vec::from_iter((0..3_000_000u32).flat_map(u32::to_le_bytes));
    for flags in ["", "--unpartitioned"] {
        let folder = Folder::new();
        folder.write("www/a b/é.css", "p {}");
        folder.write("www/a b/index.html", "inner");
        folder.write("www/large", &large);
        folder.write("outside", "secret");
        folder.run("mkfifo www/fifo");
        let server = Server::start(folder, flags);

        assert_eq!(server.curl("-k @/"), HOME_PAGE);
        assert_eq!(server.curl("-k --http1.0 @/?query"), HOME_PAGE);
        assert_eq!(server.curl("-kL @/a%20b"), "inner");
        assert_eq!(
            server.curl("-k -w %{content_type} @/a%20b/%C3%A9.css"),
            "p {}text/css"
        );
        assert_eq!(server.curl("-k -r 3-6 @/"), "home");
        let heads = server.curl("-kI -w connects=%{num_connects}; @/large @/");
        assert!(heads.contains("content-length: 12000000\r\n"), "{heads}");
        assert!(heads.contains("content-type: text/html"), "{heads}");
        assert!(heads.ends_with("connects=0;"), "{heads}");
        server.curl("-k -o copy @/large");
        assert!(std::fs::read(server.folder.path("copy")).unwrap() == large);

        assert_eq!(server.curl(&format!("{STATUS} -d text @/")), "405");
        let absolute = server.folder.path("outside").display().to_string();
        let paths = [
            "absent",
            "fifo",
            "%00",
            "../outside",
            "%2e%2e/outside",
            "..%2foutside",
        ];
        for path in paths.into_iter().chain([absolute.as_str()]) {
            assert_eq!(server.curl(&format!("{STATUS} @/{path}")), "404", "{path}");
        }
        assert_eq!(server.folder.read("errors"), "");
    }
}

#[test]
fn a_link_out_of_the_folder_is_followed_only_when_unpartitioned() {
    for (flags, status) in [("", "404"), ("--unpartitioned", "200")] {
        let folder = Folder::new();
        folder.write("outside", "secret");
        folder.run("ln -s ../outside www/link");
        let server = Server::start(folder, flags);
        assert_eq!(server.curl(&format!("{STATUS} @/link")), status);
    }
}

#[test]
fn the_self_signed_certificate_verifies_in_both_versions() {
    let server = Server::start(Folder::new(), "");
    let s_client = format!("openssl s_client -connect {}", server.address);
    server
        .folder
        .write("cert.pem", server.folder.run(&s_client));
    let verify = "-CAfile cert.pem -verify_return_error -verify_hostname localhost";
    for (flag, version) in [("-tls1_2", "New, TLSv1.2"), ("-tls1_3", "New, TLSv1.3")] {
        for group in ["X25519:P-256", "P-256", "P-384:P-256"] {
            let said = server
                .folder
                .run(&format!("{s_client} {verify} {flag} -groups {group}"));
            assert!(said.contains(version), "{said}");
        }
    }
}

#[test]
fn the_users_own_keys_work_in_both_versions() {
    let p384 = "ec -pkeyopt ec_paramgen_curve:P-384";
    for (kind, traditional) in [(RSA, true), (P256, true), (p384, false), ("ed25519", false)] {
        let folder = Folder::with_key(kind);
        if traditional {
            folder.write(
                "key.pem",
                folder.run("openssl pkey -in key.pem -traditional"),
            );
        }
        let server = Server::start(folder, OWN_KEY);
        for version in ["--tls-max 1.2", "--tlsv1.3"] {
            assert_eq!(
                server.curl(&format!("--cacert cert.pem {version} @/")),
                HOME_PAGE
            );
        }
    }
}

#[test]
fn mistakes_are_named() {
    let folder = Folder::with_key(P256);
    folder.write("other.pem", Folder::with_key(P256).read("key.pem"));
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    for (arguments, problem) in [
        ("0 absent", "cannot find \"absent\""),
        ("0 key.pem", "is not a folder"),
        ("0 www --key key.pem", "--cert"),
        (
            "0 www --key cert.pem --cert cert.pem",
            "no unencrypted private key",
        ),
        ("0 www --key key.pem --cert key.pem", "no certificate"),
        (
            "0 www --key other.pem --cert cert.pem",
            "with this certificate",
        ),
        ("0 . --key key.pem --cert cert.pem", "secrecy tag `key`"),
        (
            &format!("{} www", taken.local_addr().unwrap().port()),
            "cannot listen",
        ),
    ] {
        let output = folder
            .command(&format!("https-server {arguments}"))
            .output()
            .unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(
            !output.status.success() && said.contains(problem),
            "{arguments}: {said}"
        );
    }
}

#[test]
fn wrk_is_served_with_more_connections_than_workers() {
    let server = Server::start(Folder::new(), "");
    for flags in ["-c8", "-c48", "-c8 -HConnection:close"] {
        let wrk = format!(
            "wrk -t1 -d1 --timeout 60 {flags} https://{}/",
            server.address
        );
        wait_for("wrk to get an answer within its second", || {
            let said = server.folder.run(&wrk);
            assert!(
                !said.contains("errors") && !said.contains("Non-2xx"),
                "{said}"
            );
            (!said.contains(" 0 requests in")).then_some(())
        });
    }
    assert_eq!(server.folder.read("errors"), "");
}

#[test]
fn busy_clients_leave_workers_for_others() {
    let server = Server::start(Folder::new(), "");
    let _visitors = Vec::from_iter((0..34).map(|_| server.visit("busy")));
    assert!(server.curl("-kI @/").contains("connection: close"));
}

#[test]
fn silent_clients_are_dropped() {
    let server = Server::start(Folder::new(), "");
    let silent = Vec::from_iter((0..40).map(|_| server.connect()));
    let stuck = Vec::from_iter((0..32).map(|_| server.connect()));
    stuck.iter().for_each(|mut it| it.write_all(&[22]).unwrap());
    let idle = format!("openssl s_client -quiet -connect {}", server.address);
    let mut idle = server.folder.command(&idle);
    let mut idle = idle.stderr(std::process::Stdio::null()).spawn().unwrap();
    assert_eq!(server.curl("-k @/"), HOME_PAGE);
    for mut connection in silent.into_iter().chain(stuck) {
        assert_eq!(connection.read(&mut [0]).unwrap(), 0);
    }
    wait_for("a client with no request to be dropped", || {
        idle.try_wait().unwrap()
    });
}

#[test]
fn copies_of_a_checkpoint_share_no_random_values() {
    #[expect(deprecated, reason = "the provider that the server has")]
    let mut provider = rustls::crypto::ring::default_provider();
    provider.kx_groups = vec![rustls::crypto::ring::kx_group::X25519];
    let config = rustls::ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(rustls::RootCertStore::empty())
        .with_no_client_auth();
    let client = rustls::ClientConnection::new(Arc::new(config), "localhost".try_into().unwrap());
    let mut hello = Vec::new();
    client.unwrap().write_tls(&mut hello).unwrap();

    let server = Server::start(Folder::new(), "");
    let mut seen = HashSet::new();
    // More than the seats, so some come from one template.
    for _ in 0..40 {
        let (mut connection, mut reply) = (server.connect(), [0; 127]);
        connection.write_all(&hello).unwrap();
        connection.read_exact(&mut reply).unwrap();
        let x25519_share = [0, 51, 0, 36, 0, 29, 0, 32];
        let share = memchr::memmem::find(&reply, &x25519_share).unwrap() + 8;
        assert!(
            seen.insert(reply[11..43].to_vec()),
            "the random value repeats"
        );
        assert!(
            seen.insert(reply[share..share + 32].to_vec()),
            "the key share repeats"
        );
    }
}

#[test]
fn the_log_is_prompt_and_cut() {
    for flags in ["", "--unpartitioned"] {
        let server = Server::start(Folder::new(), flags);
        let _visitor = server.visit("still connected");
        server.curl(&format!("-k @/{}", "x".repeat(5000)));
        let log = wait_for("both lines", || {
            let log = server.folder.read("log");
            (log.contains(" 200 GET /\n") && log.contains("x\n")).then_some(log)
        });
        assert_eq!(log.lines().map(str::len).max(), Some(256));
    }
}

#[test]
fn a_signer_that_dies_is_replaced() {
    let server = Server::start(Folder::with_key(P256), OWN_KEY);
    let signer = || processes_of("signer", server.process.id()).pop();
    let old = signer().unwrap();
    kill(Pid::from_raw(old.cast_signed()), Signal::SIGKILL).unwrap();
    wait_for("a new signer", || signer().filter(|new| *new != old));
    assert_eq!(server.curl("--cacert cert.pem @/"), HOME_PAGE);
}

#[test]
fn sigterm_and_ctrl_c_leave_nothing_behind() {
    for flags in ["", "--unpartitioned"] {
        for ctrl_c in [false, true] {
            let mut server = Server::start(Folder::new(), flags);
            assert!(server.address.starts_with("127.0.0.1:"));
            let _visitor = server.visit("still connected");
            let processes = descendants(server.process.id());
            let pid = Pid::from_raw(server.process.id().cast_signed());
            match ctrl_c {
                // The group that `start` made for this server.
                true => killpg(pid, Signal::SIGINT).unwrap(),
                false => kill(pid, Signal::SIGTERM).unwrap(),
            }
            assert!(wait_for("the end", || server.process.try_wait().unwrap()).success());
            assert!(server.folder.read("log").contains(" 200 GET /\n"));
            assert_eq!(server.folder.read("errors"), "");
            assert!(TcpStream::connect(&server.address).is_err());
            assert!(
                !processes
                    .iter()
                    .any(|pid| Path::new(&format!("/proc/{pid}")).exists())
            );
        }
    }
}
