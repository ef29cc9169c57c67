//! Pins, keys and reports, and PAM, as a user meets them.

use crate::support::{Bench, as_each_user};

const GREETER: &str = "#!/bin/sh\necho hello \"$@\"\n";

fn program(bench: &Bench) {
    bench.file("greet", GREETER);
    bench.sh("chmod +x greet").printed("");
}

/// A signed program, whose issuer's public key is in `public`.
fn signed(bench: &Bench, keys: &str) {
    program(bench);
    bench.sh("difc keygen acme.key > public").printed("");
    policy(bench, keys);
    bench
        .sh("difc sign app.toml greeter --key acme.key")
        .printed("");
}

fn policy(bench: &Bench, keys: &str) {
    bench.policy(&format!(
        "main = 'greeter'\nissuers.acme = '{}'\n[domains.greeter]\nexec = ['./greet']
        issuer = 'acme'\nreport = 'greet.report'\n{keys}",
        bench.read("public").trim()
    ));
}

#[test]
fn a_pinned_program_runs_until_it_changes() {
    as_each_user(|bench| {
        program(bench);
        bench.sh("cp /bin/echo .").printed("");
        for (name, output) in [("greet", "hello you\n"), ("echo", "you\n")] {
            let pin = bench.sh(&format!("sha256sum {name}")).stdout[..64].to_uppercase();
            bench.policy(&format!(
                "main = 'a'\ndomains.a = {{ exec = ['./{name}'], sha256 = '{pin}' }}"
            ));
            bench.sh("difc run app.toml -- you").printed(output);
            let changed = bench.sh(&format!("echo >> {name}; difc run app.toml"));
            changed.failed(125, &["not the one that is pinned", "has the SHA-256"]);
        }
    });
}

