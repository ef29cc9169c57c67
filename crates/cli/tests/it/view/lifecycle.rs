//! However a run ends, no process of a view is left.

use std::fs;
use std::io::Read;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{PRIVATE, Shell};
use crate::support::{Bench, as_each_user};

/// With a daemon that holds the shell's output open.
fn start(bench: &Bench) -> Shell {
    let mut shell = Shell::start(bench, "difc run --private -- sh 2>../tmp/errors");
    assert_eq!(shell.ask("mkfifo /tmp/up; setsid sh -c 'trap \"\" TERM; echo >/tmp/up; exec sleep 600' & cat /tmp/up"), "\n");
    shell
}

fn children(parent: Pid) -> Vec<Pid> {
    let all = fs::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let is_child = |pid: &i32| {
        fs::read_to_string(format!("/proc/{pid}/status"))
            .is_ok_and(|text| text.contains(&format!("\nPPid:\t{parent}\n")))
    };
    Vec::from_iter(all.filter(is_child).map(Pid::from_raw))
}

#[test]
fn whoever_is_killed_all_of_the_view_ends() {
    as_each_user(|bench| {
        for victim in ["nobody", "launcher", "keeper", "process 1"] {
            let mut shell = start(bench);
            let launcher = Pid::from_raw(shell.run.0.id().cast_signed());
            let keeper = children(launcher)
                .into_iter()
                .find(|child| !children(*child).is_empty())
                .unwrap();
            let is_first = |pid: &Pid| {
                fs::read_to_string(format!("/proc/{pid}/status"))
                    .unwrap()
                    .contains(&format!("NSpid:\t{pid}\t1\n"))
            };
            let init = children(keeper).into_iter().find(is_first).unwrap();
            let mut members = children(keeper);
            members.extend(children(init));
            assert_eq!(members.len(), 3);
            match victim {
                "nobody" => drop(shell.run.0.stdin.take()),
                "launcher" => kill(launcher, Signal::SIGKILL).unwrap(),
                "keeper" => kill(keeper, Signal::SIGKILL).unwrap(),
                _ => kill(init, Signal::SIGKILL).unwrap(),
            }
            shell.output.read_to_end(&mut Vec::new()).unwrap();
            let status = shell.run.status();
            assert_eq!(
                status == Some(0),
                victim == "nobody",
                "{victim}: {status:?}"
            );
            let is_gone = |pid: &Pid| {
                fs::read_to_string(format!("/proc/{pid}/stat"))
                    .map_or(true, |stat| stat.contains(") Z"))
            };
            crate::support::eventually(victim, || members.iter().all(is_gone));
            assert!(victim != "nobody" || bench.read("../tmp/errors").contains("killed"));
        }
    });
}

#[test]
fn orphans_are_reaped() {
    as_each_user(|bench| {
        let orphan = "pid=$(sh -c 'true & echo $!'); while kill -0 $pid 2>/dev/null; do :; done; echo reaped";
        bench.file("orphan", orphan);
        bench
            .sh(&format!("{PRIVATE} sh <orphan"))
            .printed("reaped\n");
    });
}
