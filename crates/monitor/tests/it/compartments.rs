//! Calls above one's level, and what instances show of themselves and give up.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, mpsc};

use difc_guest::{Client, Error};
use difc_guest_sys::channel::{self, CallerEnd, outcome};
use difc_guest_sys::wire::{Reply, Request};
use difc_monitor::signing::IssuerKey;
use difc_monitor::{Application, ErrorKind, EventKind, Monitor};

use crate::acts;
use crate::support::{LONG, eventually, next_news};

#[difc_guest::service]
trait Vault {
    #[level("low")]
    fn browse(&mut self) -> Option<String>;
    /// Gives the user, and how often it has been opened.
    #[level("high")]
    fn open(&mut self) -> (Option<String>, u32);
    fn inspect_caller(&mut self) -> Seen;
    fn publish(&mut self, bytes: Vec<u8>) -> Result<(), String>;
    /// Gives up calls, and says whether this thread, an older one and a child can still `dup`.
    fn give_up(&mut self, calls: Vec<String>) -> Result<[bool; 3], String>;
    fn stop(&mut self) -> u64;
}

/// The issuer, the report's name, and the public section.
type Seen = (Option<String>, Option<String>, Option<Vec<u8>>);

fn seen(identity: &difc_guest::Identity) -> Seen {
    let name = identity.report().map(|report| report.name.clone());
    (
        identity.issuer().map(Into::into),
        name,
        identity.public_section().map(Into::into),
    )
}

impl Vault for u32 {
    fn browse(&mut self) -> Option<String> {
        difc_guest::caller().unwrap().user()
    }

    fn open(&mut self) -> (Option<String>, u32) {
        *self += 1;
        (self.browse(), *self)
    }

    fn inspect_caller(&mut self) -> Seen {
        seen(&difc_guest::caller().unwrap().identity().unwrap())
    }

    fn publish(&mut self, bytes: Vec<u8>) -> Result<(), String> {
        difc_guest::publish(&bytes).map_err(|error| error.to_string())
    }

    fn give_up(&mut self, calls: Vec<String>) -> Result<[bool; 3], String> {
        let can = || nix::unistd::dup(std::io::stdin()).is_ok();
        let (go, wait) = mpsc::channel::<()>();
        let older = std::thread::spawn(move || wait.recv().is_err() && can());
        let calls = Vec::from_iter(calls.iter().map(String::as_str));
        difc_guest::give_up(&calls).map_err(|error| error.to_string())?;
        drop(go);
        let mut child = std::process::Command::new("/usr/bin/perl");
        let child = child
            .args(["-MPOSIX", "-e", "exit !defined POSIX::dup(0)"])
            .status();
        Ok([can(), older.join().unwrap(), child.unwrap().success()])
    }

    fn stop(&mut self) -> u64 {
        difc_guest::stop_serving();
        difc_guest::instance().unwrap()
    }
}

#[difc_guest::service]
trait Clerk {
    fn open(
        &mut self,
        user: String,
        secret: String,
        asynchronously: bool,
    ) -> Result<(Option<String>, u32), String>;
    fn browse(&mut self) -> Option<String>;
    /// Gets one permit if it is given a secret, calls twice by hand, and gives the outcomes.
    fn barge_in(&mut self, secret: Option<String>) -> Vec<u16>;
    /// What it sees of the vault, and what the vault sees of it.
    fn compare(&mut self) -> [Seen; 2];
    fn identify(&mut self, instance: u64) -> bool;
}

fn vault() -> VaultClient {
    difc_guest::client("vault").unwrap()
}

impl Clerk for () {
    fn open(
        &mut self,
        user: String,
        secret: String,
        asynchronously: bool,
    ) -> Result<(Option<String>, u32), String> {
        let client = vault().as_ref().clone().with_credentials(&user, secret);
        let opened = if asynchronously {
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            let client = VaultAsyncClient::from(client);
            runtime
                .enable_all()
                .build()
                .unwrap()
                .block_on(client.open())
        } else {
            VaultClient::from(client).open()
        };
        opened.map_err(|error| error.to_string())
    }

