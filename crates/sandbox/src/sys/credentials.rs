//! Keeps a host that gives up its privileges from leaving them with its keepers.
//!
//! A keeper runs on a stack that the host can write, with the ids that the host had at the launch.
//! libc changes ids by signalling every thread, and returns only once each has followed. So one thread
//! holds that signal back until every keeper has ended.

use std::collections::HashMap;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread::JoinHandle;

use difc_keeper::{raw, signals};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::socket::{Shutdown, shutdown};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::{Pid, getresgid, getresuid};
use rustix::thread::{CapabilitySet, capabilities};

/// SIGSETXID in glibc, and SIGSYNCCALL in musl.
const SET_IDS: i32 = if cfg!(target_env = "musl") { 34 } else { 33 };

/// The keepers of one monitor.
#[derive(Debug, Default)]
pub struct Keepers {
    /// With the host's end of the link to each.
    links: Mutex<HashMap<Pid, RawFd>>,
    ids_changed: AtomicBool,
}

impl Keepers {
    /// The caller blocks every signal first, since musl parks a thread in its handler until all have come.
    pub(super) fn lock(&self) -> MutexGuard<'_, HashMap<Pid, RawFd>> {
        self.links.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether the host has changed its ids, which ended every instance. No further one starts.
    pub fn ids_changed(&self) -> bool {
        self.ids_changed.load(Ordering::SeqCst)
    }

    fn end_all(&self) {
        let links = self.lock();
        self.ids_changed.store(true, Ordering::SeqCst);
        for link in links.values() {
            let _ = shutdown(*link, Shutdown::Both);
        }
        let peek = WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT | WaitPidFlag::__WALL;
        for keeper in links.keys() {
            while waitid(Id::Pid(*keeper), peek) == Err(nix::Error::EINTR) {}
        }
    }
}

/// Watches for a change of ids until it is dropped.
#[derive(Debug)]
pub struct IdWatch {
    stop: Arc<EventFd>,
    thread: Option<JoinHandle<()>>,
}

impl IdWatch {
    /// `None` for a process that cannot change its ids. The caller must have blocked every signal that libc
    /// lets it block.
    pub fn start(keepers: &Arc<Keepers>) -> std::io::Result<Option<Self>> {
        let (user, group) = (getresuid()?, getresgid()?);
        let is_fixed = [user.real, user.saved] == [user.effective; 2]
            && [group.real, group.saved] == [group.effective; 2];
        if is_fixed
            && !capabilities(None)?
                .permitted
                .intersects(CapabilitySet::SETUID | CapabilitySet::SETGID)
        {
            return Ok(None);
        }
        let stop = Arc::new(EventFd::from_flags(EfdFlags::EFD_CLOEXEC)?);
        let pending = signals::descriptor(SET_IDS).map_err(super::errno)?;
        let ((ready, is_ready), keepers, stopped) =
            (mpsc::channel(), Arc::clone(keepers), Arc::clone(&stop));
        let watch = move || {
            // Naming only its field would leave the descriptor behind, to be closed.
            let pending = pending;
            let _until_they_have_ended = signals::Blocked::all();
            let _ = ready.send(());
            loop {
                match raw::readable([pending.0, stopped.as_raw_fd()]) {
                    [true, _] => return keepers.end_all(),
                    [_, true] => return,
                    _ => {}
                }
            }
        };
        let thread = std::thread::Builder::new()
            .name("difc-ids".into())
            .stack_size(64 << 10)
            .spawn(watch)?;
        let _ = is_ready.recv();
        Ok(Some(Self {
            stop,
            thread: Some(thread),
        }))
    }
}

impl Drop for IdWatch {
    fn drop(&mut self) {
        let _ = self.stop.write(1);
        self.thread.take().map(JoinHandle::join);
    }
}
