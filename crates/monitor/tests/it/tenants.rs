//! Tenants that are created at run time, in real processes.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Output;

use difc_monitor::{Application, Error, ErrorKind, Monitor};
use difc_policy::Vars;

const NOTES: &str = include_str!("../../../../policies/tenants.toml");

fn start(policy: &str, folder: &Path) -> Monitor {
    let started = Application::parse(&crate::views::for_mode(policy), folder, &Vars::new())
        .and_then(|it| Monitor::start(&it));
    started.unwrap_or_else(|error| panic!("{error}"))
}

fn add(monitor: &Monitor, id: &str, note: &str) -> Result<Output, Error> {
    monitor.command("add").param("id", id).input(note).output()
}

fn search(monitor: &Monitor, id: &str, args: &[&str]) -> [String; 2] {
    let output = monitor
        .command("search")
        .param("id", id)
        .args(args)
        .output()
        .unwrap();
    [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap())
}

fn entries(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    entries
        .map(|it| it.unwrap().file_name().into_string().unwrap())
        .collect()
}

#[test]
fn the_notes_of_tenants_stay_apart_across_a_restart() {
    let folder = tempfile::tempdir().unwrap();
    let monitor = start(NOTES, folder.path());
    for (id, note) in [("ann", "ann's milk\n"), ("zoë", "zoë's milk\n")] {
        assert!(add(&monitor, id, note).unwrap().status.success());
    }
    drop(monitor);

    let monitor = start(NOTES, folder.path());
    add(&monitor, "ann", "more milk\n").unwrap();
    add(&monitor, "new", "tea\n").unwrap();
    assert_eq!(
        search(&monitor, "ann", &["milk"]),
        ["ann's milk\nmore milk\n", ""]
    );
    assert_eq!(search(&monitor, "zoë", &["milk"]), ["zoë's milk\n", ""]);
    assert_eq!(search(&monitor, "new", &["milk"]), ["", ""]);

    let own = folder.path().join("tenants/ann");
    symlink("../zoë/notes.txt", own.join("link")).unwrap();
    // In a view, the folder above holds nothing but its own.
    for path in [
        "../zoë/notes.txt",
        crate::views::by_mode("..", "../zoë"),
        "link",
    ] {
        let [found, complaint] = search(&monitor, "ann", &["zoë", path]);
        assert!(
            found.is_empty() && complaint.contains(path),
            "{found}{complaint}"
        );
        let mut control = std::process::Command::new("grep");
        let control = control
            .args(["-rh", "zoë", path])
            .current_dir(&own)
            .output();
        assert_eq!(control.unwrap().stdout, "zoë's milk\n".as_bytes());
    }
}

#[test]
fn a_bad_value_is_refused_and_creates_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let monitor = start(NOTES, folder.path());
    for id in [
        "",
        ".",
        "..",
        "/",
        "/etc",
        "a/b",
        "../x",
        "a\0b",
        "-r",
        "*",
        &"x".repeat(300),
    ] {
        let error = add(&monitor, id, "note").unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Denied, "{id}");
        assert!(
            error.to_string().contains("cannot be the `id` of `add`"),
            "{error}"
        );
        assert!(
            monitor
                .runtime()
                .spawn("add")
                .param("id", id)
                .output()
                .is_err()
        );
    }
    let error = monitor.command("add").output().unwrap_err();
    assert!(
        error
            .to_string()
            .contains("needs a value for its parameter `id`")
    );
    let error = monitor
        .command("search")
        .param("id", "nobody")
        .output()
        .unwrap_err();
    assert!(
        error.to_string().contains("tenants/nobody`: no such file"),
        "{error}"
    );
    assert_eq!(entries(folder.path()), ["tenants"]);
    assert!(entries(&folder.path().join("tenants")).is_empty());
}

