//! Reads in /proc what an instance uses, as seldom as its limits allow.
//!
//! The kernel's own limits are for one process. On memory they count address space, which runtimes reserve in plenty,
//! miss shared mappings, and make an allocation fail without saying why.

mod cpu;
mod folder;
mod memory;
mod process;
mod reading;

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use difc_sandbox::background;
use nix::unistd::Pid;

use self::process::{Census, Process};
pub(crate) use self::process::{can_be_hidden_from, is_possible};
use self::reading::{LATEST, Reader};
pub(crate) use self::reading::{Meter, Peaks};

const STACK_BYTES: usize = 256 << 10;
/// The next reading is due when a limit could have been reached, but no sooner than this.
const SOONEST: Duration = Duration::from_millis(5);
/// Instances that have not run for `DOZING` are looked at together, and no more often than this.
const IDLE_BEAT: Duration = Duration::from_millis(25);
const DOZING: Duration = Duration::from_millis(250);
/// How long a reading can stand for an instance that has hardly run.
const STALE: Duration = Duration::from_secs(20);

/// The one thread that reads all the meters of a monitor. It starts with the first.
#[derive(Debug, Default)]
pub(crate) struct Meters(Option<mpsc::Sender<Meter>>);

/// When a meter is read.
struct Running {
    reader: Reader,
    started: Instant,
    due: Instant,
    read_at: Instant,
    /// When the last reading was last known to hold.
    held_at: Instant,
    /// How long the instance could run, after that reading, before it reached a limit.
    headroom: Duration,
    /// Whether that reading has every process. One that forks during a reading can hide its child from it.
    is_complete: bool,
}

impl Meters {
    pub(crate) fn add(&mut self, meter: Meter) -> io::Result<()> {
        let sender = match &self.0 {
            Some(sender) => sender,
            None => {
                let (sender, receiver) = mpsc::channel();
                background::spawn("difc-meter", Some(STACK_BYTES), move || run(&receiver))?;
                self.0.insert(sender)
            }
        };
        sender
            .send(meter)
            .map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

fn run(new: &mpsc::Receiver<Meter>) {
    let (mut all, mut next_beat) = (Vec::<Running>::new(), Instant::now());
    loop {
        let next = all.iter().map(|running| running.due).min();
        let pause = next.map_or(Duration::MAX, |due| {
            due.saturating_duration_since(Instant::now())
        });
        match new.recv_timeout(pause) {
            Ok(meter) => {
                let now = Instant::now();
                all.push(Running {
                    reader: Reader::new(meter),
                    started: now,
                    due: now + SOONEST,
                    read_at: now,
                    held_at: now,
                    headroom: SOONEST,
                    is_complete: false,
                });
            }
            Err(mpsc::RecvTimeoutError::Timeout) => {
                // A little early for some, so that they share a wake-up.
                let now = Instant::now();
                let soon = now + SOONEST / 2;
                if next_beat <= soon {
                    next_beat = now + IDLE_BEAT;
                }
                all.retain_mut(|running| {
                    running.due > soon || running.check(now, next_beat).is_some()
                });
            }
            Err(mpsc::RecvTimeoutError::Disconnected) => return,
        }
    }
}

impl Running {
    /// `None` once the instance is gone.
    fn check(&mut self, woken: Instant, next_beat: Instant) -> Option<()> {
        let alarm = self.reader.meter.alarm.upgrade()?;
        if let Some(pause) = self.spare_reading(woken) {
            (self.due, self.held_at) = (woken + pause.max(SOONEST), woken);
            if pause == self.headroom && woken > self.read_at + DOZING {
                self.due = next_beat
                    + IDLE_BEAT
                        * (pause.as_millis() / IDLE_BEAT.as_millis())
                            .saturating_sub(1)
                            .try_into()
                            .unwrap_or(0);
            }
            return Some(());
        }
        let clocks = |census: &Census| {
            Vec::from_iter(
                census
                    .processes
                    .iter()
                    .map(|process| (process.id(), process.cpu)),
            )
        };
        let (before, now) = (clocks(&self.reader.census), Instant::now());
        let age = now - self.started;
        let headroom = self
            .reader
            .read(&alarm, now - self.held_at, age < Duration::from_secs(1));
        let Reader { census, meter, .. } = &self.reader;
        let is_settled = meter
            .shared_memory
            .as_ref()
            .is_none_or(|shared| shared.is_settled());
        self.is_complete = is_settled
            && headroom.is_some()
            && census.missed == 0
            && (meter.is_alone || clocks(census) == before);
        (self.headroom, self.read_at, self.held_at) = (headroom.unwrap_or(SOONEST), now, now);
        if meter.peaks.is_some() {
            // So that a short run has readings too.
            self.headroom = self.headroom.min(age / 4);
        }
        // Uneven, so that a program cannot time its work to fall between two readings.
        let eighths = 5 + u32::try_from(RandomState::new().hash_one(()) % 4).unwrap_or(0);
        // And not so soon that an instance with thousands of threads gets a whole core of ours.
        self.due = now
            + (self.headroom * eighths / 8)
                .max(SOONEST)
                .max(LATEST.min(now.elapsed() * 2));
        Some(())
    }

    /// How long the last reading still holds. A process neither grows nor forks without processor time, and its clock
    /// costs a hundredth of a reading.
    fn spare_reading(&self, now: Instant) -> Option<Duration> {
        if !self.is_complete || now >= self.read_at + STALE {
            return None;
        }
        let Reader { census, meter, .. } = &self.reader;
        let since =
            |process: &Process| Duration::from(process.clock.now().ok()?).checked_sub(process.cpu);
        let used: Duration = census.processes.iter().map(since).sum::<Option<_>>()?;
        // Descriptors and blocks of a disk take hardly any time to get.
        let takes_time =
            meter.is_alone && meter.limits.files.is_none() && meter.limits.disk.is_none();
        self.headroom
            .checked_sub(used)
            .filter(|_| used.is_zero() || takes_time)
    }
}

/// The memory and the processor time of the processes that are beneath `keeper` now, but for a view's `init`.
pub(crate) fn in_use(keeper: Pid, init: Option<Pid>) -> (u64, Duration) {
    let processes = Census::take(keeper, init, &[]).processes;
    (
        processes.iter().map(Process::memory).sum(),
        processes.iter().map(|process| process.cpu).sum(),
    )
}
