//! Calls, regions, pools and restarts under `difc run`. This test binary is also the guest.

use std::process::Command;
use std::time::Duration;

use difc_guest::{Error, Result};

use crate::support::{Bench, as_each_user};

#[difc_guest::service]
trait Doubler {
    fn double(&mut self, number: u64) -> u64;
}

struct Moody;

impl Doubler for Moody {
    fn double(&mut self, number: u64) -> u64 {
        match number {
            13 => std::process::exit(9),
            99 => std::thread::sleep(Duration::from_secs(100)),
            _ => {}
        }
        number * 2
    }
}

/// Doubles each line of its input.
fn asker() -> Result<()> {
    let doubler: DoublerClient = difc_guest::client("doubler")?;
    for line in std::io::stdin().lines() {
        match doubler.double(line?.parse().unwrap()) {
            Ok(doubled) => println!("{doubled}"),
            Err(Error::Crashed { .. }) => println!("crashed"),
            Err(Error::Deadline { .. }) => println!("late"),
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

fn publisher() -> Result<()> {
    difc_guest::region("notice")?.buffer().write(0, b"hello")
}

/// Prints the notice once the publisher has ended, and then tries to change it.
fn vandal() -> Result<()> {
    std::io::read_to_string(std::io::stdin())?;
    let notice = difc_guest::region("notice")?;
    println!("{}", notice.buffer().slice(..5)?.to_vec()?.escape_ascii());
    #[expect(unsafe_code, reason = "a store that the kernel is to refuse")]
    // SAFETY: the address is in a region, to which no reference exists.
    unsafe {
        notice.as_ptr().write_volatile(b'j')
    };
    Ok(())
}

difc_guest::dispatch![
    ("doubler", || difc_guest::serve(DoublerServer(Moody))),
    ("asker", asker),
    ("publisher", publisher),
    ("vandal", vandal),
];

pub fn with_guest(test: impl Fn(&Bench)) {
    as_each_user(|bench| {
        let mut copy = Command::new("cp");
        copy.arg(std::env::current_exe().unwrap())
            .arg(bench.path("../bin/guest"));
        assert!(copy.status().unwrap().success());
        test(bench);
    });
}

const DOUBLER: &str = "
    [domains.doubler]
    exec = ['guest']
    syscalls.base = 'compute'
    restart = 'on-failure'
    instances = 2
    entries.double.deadline = '500ms'
";

#[test]
fn a_run_without_main_ends_when_the_last_caller_has() {
    with_guest(|bench| {
        bench.policy(&format!("domains.asker = {{ exec = ['guest'], calls = ['doubler'], stdin = 'terminal' }}\n{DOUBLER}"));
        bench.sh("seq 3 | difc run app.toml").printed("2\n4\n6\n");

        let out = bench.sh("printf '13\\n1\\n99\\n2\\n' | difc run app.toml");
        assert_eq!(out.stdout, "crashed\n2\nlate\n4\n");
        out.failed(
            0,
            &[
                "`doubler` exited with status 9",
                "`doubler` was ended: it missed a deadline",
            ],
        );
    });
}

#[test]
fn a_service_lasts_while_mains_output_is_worked_through() {
    with_guest(|bench| {
        bench.policy(&format!(
            "main = 'source'
            domains.source = {{ exec = ['echo', '21'], stdout = 'slow' }}
            domains.slow = {{ exec = ['sh', '-c', 'sleep 0.5; cat'], stdout = 'asker' }}
            domains.asker = {{ exec = ['guest'], calls = ['doubler'] }}
            domains.idler.exec = ['sleep', '1000']
            {DOUBLER}"
        ));
        bench.sh("difc run app.toml").printed("42\n");
    });
}

#[test]
fn a_region_enforces_its_label_and_keeps_its_file() {
    with_guest(|bench| {
        bench.file("notice", "..... world");
        let policy = |vandal: &str| {
            bench.policy(&format!(
                "categories.integrity = ['w']
                files.notice.label = ['w']
                regions.notice = {{ file = 'notice', label = ['w'] }}
                domains.publisher = {{ exec = ['guest'], owns = ['w'], stdout = 'vandal' }}
                domains.vandal = {{ exec = ['guest'], owns = [{vandal}] }}"
            ));
        };
        policy("");
        let out = bench.sh("difc run app.toml");
        out.failed(
            139,
            &[
                "`vandal` tried to write region `notice` at offset 0",
                "SIGSEGV",
            ],
        );
        assert_eq!(
            (&*out.stdout, &*bench.read("notice")),
            ("hello\n", "hello world")
        );

        policy("'w'");
        bench.sh("difc run app.toml").printed("hello\n");
        assert_eq!(bench.read("notice"), "jello world");
    });
}

#[test]
fn pipes_last_through_restarts_and_end_after_them() {
    as_each_user(|bench| {
        bench.policy(
            "domains.source = { exec = ['seq', '3'], stdout = 'flaky' }
            domains.flaky = { exec = ['sh', '-c', 'read line || exit 0; echo $line; exit 1'], restart = 'on-failure', stdout = 'sink' }
            domains.pool = { exec = ['echo', 'p'], instances = 2, stdout = 'sink' }
            domains.sink.exec = ['sort']",
        );
        let out = bench.sh("difc run app.toml");
        assert_eq!(out.stdout, "1\n2\n3\np\np\n");
        out.failed(0, &["`flaky` exited with status 1"]);
    });
}

#[test]
fn a_signal_ends_a_run_that_keeps_restarting() {
    as_each_user(|bench| {
        bench.policy("main = 'm'\ndomains.m = { exec = ['sh', '-c', 'echo up; exit 3'], restart = 'on-failure' }");
        let script = "difc run app.toml >out & until [ $(wc -l <out) -ge 5 ]; do sleep 0.01; done; kill $!; wait $!";
        let out = bench.sh(&format!(": >out; {script}"));
        assert!(matches!(out.code, Some(3 | 143)), "{out:?}");
    });
}

#[test]
fn only_a_domain_with_regions_entries_or_calls_gets_a_control_socket() {
    as_each_user(|bench| {
        let shell = "exec = ['sh', '-c', 'test -S /proc/self/fd/3 && echo $0 $DIFC_DOMAIN; true'";
        bench.policy(&format!(
            "regions.r = {{ size = 64, domains = ['with'] }}
            domains.with = {{ {shell}, 'with'] }}
            domains.without = {{ {shell}, 'without'] }}"
        ));
        bench.sh("difc run app.toml").printed("with with\n");
    });
}

#[test]
fn a_policy_for_a_host_is_not_run() {
    let bench = Bench::new(None);
    for policy in [
        "host = {}\ndomains.a.exec = ['true']",
        "domains.a.exec = 'self'",
    ] {
        bench.policy(policy);
        bench
            .sh("difc run app.toml")
            .failed(125, &["a program that embeds the monitor"]);
    }
}

#[test]
fn a_domain_gets_room_for_the_descriptors_of_its_channels() {
    let bench = Bench::new(None);
    bench.policy(
        "domains.callee = { exec = ['sh', '-c', 'ulimit -Sn'], entries.e = {} }
        domains.caller = { exec = ['true'], calls = ['callee'], instances = 10 }",
    );
    bench
        .sh("ulimit -Sn 100; difc run app.toml")
        .printed("120\n");
}
