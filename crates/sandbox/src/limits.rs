//! The monitor's need for descriptors.

use std::os::fd::{AsFd, AsRawFd};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::error::{Error, ErrorKind};

/// Its keeper, first process, listener and scratch folder, the two ends of the pipe into it, and
/// two relays, each with a file at its end.
pub const PER_DOMAIN: usize = 10;
/// Two namespaces, the root, the skeleton, a pidfd and the name server's socket.
pub const PER_VIEW: usize = 6;
/// For what is open only briefly, and for the sockets that the monitor makes for a guest.
const SPARE: u64 = 32;

/// Whether `wanted` descriptors may be held at a guest's request. Those must never take the last ones,
/// which the host and the other instances need.
pub fn can_spare(wanted: usize) -> bool {
    make_room(wanted + PER_DOMAIN).is_ok()
}

/// Raises this process's soft limit to its hard one if `wanted` more descriptors might not fit,
/// and returns the limit as it first was, which is what guests get.
pub fn make_room(wanted: usize) -> Result<libc::rlimit64, Error> {
    static ORIGINAL: OnceLock<u64> = OnceLock::new();
    let failed = |errno: nix::Error| Error::cannot("raise the limit on open files", errno);
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).map_err(failed)?;
    let original = *ORIGINAL.get_or_init(|| soft);
    // A new descriptor gets the lowest free number, which tells about how many are in use.
    let lowest_free = std::io::stderr()
        .as_fd()
        .try_clone_to_owned()
        .map_or(soft, |fd| fd.as_raw_fd().unsigned_abs().into());
    let needed = lowest_free + wanted as u64 + SPARE;
    if needed > hard {
        let problem = Error::new(
            ErrorKind::System,
            format!("this policy needs about {needed} open files, and the hard limit is {hard}"),
        )
        .help("raise it, with `ulimit -Hn` or systemd's LimitNOFILE");
        return Err(problem);
    }
    if needed > soft {
        setrlimit(Resource::RLIMIT_NOFILE, hard, hard).map_err(failed)?;
    }
    grow_table(needed);
    Ok(libc::rlimit64 {
        rlim_cur: original.min(hard),
        rlim_max: hard,
    })
}

/// Has the kernel's table of descriptors hold `needed`. The kernel would double it step by step, and once a thread
/// or a keeper shares the table, each step waits out an RCU grace period, of ten milliseconds or more.
fn grow_table(needed: u64) {
    static SIZE: AtomicU64 = AtomicU64::new(0);
    if SIZE.fetch_max(needed.next_power_of_two(), Ordering::Relaxed) < needed
        && let Ok(last) = (needed - 1).try_into()
        && let Ok(copy) = fcntl(std::io::stderr(), FcntlArg::F_DUPFD_CLOEXEC(last))
    {
        let _ = nix::unistd::close(copy);
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_table_is_grown_before_the_descriptors_are_opened() {
        super::make_room(600).unwrap();
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let size = status.lines().find_map(|line| line.strip_prefix("FDSize:"));
        assert!(size.unwrap().trim().parse::<u32>().unwrap() > 600);
    }
}
