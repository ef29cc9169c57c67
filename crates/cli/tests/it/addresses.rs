//! Grants by address and on Unix sockets, against servers of the tests' own on loopback.

use std::net::TcpListener;
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixListener;

use crate::support::{Bench, as_each_user, assert_refused};
use crate::views::by_mode;

/// With `pidfd_getfd` and without, as in a container. A view needs it.
fn settings() -> &'static [&'static str] {
    by_mode(&["", "python3 restrict.py 1 438"], &[""])
}

/// As each user, in each of those.
fn in_each_setting(test: impl Fn(&Bench, &dyn Fn(&str, &str) -> String)) {
    as_each_user(|bench| {
        bench.file("restrict.py", include_str!("../cases/restrict.py"));
        for launcher in settings() {
            test(bench, &|grants, code| {
                bench.attempt(&format!("{launcher} difc run {grants} --"), code)
            });
        }
    });
}

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port()
}

#[test]
fn an_address_grant_opens_that_address_alone() {
    let first = TcpListener::bind("127.0.2.1:0").unwrap();
    let port = first.local_addr().unwrap().port();
    let _second = TcpListener::bind(("127.0.2.2", port)).unwrap();
    let third = TcpListener::bind("[::1]:0").unwrap();
    let six = third.local_addr().unwrap().port();
    let to = |host: &str, port: u16| format!("socket.create_connection(('{host}', {port}))\n");
    let grants = format!("--connect 127.0.2.1:{port} --connect [::1]:{six}");
    in_each_setting(|bench, attempt| {
        let allowed = [
            to("127.0.2.1", port),
            to("::ffff:127.0.2.1", port),
            to("::1", six),
            format!("socket.create_connection(('127.0.2.1', {port}), 60, ('127.0.2.9', 0))"),
        ];
        assert_eq!(attempt(&grants, &allowed.concat()), "ok");
        assert_eq!(
            attempt(&format!("--connect localhost:{six}"), &to("::1", six)),
            "ok"
        );
        for (code, errno) in [
            (to("127.0.2.2", port), "EACCES"),
            (to("::ffff:127.0.2.2", port), "EACCES"),
            (
                "socket.socket().setsockopt(0, socket.IP_OPTIONS, b'\\1' * 4)".into(),
                "EPERM",
            ),
            (
                "socket.socket().setsockopt(1, socket.SO_BINDTODEVICE, b'lo')".into(),
                "EPERM",
            ),
        ] {
            assert_refused(&attempt(&grants, &code), errno, &code);
            assert_eq!(bench.attempt("", &code), "ok", "control: {code}");
        }
        assert_eq!(
            attempt(&format!("--connect 127.0.2.1:{port}"), &to("::1", six)),
            by_mode("EACCES", "ECONNREFUSED")
        );
    });
}

/// A server whose queue is full drops the next client's first packet, so that `connect` waits.
const CONNECTS: &str = "
import select, threading, time
address = ('127.0.2.3', PORT)
server = socket.socket(); server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
server.bind(address)
assert socket.socket().connect_ex(address) == errno.ECONNREFUSED
s = socket.socket(); s.setblocking(False)
assert s.connect_ex(address) == errno.EINPROGRESS
select.select([], [s], [])
assert s.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR) == errno.ECONNREFUSED

server.listen(0)
s = socket.socket(); s.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1); s.connect(address)
assert os.get_blocking(s.fileno()) and s.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
assert s.getpeername() == address and s.connect_ex(address) == errno.EISCONN
select.select([server], [], [])

late = socket.socket(); late.setblocking(False)
assert [late.connect_ex(address) for _ in 'ab'] == [errno.EINPROGRESS, errno.EALREADY]
late.close()

late = socket.socket(); late.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack('ll', 0, 50000))
assert late.connect_ex(address) == errno.EINPROGRESS
late.close()

def ring(*_): raise KeyError
signal.signal(signal.SIGALRM, ring); late = socket.socket()
try: signal.setitimer(signal.ITIMER_REAL, 0.1); late.connect(address); assert False
except KeyError: late.close()

late = socket.socket(); waiting = threading.Thread(target=late.connect, args=[address]); waiting.start()
while late.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1) != b'\\2': time.sleep(0.001)
signal.signal(signal.SIGUSR1, lambda *_: None); signal.siginterrupt(signal.SIGUSR1, False)
signal.pthread_kill(waiting.ident, signal.SIGUSR1)
os.chmod(os.environ['TMPDIR'], os.stat(os.environ['TMPDIR']).st_mode)
assert waiting.is_alive()
first = server.accept()[0]; waiting.join()
assert late.getpeername() == address
s.close(); assert first.recv(1) == b''
";

#[test]
fn connects_block_time_out_and_are_interrupted_as_they_are_unconfined() {
    let port = free_port();
    let code = CONNECTS.replace("PORT", &port.to_string());
    assert_eq!(Bench::new(None).attempt("", &code), "ok");
    in_each_setting(|_, attempt| {
        let grants = format!("--connect 127.0.2.3:{port} --listen 127.0.2.3:{port}");
        assert_eq!(attempt(&grants, &code), "ok");
    });
}

