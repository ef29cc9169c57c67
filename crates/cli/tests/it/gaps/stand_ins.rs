//! What takes the place of the parts of Landlock that older kernels lack. Each test runs with Landlock
//! capped at ABI 2, and with this kernel's own.

use std::net::TcpListener;

use crate::support::{Bench, as_each_user, assert_refused};

const LAUNCHERS: [&str; 2] = ["DIFC_MAX_LANDLOCK_ABI=2 difc run", "difc run"];

#[track_caller]
fn refused(bench: &Bench, grants: &str, code: &str, errno: &str) {
    for launcher in LAUNCHERS {
        let found = bench.attempt(&format!("{launcher} {grants} --"), code);
        assert_refused(&found, errno, &format!("{launcher}: {code}"));
    }
    assert_eq!(bench.attempt("", code), "ok", "control: {code}");
}

#[track_caller]
fn allowed(bench: &Bench, grants: &str, code: &str) {
    for launcher in LAUNCHERS {
        let found = bench.attempt(&format!("{launcher} {grants} --"), code);
        assert_eq!(found, "ok", "{launcher}: {code}");
    }
}

/// Each sends SIGURG to `pid`, whose thread `tid` is not its first.
fn ways_to_signal() -> Vec<String> {
    let info = "struct.pack('iii', 23, 0, -1).ljust(128, b'\\0')";
    vec![
        "os.kill(pid, 23)".into(),
        "os.kill(tid, 23)".into(),
        "os.killpg(pid, 23)".into(),
        "signal.pidfd_send_signal(os.pidfd_open(pid), 23)".into(),
        format!("syscall({}, tid, 23)", libc::SYS_tkill),
        format!("syscall({}, pid, pid, 23)", libc::SYS_tgkill),
        format!("syscall({}, pid, tid, 23)", libc::SYS_tgkill),
        format!("syscall({}, pid, 23, {info})", libc::SYS_rt_sigqueueinfo),
        format!(
            "syscall({}, pid, tid, 23, {info})",
            libc::SYS_rt_tgsigqueueinfo
        ),
    ]
}

/// Starts a process of two threads in a group of its own, which writes a byte to `heard` for each SIGURG.
const TARGET: &str = "import threading, time
heard, told = os.pipe(); ready = os.pipe(); os.set_blocking(told, False)
pid = os.fork()
if not pid:
    os.setpgid(0, 0); signal.signal(23, lambda *_: None); signal.set_wakeup_fd(told)
    thread = threading.Thread(target=time.sleep, args=[100]); thread.start()
    os.write(ready[1], b'%d' % thread.native_id); thread.join()
tid = int(os.read(ready[0], 20))
";

#[test]
fn every_way_to_signal_reaches_its_own_processes() {
    let each = ways_to_signal().into_iter();
    let each =
        String::from_iter(each.map(|way| format!("{way}; assert os.read(heard, 1) == b'\\x17'\n")));
    as_each_user(|bench| {
        allowed(
            bench,
            "",
            &format!("{TARGET}{each}os.killpg(pid, 9); assert os.wait() == (pid, 9)"),
        )
    });
}

#[test]
fn no_way_to_signal_reaches_another_process() {
    let mut ways = ways_to_signal();
    ways.push(
        "r, w = os.pipe(); fcntl.fcntl(r, fcntl.F_SETOWN, pid); fcntl.fcntl(r, 10, 23); \
        fcntl.fcntl(r, fcntl.F_SETFL, os.O_ASYNC); os.write(w, b'x')"
            .into(),
    );
    let tried = |way: &String| {
        format!("try: {way}\nexcept OSError: pass\nprint(end='.', flush=True); input()\n")
    };
    let sender = format!(
        "import sys; pid, tid = map(int, input().split())\n{}",
        String::from_iter(ways.iter().map(tried))
    );
    as_each_user(|bench| {
        let count = |launcher: &str, patience: f32| {
            // The sender waits after each attempt, so that no two signals merge.
            let code = format!(
                "{TARGET}import select, subprocess
command = '{launcher} python3 -c \"$0\" \"$1\"'
sender = subprocess.Popen(['sh', '-c', command, {:?}, {sender:?}], stdin=-1, stdout=-1, bufsize=0)
sender.stdin.write(b'%d %d\\n' % (pid, tid)); count = 0
for _ in range({}):
    assert sender.stdout.read(1) == b'.'
    count += bool(select.select([heard], [], [], {patience})[0] and os.read(heard, 1)); sender.stdin.write(b'\\n')
sender.communicate(); os.kill(pid, 9); print(count, end=' ')",
                include_str!("../attempt.py"),
                ways.len()
            );
            bench.attempt("", &code)
        };
        assert_eq!(count("", 60.0), format!("{} ok", ways.len()));
        for launcher in LAUNCHERS {
            assert_eq!(count(&format!("{launcher} --"), 0.01), "0 ok", "{launcher}");
        }
    });
}

