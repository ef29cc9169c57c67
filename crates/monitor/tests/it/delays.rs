//! Requests that a guest can make slow or large, and what the others get done meanwhile.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::symlink;

use difc_guest_sys::run::{self, FileMode, SpawnOption};
use difc_guest_sys::wire::Request;
use difc_monitor::signing::IssuerKey;
use difc_monitor::{EventKind, Monitor};
use tempfile::TempDir;

use crate::acts::Act;
use crate::plug_ins::{PLUG_IN, install, load};
use crate::support::*;

/// `a` has `keys`. `b` and `true` stand for all the others.
fn pair(folder: &TempDir, keys: &str, more: &str) -> (Monitor, WorkerClient) {
    let policy = format!(
        "host = {{ calls = ['a', 'b'], spawns = ['true'] }}
         domains.true = {{ exec = ['true'], start = 'on-demand' }}\n{}{}{more}",
        worker("a", keys, ""),
        worker("b", "", "")
    );
    let monitor = Monitor::start(&load(folder, &policy)).unwrap_or_else(|error| panic!("{error}"));
    let a = monitor.client("a").unwrap();
    others_get_on(&monitor);
    (monitor, a)
}

fn others_get_on(monitor: &Monitor) {
    let b: WorkerClient = monitor.client("b").unwrap();
    for _ in 0..3 {
        assert!(asks(&b, run::Request::CreateTag).starts_with("Run(Name("));
    }
}

fn asks(guest: &WorkerClient, request: run::Request) -> String {
    guest.does(Act::Ask(Request::Run(request))).unwrap()
}

fn spawn(name: &str, privilege: Option<&str>) -> run::Request {
    let mut options = vec![SpawnOption::Param("name".into(), name.into())];
    options.extend(privilege.map(|it| SpawnOption::Privilege(it.into())));
    run::Request::Spawn {
        domain: "plugin".into(),
        options,
    }
}

fn with_plug_in() -> (TempDir, Monitor, WorkerClient) {
    let folder = tempfile::tempdir().unwrap();
    let key = IssuerKey::generate().unwrap();
    install(&folder, "charts", &key, "exec sleep 100");
    install(&folder, "huge", &key, "");
    let (monitor, a) = pair(&folder, "spawns = ['plugin']", PLUG_IN);
    (folder, monitor, a)
}

fn fcntl(file: &File, command: i32, argument: i32) -> nix::Result<i32> {
    // SAFETY: the commands used here take only a number.
    #[expect(unsafe_code, reason = "nix has no leases")]
    nix::errno::Errno::result(unsafe { libc::fcntl(file.as_raw_fd(), command, argument) })
}

/// Does `meanwhile` once `ask` has led the monitor to open `charts`, which a lease then holds up for
/// as long as the test likes.
fn while_it_is_read(folder: &TempDir, ask: impl FnOnce(), meanwhile: impl FnOnce()) {
    const F_SETSIG: i32 = 10;
    let program = File::open(folder.path().join("plugins/charts/main")).unwrap();
    fcntl(&program, F_SETSIG, libc::SIGURG).unwrap();
    eventually(|| fcntl(&program, libc::F_SETLEASE, libc::F_WRLCK).is_ok());
    ask();
    eventually(|| fcntl(&program, libc::F_GETLEASE, 0) != Ok(libc::F_WRLCK));
    meanwhile();
    fcntl(&program, libc::F_SETLEASE, libc::F_UNLCK).unwrap();
}

fn tells(guest: &WorkerClient, request: run::Request) {
    // Its server has then heard its notices, and no longer reads that socket.
    guest.add(0).unwrap();
    guest.does(Act::Tell(Request::Run(request))).unwrap();
}

#[test]
fn a_plug_in_that_is_slow_to_read_delays_only_its_spawner() {
    let (folder, monitor, a) = with_plug_in();
    let meanwhile = || {
        others_get_on(&monitor);
        assert!(monitor.command("true").output().unwrap().status.success());
        assert_eq!(a.does(Act::IsAnswered).unwrap(), "false");
    };
    while_it_is_read(&folder, || tells(&a, spawn("charts", None)), meanwhile);
    assert!(a.does(Act::Hear).unwrap().starts_with("Run(Spawned"));
}

