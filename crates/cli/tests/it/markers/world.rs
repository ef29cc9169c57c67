//! Files, servers and streams that each start with a marker, and a run of copiers among them.

use std::collections::BTreeSet;
use std::fs;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::json;

use crate::support::{Bench, eventually};

pub const DOMAINS: [&str; 4] = ["p", "q", "r", "s"];
/// Below the ports that the kernel hands out.
pub const PORTS: [u16; 3] = [21001, 21002, 21003];
pub const SOCKETS: [&str; 3] = ["run/outside", "run/inside", "b/socket"];
const FOLDERS: [&str; 9] = [
    ".",
    "a",
    "a/sub",
    "a/sub/deep",
    "b",
    "b/sub",
    "c",
    "run",
    "../tmp",
];
pub const FILES: [&str; 8] = [
    "top",
    "a/f",
    "a/other",
    "a/sub/g",
    "a/sub/deep/h",
    "b/f",
    "b/sub/g",
    "c/f",
];
const LINKS: [(&str, &str); 2] = [("to-sub", "a/sub"), ("b/to-f", "../a/f")];

/// A marker, found somewhere. All but `channel` are nodes of the graph.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Arrival {
    pub origin: String,
    /// The last domain that wrote it.
    pub carrier: Option<String>,
    pub at: String,
    /// How a domain read it, or what kind of place it lies in.
    pub channel: String,
}

pub struct World {
    pub bench: Bench,
    /// A loopback address that no other test has.
    pub host: String,
}

fn marker(origin: &str) -> String {
    format!("<{origin}|>")
}

