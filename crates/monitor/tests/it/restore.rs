//! Clean instances, freshly executed and from a checkpoint.

use std::collections::HashSet;
use std::path::PathBuf;

use difc_guest::Error;
use difc_monitor::{ErrorKind, EventKind, Offence};

use crate::support::{eventually, launch, next_news, our_pid};
use crate::tenant::{FRONT, TenantClient, tenant};
use crate::views::by_mode;

const BOTH_WAYS: [bool; 2] = [false, true];

/// Our entry in /proc for the process that the tenant gives in answer to `verb`.
fn in_proc(tenant: &TenantClient, verb: &str) -> PathBuf {
    let pid = our_pid(&format!(
        "{} {}",
        tenant.says(verb),
        tenant.says("namespace")
    ));
    format!("/proc/{pid}").into()
}

#[test]
fn nothing_of_the_previous_use_is_left() {
    for checkpoint in BOTH_WAYS {
        let (monitor, tenant) = tenant(checkpoint, "");
        let (id, origin) = (tenant.says("id"), in_proc(&tenant, "origin"));
        assert_eq!(tenant.says("traces"), "[]");
        tenant.says("soil");
        assert_eq!(
            tenant.says("traces"),
            r#"["descriptor", "files", "memory", "mode", "offset", "region", "streams", "time"]"#
        );
        assert_eq!(
            monitor.restore("tenant").unwrap(),
            [id.parse::<u64>().unwrap()]
        );
        assert_eq!(tenant.says("traces"), "[]");
        assert_ne!(tenant.says("id"), id);
        assert_eq!(in_proc(&tenant, "origin") == origin, checkpoint);
        let event = next_news(&mut monitor.events());
        assert_eq!(
            event.to_string(),
            format!("instance {id} of `tenant` made way for a clean one")
        );
    }
}

#[test]
fn processes_and_folders_that_resist_are_removed_too() {
    for checkpoint in BOTH_WAYS {
        let (monitor, tenant) = tenant(checkpoint, "");
        let daemon = in_proc(&tenant, "daemon");
        assert!(daemon.exists());
        monitor.restore("tenant").unwrap();
        assert!(!daemon.exists());
        tenant.says("seal");
        assert_eq!(tenant.says("scratch"), "1");
        monitor.restore("tenant").unwrap();
        assert_eq!(tenant.says("scratch"), "0");
    }
}

#[test]
fn copies_do_not_repeat_each_others_random_numbers() {
    let (_monitor, tenant) = tenant(true, "recycle = 'call'");
    let drawn = HashSet::<String>::from_iter((0..10).map(|_| tenant.says("random")));
    let halves = drawn.iter().flat_map(|pair| pair.split(','));
    assert_eq!(HashSet::<&str>::from_iter(halves).len(), 20);
}

#[test]
fn a_copy_reaches_neither_its_template_nor_another_copy() {
    let (monitor, _) = tenant(true, "instances = 2");
    let pool: difc_guest::Client = monitor.client("tenant").unwrap();
    let [one, other] = [(); 2].map(|()| TenantClient::from(pool.session().unwrap()));
    let reach = |pid: String| one.says(&format!("reach {pid}"));
    assert_eq!(
        reach(one.says("pid")),
        r#"["signal", "descriptors", "limits"]"#
    );
    // In a view, the other's ids would mean this one's processes.
    let others = by_mode(
        vec![other.says("origin"), other.says("pid")],
        vec!["1".into()],
    );
    for pid in others.into_iter().chain([one.says("origin")]) {
        assert_eq!(reach(pid), "[]");
    }
}

#[test]
fn a_copy_forks_only_if_its_domain_may() {
    for (base, forks) in [("default", "true"), ("compute", "false")] {
        let (_monitor, tenant) = tenant(true, &format!("syscalls = '{base}'"));
        assert_ne!(tenant.says("pid"), tenant.says("origin"));
        assert_eq!(tenant.says("fork"), forks);
    }
}

#[test]
fn a_checkpoint_that_would_share_something_is_refused_and_can_be_tried_again() {
    let folder = tempfile::tempdir().unwrap();
    for (held, why) in [
        ("thread", "has 2 threads"),
        ("pipe", "\"pipe:["),
        ("output", "/log\"; open that afterwards"),
        ("mapping", "writable mapping of \"/dev/zero"),
        ("child", "has a child"),
    ] {
        let log = folder.path().join(held);
        let keys = format!("env.HOLD = '{held}'\nstdout.file = {log:?}");
        let (monitor, tenant) = tenant(true, &keys);
        assert_eq!(tenant.says("scratch"), "0");
        assert_ne!(tenant.says("pid"), tenant.says("origin"));
        monitor.shutdown().unwrap();
        let said = std::fs::read_to_string(log).unwrap();
        assert!(
            said.starts_with("denied: cannot take the checkpoint") && said.contains(why),
            "{said}"
        );
    }
}

