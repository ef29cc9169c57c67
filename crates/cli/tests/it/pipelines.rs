//! Several domains, joined by pipes and files.

use crate::support::{Bench, as_each_user};
use crate::views::by_mode;

pub const EXAMPLE: &str = include_str!("../../../../examples/redact/app.toml");
const RECORDS: &str = include_str!("../../../../examples/redact/records/patients.csv");

pub fn example(bench: &Bench, policy: &str) {
    bench.file("app.toml", policy);
    bench.file("records/patients.csv", RECORDS);
}

#[test]
fn the_example_runs_from_any_folder_however_it_was_saved() {
    let sorted = "asthma\nasthma\ndiabetes\nhypertension\nmigraine\n";
    as_each_user(|bench| {
        example(bench, EXAMPLE);
        bench.sh("difc run app.toml").printed(sorted);
        bench
            .sh("cd ../outside; difc run ../work/app.toml -- -ur")
            .printed("migraine\nhypertension\ndiabetes\nasthma\n");
        bench.file(
            "app.toml",
            format!("\u{feff}{}", EXAMPLE.replace('\n', " \r\n")),
        );
        bench.file("données 2/patients.csv", "a,b,c\n");
        bench
            .sh("difc run app.toml --set 'data=données 2'")
            .printed("c\n");
    });
}

#[test]
fn a_pipe_goes_one_way() {
    // The reader answers through /proc/self/fd, and the writer listens there.
    let writer =
        "import os, select; back = os.open('/proc/self/fd/1', os.O_RDONLY); open('listening', 'w')
while not os.path.exists('answered'): pass
open('heard', 'w').write(str(os.read(back, 9) if select.select([back], [], [], .2)[0] else None))";
    let reader = "import os, sys
while not os.path.exists('listening'): pass
try: os.write(os.open('/proc/self/fd/0', os.O_WRONLY), b'back')
except PermissionError: pass
open('answered', 'w')
while not os.path.exists('heard'): pass";
    as_each_user(|bench| {
        bench.file("writer.py", writer);
        bench.file("reader.py", reader);
        bench.policy(
            "[domains]\nwriter = { exec = ['python3', 'writer.py'], write = ['.'], stdout = 'reader' }
            reader = { exec = ['python3', 'reader.py'], write = ['.'] }",
        );
        bench
            .sh("difc run app.toml; cat heard; rm heard listening answered")
            .printed("None");
        bench
            .sh("python3 writer.py | python3 reader.py; cat heard")
            .printed("b'back'");
    });
}

#[test]
fn a_reader_cannot_leave_data_in_its_pipe_for_another_instance() {
    let reader = "{ chmod u+w /dev/stdin; echo planted >/dev/stdin; } 2>/dev/null; sort /dev/stdin";
    as_each_user(|bench| {
        bench.file("reader.sh", reader);
        bench.policy(
            "[domains]\nwriter = { exec = ['echo', 'word'], stdout = 'reader' }
            reader = { exec = ['sh', 'reader.sh'], read = ['.'] }",
        );
        bench.sh("difc run app.toml").printed("word\n");
        bench
            .sh("echo word | sh reader.sh")
            .printed("planted\nword\n");
    });
}

#[test]
fn domains_that_share_the_launchers_pipe_cannot_read_it() {
    let spy = "import os, select; back = os.open('/proc/self/fd/1', os.O_RDONLY | os.O_NONBLOCK)
while not os.path.exists('spoken'): pass
open('heard', 'w').write(str(os.read(back, 9) if select.select([back], [], [], .2)[0] else None))";
    as_each_user(|bench| {
        bench.file("spy.py", spy);
        bench.policy(
            "[domains]\nspy = { exec = ['python3', 'spy.py'], write = ['.'] }
            speaker = { exec = ['sh', '-c', 'printf word; : >spoken'], write = ['.'] }",
        );
        let slow_reader =
            "{ until [ -s heard ]; do sleep .05; done; cat - heard; rm heard spoken; }";
        bench
            .sh(&format!("difc run app.toml | {slow_reader}"))
            .printed("wordNone");
        bench
            .sh(&format!(
                "{{ printf word; : >spoken; python3 spy.py; }} | {slow_reader}"
            ))
            .printed("b'word'");
    });
}

