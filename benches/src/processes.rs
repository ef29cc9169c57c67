//! The descendants of this process, and what they use.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::signal::{SIGKILL, kill};
use nix::time::{clock_getcpuclockid, clock_gettime};
use nix::unistd::{ForkResult, Pid, fork};

pub(crate) fn field(file: &str, name: &str) -> Result<u64> {
    let text = fs::read_to_string(file)?;
    let value = text
        .lines()
        .find_map(|line| line.strip_prefix(name)?.split_whitespace().next());
    Ok(value
        .with_context(|| format!("{file} has no {name}"))?
        .parse()?)
}

/// This process, then its children, then theirs, and so on.
pub fn generations() -> Result<Vec<Vec<u32>>> {
    let with_parent = |entry: fs::DirEntry| {
        let pid: u32 = entry.file_name().to_str()?.parse().ok()?;
        let parent = field(&format!("/proc/{pid}/status"), "PPid:").ok()?;
        Some((pid, u32::try_from(parent).ok()?))
    };
    let all = Vec::from_iter(fs::read_dir("/proc")?.flatten().filter_map(with_parent));
    let children = |parents: &Vec<u32>| {
        let found = all.iter().filter(|(_, parent)| parents.contains(parent));
        Some(Vec::from_iter(found.map(|(pid, _)| *pid))).filter(|found| !found.is_empty())
    };
    Ok(std::iter::successors(Some(vec![std::process::id()]), children).collect())
}

/// Of all their threads, even those that have ended.
pub fn cpu_time(pids: &[u32]) -> Duration {
    let of = |pid: &u32| clock_gettime(clock_getcpuclockid(Pid::from_raw(pid.cast_signed()))?);
    pids.iter().flat_map(of).map(Duration::from).sum()
}

/// A fork of this process, which is killed when this is dropped.
pub(crate) struct Forked(Pid);

impl Forked {
    /// `work` may neither allocate nor lock, and has no descriptors.
    pub(crate) fn new(work: impl FnOnce()) -> Result<Self> {
        // SAFETY: the child makes only system calls.
        match unsafe { fork() }? {
            ForkResult::Parent { child } => Ok(Self(child)),
            ForkResult::Child => {
                let _ = nix::sys::prctl::set_pdeathsig(SIGKILL);
                // SAFETY: it uses no descriptor, and holding the other side's would keep that running.
                unsafe { libc::syscall(libc::SYS_close_range, 0, u32::MAX, 0) };
                work();
                // SAFETY: takes only a number.
                unsafe { libc::_exit(1) }
            }
        }
    }
}

impl Drop for Forked {
    fn drop(&mut self) {
        let _ = kill(self.0, SIGKILL).and_then(|()| nix::sys::wait::waitpid(self.0, None));
    }
}