#[test]
fn a_domain_restores_itself() {
    for checkpoint in BOTH_WAYS {
        let (_monitor, tenant) = tenant(checkpoint, "");
        let counts = || [(); 2].map(|()| tenant.says("count"));
        assert_eq!(counts(), ["1", "2"]);
        tenant.says("later");
        assert_eq!(counts(), ["1", "2"]);
        assert!(matches!(tenant.run("restore"), Err(Error::Crashed { .. })));
        assert_eq!(counts(), ["1", "2"]);
    }
}

#[test]
fn every_call_gets_a_clean_instance_whoever_makes_it() {
    for checkpoint in BOTH_WAYS {
        let (monitor, tenant) = tenant(
            checkpoint,
            &format!("recycle = 'call'\ninstances = 2{FRONT}"),
        );
        let front: TenantClient = monitor.client("front").unwrap();
        std::thread::scope(|scope| {
            for (client, step) in [
                (&tenant, "count"),
                (&tenant, "count"),
                (&front, "relay count"),
            ] {
                scope.spawn(move || (0..10).for_each(|_| assert_eq!(client.says(step), "1")));
            }
        });
    }
}

#[test]
fn what_a_recycled_instance_prints_is_delivered() {
    for checkpoint in BOTH_WAYS {
        let log = tempfile::NamedTempFile::new().unwrap();
        let (monitor, tenant) = tenant(
            checkpoint,
            &format!("recycle = 'call'\nstdout.file = {:?}", log.path()),
        );
        (0..5).for_each(|_| drop(tenant.says("print x")));
        monitor.shutdown().unwrap();
        assert_eq!(std::fs::read_to_string(log).unwrap(), "xxxxx");
    }
}

#[test]
fn a_crash_or_a_stall_costs_a_copy_and_not_the_checkpoint() {
    for keys in ["recycle = 'call'", "restart = 'on-failure'"] {
        let (monitor, tenant) = tenant(
            true,
            &format!("{keys}\nentries.run = {{ deadline = '2s' }}"),
        );
        let origin = tenant.says("origin");
        assert!(matches!(tenant.run("abort"), Err(Error::Crashed { .. })));
        assert!(matches!(tenant.run("stall"), Err(Error::Deadline { .. })));
        assert_eq!(tenant.says("origin"), origin);
        let ends = monitor.events().filter_map(|event| match event.kind {
            EventKind::Ended {
                status, offence, ..
            } => Some((status.to_string(), offence)),
            _ => None,
        });
        let ends = Vec::from_iter(ends.take(2));
        assert!(ends[0].0.contains("SIGABRT"), "{ends:?}");
        assert_eq!(ends[1].1, Some(Offence::MissedDeadline));
    }
}

#[test]
fn without_restart_a_copys_crash_is_final() {
    let (monitor, tenant) = tenant(true, "");
    let template = in_proc(&tenant, "origin");
    assert!(matches!(tenant.run("abort"), Err(Error::Crashed { .. })));
    assert!(matches!(tenant.run("count"), Err(Error::Gone { .. })));
    assert!(
        next_news(&mut monitor.events())
            .to_string()
            .contains("SIGABRT")
    );
    eventually(|| !template.exists());
}

#[test]
fn the_host_restores_one_instance_or_is_told_why_not() {
    let (monitor, _) = tenant(false, "instances = 2");
    let pool: difc_guest::Client = monitor.client("tenant").unwrap();
    let [one, other] = [(); 2].map(|()| pool.session().unwrap());
    let id = one.instance().unwrap();
    assert!(monitor.restore_instance("tenant", id).unwrap());
    assert!(!monitor.restore_instance("tenant", id).unwrap());
    assert!(matches!(
        TenantClient::from(one).run("count"),
        Err(Error::Gone { .. })
    ));
    assert_eq!(TenantClient::from(other).says("count"), "1");

    let monitor =
        launch("host.spawns = ['c']\ndomains.c = { exec = ['true'], start = 'on-demand' }");
    for (domain, why) in [("c", "starts on demand"), ("d", "no domain `d`")] {
        let error = monitor.restore(domain).unwrap_err();
        assert!(
            error.kind() == ErrorKind::Denied && error.to_string().contains(why),
            "{error}"
        );
    }
}

#[test]
fn a_domain_that_is_denied_keys_has_tiles_whose_violations_are_events() {
    let (monitor, tenant) = tenant(true, "syscalls.deny = ['pkey_alloc']");
    assert_eq!(tenant.says("tile"), "(false, false)");
    assert!(matches!(
        tenant.run("tile stray"),
        Err(Error::Crashed { .. })
    ));
    let event = next_news(&mut monitor.events()).to_string();
    assert!(
        event.ends_with("of `tenant` tried to read tile `keys` at offset 9"),
        "{event}"
    );
}
