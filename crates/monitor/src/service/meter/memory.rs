//! The memory of all the processes of an instance, where no cgroup counts it.

use std::collections::HashSet;

use difc_sandbox::sys::process::{Shareable, share};

use super::process::Process;

/// A sum that is quick to read, and counts a page for each process that has it.
pub(super) fn at_most(processes: &[Process], with_shared: bool) -> u64 {
    let counted = ["RssShmem", "RssAnon", "VmSwap", "VmPTE", "HugetlbPages"];
    let counted = &counted[usize::from(!with_shared)..];
    processes
        .iter()
        .filter_map(|process| process.sizes("status", counted))
        .sum()
}

/// The same with each page counted once, however many have it after a fork. This walks their page tables.
pub(super) fn exactly(processes: &[Process], with_shared: bool) -> u64 {
    let counted = ["Pss_Shmem", "Pss_Anon", "SwapPss"];
    let counted = &counted[usize::from(!with_shared)..];
    let own = |process: &Process| match process.sizes("smaps_rollup", counted) {
        Some(bytes) => {
            bytes
                + process
                    .sizes("status", &["VmPTE", "HugetlbPages"])
                    .unwrap_or(0)
        }
        // It is non-dumpable.
        None => at_most(std::slice::from_ref(process), with_shared),
    };
    let is_vfork = |process: &&Process| {
        // Two first threads that have exited compare as equal.
        !process.has_executed
            && process.threads.len() == 1
            && share(process.pid, process.parent, Shareable::Memory)
    };
    let sum = || {
        processes
            .iter()
            .filter(|process| !is_vfork(process))
            .map(own)
            .sum::<u64>()
    };
    // When a process ends during a sum, its share of a page goes to the others and is counted again.
    sum().min(sum())
}

/// How many shared anonymous mappings they have between them, unless one hides its mappings.
pub(super) fn shared_mappings(processes: &[Process]) -> Option<usize> {
    let mut inodes = HashSet::new();
    for process in processes {
        let is_anonymous = |(_, name): &(u64, String)| {
            name == "/dev/zero (deleted)" || name.starts_with("[anon_shmem:")
        };
        inodes.extend(
            process
                .mapped_files()?
                .into_iter()
                .filter(is_anonymous)
                .map(|(inode, _)| inode),
        );
    }
    Some(inodes.len())
}
