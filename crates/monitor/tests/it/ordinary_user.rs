//! The tests with hostile guests once more, for a host that is not root.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::not_run::not_run;

const NOBODY: u32 = 65534;
const TESTS: [&str; 7] = [
    "hostile::",
    "regions::a_reader_cannot_become_a_writer",
    "regions::readers_share_no_description",
    "regions::a_callee_is_not_confused",
    "restore::nothing_of_the_previous_use_is_left",
    "restore::a_copy_reaches_neither",
    "compartments::a_caller_cannot_skip_auth",
];

#[test]
fn hostile_guests_fare_no_better() {
    if !nix::unistd::geteuid().is_root() {
        return not_run("it takes root to become another user");
    }
    // That user may not be able to reach the build folder.
    let folder = tempfile::tempdir().unwrap();
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o755)).unwrap();
    let (binary, copy) = (std::env::current_exe().unwrap(), folder.path().join("it"));
    if fs::hard_link(&binary, &copy).is_err() {
        let copied = Command::new("cp").args([&binary, &copy]).status();
        assert!(copied.unwrap().success());
    }
    let run = |args: &[&str]| {
        let mut command = Command::new(&copy);
        command
            .current_dir(&folder)
            .env_remove("TMPDIR")
            .env_remove("DIFC_NOT_RUN");
        let out = command.uid(NOBODY).gid(NOBODY).args(args).output().unwrap();
        let text = String::from_utf8_lossy(&out.stdout).into_owned();
        assert!(out.status.success(), "{text}");
        text
    };
    let ran = run(&TESTS);
    for test in TESTS {
        assert!(ran.contains(&format!("test {test}")), "no {test} in {ran}");
    }
}
