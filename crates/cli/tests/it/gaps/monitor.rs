//! Unmodified programs that try to stall, crash, exhaust or blind the monitor.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, waitpid};

use crate::not_run::not_run;
use crate::support::{Bench, as_each_user, eventually, is_root};

/// Makes `slow`, whose last close waits for ten minutes, since its peer never reads.
const LINGERING: &str = "
import array, socket, struct, sys, time
slow = socket.create_connection(('127.0.0.1', int(sys.argv[1])))
slow.setblocking(False)
try:
    while True: slow.send(bytes(1 << 16))
except BlockingIOError: pass
slow.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack('ii', 1, 600))
";

/// Sends it among many others, and lets go of it.
const NOTICES: &str = "
notices = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
print(flush=True); input()
notices.sendmsg([b'READY=1'], [(1, socket.SCM_RIGHTS, array.array('i', [0] * 99 + [slow.fileno()]))])
slow.close()
print(flush=True); time.sleep(99)
";

#[test]
fn a_notice_that_is_slow_to_close_holds_up_nothing() {
    as_each_user(|bench| {
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = server.local_addr().unwrap().port();
        bench.file("a.py", [LINGERING, NOTICES].concat());
        bench.policy(&format!(
            "main = 'b'
             domains.b = {{ exec = ['touch', 'made'], write = ['.'], after = ['a'] }}
             [domains.a]
             exec = ['python3', 'a.py', '{port}']
             read = ['a.py']
             connect = [{port}]
             stdin = 'terminal'
             ready = 'notify'"
        ));
        let mut command = bench.command("difc");
        command.args(["run", "app.toml"]);
        let mut difc = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let pid = nix::unistd::Pid::from_raw(difc.id().cast_signed());
        let mut lines = BufReader::new(difc.stdout.take().unwrap()).lines();
        lines.next().unwrap().unwrap();
        // In place of a race that the guest could win: it closes its copy before the monitor reads.
        kill(pid, Signal::SIGSTOP).unwrap();
        waitpid(pid, Some(WaitPidFlag::WUNTRACED)).unwrap();
        writeln!(difc.stdin.as_ref().unwrap()).unwrap();
        lines.next().unwrap().unwrap();
        kill(pid, Signal::SIGCONT).unwrap();
        eventually("the run has ended", || difc.try_wait().unwrap().is_some());
        assert!(difc.wait().unwrap().success() && bench.path("made").exists());
    });
}

/// A server at `s` with a full queue, at which each further `connect` waits.
const FULL: &str = "
import threading, time
server = socket.socket(socket.AF_UNIX); server.bind('s'); server.listen(0)
first = socket.socket(socket.AF_UNIX); first.connect('s')
";
const OWN_SOCKET: &str = "--listen unix:s --connect unix:s";

#[test]
fn no_timeout_is_too_long() {
    let patient = "s = socket.socket(socket.AF_UNIX)
s.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack('ll', 1 << 52, 0))
server.accept(); s.connect('s')";
    let (bench, code) = (Bench::new(None), [FULL, patient].concat());
    bench.allows(OWN_SOCKET, &code);
    assert_eq!(bench.attempt("", &code), "ok");
}

#[test]
fn waiting_calls_do_not_take_the_monitors_last_descriptors() {
    let crowd = "
resource.setrlimit(resource.RLIMIT_NOFILE, (300, 300))
errors = []
def wait(): errors.append(socket.socket(socket.AF_UNIX).connect_ex('s'))
for _ in range(200):
    threading.Thread(target=wait, daemon=True).start()
    os.utime(os.environ['TMPDIR'])
for _ in range(20): time.sleep(0.01); os.utime(os.environ['TMPDIR'])
";
    let bench = Bench::new(None);
    // With room above the soft limit every call waits. Without, some are turned away.
    for (limit, allowed) in [("-Sn", "[]"), ("-n", "[errno.EAGAIN]")] {
        let launcher = format!("ulimit {limit} 300; difc run {OWN_SOCKET} --");
        let code = format!("{FULL}{crowd}assert set(errors) <= set({allowed}), errors");
        assert_eq!(bench.attempt(&launcher, &code), "ok", "{limit}");
        let _ = std::fs::remove_file(bench.path("s"));
    }
}

#[test]
fn a_memory_limit_is_refused_where_processes_can_hide() {
    let bench = Bench::new(None);
    if !is_root() || bench.sh("unshare -m mount -t proc proc /proc").code != Some(0) {
        return not_run("it takes root to mount a /proc");
    }
    bench.policy("[domains.a]\nexec = ['true']\nlimits.memory = '64MiB'");
    let run = |options: &str| {
        bench.sh(&format!(
            "unshare -m sh -c 'mount -t proc {options} proc /proc &&
             TMPDIR=/tmp setpriv --reuid 65534 --regid 65534 --clear-groups difc run app.toml'"
        ))
    };
    run("").printed("");
    run("-o hidepid=invisible").failed(125, &["could hide its memory", "hidepid"]);
}

super::without_a_view! {
#[test]
fn a_program_that_asks_for_its_own_cpus_costs_no_thread() {
    let code = "import os
os.sched_getaffinity(os.getpid()); input('\\n')
os.getpriority(os.PRIO_PROCESS, os.getpid()); input('\\n')";
    as_each_user(|bench| {
        let mut command = bench.command("difc");
        command.args(["run", "--", "python3", "-c", code]);
        let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut difc = piped.spawn().unwrap();
        let mut lines = BufReader::new(difc.stdout.take().unwrap()).lines();
        // The second call is routed, which shows that a thread would be counted.
        for expected in [1, 2] {
            lines.next().unwrap().unwrap();
            let threads = std::fs::read_dir(format!("/proc/{}/task", difc.id())).unwrap();
            assert_eq!(threads.count(), expected);
            writeln!(difc.stdin.as_ref().unwrap()).unwrap();
        }
        assert!(difc.wait().unwrap().success());
    });
}
}
