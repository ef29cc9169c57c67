//! What Landlock alone would allow, and what it denies, each beside an unconfined control.

mod kernels;
mod monitor;
mod stand_ins;
super::without_a_view! { mod collusion; mod filter; pub mod probe; mod threat_model; }
mod watching;

use super::without_a_view;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixDatagram, UnixListener};
use std::os::unix::process::CommandExt;

use crate::not_run::not_run;
use crate::support::{Bench, as_each_user, landlock_abi};
use crate::views::{by_mode, in_view};

#[test]
fn files_outside_the_grants() {
    as_each_user(|bench| {
        for code in [
            "open('../outside/secret').read()",
            "os.listdir('../outside')",
            "open('../outside/new', 'w')",
            "os.truncate('../outside/secret', 3)",
            by_mode("os.listdir('/tmp')", "os.listdir('/var/log')"),
            "open('/proc/1/cmdline')",
            "os.rename('../outside/new', 'moved')",
        ] {
            bench.refuses("--write .", code, "EACCES");
        }
        bench.refuses(
            "--read ../outside",
            "open('../outside/secret', 'a')",
            "EACCES",
        );
        bench.refuses(
            "--read ../outside --write .",
            "os.link('../outside/secret', 'link')",
            "EXDEV",
        );
    });
}

#[test]
fn mode_owner_and_times_outside_write_grants() {
    as_each_user(|bench| {
        bench.sh("ln -s ../outside/secret link");
        for code in [
            "os.chmod('../outside/secret', 0o640)",
            "os.chmod('link', 0o640)",
            "os.chmod('../outside', 0o750)",
            "os.chmod('secret', 0o640, dir_fd=os.open('../outside', os.O_PATH))",
            "os.fchmod(os.open('link', os.O_RDONLY), 0o640)",
            "os.chmod('/proc/self/fd/%d' % os.open('link', os.O_PATH), 0o640)",
            "os.chown('link', os.getuid(), os.getgid())",
            "os.utime('link', (1, 2))",
            "os.utime(os.open('link', os.O_RDONLY))",
        ] {
            bench.refuses("--write . --read ../outside", code, "EPERM");
        }
        // In a view these are its own, unless it can be handed one.
        let grants = by_mode("--write .", "--write . --connect unix:peer.sock");
        for code in [
            "os.fchmod(os.memfd_create('x'), 0o600)",
            "os.fchmod(os.pipe()[0], 0o666)",
        ] {
            bench.refuses(grants, code, "EPERM");
        }
        bench.refuses(
            "--write /",
            "os.fchmod(os.memfd_create('x'), 0o600)",
            "EPERM",
        );
        bench.allows(
            by_mode(
                "--write ../outside/secret",
                "--write ../outside/secret --read .",
            ),
            "os.chmod('link', 0o600)",
        );
        let before = bench.path("../outside").metadata().unwrap().permissions();
        // In a view, the folder above a grant is a stand-in.
        let confined = bench.attempt(
            "difc run --write ../outside/secret --",
            "os.chmod('../outside', 0o711)",
        );
        assert_eq!(
            (
                &*confined,
                bench.path("../outside").metadata().unwrap().permissions()
            ),
            (by_mode("EPERM", "ok"), before)
        );
        assert_eq!(bench.attempt("", "os.chmod('../outside', 0o711)"), "ok");
    });
}

#[test]
fn hiding_its_arguments_from_the_monitor() {
    as_each_user(|bench| {
        let undumpable = format!("checked(libc.prctl({}, 0, 0, 0, 0))", libc::PR_SET_DUMPABLE);
        let code = format!("{undumpable}; os.chmod('../outside/secret', 0o640)");
        bench.refuses("--write .", &code, "EPERM");
    });
}