#[test]
fn a_tenant_s_folder_that_is_a_link_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let monitor = start(NOTES, folder.path());
    add(&monitor, "ann", "secret\n").unwrap();
    for (id, target) in [("ben", "ann"), ("cy", "../elsewhere")] {
        symlink(target, folder.path().join("tenants").join(id)).unwrap();
        let error = add(&monitor, id, "forged\n").unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Denied);
        assert!(error.to_string().contains("symbolic link"), "{error}");
    }
    assert_eq!(search(&monitor, "ann", &[""]), ["secret\n", ""]);
    assert_eq!(entries(folder.path()), ["tenants"]);
}

#[difc_guest::service]
trait Desk {
    /// Has `shell` run a script, for a tenant if one is given, and gives what it printed.
    fn run(&mut self, id: Option<String>, script: &str) -> Result<String, String>;
}

struct Clerk;

impl Desk for Clerk {
    fn run(&mut self, id: Option<String>, script: &str) -> Result<String, String> {
        let shell = difc_guest::runtime().unwrap().spawn("shell").arg(script);
        let output = id.iter().fold(shell, |it, id| it.param("id", id)).output();
        Ok(String::from_utf8(output.map_err(|it| it.to_string())?.stdout).unwrap())
    }
}

fn serve() -> Result<(), difc_guest::Error> {
    difc_guest::serve(DeskServer(Clerk))
}

difc_guest::dispatch![("desk", serve), ("own-desk", serve)];

const DESKS: &str = "version = 1
tags.families = ['tenant']
files.'data/${id}'.secrecy = ['tenant:${id}']
host = { calls = ['desk', 'own-desk'], spawns = ['own-desk'] }
never = [{ between = 'tenant:*', except_through = ['host', 'desk'] }]

[domains.desk]
exec = 'self'
caps = ['tenant:*+', 'tenant:*-']
spawns = ['shell']
entries.run = {}

[domains.own-desk]
exec = 'self'
start = 'on-demand'
params = ['id']
secrecy = ['tenant:${id}']
spawns = ['shell']
entries.run = {}

[domains.shell]
exec = ['sh', '-c', 'eval \"$1\"', 'for-${id}']
start = 'on-demand'
params = ['id']
secrecy = ['tenant:${id}']
env.OWN = 'data/${id}'
write = [{ path = 'data/${id}', create = true }]
read = [{ path = 'data/${id}/in', optional = true }]";

#[test]
fn a_domain_spawns_for_any_tenant_or_only_for_its_own() {
    let folder = tempfile::tempdir().unwrap();
    let monitor = start(DESKS, folder.path());
    let desk: DeskClient = monitor.client("desk").unwrap();
    let run =
        |desk: &DeskClient, id: Option<&str>, script| desk.run(id.map(Into::into), script).unwrap();
    let sign = "echo $0 > $OWN/name; cat data/ann/name data/ben/name";
    assert_eq!(run(&desk, Some("ann"), sign).unwrap(), "for-ann\n");
    assert_eq!(run(&desk, Some("ben"), sign).unwrap(), "for-ben\n");
    assert!(
        run(&desk, None, sign)
            .unwrap_err()
            .contains("needs a value")
    );

    let child = monitor
        .runtime()
        .spawn("own-desk")
        .param("id", "ann")
        .start()
        .unwrap();
    assert_eq!(child.label().unwrap().secrecy, ["tenant:ann"]);
    let anns: DeskClient = child.client().unwrap();
    assert_eq!(run(&anns, None, sign).unwrap(), "for-ann\n");
    assert!(
        run(&anns, Some("ben"), sign)
            .unwrap_err()
            .contains("is `ann` already")
    );

    // A tenant can plant a link where its next instance has a grant.
    run(&anns, None, "ln -s ../ben $OWN/in").unwrap();
    assert!(
        run(&anns, None, "cat $OWN/in/name")
            .unwrap_err()
            .contains("symbolic link")
    );
    assert_eq!(
        fs::read_to_string(folder.path().join("data/ann/in/name")).unwrap(),
        "for-ben\n"
    );
}
