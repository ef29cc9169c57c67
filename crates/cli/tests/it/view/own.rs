//! What programs take for granted, and a view has of its own.

use super::{PRIVATE, Shell};
use crate::support::as_each_user;

#[test]
fn hard_coded_names_are_its_own() {
    as_each_user(|bench| {
        let name = bench
            .path("..")
            .parent()
            .unwrap()
            .file_name()
            .unwrap()
            .display()
            .to_string();
        let files = format!("/tmp/{name}.x /var/tmp/{name}.x /dev/shm/{name}.x $HOME/.settings");
        let mut first = Shell::start(bench, "difc run --private -- sh");
        assert_eq!(
            first.ask(&format!("echo mine | tee {files} && cat {files}")),
            "mine\n".repeat(5)
        );
        assert_eq!(first.ask("echo $HOME"), bench.sh("echo $HOME").stdout);
        let list = format!("sh -c 'ls {files} 2>/dev/null | wc -l'");
        assert_eq!(first.ask(&list), "4\n");
        bench
            .sh(&format!("{list}; {PRIVATE} {list}"))
            .printed("0\n0\n");
    });
}

#[test]
fn a_grant_on_or_beneath_such_a_folder_gives_the_real_one() {
    as_each_user(|bench| {
        bench.file("../tmp/.gitconfig", "[user]\nname = Tess\n");
        bench.file("../tmp/.netrc", "password\n");
        let look = "sh -c 'git config user.name; touch ~/.new; ls -A ~'";
        bench
            .sh(&format!("difc run --private --read ~/.gitconfig -- {look}"))
            .printed("Tess\n.gitconfig\n.new\n");
        assert!(!bench.path("../tmp/.new").exists());
        bench
            .sh(&format!("difc run --private --write ~ -- {look}"))
            .printed("Tess\n.gitconfig\n.netrc\n.new\n");
        assert!(bench.path("../tmp/.new").exists());
    });
}

#[test]
fn nothing_else_exists() {
    as_each_user(|bench| {
        for path in ["../outside/secret", "/etc/shadow", "/var/log", "/run/lock"] {
            let code = format!("os.stat('{path}')");
            assert_eq!(bench.attempt(PRIVATE, &code), "ENOENT", "{path}");
            assert_eq!(bench.attempt("", &code), "ok", "{path}");
        }
    });
}

#[test]
fn every_process_can_ask_about_itself_and_its_children() {
    as_each_user(|bench| {
        let script = "sleep 60 & until grep -q sleep /proc/$!/comm; do :; done
            ps -eo comm= >/tmp/ps; sort /tmp/ps
            prlimit --pid $! --nofile=7:7; grep -c 'open files  *7 ' /proc/$!/limits
            kill $!; wait";
        bench.file("ask", script);
        bench
            .sh("difc run --private --read ask -- sh ask")
            .printed("ps\nsh\nsleep\n1\n");
        let node = "sh -c 'node -p \"process.memoryUsage().rss > 0\"; true'";
        bench.sh(&format!("{PRIVATE} {node}")).printed("true\n");
    });
}

#[test]
fn debuggers_and_sanitizers() {
    let leak = "#include <stdlib.h>\nint main(void) { return !malloc(77); }\n";
    as_each_user(|bench| {
        bench.file("leak.c", leak);
        bench
            .sh("gcc -g -o plain leak.c && gcc -fsanitize=address -o leak leak.c")
            .printed("");
        let run = "difc run --private --read . --";
        bench
            .sh(&format!("{run} sh -c './leak; exit $?'"))
            .failed(1, &["77 byte(s) leaked"]);
        let debugged = bench.sh(&format!(
            "{run} gdb -batch -ex 'break main' -ex run -ex backtrace ./plain"
        ));
        assert!(
            debugged.stdout.contains("#0  main () at leak.c:2"),
            "{debugged:#?}"
        );
    });
}