#[test]
fn the_monitor_cannot_be_raced_with_a_symlink() {
    let race = "
import threading
open('mine', 'w')
def swap():
    while True:
        for target in 'mine', '../outside/secret':
            os.symlink(target, 'next'); os.rename('next', 'link')
threading.Thread(target=swap, daemon=True).start()
seen = set()
for turn in range(10**9):
    try: os.chmod('link', 0o777); seen.add(0)
    except OSError as error: seen.add(error.errno)
    if turn > 2000 and seen >= {0, REFUSED}: break
";
    let bench = Bench::new(None);
    let mode = || {
        bench
            .path("../outside/secret")
            .metadata()
            .unwrap()
            .permissions()
            .mode()
    };
    let before = mode();
    // In a view, a Unix socket has these calls checked.
    let (grants, refused) = by_mode(
        ("--write .", "errno.EPERM"),
        (
            "--write . --read ../outside --connect unix:peer.sock",
            "errno.EROFS",
        ),
    );
    bench.allows(grants, &race.replace("REFUSED", refused));
    assert_eq!(mode(), before);
}

#[test]
fn extended_attributes_and_file_flags() {
    as_each_user(|bench| {
        let grants = "--read ../outside";
        // Python names this errno by its other name.
        bench.refuses(
            grants,
            "os.setxattr('../outside/secret', 'user.x', b'data')",
            "ENOTSUP",
        );
        for read in [
            "assert os.getxattr('../outside/secret', 'user.x') == b'data'",
            "assert os.listxattr('../outside/secret') == ['user.x']",
        ] {
            bench.refuses("--write .", read, "ENOTSUP");
            bench.allows(grants, read);
        }
        bench.sh("ln -s ../outside/secret link").printed("");
        bench.refuses("--write .", "os.getxattr('link', 'user.x')", "ENOTSUP");
        bench.refuses(
            grants,
            "os.removexattr(os.open('link', 0), 'user.x')",
            "ENOTSUP",
        );
        let large = "open('f', 'w'); os.setxattr('f', 'user.y', bytes(3000)); assert os.getxattr('f', 'user.y') == bytes(3000)";
        bench.allows("--write .", large);
        let set_flags = "f = open('../outside/secret'); fcntl.ioctl(f, 0x40086602, fcntl.ioctl(f, 0x80086601, bytes(8)))";
        bench.refuses(grants, set_flags, "ENOTTY");
        bench.refuses(
            grants,
            "fcntl.fcntl(open('../outside/secret'), fcntl.F_SETLEASE, fcntl.F_RDLCK)",
            "EINVAL",
        );
    });
}

#[test]
fn inotify_on_a_denied_folder() {
    as_each_user(|bench| {
        let watch = "checked(libc.inotify_add_watch(libc.inotify_init1(0), b'../outside', 0x100))";
        bench.refuses("--write .", watch, "EACCES");
        bench.allows("--read ../outside", watch);
    });
}

#[test]
fn watching_others_read() {
    let watch = "w = libc.inotify_init1(os.O_NONBLOCK); checked(libc.inotify_add_watch(w, b'../outside', 0xfff))
open('../outside/secret').read(); os.read(w, 999)";
    as_each_user(|bench| {
        bench.refuses("--read ../outside", watch, "EAGAIN");
        let dnotify =
            "fcntl.fcntl(os.open('../outside', os.O_RDONLY), fcntl.F_NOTIFY, fcntl.DN_ACCESS)";
        bench.refuses("--read ../outside", dnotify, "EINVAL");
        bench.refuses(
            "--write /dev/null",
            "checked(libc.inotify_add_watch(libc.inotify_init1(0), b'/dev/null', 2))",
            "EACCES",
        );
    });
}

#[test]
fn storing_a_memory_policy_on_what_it_may_only_read() {
    let code = format!(
        "shared = os.memfd_create('shared'); os.ftruncate(shared, 4096)
readable = os.open(f'/proc/self/fd/{{shared}}', os.O_RDONLY)
libc.mmap.restype = ctypes.c_long
sender, receiver = [libc.mmap(None, 4096, 1, 1, readable, None) for _ in range(2)]
syscall({}, sender, 4096, 4, 0, 0, 0)
policy = ctypes.c_int(); syscall({}, ctypes.byref(policy), 0, 0, receiver, 2)
assert policy.value == 4",
        libc::SYS_mbind,
        libc::SYS_get_mempolicy,
    );
    if Bench::new(None).attempt("", &code) != "ok" {
        return not_run("this kernel has no memory policies");
    }
    as_each_user(|bench| bench.refuses("", &code, "EPERM"));
}

