//! Other tests once more, under the filter and with the capabilities of a container.

use std::process::Command;

use crate::island::{on_an_island, web_server};
use crate::support::{Bench, outcome};

/// It has `./container COMMAND…`.
fn with_a_container() -> Bench {
    let bench = Bench::new(None);
    bench.file("container.c", include_str!("container.c"));
    let build = "cc -Wall -Wextra -Werror container.c -o container";
    bench.sh(build).printed("");
    let doctor = bench.sh("./container difc doctor").stdout;
    assert!(doctor.contains("limited  pidfd_getfd"), "{doctor}");
    bench
}

#[track_caller]
fn pass_in_a_container(tests: &[&str]) {
    let bench = with_a_container();
    let mut again = Command::new(bench.path("container"));
    let out = outcome(again.arg(std::env::current_exe().unwrap()).args(tests).args(["--skip", "in_a_view"]));
    assert_eq!(out.code, Some(0), "{}{}", out.stdout, out.stderr);
    for test in tests {
        let line = format!("test {test}");
        assert!(out.stdout.contains(&line), "no {test} in {}", out.stdout);
    }
}

#[test]
fn files_and_processes() {
    pass_in_a_container(&[
        "cases::ordinary::metadata",
        "gaps::mode_owner_and_times_outside_write_grants",
        "gaps::root_has_no_capabilities",
        "lifecycle::when_the_launcher_or_its_whole_group_is_killed",
        "limits::memory_in_use_is_limited",
        "signing::what_runs_is_what_was_measured",
    ]);
}

#[test]
fn sockets() {
    pass_in_a_container(&[
        "addresses::an_address_grant_opens_that_address_alone",
        "addresses::two_domains_talk_over_a_unix_socket",
        "network::listening_where_descriptors_cannot_be_borrowed",
        "systemd::a_domain_says_when_it_is_ready",
    ]);
}

#[test]
fn calls_regions_and_checkpoints() {
    pass_in_a_container(&[
        "calls::a_region_enforces_its_label",
        "calls::a_run_without_main_ends",
        "restore::a_c_program_restores",
        "run_time::requests_reach_the_audit_log",
    ]);
}

#[test]
fn names() {
    let bench = with_a_container();
    on_an_island(|island| {
        web_server("[::]:8000", "served\n");
        let fetch = |launcher: &str, host: &str| {
            bench.sh(&format!(
                "./container {launcher} curl -sS http://{host}:8000"
            ))
        };
        let confined = "difc run --connect files.test:8000 --";
        fetch(confined, "files.test").printed("served\n");
        fetch(confined, "other.test").failed(6, &["resolve"]);
        assert_eq!(island.asked(), ["files.test"]);
        fetch("", "other.test").printed("served\n");
    });
}
