//! Reads in /proc what each process of an instance uses.
//!
//! The kernel's own limits on memory count address space, which runtimes reserve in plenty, miss
//! shared mappings, and make an allocation fail without saying why.

use std::fs;
use std::io;
use std::path::Path;
use std::sync::{Arc, Weak, mpsc};
use std::time::{Duration, Instant};

use difc_policy::Limits;
use nix::time::ClockId;
use nix::unistd::Pid;

use super::cgroup::Cgroup;
use super::{Alarm, Limit};
use difc_sandbox::background;
use difc_sandbox::procfs;

const STACK_BYTES: usize = 128 << 10;
/// The next reading is due when a process could have reached a limit, within these bounds.
const SOONEST: Duration = Duration::from_millis(5);
const LATEST: Duration = Duration::from_millis(250);
/// How long a reading can stand for an instance that has hardly run.
const STALE: Duration = Duration::from_secs(5);
/// About as fast as the kernel hands out pages.
const BYTES_PER_MICROSECOND: u64 = 8 << 10;
/// The unit of times in /proc, on both architectures.
const TICK_MILLIS: u64 = 10;
/// The flag of a process that has not executed a program since it was made.
const PF_FORKNOEXEC: u64 = 0x40;

pub(crate) struct Meter {
    pub limits: Limits,
    pub keeper: Pid,
    pub first: Pid,
    /// The process 1 of its view, which shows the host's memory.
    pub init: Option<Pid>,
    /// Whether it can have no second process.
    pub is_alone: bool,
    /// The meter stops when this is gone.
    pub alarm: Weak<Alarm>,
    pub cgroup: Weak<Cgroup>,
}

/// Whether this kernel lists the children of a process.
pub(crate) fn is_possible() -> bool {
    Path::new("/proc/thread-self/children").exists()
}

/// Whether /proc would not show us a process that has made itself non-dumpable.
pub(crate) fn can_be_hidden_from() -> bool {
    const CAP_SYS_PTRACE: u64 = 1 << 19;
    let mounts = text("/proc/self/mounts".into()).unwrap_or_default();
    let mut mounts = mounts.lines().rev();
    let uppermost = mounts.find(|line| line.split(' ').nth(1) == Some("/proc"));
    let held = procfs::status(Pid::this(), "CapEff");
    let held = held.and_then(|set| u64::from_str_radix(&set, 16).ok());
    uppermost.is_some_and(|line| line.contains("hidepid="))
        && held.is_none_or(|set| set & CAP_SYS_PTRACE == 0)
}

/// The one thread that reads all the meters of a monitor. It starts with the first.
#[derive(Debug, Default)]
pub(crate) struct Meters(Option<mpsc::Sender<Meter>>);

/// A meter, with its last reading.
struct Running {
    meter: Meter,
    started: Instant,
    due: Instant,
    read_at: Instant,
    /// How long the instance could then run before it reached a limit.
    headroom: Duration,
    /// The clock of each process, with what it showed. `None` calls for a new reading.
    clocks: Option<Vec<(ClockId, Duration)>>,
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
    let mut all = Vec::<Running>::new();
    loop {
        let next = all.iter().map(|running| running.due).min();
        match new.recv_timeout(next.map_or(Duration::MAX, |due| {
            due.saturating_duration_since(Instant::now())
        })) {
            Ok(meter) => {
                let now = Instant::now();
                all.push(Running {
                    meter,
                    started: now,
                    due: now + SOONEST,
                    read_at: now,
                    headroom: SOONEST,
                    clocks: None,
                });
            }
            Err(mpsc::RecvTimeoutError::Timeout) => {
                // A little early for some, so that they share a wake-up.
                let soon = Instant::now() + SOONEST / 2;
                all.retain_mut(|running| running.due > soon || running.check().is_some());
            }
            Err(mpsc::RecvTimeoutError::Disconnected) => return,
        }
    }
}

impl Running {
    /// `None` once the instance is gone.
    fn check(&mut self) -> Option<()> {
        let (alarm, now) = (self.meter.alarm.upgrade()?, Instant::now());
        let mut pause = self.spare_reading(now).unwrap_or_else(|| {
            (self.headroom, self.clocks) = self
                .meter
                .read_all(&alarm, now - self.started < Duration::from_secs(1));
            self.read_at = now;
            self.headroom
        });
        // So that an instance with thousands of threads does not get a whole core of ours.
        pause = pause.max(SOONEST).max(LATEST.min(now.elapsed() * 2));
        self.due = now + pause;
        Some(())
    }

    /// How long the last reading still holds. A process neither grows nor forks without processor time, and its clock
    /// costs a hundredth of a reading.
    fn spare_reading(&self, now: Instant) -> Option<Duration> {
        let since = |(clock, then): &(ClockId, Duration)| {
            Duration::from(clock.now().ok()?).checked_sub(*then)
        };
        let used: Duration = self
            .clocks
            .as_ref()
            .filter(|_| now < self.read_at + STALE)?
            .iter()
            .map(since)
            .sum::<Option<_>>()?;
        let is_bounded = used.is_zero() || self.meter.is_alone && self.meter.limits.files.is_none();
        self.headroom.checked_sub(used).filter(|_| is_bounded)
    }
}

