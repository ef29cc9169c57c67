//! What makes a domain a service: descriptors from the launcher, readiness, signals and limits.

mod alarm;
mod cgroup;

pub(crate) mod meter;
mod notices;
mod passed;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use difc_policy::{Domain, Limits, Ready, Restart, Signal, Stop};

pub(crate) use self::alarm::Alarm;
pub use self::alarm::Limit;
pub(crate) use self::cgroup::guard as guard_cgroups;
pub(crate) use self::cgroup::{Cgroup, Home};
pub(crate) use self::meter::{Meter, Meters, Peaks};
pub(crate) use self::notices::Notices;
pub(crate) use self::passed::Passed;

/// The part of a plan that the service keys decide.
#[derive(Clone, Debug)]
pub(crate) struct Service {
    /// The positions of the domains that have to be ready first.
    pub after: Vec<usize>,
    pub ready: Ready,
    pub ready_timeout: Option<Duration>,
    /// Whether a plan that restarts does so after a clean exit too.
    pub restarts_always: bool,
    pub restart_delay: Duration,
    pub max_restarts: Option<u32>,
    pub is_essential: bool,

    /// `None` leaves it to whether the domain is `main`.
    pub signals: Option<Vec<i32>>,
    /// Whether the policy says how it is to be signalled or stopped.
    pub is_managed: bool,
    pub stop_signal: i32,
    pub grace: Duration,
    pub limits: Limits,
    /// Held by each of its relays between a look at a file's size and the write, under `file_size`.
    pub file_turn: Arc<Mutex<()>>,
    /// How many descriptors the monitor may hold for an instance because of these keys.
    pub descriptors: usize,
}

impl Service {
    /// `None` for any value of a key that this monitor does not know.
    pub(crate) fn new(domain: &Domain, position: impl Fn(&str) -> Option<usize>) -> Option<Self> {
        let signals = match &domain.signals {
            Some(all) => Some(
                all.iter()
                    .map(|signal| number(**signal))
                    .collect::<Option<_>>()?,
            ),
            None => None,
        };
        let Stop { signal, grace, .. } = domain.stop.unwrap_or_default();
        let known = [Ready::Started, Ready::Listen, Ready::Notify, Ready::Exit];

        Some(Self {
            after: domain
                .after
                .iter()
                .map(|name| position(name))
                .collect::<Option<_>>()?,
            ready: known.into_iter().find(|ready| *ready == *domain.ready)?,

            signals,
            ready_timeout: domain.ready_timeout.map(|it| *it),
            restarts_always: *domain.restart == Restart::Always,
            restart_delay: domain.restart_delay.map_or(Duration::ZERO, |it| *it),
            max_restarts: domain.max_restarts.map(|it| *it),
            is_essential: *domain.essential,
            is_managed: domain.signals.is_some() || domain.stop.is_some(),
            stop_signal: number(signal)?,
            grace,
            limits: domain.limits,
            file_turn: Arc::default(),
            descriptors: 2 * domain.fds.len()
                + 3 * usize::from(*domain.ready == Ready::Notify)
                + usize::from(domain.limits != Limits::default())
                + 3 * usize::from(domain.limits.total_memory.is_some()),
        })
    }

    /// Whether its `signals` has this one.
    pub(crate) fn lists(&self, signal: i32) -> bool {
        self.signals
            .iter()
            .flatten()
            .any(|listed| *listed == signal)
    }

    /// Whether it has a limit that holds only while the monitor runs.
    pub(crate) fn needs_watching(&self) -> bool {
        let Limits {
            memory,
            total_memory,
            disk,
            wall,
            total_cpu,
            ..
        } = self.limits;
        memory.or(total_memory).or(disk).is_some() || wall.or(total_cpu).is_some()
    }

    /// The limit on open files, for an instance that would otherwise have `usual`.
    pub(crate) fn descriptor_limit(&self, usual: libc::rlimit64) -> libc::rlimit64 {
        let files = self
            .limits
            .files
            .map(|most| usual.rlim_max.min((*most).into()));
        libc::rlimit64 {
            rlim_cur: files.unwrap_or(usual.rlim_cur),
            rlim_max: files.unwrap_or(usual.rlim_max),
        }
    }
}

pub(crate) fn number(signal: Signal) -> Option<i32> {
    let signal: nix::sys::signal::Signal = format!("SIG{signal}").parse().ok()?;
    Some(signal as i32)
}