#[test]
fn a_spawn_is_judged_again_once_its_plug_in_has_been_read() {
    let (folder, _monitor, a) = with_plug_in();
    let tag = asks(&a, run::Request::CreateTag);
    let plus = format!("{}+", tag.split('"').nth(1).unwrap());
    let ask = || tells(&a, spawn("charts", Some(&plus)));
    while_it_is_read(&folder, ask, || {});
    assert!(a.does(Act::Hear).unwrap().starts_with("Run(Spawned"));

    let privileges = vec![plus.clone()];
    while_it_is_read(&folder, ask, || {
        drop(asks(&a, run::Request::Drop { privileges }))
    });
    let refusal = a.does(Act::Hear).unwrap();
    assert!(refusal.contains("and `a` does not"), "{refusal}");
}

#[test]
fn the_copies_of_plug_ins_have_a_quota() {
    let (folder, monitor, a) = with_plug_in();
    let huge = File::create(folder.path().join("plugins/huge/main")).unwrap();
    huge.set_len(512 << 20).unwrap();
    assert!(asks(&a, spawn("charts", None)).starts_with("Run(Spawned"));
    let refusal = "Run(Quota(\"`a` would pass its quota of 536870912 bytes of plug-ins\"))";
    assert_eq!(asks(&a, spawn("huge", None)), refusal);

    let running = || monitor.runtime().instances("plugin").unwrap();
    let instance = running()[0].id();
    asks(&a, run::Request::Abandon { instance });
    eventually(|| running().is_empty());
    assert!(asks(&a, spawn("huge", None)).contains("signed for another program"));
}

#[test]
fn a_path_that_is_slow_to_follow_delays_only_its_asker() {
    let folder = tempfile::tempdir().unwrap();
    let deep = folder.path().join(["d"; 500].join("/"));
    fs::create_dir_all(deep.join("x")).unwrap();
    fs::write(deep.join("39"), "").unwrap();
    for link in 0..39 {
        let target = format!("{}{}", "x/../".repeat(800), link + 1);
        symlink(target, deep.join(link.to_string())).unwrap();
    }
    let (monitor, a) = pair(&folder, "read = [{ path = 'd', on_request = true }]", "");
    let path = deep.join("0").into_os_string().into_encoded_bytes();
    let (label, mode) = (
        run::Request::FileLabel { path: path.clone() },
        FileMode::Read,
    );
    for (request, answer) in [
        (label, "Run(Standing"),
        (run::Request::OpenFile { path, mode }, "Run(Done)"),
    ] {
        tells(&a, request);
        others_get_on(&monitor);
        assert_eq!(a.does(Act::IsAnswered).unwrap(), "false");
        assert!(a.does(Act::Hear).unwrap().starts_with(answer));
    }
}

#[test]
fn a_successor_waits_until_all_that_was_spawned_is_gone() {
    for keys in ["", "checkpoint = true"] {
        let sleeper = "[domains.sleep]\nexec = ['sleep', '100']\nstart = 'on-demand'";
        let keys = format!("spawns = ['sleep']\n{keys}");
        let (monitor, a) = pair(&tempfile::tempdir().unwrap(), &keys, sleeper);
        for _ in 0..5 {
            for _ in 0..8 {
                a.does(Act::Spawn("sleep".into())).unwrap();
            }
            monitor.restore("a").unwrap();
        }
        a.add(0).unwrap();
        let events = monitor.events();
        drop(monitor);
        let (mut children, mut successors) = (0, 0);
        for event in events {
            match (&*event.domain, event.kind) {
                ("sleep", EventKind::Started) => children += 1,
                ("sleep", EventKind::Ended { .. }) => children -= 1,
                ("a", EventKind::Serving) if children == 0 => successors += 1,
                _ => {}
            }
        }
        assert_eq!(successors, 6, "{keys}");
    }
}
