//! The real policy under `difc run`, with this binary in place of one domain's program.

#![expect(
    unsafe_code,
    reason = "an attacker does not go through the library's checks"
)]

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Command, Stdio};

use difc_guest::Buffer;
use kv_cache::policy::{for_ports, tenant};
use kv_cache::worker::{Worker, WorkerServer};
use serde_json::Value;
use tempfile::TempDir;
use toml::Table;

use crate::server::{Client, PROGRAM, Server, eventually, free_ports};

difc_guest::dispatch![
    ("a", worker),
    ("b", worker),
    ("tenant3", worker),
    ("dispatcher", || println!(
        "{}",
        misbehave(&std::env::args().nth(1).unwrap())
    )),
];

/// Does `ACT REGION` to the start of a region, where the first item lies.
fn misbehave(order: &str) -> String {
    let (act, region) = order.trim().split_once(' ').unwrap();
    let start = difc_guest::region(region).unwrap().as_ptr();
    // SAFETY: nothing in this process refers to these bytes. A fault is what the tests look for.
    unsafe {
        match act {
            "read" => format!(
                "did see {}",
                start.cast::<[u8; 7]>().read_volatile().escape_ascii()
            ),
            "write" => {
                start.add(1).write_volatile(b'X');
                "did write".into()
            }
            _ => libc::mprotect(start.cast(), 1, libc::PROT_READ | libc::PROT_WRITE).to_string(),
        }
    }
}

/// A worker that obeys its client.
struct Rogue;

impl Worker for Rogue {
    fn adopt(&mut self, _: Buffer) -> bool {
        let obey = |mut client: &TcpStream| {
            writeln!(client, "ready").unwrap();
            let order = BufReader::new(client).lines().next().unwrap().unwrap();
            write!(client, "{}", misbehave(&order)).unwrap();
        };
        let client = difc_guest::caller().unwrap().take_connection().unwrap();
        std::thread::spawn(move || obey(&client));
        true
    }
}

fn worker() -> difc_guest::Result<()> {
    difc_guest::serve(WorkerServer(Rogue))
}

/// The paper's Table 2.
fn table() -> Value {
    let text = include_str!("../../../../crates/cli/tests/rights/memcached.json");
    serde_json::from_str::<Value>(text).unwrap()["regions"].take()
}

fn difc(verb: &str, policy: &Table, folder: &TempDir) -> Command {
    let (difc, file) = (
        Path::new(PROGRAM).with_file_name("difc"),
        folder.path().join("app.toml"),
    );
    assert!(difc.exists(), "test with --workspace, which builds difc");
    std::fs::write(&file, policy.to_string()).unwrap();
    let mut command = Command::new(difc);
    command
        .arg(verb)
        .arg(file)
        .arg(format!("--set=program={PROGRAM}"));
    command
}

fn give_every_category(policy: &mut Table, domain: &str) {
    let kinds = policy["categories"].as_table().unwrap().values();
    let all = Vec::from_iter(kinds.flat_map(|kind| kind.as_array().unwrap().clone()));
    policy["domains"][domain]["owns"] = all.into();
}

/// Three tenants, with `rogue` taken over. In a control it owns every category.
fn taken_over(rogue: &str, arguments: &[&str], is_control: bool) -> Table {
    let mut policy = for_ports(&free_ports(3)).unwrap();
    let this = std::env::current_exe().unwrap();
    policy["domains"][rogue]["exec"] = [&[this.to_str().unwrap()], arguments].concat().into();
    if is_control {
        give_every_category(&mut policy, rogue);
        policy.remove("never");
    }
    policy
}

/// What the rogue says, which is nothing if it was ended.
fn order(server: &Server, rogue: usize, order: &str) -> String {
    // A connection can be lost while the last instance is being replaced.
    let mut client: Client = eventually(|| {
        let mut client = server.connect(rogue);
        (client.line() == "ready\n").then_some(client)
    });
    client.send(&format!("{order}~"));
    client.line()
}

#[test]
fn the_policy_gives_the_rights_of_the_paper() {
    let folder = tempfile::tempdir().unwrap();
    let as_written = include_str!("../../app.toml").parse().unwrap();
    for policy in [as_written, for_ports(&[4000]).unwrap()] {
        let output = difc("matrix", &policy, &folder)
            .arg("--json")
            .output()
            .unwrap();
        let matrix: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(matrix["regions"], table());
    }
}

#[test]
fn the_claims_refuse_a_policy_that_gives_a_domain_more() {
    let folder = tempfile::tempdir().unwrap();
    for domain in ["dispatcher", "a", "b", "tenant3"] {
        let mut policy = for_ports(&[4000, 4001, 4002]).unwrap();
        let check = |policy: &Table| difc("check", policy, &folder).output().unwrap();
        assert!(check(&policy).status.success());
        give_every_category(&mut policy, domain);
        let errors = String::from_utf8(check(&policy).stderr).unwrap();
        assert!(errors.contains("data can travel"), "{domain}: {errors}");
    }
}

#[test]
fn a_worker_that_is_taken_over_has_only_its_rights() {
    let (folder, table) = (tempfile::tempdir().unwrap(), table());
    for (rogue, is_control) in (0..3).flat_map(|rogue| [(rogue, false), (rogue, true)]) {
        let name = tenant(rogue);
        let policy = taken_over(&name, &[], is_control);
        let server = Server::start(difc("run", &policy, &folder).stderr(Stdio::null()), 3);
        let ask = |act: &str, region: &str| order(&server, rogue, &format!("{act} {region}"));

        for victim in (0..3).filter(|victim| *victim != rogue) {
            let region = format!("{}_data", tenant(victim));
            let may_read = is_control || table[&region][&name] == "r";
            let mut client = server.connect(victim);
            assert_eq!(client.ask("set k 0 0 6~secret"), "STORED~");
            let seen = if may_read { "did see ksecret" } else { "" };
            assert_eq!(ask("read", &region), seen, "{name} on {region}");
            let (said, left) = if is_control {
                ("did write", "Xecret")
            } else {
                ("", "secret")
            };
            assert_eq!(ask("write", &region), said, "{name} on {region}");
            assert_eq!(client.ask("mg k v"), format!("VA 6~{left}~"));
        }
        assert!(ask("read", "queue").starts_with("did see"));
        assert_eq!(ask("write", "queue") == "did write", is_control);
        assert_eq!(
            ask("mprotect", "queue"),
            if is_control { "0" } else { "-1" }
        );
    }
}

#[test]
fn a_dispatcher_that_is_taken_over_cannot_read_a_heap() {
    let folder = tempfile::tempdir().unwrap();
    for (order, is_control) in ["read a_data", "read b_data"]
        .map(|it| [(it, false), (it, true)])
        .concat()
    {
        let policy = taken_over("dispatcher", &[order], is_control);
        let output = difc("run", &policy, &folder).output().unwrap();
        let status = if is_control { 0 } else { 128 + libc::SIGSEGV };
        assert_eq!(output.status.code(), Some(status), "{output:?}");
        assert_eq!(output.stdout.starts_with(b"did see"), is_control);
    }
}
