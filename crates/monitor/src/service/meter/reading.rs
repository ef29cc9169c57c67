//! One reading of an instance: what it uses, against each of its limits.

use std::fs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, SystemTime};

use difc_policy::Limits;
use difc_sandbox::unotify::SharedMemory;
use difc_sandbox::view::View;
use nix::sys::statfs::{TMPFS_MAGIC, statfs};
use nix::unistd::Pid;

use super::super::alarm::{Alarm, Limit};
use super::super::cgroup::Cgroup;
use super::cpu::CpuAccount;
use super::folder::Folder;
use super::memory;
use super::process::{Census, Process};

/// The longest time between two looks at an instance.
pub(super) const LATEST: Duration = Duration::from_millis(250);
/// The same under a limit that short-lived processes count towards.
const OFTEN: Duration = Duration::from_millis(20);
/// About as fast as the kernel hands out pages.
const BYTES_PER_MICROSECOND: u64 = 8 << 10;

/// What is to be metered, and how to find it.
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
    pub view: Weak<View>,
    /// Present if the meter has to enforce `total_memory`.
    pub shared_memory: Option<Arc<SharedMemory>>,
    pub scratch: Option<PathBuf>,
    /// All that it may write outside a view's own folders.
    pub writable: Vec<PathBuf>,
    /// A moment before its launch.
    pub start: SystemTime,
    /// Present if its totals are to be reported.
    pub peaks: Option<Arc<Peaks>>,
}

/// The highest totals that have been read.
#[derive(Debug, Default)]
pub(crate) struct Peaks {
    pub memory_bytes: AtomicU64,
    pub cpu_micros: AtomicU64,
}

/// A meter, with what it keeps from one reading to the next.
pub(super) struct Reader {
    pub meter: Meter,
    pub census: Census,
    cpu: CpuAccount,
    scratch: Option<Folder>,
    /// Those of `writable` that are in a tmpfs.
    in_memory: Vec<Folder>,
}

/// Raises the limits that are passed, and keeps the time until the nearest other one could be.
struct Judge<'a> {
    alarm: &'a Alarm,
    headroom: Duration,
}

impl Judge<'_> {
    fn time(&mut self, limit: Limit, left: Option<Duration>) {
        match left {
            Some(left) => self.headroom = self.headroom.min(left),
            None => self.alarm.raise(limit),
        }
    }

    fn bytes(&mut self, limit: Limit, most: u64, used: u64) {
        let left = most.checked_sub(used);
        self.time(
            limit,
            left.map(|bytes| Duration::from_micros(bytes / BYTES_PER_MICROSECOND)),
        );
    }
}

fn cores() -> u32 {
    static CORES: OnceLock<u32> = OnceLock::new();
    *CORES.get_or_init(|| {
        std::thread::available_parallelism().map_or(1, |cores| cores.get().try_into().unwrap_or(1))
    })
}

impl Reader {
    pub(super) fn new(mut meter: Meter) -> Self {
        let folder = |path: PathBuf| Folder::new(path, meter.start);
        let mut roots = std::mem::take(&mut meter.writable);
        roots.retain(|path| {
            statfs(path).is_ok_and(|system| system.filesystem_type() == TMPFS_MAGIC)
        });
        roots.sort();
        roots.dedup_by(|inner, outer| inner.starts_with(outer));
        Self {
            scratch: meter.scratch.take().map(folder),
            in_memory: roots.into_iter().map(folder).collect(),
            census: Census::default(),
            cpu: CpuAccount::default(),
            meter,
        }
    }

    /// Says how long the next reading can wait. The last was `interval` ago. `None` means that the first process
    /// still shows the host's memory, as it does for a moment after its launch is reported.
    pub(super) fn read(
        &mut self,
        alarm: &Alarm,
        interval: Duration,
        is_young: bool,
    ) -> Option<Duration> {
        let Meter {
            keeper,
            init,
            first,
            limits,
            ..
        } = self.meter;
        let census = Census::take(keeper, init, &self.census.processes);
        if is_young
            && census
                .processes
                .iter()
                .any(|process| process.pid == first && !process.has_executed)
        {
            return None;
        }
        let cpu = self.cpu.update(&self.census, &census, interval, cores());
        self.census = census;
        let mut judge = Judge {
            alarm,
            headroom: LATEST,
        };
        let cgroup = self.meter.cgroup.upgrade();
        cgroup
            .iter()
            .flat_map(|cgroup| cgroup.reached())
            .for_each(|limit| alarm.raise(limit));
        self.census
            .processes
            .iter()
            .for_each(|process| self.judge_alone(process, &mut judge));
        self.judge_cpu(
            cgroup.as_ref().and_then(|cgroup| cgroup.cpu()),
            cpu,
            &mut judge,
        );
        self.judge_memory(
            cgroup.as_ref().and_then(|cgroup| cgroup.memory()),
            &mut judge,
        );
        self.judge_disk(&mut judge);
        if let Some(most) = limits.processes {
            // RLIMIT_NPROC refuses without telling us.
            judge.time(
                Limit::Processes,
                (self.census.threads() < *most).then_some(OFTEN),
            );
        }
        Some(judge.headroom)
    }

