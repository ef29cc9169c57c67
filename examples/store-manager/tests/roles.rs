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

/// The policy with another value for one key of one table.
fn changed(table: &str, key: &str, value: &str) -> String {
    let table = POLICY.find(&format!("[{table}]")).unwrap();
    let start = table + POLICY[table..].find(&format!("\n{key} = ")).unwrap() + 1;
    let end = start + POLICY[start..].find('\n').unwrap();
    format!("{}{key} = {value}{}", &POLICY[..start], &POLICY[end..])
}

fn refused(entry: &str) -> String {
    format!("error: authentication for `{entry}` failed\n")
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
        refused("manager.remove")
    );
    assert_eq!(
        typed("login manager\npencil\nhistory\n"),
        refused("admin.history")
    );
    assert_eq!(
        typed("login admin\nledger\nlogout\nremove bolt\n"),
        refused("manager.remove")
    );
    assert_eq!(
        typed("login admin\nledger\nremove bolt\nhistory\n"),
        "[manager] manager set bolt to 2\n[employee] an employee sold one bolt\n[manager] admin removed bolt\n"
    );
    assert!(
        typed("login admin\nledger\nwipe\nhistory\n")
            .ends_with("\n[admin] admin wiped the inventory\n")
    );
}

#[test]
fn a_hidden_command_that_is_typed_anyway_is_refused() {
    let folder = stocked();
    assert!(!session(&folder, POLICY, "help\n").contains("wipe"));
    assert_eq!(
        session(&folder, POLICY, "wipe\nlist\n"),
        refused("admin.wipe") + "     2 bolt\n"
    );

    let all_admins = changed("domains.front", "level", "'admin'");
    assert_eq!(session(&folder, &all_admins, "wipe\nlist\n"), "");
}

#[test]
fn a_front_end_that_is_taken_over_cannot_go_round_the_inventory() {
    let folder = stocked();
    let script = "cat data/stock/items.json";
    let hostile = changed(
        "domains.front",
        "exec",
        &format!("['sh', '-c', '{script}']"),
    );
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
    let lowered = changed("domains.admin.entries.wipe", "level", "'employee'");
    let printed = session(&folder, &lowered, "wipe\n");
    assert!(
        printed.contains("the program gives `admin.wipe` the level `admin`"),
        "{printed}"
    );
    assert_eq!(session(&folder, POLICY, "list\n"), "     2 bolt\n");
}

#[test]
fn an_employees_function_that_is_taken_over_cannot_read_the_history() {
    let folder = stocked();
    let script =
        "grep -h bolt data/history/changes.json 2>&1 | tee data/stock/loot data/history/loot";
    for (domain, loot, expected) in [
        ("employee", "data/stock/loot", "Permission denied"),
        ("admin", "data/history/loot", "set bolt to 2"),
    ] {
        let program = format!("['sh', '-c', '{script}; true']\nready = 'exit'");
        let hostile = changed(&format!("domains.{domain}"), "exec", &program);
        // The front end is kept from ending the run first.
        let waiting = format!("[domains.front]\nafter = ['{domain}']");
        session(&folder, &hostile.replace("[domains.front]", &waiting), "");
        let loot = fs::read_to_string(folder.path().join(loot)).unwrap();
        assert!(loot.contains(expected), "{loot}");
    }
}

#[test]
fn the_policy_is_what_the_marks_yield() {
    let mut program = Command::new(env!("CARGO_BIN_EXE_store-manager"));
    let printed = program.arg("policy").output().unwrap().stdout;
    assert_eq!(
        String::from_utf8(printed).unwrap(),
        POLICY,
        "run `store-manager policy >app.toml`"
    );
}
