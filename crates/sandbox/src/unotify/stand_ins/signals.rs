//! Landlock's scope for signals: they reach the instance's own processes, and no others.
//!
//! An id can be reused while a call is being let through, so the monitor sends by pidfd. The kernel then
//! insists on `SI_QUEUE` in place of `SI_USER`, but the sender's id is the caller's.

use std::collections::HashSet;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use nix::errno::Errno;
use nix::unistd::{Pid, getpgid, getuid};
use syscalls::Sysno;

use super::super::Grants;
use super::super::caller::Caller;
use super::super::threads::descends;
use crate::procfs;
use crate::sys::notify::Answer;
use crate::sys::process;

/// A process that keeps forking can outrun so many rounds of SIGKILL, until its instance ends.
const ROUNDS: usize = 8;

/// The ids are the monitor's, unless a name says otherwise.
struct Sender<'a> {
    caller: &'a Caller<'a>,
    process: Pid,
    /// It may signal whatever descends from this.
    root: Pid,
    signal: i32,
    /// A `siginfo_t`.
    info: [i32; 32],
}

/// The caller's process and thread, by its own numbering.
fn own_ids(caller: &Caller<'_>) -> nix::Result<[i32; 2]> {
    let id = |field: &str| procfs::innermost(caller.thread, field).map(Pid::as_raw);
    caller.id_valid(id("NStgid").zip(id("NSpid")).ok_or(Errno::ESRCH)?.into())
}

/// `F_SETOWN`, by which a process may have a file signal only itself.
pub(in super::super) fn set_owner(caller: &Caller<'_>) -> nix::Result<Answer> {
    let is_own = caller.int(2) == 0 || own_ids(caller)?.contains(&caller.int(2));
    is_own.then_some(Answer::Continue).ok_or(Errno::EPERM)
}

pub(in super::super) fn signal(caller: &Caller<'_>, grants: &Grants) -> nix::Result<Answer> {
    let (own, target) = (own_ids(caller)?, caller.int(0));
    // These ids stay taken while the caller lives, and the kernel sees to it that a thread is of its process.
    if caller.call != Sysno::pidfd_send_signal && own.contains(&target) {
        return Ok(Answer::Continue);
    }
    let sender = Sender::new(caller, grants, own[0])?;
    match caller.call {
        Sysno::kill if target <= 0 => sender.to_group(target.saturating_neg()),
        Sysno::kill | Sysno::rt_sigqueueinfo => {
            let (process, _) = sender.find(target)?;
            sender.to_process(process)?;
            // The SIGCHLD for its end would interrupt the next call, as in a shell's `kill $children`.
            if sender.signal != 0 && procfs::parent(process) == Some(sender.process) {
                let_settle(process);
            }
            Ok(())
        }
        Sysno::pidfd_send_signal if caller.int(3) != 0 => Err(Errno::EINVAL),
        Sysno::pidfd_send_signal => sender.to_process(sender.behind_pidfd(target)?),
        Sysno::tkill => sender.to_thread(sender.find(target)?),
        _ => {
            let (process, thread) = sender.find(caller.int(1))?;
            if sender.find(target)?.1 != process {
                return Err(Errno::ESRCH);
            }
            sender.to_thread((process, thread))
        }
    }?;
    // Before Linux 6.17, a caller that a signal has woken takes an early answer for none, and calls again.
    let_settle(caller.thread);
    Ok(Answer::Value(0))
}

/// Waits, for some 25 ms at most, until a thread that a signal has woken sleeps again or has ended.
fn let_settle(thread: Pid) {
    let is_awake = || procfs::status(thread, "State").is_some_and(|state| state.starts_with('R'));
    for _ in (0..100).take_while(|_| is_awake()) {
        std::thread::sleep(Duration::from_micros(200));
    }
}

impl<'a> Sender<'a> {
    fn new(caller: &'a Caller<'a>, grants: &Grants, own_id: i32) -> nix::Result<Self> {
        let (signal, given) = match caller.call {
            Sysno::kill | Sysno::tkill => (caller.int(1), 0),
            Sysno::tgkill => (caller.int(2), 0),
            Sysno::rt_tgsigqueueinfo => (caller.int(2), caller.pointer(3)),
            _ => (caller.int(1), caller.pointer(2)),
        };
        let mut info = [0; 32];
        (info[2], info[4], info[5]) = (libc::SI_QUEUE, own_id, getuid().as_raw().cast_signed());
        if given != 0 {
            let bytes = caller.bytes(given, size_of_val(&info))?;
            info = std::array::from_fn(|word| {
                i32::from_ne_bytes(std::array::from_fn(|byte| bytes[4 * word + byte]))
            });
        }
        info[0] = signal;
        let process = procfs::process_of(caller.thread).ok_or(Errno::ESRCH)?;
        let template = grants
            .template
            .get()
            .filter(|template| **template != process);
        caller.id_valid(Self {
            caller,
            process,
            root: *template.unwrap_or(&grants.keeper),
            signal,
            info,
        })
    }