#[test]
fn listening_by_address() {
    let port = free_port();
    let on = |host: &str| {
        let family = if host.contains(':') {
            "AF_INET6"
        } else {
            "AF_INET"
        };
        format!("socket.create_server(('{host}', {port}), family=socket.{family}).close()\n")
    };
    in_each_setting(|bench, attempt| {
        let grants = format!("--listen 127.0.2.4:{port} --listen [::1]:{port}");
        assert_eq!(
            attempt(
                &grants,
                &[on("127.0.2.4"), on("::1"), on("127.0.2.4")].concat()
            ),
            "ok"
        );
        assert_eq!(
            attempt(&format!("--listen 0.0.0.0:{port}"), &on("127.0.2.5")),
            "ok"
        );
        // A view has a loopback of its own for these.
        assert_eq!(attempt(&grants, &on("127.0.2.5")), by_mode("EACCES", "ok"));
        assert_eq!(bench.attempt("", &on("127.0.2.5")), "ok");
        let dual = format!(
            "s = socket.create_server(('::', {port}), family=socket.AF_INET6, dualstack_ipv6=True)\n\
             assert s.getsockname()[0] == '::ffff:0.0.0.0'"
        );
        assert_eq!(attempt(&format!("--listen 0.0.0.0:{port}"), &dual), "ok");
        assert_eq!(
            attempt(&format!("--listen 0.0.0.0:{port}"), &on("::")),
            "EACCES"
        );
        let everywhere = format!("socket.socket().bind(('0.0.0.0', {port}))");
        assert_eq!(attempt(&grants, &everywhere), "EACCES");
        // In a view that is on its own loopback.
        assert_eq!(
            attempt(&grants, "socket.socket().listen()"),
            crate::views::by_mode("EACCES", "ok")
        );
    });
}

#[test]
fn a_unix_grant_opens_that_socket_alone() {
    let to = |path: &str| format!("socket.socket(socket.AF_UNIX).connect('{path}')\n");
    in_each_setting(|bench, attempt| {
        let _servers = ["open.sock", "../outside/closed.sock"].map(|name| {
            let _ = std::fs::remove_file(bench.path(name));
            let server = UnixListener::bind(bench.path(name)).unwrap();
            bench.own(&bench.path(name));
            server
        });
        let _ = symlink("open.sock", bench.path("link"));
        let grants = "--connect unix:open.sock --connect unix:later.sock --write .";
        assert_eq!(
            attempt(grants, &[to("open.sock"), to("link")].concat()),
            "ok"
        );
        assert_eq!(attempt(grants, &to("later.sock")), "ENOENT");
        assert_eq!(
            attempt(grants, &to("../outside/closed.sock")),
            by_mode("EACCES", "ENOENT")
        );
        // What a domain puts in the socket's place is not what was granted.
        let planted = format!(
            "os.symlink('../outside/closed.sock', 'later.sock')\n{}",
            to("later.sock")
        );
        assert_eq!(attempt(grants, &planted), by_mode("EACCES", "ELOOP"));
        assert_eq!(bench.attempt("", &to("later.sock")), "ok");
        std::fs::remove_file(bench.path("later.sock")).unwrap();
    });
}

#[test]
fn two_domains_talk_over_a_unix_socket_with_no_write_grant() {
    as_each_user(|bench| {
        bench.file("restrict.py", include_str!("../cases/restrict.py"));
        bench.policy(
            r#"main = "client"
            [domains.server]
            exec = ["python3", "-c", """
import socket
s = socket.socket(socket.AF_UNIX); s.bind('app.sock'); s.listen(); print(flush=True)
s.accept()[0].sendall(b'served')"""]
            listen = ["unix:app.sock"]
            stdout = "client"
            [domains.client]
            exec = ["python3", "-c", """
import socket
input(); s = socket.socket(socket.AF_UNIX); s.connect('app.sock'); print(s.recv(9).decode())"""]
            connect = ["unix:app.sock"]
            [[never]]
            from = "server"
            to = "net""#,
        );
        for launcher in settings() {
            // As a crash leaves it.
            drop(UnixListener::bind(bench.path("app.sock")).unwrap());
            bench.own(&bench.path("app.sock"));
            bench
                .sh(&format!("{launcher} difc run app.toml"))
                .printed("served\n");
            assert!(!bench.path("app.sock").exists());
        }

        let _live = UnixListener::bind(bench.path("app.sock")).unwrap();
        bench.own(&bench.path("app.sock"));
        let on = |path: &str| format!("socket.socket(socket.AF_UNIX).bind('{path}')");
        let run = "difc run --listen unix:app.sock --";
        assert_eq!(bench.attempt(run, &on("app.sock")), "EADDRINUSE");
        bench.refuses(
            "--listen unix:app.sock --read .",
            &on("other.sock"),
            "EACCES",
        );
    });
}

#[test]
fn a_wrong_flag_says_how_to_write_it() {
    let bench = Bench::new(None);
    bench
        .sh("difc run --connect https://a.test -- true")
        .failed(125, &["HOST:PORT"]);
    bench
        .sh("difc run --listen 0 -- true")
        .failed(125, &["from 1 to 65535"]);
}