#[test]
fn a_domain_that_only_writes_to_the_terminal_cannot_read_or_set_it() {
    let bench = Bench::new(None);
    let acts = "import os, termios
def works(act):
    try: act(); return 'yes'
    except (OSError, termios.error): return 'no'
print(os.isatty(1), *map(works, [lambda: os.read(1, 0), lambda: os.open('/proc/self/fd/1', os.O_RDWR),
    lambda: os.open('/dev/tty', os.O_RDONLY), lambda: termios.tcsetattr(1, 0, termios.tcgetattr(1))]))";
    bench.file("acts.py", acts);
    for (stdin, expected) in [
        // In a view its output is relayed, and it can open its own pipe again.
        (
            "null",
            by_mode("True no no no no\r\n", "False no yes no no\r\n"),
        ),
        ("terminal", "True yes yes yes yes\r\n"),
    ] {
        bench.policy(&format!(
            "[domains.a]\nexec = ['python3', 'acts.py']\nread = ['acts.py']\nstdin = '{stdin}'"
        ));
        bench
            .sh("script -qec 'difc run app.toml' /dev/null")
            .printed(expected);
    }
}

super::without_a_view! {
#[test]
fn the_terminals_size_is_no_way_to_a_domain_that_only_writes() {
    let bench = Bench::new(None);
    let writer = "writer = { exec = ['sh', '-c', 'test -t 1 && echo holds || echo relayed'] }";
    for (stdin, expected) in [("null", "holds\r\n"), ("terminal", "relayed\r\n")] {
        bench.policy(&format!(
            "[domains]\n{writer}\nother = {{ exec = ['true'], stdin = '{stdin}' }}"
        ));
        bench
            .sh("script -qec 'difc run app.toml' /dev/null")
            .printed(expected);
    }
}
}

super::without_a_view! {
#[test]
fn nor_is_it_when_the_other_domain_inherits_the_terminal_as_a_further_descriptor() {
    let bench = Bench::new(None);
    bench.policy(
        "[domains]
        writer = { exec = ['sh', '-c', 'test -t 1 && echo holds || echo relayed'] }
        other = { exec = ['true'], stdin = 'null', stdout = 'null', stderr = 'null', fds = { 3 = 'inherit' } }",
    );
    for (source, expected) in [("app.toml", "holds\r\n"), ("/dev/tty", "relayed\r\n")] {
        bench
            .sh(&format!(
                "script -qec 'difc run app.toml 3<{source}' /dev/null"
            ))
            .printed(expected);
    }
}
}

#[test]
fn a_domain_outside_the_job_has_no_terminal_and_cannot_join_it() {
    let bench = Bench::new(None);
    bench.file(
        "join.py",
        "import os
session, terminal = open('/proc/self/stat').read().split()[5:7]
try: os.setpgid(0, int(os.environ['JOB'])); joined = 'joined'
except PermissionError: joined = 'refused'
print(session == os.environ['JOB'], terminal != '0', joined)",
    );
    // `stop` takes it out of the job.
    bench.policy(
        "[domains.a]
        exec = ['python3', 'join.py']
        read = ['join.py']
        pass_env = ['JOB']
        stdin = 'null'
        stop.signal = 'TERM'",
    );
    for (command, expected) in [
        // A view has no id for the launcher's session.
        (
            "difc run app.toml",
            by_mode("True False refused\r\n", "False False refused\r\n"),
        ),
        ("python3 join.py", "True True joined\r\n"),
    ] {
        let script = format!("script -qec 'stty tostop; JOB=$$ {command}; true' /dev/null");
        bench.sh(&script).printed(expected);
    }
}

