//! The addresses of the names that a domain's grants list.
//!
//! The monitor looks all of them up together, through the system's resolver, and keeps the answers
//! for a while. So no query holds anything that a domain chose, not even which name it wanted.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt::Write;
use std::net::{IpAddr, ToSocketAddrs};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use difc_core::net::{Endpoint, LOCALHOST, LOOPBACK, host_name};

const KEPT_FOR: Duration = Duration::from_secs(30);
/// If any name had no answer.
const RETRIED_AFTER: Duration = Duration::from_secs(2);
const AT_ONCE: usize = 16;
const FORMER_LIMIT: usize = 1024;

#[derive(Debug, Default)]
pub struct Names {
    granted: BTreeSet<String>,
    /// Those, and the names of fenced endpoints.
    all: Vec<String>,
    /// With the end of its validity.
    table: Mutex<(Arc<Table>, Option<Instant>)>,
    /// Held during a look-up, which `table` never is.
    turn: Mutex<()>,
}

#[derive(Clone, Debug, Default)]
pub struct Table {
    current: BTreeMap<String, Vec<IpAddr>>,
    former: VecDeque<(String, IpAddr)>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Names {
    pub(super) fn new<'a>(
        granted: impl Iterator<Item = &'a Endpoint>,
        fenced: &[Endpoint],
    ) -> Self {
        let name = |endpoint: &Endpoint| {
            endpoint
                .name()
                .filter(|name| *name != LOCALHOST)
                .map(String::from)
        };
        let granted: BTreeSet<String> = granted.filter_map(name).collect();
        let mut all = granted.clone();
        all.extend(fenced.iter().filter_map(name));
        Self {
            granted,
            all: Vec::from_iter(all),
            ..Self::default()
        }
    }

    pub fn lists(&self, name: &str) -> bool {
        self.granted.contains(name)
    }

    /// The table, however old.
    pub fn last(&self) -> Arc<Table> {
        Arc::clone(&lock(&self.table).0)
    }

    /// The table, unless it is time to look the names up again.
    pub fn fresh(&self) -> Option<Arc<Table>> {
        let (table, until) = &*lock(&self.table);
        let is_valid = self.all.is_empty() || until.is_some_and(|until| Instant::now() < until);
        is_valid.then(|| Arc::clone(table))
    }

    /// Waits for the resolver.
    pub fn refresh(&self) -> Arc<Table> {
        let _turn = lock(&self.turn);
        self.fresh().unwrap_or_else(|| {
            let answers = look_up(&self.all);
            let is_complete = answers.iter().all(|(_, found)| !found.is_empty());
            let validity = if is_complete { KEPT_FOR } else { RETRIED_AFTER };
            let table = Arc::new(self.last().updated(answers));
            *lock(&self.table) = (Arc::clone(&table), Some(Instant::now() + validity));
            table
        })
    }

    /// The granted names, in the format of /etc/hosts.
    pub fn hosts(&self, table: &Table) -> String {
        let mut text = String::new();
        for name in &self.granted {
            for ip in table.addresses(name) {
                let _ = writeln!(text, "{ip} {name}");
            }
        }
        text
    }
}

/// Each name with its addresses, IPv4 first, and none if it does not resolve.
pub fn look_up(names: &[String]) -> Vec<(String, Vec<IpAddr>)> {
    let one = |name: &str| {
        let found = (name, 0).to_socket_addrs().into_iter().flatten();
        // Blocking resolvers answer 0.0.0.0, which the kernel takes for this machine.
        let ips = found.map(|address| address.ip().to_canonical());
        let mut ips: Vec<IpAddr> = ips.filter(|ip| !ip.is_unspecified()).collect();
        ips.sort_by_key(IpAddr::is_ipv6);
        ips
    };
    let some = |names: &[String]| {
        thread::scope(|scope| {
            let start = |name: &String| {
                let owned = name.clone();
                let thread = thread::Builder::new().spawn_scoped(scope, move || one(&owned));
                (name.clone(), thread.ok())
            };
            let started = Vec::from_iter(names.iter().map(start)).into_iter();
            Vec::from_iter(started.map(|(name, thread)| {
                (
                    name,
                    thread
                        .and_then(|handle| handle.join().ok())
                        .unwrap_or_default(),
                )
            }))
        })
    };
    names.chunks(AT_ONCE).flat_map(some).collect()
}

/// A name as the program gave it, before the resolver tried it under a search domain.
pub(crate) fn unsearched(asked: &str) -> Option<String> {
    static SEARCHED: LazyLock<Vec<String>> = LazyLock::new(|| {
        let settings = std::fs::read_to_string("/etc/resolv.conf").unwrap_or_default();
        let lists = settings
            .lines()
            .filter_map(|line| line.strip_prefix("search").or(line.strip_prefix("domain")));
        let domains = lists.flat_map(str::split_whitespace);
        domains
            .map(|domain| format!(".{}", domain.trim_end_matches('.')))
            .collect()
    });
    let bare = SEARCHED
        .iter()
        .find_map(|suffix| asked.strip_suffix(suffix));
    host_name(bare.unwrap_or(asked))
}

impl Table {
    /// A name with no answer keeps the addresses that it had.
    pub(super) fn updated(&self, answers: impl IntoIterator<Item = (String, Vec<IpAddr>)>) -> Self {
        let mut next = self.clone();
        for (name, found) in answers.into_iter().filter(|(_, found)| !found.is_empty()) {
            let left = self
                .addresses(&name)
                .iter()
                .filter(|ip| !found.contains(ip));
            for former in left.map(|ip| (name.clone(), *ip)) {
                next.former.retain(|known| *known != former);
                next.former.push_front(former);
            }
            next.current.insert(name, found);
        }
        next.former.truncate(FORMER_LIMIT);
        next
    }

    pub(crate) fn addresses(&self, name: &str) -> &[IpAddr] {
        match name {
            LOCALHOST => &LOOPBACK,
            _ => self.current.get(name).map_or(&[], Vec::as_slice),
        }
    }

    /// Where `name` is, for one who was told `ip`. Go keeps its first answer for good, and an
    /// address that a name has left may be anybody's by now.
    pub(super) fn follow(&self, name: &str, ip: IpAddr) -> Option<IpAddr> {
        let now = self.addresses(name);
        if now.contains(&ip) {
            return Some(ip);
        }
        self.former
            .iter()
            .find(|former| former.0 == name && former.1 == ip)?;
        now.iter()
            .copied()
            .find(|current| current.is_ipv4() == ip.is_ipv4())
    }

    /// One of the granted `names` that is at `ip`.
    pub fn name_of<'a>(&self, names: &'a Names, ip: IpAddr) -> Option<&'a str> {
        let mut granted = names.granted.iter().map(String::as_str);
        granted.find(|name| self.addresses(name).contains(&ip))
    }
}
