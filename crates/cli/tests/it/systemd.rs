//! Socket activation and the readiness protocol, against sockets of the tests' own.

use std::net::TcpStream;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

use nix::sys::signal::Signal;

use crate::servers::{Running, free_port};
use crate::support::{Bench, as_each_user, eventually};

/// Passes listening sockets as systemd does: `NAMES COMMAND…`. Their ports go to the file `ports`.
const ACTIVATE: &str = r#"
import os, socket, sys
held = [socket.create_server(("127.0.0.1", 0)) for _ in sys.argv[1].split(":")]
for number, each in enumerate(held, 3):
    assert each.fileno() == number
    each.set_inheritable(True)
print(*[each.getsockname()[1] for each in held], file=open("ports", "w"), flush=True)
os.environ.update(LISTEN_FDS=str(len(held)), LISTEN_FDNAMES=sys.argv[1], LISTEN_PID=str(os.getpid()))
os.execvp(sys.argv[2], sys.argv[2:])
"#;

/// Tells each client what it was told, and fails.
const SERVER: &str = r#"
import os, socket
assert os.environ["LISTEN_PID"] == str(os.getpid())
server = socket.socket(fileno=3)
server.listen()
server.accept()[0].sendall("{LISTEN_FDS} {LISTEN_FDNAMES}".format(**os.environ).encode())
os._exit(1)
"#;

fn activated(bench: &Bench) {
    bench.file("activate.py", ACTIVATE);
    bench.file("server.py", SERVER);
    bench.policy(
        "[domains.a]\nexec = ['python3', 'server.py']\nread = ['server.py']
         fds = { 3 = 'systemd:http', 4 = 'systemd:admin' }\nrestart = 'on-failure'",
    );
}

#[test]
fn a_socket_from_systemd_reaches_its_domain_and_outlasts_a_crash() {
    as_each_user(|bench| {
        activated(bench);
        bench.file("ports", "");
        let mut command = bench.command("python3");
        command.args([
            "activate.py",
            "admin:unused:http",
            "difc",
            "run",
            "app.toml",
        ]);
        let _difc = Running(command.stderr(std::process::Stdio::null()).spawn().unwrap());
        eventually("there are ports", || bench.read("ports").ends_with('\n'));
        let ports = bench.read("ports");
        let http: u16 = ports.split_whitespace().nth(2).unwrap().parse().unwrap();
        for _ in 0..2 {
            let client = TcpStream::connect(("127.0.0.1", http)).unwrap();
            client
                .set_read_timeout(Some(Duration::from_secs(60)))
                .unwrap();
            assert_eq!(std::io::read_to_string(client).unwrap(), "2 http:admin");
        }
    });
}

#[test]
fn sockets_that_do_not_match_the_policy_are_refused() {
    let bench = Bench::new(None);
    activated(&bench);
    let cases = [
        ("", "start difc from a socket unit"),
        (
            "LISTEN_FDS=2 LISTEN_FDNAMES=http:admin LISTEN_PID=1",
            "passed no socket named `http`",
        ),
        ("python3 activate.py web:admin", "it passed `web`, `admin`"),
        ("python3 activate.py http:http:admin", "named `http` is 2"),
    ];
    for (launcher, words) in cases {
        bench
            .sh(&format!("{launcher} difc run app.toml"))
            .failed(125, &[words]);
    }
    bench.policy("domains.a = { exec = ['true'], fds.3 = 'inherit' }");
    let out = bench.sh("python3 activate.py http difc run app.toml");
    out.failed(125, &["write \"systemd:http\""]);
}

/// Each way in which a program may say that it is ready.
const NOTIFIERS: [&str; 3] = [
    "s = unix(); s.sendto(b'STATUS=x', where); s.sendto(b'A=1\\nREADY=1', where)",
    "s = unix(); s.connect(where); s.send(b'READY=1\\n')",
    "assert os.system('systemd-notify --ready') == 0",
];

fn notifying(bench: &Bench, code: &str, rest: &str) {
    let head = "import os, socket, time\nwhere = os.environ['NOTIFY_SOCKET']\n\
                unix = lambda: socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)";
    bench.file("a.py", format!("{head}\n{code}"));
    let a = "[domains.a]\nexec = ['python3', 'a.py']\nwrite = ['.']\nready = 'notify'";
    bench.policy(&format!("{rest}\n{a}"));
}

const FOLLOWER: &str =
    "main = 'b'\ndomains.b = { exec = ['cat', 'made'], read = ['.'], after = ['a'] }";

#[test]
fn a_domain_says_when_it_is_ready() {
    as_each_user(|bench| {
        for (notify, rest) in NOTIFIERS.into_iter().zip(["", "time.sleep(99)", ""]) {
            let code = format!("open('made', 'w').write('done')\n{notify}\n{rest}");
            notifying(bench, &code, FOLLOWER);
            bench.sh("rm -f made; difc run app.toml").printed("done");
        }
    });
    let bench = Bench::new(None);
    let code = "unix().sendto(b'STATUS=READY=1', where); unix().sendto(b'x' * 9000, where)";
    notifying(&bench, code, FOLLOWER);
    bench
        .sh("difc run app.toml")
        .failed(1, &["`b` was not started"]);
}

fn manager(address: &SocketAddr) -> UnixDatagram {
    let socket = UnixDatagram::bind_addr(address).unwrap();
    socket
        .set_read_timeout(Some(Duration::from_secs(60)))
        .unwrap();
    socket
}

fn hear(socket: &UnixDatagram) -> String {
    let mut buffer = [0; 256];
    let length = socket.recv(&mut buffer).unwrap();
    String::from_utf8_lossy(&buffer[..length]).into_owned()
}

