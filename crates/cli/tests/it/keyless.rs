//! The nginx-keyless example, beside the same nginx with its keys in process.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::net::TcpStream;
use std::os::unix::fs::FileExt;
use std::process::{Command, Stdio};

use memchr::memmem;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::servers::{Running, free_port};
use crate::support::{Bench, as_ordinary_user, eventually, outcome};

const TOP: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
/// Each version of TLS with each kind of signature that it has, as `s_client` asks for it and then names it.
const HANDSHAKES: [(&str, &str, &str); 6] = [
    ("1.3", "rsa_pss_rsae_sha256", "RSA-PSS"),
    ("1.3", "rsa_pss_rsae_sha512", "RSA-PSS"),
    ("1.3", "ecdsa_secp256r1_sha256", "ECDSA"),
    ("1.2", "rsa_pkcs1_sha256", "RSA"),
    ("1.2", "rsa_pss_rsae_sha384", "RSA-PSS"),
    ("1.2", "ecdsa_secp256r1_sha256", "ECDSA"),
];

/// The example's folder, as an ordinary user's.
struct Site {
    bench: Bench,
    port: u16,
}

/// An nginx that is asked to end, since killing its master would leave its workers running.
struct Nginx(Running);

impl Drop for Nginx {
    fn drop(&mut self) {
        if matches!(self.0.0.try_wait(), Ok(None)) {
            self.0.signal(Signal::SIGTERM);
            self.0.status();
        }
    }
}

impl Site {
    fn new() -> Self {
        let (bench, port) = (as_ordinary_user(), free_port());
        let script = format!(
            r#""{TOP}/examples/nginx-keyless/prepare" . {port} "$0"; mkdir state; chown -R --reference=. ."#
        );
        let mut shell = Command::new("sh");
        shell
            .args(["-ec", &script])
            .arg(std::env::current_exe().unwrap().parent().unwrap());
        outcome(shell.current_dir(bench.path(""))).printed("");
        let site = Self { bench, port };
        site.edit(
            "conf/nginx.conf",
            "root site;",
            "root site; add_header Worker $pid;",
        );
        site
    }

    #[track_caller]
    fn edit(&self, file: &str, old: &str, new: &str) {
        let text = self.bench.read(file);
        assert!(text.contains(old), "{old}");
        self.bench.file(file, text.replace(old, new));
    }

    fn start(&self, command: &mut Command) -> Nginx {
        let log = File::create(self.bench.path("log")).unwrap();
        let mut nginx = Nginx(Running(
            command.stdout(Stdio::null()).stderr(log).spawn().unwrap(),
        ));
        eventually("nginx listens", || {
            assert!(
                nginx.0.0.try_wait().unwrap().is_none(),
                "{}",
                self.bench.read("log")
            );
            TcpStream::connect(("127.0.0.1", self.port)).is_ok()
        });
        nginx
    }

    fn keyless(&self) -> Nginx {
        self.start(self.bench.command("difc").args([
            "run",
            "--deny-warnings",
            "--name",
            &self.name(),
            "app.toml",
        ]))
    }

    fn ordinary(&self, preload: &str) -> Nginx {
        let with_file = |settings: String, key| {
            settings.replace(
                &format!("engine:pkcs11:pkcs11:object={key}"),
                &format!("../keys/{key}.pem"),
            )
        };
        self.bench.file(
            "conf/ordinary.conf",
            ["rsa", "ecdsa"]
                .into_iter()
                .fold(self.bench.read("conf/nginx.conf"), with_file),
        );
        self.start(
            self.bench
                .command("/usr/sbin/nginx")
                .args(["-p", ".", "-c", "conf/ordinary.conf", "-e", "stderr"])
                .env("LD_PRELOAD", preload),
        )
    }

    fn name(&self) -> String {
        format!("keyless-{}", self.port)
    }

    /// Sends `request` after a full handshake, and gives the answer and what the client says of the handshake.
    fn exchange(&self, options: &str, request: &[u8]) -> (Vec<u8>, String) {
        self.bench.file("request", request);
        let client = format!(
            "openssl s_client -connect 127.0.0.1:{} -CAfile trusted.crt -verify_return_error -brief -ign_eof {options} <request",
            self.port
        );
        let output = self.bench.script(&client).output().unwrap();
        (
            output.stdout,
            String::from_utf8_lossy(&output.stderr).into(),
        )
    }

    /// Fetches the page, and gives the worker that served it.
    #[track_caller]
    fn visit(&self, (version, algorithm, name): (&str, &str, &str)) -> i32 {
        let (page, said) = self.exchange(
            &format!("-tls{} -sigalgs {algorithm}", version.replace('.', "_")),
            b"GET / HTTP/1.0\r\n\r\n",
        );
        for line in [
            format!("Protocol version: TLSv{version}\n"),
            format!("Signature type: {name}\n"),
            "Verification: OK".into(),
        ] {
            assert!(
                said.contains(&line),
                "{algorithm}: {said}{}",
                self.bench.read("log")
            );
        }
        let page = String::from_utf8(page).unwrap();
        assert!(page.ends_with("Served without the key.\n"), "{page}");
        page.lines()
            .find_map(|line| line.strip_prefix("Worker: "))
            .unwrap()
            .parse()
            .unwrap()
    }