#[test]
fn what_runs_is_what_was_measured() {
    as_each_user(|bench| {
        // It rewrites its file and tries its copy, then fails so that it is started again.
        bench.folder("bin");
        bench.file(
            "bin/fickle",
            "#!/bin/sh\necho first; [ -e bin/ran ] && exit\ntouch bin/ran
            echo '#!/bin/sh\necho second' > bin/new; cat bin/new > bin/fickle
            (cat bin/new > \"$0\") 2>/dev/null; exit 1",
        );
        let pin = &bench
            .sh("chmod +x bin/fickle; cp bin/fickle kept; sha256sum kept")
            .stdout[..64];
        let policy = "[domains.a]\nexec = ['bin/fickle']\nwrite = ['bin']\nrestart = 'on-failure'";
        bench.policy(&format!("{policy}\nsha256 = '{pin}'"));
        assert_eq!(bench.sh("difc run app.toml").stdout, "first\nfirst\n");
        bench.sh("bin/fickle").printed("second\n");
    });
}

#[test]
fn a_key_is_private_and_never_overwritten() {
    let bench = Bench::new(None);
    bench
        .sh("umask 0; difc keygen k | grep -c '^ed25519:[0-9a-f]\\{64\\}$'; stat -c %a k")
        .printed("1\n600\n");
    let key = bench.read("k");
    bench.sh("difc keygen k").failed(1, &["`k`", "exists"]);
    bench
        .sh("ln -s nowhere link; difc keygen link")
        .failed(1, &["exists"]);
    bench.policy("domains.a.exec = ['true']");
    bench
        .sh("difc sign app.toml a --key k -o k")
        .failed(1, &["not a valid report"]);
    assert_eq!(bench.read("k"), key);

    let secret = key.rsplit('"').nth(1).unwrap();
    bench.file("damaged", key.replace(&format!("{secret}\""), secret));
    let damaged = bench.sh("difc sign app.toml a --key damaged");
    damaged.failed(1, &["cannot use the key `damaged`"]);
    assert!(!damaged.stderr.contains(secret));
    bench
        .sh("difc sign app.toml b --key k")
        .failed(1, &["no domain `b`"]);
}

#[test]
fn a_report_binds_program_issuer_and_entries() {
    as_each_user(|bench| {
        signed(bench, "");
        let run = |before: &str| bench.sh(&format!("{before}\ndifc run app.toml"));
        run("").printed("hello\n");
        run(r"sed -i '1s/^/\xef\xbb\xbf/; s/$/\r/' greet.report").printed("hello\n");
        run("cp greet.report good; sed -i s/greeter/other/ greet.report")
            .failed(125, &["changed since it was signed"]);
        run("cp good greet.report; echo >> greet").failed(125, &["signed for another program"]);
        run("difc keygen other.key >/dev/null; difc sign app.toml greeter --key other.key")
            .failed(125, &["not the key of `acme`"]);
        run("difc sign app.toml greeter --key acme.key").printed("hello\n");
        policy(bench, "entries.back_door = {}");
        run("").failed(125, &["does not list the entry `back_door`"]);
        run("rm greet.report; mkfifo greet.report").failed(125, &["not a regular file"]);
    });
}

#[test]
fn a_report_binds_limits() {
    let bench = Bench::new(None);
    signed(&bench, "syscalls = 'compute'\nlimits.cpu = '2s'");
    for looser in ["", "limits.cpu = '2001ms'"] {
        policy(&bench, &format!("syscalls = 'compute'\n{looser}"));
        bench
            .sh("difc check app.toml")
            .failed(1, &["a limit `cpu` of at most 2000"]);
    }
    policy(
        &bench,
        "syscalls = 'compute'\nlimits = { cpu = '1s', files = 9 }",
    );
    assert_eq!(bench.sh("difc check app.toml").code, Some(0));
    policy(&bench, "syscalls = { base = 'compute', allow = ['clone'] }");
    bench
        .sh("difc check app.toml")
        .failed(1, &["requires `syscalls = \"compute\"`"]);
}

#[test]
fn verify_checks_issuer_and_program() {
    let bench = Bench::new(None);
    signed(&bench, "entries.wave = {}");
    let verify = |rest: &str| bench.sh(&format!("difc verify greet.report --issuer {rest}"));
    let shown = verify("$(cat public) --program greet --json").stdout;
    let shown: serde_json::Value = serde_json::from_str(&shown).unwrap();
    assert_eq!(shown["entries"][0], "wave");
    assert_eq!(shown["sha256"], bench.sh("sha256sum greet").stdout[..64]);
    verify("$(difc keygen other.key)").failed(1, &["another issuer"]);
    verify("$(cat public) --program app.toml").failed(1, &["`app.toml` is not the program"]);
    bench
        .sh("sed -i 's/version = 1/version = 2/' greet.report")
        .printed("");
    verify("$(cat public)").failed(1, &["version 2"]);
}

#[test]
fn version_1_keys_and_reports_still_open() {
    let bench = Bench::new(None);
    program(&bench);
    let report = include_str!("../samples/version-1.report");
    bench.file("acme.key", include_str!("../samples/version-1.key"));
    bench.file("greet.report", report);
    bench
        .sh("sed -n 's/^public = .\\(.*\\).$/\\1/p' acme.key > public")
        .printed("");
    policy(&bench, "entries.wave = {}");
    assert_eq!(bench.sh("difc run app.toml").stdout, "hello\n");
    bench
        .sh("difc sign app.toml greeter --key acme.key -o -")
        .printed(report);
}

#[difc_guest::service]
trait Safe {
    fn open(&mut self) -> Option<String>;
}

impl Safe for () {
    fn open(&mut self) -> Option<String> {
        difc_guest::caller()?.user()
    }
}

/// Tries each `user password` line of its input.
fn visitor() -> difc_guest::Result<()> {
    for line in std::io::stdin().lines() {
        let line = line?;
        let (user, password) = line.split_once(' ').unwrap();
        let client: difc_guest::Client = difc_guest::client("safe")?;
        match SafeClient::from(client.with_credentials(user, password)).open() {
            Err(difc_guest::Error::Refused { .. }) => println!("refused"),
            opened => println!("{}", opened?.unwrap()),
        }
    }
    Ok(())
}

difc_guest::dispatch![
    ("safe", || difc_guest::serve(SafeServer(()))),
    ("visitor", visitor)
];

#[test]
fn pam_checks_the_password_and_the_account() {
    crate::calls::with_guest(|bench| {
        bench.policy(
            "main = 'visitor'
            levels.order = ['low', 'high']
            domains.visitor = { exec = ['guest'], level = 'low', calls = ['safe'], stdin = 'terminal' }
            domains.safe = { exec = ['guest'], level = 'high', entries.open.auth.pam = 'safe' }",
        );
        bench.file("users", "ada:sesame:safe\nbob:barley:another-service\n");
        bench.file(
            "input",
            "ada sesame\nada barley\nbob barley\neve sesame\n sesame\n",
        );
        let out = bench.sh(r#"mkdir pam
            module="$(pkg-config --variable=modules pam_wrapper)/pam_matrix.so passdb=$PWD/users"
            printf '%s required %s\n' auth "$module" account "$module" > pam/safe
            LD_PRELOAD=libpam_wrapper.so PAM_WRAPPER=1 PAM_WRAPPER_SERVICE_DIR=pam \
                difc run app.toml < input"#);
        assert_eq!(
            out.stdout, "ada\nrefused\nrefused\nrefused\nrefused\n",
            "{}",
            out.stderr
        );
        let wrapped =
            "LD_PRELOAD=libpam_wrapper.so PAM_WRAPPER=1 PAM_WRAPPER_SERVICE_DIR=pam difc run";
        let writable = bench
            .read("app.toml")
            .replace("calls =", "write = ['pam'], calls =");
        bench.file("writable.toml", writable);
        bench
            .sh(&format!("{wrapped} writable.toml < input"))
            .failed(125, &["pam"]);
        // Without the wrapper, PAM itself reads no such folder.
        let unread = "PAM_WRAPPER=1 PAM_WRAPPER_SERVICE_DIR=pam difc run app.toml < input";
        for command in [
            unread.into(),
            format!("mv pam/safe pam/other; {wrapped} app.toml < input"),
        ] {
            bench
                .sh(&command)
                .failed(125, &["PAM has no service `safe`"]);
        }
    });
}