    fn judge_alone(&self, process: &Process, judge: &mut Judge<'_>) {
        let limits = self.meter.limits;
        if let Some(most) = limits.cpu {
            let threads = u32::try_from(process.threads.len())
                .unwrap_or(u32::MAX)
                .max(1);
            judge.time(
                Limit::Cpu,
                most.checked_sub(process.cpu).map(|left| left / threads),
            );
        }
        if let Some(most) = limits.memory {
            judge.bytes(Limit::Memory, *most, process.memory());
        }
        if let Some(most) = limits.files {
            let folder = format!("/proc/{}/fd", process.pid);
            // From Linux 6.2, the size of this folder is the number of open descriptors.
            let open = match fs::metadata(&folder).map_or(0, |metadata| metadata.len()) {
                0 => fs::read_dir(&folder).map_or(0, |entries| entries.count() as u64),
                open => open,
            };
            judge.time(Limit::Files, (open < (*most).into()).then_some(LATEST));
        }
    }

    fn judge_cpu(&self, by_cgroup: Option<Duration>, by_account: Duration, judge: &mut Judge<'_>) {
        let used = by_cgroup.unwrap_or(by_account);
        if let Some(peaks) = &self.meter.peaks {
            peaks.cpu_micros.fetch_max(
                used.as_micros().try_into().unwrap_or(u64::MAX),
                Ordering::Relaxed,
            );
        }
        if let Some(most) = self.meter.limits.total_cpu {
            let often = if by_cgroup.is_some() || self.meter.is_alone {
                LATEST
            } else {
                OFTEN
            };
            judge.time(
                Limit::TotalCpu,
                most.checked_sub(used).map(|left| often.min(left / cores())),
            );
        }
    }

    fn judge_memory(&mut self, by_cgroup: Option<u64>, judge: &mut Judge<'_>) {
        let Meter {
            peaks,
            shared_memory,
            limits,
            view,
            ..
        } = &self.meter;
        let note = |bytes: u64| {
            peaks
                .iter()
                .for_each(|peaks| _ = peaks.memory_bytes.fetch_max(bytes, Ordering::Relaxed))
        };
        if by_cgroup.is_some() || peaks.is_none() && shared_memory.is_none() {
            return note(by_cgroup.unwrap_or(0));
        }
        let (processes, most) = (
            &self.census.processes,
            limits.total_memory.map_or(u64::MAX, |most| *most),
        );
        let apart = shared_memory.as_ref().map_or(0, |shared| {
            let in_view = view
                .upgrade()
                .map_or(0, |view| view.folder_bytes() + view.ipc_bytes());
            let in_files: u64 = self
                .in_memory
                .iter_mut()
                .map(|folder| folder.bytes(processes, most))
                .sum();
            shared
                .bytes(|| memory::shared_mappings(processes))
                .saturating_add(in_view + in_files)
        });
        let with_shared = shared_memory.is_none();
        let mut used = apart.saturating_add(memory::at_most(processes, with_shared));
        let peak = peaks
            .as_ref()
            .map_or(u64::MAX, |peaks| peaks.memory_bytes.load(Ordering::Relaxed));
        if processes.len() > 1 && used > most.min(peak) {
            used = apart.saturating_add(memory::exactly(processes, with_shared));
        }
        // A memfd of unknown size passes any limit, and is no measurement.
        note(if used == u64::MAX { most } else { used });
        judge.bytes(Limit::TotalMemory, most, used);
    }

    fn judge_disk(&mut self, judge: &mut Judge<'_>) {
        let Some(most) = self.meter.limits.disk else {
            return;
        };
        let in_view = self
            .meter
            .view
            .upgrade()
            .map_or(0, |view| view.folder_bytes());
        match &mut self.scratch {
            Some(scratch) => judge.bytes(
                Limit::Disk,
                *most,
                in_view + scratch.bytes(&self.census.processes, *most),
            ),
            // The kernel stops it just past the limit, and this is only to say why.
            None => judge.time(Limit::Disk, (in_view <= *most).then_some(OFTEN)),
        }
    }
}