    /// Makes every kind of handshake, and goes on until two workers other than `old` have served.
    fn visit_both_workers(&self, old: &BTreeSet<i32>) -> BTreeSet<i32> {
        let (mut workers, mut handshakes) = (
            BTreeSet::from(HANDSHAKES.map(|kind| self.visit(kind))),
            HANDSHAKES.into_iter().cycle(),
        );
        eventually("both workers serve", || {
            workers.insert(self.visit(handshakes.next().unwrap()));
            workers.difference(old).count() >= 2
        });
        &workers - old
    }

    fn signers(&self) -> Vec<i32> {
        let listed: serde_json::Value = serde_json::from_str(
            &self
                .bench
                .sh(&format!("difc ps {} --json", self.name()))
                .stdout,
        )
        .unwrap();
        let signers = listed["runs"][0]["instances"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|row| row["domain"] == "signer");
        signers
            .filter_map(|row| row["pid"].as_i64()?.try_into().ok())
            .collect()
    }

    /// Part of one number of a key, as arithmetic has it in memory, and as DER has it.
    fn number(&self, key: &str, name: &str) -> [Vec<u8>; 2] {
        let text = self
            .bench
            .sh(&format!("openssl pkey -in keys/{key}.pem -noout -text"))
            .stdout;
        let lines = text
            .split_once(&format!("\n{name}:\n"))
            .unwrap()
            .1
            .lines()
            .take_while(|line| line.starts_with(' '));
        let bytes = Vec::from_iter(
            lines
                .flat_map(|line| line.trim().split_terminator(':'))
                .map(|byte| u8::from_str_radix(byte, 16).unwrap()),
        );
        let part = &bytes[bytes.len() - 24..][..16];
        [part.iter().rev().copied().collect(), part.to_vec()]
    }

    /// For each secret number of both keys, whether `bytes` hold it.
    fn secrets_in(&self, bytes: &[u8]) -> [bool; 4] {
        [
            ("rsa", "prime1"),
            ("rsa", "prime2"),
            ("rsa", "privateExponent"),
            ("ecdsa", "priv"),
        ]
        .map(|(key, name)| holds(bytes, &self.number(key, name)))
    }
}

fn holds(bytes: &[u8], forms: &[Vec<u8>]) -> bool {
    forms.iter().any(|form| memmem::find(bytes, form).is_some())
}

/// All that a process can write, its channels included.
fn memory_of(pid: i32) -> Vec<u8> {
    let (source, mut memory) = (File::open(format!("/proc/{pid}/mem")).unwrap(), Vec::new());
    for line in fs::read_to_string(format!("/proc/{pid}/maps"))
        .unwrap()
        .lines()
        .filter(|line| line.contains(" rw"))
    {
        let (start, end) = line.split_once(' ').unwrap().0.split_once('-').unwrap();
        let [start, end] = [start, end].map(|text| u64::from_str_radix(text, 16).unwrap());
        let mut part = vec![0; usize::try_from(end - start).unwrap()];
        source.read_exact_at(&mut part, start).unwrap();
        memory.append(&mut part);
    }
    memory
}

#[test]
fn it_serves_through_a_reload_the_loss_of_its_signers_and_a_new_key() {
    let site = Site::new();
    let mut nginx = site.keyless();
    let first = site.visit_both_workers(&BTreeSet::new());
    nginx.0.signal(Signal::SIGHUP);
    let second = site.visit_both_workers(&first);

    let killed = site.signers();
    assert_eq!(killed.len(), 2);
    killed
        .iter()
        .for_each(|pid| kill(Pid::from_raw(*pid), Signal::SIGKILL).unwrap());
    // No handshake fails, and nginx keeps its workers.
    assert_eq!(site.visit_both_workers(&first), second);
    assert!(site.signers().iter().all(|pid| !killed.contains(pid)));

    // A signer that comes back with another key refuses to sign in the old one's place, until nginx has reloaded.
    let renew = "openssl req -x509 -newkey rsa:3072 -noenc -keyout keys/rsa.pem -out conf/rsa.crt -subj /CN=renewed";
    site.bench
        .sh(&format!(
            "{renew} && cat conf/rsa.crt >>trusted.crt && difc restart {} signer",
            site.name()
        ))
        .failed(0, &[]);
    let (_, said) = site.exchange("-sigalgs rsa_pss_rsae_sha256", b"");
    assert!(said.contains("alert internal error"), "{said}");
    nginx.0.signal(Signal::SIGHUP);
    eventually("the old workers end", || {
        second
            .iter()
            .all(|pid| kill(Pid::from_raw(*pid), None).is_err())
    });
    site.visit_both_workers(&second);
    nginx.0.signal(Signal::SIGTERM);
    assert_eq!(nginx.0.status(), Some(0));
}

