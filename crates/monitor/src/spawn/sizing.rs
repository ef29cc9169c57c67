//! Tells runtimes of the limits that they cannot see: `limits.memory`, and a cgroup's for any
//! process but the first, which has no /proc/self. They would size their heaps by the machine.

use crate::plan::Plan;

const MIB: u64 = 1 << 20;
/// About what each needs besides its heap.
const JAVA_OVERHEAD: u64 = 112 * MIB;
const NODE_OVERHEAD: u64 = 64 * MIB;
/// With more memory than this, Node's own default is the lower.
const NODE_CEILING: u64 = 4096 * MIB;

#[derive(Debug)]
pub(super) struct Sizing {
    /// `limits.memory`, if that is the tightest.
    own: Option<u64>,
    memory: Option<u64>,
    cpus: Option<u64>,
}

fn heap(memory: u64, overhead: u64) -> u64 {
    memory
        .saturating_sub(overhead.max(memory / 4))
        .max(memory / 4)
}

impl Sizing {
    pub(super) fn of(plan: &Plan) -> Self {
        let quota = plan.system.as_ref().map(|system| &system.quota);
        let (own, shared) = (
            plan.service.limits.memory.map(|it| *it),
            quota.and_then(|it| it.memory),
        );
        let machine = || nix::sys::sysinfo::sysinfo().map_or(u64::MAX, |it| it.ram_total());
        let memory = own
            .into_iter()
            .chain(shared)
            .min()
            .filter(|it| *it < machine());
        let cores = || std::thread::available_parallelism().map_or(u64::MAX, |it| it.get() as u64);
        let cpus = quota.and_then(|it| it.cpus).map(|it| it.min(cores()));
        Self {
            own: own.filter(|it| Some(*it) == memory),
            memory,
            cpus,
        }
    }

    /// A cgroup is shared, so there Java keeps its usual quarter. `limits.memory` is for one process.
    pub(super) fn java_options(&self) -> Vec<String> {
        let percent = self
            .own
            .map(|it| heap(it, JAVA_OVERHEAD) / (it / 100).max(1));
        let options = [
            self.memory.map(|it| format!("-XX:MaxRAM={it}")),
            percent.map(|it| format!("-XX:MaxRAMPercentage={it}.0")),
            percent.map(|it| format!("-XX:MinRAMPercentage={it}.0")),
            self.cpus.map(|it| format!("-XX:ActiveProcessorCount={it}")),
        ];
        options.into_iter().flatten().collect()
    }

    pub(super) fn node_options(&self) -> Option<String> {
        let heap = heap(self.memory.filter(|it| *it < NODE_CEILING)?, NODE_OVERHEAD);
        Some(format!("--max-old-space-size={}", (heap / MIB).max(16)))
    }

    pub(super) fn go_variables(&self) -> impl Iterator<Item = (&'static str, String)> {
        let memory = self
            .memory
            .map(|it| ("GOMEMLIMIT", (it / 10 * 9).to_string()));
        memory
            .into_iter()
            .chain(self.cpus.map(|it| ("GOMAXPROCS", it.to_string())))
    }
}