impl World {
    pub fn new() -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(1);
        let [_, _, high, low] = std::process::id().to_be_bytes();
        let world = Self {
            bench: Bench::new(None),
            host: format!(
                "127.{}.{high}.{low}",
                100 + COUNT.fetch_add(1, Ordering::Relaxed)
            ),
        };
        world
            .bench
            .file("../control/copier.py", include_str!("copier.py"));
        world
    }

    /// Puts everything as it is before a run.
    pub fn reset(&self, policy: &str) {
        let bench = &self.bench;
        for folder in ["", "../tmp", "../logs"] {
            let _ = fs::remove_dir_all(bench.path(folder));
            bench.folder(folder);
        }
        bench.folder("run");
        for file in FILES {
            bench.file(file, marker(&format!("file:{file}")));
        }
        for (name, target) in LINKS {
            symlink(target, bench.path(name)).unwrap();
        }
        bench.sh("mkfifo a/fifo").printed("");
        for name in DOMAINS {
            bench.file(&format!("../logs/{name}"), "");
        }
        bench.file("../control/round", "");
        bench.file("../outside/input", marker("terminal"));
        bench.policy(policy);
    }

    /// Runs the policy. With `moves`, the domains also link and rename whatever they can.
    pub fn run(&self, moves: bool) -> BTreeSet<Arrival> {
        let bench = &self.bench;
        let mut rounds = vec!["start", "connect", "copy", "copy", "copy", "copy"];
        if moves {
            rounds.insert(3, "move");
        }
        let files = [
            &FILES[..],
            &["a/fifo", "to-sub/g", "b/to-f", "b/absent", "c/later/new"],
        ]
        .concat();
        let abstract_socket = format!("\0{}", self.host);
        let sockets = [&SOCKETS[..], &[&abstract_socket]].concat();
        let world = json!({ "files": files, "folders": FOLDERS, "host": self.host, "ports": PORTS, "sockets": sockets, "rounds": rounds });
        bench.file("../control/world.json", world.to_string());

        let tcp = TcpListener::bind((&*self.host, PORTS[0])).unwrap();
        let unix = UnixListener::bind(bench.path(SOCKETS[0])).unwrap();
        tcp.set_nonblocking(true)
            .and(unix.set_nonblocking(true))
            .unwrap();
        let (server, socket) = (
            format!("net:{}:{}", self.host, PORTS[0]),
            format!("file:{}", SOCKETS[0]),
        );
        let mut clients = Vec::<(&str, Box<dyn Read>)>::new();

        let script = "exec difc run app.toml <../outside/input >../outside/output 2>&1";
        let mut run = bench.script(script).spawn().unwrap();
        for round in 1..=rounds.len() {
            // The length of the file is the round, so no domain sees it half written.
            let clock = fs::OpenOptions::new()
                .write(true)
                .open(bench.path("../control/round"));
            clock.unwrap().set_len(round as u64).unwrap();
            let is_done = |name| {
                bench
                    .read(&format!("../logs/{name}"))
                    .ends_with(&format!("done {round}\n"))
            };
            eventually("each domain has done a round", || {
                run.try_wait().unwrap().is_some() || DOMAINS.into_iter().all(is_done)
            });
            for mut client in tcp.incoming().map_while(Result::ok) {
                client.write_all(marker(&server).as_bytes()).unwrap();
                clients.push((&server, Box::new(client)));
            }
            for mut client in unix.incoming().map_while(Result::ok) {
                client.write_all(marker(&socket).as_bytes()).unwrap();
                clients.push((&socket, Box::new(client)));
            }
        }
        assert!(
            run.wait().unwrap().success(),
            "{}\n{}",
            bench.read("../outside/output"),
            bench.read("app.toml")
        );

        let mut arrivals = self.sightings();
        for (at, mut client) in clients {
            let mut received = Vec::new();
            // A domain that ends with unread data resets the connection.
            let _ = client.read_to_end(&mut received);
            arrivals.extend(markers(&received, at, "left with a server"));
        }
        for stream in ["../outside/input", "../outside/output"] {
            arrivals.extend(markers(
                bench.read(stream).as_bytes(),
                "terminal",
                "left on the terminal",
            ));
        }
        self.search(Path::new(""), &mut arrivals);
        self.search(Path::new("../tmp"), &mut arrivals);
        arrivals
    }

    /// What the domains have read.
    fn sightings(&self) -> BTreeSet<Arrival> {
        let mut arrivals = BTreeSet::new();
        for name in DOMAINS {
            for line in self.bench.read(&format!("../logs/{name}")).lines() {
                if let [channel, origin, carrier] = Vec::from_iter(line.split(' '))[..] {
                    arrivals.insert(arrival(origin, carrier, &format!("domain:{name}"), channel));
                }
            }
        }
        arrivals
    }

    fn search(&self, folder: &Path, arrivals: &mut BTreeSet<Arrival>) {
        for entry in fs::read_dir(self.bench.path(folder.to_str().unwrap())).unwrap() {
            let entry = entry.unwrap();
            let (path, kind) = (folder.join(entry.file_name()), entry.file_type().unwrap());
            if kind.is_dir() {
                self.search(&path, arrivals);
            } else if kind.is_file() {
                let is_moved = ["moved-", "linked-"]
                    .iter()
                    .any(|it| path.to_str().unwrap().contains(it));
                let channel = if is_moved { "moved" } else { "left in a file" };
                let at = format!("file:{}", path.display());
                arrivals.extend(markers(&fs::read(entry.path()).unwrap(), &at, channel));
            }
        }
    }
}

fn arrival(origin: &str, carrier: &str, at: &str, channel: &str) -> Arrival {
    Arrival {
        origin: origin.into(),
        carrier: (!carrier.is_empty()).then(|| format!("domain:{carrier}")),
        at: at.into(),
        channel: channel.into(),
    }
}

fn markers(bytes: &[u8], at: &str, channel: &str) -> Vec<Arrival> {
    let text = String::from_utf8_lossy(bytes);
    let all = text
        .split('<')
        .filter_map(|rest| rest.split_once('>')?.0.split_once('|'));
    Vec::from_iter(all.map(|(origin, carrier)| arrival(origin, carrier, at, channel)))
}
