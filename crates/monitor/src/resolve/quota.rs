//! The limits of the cgroups that difc runs in, by which runtimes size their heaps and their pools.

use std::fs;
use std::path::{Path, PathBuf};

const ROOT: &str = "/sys/fs/cgroup";
/// What runtimes read, in either hierarchy. None says what any process is doing.
const FILES: &str = "cgroup.controllers memory.max memory.high memory.swap.max cpu.max cpu.weight \
    memory.limit_in_bytes memory.soft_limit_in_bytes memory.memsw.limit_in_bytes memory.use_hierarchy \
    cpu.cfs_quota_us cpu.cfs_period_us cpu.shares";
/// The first hierarchy writes "no limit" as a number above this.
const UNLIMITED: u64 = 1 << 60;

#[derive(Debug, Default)]
pub(crate) struct Quota {
    /// In bytes.
    pub memory: Option<u64>,
    /// Rounded up.
    pub cpus: Option<u64>,
    /// The files that tell of these, if there is either.
    pub(super) files: Vec<PathBuf>,
}

impl Quota {
    pub(super) fn find() -> Self {
        Self::parse(
            &fs::read_to_string("/proc/self/cgroup").unwrap_or_default(),
            ROOT.as_ref(),
        )
    }

    /// The tightest limits of the cgroups in `memberships`, and of those above them.
    fn parse(memberships: &str, root: &Path) -> Self {
        let (mut quota, mut folders) = (Self::default(), Vec::new());
        let tighter = |old: Option<u64>, new: Option<u64>| old.into_iter().chain(new).min();
        for (controllers, own) in memberships
            .lines()
            .filter_map(|line| line.split_once(':')?.1.split_once(':'))
        {
            let (hierarchy, memory, cpu): (_, _, &[&str]) = match controllers
                .split(',')
                .find(|name| ["", "memory", "cpu"].contains(name))
            {
                Some("") => ("", Some("memory.max"), &["cpu.max"]),
                Some("memory") => ("memory", Some("memory.limit_in_bytes"), &[]),
                Some(_) => ("cpu", None, &["cpu.cfs_quota_us", "cpu.cfs_period_us"]),
                None => continue,
            };
            for above in Path::new(own.trim_start_matches('/')).ancestors() {
                let folder = root.join(hierarchy).join(above);
                let read = |name: &str| fs::read_to_string(folder.join(name)).unwrap_or_default();
                let bytes = memory.and_then(|name| read(name).trim().parse().ok());
                quota.memory = tighter(quota.memory, bytes.filter(|limit| *limit < UNLIMITED));
                let share = String::from_iter(cpu.iter().map(|name| read(name)));
                let mut numbers = share
                    .split_whitespace()
                    .map(|word| word.parse::<u64>().ok());
                let share = numbers.next().flatten().zip(numbers.next().flatten());
                quota.cpus = tighter(
                    quota.cpus,
                    share.map(|(time, period)| time.div_ceil(period.max(1))),
                );
                folders.push(folder);
            }
        }
        if quota.memory.or(quota.cpus).is_some() {
            let names = || FILES.split_whitespace();
            quota.files = folders
                .iter()
                .flat_map(|folder| names().map(move |name| folder.join(name)))
                .collect();
        }
        quota
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_limit_is_found_in_either_hierarchy() {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in [
            ("a/memory.max", "1000\n"),
            ("a/b/memory.max", "max\n"),
            ("a/b/cpu.max", "150000 100000\n"),
            ("c/cpu.max", "max 100000\n"),
            ("memory/memory.limit_in_bytes", "9223372036854771712\n"),
            ("memory/d/memory.limit_in_bytes", "7\n"),
            ("cpu/cpu.cfs_quota_us", "-1\n"),
            ("cpu/cpu.cfs_period_us", "100000\n"),
            ("cpu/d/cpu.cfs_quota_us", "50000\n"),
            ("cpu/d/cpu.cfs_period_us", "100000\n"),
        ] {
            fs::create_dir_all(root.path().join(path).parent().unwrap()).unwrap();
            fs::write(root.path().join(path), text).unwrap();
        }
        let found = |memberships| {
            let quota = Quota::parse(memberships, root.path());
            (quota.memory, quota.cpus, quota.files.is_empty())
        };
        assert_eq!(found("0::/a/b\n"), (Some(1000), Some(2), false));
        assert_eq!(
            found("0::/c\n4:memory:/\n1:cpu,cpuacct:/\n"),
            (None, None, true)
        );
        assert_eq!(
            found("4:memory:/d\n1:cpu,cpuacct:/d\n"),
            (Some(7), Some(1), false)
        );
    }
}
