//! The programs that the monitor runs unconfined, and the orphans that it inherits as a container's process 1.

use std::collections::BTreeSet;
use std::io;
use std::process::{Child, Command};
use std::sync::{Mutex, MutexGuard, PoisonError};

use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;

/// The ids of every [`OwnChild`].
fn own() -> MutexGuard<'static, BTreeSet<u32>> {
    static OWN: Mutex<BTreeSet<u32>> = Mutex::new(BTreeSet::new());
    OWN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A child that only its holder waits for.
#[derive(Debug)]
pub(crate) struct OwnChild(pub Child);

impl OwnChild {
    pub(crate) fn spawn(command: &mut Command) -> io::Result<Self> {
        // Held from before the start, since the child may exit at once.
        let mut own = own();
        let child = command.spawn()?;
        own.insert(child.id());
        Ok(Self(child))
    }
}

impl Drop for OwnChild {
    fn drop(&mut self) {
        own().remove(&self.0.id());
    }
}

/// Reaps every other child that has exited. Keepers have no exit signal, so `waitpid` does not see them.
pub(crate) fn reap_orphans() {
    let own = own();
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let all = entries.filter_map(|entry| entry.file_name().to_str()?.parse::<u32>().ok());
    for pid in all.filter(|pid| !own.contains(pid)) {
        let _ = waitpid(Pid::from_raw(pid.cast_signed()), Some(WaitPidFlag::WNOHANG));
    }
}