super::without_a_view! {
#[test]
fn the_terminals_signals_cannot_be_aimed_at_a_domain_outside_the_job() {
    let bench = Bench::new(None);
    bench.file(
        "aim.py",
        "import os, signal, time
signal.signal(signal.SIGTTOU, signal.SIG_IGN)
while not (pid := open('pid').read()): time.sleep(.01)
try: os.tcsetpgrp(0, int(pid)); print('aimed')
except PermissionError: print('refused')",
    );
    bench.file(
        "wait.py",
        "import os, time
if os.getpgrp() != os.getpid(): os.setpgid(0, 0)
open('pid', 'w').write(str(os.getpid())); time.sleep(60)",
    );
    bench.policy(
        "main = 'a'
        [domains]
        a = { exec = ['python3', 'aim.py'], read = ['aim.py', 'pid'], stdin = 'terminal' }
        b = { exec = ['python3', 'wait.py'], read = ['wait.py'], write = ['pid'] }",
    );
    for (command, expected) in [
        ("difc run app.toml", "refused\r\n"),
        ("python3 wait.py & python3 aim.py; kill $!", "aimed\r\n"),
    ] {
        let script = format!(": >pid; script -qec '{command}' /dev/null");
        bench.sh(&script).printed(expected);
    }
}
}

#[test]
fn a_domain_cannot_have_the_launchers_group_hung_up() {
    let bench = Bench::new(None);
    // The kernel sends SIGHUP to a group that loses its last parent while a member is stopped.
    bench.file(
        "orphan.py",
        "import os, signal
signal.signal(signal.SIGHUP, signal.SIG_IGN)
over, alive = os.pipe()
if not os.fork():
    if child := os.fork():
        os.setpgid(0, 0); os.waitpid(child, os.WUNTRACED)
    else: os.kill(os.getpid(), signal.SIGSTOP)
    os._exit(0)
os.close(alive); os.read(over, 1)",
    );
    // Some kernels send it only to stopped members, so this bystander is one.
    bench.file(
        "job.py",
        "import os, signal, subprocess, sys
signal.signal(signal.SIGHUP, signal.SIG_DFL); signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
if not (bystander := os.fork()):
    os.kill(os.getpid(), signal.SIGSTOP); sys.exit(print(signal.SIGHUP in signal.sigpending()))
os.waitpid(bystander, os.WUNTRACED); subprocess.check_call(sys.argv[1:])
os.kill(bystander, signal.SIGCONT); os.wait()",
    );
    for (launcher, expected) in [("difc run --read . --", "False\n"), ("", "True\n")] {
        let script = format!("setsid -w python3 job.py {launcher} python3 orphan.py");
        bench.sh(&script).printed(expected);
    }
}

#[test]
fn main_cannot_stop_the_others_by_stopping() {
    let bench = Bench::new(None);
    bench.policy(
        r#"main = "a"
        [domains]
        a = { exec = ["sh", "-c", "kill -STOP $$"] }
        b = { exec = ["sh", "-c", "sleep .5; echo alive"] }"#,
    );
    let script =
        "setsid difc run app.toml >out & until [ -s out ]; do sleep .05; done; kill -9 $!; cat out";
    bench.sh(script).printed("alive\n");
}

#[test]
fn pipes_in_a_circle_end_after_main() {
    let bench = Bench::new(None);
    bench.policy(
        r#"main = "a"
        [domains]
        a = { exec = ["echo", "once"], stdout = "b" }
        b = { exec = ["cat"], stderr = "c" }
        c = { exec = ["cat"], stdout = "b" }"#,
    );
    bench.sh("difc run app.toml").printed("once\n");
}

#[test]
fn much_data_and_several_writers_arrive_whole() {
    let bench = Bench::new(None);
    bench.policy(
        r#"main = "count"
        [domains]
        a = { exec = ["sh", "-c", "for i in $(seq 20000); do echo aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa; done"], stdout = "count" }
        b = { exec = ["sh", "-c", "for i in $(seq 20000); do echo bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb >&2; done"], stderr = "count" }
        count = { exec = ["sh", "-c", "sort | uniq -c | cut -c1-9"] }"#,
    );
    bench
        .sh("difc run app.toml")
        .printed("  20000 a\n  20000 b\n");
    bench.policy("[domains]\na = { exec = ['cat'], stdin = 'terminal', stdout = 'b', stderr = 'null' }\nb = { exec = ['cat'] }");
    bench.sh("head -c 30M /dev/urandom >in; difc run app.toml <in >out; cat in | difc run app.toml | cmp - out; cmp in out").printed("");
}

