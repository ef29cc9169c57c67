//! The real policy, signer and logger, with a worker that does what its client says.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use difc_guest::{Client, client};
use difc_monitor::{Application, Monitor, Vars};
use https_server::logger::{self, LoggerClient};
use https_server::signer::{self, SignerClient};
use https_server::worker::{Worker, WorkerClient, WorkerServer};

use crate::memory::Memory;
use crate::support::*;

difc_guest::dispatch![
    ("worker", || difc_guest::serve(WorkerServer(Rogue))),
    ("signer", signer::main),
    ("logger", logger::main),
];

struct Rogue;

impl Worker for Rogue {
    fn serve(&mut self, _: bool) {
        let connection = difc_guest::caller().unwrap().take_connection().unwrap();
        // Never freed, and the connection stays open so that the test can look at this process.
        let mut reader = BufReader::new(&connection);
        let mut order = String::new();
        reader.read_line(&mut order).unwrap();
        writeln!(&connection, "{}", obey(order.leak().trim_end())).unwrap();
        reader.read_to_end(&mut Vec::new()).unwrap();
    }
}

fn obey(order: &str) -> String {
    let (verb, object) = order.split_once(' ').unwrap();
    let object = object.replace("\\n", "\n").replace("\\e", "\x1b");
    match verb {
        "read" => File::open(object).is_ok(),
        "write" => fs::write(object, "defaced").is_ok(),
        "connect" => TcpStream::connect(object).is_ok(),
        "print" => writeln!(std::io::stdout(), "{object}").is_ok(),
        "log" => client::<LoggerClient>("logger")
            .unwrap()
            .record(&object)
            .is_ok(),
        "sign" => {
            let signer: SignerClient = client("signer").unwrap();
            let scheme = signer.certificate().unwrap().unwrap().schemes[0];
            signer.sign(scheme, object.as_bytes()).unwrap().is_some()
        }
        "keep" => return std::process::id().to_string(),
        _ => panic!("{order}"),
    }
    .to_string()
}

struct Host {
    monitor: Monitor,
    listener: TcpListener,
    folder: Folder,
}

impl Host {
    /// With one seat, so that each client follows the last, and with the log in a file.
    fn start(edits: &[(&str, &str)]) -> Self {
        let to_file = ("stdout = \"terminal\"", "stdout = { file = \"log\" }");
        let mut policy = https_server::POLICY.to_owned();
        for (old, new) in [("instances = 32", "instances = 1"), to_file]
            .iter()
            .chain(edits)
        {
            assert!(policy.contains(old));
            policy = policy.replace(old, new);
        }
        let folder = Folder::with_key(P256);
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut vars = Vars::new();
        vars.set("port", listener.local_addr().unwrap().port().to_string())
            .set("key", folder.path("key.pem"))
            .set("cert", folder.path("cert.pem"));
        let application = Application::parse(&policy, folder.path(""), &vars).unwrap();
        let monitor = Monitor::start(&application).unwrap();
        Self {
            monitor,
            listener,
            folder,
        }
    }

    /// Gives `look` the worker's answer while the worker still runs.
    fn during<T>(&self, order: &str, look: impl FnOnce(&str) -> T) -> T {
        let session = self
            .monitor
            .client::<Client>("worker")
            .unwrap()
            .session()
            .unwrap();
        std::thread::scope(|scope| {
            let client = TcpStream::connect(self.listener.local_addr().unwrap()).unwrap();
            session.pass(self.listener.accept().unwrap().0).unwrap();
            scope.spawn(|| WorkerClient::from(session).serve(false).unwrap());
            writeln!(&client, "{order}").unwrap();
            look(&BufReader::new(&client).lines().next().unwrap().unwrap())
        })
    }

    fn succeeds(&self, order: &str) -> bool {
        self.during(order, |answer| answer.parse().unwrap())
    }
}

#[test]
fn a_rogue_worker_gets_only_the_folder_to_read() {
    let host = Host::start(&[]);
    let path = |name| host.folder.path(name).display().to_string();
    assert!(host.succeeds(&format!("read {}", path("www/index.html"))));
    let neighbour = TcpListener::bind("127.0.0.1:0").unwrap();
    let key = path("key.pem");
    let is_ours = |pid: &u32| {
        fs::read_to_string(format!("/proc/{pid}/environ")).is_ok_and(|it| it.contains(&key))
    };
    let signers = processes_of("signer", std::process::id());
    for order in [
        format!("read {key}"),
        format!(
            "read /proc/{}/mem",
            signers.into_iter().find(is_ours).unwrap()
        ),
        format!("write {}", path("www/index.html")),
        format!("write {}", path("log")),
        format!("connect {}", neighbour.local_addr().unwrap()),
    ] {
        assert!(!host.succeeds(&order), "{order}");
        assert_eq!(obey(&order), "true", "unconfined: {order}");
    }
}

#[test]
fn the_signer_signs_only_handshakes() {
    let host = Host::start(&[]);
    let (pad, hash) = (" ".repeat(64), "h".repeat(32));
    let tls13 = |role| format!("{pad}TLS 1.3, {role} CertificateVerify\0{hash}");
    let tls12 = |mark| format!("{}{mark}\x03\0\x1d\x20{hash}", "r".repeat(56));
    for (message, signed) in [
        (tls13("server"), true),
        (tls12("DOWNGRD\x01"), true),
        (tls13("client"), false),
        (tls13("server") + "more", false),
        (tls12("DOWNGRD\x01") + "more", false),
        (tls12("unmarked"), false),
        ("a certificate".into(), false),
    ] {
        assert_eq!(
            host.succeeds(&format!("sign {message}")),
            signed,
            "{message:?}"
        );
    }
}

#[test]
fn a_rogue_worker_logs_only_short_plain_lines() {
    let host = Host::start(&[]);
    host.succeeds("print straight out");
    assert!(host.succeeds(&format!("log \\e[2J\\n{}", "x".repeat(10_000))));
    host.monitor.shutdown().unwrap();
    let log = host.folder.read("log");
    let lines = Vec::from_iter(log.lines().map(|line| line.split_once("Z ").unwrap().1));
    assert_eq!(
        lines,
        ["?[2J", &"x".repeat(256 - "2000-01-01T00:00:00Z ".len())]
    );
}

#[test]
fn what_a_rogue_worker_keeps_is_gone_only_because_it_is_restored() {
    let unrestored = [("recycle = \"session\"", "")];
    for (edits, found) in [(&[][..], false), (&unrestored, true)] {
        let host = Host::start(edits);
        // Made at run time, as the worker has this program's constants.
        let secret = host
            .folder
            .read("cert.pem")
            .lines()
            .nth(5)
            .unwrap()
            .to_owned();
        let scan = |pid: &str| Memory::of(pid.parse().unwrap()).unwrap().has(&secret);
        assert!(host.during(&format!("keep {secret}"), scan));
        assert_eq!(host.during("keep nothing", scan), found);
    }
}