#[test]
fn a_notifying_domain_reaches_no_other_socket() {
    let bench = Bench::new(None);
    let other = manager(&SocketAddr::from_pathname(bench.path("other")).unwrap());
    let code = "import sys
for act in [lambda s: s.sendto(b'confined', 'other'), lambda s: (s.connect('other'), s.send(b'confined'))]:
    try: act(unix())
    except OSError: pass";
    notifying(&bench, code, "");
    bench.sh("difc run app.toml").printed("");
    bench
        .sh("sed -i s/confined/control/g a.py; NOTIFY_SOCKET= python3 a.py")
        .printed("");
    assert_eq!(hear(&other), "control");
}

#[test]
fn systemd_hears_when_every_domain_is_ready_and_nothing_that_they_say() {
    as_each_user(|bench| {
        let (path, port) = (bench.path("../tmp/notify"), free_port());
        let name = format!("@{}", path.display());
        let addresses = [
            (SocketAddr::from_pathname(&path), &name[1..]),
            (SocketAddr::from_abstract_name(&name[1..]), &name),
        ];
        let code = "unix().sendto(b'STATUS=secret\\nREADY=1', where); time.sleep(99)";
        let server = format!(
            "[domains.b]\nexec = ['python3', '-m', 'http.server', '-b', '127.0.0.1', '{port}']
             listen = [{port}]\nready = 'listen'\nafter = ['a']\nstdout = 'null'"
        );
        notifying(bench, code, &server);
        for (address, variable) in addresses {
            let systemd = manager(&address.unwrap());
            bench.own(&path);
            let mut command = bench.command("difc");
            command
                .args(["run", "app.toml"])
                .env("NOTIFY_SOCKET", variable);
            let mut difc = Running(command.spawn().unwrap());
            assert_eq!(hear(&systemd), "READY=1");
            TcpStream::connect(("127.0.0.1", port)).unwrap();
            difc.signal(Signal::SIGTERM);
            assert_eq!(hear(&systemd), "STOPPING=1");
            difc.status();
        }
    });
}

#[test]
fn a_last_step_that_is_ready_by_its_exit_makes_the_run_ready() {
    let bench = Bench::new(None);
    let systemd = manager(&SocketAddr::from_pathname(bench.path("notify")).unwrap());
    let steps = "domains.a = { exec = ['true'], ready = 'exit' }
        domains.b = { exec = ['echo'], ready = 'exit', after = ['a'], stdout = { file = 'log' } }";
    for main in ["", "main = 'b'"].repeat(5) {
        bench.policy(&format!("{main}\n{steps}"));
        bench
            .sh("NOTIFY_SOCKET=$PWD/notify difc run app.toml")
            .printed("");
        assert_eq!(hear(&systemd), "READY=1");
        if !main.is_empty() {
            assert_eq!(hear(&systemd), "STOPPING=1");
        }
    }
    bench.policy("main = 'a'\ndomains.a = { exec = ['false'], ready = 'exit' }");
    bench
        .sh("NOTIFY_SOCKET=$PWD/notify difc run app.toml")
        .failed(1, &[]);
    assert_eq!(hear(&systemd), "STOPPING=1");
}

super::without_a_view! {
/// The call has this number on every architecture.
const WITHOUT_OPENAT2: &str = "python3 restrict.py 38 437";

#[test]
fn logs_and_modes_work_without_openat2_and_a_view_is_refused_by_name() {
    as_each_user(|bench| {
        bench.file("restrict.py", include_str!("../cases/restrict.py"));
        bench.folder("data");
        bench.policy(
            "[domains.a]\nexec = ['sh', '-c', 'cd data; touch own; ln -s own link; ln -s ../../outside/secret out;  chmod 604 link; chmod 606 out /proc/self/root$PWD/own 2>&-; echo logged']
             write = ['data']\nstdout = { file = 'log' }",
        );
        let modes = "stat -c %a data/own ../outside/secret; cat log";
        bench
            .sh(&format!("chmod 600 ../outside/secret; {WITHOUT_OPENAT2} difc run app.toml; {modes}"))
            .printed("604\n600\nlogged\n");
        bench.sh("chmod 606 data/out; stat -c %a ../outside/secret").printed("606\n");

        bench.sh(&format!("{WITHOUT_OPENAT2} difc run --private -- true")).failed(125, &["`openat2`", "DynamicUser="]);
        let doctor = bench.sh(&format!("{WITHOUT_OPENAT2} difc doctor"));
        assert!(doctor.stdout.contains("no private view, since a seccomp filter refuses `openat2`"), "{doctor:?}");
    });
}

#[test]
fn routed_calls_work_without_process_vm_readv() {
    as_each_user(|bench| {
        bench.file("restrict.py", include_str!("../cases/restrict.py"));
        bench.file("file", "");
        let refusing = format!("python3 restrict.py 1 {}", nix::libc::SYS_process_vm_readv);
        bench.sh(&format!("{refusing} difc run --write . -- chmod 604 file; stat -c %a file")).printed("604\n");
    });
}

#[test]
fn as_process_1_it_reaps_orphans_and_passes_none_of_that_on() {
    let bench = Bench::new(None);
    bench.file("confined.sh", "touch up; until [ -e done ]; do sleep 0.02; done; exit 7");
    // Its subshell leaves orphans, as a command that `kubectl exec` starts can.
    bench.file(
        "visitor.sh",
        "until [ -e up ]; do sleep 0.02; done
         for orphan in $(for _ in 1 2 3; do sleep 0.05 >/dev/null & echo $!; done); do
             while [ -e /proc/$orphan ]; do sleep 0.02; done
         done
         touch done",
    );
    let init = "sh visitor.sh & exec difc run --write . -- sh confined.sh";
    bench.sh(&format!("unshare -rpf --kill-child --mount-proc sh -c '{init}'")).failed(7, &[]);
}
}
