//! `#[isolate]` with `#[level]`. The store-manager example runs such a program under `difc run`.

use std::sync::atomic::{AtomicU32, Ordering};

use difc_guest::Error;
use difc_monitor::{Application, isolate, partitioned_policy};

static COUNT: AtomicU32 = AtomicU32::new(0);

#[isolate]
#[level("cashier")]
fn add(amount: u32) -> u32 {
    COUNT.fetch_add(amount, Ordering::Relaxed) + amount
}

#[isolate(deadline = "5s")]
#[level("cashier")]
fn add_twice(amount: u32) -> Option<u32> {
    add(amount).and_then(|_| add(amount)).ok()
}

#[isolate(runs_at = "chief")]
#[level("cashier")]
async fn chiefs_view(path: &str) -> (u32, bool) {
    (COUNT.load(Ordering::Relaxed), std::fs::read(path).is_ok())
}

#[isolate(pam = "other")]
#[level("chief")]
fn guarded() {}

#[tokio::test]
async fn the_functions_of_a_level_share_a_domain_and_no_others_do() {
    assert_eq!((add(1).unwrap(), add_twice(2).unwrap()), (1, Some(5)));
    assert!(std::fs::read("/etc/passwd").is_ok());
    assert_eq!(chiefs_view("/etc/passwd").await.unwrap(), (0, false));
    assert_eq!(COUNT.load(Ordering::Relaxed), 0);
    assert!(matches!(guarded(), Err(Error::Denied(why)) if why.contains("a host would skip")));
}

const BASE: &str = "version = 1
main = 'front'
levels.order = ['cashier', 'chief']
domains.front.exec = ['true']
domains.chief.entries.guarded.deadline = '1s'
";

#[test]
fn the_marks_complete_a_base_policy() {
    let text = partitioned_policy(BASE).unwrap();
    let expected = "version = 1
        main = 'front'
        levels.order = ['cashier', 'chief']
        domains.front = { exec = ['true'], calls = ['cashier', 'chief'] }
        [domains.chief]
        exec = ['true']
        level = 'chief'
        syscalls = 'compute'
        restart = 'on-failure'
        entries.chiefs_view.level = 'cashier'
        entries.guarded = { level = 'chief', auth.pam = 'other', deadline = '1s' }
        [domains.cashier]
        exec = ['true']
        level = 'cashier'
        syscalls = 'compute'
        restart = 'on-failure'
        entries = { add.level = 'cashier', add_twice = { level = 'cashier', deadline = '5s' } }";
    assert_eq!(text.parse::<toml::Table>(), expected.parse());
    let application = Application::parse(&text, "/", &Default::default()).unwrap();
    assert!(
        application.diagnostics().is_empty(),
        "{}",
        application.diagnostics()
    );
}

#[test]
fn a_base_policy_cannot_overrule_them() {
    for (base, words) in [
        (
            format!("{BASE}domains.chief.entries.guarded.level = 'cashier'"),
            "`domains.chief.entries.guarded.level`",
        ),
        (
            format!("{BASE}domains.cashier.level = 'chief'"),
            "`domains.cashier.level`",
        ),
        (format!("{BASE}domains.cashier = 3"), "`domains.cashier`"),
        (BASE.replace("front", "cashier"), "domain of that level"),
        (BASE.replace("main =", "# "), "needs `main`"),
        ("version =".into(), "line 1"),
    ] {
        let error = partitioned_policy(&base).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}