    fn browse(&mut self) -> Option<String> {
        vault().browse().unwrap()
    }

    fn barge_in(&mut self, secret: Option<String>) -> Vec<u16> {
        let domain = || "vault".to_owned();
        if let Some(secret) = secret {
            let (entry, user, secret) = ("open".into(), "ada".into(), secret.into());
            let request = Request::Authenticate {
                domain: domain(),
                entry,
                user,
                secret,
            };
            nix::unistd::read(&acts::ask(&request).unwrap().1[0], &mut [0]).unwrap();
        }
        let Reply::Callee { entries, .. } =
            acts::ask(&Request::Callee { domain: domain() }).unwrap().0
        else {
            panic!()
        };
        let code = entries
            .iter()
            .position(|entry| entry.name == "open")
            .unwrap();
        let fds = acts::link("vault").unwrap().1;
        let mut end = CallerEnd::open(fds, channel::capacity(&entries)).unwrap();
        let mut call = || {
            end.send(code.try_into().unwrap(), &[]).unwrap();
            eventually(|| end.answered());
            end.receive(100, &mut Vec::new()).unwrap()
        };
        vec![call(), call()]
    }

    fn compare(&mut self) -> [Seen; 2] {
        [
            seen(&vault().as_ref().identity().unwrap()),
            vault().inspect_caller().unwrap(),
        ]
    }

    fn identify(&mut self, instance: u64) -> bool {
        acts::ask(&Request::Identify { instance })
            .is_ok_and(|it| matches!(it.0, Reply::Provenance(_)))
    }
}

difc_guest::dispatch![
    ("vault", || difc_guest::serve(VaultServer(0))),
    ("teller", || difc_guest::serve(ClerkServer(()))),
];

const POLICY: &str = "
version = 1
levels.order = ['low', 'high']
host.calls = ['teller', 'vault']

[domains.teller]
exec = 'self'
level = 'low'
calls = ['vault.browse', 'vault.open', 'vault.inspect_caller']
entries = { open = {}, browse = {}, barge_in = {}, compare = {}, identify = {} }
#teller

[domains.vault]
exec = 'self'
level = 'high'
entries.browse.level = 'low'
entries.inspect_caller.level = 'low'
entries.open.auth = 'host'
entries.publish = {}
entries.give_up = {}
entries.stop = {}
#vault
";

fn load(policy: &str, folder: impl AsRef<Path>) -> Application {
    Application::parse(&crate::views::for_mode(policy), folder, &Default::default()).unwrap()
}

fn start(application: Application) -> (Monitor, ClerkClient, VaultClient) {
    let application = application.with_auth(|it| it.secret == b"sesame");
    let monitor = Monitor::start(&application).unwrap_or_else(|error| panic!("{error}"));
    let (teller, vault) = (monitor.client("teller"), monitor.client("vault"));
    (monitor, teller.unwrap(), vault.unwrap())
}

impl ClerkClient {
    fn tries(&self, user: &str, secret: &str) -> Result<(Option<String>, u32), String> {
        self.open(user.into(), secret.into(), false).unwrap()
    }
}

fn refusal<T>() -> Result<T, String> {
    Err("authentication for `vault.open` failed".into())
}

