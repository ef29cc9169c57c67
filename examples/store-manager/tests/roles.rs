//! The example under `difc run`, with the real PAM library.

#![expect(clippy::unwrap_used, reason = "the helpers of tests fail as tests do")]

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::sync::Mutex;

use tempfile::TempDir;

const POLICY: &str = include_str!("../app.toml");

/// Types `input` into the front end, and gives all that is printed.
fn session(folder: &TempDir, policy: &str, input: &str) -> String {
    // Two pam_wrappers that start at once can pick the same folder in /tmp.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    let program = env!("CARGO_BIN_EXE_store-manager");
    let difc = Path::new(program).with_file_name("difc");
    assert!(difc.exists(), "test with --workspace, which builds difc");
    fs::write(folder.path().join("app.toml"), policy).unwrap();
    fs::write(folder.path().join("input"), input).unwrap();
    let output = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/demo-pam"))
        .arg(difc)
        .args([
            "run",
            "app.toml",
            "--set=data=data",
            &format!("--set=program={program}"),
        ])
        .current_dir(folder)
        .stdin(File::open(folder.path().join("input")).unwrap())
        .output()
        .unwrap();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

fn stocked() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    assert_eq!(
        session(&folder, POLICY, "login manager\npencil\nstock bolt 2\n"),
        ""
    );
    folder
}

fn refused(entry: &str) -> String {
    format!("error: authentication for `inventory.{entry}` failed\n")
}

#[test]
fn each_role_does_its_own_work_and_no_more() {
    let folder = stocked();
    let typed = |input: &str| session(&folder, POLICY, input);
    assert_eq!(
        typed("sell bolt\nsell nut\nlist\n"),
        "error: there is no such item\n     1 bolt\n"
    );
    assert_eq!(
        typed("login manager\nwrong\nremove bolt\n"),
        refused("remove")
    );
    assert_eq!(
        typed("login manager\npencil\nhistory\n"),
        refused("history")
    );
    assert_eq!(
        typed("login admin\nledger\nlogout\nremove bolt\n"),
        refused("remove")
    );
    assert_eq!(
        typed("login admin\nledger\nremove bolt\nhistory\n"),
        "manager set bolt to 2\nan employee sold one bolt\nadmin removed bolt\n"
    );
}

#[test]
fn a_hidden_command_that_is_typed_anyway_is_refused() {
    let folder = stocked();
    assert!(!session(&folder, POLICY, "help\n").contains("wipe"));
    assert_eq!(
        session(&folder, POLICY, "wipe\nlist\n"),
        refused("wipe") + "     2 bolt\n"
    );

    let all_admins = POLICY.replacen("level = \"employee\"", "level = \"admin\"", 1);
    assert_eq!(session(&folder, &all_admins, "wipe\nlist\n"), "");
}

#[test]
fn a_front_end_that_is_taken_over_cannot_go_round_the_inventory() {
    let folder = stocked();
    let script = "cat data/inventory.json";
    let hostile = POLICY.replacen("[\"${program}\"]", &format!("['sh', '-c', '{script}']"), 1);
    assert!(session(&folder, &hostile, "").contains("Permission denied"));
    let mut control = Command::new("sh");
    assert!(
        control
            .args(["-c", script])
            .current_dir(&folder)
            .output()
            .unwrap()
            .status
            .success()
    );
}

#[test]
fn a_policy_that_lowers_an_entry_gets_no_service() {
    let folder = stocked();
    let lowered = POLICY.replace(
        "wipe = { level = \"admin\"",
        "wipe = { level = \"employee\"",
    );
    let printed = session(&folder, &lowered, "wipe\n");
    assert!(
        printed.contains("the program gives `inventory.wipe` the level `admin`"),
        "{printed}"
    );
    assert_eq!(session(&folder, POLICY, "list\n"), "     2 bolt\n");
}
