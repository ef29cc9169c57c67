//! However a run ends, it leaves no process and no scratch folder.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Stdio};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

use crate::support::{Bench, as_each_user, eventually};

/// Leaves a descendant in a session of its own, which ignores SIGTERM, and a messy scratch folder.
const STUBBORN: &str = r#"
mkdir -p "$TMPDIR/locked/inner"; ln -s "$PWD" "$TMPDIR/locked/link"; : >"$TMPDIR/locked/inner/f"
python3 -c 'import os; os.chdir(os.environ["TMPDIR"]); [(os.mkdir("deep"), os.chdir("deep")) for _ in range(1500)]'
chmod 0 "$TMPDIR/locked/inner" "$TMPDIR/locked" "$TMPDIR"
(setsid sh -c 'trap "" TERM; echo $$ $0 >next; mv next pids; exec sleep 120' "$$ $PPID" &)
exec sleep 120"#;

struct Running {
    launcher: Child,
    orphan: Pid,
    first: Pid,
    keeper: Pid,
}

fn start(bench: &Bench) -> Running {
    let mut command = bench.command("difc");
    command
        .args(["run", "--write", ".", "--", "sh", "-c", STUBBORN])
        .process_group(0)
        .stderr(Stdio::piped());
    let launcher = command.spawn().unwrap();
    eventually("the orphan runs", || bench.path("pids").exists());
    let pids: Vec<Pid> = bench
        .read("pids")
        .split_whitespace()
        .map(|pid| Pid::from_raw(pid.parse().unwrap()))
        .collect();
    assert_eq!(bench.scratch().len(), 1);
    Running {
        launcher,
        orphan: pids[0],
        first: pids[1],
        keeper: pids[2],
    }
}

fn is_alive(pid: Pid) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z"))
}

fn pid(child: &Child) -> Pid {
    Pid::from_raw(child.id().try_into().unwrap())
}

#[test]
fn when_the_first_process_ends_all_is_gone_before_difc_exits() {
    as_each_user(|bench| {
        let mut run = start(bench);
        kill(pid(&run.launcher), Signal::SIGTERM).unwrap();
        assert_eq!(run.launcher.wait().unwrap().code(), Some(143));
        assert!(
            ![run.orphan, run.first, run.keeper]
                .into_iter()
                .any(is_alive)
        );
        assert!(bench.scratch().is_empty());
        assert!(
            bench.path("pids").exists(),
            "the symlink in the scratch folder was followed"
        );
    });
}

#[test]
fn a_signal_to_every_process_of_the_binary_is_passed_on() {
    // As `kill $(pidof difc)` would, but only to this run's.
    let bench = Bench::new(None);
    let mut run = start(&bench);
    let launcher = pid(&run.launcher);
    let children = bench
        .sh(&format!(
            "grep -ls '^PPid:.{launcher}$' /proc/[0-9]*/status | cut -d/ -f3"
        ))
        .stdout;
    assert_eq!(children.lines().count(), 2, "a keeper and the sentinel");
    for each in children
        .lines()
        .map(|pid| Pid::from_raw(pid.parse().unwrap()))
        .chain([launcher])
    {
        kill(each, Signal::SIGTERM).unwrap();
    }
    assert_eq!(run.launcher.wait().unwrap().code(), Some(143));
}

#[test]
fn when_the_launcher_or_its_whole_group_is_killed() {
    for whole_group in [false, true] {
        as_each_user(|bench| {
            let mut run = start(bench);
            let launcher = pid(&run.launcher);
            if whole_group {
                killpg(launcher, Signal::SIGKILL)
            } else {
                kill(launcher, Signal::SIGKILL)
            }
            .unwrap();
            run.launcher.wait().unwrap();
            eventually("all have ended", || {
                ![run.orphan, run.first, run.keeper]
                    .into_iter()
                    .any(is_alive)
            });
            assert!(bench.scratch().is_empty());
        });
    }
}

#[test]
fn when_the_launcher_is_killed_while_it_starts_a_domain() {
    let bench = Bench::new(None);
    bench.policy("domains.many = { exec = ['sleep', '600'], instances = 500 }");
    for _ in 0..20 {
        let mut launcher = bench
            .command("difc")
            .args(["run", "app.toml"])
            .spawn()
            .unwrap();
        eventually("one has started", || !bench.scratch().is_empty());
        launcher.kill().unwrap();
        launcher.wait().unwrap();
        eventually("no scratch is left", || bench.scratch().is_empty());
    }
}

#[test]
fn a_killed_keeper_fails_the_run_and_its_survivors_stay_confined() {
    let bench = Bench::new(None);
    let mut run = start(&bench);
    kill(run.keeper, Signal::SIGKILL).unwrap();
    assert_eq!(run.launcher.wait().unwrap().code(), Some(125));
    eventually("the first process has ended", || !is_alive(run.first));
    let status = std::fs::read_to_string(format!("/proc/{}/status", run.orphan)).unwrap();
    kill(run.orphan, Signal::SIGKILL).unwrap();
    assert!(status.contains("Seccomp:\t2"));
    let said = std::io::read_to_string(run.launcher.stderr.take().unwrap()).unwrap();
    assert!(
        said.contains("the keeper of domain `main` was killed"),
        "{said}"
    );
    assert!(
        bench
            .sh("chmod -R u+rwx ../tmp; rm -rf ../tmp/difc.*")
            .stderr
            .is_empty()
    );
}

#[test]
fn a_process_that_keeps_changing_its_id_is_caught() {
    let bench = Bench::new(None);
    // It stops by itself after a while, and says so, in case it is not caught.
    let hop = "import os, time\nend = time.time() + 20\nwhile time.time() < end: os.fork() and os._exit(0)\nprint('escaped')";
    bench.file("hop.py", hop);
    bench
        .sh("difc run --read . -- sh -c 'python3 hop.py; sleep .2' | cat")
        .warned("", "left processes running");
}

#[test]
fn a_launch_that_fails_halfway_ends_what_had_started() {
    as_each_user(|bench| {
        // Only the kernel can tell that this is no program.
        bench.sh("echo text >broken; chmod +x broken");
        bench.policy(
            "[domains.early]\nexec = ['sleep', '120']\n[domains.late]\nexec = ['./broken']",
        );
        // `cat` ends only when no process holds the pipe.
        let out = bench.sh("{ difc run app.toml; echo $?; } | cat");
        assert_eq!(out.stdout, "126\n");
        out.failed(0, &["domain `late` cannot run `./broken`", "#!/bin/sh"]);
        assert!(bench.scratch().is_empty());
    });
}

#[test]
fn scratch_folders_are_private() {
    as_each_user(|bench| {
        // The grant covers TMPDIR, so the scratch folders go elsewhere.
        bench.policy(
            r#"main = "spy"
            [domains.owner]
            exec = ["sh", "-c", "echo private >$TMPDIR/f; echo $TMPDIR; sleep 120"]
            stdout = "spy"
            [domains.spy]
            exec = ["sh", "-c", "read folder; echo $folder; test -f $folder/f && cat $folder/f"]
            read = ["../tmp"]"#,
        );
        let out = bench.sh("difc run app.toml");
        out.failed(1, &["Permission denied"]);
        assert!(!Path::new(out.stdout.trim()).exists());
    });
}
