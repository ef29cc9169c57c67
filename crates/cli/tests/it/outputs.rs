//! Outputs that stall, fill up or are shared: nothing is disarmed, torn, or lost without a word.

use std::fs;
use std::io::{PipeReader, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Child;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::{Bench, as_each_user, eventually};

/// Starts the policy with one of its outputs, or both, in a pipe that is full and is not read.
fn stalled(bench: &Bench, flags: &str, [stdout, stderr]: [bool; 2]) -> (Child, PipeReader) {
    let (reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all(&[b'\n'; 64 << 10]).unwrap();
    let mut command = bench.command("difc");
    command
        .args(["run", "app.toml"])
        .args(flags.split_whitespace());
    let file = |name: &str| OwnedFd::from(fs::File::create(bench.path(name)).unwrap());
    let pipe = || OwnedFd::from(writer.try_clone().unwrap());
    command.stdout(if stdout { pipe() } else { file("../tmp/out") });
    command.stderr(if stderr { pipe() } else { file("../tmp/err") });
    (command.spawn().unwrap(), reader)
}

fn terminate(difc: &mut Child) -> Option<i32> {
    kill(Pid::from_raw(difc.id().cast_signed()), Signal::SIGTERM).unwrap();
    eventually("difc has ended", || difc.try_wait().unwrap().is_some());
    difc.wait().unwrap().code()
}

#[test]
fn limits_hold_and_are_audited_while_nobody_reads_the_warnings() {
    as_each_user(|bench| {
        bench.policy(
            "[domains.fails]
            exec = ['false']
            [domains.timed]
            exec = ['sleep', '100']
            limits.wall = '500ms'
            [domains.hog]
            exec = ['python3', '-c', 'import time; time.sleep(.5); a = b\"x\" * (200 << 20); time.sleep(100)']
            limits.memory = '64MiB'",
        );
        let (mut difc, mut reader) = stalled(bench, "--audit log", [false, true]);
        eventually("both limits are in the log", || {
            let log = fs::read_to_string(bench.path("log")).unwrap_or_default();
            log.contains("`wall` limit") && log.contains("`memory` limit")
        });
        let mut said = String::new();
        reader.read_to_string(&mut said).unwrap();
        assert_eq!(said.matches("warning").count(), 3, "{}", said.trim());
        assert!(!difc.wait().unwrap().success());
    });
}

#[test]
fn one_term_ends_a_run_whose_output_nobody_reads() {
    as_each_user(|bench| {
        bench.policy(
            "[domains.a]
            exec = ['sh', '-c', 'trap \"exit 0\" TERM; echo lost; touch out/started; while :; do sleep .05; done']
            stdin = 'null'
            write = [{ path = 'out', create = true }]",
        );
        for stalls_stderr in [true, false] {
            let _ = fs::remove_file(bench.path("out/started"));
            let (mut difc, _reader) = stalled(bench, "", [true, stalls_stderr]);
            eventually("it has started", || bench.path("out/started").exists());
            assert_eq!(terminate(&mut difc), Some(128 + libc::SIGTERM));
        }
        assert!(bench.read("../tmp/err").contains("some output was lost"));
    });
}

#[test]
fn a_full_log_stops_the_others_in_the_usual_way() {
    as_each_user(|bench| {
        bench.policy(
            "[domains.db]
            exec = ['sh', '-c', 'trap \"sleep .2; touch out/clean; exit\" USR1; systemd-notify --ready --no-block; while :; do sleep .05; done']
            write = [{ path = 'out', create = true }]
            ready = 'notify'
            stop = { signal = 'USR1', grace = '60s' }
            [domains.chatty]
            exec = ['seq', '1000000']
            after = ['db']
            stdout = { file = 'chatty.log' }",
        );
        let out = bench.sh("ulimit -f 100; difc run app.toml --audit log");
        out.failed(125, &["output of domain `chatty`", "file too large"]);
        assert!(bench.path("out/clean").exists());
        let log = bench.read("log");
        assert_eq!(log.matches(r#""event":"exit""#).count(), 2, "{log}");
        assert!(log.lines().last().unwrap().contains("file too large"));
    });
}

#[test]
fn the_audit_log_has_only_whole_lines() {
    as_each_user(|bench| {
        bench.policy("[domains.a]\nexec = ['false']\nrestart = 'on-failure'");
        bench
            .sh("ulimit -f 2; difc run app.toml --audit log")
            .failed(125, &["cannot write `log`"]);
        let parse = |line: &str| serde_json::from_str::<serde_json::Value>(line).is_ok();
        let log = bench.read("log");
        assert!(log.ends_with('\n') && log.lines().all(parse), "{log}");

        // As a kill leaves it.
        bench.file("log", "{\"event\":\"ru");
        bench.sh("difc run --audit log -- true").printed("");
        let log = bench.read("log");
        assert!(log.lines().nth(1).unwrap().contains("\"run\"") && log.lines().skip(1).all(parse));
    });
}

#[test]
fn the_lines_of_several_domains_stay_whole_on_a_socket() {
    let bench = Bench::new(None);
    let writer = |letter: char| {
        format!(
            "[domains.{letter}]\nexec = ['python3', '-c', '''import fcntl, os
fcntl.fcntl(1, fcntl.F_SETPIPE_SZ, 1 << 18)
for _ in range(5000): os.write(1, b'{letter}' * 170 + b'\\n')''']\n"
        )
    };
    bench.policy(&String::from_iter("abcd".chars().map(writer)));
    let (mut ours, theirs) = UnixStream::pair().unwrap();
    let mut command = bench.command("difc");
    let mut difc = command
        .args(["run", "app.toml"])
        .stdout(OwnedFd::from(theirs))
        .spawn()
        .unwrap();
    drop(command);
    let (mut all, mut piece) = (Vec::<u8>::new(), [0; 16 << 10]);
    while let length @ 1.. = ours.read(&mut piece).unwrap() {
        all.extend(&piece[..length]);
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    assert!(difc.wait().unwrap().success());
    let is_whole = |line: &[u8]| line[..170] == [line[0]; 170] && line[170] == b'\n';
    assert_eq!(
        all.chunks_exact(171).filter(|line| is_whole(line)).count(),
        20_000
    );
}

#[test]
fn whatever_is_killed_is_named() {
    as_each_user(|bench| {
        let policy = |on_term: &str| {
            format!(
                "main = 'job'
                [domains.db]
                exec = ['sh', '-c', 'trap \"{on_term}\" TERM; systemd-notify --ready --no-block; while :; do sleep .05; done']
                ready = 'notify'
                stop.grace = '2s'
                [domains.job]
                exec = ['true']
                after = ['db']"
            )
        };
        bench.policy(&policy("exit"));
        bench.sh("difc run app.toml").printed("");
        bench.policy(&policy(""));
        let out = bench.sh("difc run app.toml --audit log");
        out.failed(0, &["`db` was ended: it did not stop within its grace"]);
        assert!(bench.read("log").contains("within its grace"));

        let out = bench.sh("difc run -- sh -c 'sleep 100 &'");
        out.failed(0, &["`main` left processes running"]);
        bench.sh("difc run -- sh -c 'sleep .01 & wait'").printed("");
    });
}