impl Meter {
    /// Says how long the next reading can wait, and what the clocks of its processes showed before.
    fn read_all(
        &self,
        alarm: &Arc<Alarm>,
        is_young: bool,
    ) -> (Duration, Option<Vec<(ClockId, Duration)>>) {
        let mut clocks = Some(Vec::new());
        if self
            .cgroup
            .upgrade()
            .is_some_and(|cgroup| cgroup.has_refused())
        {
            alarm.raise(Limit::Processes);
        }
        let (mut pending, mut pause) = (children(&threads(self.keeper.as_raw())), LATEST);
        while let Some(pid) = pending.pop() {
            let clock = ClockId::pid_cpu_clock_id(Pid::from_raw(pid))
                .and_then(|clock| Ok((clock, clock.now()?.into())));
            clocks = clocks.zip(clock.ok()).map(|(mut clocks, clock)| {
                clocks.push(clock);
                clocks
            });
            let threads = threads(pid);
            pending.extend(children(&threads));
            let Some((flags, cpu)) = stat(pid).filter(|_| Some(Pid::from_raw(pid)) != self.init)
            else {
                continue;
            };
            // For a moment after its launch is reported, it still shows the host's memory.
            if is_young && pid == self.first.as_raw() && flags & PF_FORKNOEXEC != 0 {
                (pause, clocks) = (SOONEST, None);
                continue;
            }
            pause = pause.min(self.judge(&threads, cpu, alarm));
        }
        (pause, clocks)
    }

    fn judge(&self, threads: &[String], cpu: Duration, alarm: &Alarm) -> Duration {
        let mut pause = LATEST;
        let mut headroom = |limit: Limit, left: Option<Duration>| match left {
            Some(left) => pause = pause.min(left),
            None => alarm.raise(limit),
        };
        if let Some(most) = self.limits.cpu {
            let threads = u32::try_from(threads.len()).unwrap_or(u32::MAX).max(1);
            headroom(Limit::Cpu, most.checked_sub(cpu).map(|left| left / threads));
        }
        if let Some(most) = self.limits.memory {
            // A first thread that has exited shows no memory, though the others run on.
            let used = threads
                .iter()
                .find_map(|thread| memory(thread))
                .unwrap_or(0);
            let left = most
                .checked_sub(used)
                .map(|bytes| bytes / BYTES_PER_MICROSECOND);
            headroom(Limit::Memory, left.map(Duration::from_micros));
        }
        if let (Some(most), Some(thread)) = (self.limits.files, threads.first()) {
            // The size of this folder is the number of open descriptors.
            let open = fs::metadata(format!("{thread}/fd")).map_or(0, |metadata| metadata.len());
            headroom(Limit::Files, (open < (*most).into()).then_some(LATEST));
        }
        pause
    }
}

/// The memory and the processor time of the processes that are beneath `keeper` now, but for a view's `init`.
pub(crate) fn in_use(keeper: Pid, init: Option<Pid>) -> (u64, Duration) {
    let (mut pending, mut bytes, mut time) =
        (children(&threads(keeper.as_raw())), 0, Duration::ZERO);
    while let Some(pid) = pending.pop() {
        let threads = threads(pid);
        pending.extend(children(&threads));
        if let Some((_, cpu)) = stat(pid).filter(|_| Some(Pid::from_raw(pid)) != init) {
            bytes += threads
                .iter()
                .find_map(|thread| memory(thread))
                .unwrap_or(0);
            time += cpu;
        }
    }
    (bytes, time)
}

/// The folder of each thread.
fn threads(pid: i32) -> Vec<String> {
    let entries = fs::read_dir(format!("/proc/{pid}/task"))
        .into_iter()
        .flatten()
        .flatten();
    entries
        .map(|entry| entry.path().display().to_string())
        .collect()
}

fn text(path: String) -> Option<String> {
    // A process chooses its name, which need not be UTF-8.
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).into_owned())
}

fn children(threads: &[String]) -> Vec<i32> {
    let lists = threads
        .iter()
        .filter_map(|thread| text(format!("{thread}/children")));
    let all = String::from_iter(lists);
    all.split_whitespace().flat_map(str::parse).collect()
}

/// The flags and the processor time of a process.
fn stat(pid: i32) -> Option<(u64, Duration)> {
    let stat = text(format!("/proc/{pid}/stat"))?;
    // Counted as in proc_pid_stat(5), where the name, which can hold anything, is the second.
    let fields = Vec::from_iter(stat.rsplit_once(')')?.1.split_whitespace());
    let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
    let ticks = field(14)? + field(15)?;
    Some((field(9)?, Duration::from_millis(ticks * TICK_MILLIS)))
}

/// The bytes in use that the kernel could not simply drop and read again from a file.
fn memory(thread: &str) -> Option<u64> {
    const COUNTED: [&str; 5] = ["RssAnon", "RssShmem", "VmSwap", "VmPTE", "HugetlbPages"];
    let status = text(format!("{thread}/status"))?;
    let sizes = status.lines().filter_map(|line| {
        let (_, size) = line
            .split_once(':')
            .filter(|(key, _)| COUNTED.contains(key))?;
        size.trim().strip_suffix(" kB")?.parse::<u64>().ok()
    });
    sizes.reduce(u64::saturating_add).map(|kib| kib << 10)
}
