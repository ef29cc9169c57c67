//! A service that does, in its domain, whatever a test asks.

use std::time::{Duration, Instant};

use difc_guest::{Buffer, Error};
use difc_monitor::{Application, Event, EventKind, Events, Monitor};
use difc_policy::Vars;
use serde::{Deserialize, Serialize};

use crate::acts::{self, Act};

/// Far longer than anything that a test waits for should take.
pub const LONG: Duration = Duration::from_secs(30);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Who {
    pub instance: u64,
    pub caller: Option<String>,
    pub caller_instance: u64,
}

#[difc_guest::service]
pub trait Worker {
    fn add(&mut self, amount: u64) -> u64;
    fn echo(&mut self, bytes: Vec<u8>) -> Vec<u8>;
    fn zeros(&mut self, count: usize) -> Vec<u8>;
    fn who(&mut self) -> Who;
    /// Sleeps, and gives the instance's id.
    fn nap(&mut self, time: Duration) -> u64;
    fn upcase(&mut self, buffer: Buffer) -> Result<(), String>;
    /// Passes `act` along the domains of `route`, for the last to do.
    fn act(&mut self, route: &[String], act: Act) -> Result<String, String>;
    /// Answers with bytes that the caller will take for a `Buffer`.
    fn forge(&mut self, address: usize, len: usize) -> ([u8; 8], [u8; 8], bool);
}

const ENTRIES: [&str; 8] = [
    "add", "echo", "zeros", "who", "nap", "upcase", "act", "forge",
];

#[derive(Default)]
pub struct Obliging(u64);

impl Worker for Obliging {
    fn add(&mut self, amount: u64) -> u64 {
        self.0 += amount;
        self.0
    }

    fn echo(&mut self, bytes: Vec<u8>) -> Vec<u8> {
        bytes
    }

    fn zeros(&mut self, count: usize) -> Vec<u8> {
        vec![0; count]
    }

    fn who(&mut self) -> Who {
        let caller = difc_guest::caller().unwrap();
        let (instance, caller_instance) = (difc_guest::instance().unwrap(), caller.instance());
        Who {
            instance,
            caller: caller.domain().map(Into::into),
            caller_instance,
        }
    }

    fn nap(&mut self, time: Duration) -> u64 {
        std::thread::sleep(time);
        difc_guest::instance().unwrap()
    }

    fn upcase(&mut self, buffer: Buffer) -> Result<(), String> {
        let text = buffer.to_vec().unwrap().to_ascii_uppercase();
        buffer.write(0, &text).map_err(|error| error.to_string())
    }

    fn act(&mut self, route: &[String], act: Act) -> Result<String, String> {
        match route {
            [] => acts::perform(act).map_err(|error| error.to_string()),
            [next, rest @ ..] => difc_guest::client::<WorkerClient>(next)
                .and_then(|next| next.act(rest, act))
                .map_err(|error| error.to_string())?,
        }
    }

    fn forge(&mut self, address: usize, len: usize) -> ([u8; 8], [u8; 8], bool) {
        (address.to_le_bytes(), len.to_le_bytes(), true)
    }
}

pub fn work() -> Result<(), Error> {
    difc_guest::serve(WorkerServer(Obliging::default()))
}

difc_guest::dispatch![("a", work), ("b", work), ("c", work)];

/// The table of a domain that serves [`Worker`], with `keys` on it and `limits` on every entry.
pub fn worker(name: &str, keys: &str, limits: &str) -> String {
    let entries = ENTRIES
        .map(|entry| format!("entries.{entry} = {{ {limits} }}\n"))
        .concat();
    format!("[domains.{name}]\nexec = \"self\"\nstderr = \"null\"\n{keys}\n{entries}")
}

pub fn try_launch(policy: &str) -> Result<Monitor, difc_monitor::Error> {
    Monitor::start(&Application::parse(
        &crate::views::for_mode(&format!("version = 1\n{policy}")),
        "/",
        &Vars::new(),
    )?)
}

pub fn launch(policy: &str) -> Monitor {
    try_launch(policy).unwrap_or_else(|error| panic!("{error}"))
}

/// A monitor with one domain, `a`, and a client for it.
pub fn single(keys: &str, limits: &str) -> (Monitor, WorkerClient) {
    let monitor = launch(&format!(
        "host.calls = ['a']\n{}",
        worker("a", keys, limits)
    ));
    let client = monitor.client("a").unwrap();
    (monitor, client)
}

impl WorkerClient {
    pub fn does(&self, act: Act) -> Result<String, String> {
        self.act(&[], act).unwrap()
    }

    pub fn has(&self, route: &[&str], act: Act) -> Result<String, String> {
        self.act(&Vec::from_iter(route.iter().map(ToString::to_string)), act)
            .unwrap()
    }

    pub fn pid(&self) -> i32 {
        our_pid(&self.does(Act::Pid).unwrap())
    }
}

/// The id by which we know a guest that gave this answer to [`Act::Pid`], which may be that of its view.
pub fn our_pid(answer: &str) -> i32 {
    let (own, namespace) = answer.split_once(' ').unwrap();
    let is_it = |pid: &i32| {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
        let ids = status.lines().find(|line| line.starts_with("NSpid:"));
        ids.and_then(|ids| ids.split_whitespace().last()) == Some(own)
            && std::fs::read_link(format!("/proc/{pid}/ns/pid"))
                .is_ok_and(|link| link.as_os_str() == namespace)
    };
    let all = std::fs::read_dir("/proc").unwrap().flatten();
    all.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .find(is_it)
        .unwrap()
}

/// The next event that is neither a start nor the beginning of service.
pub fn next_news(events: &mut Events) -> Event {
    loop {
        let event = events.recv_timeout(LONG).expect("no event came");
        if !matches!(event.kind, EventKind::Started | EventKind::Serving) {
            return event;
        }
    }
}

pub fn eventually(condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < LONG, "the condition never came true");
        std::thread::sleep(Duration::from_millis(2));
    }
}

pub fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// Whether this process runs no other test. If it does, the `test` is run in one of its own.
pub fn is_alone(test: &str) -> bool {
    const ALONE: &str = "DIFC_TEST_ALONE";
    if std::env::var_os(ALONE).is_some() {
        return true;
    }
    let mut command = std::process::Command::new(std::env::current_exe().unwrap());
    let output = command
        .args(["--exact", test])
        .env(ALONE, "1")
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(
        output.status.success() && printed.contains("1 passed"),
        "{printed}"
    );
    false
}