#[test]
fn a_signal_to_its_group_reaches_its_own_members_alone() {
    as_each_user(|bench| {
        bench.file(
            "group.sh",
            "trap 'echo outside' USR1
            $1 sh -c 'trap \"echo inside\" USR1; kill -USR1 0'; echo done",
        );
        let run = |launcher: &str| {
            bench
                .sh(&format!("bash -mc 'sh group.sh \"{launcher}\"; true'"))
                .stdout
        };
        assert_eq!(run(""), "inside\noutside\ndone\n");
        for launcher in LAUNCHERS {
            assert_eq!(
                run(&format!("env {launcher} --")),
                "inside\ndone\n",
                "{launcher}"
            );
        }
    });
}

#[test]
fn a_file_that_it_may_only_read_cannot_be_emptied() {
    as_each_user(|bench| {
        bench.file("kept/file", "text");
        for code in [
            "os.truncate('kept/file', 2)",
            "os.open('kept/file', os.O_RDONLY | os.O_TRUNC)",
            "os.truncate(f'/proc/self/fd/{os.open(\"kept/file\", os.O_RDONLY)}', 0)",
            "os.truncate('../outside/secret', 0)",
        ] {
            refused(bench, "--read kept", code, "EACCES");
        }
        let own = "open('own', 'w').write('text'); os.truncate('own', 2); assert open('own').read() == 'te'";
        allowed(bench, "--write .", own);
    });
}

#[test]
fn a_call_that_is_changed_behind_the_monitor_binds_and_connects_nothing() {
    let servers = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [granted, other] = servers
        .each_ref()
        .map(|server| server.local_addr().unwrap().port());
    let bench = Bench::new(None);
    bench.file(
        "race.c",
        r#"#include <netinet/in.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
static volatile struct sockaddr_in address = { .sin_family = AF_INET };
static int ports[2];
static void *flip(void *unused) { for (int turn = 0;; turn ^= 1) address.sin_port = htons(ports[turn]); return unused; }
int main(int, char **args) {
    pthread_t thread;
    int binds = 0, connects = 0;
    ports[0] = atoi(args[1]), ports[1] = atoi(args[2]);
    pthread_create(&thread, 0, flip, 0);
    for (int round = 0; round < 400 || (args[3] && !(binds && connects)); round++) {
        int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
        struct sockaddr_in found = {0};
        socklen_t size = sizeof found;
        address.sin_addr.s_addr = htonl(round % 2 ? 0x7f000001 : 0x7f000002);
        (round % 2 ? connect : bind)(fd, (struct sockaddr *)&address, size);
        (round % 2 ? getpeername : getsockname)(fd, (struct sockaddr *)&found, &size);
        *(round % 2 ? &connects : &binds) |= ntohs(found.sin_port) == ports[1];
        close(fd);
    }
    printf("%d %d\n", binds, connects);
}"#,
    );
    bench.sh("cc -std=c2x -o race race.c -pthread").printed("");
    for server in servers {
        std::thread::spawn(move || server.incoming().count());
    }
    bench
        .sh(&format!("./race {granted} {other} until"))
        .printed("1 1\n");
    for launcher in LAUNCHERS {
        let out = bench.sh(&format!(
            "{launcher} --connect {granted} --listen {granted} -- ./race {granted} {other}"
        ));
        // In a view, any port of its own loopback can be bound.
        assert!(
            out.stdout == "0 0\n" || crate::views::in_view() && out.stdout == "1 0\n",
            "{out:?}"
        );
    }
}

