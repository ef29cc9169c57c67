//! Flaws that some supported kernels have.

use std::net::TcpListener;

use crate::not_run::not_run;
use crate::support::{Bench, as_each_user};

/// Runs the rest of its arguments where one call, with a given third argument, gives an error.
const MOCK: &str = r#"import ctypes, os, struct, sys
number, third, errno = map(int, sys.argv[1:4])
steps = [(0x20, 0, 0, 0), (0x15, 0, 3, number), (0x20, 0, 0, 32), (0x15, 0, 1, third) if third else (5, 0, 0, 0),
         (6, 0, 0, 0x50000 | errno), (6, 0, 0, 0x7FFF0000)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
libc, long = ctypes.CDLL(None), ctypes.c_ulong
assert libc.prctl(38, long(1), long(0), long(0), long(0)) == 0
assert libc.prctl(22, long(2), struct.pack("HP", len(steps), ctypes.addressof(code))) == 0
os.execvp(sys.argv[4], sys.argv[4:])"#;

#[test]
fn a_scope_that_is_reported_and_not_enforced() {
    let bench = Bench::new(None);
    bench.file("mock.py", MOCK);
    let idle = "python3 mock.py 446 0 0";
    let out = bench.sh(&format!("{idle} difc run -- echo ran"));
    out.failed(125, &["does not enforce it"]);
    assert_eq!(out.stdout, "");
    let doctor = bench.sh(&format!("{idle} difc doctor"));
    assert!(
        doctor.code == Some(1) && doctor.stdout.contains("does not enforce"),
        "{doctor:#?}"
    );
}

#[test]
fn a_bind_mount_whose_folders_could_be_moved_out() {
    let bench = Bench::new(None);
    bench.file("mock.py", MOCK);
    let mounted = |command: &str| {
        bench.sh(&format!(
            "mkdir -p a/b c d; unshare -rm sh -c 'mount --bind a/b c && {command}'"
        ))
    };
    if mounted("true").code != Some(0) {
        return not_run("it takes root or user namespaces to mount");
    }
    let unmended = format!("python3 mock.py 444 2 {}", libc::EINVAL);
    mounted(&format!("{unmended} difc run --write a -- true")).failed(125, &["erratum 3"]);
    mounted(&format!(
        "{unmended} difc run --write c --write d --read a -- echo ran"
    ))
    .printed("ran\n");
}

#[test]
fn signals_by_way_of_a_files_owner() {
    as_each_user(|bench| {
        let own = |owner: &str| format!("fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, {owner})");
        bench.refuses("", &own("-(os.setpgid(0, 0) or os.getpgrp())"), "EPERM");
        bench.allows("", &own("os.getpid()"));
        let extended = "fcntl.fcntl(os.pipe()[0], 15, struct.pack('ii', 2, os.getpgrp()))";
        bench.refuses("", extended, "EINVAL");
    });
}

#[test]
fn signals_by_way_of_a_terminal() {
    as_each_user(|bench| {
        bench.file(
            "try.py",
            "import fcntl, os, struct, termios
for fd in [os.pipe()[0], 0]:
    for ask in [(fcntl.fcntl, fcntl.F_SETFL, os.O_ASYNC), (fcntl.ioctl, termios.FIOASYNC, struct.pack('i', 1))]:
        try: ask[0](fd, *ask[1:]); print('set', end=' ')
        except PermissionError: print('refused', end=' ')
        fcntl.fcntl(fd, fcntl.F_SETFL, 0)",
        );
        let on_a_terminal = |command: &str| {
            let out = bench.sh(&format!(
                "script -qec \"trap '' IO; {command}; true\" /dev/null"
            ));
            out.stdout.trim().to_owned()
        };
        assert_eq!(on_a_terminal("python3 try.py"), "set set set set");
        bench.policy("[domains.a]\nexec = ['python3', 'try.py']\nread = ['try.py']");
        assert_eq!(
            on_a_terminal("difc run app.toml | cat"),
            "set set refused refused"
        );
    });
}

super::without_a_view! {
/// Python takes EINTR from `connect` to mean that the connection is under way.
#[test]
fn a_signal_does_not_leave_a_connection_to_a_port_unmade() {
    if crate::support::landlock_abi() < 4 {
        return not_run("before Landlock ABI 4 every `connect` is routed, and can give EINTR");
    }
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port();
    let code = format!(
        "signal.signal(signal.SIGALRM, lambda *_: None); signal.setitimer(signal.ITIMER_REAL, 1e-4, 1e-4)
for _ in range(2000): socket.create_connection(('127.0.0.1', {port})).getpeername()
signal.setitimer(signal.ITIMER_REAL, 0)"
    );
    std::thread::spawn(move || server.incoming().take(2000).count());
    Bench::new(None).allows(&format!("--connect {port} --listen 127.0.0.1:9"), &code);
}
}
