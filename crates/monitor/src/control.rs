//! The socket by which a named run is operated: one line of JSON each way.
//!
//! Its name is abstract. So it goes with its process, and no domain can connect to such a name outside itself, whatever files that is granted.

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::Duration;

use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::geteuid;
use serde::{Deserialize, Serialize};

const NAME_BYTES: usize = 64;
const ORDER_BYTES: u64 = 1024;

/// What an operator asks of a run.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Order {
    /// Answered with a row for each instance, and for each domain that has none.
    List,
    /// Answered once each instance of this domain has been replaced by one that is ready.
    Restart(String),
    /// To the first process of each instance of this domain.
    Signal(String, i32),
    /// Answered when the run has ended.
    Stop,
}

/// One line of `difc ps`.
#[derive(Debug, Default, Serialize, Deserialize)]
#[allow(
    missing_docs,
    reason = "the manual has these as the keys of `difc ps --json`"
)]
pub struct Row {
    pub domain: String,
    pub state: String,
    pub instance: Option<u64>,
    pub pid: Option<i32>,
    pub uptime_ms: Option<u64>,
    pub restarts: u64,
    pub last_exit: Option<String>,
    pub memory_bytes: Option<u64>,
    pub cpu_ms: Option<u64>,
}

pub(crate) type Answer = Result<Vec<Row>, String>;

fn prefix() -> String {
    format!("difc/{}/", geteuid())
}

fn address(run: &str) -> io::Result<SocketAddr> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
    if run.is_empty() || run.len() > NAME_BYTES || !run.chars().all(is_plain) {
        return Err(io::Error::other(
            "a run's name is up to 64 letters, digits, `_`, `-` and `.`",
        ));
    }
    SocketAddr::from_abstract_name(prefix() + run)
}

/// Any user can bind or reach such a name, so each side checks the other.
fn is_own_user(peer: &UnixStream) -> bool {
    getsockopt(peer, sockopt::PeerCredentials).is_ok_and(|other| other.uid() == geteuid().as_raw())
}

pub(crate) fn listen(run: &str) -> io::Result<UnixListener> {
    UnixListener::bind_addr(&address(run)?).map_err(|error| match error.kind() {
        io::ErrorKind::AddrInUse => io::Error::other("another run has that name"),
        _ => error,
    })
}

/// `None` for another user, or for what is no order.
pub(crate) fn receive(operator: &UnixStream) -> Option<Order> {
    let mut line = String::new();
    operator
        .set_read_timeout(Some(Duration::from_secs(5)))
        .ok()
        .filter(|()| is_own_user(operator))?;
    BufReader::new(operator.take(ORDER_BYTES))
        .read_line(&mut line)
        .ok()?;
    serde_json::from_str(&line).ok()
}

pub(crate) fn reply(mut operator: &UnixStream, answer: &Answer) {
    let _ = serde_json::to_string(answer).map(|line| operator.write_all((line + "\n").as_bytes()));
}

/// The names of this user's runs.
pub fn runs() -> BTreeSet<String> {
    let (table, prefix) = (
        std::fs::read("/proc/net/unix").unwrap_or_default(),
        format!(" @{}", prefix()),
    );
    let table = String::from_utf8_lossy(&table);
    table
        .lines()
        .filter_map(|line| Some(line.split_once(&prefix)?.1.to_owned()))
        .collect()
}

/// # Errors
/// If there is no such run, or it refuses the order.
pub fn ask(run: &str, order: &Order) -> io::Result<Vec<Row>> {
    let socket = UnixStream::connect_addr(&address(run)?).map_err(|error| match error.kind() {
        io::ErrorKind::ConnectionRefused => io::Error::other("no run of yours has that name"),
        _ => error,
    })?;
    if !is_own_user(&socket) {
        return Err(io::Error::other("another user has taken that name"));
    }
    // A run that is suspended must not hang a list of all.
    socket.set_read_timeout(matches!(order, Order::List).then_some(Duration::from_secs(10)))?;
    (&socket).write_all((serde_json::to_string(order)? + "\n").as_bytes())?;
    let mut line = String::new();
    BufReader::new(&socket)
        .read_line(&mut line)
        .map_err(|error| match error.kind() {
            io::ErrorKind::WouldBlock => {
                io::Error::other("it does not answer, and may be suspended")
            }
            _ => error,
        })?;
    match (serde_json::from_str::<Answer>(&line), order) {
        (Ok(answer), _) => answer.map_err(io::Error::other),
        (Err(_), Order::Stop) => Ok(Vec::new()),
        (Err(_), _) => Err(io::Error::other("it has ended")),
    }
}