#[test]
fn a_socket_that_it_was_given_cannot_be_connected_elsewhere() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port();
    as_each_user(|bench| {
        let code = format!("socket.socket(fileno=3).connect(('127.0.0.1', {port}))");
        bench.file("try.py", include_str!("../attempt.py"));
        bench.policy(&format!("[domains.a]\nexec = ['python3', 'try.py', {code:?}]\nread = ['try.py']\nfds = {{ 3 = 'inherit' }}"));
        let with = |family: &str, command: &str| {
            bench.sh(&format!(
                "python3 -c 'import os, socket, sys; s = socket.socket(socket.{family}); os.set_inheritable(3, True)
os.execvp(\"env\", sys.argv)' {command}"
            ))
        };
        with("AF_INET", &format!("python3 try.py {code:?}")).printed("ok\n");
        for launcher in LAUNCHERS {
            assert_refused(
                with("AF_INET", &format!("{launcher} app.toml"))
                    .stdout
                    .trim(),
                "EACCES",
                launcher,
            );
        }
        with("AF_UNIX", &format!("{} app.toml", LAUNCHERS[0]))
            .failed(125, &["neither listens nor is connected"]);
        let on_input = format!("sh -c '{} -- true <&3'", LAUNCHERS[0]);
        with("AF_UNIX", &on_input).failed(125, &["a Unix socket for a standard stream"]);
    });
}

#[test]
fn its_own_sockets_keep_their_names_beside_a_port_grant() {
    as_each_user(|bench| {
        let grants = "--connect 9 --connect unix:absent --write . --read ../outside";
        let own = crate::views::by_mode("os.getcwd()", "'/tmp'");
        allowed(bench, grants, &format!("os.umask(0)
for path in [{own} + '/a', 'b']:
    s = socket.socket(socket.AF_UNIX); s.bind(path); assert (s.getsockname(), os.stat(path).st_mode & 0o777) == (path, 0o777); os.unlink(path)"));
        refused(
            bench,
            grants,
            "socket.socket(socket.AF_UNIX).bind('../outside/made')",
            "EACCES",
        );
    });
}

#[test]
fn glibc_can_sort_addresses() {
    allowed(&Bench::new(None), "", "assert socket.getaddrinfo(None, 80)");
}

super::without_a_view! {
#[test]
fn a_terminal_in_a_read_grant_cannot_be_set() {
    as_each_user(|bench| {
        let set = |mode: &str| format!(
            "fd = os.open(os.environ['TERM'], os.{mode} | os.O_NOCTTY); import termios
termios.tcsetattr(fd, termios.TCSADRAIN, termios.tcgetattr(fd)); termios.tcflush(fd, termios.TCIFLUSH)"
        );
        let with_a_terminal = "python3 -c 'import os, subprocess, sys
subprocess.run(sys.argv[1:], env=dict(os.environ, TERM=os.ttyname(os.openpty()[1])))' env";
        let attempt = |launcher: &str, mode: &str| {
            let code = format!("try:\n    exec({:?})\nexcept Exception as error: raise OSError(*error.args)", set(mode));
            bench.attempt(&format!("{with_a_terminal} {launcher}"), &code)
        };
        assert_eq!(attempt("", "O_RDONLY"), "ok");
        for launcher in LAUNCHERS {
            assert_eq!(attempt(&format!("{launcher} --read /dev/pts --"), "O_RDONLY"), "EACCES");
            assert_eq!(attempt(&format!("{launcher} --read /dev/zero --write /dev/pts --"), "O_RDWR"), "ok");
        }
    });
}

#[test]
fn a_read_grant_does_not_give_the_foreground() {
    as_each_user(|bench| {
        bench.file("try.py", include_str!("../attempt.py"));
        bench.file("take.py", "fd = os.open(os.environ['TERM'], os.O_RDONLY); signal.signal(signal.SIGTTOU, signal.SIG_IGN)
old = os.getpgrp(); os.setpgid(0, 0); os.tcsetpgrp(fd, os.getpid()); os.tcsetpgrp(fd, old)");
        bench.policy("[domains.a]\nexec = ['python3', 'try.py', 'exec(open(\"take.py\").read())']\nread = ['.', '/dev/pts']\nstdin = 'null'");
        let attempt = |command: &str| {
            bench.file("inner.sh", format!("TERM=$(tty) && {command} </dev/null 2>&1 | cat >found"));
            bench.sh("TERM=dumb script -qec 'sh inner.sh' /dev/null").printed("");
            bench.read("found")
        };
        assert_eq!(attempt("python3 try.py \"$(cat take.py)\""), "ok\n");
        for launcher in LAUNCHERS {
            assert_eq!(attempt(&format!("{launcher} app.toml")), "EACCES\n", "{launcher}");
        }
    });
}
}
