//! Network grants, against servers of the tests' own on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::process::Stdio;

use crate::not_run::not_run;
use crate::support::{Bench, as_each_user, landlock_abi};
use crate::views::{by_mode, in_view};

fn server() -> (TcpListener, u16) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}

fn connect(port: u16) -> String {
    format!("socket.create_connection(('127.0.0.1', {port}))")
}

#[test]
fn no_grant_means_no_sockets() {
    as_each_user(|bench| {
        let (_server, port) = server();
        bench.refuses("", &connect(port), "EACCES");
        if !in_view() {
            bench.refuses("", "socket.socket(type=socket.SOCK_DGRAM)", "EACCES");
            bench.refuses(
                "",
                "socket.socket(socket.AF_NETLINK, socket.SOCK_RAW)",
                "EAFNOSUPPORT",
            );
        }
    });
}

#[test]
fn a_port_grant_opens_that_port_over_plain_tcp() {
    as_each_user(|bench| {
        let ((_open, open), (_closed, closed)) = (server(), server());
        let grant = format!("--connect {open}");
        bench.allows(&grant, &connect(open));
        bench.refuses(&grant, &connect(closed), "EACCES");
        let fast_open =
            format!("socket.socket().sendto(b'x', socket.MSG_FASTOPEN, ('127.0.0.1', {closed}))");
        bench.refuses(&grant, &fast_open, "ENOTSUP");
        let multipath = format!("socket.socket(proto=262).connect(('127.0.0.1', {closed}))");
        bench.refuses(&grant, &multipath, "EPROTONOSUPPORT");

        let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
        let port = udp.local_addr().unwrap().port();
        let send =
            format!("socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', ('127.0.0.1', {port}))");
        if in_view() {
            // These go to its own loopback, and `view::network` shows that they get no further.
            return;
        }
        bench.refuses(&grant, "socket.socket().listen()", "EACCES");
        bench.refuses(&format!("--connect {port}"), &send, "EACCES");
        bench.refuses(
            &grant,
            "s = socket.socket(); s.bind(('127.0.0.1', 0)); s.listen()",
            "EACCES",
        );
    });
}

super::without_a_view! {
#[test]
fn a_port_grant_reaches_name_servers() {
    let Ok(_resolver) = UdpSocket::bind("127.53.0.77:53") else {
        return not_run("it takes root to serve port 53");
    };
    let _over_tcp = TcpListener::bind("127.53.0.77:53").unwrap();
    let kind = if landlock_abi() >= 10 {
        "SOCK_DGRAM"
    } else {
        "SOCK_STREAM"
    };
    let ask = format!(
        "s = socket.socket(type=socket.{kind}); s.connect(('127.53.0.77', 53)); s.send(b'x')"
    );
    as_each_user(|bench| {
        bench.allows("--connect 443", &ask);
        bench.refuses("--listen 8443", &ask, "EACCES");
    });
}
}

#[test]
fn curl_fetches_from_a_granted_port() {
    let (listener, port) = server();
    let serving = std::thread::spawn(move || {
        let (mut client, _) = listener.accept().unwrap();
        BufReader::new(&client)
            .lines()
            .find(|line| line.as_ref().unwrap().is_empty());
        client.write_all(b"HTTP/1.0 200 OK\r\n\r\nhello\n").unwrap();
    });
    Bench::new(None)
        .sh(&format!(
            "difc run --connect {port} -- curl -sS http://localhost:{port}/"
        ))
        .printed("hello\n");
    serving.join().unwrap();
}

const SERVE: &str = "
import os, socket, sys
port = int(sys.argv[1])
def refused(act):
    try: act()
    except PermissionError: return True
# In a view these would be ports of its own loopback.
assert os.getppid() == 0 or refused(lambda: socket.socket().listen())
assert os.getppid() == 0 or refused(lambda: socket.socket().bind(('127.0.0.1', port + 1)))
# Trying the port first, as many servers do, must not leave it taken.
probe = socket.socket(); probe.bind((sys.argv[2], port)); probe.close()
server = socket.socket(); server.bind((sys.argv[2], port)); server.listen(1); server.listen(5)
print('ready', flush=True)
server.accept()[0].sendall(b'served')
server.close(); print('closed', flush=True); sys.stdin.read()
";

fn serves(bench: &Bench, host: &str, launcher: &str) {
    // Below the range that the kernel lends to other tests, and on an address of this test's own.
    let port = 20_000
        + u16::try_from(std::process::id() % 5_000).unwrap() * 2
        + u16::from(bench.is_root());
    bench.file("serve.py", SERVE);
    let script =
        format!("{launcher} difc run --read . --listen {port} -- python3 serve.py {port} {host}");
    let mut run = bench
        .script(&script)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(run.stdout.take().unwrap())
        .lines()
        .map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "ready");
    let mut reply = String::new();
    TcpStream::connect((host, port))
        .unwrap()
        .read_to_string(&mut reply)
        .unwrap();
    assert_eq!((&*reply, &*lines.next().unwrap()), ("served", "closed"));
    assert!(run.wait().unwrap().success());
}

#[test]
fn listening() {
    as_each_user(|bench| serves(bench, by_mode("127.0.1.1", "127.0.1.3"), ""));
}

super::without_a_view! {
#[test]
fn listening_where_descriptors_cannot_be_borrowed() {
    as_each_user(|bench| {
        bench.file("restrict.py", include_str!("../cases/restrict.py"));
        serves(bench, "127.0.1.2", "python3 restrict.py 1 438");
    });
}
}
