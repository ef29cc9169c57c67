//! `#[isolate]`.

use difc_guest::Error;
use difc_monitor::{Application, isolate, isolated_policy};

#[isolate]
fn can_read(path: &str) -> bool {
    std::fs::read(path).is_ok()
}

#[isolate(deadline = "1s", memory = "64MiB", instances = 1)]
fn risky(mut kind: u8, bytes: &[u8]) -> Result<usize, String> {
    kind += 1;
    match kind {
        1 => Ok(bytes.len()),
        2 => Err("not an image".into()),
        3 => panic!("bad header"),
        4 => loop {
            std::hint::black_box(vec![1_u8; 1 << 20]).leak();
        },
        _ => loop {
            std::thread::park();
        },
    }
}

#[isolate(recycle = "call")]
async fn count() -> u32 {
    static COUNT: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(1);
    COUNT.fetch_add(1, std::sync::atomic::Ordering::Relaxed)
}

#[test]
fn it_is_confined() {
    assert!(std::fs::read("/etc/passwd").is_ok() && !can_read("/etc/passwd").unwrap());
}

#[test]
fn it_survives_each_failure() {
    assert_eq!(risky(1, &[]).unwrap(), Err("not an image".into()));
    assert!(
        risky(2, &[])
            .unwrap_err()
            .to_string()
            .ends_with("bad header")
    );
    assert_eq!(
        risky(3, &[])
            .unwrap_err()
            .ending()
            .unwrap()
            .limit
            .as_deref(),
        Some("memory")
    );
    assert!(matches!(risky(4, &[]), Err(Error::Deadline { .. })));
    assert_eq!(risky(0, b"png").unwrap(), Ok(3));
}

#[tokio::test]
async fn from_tokio_with_a_clean_process_for_each_call() {
    for _ in 0..4 {
        assert_eq!(tokio::spawn(count()).await.unwrap().unwrap(), 1);
    }
}

#[test]
fn its_policy_is_an_ordinary_one() {
    let text = isolated_policy();
    assert!(
        text.contains("# it::serving::isolate::risky\n")
            && text.contains("limits.memory = \"64MiB\""),
        "{text}"
    );
    let application = Application::parse(&text, "/", &Default::default()).unwrap();
    assert!(
        application.diagnostics().is_empty(),
        "{}",
        application.diagnostics()
    );
}
