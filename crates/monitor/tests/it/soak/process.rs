//! The soak's own processes, and what they hold.

use std::fs;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::path::{Path, PathBuf};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

/// This process or a descendant. Signals go by pidfd, and so can reach no other.
#[derive(Debug)]
pub struct Process {
    pid: u32,
    pidfd: OwnedFd,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Holdings {
    pub descriptors: usize,
    pub threads: usize,
    pub shared_mappings: usize,
    pub mappings: usize,
}

impl Process {
    pub fn this() -> Self {
        Self::open(std::process::id()).unwrap()
    }

    fn open(pid: u32) -> Option<Self> {
        // SAFETY: takes only numbers.
        let fd = RawFd::try_from(unsafe { libc::syscall(libc::SYS_pidfd_open, pid, 0) }).ok()?;
        // SAFETY: the descriptor is new.
        let pidfd = (fd >= 0).then(|| unsafe { OwnedFd::from_raw_fd(fd) })?;
        Some(Self { pid, pidfd })
    }

    /// Empty once it is gone.
    fn read(&self, file: &str) -> String {
        fs::read_to_string(format!("/proc/{}/{file}", self.pid)).unwrap_or_default()
    }

    fn list(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(format!("/proc/{}/{folder}", self.pid));
        let entries = entries.into_iter().flatten().flatten();
        Vec::from_iter(entries.map(|it| it.file_name().into_string().unwrap()))
    }

    /// The fields of `stat` from the state on.
    fn stat(&self, field: usize) -> Option<String> {
        let stat = self.read("stat");
        Some(stat.rsplit_once(") ")?.1.split(' ').nth(field)?.to_owned())
    }

    pub fn children(&self) -> Vec<Self> {
        let tasks = self.list("task").into_iter();
        let listed = String::from_iter(tasks.map(|it| self.read(&format!("task/{it}/children"))));
        let opened = listed.split_whitespace();
        let opened = opened.filter_map(|pid| Self::open(pid.parse().unwrap()));
        // An id may have gone to another process before it was opened.
        let is_ours = |it: &Self| it.stat(1) == Some(self.pid.to_string()) && !self.has_ended();
        opened.filter(is_ours).collect()
    }

    /// Its first argument, which in a domain of the soak is the domain's name.
    pub fn name(&self) -> String {
        let line = self.read("cmdline");
        line.split('\0').next().unwrap().to_owned()
    }

    pub fn signal(&self, signal: i32) {
        // SAFETY: takes only numbers.
        unsafe {
            libc::syscall(
                libc::SYS_pidfd_send_signal,
                self.pidfd.as_raw_fd(),
                signal,
                0,
                0,
            )
        };
    }

    pub fn has_ended(&self) -> bool {
        let mut fds = [PollFd::new(self.pidfd.as_fd(), PollFlags::POLLIN)];
        poll(&mut fds, PollTimeout::ZERO) == Ok(1)
    }

    pub fn is_reaped(&self) -> bool {
        self.has_ended() && self.stat(0).is_none_or(|state| state != "Z")
    }

    pub fn is_stopped(&self) -> bool {
        self.stat(0).is_some_and(|state| state == "T")
    }

    /// In bytes.
    pub fn address_space(&self) -> u64 {
        self.stat(20).unwrap().parse().unwrap()
    }

    pub fn private_kib(&self) -> u64 {
        let status = self.read("status");
        status
            .lines()
            .find_map(|line| {
                line.strip_prefix("RssAnon:")?
                    .trim()
                    .strip_suffix(" kB")?
                    .parse()
                    .ok()
            })
            .unwrap()
    }

    pub fn holdings(&self) -> Holdings {
        let maps = self.read("maps");
        Holdings {
            descriptors: self.list("fd").len(),
            threads: self.list("task").len(),
            shared_mappings: maps.matches("/memfd:").count(),
            mappings: maps.lines().count(),
        }
    }
}

/// What runs beneath one of this process's keepers.
#[derive(Debug)]
pub struct Seat {
    pub keeper: Process,
    pub first: Process,
    /// Present if the first is the template of a checkpoint, and has a copy.
    pub copy: Option<Process>,
}

pub fn seats_of(domain: &str) -> Vec<Seat> {
    let seat = |keeper: Process| {
        let first = keeper.children().pop().filter(|it| it.name() == domain)?;
        let copy = first.children().pop();
        Some(Seat {
            keeper,
            first,
            copy,
        })
    };
    let keepers = Process::this().children();
    keepers.into_iter().filter_map(seat).collect()
}

pub fn scratch_folders(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(Result::unwrap);
    let scratch = entries.filter(|it| it.file_name().to_string_lossy().starts_with("difc."));
    scratch.map(|it| it.path()).collect()
}
