//! Tells systemd, if it started difc with `Type=notify`, how the run as a whole is doing.
//!
//! Nothing that a domain wrote is passed on: that would be a way out that the graph does not show.

use std::collections::VecDeque;
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::{Duration, Instant};

use difc_policy::Diagnostic;

use crate::error::reason;
use crate::observer::MessageSink;

/// How often, and for how long, a notice is tried while the socket is full.
const RETRY_EVERY: Duration = Duration::from_millis(10);
const RETRY_FOR: Duration = Duration::from_secs(5);

/// Where a run stands. It only ever moves on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    #[default]
    Starting,
    Ready,
    Stopping,
}

#[derive(Debug)]
pub(super) struct Notifier {
    phase: Phase,
    /// Each with when it is given up.
    unsent: VecDeque<(&'static str, Instant)>,
    /// When the watchdog is next fed, and how often.
    watchdog: Option<(Instant, Duration)>,
}

impl Notifier {
    pub(super) fn new() -> Self {
        let number = |name: &str| std::env::var(name).ok()?.parse::<u64>().ok();
        let is_ours = number("WATCHDOG_PID").is_none_or(|pid| pid == u64::from(std::process::id()));
        let period = number("WATCHDOG_USEC")
            .filter(|_| is_ours)
            .map(|micros| Duration::from_micros(micros / 2));
        let watchdog = period.map(|period| {
            (
                Instant::now(),
                period.clamp(RETRY_EVERY, Duration::from_secs(3600)),
            )
        });
        Self {
            phase: Phase::default(),
            unsent: VecDeque::new(),
            watchdog,
        }
    }

    /// Moves on, unless the run is there already.
    pub(super) fn reach(&mut self, phase: Phase) {
        if phase > self.phase {
            self.phase = phase;
            let notice = if phase == Phase::Ready {
                "READY=1"
            } else {
                "STOPPING=1"
            };
            self.unsent.push_back((notice, Instant::now() + RETRY_FOR));
        }
    }

    /// Sends what it can without waiting, and says when to try the rest.
    pub(super) fn send(&mut self, report: MessageSink<'_>) -> Option<Duration> {
        if let Some((due, period)) = self
            .watchdog
            .as_mut()
            .filter(|(due, _)| *due <= Instant::now())
        {
            *due = Instant::now() + *period;
            // If this is lost, systemd says so.
            let _ = notify("WATCHDOG=1");
        }
        while let Some(&(notice, last)) = self.unsent.front() {
            match notify(notice) {
                Ok(()) => {}
                Err(error)
                    if error.kind() == io::ErrorKind::WouldBlock && Instant::now() < last =>
                {
                    return Some(RETRY_EVERY);
                }
                Err(error) => report(Diagnostic::warning(format!(
                    "cannot send `{notice}` to NOTIFY_SOCKET: {}",
                    reason(error)
                ))),
            }
            self.unsent.pop_front();
        }
        self.watchdog
            .map(|(due, _)| due.saturating_duration_since(Instant::now()))
    }
}

fn notify(notice: &str) -> io::Result<()> {
    let Some(name) = std::env::var_os("NOTIFY_SOCKET").filter(|name| !name.is_empty()) else {
        return Ok(());
    };
    let address = match name.as_encoded_bytes().strip_prefix(b"@") {
        Some(name) => SocketAddr::from_abstract_name(name)?,
        None => SocketAddr::from_pathname(&name)?,
    };
    let socket = UnixDatagram::unbound()?;
    socket.set_nonblocking(true)?;
    socket.send_to_addr(notice.as_bytes(), &address).map(drop)
}