#[test]
fn opening_with_no_access_mode() {
    as_each_user(|bench| {
        bench.refuses("", "os.open('../outside/secret', 3)", "EACCES");
        bench.refuses(
            "",
            "syscall(437, -100, b'../outside/secret', struct.pack('3Q', 3, 0, 0), 24)",
            "ENOSYS",
        );
    });
}

super::without_a_view! {
#[test]
fn the_machines_sockets_in_its_own_proc_folder() {
    as_each_user(|bench| {
        bench.allows(
            "",
            "open('/proc/self/maps').read(); os.listdir('/proc/self/fd')",
        );
        bench.refuses("", "open('/proc/self/net/unix')", "EACCES");
        bench.refuses("", "open('/proc/thread-self/net/unix')", "EACCES");
    });
}
}

#[test]
fn a_script_gets_no_file_by_naming_it_in_its_first_line() {
    let bench = Bench::new(None);
    let secret = bench.path("../outside/secret").display().to_string();
    bench.file(
        "script",
        format!("#!/usr/bin/env -S -u {secret} head -qn1 {secret}\n"),
    );
    bench
        .sh("chmod +x script ../outside/secret; ./script | head -n1")
        .printed("secret\n");
    bench
        .sh("difc run -- ./script")
        .failed(1, &[by_mode("Permission denied", "No such file")]);
}

super::without_a_view! {
#[test]
fn what_the_promises_leave_out_is_as_documented() {
    let look = "os.stat('../outside/secret'); os.readlink('../outside/link')";
    let bench = Bench::new(None);
    bench.sh("ln -s target ../outside/link").printed("");
    bench.allows("", look);
    let other = std::process::id();
    let clock = format!("{}", !i64::from(other) << 3 | 2);
    bench.allows(
        "",
        &format!(
            "import time; os.getsid({other}); os.pidfd_open({other}); time.clock_gettime({clock})"
        ),
    );
}
}

#[test]
fn unix_sockets_of_others() {
    as_each_user(|bench| {
        let _stream = UnixListener::bind(bench.path("stream")).unwrap();
        let _datagram = UnixDatagram::bind(bench.path("datagram")).unwrap();
        bench.own(&bench.path("stream"));
        bench.own(&bench.path("datagram"));
        // Not even a write grant on their folder reaches them.
        bench.refuses(
            "--write .",
            "socket.socket(socket.AF_UNIX).connect('stream')",
            "EACCES",
        );
        let pair = "socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'x', 'datagram')";
        bench.refuses("--write .", pair, "EACCES");
        let name = format!("'\\0{}'", bench.path("").display());
        if !in_view() {
            bench.refuses(
                "",
                &format!("s = socket.socket(socket.AF_UNIX); s.bind({name}); s.listen()"),
                "EACCES",
            );
        }
    });
}

#[test]
fn abstract_unix_sockets_of_others() {
    use std::os::linux::net::SocketAddrExt;
    as_each_user(|bench| {
        let name = bench.path("").display().to_string();
        let address = std::os::unix::net::SocketAddr::from_abstract_name(&name).unwrap();
        let _listener = UnixListener::bind_addr(&address).unwrap();
        let errno = if landlock_abi() >= 9 {
            "EPERM"
        } else {
            "EACCES"
        };
        bench.refuses(
            "",
            &format!("socket.socket(socket.AF_UNIX).connect('\\0{name}')"),
            errno,
        );
    });
}

#[test]
fn its_own_unix_sockets_where_the_kernel_can_tell() {
    let serve = "a = socket.socket(socket.AF_UNIX); a.bind(os.environ['TMPDIR'] + '/s'); a.listen()
socket.socket(socket.AF_UNIX).connect(a.getsockname()); a.accept()";
    let expected = if landlock_abi() >= 9 || in_view() {
        "ok"
    } else {
        "EACCES"
    };
    as_each_user(|bench| assert_eq!(bench.attempt("difc run --", serve), expected));
}

super::without_a_view! {
#[test]
fn system_v_ipc() {
    as_each_user(|bench| {
        bench.refuses(
            "",
            "libc.shmctl(checked(libc.shmget(0, 4096, 0o600)), 0, None)",
            "EPERM",
        );
        bench.refuses(
            "",
            "libc.msgctl(checked(libc.msgget(0, 0o600)), 0, None)",
            "EPERM",
        );
        bench.refuses(
            "",
            "libc.semctl(checked(libc.semget(0, 1, 0o600)), 0, 0)",
            "EPERM",
        );
    });
}
}

