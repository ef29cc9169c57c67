//! The processes of an instance, as /proc shows them.

use std::collections::HashSet;
use std::fs;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use difc_sandbox::procfs;
use nix::time::ClockId;
use nix::unistd::Pid;

/// The unit of times in /proc, on both architectures.
pub(super) const TICK: Duration = Duration::from_millis(10);
const PF_FORKNOEXEC: u64 = 0x40;
/// A process can make its `maps` gigabytes long. Past this, it counts as hiding them.
const LONGEST: u64 = 16 << 20;

/// Whether this kernel lists the children of a process.
pub(crate) fn is_possible() -> bool {
    Path::new("/proc/thread-self/children").exists()
}

/// Whether /proc would not show us a process that has made itself non-dumpable.
pub(crate) fn can_be_hidden_from() -> bool {
    const CAP_SYS_PTRACE: u64 = 1 << 19;
    let mounts = text("/proc/self/mounts").unwrap_or_default();
    let mut mounts = mounts.lines().rev();
    let uppermost = mounts.find(|line| line.split(' ').nth(1) == Some("/proc"));
    let held = procfs::status(Pid::this(), "CapEff");
    let held = held.and_then(|set| u64::from_str_radix(&set, 16).ok());
    uppermost.is_some_and(|line| line.contains("hidepid="))
        && held.is_none_or(|set| set & CAP_SYS_PTRACE == 0)
}

pub(super) fn text(path: impl AsRef<Path>) -> Option<String> {
    let (file, mut bytes) = (fs::File::open(path).ok()?, Vec::new());
    let length = file.take(LONGEST).read_to_end(&mut bytes).ok()?;
    // A process chooses its name, which need not be UTF-8.
    ((length as u64) < LONGEST).then(|| String::from_utf8_lossy(&bytes).into_owned())
}

pub(super) struct Process {
    pub pid: Pid,
    /// With `pid`, this tells it from a later process.
    born: u64,
    pub parent: Pid,
    pub has_executed: bool,
    pub is_asleep: bool,
    pub threads: Vec<Pid>,
    pub clock: ClockId,
    pub cpu: Duration,
    /// The processor time of the descendants that it has waited for.
    pub reaped: Duration,
}

impl Process {
    fn read(pid: Pid) -> Option<Self> {
        let clock = ClockId::pid_cpu_clock_id(pid).ok()?;
        let cpu = clock.now().ok()?.into();
        let stat = text(format!("/proc/{pid}/stat"))?;
        // Counted as in proc_pid_stat(5), where the name, which can hold anything, is the second.
        let fields = Vec::from_iter(stat.rsplit_once(')')?.1.split_whitespace());
        let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        let mut threads = vec![pid];
        if field(20)? > 1 {
            let entries = fs::read_dir(format!("/proc/{pid}/task")).ok()?.flatten();
            threads = entries
                .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
                .map(Pid::from_raw)
                .collect();
        }
        Some(Self {
            pid,
            born: field(22)?,
            parent: Pid::from_raw(field(4)?.try_into().ok()?),
            has_executed: field(9)? & PF_FORKNOEXEC == 0,
            is_asleep: fields.first() == Some(&"S") && threads.len() == 1,
            threads,
            clock,
            cpu,
            reaped: TICK.saturating_mul((field(16)? + field(17)?).try_into().unwrap_or(u32::MAX)),
        })
    }

    pub(super) fn id(&self) -> (Pid, u64) {
        (self.pid, self.born)
    }

    pub(super) fn folder_of(&self, thread: Pid) -> String {
        format!("/proc/{}/task/{thread}", self.pid)
    }

    fn children(&self) -> Vec<Pid> {
        let lists = self
            .threads
            .iter()
            .filter_map(|thread| text(self.folder_of(*thread) + "/children"));
        String::from_iter(lists)
            .split_whitespace()
            .flat_map(str::parse)
            .map(Pid::from_raw)
            .collect()
    }

    /// The sum of these fields of a file such as `status`, in bytes. A first thread that has exited shows no
    /// memory, though the others run on.
    pub(super) fn sizes(&self, file: &str, counted: &[&str]) -> Option<u64> {
        self.threads.iter().find_map(|thread| {
            let lines = text(format!("{}/{file}", self.folder_of(*thread)))?;
            let sizes = lines.lines().filter_map(|line| {
                let (_, size) = line
                    .split_once(':')
                    .filter(|(key, _)| counted.contains(key))?;
                size.trim().strip_suffix(" kB")?.parse::<u64>().ok()
            });
            sizes.reduce(u64::saturating_add).map(|kib| kib << 10)
        })
    }

    /// The bytes in use that the kernel could not simply drop and read again from a file.
    pub(super) fn memory(&self) -> u64 {
        self.sizes(
            "status",
            &["RssAnon", "RssShmem", "VmSwap", "VmPTE", "HugetlbPages"],
        )
        .unwrap_or(0)
    }

    /// Whether it still has memory and descriptors, so that what /proc refuses to show is being hidden.
    pub(super) fn is_alive(&self) -> bool {
        self.sizes("status", &["VmSize"]).is_some()
    }

    /// The inode and the name of each mapping of a file, unless it hides them.
    pub(super) fn mapped_files(&self) -> Option<Vec<(u64, String)>> {
        let read = |thread: &Pid| text(self.folder_of(*thread) + "/maps");
        let mut each = self.threads.iter().map(read);
        let Some(Some(maps)) = each.find(|maps| maps.as_deref() != Some("")) else {
            return (!self.is_alive()).then(Vec::new);
        };
        let file = |line: &str| {
            let mut fields = line.splitn(6, ' ').skip(4);
            let inode = fields.next()?.parse().ok().filter(|inode| *inode != 0)?;
            Some((inode, fields.next()?.trim_start().to_owned()))
        };
        Some(maps.lines().filter_map(file).collect())
    }
}

#[derive(Default)]
pub(super) struct Census {
    /// Without the keeper, and without a view's process 1, which show the host's memory.
    pub processes: Vec<Process>,
    /// The processor time of all that have ended and been waited for.
    pub reaped: Duration,
    /// How many ended between being listed and being read.
    pub missed: u32,
}

impl Census {
    /// Parents are read before their children, so that no time is counted twice. Those of the `last` census are
    /// looked for by id too, since a process that changes its parent meanwhile is in neither one's list.
    pub(super) fn take(keeper: Pid, init: Option<Pid>, last: &[Process]) -> Self {
        let (mut census, mut seen) = (Self::default(), HashSet::new());
        let known = last
            .iter()
            .rev()
            .map(|process| (process.pid, Some(process.born)));
        let mut pending = Vec::from_iter(known.chain([(keeper, None)]));
        while let Some((pid, born)) = pending.pop() {
            if !seen.insert(pid) {
                continue;
            }
            let Some(process) =
                Process::read(pid).filter(|process| born.is_none_or(|born| born == process.born))
            else {
                census.missed += u32::from(born.is_none());
                continue;
            };
            pending.extend(process.children().into_iter().map(|child| (child, None)));
            census.reaped += process.reaped;
            if pid != keeper && Some(pid) != init {
                census.processes.push(process);
            }
        }
        census
    }

    pub(super) fn threads(&self) -> u32 {
        let count: usize = self
            .processes
            .iter()
            .map(|process| process.threads.len())
            .sum();
        count.try_into().unwrap_or(u32::MAX)
    }
}
