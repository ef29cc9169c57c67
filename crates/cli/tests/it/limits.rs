//! `limits`.

use std::fs;
use std::path::{Path, PathBuf};

use crate::not_run::not_run;
use crate::support::{Bench, Outcome, as_each_user, is_root, outcome};

fn policy(bench: &Bench, limits: &str) {
    let keys = format!("exec = ['env']\nread = ['.']\nlimits = {{ {limits} }}");
    bench.policy(&format!("main = 'a'\n[domains.a]\n{keys}"));
}

fn python(bench: &Bench, limits: &str, code: &str) -> Outcome {
    policy(bench, limits);
    outcome(
        bench
            .script("difc run app.toml -- python3 -c \"$0\"")
            .arg(code),
    )
}

#[test]
fn memory_in_use_is_limited_in_every_process() {
    let private = "held = b'x' * (96 << 20)";
    let shared = "held = mmap.mmap(-1, 96 << 20)\nfor _ in range(96): held.write(b'x' * (1 << 20))";
    let orphan = format!("if os.fork() == 0:\n if os.fork(): os._exit(0)\n {private}");
    as_each_user(|bench| {
        for hog in [private, shared, &orphan] {
            let code = |wait: &str| format!("import mmap, os, time\n{hog}\n{wait}");
            let out = python(bench, "memory = '48MiB'", &code("time.sleep(99)"));
            out.failed(137, &["`a` was ended: it exceeded its `memory` limit"]);
            // The pipe ends when the last process has.
            let all = format!(
                "import os\nends = os.pipe()\n{}",
                code("os.close(ends[1]); os.read(ends[0], 1)")
            );
            python(bench, "memory = '256MiB'", &all).printed("");
        }
    });
}

#[test]
fn runtimes_that_reserve_address_space_run_in_little_memory() {
    let bench = Bench::new(None);
    policy(&bench, "memory = '128MiB'");
    let script = "run() { difc run app.toml -- \"$@\"; }
                  run node -e 'setTimeout(() => console.log(new WebAssembly.Memory({initial: 1}) + \"\"), 50)'
                  run java -Xms1g -XX:-UsePerfData --version | grep -c Runtime
                  echo 'package   p' >p.go; run gofmt p.go";
    bench
        .sh(script)
        .printed("[object WebAssembly.Memory]\n1\npackage p\n");
}

#[test]
fn runtimes_collect_their_garbage_within_the_limit() {
    let bench = Bench::new(None);
    policy(&bench, "memory = '200MiB'");
    bench.file("Churn.java", "class Churn { public static void main(String[] none) { var ring = new long[64][];
        for (int turn = 0; turn < 200000; turn++) ring[turn % 64] = new long[2000]; System.out.println(1); } }");
    let script = "javac Churn.java; run() { difc run app.toml -- \"$@\"; }
        run java Churn; run sh -c 'java Churn 2>/dev/null; true'
        run node -p 'v8.getHeapStatistics().heap_size_limit < 200 << 20'
        run sh -c 'echo $GOMEMLIMIT'";
    bench.sh(script).printed("1\n1\ntrue\n188743680\n");
}

#[test]
fn time_is_limited() {
    as_each_user(|bench| {
        let spin = "import signal\nsignal.signal(signal.SIGXCPU, signal.SIG_IGN)\nwhile True: pass";
        python(bench, "cpu = '200ms'", spin).failed(137, &["`cpu` limit"]);
        // Not in Python, which takes more processor time than this to start under emulation.
        let nap = |limits: &str, seconds: f32| {
            policy(bench, limits);
            bench.sh(&format!("difc run app.toml -- sleep {seconds}"))
        };
        nap("cpu = '500ms', wall = '1m'", 0.6).printed("");
        nap("wall = '100ms'", 99.0).failed(137, &["`wall` limit"]);
    });
}

#[test]
fn a_domain_cannot_stop_the_clock_by_stopping_itself() {
    let code = "import os, signal; os.kill(os.getpid(), signal.SIGSTOP)";
    python(&Bench::new(None), "wall = '1s'", code).failed(137, &["`wall` limit"]);
}

#[test]
fn open_files_are_limited() {
    as_each_user(|bench| {
        let code = "held = [open('/dev/null') for _ in range(40)]";
        let out = python(bench, "files = 20", code);
        out.failed(1, &["Too many open files", "`files` limit"]);
        python(bench, "files = 50", code).printed("");
    });
}

#[test]
fn a_domain_cannot_lift_its_limits() {
    let code = "from resource import *
for limit in [RLIMIT_NOFILE, RLIMIT_CPU]:
    try: setrlimit(limit, (500, 500)); print('lifted')
    except ValueError: print('refused')";
    as_each_user(|bench| {
        python(bench, "files = 20, cpu = '1m'", code).printed("refused\nrefused\n");
        python(bench, "", code).printed("lifted\nlifted\n");
    });
}

/// A cgroup with one controller, beneath the test's own.
struct Cgroup(PathBuf);

