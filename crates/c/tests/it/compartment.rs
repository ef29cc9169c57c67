use difc_monitor::signing::IssuerKey;
use difc_monitor::{Application, Monitor};

#[test]
fn a_signed_c_program_is_entered_through_auth() {
    let (folder, _) = crate::installed(
        r#"cc -std=c99 -Wall -Wextra -Werror -o guest "$SOURCE/tests/it/compartment.c" \
            $(rm prefix/lib/libdifc.so*; pkg-config --static --cflags --libs difc)"#,
    );
    let key = IssuerKey::generate().unwrap();
    let policy = format!(
        "version = 1
        levels.order = ['low', 'high']
        issuers.bank = '{}'
        host.spawns = ['clerk']
        [domains.clerk]
        exec = ['./guest']
        start = 'on-demand'
        level = 'low'
        calls = ['vault']
        [domains.vault]
        exec = ['./guest', 'vault']
        level = 'high'
        issuer = 'bank'
        report = 'vault.report'
        entries.open.auth = 'host'",
        key.public()
    );
    let load = || Application::parse(&policy, &folder, &Default::default()).unwrap();
    let report = key.sign(&load(), "vault", None).unwrap();
    std::fs::write(folder.path().join("vault.report"), report).unwrap();

    let monitor = Monitor::start(&load().with_auth(|it| it.secret == b"sesame")).unwrap();
    let output = monitor.command("clerk").output().unwrap();
    assert_eq!(output.stdout, b"bank vault open\nada\n", "{output:?}");
}