#[test]
fn every_call_upwards_passes_through_auth() {
    let (monitor, teller, vault) = start(load(POLICY, "/"));
    let mut events = monitor.events();
    for (asynchronously, count) in [(false, 1), (true, 2)] {
        let open = |secret: &str| {
            teller
                .open("ada".into(), secret.into(), asynchronously)
                .unwrap()
        };
        assert_eq!(open("sesame"), Ok((Some("ada".into()), count)));
        assert_eq!(open("barley"), refusal());
        assert_eq!(teller.browse().unwrap(), None);
    }
    assert_eq!(vault.open().unwrap(), (None, 3), "the host needs no permit");
    let mut next = || next_news(&mut events).to_string();
    assert!(next().ends_with(r#"of `teller` was let into `vault.open` as "ada""#));
    assert!(next().ends_with(r#"was refused `vault.open` as "ada": the host said no"#));

    for user in ["a\nb", &"a".repeat(257)] {
        assert_eq!(teller.tries(user, "sesame"), refusal());
    }
}

#[test]
fn a_caller_cannot_skip_auth_or_use_a_permit_twice() {
    let (denied, done) = (outcome::DENIED, outcome::DONE);
    for (secret, outcomes, opened) in [
        (None, [denied, denied], 0),
        (Some("barley"), [denied, denied], 0),
        (Some("sesame"), [done, denied], 1),
    ] {
        let (_monitor, teller, vault) = start(load(POLICY, "/"));
        assert_eq!(teller.barge_in(secret.map(Into::into)).unwrap(), outcomes);
        assert_eq!(vault.open().unwrap().1, opened + 1);
    }
}

#[test]
fn a_slow_or_panicking_callback_holds_up_nobody_else() {
    let (release, held) = mpsc::channel::<()>();
    let (held, asked) = (Mutex::new(held), Arc::new(AtomicUsize::new(0)));
    let count = Arc::clone(&asked);
    let application = load(POLICY, "/").with_auth(move |it| {
        let place = [&it.caller, &it.domain, &it.entry, &it.level];
        count.fetch_add(
            (place == ["teller", "vault", "open", "high"]).into(),
            Ordering::SeqCst,
        );
        held.lock().unwrap().recv_timeout(LONG).unwrap();
        true
    });
    let monitor = Monitor::start(&application).unwrap();
    let teller: ClerkClient = monitor.client("teller").unwrap();
    std::thread::scope(|scope| {
        let attempt = scope.spawn(|| teller.tries("ada", ""));
        eventually(|| asked.load(Ordering::SeqCst) == 1);
        assert_eq!(
            monitor
                .client::<VaultClient>("vault")
                .unwrap()
                .open()
                .unwrap()
                .1,
            1
        );
        drop(release);
        assert_eq!(attempt.join().unwrap(), refusal());
    });
}

#[test]
fn a_program_decides_by_its_status() {
    let folder = tempfile::tempdir().unwrap();
    let script = r#"[ "$DIFC_AUTH_CALLER $DIFC_AUTH_ENTRY $DIFC_AUTH_LEVEL $DIFC_AUTH_USER $(cat)" \
        = "teller vault.open high zoë two words" ] && grep -q 'SigBlk:.0*$' /proc/self/status"#;
    std::fs::create_dir(folder.path().join("rules")).unwrap();
    std::fs::write(folder.path().join("rules/check.sh"), script).unwrap();
    let policy = POLICY.replace("'host'", "{ exec = ['sh', 'rules/check.sh'] }");
    let (_monitor, teller, _) = start(load(&policy, &folder));
    assert_eq!(
        teller.tries("zoë", "two words"),
        Ok((Some("zoë".into()), 1))
    );
    assert_eq!(teller.tries("zoë", "two"), refusal());

    for grant in [
        "write = ['rules']",
        "write = ['.']",
        "stdout.file = 'rules/check.sh'",
    ] {
        let error = Monitor::start(&load(&policy.replace("#teller", grant), &folder)).unwrap_err();
        assert!(
            error
                .to_string()
                .contains("a domain could change what this `auth` runs"),
            "{error}"
        );
    }
}

#[test]
fn a_level_in_the_program_has_to_be_the_policys() {
    let folder = tempfile::tempdir().unwrap();
    let policy = POLICY
        .replace("entries.open.auth = 'host'", "entries.open.level = 'low'")
        .replace("#vault", "stderr.file = 'log'");
    let (monitor, _, vault) = start(load(&policy, &folder));
    assert!(matches!(vault.open(), Err(Error::Gone { .. })));
    monitor.shutdown().unwrap();
    let log = std::fs::read_to_string(folder.path().join("log")).unwrap();
    assert!(
        log.contains("gives `vault.open` the level `high`, and the policy gives it `low`"),
        "{log}"
    );
}

#[test]
fn peers_see_each_others_reports_and_nobody_elses() {
    let (folder, key) = (tempfile::tempdir().unwrap(), IssuerKey::generate().unwrap());
    let policy = POLICY
        .replace("#teller", "report = 'teller.report'\nissuer = 'bank'")
        .replace("#vault", "report = 'vault.report'\ntrusts = ['bank']")
        + &format!("[issuers]\nbank = '{}'", key.public());
    let unsigned = load(&policy, &folder);
    for (domain, key) in [("teller", &key), ("vault", &IssuerKey::generate().unwrap())] {
        let report = key.sign(&unsigned, domain, None).unwrap();
        std::fs::write(folder.path().join(format!("{domain}.report")), report).unwrap();
    }
    let (_monitor, teller, vault) = start(load(&policy, &folder));
    let identity = vault.as_ref().identity().unwrap();
    assert_eq!(
        identity.sha256(),
        Some(identity.report().unwrap().sha256.as_str())
    );

    assert!(
        !teller.identify(identity.instance()).unwrap(),
        "they have no channel yet"
    );
    let some = |text: &str| Some(text.to_owned());
    assert_eq!(
        teller.compare().unwrap(),
        [
            (None, some("vault"), None),
            (some("bank"), some("teller"), None)
        ]
    );
    assert!(teller.identify(identity.instance()).unwrap());
    assert_eq!(vault.inspect_caller().unwrap(), (None, None, None));
}

#[test]
fn an_issuer_has_to_be_proved() {
    let key = IssuerKey::generate().unwrap().public();
    let policy = POLICY.replace(
        "#vault",
        &format!("issuer = 'bank'\n[issuers]\nbank = '{key}'"),
    );
    let error = Monitor::start(&load(&policy, "/")).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported, "{error}");
    assert!(error.to_string().contains("no `report` proves"));
}

#[test]
#[expect(
    unsafe_code,
    reason = "a change of protection that the kernel is to refuse"
)]
fn a_public_section_is_filled_once_and_then_sealed() {
    let (_monitor, teller, vault) = start(load(POLICY, "/"));
    let published = || teller.compare().unwrap()[0].2.clone();
    assert_eq!(published(), None);
    vault.publish(b"hours".into()).unwrap().unwrap();
    assert!(
        vault
            .publish(b"later".into())
            .unwrap()
            .unwrap_err()
            .contains("filled already")
    );
    assert_eq!(published().unwrap(), b"hours");

    let identity = vault.as_ref().identity().unwrap();
    let start = identity.public_section().unwrap().as_ptr().cast_mut();
    // SAFETY: at worst the page would become writable.
    let changed = unsafe { libc::mprotect(start.cast(), 5, libc::PROT_WRITE) };
    assert_eq!(changed, -1);
}

#[test]
fn calls_are_given_up_by_every_thread_and_child() {
    let (_monitor, _, vault) = start(load(POLICY, "/"));
    let give_up = |calls: &[&str]| {
        vault
            .give_up(calls.iter().map(|&call| call.into()).collect())
            .unwrap()
    };
    assert!(
        give_up(&["dup", "dupp"])
            .unwrap_err()
            .contains("unknown system call `dupp`")
    );
    assert_eq!(give_up(&["mlock"]), Ok([true; 3]));
    assert_eq!(give_up(&["dup"]), Ok([false; 3]));
    assert_eq!(give_up(&[]), Ok([false; 3]));
}

#[test]
fn an_instance_ends_itself_after_its_answer() {
    let (monitor, _, vault) = start(load(
        &POLICY.replace("#vault", "restart = 'on-failure'"),
        "/",
    ));
    let mut events = monitor.events();
    let instance = vault.stop().unwrap();
    let event = next_news(&mut events);
    assert_eq!(event.instance, instance);
    assert!(matches!(event.kind, EventKind::Ended { status, .. } if status.success()));
    let client: &Client = vault.as_ref();
    assert!(matches!(
        client.call::<u64>("stop", &()),
        Err(Error::Gone { .. })
    ));
}