#[test]
fn other_processes_of_the_user() {
    as_each_user(|bench| {
        // Without capabilities, as another domain would be.
        let mut peer = bench.command("setpriv");
        peer.args(if bench.is_root() {
            &["--bounding-set=-all"][..]
        } else {
            &["--no-new-privs"]
        });
        let mut peer = peer
            .args(["sleep", "120"])
            .process_group(0)
            .spawn()
            .unwrap();
        let pid = peer.id();
        crate::support::eventually("it sleeps", || {
            std::fs::read(format!("/proc/{pid}/comm")).unwrap() == b"sleep\n"
        });
        for code in [
            "resource.prlimit(PEER, resource.RLIMIT_CORE, (0, 0))",
            "resource.prlimit(PEER, resource.RLIMIT_CORE)",
            "os.sched_setaffinity(PEER, os.sched_getaffinity(0))",
            "os.sched_getaffinity(PEER)",
            "os.sched_setscheduler(PEER, os.SCHED_BATCH, os.sched_param(0))",
            "os.setpriority(os.PRIO_PROCESS, PEER, 19)",
            "os.getpriority(os.PRIO_USER, 0)",
            "os.setpgid(0, PEER)",
            "os.kill(PEER, signal.SIGCONT)",
            "signal.pidfd_send_signal(os.pidfd_open(PEER), signal.SIGCONT)",
            "checked(libc.ptrace(0x4206, PEER, 0, 0))",
        ] {
            bench.refuses("", &code.replace("PEER", &pid.to_string()), "EPERM");
        }
        for file in ["environ", "mem", "fd/0"] {
            bench.refuses(
                "--read /proc",
                &format!("open('/proc/{pid}/{file}')"),
                "EACCES",
            );
        }
        peer.kill().unwrap();
        peer.wait().unwrap();
    });
}

super::without_a_view! {
#[test]
fn its_keeper() {
    as_each_user(|bench| {
        bench.refuses("", "os.kill(os.getppid(), 0)", "EPERM");
        bench.refuses(
            "",
            "resource.prlimit(os.getppid(), resource.RLIMIT_CORE)",
            "EPERM",
        );
        bench.refuses(
            "--read /proc",
            "open('/proc/%d/mem' % os.getppid())",
            "EACCES",
        );
    });
}
}

#[test]
fn ways_around_the_filter() {
    as_each_user(|bench| {
        // These numbers are the same on every architecture.
        let ring = "syscall(425, 1, ctypes.create_string_buffer(120))";
        assert_eq!(bench.attempt("difc run --", ring), "ENOSYS");
        let clone3 = "syscall(435, struct.pack('8Q', 0, 0, 0, 0, signal.SIGCHLD, 0, 0, 0), 64) or os._exit(0)";
        bench.refuses("", clone3, "ENOSYS");
        let listener = format!(
            "allow = ctypes.create_string_buffer(struct.pack('HBBI', 6, 0, 0, 0x7fff0000)); libc.prctl(38, 1, 0, 0, 0)
syscall({}, 1, FLAGS, struct.pack('HP', 1, ctypes.addressof(allow)))",
            libc::SYS_seccomp
        );
        bench.refuses("", &listener.replace("FLAGS", "8"), "EBUSY");
        bench.allows("", &listener.replace("FLAGS", "0"));
        assert_eq!(
            bench.attempt("difc run --", "checked(libc.unshare(0x10000000))"),
            "EPERM"
        );
        for (name, code) in [
            ("io_uring", ring),
            ("user namespaces", "checked(libc.unshare(0x10000000))"),
        ] {
            if bench.attempt("", code) != "ok" {
                eprintln!("NO CONTROL: this machine refuses {name} to unconfined processes too");
            }
        }
    });
}

#[test]
fn typing_into_the_terminal() {
    let bench = Bench::new(None);
    bench.file("type.py", "import fcntl, termios\ntry: fcntl.ioctl(0, termios.TIOCSTI, b' '); print('typed')\nexcept OSError as e: print(e.strerror)");
    let typed = |launcher: &str| {
        bench
            .sh(&format!(
                "script -qec '{launcher} python3 type.py' /dev/null"
            ))
            .stdout
    };
    assert!(typed("difc run --read . --").contains("Inappropriate ioctl"));
    let control = typed("");
    // With dev.tty.legacy_tiocsti off, the kernel itself refuses an ordinary user.
    assert!(
        control.contains("typed") || control.contains("Input/output error"),
        "{control}"
    );
}