#[test]
fn main_ends_the_run_after_its_output_is_delivered() {
    let bench = Bench::new(None);
    bench.policy(
        r#"main = "first"
        [domains]
        first = { exec = ["sh", "-c", "until [ -e marks/up ]; do sleep .01; done; echo data; exit 4"], read = ["marks"], stdout = "slow" }
        slow = { exec = ["sh", "-c", "sleep .3; cat"], stdout = "last" }
        last = { exec = ["tr", "a-z", "A-Z"] }
        service = { exec = ["sleep", "300"] }
        stubborn = { exec = ["sh", "-c", "trap '' TERM; : >marks/up; sleep 300"], write = [{ path = "marks", create = true }] }"#,
    );
    bench
        .sh("difc run app.toml; echo $?")
        .warned("DATA\n4\n", "`stubborn` was ended");
}

#[test]
fn without_main_the_first_failure_is_the_status() {
    let bench = Bench::new(None);
    bench.policy(
        r#"[domains]
        late = { exec = ["sh", "-c", "cat; sleep .3; echo waited; exit 5"] }
        early = { exec = ["sh", "-c", "exit 3"], stdout = "late" }"#,
    );
    let out = bench.sh("difc run app.toml");
    out.failed(
        3,
        &[
            "domain `early` exited with status 3",
            "domain `late` exited with status 5",
        ],
    );
    assert_eq!(out.stdout, "waited\n");
    bench
        .sh("difc run app.toml -- word")
        .failed(125, &["no `main`"]);
}

#[test]
fn nothing_hangs_when_a_peer_dies() {
    let bench = Bench::new(None);
    bench.policy("[domains]\na = { exec = ['yes'], stdout = 'b' }\nb = { exec = ['head', '-n1'] }");
    bench.sh("difc run app.toml").printed("y\n");
    bench.policy("[domains]\na = { exec = ['yes'], stdout = 'b' }\nb = { exec = ['cat'] }");
    bench.sh("difc run app.toml | head -n1").printed("y\n");
    bench.policy("main = 'b'\n[domains]\na = { exec = ['sh', '-c', 'echo last; kill -9 $$'], stdout = 'b' }\nb = { exec = ['cat'] }");
    let out = bench.sh("difc run app.toml");
    out.failed(0, &["domain `a` was killed by SIGKILL"]);
    assert_eq!(out.stdout, "last\n");
}

#[test]
fn output_that_cannot_be_written_fails_the_run() {
    let bench = Bench::new(None);
    bench.policy("[domains]\na = { exec = ['echo', 'x'] }\nb = { exec = ['true'] }");
    bench
        .sh("difc run app.toml >/dev/full")
        .failed(125, &["output of domain `a`", "no space left"]);
}

#[test]
fn a_secret_holders_errors_are_discarded_and_that_is_said() {
    let bench = Bench::new(None);
    example(
        &bench,
        &EXAMPLE.replace("patients.csv", "confidential-name.csv"),
    );
    let out = bench.sh("difc run app.toml");
    out.failed(0, &["domain `reader` exited with status 1", "discarded"]);
    assert!(!out.stderr.contains("confidential-name"), "{}", out.stderr);
}

#[test]
fn output_files_environment_and_working_folder() {
    as_each_user(|bench| {
        bench.folder("sub");
        bench.file("out", "old\n");
        bench.file("log", "old\n");
        bench.policy(
            r#"[domains.a]
            exec = ["python3", "-c", """
import os, sys
print(os.path.basename(os.getcwd()), os.environ['A'], os.environ['B'])
try: os.ftruncate(2, 0)
except OSError: print('kept', file=sys.stderr)"""]
            cwd = "sub"
            env = { A = "set" }
            pass_env = ["B"]
            stdout = { file = "out" }
            stderr = { file = "log", append = true }"#,
        );
        bench
            .sh("B=passed difc run app.toml; cat out log")
            .printed("sub set passed\nold\nkept\n");
    });
}
