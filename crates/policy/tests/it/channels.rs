//! Ways for data to move, or for the next run to be changed, that no grant spells out.

use difc_policy::{Layout, Resolved};

use crate::support::*;

/// `a` and `b` have no streams, so nothing joins them but the grants given.
fn pair(a: &str, b: &str) -> String {
    let quiet = "RUN\nstdout = 'null'\nstderr = 'null'";
    format!("tags.names = ['t']\n[domains.a]\n{quiet}\n{a}\n[domains.b]\n{quiet}\n{b}\n")
}

fn in_tmp(layout: &mut Layout) {
    layout.scratch = Some("/var/tmp".into());
}

fn joined(a: &str, b: &str) -> Vec<String> {
    routes(&analyse_with(&pair(a, b), in_tmp), "a", "b")
}

#[test]
fn nested_grants_meet_only_where_they_overlap() {
    assert_eq!(joined("write = ['d/x']", "read = ['d']"), ["a file:d/x b"]);
    assert_eq!(joined("write = ['d']", "read = ['d/y']"), ["a file:d/y b"]);
    assert_eq!(
        joined(
            "write = ['d/x']",
            "read = ['d/y']\n[domains.c]\nRUN\nread = ['d']"
        ),
        NONE
    );
    assert_eq!(joined("write = ['d']", "read = ['d-2', 'd.x']"), NONE);
    assert_eq!(joined("read = ['d']", "write = ['d']"), NONE);
}

#[test]
fn proc_shows_every_command_line() {
    for path in ["/proc", "/proc/self", "/proc/42/cmdline"] {
        assert_eq!(
            joined("", &format!("read = ['{path}']")),
            ["a file:/proc/PID b"]
        );
    }
    assert_eq!(joined("", "read = ['/proc/cpuinfo']"), NONE);
    assert_eq!(joined("read = ['/proc']", ""), NONE);
    assert_eq!(
        errors(&pair("secrecy = ['t']", "read = ['/proc']")),
        ["`b` may not reach the entry of `a` in /proc"]
    );
}

#[test]
fn a_grant_over_the_scratch_base_reaches_every_scratch_folder() {
    assert_eq!(joined("", "read = ['/var']"), ["a file:/var/tmp/SCRATCH b"]);
    assert_eq!(
        joined("write = ['/var/tmp']", ""),
        ["a file:/var/tmp/SCRATCH b"]
    );
    assert_eq!(joined("read = ['/var']", ""), NONE);
    assert_eq!(joined("", "read = ['/var/tmp/mine']"), NONE);
    let refusal = ["`b` may not reach the scratch folder of `a`"];
    assert_eq!(
        errors_with(&pair("secrecy = ['t']", "read = ['/var']"), in_tmp),
        refusal
    );
    let levels = format!(
        "levels.order = ['low', 'high']\n{}",
        pair("level = 'high'", "read = ['/var']")
    );
    assert_eq!(errors_with(&levels, in_tmp), refusal);
    let in_system = analyse_with(&pair("", ""), |layout| {
        layout.scratch = Some("/usr/tmp".into())
    });
    assert_eq!(routes(&in_system, "a", "b"), ["a file:/usr/tmp/SCRATCH b"]);
}

#[test]
fn a_terminal_device_is_the_terminal() {
    for device in ["/dev/tty", "/dev/pts", "/dev/pts/3", "/dev/console"] {
        assert_eq!(
            joined(&format!("write = ['{device}']"), "stdin = 'terminal'"),
            ["a terminal b"]
        );
    }
    assert_eq!(joined("write = ['/dev/shm']", "stdin = 'terminal'"), NONE);
}

#[test]
fn a_disk_holds_every_file() {
    let reading = |path: &str| {
        errors(&format!(
            "files.x.secrecy = ['t']\n{}",
            pair(&format!("read = ['{path}']"), "")
        ))
    };
    for path in ["/", "/dev", "/dev/nvme0n1"] {
        assert_eq!(reading(path), ["`a` may not read `x`"]);
    }
    assert_eq!(reading("/dev/shm"), NONE);
}

#[test]
fn writing_a_program_or_the_system_set_reaches_whoever_runs_it() {
    assert_eq!(
        joined("write = ['/usr/bin']", "system = false"),
        ["a file:/usr/bin/true b"]
    );
    assert_eq!(
        joined("write = ['/etc/hosts']", ""),
        ["a file:/etc/hosts b"]
    );
    assert_eq!(joined("write = ['/etc/hosts']", "system = false"), NONE);
    assert_eq!(
        joined("write = ['/dev/null']", "read = ['/dev/null']"),
        NONE
    );
}

#[test]
fn the_network_passes_data_through() {
    assert_eq!(joined("listen = [1]", "connect = [2]"), ["a net b"]);
}

#[test]
fn a_link_that_a_domain_can_re_point_is_reported() {
    let outcome = |mention: &str, real: &'static str| {
        let found = diagnostics_with(&pair("write = ['out']", mention), |layout| {
            layout.paths.insert(
                "out/link".into(),
                Resolved::new(real, vec!["/app/out/link".into()]),
            );
        });
        assert!(
            found
                .iter()
                .all(|it| it.message == "`a` can re-point the symbolic link `out/link`")
        );
        found.first().map(|it| it.is_error())
    };
    assert_eq!(outcome("read = ['out/link']", "/app/other"), Some(false));
    assert_eq!(outcome("[files.'out/link']", "/app/other"), Some(true));
    assert_eq!(
        outcome(
            "[domains.c]\nRUN\nstdout = { file = 'out/link' }",
            "/app/other"
        ),
        Some(true)
    );
    assert_eq!(outcome("[files.'out/link']", "/app/out/inner"), None);
}

#[test]
fn a_grant_that_covers_the_policy_is_a_warning() {
    let found = |grant| {
        diagnostics_with(&pair(grant, ""), |layout| {
            layout.policy_file = Some("/app/app.toml".into())
        })
    };
    assert_eq!(
        found("write = ['.']")[0].message,
        "`a` can rewrite this policy"
    );
    assert!(!found("write = ['.']").has_errors());
    assert!(found("read = ['.']\nwrite = ['out']").is_empty());
}