    /// The process and the thread that the caller means by `id`.
    fn find(&self, id: i32) -> nix::Result<(Pid, Pid)> {
        let id = Pid::from_raw(id);
        match self.caller.view {
            _ if id.as_raw() <= 0 => Err(Errno::EINVAL),
            None => procfs::process_of(id)
                .map(|process| (process, id))
                .ok_or(Errno::ESRCH),
            Some(_) => {
                let inside = format!("/proc/{}/root/proc/{id}", self.caller.thread);
                let is_there = id.as_raw() == 1 || std::path::Path::new(&inside).exists();
                // A template asks for its child, once for each copy.
                let children = std::fs::read_to_string(format!(
                    "/proc/{0}/task/{0}/children",
                    self.caller.thread
                ))
                .unwrap_or_default();
                let children = children
                    .split_whitespace()
                    .flat_map(str::parse)
                    .map(Pid::from_raw);
                let own = children
                    .chain(procfs::ids_in("/proc"))
                    .filter(|process| self.is_own(*process));
                own.flat_map(|process| {
                    procfs::ids_in(&format!("/proc/{process}/task"))
                        .map(move |thread| (process, thread))
                })
                .find(|(_, thread)| procfs::innermost(*thread, "NSpid") == Some(id))
                .ok_or(if is_there { Errno::EPERM } else { Errno::ESRCH })
            }
        }
    }

    /// Should the id be reused from here on, its new holder is judged as any other.
    fn behind_pidfd(&self, fd: i32) -> nix::Result<Pid> {
        let details = std::fs::read_to_string(format!("/proc/{}/fdinfo/{fd}", self.caller.thread));
        let details = details.map_err(|_| Errno::EBADF)?;
        let id = details
            .lines()
            .find_map(|line| line.strip_prefix("Pid:")?.trim().parse().ok());
        procfs::process_of(Pid::from_raw(id.ok_or(Errno::EBADF)?)).ok_or(Errno::ESRCH)
    }

    fn is_own(&self, process: Pid) -> bool {
        let is_init = || {
            self.caller.view.is_some()
                && procfs::innermost(process, "NSpid") == Some(Pid::from_raw(1))
        };
        // An ancestor's id may be reused during one walk, but its child then has another parent for the next.
        let mut walks = std::iter::repeat_with(|| descends("/proc", process, self.root))
            .take(4)
            .flatten();
        walks.next() == Some(true) && walks.next() == Some(true) && !is_init()
    }

    /// The pidfd comes first: if a signal gets through it later, the process that was judged is that one.
    fn open(&self, process: Pid) -> nix::Result<OwnedFd> {
        let pidfd = process::open(process).map_err(|_| Errno::ESRCH)?;
        if !self.is_own(process) {
            return process::signal(pidfd.as_fd(), 0).and(Err(Errno::EPERM));
        }
        self.caller.id_valid(pidfd)
    }

    fn to_process(&self, process: Pid) -> nix::Result<()> {
        process::signal_with(self.open(process)?.as_fd(), None, self.signal, &self.info)
    }

    /// These kernels have no pidfd for a thread, but its id and its process's would both have to be reused.
    fn to_thread(&self, (process, thread): (Pid, Pid)) -> nix::Result<()> {
        let pidfd = self.open(process)?;
        process::signal(pidfd.as_fd(), 0)?;
        let thread = (thread != process).then_some((process, thread));
        process::signal_with(pidfd.as_fd(), thread, self.signal, &self.info)
    }

    /// As for `kill`, group 0 is the caller's, and 1 is all processes but the caller's.
    fn to_group(&self, group: i32) -> nix::Result<()> {
        let own_group = getpgid(Some(self.process))?;
        let is_member = |process: &Pid| match (group, self.caller.view) {
            (0, _) => getpgid(Some(*process)) == Ok(own_group),
            (1, _) => *process != self.process,
            (_, None) => getpgid(Some(*process)) == Ok(Pid::from_raw(group)),
            (_, Some(_)) => {
                procfs::innermost(*process, "NSpgid") == Some(Pid::from_raw(group))
                    && self.is_own(*process)
            }
        };
        // Any other signal would also reach the children that its own handlers start.
        let rounds = if self.signal == libc::SIGKILL {
            ROUNDS
        } else {
            1
        };
        let (mut reached, mut result) = (HashSet::new(), Err(Errno::ESRCH));
        let mut send = |process: &Pid| {
            let sent = self.to_process(*process);
            if sent != Err(Errno::ESRCH) {
                result = result.or(sent);
            }
            sent.is_ok()
        };
        for _ in 0..rounds {
            let others = procfs::ids_in("/proc")
                .filter(|process| *process != self.process && !reached.contains(process));
            let new = Vec::from_iter(others.filter(is_member).filter(&mut send));
            if new.is_empty() {
                break;
            }
            reached.extend(new);
        }
        // Last, since its end would withdraw the call.
        if is_member(&self.process) {
            send(&self.process);
        }
        result.or_else(|errno| {
            (group == 1 && errno == Errno::EPERM)
                .then_some(())
                .ok_or(errno)
        })
    }
}
