//! Where labels and control meet restores, checkpoints, limits, pins and permits.

use std::fs;

use difc_guest::Client;
use difc_monitor::{Application, EventKind, Monitor, signing};
use difc_policy::Vars;

use super::puppet::*;
use crate::support::{self, LONG, eventually, millis};

fn ids(monitor: &Monitor, domain: &str) -> Vec<u64> {
    let instances = monitor.runtime().instances(domain).unwrap();
    instances.iter().map(|it| it.id()).collect()
}

#[test]
fn a_restore_does_not_undo_an_end() {
    for checkpoint in [false, true] {
        // The signal is one that the puppet ignores.
        let keys =
            format!("checkpoint = {checkpoint}\nstop = {{ signal = 'WINCH', grace = '1h' }}");
        let monitor = launch("", &[("p", &keys), ("q", "controls = ['p']")]);
        let first = Actor::of(&monitor, "p");
        first.dies_of(Op::RestoreItself);
        let second = Actor::of(&monitor, "p");
        assert_ne!(first.id, second.id);

        Actor::of(&monitor, "q").does(Op::End(second.id));
        second.dies_of(Op::RestoreItself);
        let next = monitor.client::<PuppetClient>("p").unwrap().ping();
        assert!(
            matches!(next, Err(difc_guest::Error::Gone { .. })),
            "{next:?}"
        );
    }
}

#[test]
fn ending_one_copy_of_a_checkpoint_spares_the_next() {
    let keys = "checkpoint = true\nrecycle = 'session'\nstop.grace = '300ms'";
    let monitor = launch("", &[("p", keys)]);
    let pool: Client = monitor.client("p").unwrap();
    let session = || PuppetClient::from(pool.session().unwrap());
    let first = session();
    let id = first.ping().unwrap();
    monitor.runtime().instance(id).end().unwrap();
    eventually(|| first.ping().is_err());
    drop(first);

    let second = session();
    let id = second.ping().unwrap();
    std::thread::sleep(millis(400));
    assert_eq!(second.ping().unwrap(), id);
}

#[test]
fn a_template_keeps_the_label_that_it_was_given_while_it_initialised() {
    let folder = tempfile::tempdir().unwrap();
    let go = folder.path().join("go");
    let keys = format!("checkpoint = true\ncaps = ['t+']\nenv.AWAIT = {go:?}");
    let monitor = launch("tags.names = ['t']", &[("p", &keys)]);
    let template = monitor.runtime().instance(ids(&monitor, "p")[0]);
    template.relabel(&secret("t"), &[]).unwrap();
    fs::write(go, "").unwrap();
    let standing = || Actor::of(&monitor, "p").does(Op::Standing(None));
    assert_eq!(standing(), Seen::Standing(secret("t"), Vec::new()));

    monitor.restore("p").unwrap();
    assert_eq!(standing(), Seen::Standing(public(), vec!["t+".into()]));
}

#[test]
fn a_pinned_program_can_take_a_checkpoint() {
    let pin = signing::sha256(std::env::current_exe().unwrap()).unwrap();
    let keys = format!("checkpoint = true\nrecycle = 'call'\nsha256 = '{pin}'");
    let monitor = launch("", &[("p", &keys)]);
    assert_ne!(Actor::of(&monitor, "p").id, Actor::of(&monitor, "p").id);
}

/// Restores itself once, with no caller, and writes down what came of that.
fn phoenix() -> std::io::Result<()> {
    match fs::File::create_new("once") {
        Ok(_) => fs::write("outcome", difc_guest::restore().to_string()),
        Err(_) => fs::write("outcome", "restored"),
    }
}

difc_guest::dispatch![("phoenix", phoenix)];

#[test]
fn a_domain_cannot_outlive_its_time_by_restoring_itself() {
    for (limits, expected) in [
        ("", "restored"),
        ("wall = '1h'", "only after a call"),
        ("cpu = '1h'", "only after a call"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path();
        let _monitor = support::launch(&format!(
            "host = {{}}\ntags.names = ['t']\n[domains.phoenix]\nexec = 'self'\ncaps = ['t+']
            cwd = {path:?}\nwrite = [{path:?}]\nlimits = {{ {limits} }}"
        ));
        let outcome = || fs::read_to_string(path.join("outcome")).unwrap_or_default();
        eventually(|| !outcome().is_empty());
        assert!(outcome().ends_with(expected), "{}", outcome());
    }
    let monitor = launch("", &[("p", "limits.wall = '1h'")]);
    Actor::of(&monitor, "p").dies_of(Op::RestoreItself);
    Actor::of(&monitor, "p");
}

#[test]
fn a_permit_is_shown_only_to_an_instance_that_its_caller_calls() {
    let domains = [
        ("p", "level = 'low'\ncalls = ['q']"),
        ("q", "level = 'high'"),
    ];
    let text = policy("levels.order = ['low', 'high']", &domains);
    let text = text.replace(
        "ping = {}, read = {}",
        "ping.level = 'low', read.auth = 'host'",
    );
    let application = Application::parse(&text, "/", &Vars::new()).unwrap();
    let monitor = Monitor::start(&application.with_auth(|_| true)).unwrap();
    let [p, q] = ["p", "q"].map(|it| Actor::of(&monitor, it));
    p.does(Op::Authenticate("q".into()));
    assert_eq!(q.does(Op::Redeem(p.id)), Seen::Nothing);
    p.does(Op::Call("q".into()));
    assert_eq!(q.does(Op::Redeem(p.id)), Seen::Text("ada".into()));
}

#[test]
fn the_monitor_keeps_no_input_for_a_domain_that_cannot_spawn() {
    let shell = "domains.sh = { exec = ['sh', '-c'], start = 'on-demand' }";
    let monitor = launch(shell, &[("p", "spawns = ['sh']"), ("q", "")]);
    let feed = || Op::Feed("input".into());
    assert_eq!(Actor::of(&monitor, "p").makes(feed()), "input");
    Actor::of(&monitor, "q").is_refused(feed(), "`q` lists nothing in `spawns`");
}

#[test]
fn a_denied_call_is_put_down_to_the_copy_that_made_it() {
    let monitor = launch("", &[("p", "checkpoint = true")]);
    let mut events = monitor.events();
    for _ in 0..2 {
        let (p, file) = (
            Actor::of(&monitor, "p"),
            tempfile::NamedTempFile::new().unwrap(),
        );
        p.tries(Op::Chmod(file.path().into())).unwrap_err();
        let mut coming = std::iter::from_fn(|| events.recv_timeout(LONG));
        let denial = coming.find(|it| matches!(it.kind, EventKind::Decided(_)));
        assert_eq!(denial.unwrap().instance, p.id);
        monitor.restore("p").unwrap();
    }
}
