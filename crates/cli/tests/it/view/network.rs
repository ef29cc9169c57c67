//! A view's own loopback, beside grants on the real network.

use std::net::{TcpListener, UdpSocket};
use std::os::unix::net::UnixListener;

use super::{PRIVATE, Shell};
use crate::island::{on_an_island, web_server};
use crate::servers::free_port;
use crate::support::{Bench, as_each_user};

const OWN_SERVERS: &str = "
for family, host in (socket.AF_INET, '127.0.0.1'), (socket.AF_INET, '0.0.0.0'):
    for port in 0, 80:
        with socket.create_server((host, port), family=family) as server:
            with socket.create_connection(('localhost', server.getsockname()[1])) as client:
                client.send(b'x'); assert server.accept()[0].recv(1) == b'x'
unbound = socket.socket(); unbound.listen(); socket.create_connection(('localhost', unbound.getsockname()[1]))
udp = socket.socket(type=socket.SOCK_DGRAM); udp.bind(('127.0.0.1', 0))
udp.sendto(b'x', udp.getsockname()); assert udp.recv(1) == b'x'
unix = socket.socket(socket.AF_UNIX); unix.bind('/tmp/s'); unix.listen(); socket.socket(socket.AF_UNIX).connect('/tmp/s')
assert [name for _, name in socket.if_nameindex()] == ['lo']";

#[test]
fn servers_on_its_own_loopback_work_whatever_else_is_granted() {
    as_each_user(|bench| {
        let port = free_port();
        for grants in [
            String::new(),
            format!("--connect 127.0.0.9:{port}"),
            format!("--listen 127.0.0.9:{port}"),
            "--connect 9".into(),
            "--connect unix:s".into(),
        ] {
            bench.allows(&format!("--private {grants}"), OWN_SERVERS);
        }
    });
}

#[test]
fn event_loops_and_the_list_of_interfaces() {
    let node = "const server = require('http').createServer((_, reply) => reply.end(require('os').networkInterfaces().lo[0].address));
        server.listen(0, '127.0.0.1', () => require('http').get({ port: server.address().port, agent: false },
            reply => { reply.pipe(process.stdout); server.close() }))";
    // nginx puts a socket in its epoll set before it connects it.
    let epoll = "import select
server = socket.create_server(('127.0.0.1', 0)); client = socket.socket(); client.setblocking(False)
client.setsockopt(6, socket.TCP_NODELAY, 1); copy = client.dup(); watch = select.epoll(); watch.register(client, select.EPOLLIN)
client.connect_ex(server.getsockname()); peer = server.accept()[0]; peer.send(b'x')
assert watch.poll(30) == [(client.fileno(), select.EPOLLIN)] and copy.recv(1) == b'x' and client.getsockopt(6, socket.TCP_NODELAY)";
    as_each_user(|bench| {
        bench.file("serve.js", node);
        for grants in ["--private", "--private --connect 127.0.0.9:9"] {
            bench
                .sh(&format!("difc run {grants} --read . -- node serve.js"))
                .printed("127.0.0.1");
            bench.allows(grants, epoll);
        }
    });
}

#[test]
fn its_loopback_is_not_the_real_one() {
    as_each_user(|bench| {
        let (tcp, udp) = (
            TcpListener::bind("127.0.0.1:0").unwrap(),
            UdpSocket::bind("127.0.0.1:0").unwrap(),
        );
        let (port, udp_port) = (
            tcp.local_addr().unwrap().port(),
            udp.local_addr().unwrap().port(),
        );
        let send = |text: &str| {
            format!(
                "socket.socket(type=socket.SOCK_DGRAM).sendto(b'{text}', ('127.0.0.1', {udp_port}))"
            )
        };
        let connect = format!("socket.create_connection(('127.0.0.1', {port}))");
        for grants in [
            "--private",
            "--private --connect 9",
            "--private --connect 127.0.0.9:9",
        ] {
            bench.refuses(grants, &connect, "ECONNREFUSED");
            bench.allows(grants, &send("inside"));
        }
        assert_eq!(bench.attempt("", &send("control")), "ok");
        let mut first = [0; 7];
        udp.recv(&mut first).unwrap();
        assert_eq!(&first, b"control");

        let mut shell = Shell::start(bench, "difc run --private -- sh");
        let own = free_port();
        let reach =
            format!("python3 -c 'import socket; socket.create_connection((\"127.0.0.1\", {own}))'");
        shell.ask(&format!(
            "python3 -m http.server -b 127.0.0.1 {own} >/dev/null & until {reach}; do :; done"
        ));
        bench.sh(&reach).failed(1, &["ConnectionRefusedError"]);
    });
}