impl Cgroup {
    /// With the first of `files` that it has set to `value`.
    fn new(controller: &str, files: &[&str], value: &str) -> Option<Self> {
        let own = fs::read_to_string("/proc/self/cgroup").ok()?;
        let path = |mark: &str| own.lines().find_map(|line| Some(line.split_once(mark)?.1));
        let (mount, own) = match path(&format!(":{controller}:/")) {
            Some(own) => (controller, own),
            None => ("", path("0::/")?),
        };
        let name = format!("difc-test-{controller}-{}", std::process::id());
        let folder = Path::new("/sys/fs/cgroup").join(mount).join(own).join(name);
        fs::create_dir(&folder).ok()?;
        Some(Self(folder)).filter(|it| {
            files
                .iter()
                .any(|file| fs::write(it.0.join(file), value).is_ok())
        })
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

#[test]
fn several_processes_need_a_delegated_cgroup() {
    let Some(cgroup) = is_root()
        .then(|| Cgroup::new("pids", &["pids.max"], "max"))
        .flatten()
    else {
        return not_run("it takes root and a `pids` cgroup");
    };
    let forks = "import os, time
for count in range(6):
    try:
        if os.fork() == 0: time.sleep(99)
    except BlockingIOError: break
print(count)";
    let bench = Bench::new(Some(65534));
    // It waits until it has been moved into the cgroup.
    let run = |limits: &str, keys: &str| {
        policy(&bench, limits);
        bench.file("app.toml", bench.read("app.toml") + "\n" + keys);
        bench.file("forks.py", forks);
        let mut command = bench.command("sh");
        command.args([
            "-c",
            "read _; exec difc run app.toml -- python3 forks.py >out 2>err",
        ]);
        let mut child = command.stdin(std::process::Stdio::piped()).spawn().unwrap();
        fs::write(cgroup.0.join("cgroup.procs"), child.id().to_string()).unwrap();
        let code = child.wait().unwrap().code();
        Outcome {
            code,
            stdout: bench.read("out"),
            stderr: bench.read("err"),
        }
    };
    if !crate::views::in_view() {
        run("processes = 4", "").failed(125, &["needs a delegated cgroup", "permission denied"]);
    }

    bench.own(&cgroup.0);
    let entries = || {
        fs::read_dir(&cgroup.0)
            .unwrap()
            .map(|it| it.unwrap().path())
    };
    entries().for_each(|file| bench.own(&file));
    let out = run("processes = 4", "");
    out.failed(0, &["`a` reached its `processes` limit"]);
    assert_eq!(out.stdout, "3\n");
    run("processes = 9", "").warned("5\n", "left processes running");
    let own = cgroup.0.display();
    for escape in [
        format!("write = ['{own}']"),
        format!("write = [{{ path = '{own}', on_request = true }}]"),
        format!("stderr = {{ file = '{own}/cgroup.procs' }}"),
        format!("[domains.accomplice]\nexec = ['true']\nwrite = ['{own}']"),
    ] {
        run("processes = 4", &escape).failed(125, &["could lift this limit"]);
        assert!(
            bench
                .sh("difc check app.toml 2>&1")
                .stdout
                .contains("could lift this limit")
        );
    }
    // In the unified hierarchy, that is where difc had moved to.
    let _ = fs::remove_dir(cgroup.0.join("difc.monitor"));
    assert!(!entries().any(|entry| entry.is_dir()));
}

#[test]
fn a_single_process_may_have_threads_and_no_children() {
    let code = "import os, subprocess, threading
thread = threading.Thread(target=print, args=['thread']); thread.start(); thread.join()
for start in [lambda: os.fork() or os._exit(0), lambda: subprocess.run(['true'])]:
    try: start(); print('started')
    except BlockingIOError: print('refused')";
    as_each_user(|bench| {
        let out = python(bench, "processes = 1", code);
        out.failed(0, &["`a` reached its `processes` limit"]);
        assert_eq!(out.stdout, "thread\nrefused\nrefused\n");
        python(bench, "", code).printed("thread\nstarted\nstarted\n");
    });
}

#[test]
fn output_waits_for_a_shortage_of_threads_to_pass() {
    as_each_user(|bench| {
        // The limit does not bind root.
        if bench.is_root() {
            return;
        }
        bench.folder("marks");
        bench.policy(
            "[domains.a]
             exec = ['sh', '-c', ': >marks/ready; until [ -e marks/go ]; do sleep 0.01; done; echo late; : >marks/said']
             write = ['marks']
             stdin = 'null'
             stdout = { file = 'out' }",
        );
        let script = "
            reach() { until [ -e marks/$1 ]; do sleep 0.01; done; }
            difc run app.toml & reach ready
            most=$(prlimit --pid $! --nproc -o SOFT --noheadings --raw)
            prlimit --pid $! --nproc=1:; : >marks/go; reach said
            sleep 0.2; cat out; echo lifted
            prlimit --pid $! --nproc=$most:; wait $! && cat out";
        bench.sh(script).printed("lifted\nlate\n");
    });
}

#[test]
fn a_lower_limit_on_processor_time_stays() {
    as_each_user(|bench| {
        bench.policy(
            "[domains.a]\nexec = ['sh', '-c', 'ulimit -St; ulimit -Ht']\nlimits.cpu = '100s'",
        );
        bench.sh("difc run app.toml").printed("102\n102\n");
        bench
            .sh("ulimit -St 7; difc run app.toml")
            .printed("7\n102\n");
        bench.sh("ulimit -t 7; difc run app.toml").printed("7\n7\n");
    });
}

#[test]
fn runtimes_see_the_limit_of_the_cgroup_that_difc_is_in() {
    let files = ["memory.max", "memory.limit_in_bytes"];
    let Some(cgroup) = Cgroup::new("memory", &files, "536870912") else {
        return not_run("it takes root and a `memory` cgroup");
    };
    let heap = "java -XX:+PrintFlagsFinal -version 2>/dev/null | awk '/ MaxHeapSize/ { print $4 }'";
    let bench = Bench::new(None);
    bench.file("heap", heap);
    let script = format!(
        "echo $$ >{}/cgroup.procs; sh heap; difc run --read heap -- sh heap",
        cgroup.0.display()
    );
    bench.sh(&script).printed("134217728\n134217728\n");
}
