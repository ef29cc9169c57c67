//! What /proc says about a process.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;

use nix::unistd::Pid;

/// One field of its `status` file.
pub fn status(pid: Pid, field: &str) -> Option<String> {
    status_in("/proc", pid, field)
}

fn status_in(proc: &str, pid: Pid, field: &str) -> Option<String> {
    // The kernel escapes line breaks in the one field that a process controls, its name.
    let status = std::fs::read(format!("{proc}/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let value = status
        .lines()
        .find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
    Some(value.trim().to_owned())
}

/// Whether it has been sent a signal, and has not yet taken it.
pub fn is_pending(pid: Pid, signal: i32) -> bool {
    status(pid, "ShdPnd")
        .and_then(|set| u64::from_str_radix(&set, 16).ok())
        .is_some_and(|set| set >> (signal - 1) & 1 == 1)
}

/// The process that a thread belongs to.
pub(crate) fn process_of(thread: Pid) -> Option<Pid> {
    status(thread, "Tgid")?.parse().ok().map(Pid::from_raw)
}

/// The processes in /proc, or the threads in a `task` folder.
pub(crate) fn ids_in(folder: &str) -> impl Iterator<Item = Pid> + use<> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok().map(Pid::from_raw))
}

pub fn parent(pid: Pid) -> Option<Pid> {
    parent_in("/proc", pid)
}

/// The same in another PID namespace, which is mounted at `proc`.
pub fn parent_in(proc: &str, pid: Pid) -> Option<Pid> {
    status_in(proc, pid, "PPid")?
        .parse()
        .ok()
        .map(Pid::from_raw)
}

/// An id as the process itself knows it, from a field such as `NSpid`.
pub fn innermost(pid: Pid, field: &str) -> Option<Pid> {
    status(pid, field)?
        .split_whitespace()
        .last()?
        .parse()
        .ok()
        .map(Pid::from_raw)
}

/// The state of the TCP socket with this inode in our network namespace, as the kernel numbers them.
pub fn tcp_state(inode: u64) -> Option<u8> {
    let inode = inode.to_string();
    let tables = ["tcp", "tcp6"]
        .into_iter()
        .flat_map(|table| std::fs::File::open(format!("/proc/self/net/{table}")));
    tables
        .flat_map(|table| BufReader::new(table).lines().map_while(Result::ok))
        .find_map(|line| {
            let mut fields = line.split_whitespace();
            let state = u8::from_str_radix(fields.nth(3)?, 16).ok();
            state.filter(|_| fields.nth(5) == Some(&inode))
        })
}

/// One line of `mountinfo`.
#[derive(Debug)]
pub struct Mount {
    pub device: String,
    /// The folder of its file system that it shows.
    pub root: PathBuf,
    pub point: PathBuf,
    /// The type of its file system.
    pub kind: String,
}

/// This process's mounts, in the order in which they were made.
pub fn mounts() -> Vec<Mount> {
    let table = std::fs::read("/proc/self/mountinfo").unwrap_or_default();
    let path = |field: &str| {
        let escapes = [
            (r"\040", " "),
            (r"\011", "\t"),
            (r"\012", "\n"),
            (r"\134", r"\"),
        ];
        PathBuf::from(
            escapes
                .iter()
                .fold(field.to_owned(), |text, (from, to)| text.replace(from, to)),
        )
    };
    let mount = |line: &str| {
        let mut fields = line.split(' ').skip(2);
        Some(Mount {
            device: fields.next()?.into(),
            root: path(fields.next()?),
            point: path(fields.next()?),
            kind: fields.skip_while(|field| *field != "-").nth(1)?.into(),
        })
    };
    String::from_utf8_lossy(&table)
        .lines()
        .filter_map(mount)
        .collect()
}