#[test]
fn the_keys_are_in_an_ordinary_nginx_and_not_in_this_one() {
    let site = Site::new();
    let scan = |expected: bool| {
        let master = site.bench.read("state/nginx.pid").trim().parse().unwrap();
        for pid in site
            .visit_both_workers(&BTreeSet::new())
            .into_iter()
            .chain([master])
        {
            let memory = memory_of(pid);
            assert!(holds(&memory, &site.number("rsa", "modulus")));
            assert_eq!(site.secrets_in(&memory), [expected; 4]);
        }
    };
    let ordinary = site.ordinary("");
    site.visit(HANDSHAKES[0]);
    scan(true);
    drop(ordinary);
    let _keyless = site.keyless();
    site.visit(HANDSHAKES[0]);
    scan(false);
    assert_eq!(site.secrets_in(&memory_of(site.signers()[0])), [true; 4]);
}

#[test]
fn memory_bugs_in_the_tls_layer_give_away_the_key_only_without_difc() {
    let site = Site::new();
    site.bench
        .file("heartbeat.c", include_str!("keyless/heartbeat.c"));
    site.bench.sh("cc -O0 -U_FORTIFY_SOURCE -Wall -Wextra -Werror -shared -fPIC -o lib/heartbeat.so heartbeat.c -lssl").printed("");
    site.edit(
        "app.toml",
        "env = { ",
        "env = { LD_PRELOAD = 'lib/heartbeat.so', ",
    );
    let beat = |size: u32, payload: &[u8]| {
        site.exchange(
            "",
            &[&b"BEAT"[..], &size.to_ne_bytes()[..], payload].concat(),
        )
        .0
    };
    let attack = || {
        assert_eq!(beat(5, b"hello"), b"hello");
        // The address of the code to run is the second word after the payload's field.
        let taken_over = beat(0, &[&[0; 64][..], &beat(80, b"")[72..]].concat());
        // It reads until the heap ends, which costs nginx that worker.
        let heap = beat(64 << 20, b"");
        assert!(holds(&heap, &site.number("rsa", "modulus")));
        (
            site.secrets_in(&heap),
            String::from_utf8(taken_over).unwrap(),
        )
    };

    let ordinary = site.ordinary("lib/heartbeat.so");
    assert_eq!(attack(), ([true; 4], site.bench.read("keys/rsa.pem")));
    drop(ordinary);
    let _keyless = site.keyless();
    assert_eq!(
        attack(),
        ([false; 4], "the intruder got: Permission denied".into())
    );
}

#[test]
fn the_claim_is_proved_and_other_programs_can_sign_but_not_decrypt() {
    let site = Site::new();
    let (bench, sound) = (&site.bench, site.bench.read("app.toml"));
    let proof =
        "never from file:keys to * or domain:nginx, except through domain:signer\n    proved\n";
    assert!(
        bench
            .sh("difc check --deny-warnings app.toml")
            .stdout
            .contains(proof)
    );
    // With no label in the way, it is the claim that refuses this.
    site.edit("app.toml", "secrecy = [\"key\"]", "");
    site.edit(
        "app.toml",
        "read = [\"conf\",",
        "read = [\"keys\", \"conf\",",
    );
    bench
        .sh("difc run app.toml")
        .failed(125, &["never", "file:keys", "nginx"]);

    let nginx = sound
        .lines()
        .find(|line| line.contains("/usr/sbin/nginx"))
        .unwrap();
    bench.file(
        "app.toml",
        sound
            .replace(
                nginx,
                "exec = ['openssl', 'pkeyutl', '-engine', 'pkcs11', '-keyform', 'engine']",
            )
            .replace("ready = \"listen\"", ""),
    );
    let confined = "difc run app.toml -- -out state/out";
    bench.file("site/digest", [7; 32]);
    for key in ["rsa", "ecdsa"] {
        bench
            .sh(&format!(
                "{confined} -inkey pkcs11:object={key} -sign -in site/digest"
            ))
            .failed(0, &[]);
        bench.sh(&format!("openssl pkeyutl -certin -inkey conf/{key}.crt -verify -in site/digest -sigfile state/out")).printed("Signature Verified Successfully\n");
    }
    bench
        .sh("openssl pkeyutl -certin -inkey conf/rsa.crt -encrypt -in site/digest -out site/sealed")
        .printed("");
    bench
        .sh(&format!(
            "{confined} -inkey pkcs11:object=rsa -decrypt -in site/sealed"
        ))
        .failed(1, &["not supported"]);
    assert_eq!(
        bench
            .sh("openssl pkeyutl -inkey keys/rsa.pem -decrypt -in site/sealed")
            .stdout
            .as_bytes(),
        [7; 32]
    );
}
