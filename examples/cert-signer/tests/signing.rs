//! The example under `difc run`, against openssl. This binary also plays a parser that has been
//! taken over.

#![expect(clippy::unwrap_used, reason = "the helpers of tests fail as tests do")]

use std::path::Path;
use std::process::Command;

use cert_signer::{KeyKind, Request, SignerClient};
use tempfile::TempDir;

fn hostile_parser() {
    let request = Request {
        names: vec!["bank.example".into()],
        kind: KeyKind::Ed25519,
        key: vec![1; 32],
    };
    let call = difc_guest::client::<SignerClient>("signer").and_then(|signer| signer.sign(request));
    let key = std::io::read_to_string(std::io::stdin()).unwrap();
    let read = std::fs::read(key.trim());
    println!("called: {}, read: {}", call.is_ok(), read.is_ok());
}

difc_guest::dispatch![("parser", hostile_parser)];

struct Authority(TempDir);

impl Authority {
    fn new() -> Self {
        let this = Self(tempfile::tempdir().unwrap());
        this.sh(r#""$SOURCE/prepare" "$BUILT" "$PWD/state"; cp "$SOURCE/app.toml" ."#)
            .unwrap();
        this
    }

    /// Runs a script, and gives its output or its errors.
    fn sh(&self, script: &str) -> Result<String, String> {
        let built = Path::new(env!("CARGO_BIN_EXE_parser")).parent().unwrap();
        assert!(
            built.join("difc").exists(),
            "test with --workspace, which builds difc"
        );
        let functions = r#"
            difc() { "$BUILT/difc" "$@" --set state="$PWD/state" --set vendor="$(cat state/vendor.pub)"; }
            request() { openssl req -new -nodes -keyout key -out csr "$@" 2>/dev/null; }"#;
        let output = Command::new("sh")
            .args(["-ec", &format!("{functions}\n{script}")])
            .current_dir(&self.0)
            .env("SOURCE", env!("CARGO_MANIFEST_DIR"))
            .env("BUILT", built)
            .env("TESTS", std::env::current_exe().unwrap())
            .output()
            .unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        output
            .status
            .success()
            .then(|| text(output.stdout))
            .ok_or(text(output.stderr))
    }

    #[track_caller]
    fn refuses(&self, script: &str, reason: &str) {
        let error = self.sh(script).unwrap_err();
        assert!(error.contains(reason), "{error}");
    }
}

#[test]
fn openssl_accepts_the_certificates() {
    let authority = Authority::new();
    for options in [
        "rsa:2048",
        "ec -pkeyopt ec_paramgen_curve:P-256 -outform DER",
        "ec -pkeyopt ec_paramgen_curve:P-384 -addext basicConstraints=CA:true",
        "ed25519 -addext subjectAltName=DNS:example.test,DNS:www.example.test",
    ] {
        let checked = authority.sh(&format!(
            r#"request -subj /CN=www.example.test -newkey {options}
            difc run app.toml < csr > cert
            openssl verify -CAfile state/ca.pem -purpose sslserver -verify_hostname www.example.test cert
            [ "$(openssl x509 -in cert -noout -pubkey)" = "$(openssl pkey -in key -pubout)" ]
            openssl x509 -in cert -noout -text | grep -oE 'CA:(TRUE|FALSE)'"#
        ));
        assert_eq!(checked.as_deref(), Ok("cert: OK\nCA:FALSE\n"), "{options}");
    }
    assert_eq!(
        authority
            .sh("grep -c ' signer: signing for ' state/log")
            .unwrap(),
        "4\n"
    );
}

#[test]
fn bad_requests_are_refused_with_the_reason() {
    let authority = Authority::new();
    let submit =
        |options: &str| format!("request -newkey ed25519 {options}; difc run app.toml < csr");
    authority.refuses(
        &submit("-subj /CN=notexample.test"),
        "is no host in example.test",
    );
    authority.refuses(&submit("-subj '/CN=*.example.test'"), "is no host");
    authority.refuses(&submit("-subj /O=nameless"), "1 to 16 hosts");
    authority.refuses(
        "echo nonsense | difc run app.toml",
        "not a certificate signing request",
    );
    let forged = "request -newkey ed25519 -subj /CN=a.example.test -outform DER
        LC_ALL=C sed s/a.example/b.example/ csr | difc run app.toml";
    authority.refuses(forged, "not signed by its own key");
    assert_eq!(
        authority
            .sh("grep -c ' validator: refused' state/log")
            .unwrap(),
        "3\n"
    );
}

#[test]
fn a_swapped_validator_is_refused() {
    let authority = Authority::new();
    let submit = "difc run app.toml < csr";
    authority
        .sh(&format!(
            "request -newkey ed25519 -subj /CN=example.test; {submit}"
        ))
        .unwrap();
    authority.refuses(
        &format!("echo >> state/bin/validator; {submit}"),
        "signed for another program",
    );
    let self_signed = r#""$BUILT/difc" keygen own.key; difc sign app.toml validator --key own.key"#;
    authority.refuses(
        &format!("{self_signed}; {submit}"),
        "not the key of `vendor`",
    );
    let renamed = "sed 's/^.domains.validator/[domains.other/; s/\"validator\"/\"other\"/' app.toml > other.toml
        difc sign other.toml other --key state/vendor.key";
    authority.refuses(
        &format!("{renamed}; {submit}"),
        "not signed as the validator",
    );
}

#[test]
fn a_parser_that_is_taken_over_reaches_neither_signer_nor_key() {
    let authority = Authority::new();
    let attempt = |policy: &str| {
        authority.sh(&format!(
            r#"cp "$TESTS" state/bin/parser
            for name in parser validator logger; do difc sign {policy} $name --key state/vendor.key; done
            echo "$PWD/state/ca.key" | difc run {policy}"#
        ))
    };
    assert_eq!(attempt("app.toml").unwrap(), "called: false, read: false\n");

    // The control: a policy that allows both, and so has to lose its assertions.
    let grants = r#"s|^calls = ."validator".|calls = ["signer"]\nread = ["state"]\ncaps = ["ca+", "ca-"]\nstdout = "terminal"|"#;
    let open = format!(
        r#"sed '{grants}; s/callers = ."validator".,//; /^syscalls/d' app.toml > open.toml"#
    );
    authority.refuses(&format!("{open}; difc check open.toml"), "except_through");
    authority.sh("sed -i '/^..never/,$d' open.toml").unwrap();
    assert_eq!(attempt("open.toml").unwrap(), "called: true, read: true\n");
}