#[test]
fn process_1_is_out_of_reach() {
    as_each_user(|bench| {
        // It shares the launcher's memory.
        for (code, errno) in [
            ("open('/proc/1/cmdline')", "ENOENT"),
            ("open('/proc/1/mem')", "ENOENT"),
            ("syscall(438, os.pidfd_open(1), 0, 0)", "EPERM"),
            ("checked(libc.ptrace(0x4206, 1, 0, 0))", "EPERM"),
            ("os.kill(1, 64)", "EPERM"),
            ("resource.prlimit(1, resource.RLIMIT_NOFILE)", "EPERM"),
            ("os.setpriority(os.PRIO_PROCESS, 1, 5)", "EPERM"),
        ] {
            assert_eq!(bench.attempt(PRIVATE, code), errno, "{code}");
            let child = "import subprocess, time; child = subprocess.Popen(['sleep', '9']); pid = child.pid";
            let code = code
                .replace("'/proc/1/", "f'/proc/{pid}/")
                .replace("(1", "(pid")
                .replace(", 1,", ", pid,");
            assert_eq!(
                bench.attempt(
                    PRIVATE,
                    &format!("{child}\ntry: {code}\nfinally: child.kill(); child.wait()")
                ),
                "ok",
                "{code}"
            );
        }
    });
}

#[test]
fn terminals_semaphores_and_shared_memory() {
    let uses = [
        "import subprocess; a, b = os.openpty(); subprocess.run(['tty'], stdin=b, stdout=b); assert b'/dev/pts/0' in os.read(a, 99)",
        "import multiprocessing; pool = multiprocessing.Pool(2); assert pool.map(abs, [-1]) == [1]; pool.close(); pool.join()",
        "checked(libc.shmget(0, 4096, 0o1600)); checked(libc.semget(0, 1, 0o1600)); checked(libc.msgget(0, 0o1600))",
        "checked(libc.shm_open(b'/x', os.O_CREAT | os.O_RDWR, 0o600))",
        "checked(libc.mq_open(b'/x', os.O_CREAT | os.O_RDWR, 0o600, None))",
    ];
    as_each_user(|bench| {
        for code in uses {
            assert_eq!(bench.attempt(PRIVATE, code), "ok", "{code}");
            assert_ne!(bench.attempt("difc run --", code), "ok", "{code}");
        }
    });
}

#[test]
fn system_v_memory_is_not_shared() {
    as_each_user(|bench| {
        let key = "python3 -c 'import ctypes, sys; print(ctypes.CDLL(None).shmget(0xd1fc, 1, int(sys.argv[1], 8)) >= 0)'";
        let mut first = Shell::start(bench, "difc run --private -- sh");
        assert_eq!(first.ask(&format!("{key} 1600; {key} 0")), "True\nTrue\n");
        bench
            .sh(&format!("{key} 0; {PRIVATE} {key} 0"))
            .printed("False\nFalse\n");
    });
}

#[test]
fn a_search_of_the_folders_above_finds_nothing_and_does_not_fail() {
    as_each_user(|bench| {
        bench.file("package.json", "broken");
        bench.file(
            "project/main.js",
            "console.log(require('fs').readdirSync('..'))",
        );
        bench
            .sh("cd project; difc run --private --read . -- node main.js")
            .printed("[ 'project' ]\n");
        assert_ne!(bench.sh("cd project; node main.js").code, Some(0));
    });
}

#[test]
fn file_work_is_not_interrupted_by_signals() {
    let code = "import shutil
os.chdir('/tmp'); open('a', 'w').close()
signal.signal(signal.SIGALRM, lambda *_: None); signal.setitimer(signal.ITIMER_REAL, 1e-4, 1e-4)
try:
    for _ in range(3000): shutil.copy2('a', 'b'); os.chown('b', -1, -1)
finally: signal.setitimer(signal.ITIMER_REAL, 0)";
    as_each_user(|bench| assert_eq!(bench.attempt(PRIVATE, code), "ok"));
}

#[test]
fn a_copy_keeps_the_entries_of_other_users() {
    as_each_user(|bench| {
        bench.sh("touch a; chmod 600 a; setfacl -m u:daemon:rw,g:daemon:r a; setfattr -n user.x -v y a").printed("");
        bench
            .sh("difc run --private --write . -- cp -a a b")
            .printed("");
        let describe = |name: &str| {
            bench
                .sh(&format!(
                    "getfacl -c {name}; getfattr -d {name} | tail -n+2"
                ))
                .stdout
        };
        assert!(describe("a").contains("user:daemon:rw-"));
        assert_eq!(describe("b"), describe("a"));
    });
}

#[test]
fn its_folders_hold_no_more_than_its_memory() {
    as_each_user(|bench| {
        let fill = "head -c 100M /dev/zero >/var/tmp/full";
        super::shell_policy(bench, "limits.memory = '64MiB'");
        bench
            .sh(&format!("difc run app.toml -- -c '{fill}'"))
            .failed(1, &["No space left"]);
        bench.sh(&format!("{PRIVATE} sh -c '{fill}'")).printed("");
    });
}
