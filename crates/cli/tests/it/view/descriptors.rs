//! What an instance inherits belongs to the old mounts and the old network.

use super::{PRIVATE, shell_policy};
use crate::support::as_each_user;

#[test]
fn an_inherited_file_keeps_its_mode() {
    as_each_user(|bench| {
        for (redirection, flags, number) in [("<", "", 0), ("3<", "--keep-fd 3", 3)] {
            let stream = format!("{redirection}../outside/secret");
            for code in [
                format!("os.fchmod({number}, 0o644)"),
                format!("os.utime('/proc/self/fd/{number}')"),
            ] {
                let confined = format!("{stream} difc run --private {flags} --");
                assert_eq!(bench.attempt(&confined, &code), "EPERM", "{code}");
                assert_eq!(bench.attempt(&stream, &code), "ok", "{code}");
            }
        }
    });
}

#[test]
fn so_do_the_null_device_and_the_terminal() {
    as_each_user(|bench| {
        assert_eq!(bench.attempt(PRIVATE, "os.utime(0)"), "EROFS");
        assert_eq!(bench.attempt("", "os.utime(0)"), "ok");
        bench.file("open", "stty size >/dev/null && chmod 600 /proc/self/fd/0 2>/dev/null && echo changed || echo kept");
        bench
            .sh("script -qec 'difc run --private --read open -- sh open; sh open' /dev/null")
            .printed("kept\r\nchanged\r\n");
    });
}

#[test]
fn an_inherited_folder_leads_round_no_cover() {
    as_each_user(|bench| {
        bench.file("p/.env", "SECRET\n");
        bench.file("p/plain", "plain\n");
        shell_policy(
            bench,
            "write = [{ path = 'p', except = ['.env'] }]\nfds.3 = 'inherit'",
        );
        let read = "-c 'cat /proc/self/fd/3/plain /proc/self/fd/3/.env' 3<p";
        bench.sh(&format!("sh {read}")).printed("plain\nSECRET\n");
        let confined = bench.sh(&format!("difc run app.toml -- {read}"));
        confined.failed(1, &["Permission denied"]);
        assert_eq!(confined.stdout, "plain\n");
    });
}

#[test]
fn the_terminal_is_given_back_after_an_interactive_shell() {
    let drive = "import os, pty, sys
pid, terminal = pty.fork()
if not pid: os.execlp('sh', 'sh', '-c', sys.argv[1] + ' bash --norc -i; echo back=$?; read line; echo got=$line')
seen = b''
def after(words, keys):
    global seen
    while words not in seen: seen += os.read(terminal, 999)
    seen = seen.split(words, 1)[1]; os.write(terminal, keys)
after(b'bash-', b'sh -c \"echo slee\"\"\"\"ping; exec sleep 60\"\\n')
after(b'sleeping', b'\\x1a')
after(b'Stopped', b'kill -9 %1; while kill -0 %1; do sleep .01; done; exit 3\\n')
after(b'back=3', b'typed\\n')
after(b'got=typed', b'')
print(os.waitpid(pid, 0)[1])";
    as_each_user(|bench| {
        bench.file("drive.py", drive);
        for launcher in ["env", PRIVATE] {
            bench
                .sh(&format!("python3 drive.py '{launcher}'"))
                .printed("0\n");
        }
    });
}

#[test]
fn a_signal_to_its_group_stays_in_the_view() {
    as_each_user(|bench| {
        // The outer shell leads a session that this test has made.
        let run = |launcher: &str| {
            bench.file("group", format!("trap 'echo outside' USR1; {launcher} sh -c 'trap \"echo inside\" USR1; kill -USR1 0'; true"));
            bench.sh("setsid -w sh group")
        };
        run("").printed("inside\noutside\n");
        run(PRIVATE).printed("inside\n");
    });
}