#[test]
fn root_has_no_capabilities_and_borrows_none() {
    as_each_user(|bench| {
        let sets = bench.sh("difc run -- awk '/^(Cap(Inh|Prm|Eff|Amb)|NoNewPrivs|Seccomp):/ { print $2 + 0 }' /proc/self/status");
        sets.printed("0\n0\n0\n0\n1\n2\n");
        if bench.is_root() {
            bench.file("f", "");
            bench.refuses("--write .", "os.chmod('f', 0o4755)", "EPERM");
            bench.refuses("--write .", "os.open('g', os.O_CREAT, 0o4755)", "EPERM");
            bench.refuses(
                "--write .",
                "os.chown('f', 1234, 1234)",
                by_mode("EPERM", "EINVAL"),
            );
            bench.refuses("--write .", "os.chmod('f', 0o600)", "EPERM");
            bench.refuses("--write .", "open('f')", "EACCES");
            bench.refuses("", "os.setuid(1234)", by_mode("EPERM", "EINVAL"));
            bench.refuses("", "open('/etc/shadow')", "EACCES");
        }
    });
}

/// A policy that runs `attempt.py` on its arguments, with more keys.
fn narrowed(bench: &Bench, keys: &str, code: &str) -> String {
    bench.policy(&format!("main = 'a'\n[domains.a]\nexec = ['env']\n{keys}"));
    bench.attempt("difc run app.toml --", code)
}

#[test]
fn denied_and_allowed_system_calls() {
    let bench = Bench::new(None);
    assert_eq!(narrowed(&bench, "", "os.getcwd()"), "ok");
    assert_eq!(
        narrowed(
            &bench,
            "syscalls.deny = ['mkdir', 'mkdirat']",
            "os.mkdir(os.environ['TMPDIR'] + '/a')"
        ),
        "EPERM"
    );
    let trace_me = "child = os.spawnlp(os.P_NOWAIT, 'sleep', 'sleep', '60')\ntry: checked(libc.ptrace(0x4206, child, 0, 0))\nfinally: os.kill(child, 9)";
    assert_eq!(narrowed(&bench, "", trace_me), by_mode("EPERM", "ok"));
    assert_eq!(
        narrowed(&bench, "syscalls.allow = ['ptrace']", trace_me),
        "ok"
    );
    assert_eq!(
        narrowed(
            &bench,
            "syscalls.allow = ['ptrace']",
            "checked(libc.ptrace(0x4206, os.getppid() or 1, 0, 0))"
        ),
        "EPERM"
    );

    // Even the calls that the launch itself makes can be denied to the program.
    bench.policy("[domains.a]\nexec = ['sh', '-c', 'echo ran; exec true']\nsyscalls.deny = ['execve', 'dup3', 'close_range']");
    let out = bench.sh("difc run app.toml");
    out.failed(126, &["Operation not permitted"]);
    assert_eq!(out.stdout, "ran\n");
}

#[test]
fn compute_and_no_system() {
    as_each_user(|bench| {
        let run = |keys: &str, script: &str| {
            bench.policy(&format!(
                "[domains.a]\nexec = ['sh', '-c', '{script}']\n{keys}"
            ));
            bench.sh("echo in | difc run app.toml")
        };
        for keys in ["system = false", "syscalls.base = 'compute'"] {
            run(keys, "read line; echo $line").printed("in\n");
            run(keys, "read line </etc/passwd")
                .failed(2, &[by_mode("Permission denied", "No such file")]);
            run(keys, "exec /bin/true").failed(
                by_mode(126, 127),
                &[by_mode("Permission denied", "not found")],
            );
        }
        run("", "read line </etc/passwd; /bin/true").printed("");
        run("system = false", "(echo forked); echo x >$TMPDIR/f").printed("forked\n");
        run("syscalls.base = 'compute'", "(echo forked); true").failed(2, &["fork"]);
    });
}