#[test]
fn a_grant_wins_over_its_own_loopback() {
    let (address, _) = web_server("127.0.0.1:0", "real");
    as_each_user(|bench| {
        let code = format!(
            "own = socket.create_server(('127.0.0.1', {}))
assert socket.create_connection(own.getsockname(), source_address=('127.0.0.5', 0)).getsockname()[0] == '127.0.0.5'
import urllib.request; assert urllib.request.urlopen('http://{address}', timeout=30).read() == b'real'",
            address.port()
        );
        bench.allows(&format!("--private --connect {address}"), &code);
    });
}

#[test]
fn a_socket_of_the_real_network_cannot_be_connected_anew() {
    on_an_island(|_| {
        web_server("127.0.0.2:8000", "");
        let (_, requests) = web_server("127.0.0.3:8000", "");
        let anew = "checked(libc.connect(real.fileno(), bytes(16), 16)); real.connect(('127.0.0.3', 8000)); real.send(b'GET /\\n\\n'); real.recv(1)";
        as_each_user(|bench| {
            let granted = format!("real = socket.create_connection(('127.0.0.2', 8000)); {anew}");
            let inherited = format!("real = socket.socket(fileno=3); {anew}");
            bench.file("lend", "exec 3<>/dev/tcp/127.0.0.2/8000; exec \"$@\"");
            assert_ne!(
                bench.attempt("difc run --private --connect 127.0.0.2:8000 --", &granted),
                "ok"
            );
            assert_ne!(
                bench.attempt("bash lend difc run --private --keep-fd 3 --", &inherited),
                "ok"
            );
            assert!(requests.lock().unwrap().is_empty());
            assert_eq!(bench.attempt("bash lend", &inherited), "ok");
            assert_eq!(requests.lock().unwrap().drain(..).count(), 1);
        });
    });
}

#[test]
fn a_unix_socket_in_a_grant_is_closed_on_every_kernel() {
    as_each_user(|bench| {
        let _server = UnixListener::bind(bench.path("agent")).unwrap();
        bench.own(&bench.path("agent"));
        let connect = "socket.socket(socket.AF_UNIX).connect('agent')";
        assert_eq!(bench.attempt("", connect), "ok");
        for cap in ["", "DIFC_MAX_LANDLOCK_ABI=8"] {
            let run = |grants: &str| {
                bench.attempt(&format!("{cap} difc run --private {grants} --"), connect)
            };
            assert_eq!(
                [
                    run("--read ."),
                    run("--write ."),
                    run("--connect unix:agent")
                ],
                ["EACCES", "EACCES", "ok"],
                "{cap}"
            );
        }
    });
}

#[test]
fn a_unix_socket_has_the_name_that_it_was_bound_to() {
    as_each_user(|bench| {
        let bind = "s = socket.socket(socket.AF_UNIX); s.bind('app.sock'); os.chmod('app.sock', 0o660); s.listen(); assert s.getsockname() == 'app.sock', s.getsockname()";
        for launcher in ["difc run --", PRIVATE] {
            assert_eq!(
                bench.attempt(&launcher.replace("run", "run --listen unix:app.sock"), bind),
                "ok"
            );
        }
    });
}

#[test]
fn any_free_port_without_a_view() {
    let any_port = "--listen localhost:0";
    let (other, _) = web_server("127.0.0.1:0", "");
    as_each_user(|bench| {
        bench.allows(any_port, "server = socket.create_server(('127.0.0.1', 0)); socket.create_connection(server.getsockname())");
        bench.allows(
            any_port,
            "assert socket.create_server(('0.0.0.0', 0)).getsockname()[0] == '127.0.0.1'",
        );
        bench.refuses(
            any_port,
            &format!("socket.create_server(('127.0.0.1', {}))", free_port()),
            "EACCES",
        );
        bench.refuses(
            any_port,
            &format!("socket.create_connection(('127.0.0.1', {}))", other.port()),
            "EACCES",
        );
    });
    let bench = Bench::new(None);
    bench.policy("domains.a = { exec = ['true'], listen = ['localhost:0'] }\n[[never]]\nfrom = 'a'\nto = 'net'");
    bench.sh("difc run app.toml").failed(125, &["net"]);
    bench.file(
        "app.toml",
        bench
            .read("app.toml")
            .replace("listen = ['localhost:0']", "private = true"),
    );
    bench.sh("difc run app.toml").printed("");
}

#[test]
fn a_port_that_the_kernel_picks_is_not_on_the_real_network() {
    let bench = Bench::new(None);
    let serve = "import socket, sys; s = socket.socket(); s.listen(); print(s.getsockname()[1], flush=True); sys.stdin.read()";
    let look =
        "read -r port; grep -c \":$(printf %04X $port) 00000000:0000 0A\" /proc/net/tcp; echo >go";
    for (launcher, count) in [("difc run --private --connect 1 --", "0\n"), ("", "1\n")] {
        let script = format!(
            "rm -f go; mkfifo go; cat go | {launcher} python3 -c '{serve}' | {{ {look}; }}"
        );
        bench.sh(&script).printed(count);
    }
}
