//! Spawns and files on request under `difc run`. This test binary is also the guest.

use std::io::{self, Write};

use difc_guest::{FileMode, Label, Result};

use crate::calls::with_guest;

/// Runs each line of its input in a shell with a tag of its own, and prints only the status.
fn marker() -> Result<()> {
    let runtime = difc_guest::runtime()?;
    for line in io::stdin().lines() {
        let job = Label::default().with_secrecy(runtime.create_tag()?);
        let output = runtime.spawn("job").label(&job).input(line?).output()?;
        println!("{}", output.status);
    }
    // Left to the monitor to end.
    std::mem::forget(runtime.spawn("job").input("sleep 100").start()?);
    Ok(())
}

fn piper() -> Result<()> {
    let spawn = difc_guest::runtime()?.spawn("echo");
    ["b", "a"]
        .iter()
        .try_for_each(|word| spawn.clone().arg(word).output().map(drop))
}

/// Prints each file that its input names, or why it cannot.
fn fetcher() -> Result<()> {
    for path in io::stdin().lines() {
        match difc_guest::runtime()?.open_file(path?, FileMode::Read) {
            Ok(mut file) => drop(io::copy(&mut file, &mut io::stdout())?),
            Err(error) => writeln!(io::stdout(), "{error}")?,
        }
    }
    Ok(())
}

difc_guest::dispatch![("marker", marker), ("piper", piper), ("fetcher", fetcher)];

#[test]
fn a_childs_failure_is_not_the_runs_and_it_ends_with_its_parent() {
    with_guest(|bench| {
        bench.policy(
            "domains.marker = { exec = ['guest'], spawns = ['job'], stdin = 'terminal' }
            domains.job = { exec = ['sh'], start = 'on-demand' }",
        );
        bench
            .sh("printf 'echo noise\\nexit 3\\n' | difc run app.toml")
            .printed("exit status: 0\nexit status: 3\n");
    });
}

#[test]
fn a_pipe_from_children_ends_when_nobody_is_left_to_spawn_them() {
    with_guest(|bench| {
        bench.policy(
            "domains.piper = { exec = ['guest'], spawns = ['echo'] }
            domains.echo = { exec = ['echo'], start = 'on-demand', stdout = 'sort' }
            domains.sort = { exec = ['sort'] }",
        );
        bench.sh("difc run app.toml").printed("a\nb\n");
    });
}

#[test]
fn the_monitor_lends_no_privilege_of_its_own_to_a_file_on_request() {
    with_guest(|bench| {
        bench.policy(
            "domains.fetcher.exec = ['guest']
            domains.fetcher.read = [{ path = 'data', on_request = true }, { path = '/proc', on_request = true }]",
        );
        bench
            .sh(
                "mkdir data; echo hello | tee data/open > data/shut; chmod 0 data/shut
                printf '%s\\n' data/open data/shut /proc/self/environ | difc run app.toml",
            )
            .printed("hello\nPermission denied (os error 13)\nInvalid argument (os error 22)\n");
    });
}

#[test]
fn requests_reach_the_audit_log_and_refusals_the_trace() {
    with_guest(|bench| {
        bench.policy(
            "tags.names = ['t']
            files.'data/shut'.secrecy = ['t']
            domains.fetcher = { exec = ['guest'], read = [{ path = 'data', on_request = true }] }",
        );
        bench.file(
            "show.py",
            "import json
for it in map(json.loads, open('log')):
    if it.get('action') == 'open': print(it['target'].split('/')[-1], it['allowed'], it.get('reason', '').split(': ')[-1])",
        );
        bench
            .sh("mkdir data; touch data/open data/shut
                printf '%s\\n' data/open data/shut | difc run app.toml --audit log --trace >/dev/null 2>said
                python3 show.py; grep -c 'may not open .*shut for reading: cannot open' said")
            .printed("open for reading True \nshut for reading False `data/shut` has the secrecy tag `t`, and `fetcher` does not\n1\n");
    });
}
