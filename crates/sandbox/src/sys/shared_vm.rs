//! A process that shares the host's memory: as cheap to start as a thread, however large the
//! host, yet alive after the host is killed.

use std::ffi::{c_int, c_void};
use std::num::NonZeroUsize;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::ptr::NonNull;
use std::sync::Arc;

use difc_keeper::{raw, signals};
use nix::errno::Errno;
use nix::sys::mman::{self, MapFlags, ProtFlags};
use nix::sys::socket::{self, AddressFamily, Shutdown, SockFlag, SockType};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid, waitpid};
use nix::unistd::Pid;

use super::credentials::Keepers;

/// Covers a whole page on every architecture.
const GUARD: usize = 64 << 10;
const MAPPING: NonZeroUsize = NonZeroUsize::new(GUARD + (192 << 10)).unwrap();

#[derive(Debug)]
struct Stack(NonNull<c_void>);

// SAFETY: the mapping belongs to no thread.
unsafe impl Send for Stack {}

impl Stack {
    fn new() -> nix::Result<Self> {
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        let flags = MapFlags::MAP_PRIVATE | MapFlags::MAP_STACK;
        // SAFETY: a fresh mapping, of which the lowest part becomes the guard.
        unsafe {
            let stack = Self(mman::mmap_anonymous(None, MAPPING, access, flags)?);
            mman::mprotect(stack.0, GUARD, ProtFlags::PROT_NONE)?;
            Ok(stack)
        }
    }

    fn top(&self) -> *mut c_void {
        self.0.as_ptr().wrapping_byte_add(MAPPING.get())
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        // SAFETY: `SharedVmProcess` reaps the process that ran here before it drops this.
        let _ = unsafe { mman::munmap(self.0, MAPPING.get()) };
    }
}

/// The host's handle on such a process. Dropping it hangs up the link and waits for the exit.
#[derive(Debug)]
pub(super) struct SharedVmProcess {
    pid: Pid,
    pub link: OwnedFd,
    stack: Option<Stack>,
    /// Whether the process 1 of a view runs on that stack too.
    has_view: bool,
    /// Those that it is listed among.
    keepers: Option<Arc<Keepers>>,
}

/// A socket pair for [`SharedVmProcess::start`].
pub(super) fn link() -> nix::Result<(OwnedFd, OwnedFd)> {
    socket::socketpair(
        AddressFamily::Unix,
        SockType::SeqPacket,
        None,
        SockFlag::SOCK_CLOEXEC,
    )
}

impl SharedVmProcess {
    /// Runs `entry(argument)` with every signal blocked and the host's descriptor table, and waits
    /// for its first message, which is `None` if it has ended instead.
    ///
    /// # Safety
    /// `entry` is from `difc-keeper`, and `argument` is what it expects. It leaves the descriptor table and stops using
    /// `argument` before its first message, and exits when the other end of `link` hangs up.
    pub(super) unsafe fn start(
        entry: unsafe extern "C" fn(*mut c_void) -> c_int,
        argument: *mut c_void,
        link: OwnedFd,
        keepers: Option<&Arc<Keepers>>,
        namespaces: c_int,
    ) -> nix::Result<(Self, Option<[i32; 2]>)> {
        let stack = Stack::new()?;
        let mut pidfd: c_int = -1;
        // No exit signal: the host gets no SIGCHLD, and its own `wait` calls do not see this child.
        let flags = libc::CLONE_VM | libc::CLONE_FILES | libc::CLONE_PIDFD | namespaces;
        // Blocked until the first message, so that no handler of the host disturbs `errno`,
        // which `entry` may borrow until then.
        let _blocked = signals::Blocked::all();
        let mut registry = keepers.map(|keepers| keepers.lock());
        if keepers.is_some_and(|keepers| keepers.ids_changed()) {
            return Err(Errno::EPERM);
        }
        // SAFETY: the two types of function differ only in name. The stack outlives the process, and the
        // caller vouches for the rest.
        let pid = unsafe {
            let entry =
                std::mem::transmute::<unsafe extern "C" fn(_) -> _, extern "C" fn(_) -> _>(entry);
            libc::clone(entry, stack.top(), flags, argument, &raw mut pidfd)
        };
        let pid = Pid::from_raw(Errno::result(pid)?);
        registry
            .as_mut()
            .map(|registry| registry.insert(pid, link.as_raw_fd()));
        drop(registry);
        let handle = Self {
            pid,
            link,
            stack: Some(stack),
            has_view: namespaces != 0,
            keepers: keepers.cloned(),
        };
        // SAFETY: CLONE_PIDFD made this descriptor for us.
        let pidfd = unsafe { OwnedFd::from_raw_fd(pidfd) };
        while raw::readable([handle.link.as_raw_fd(), pidfd.as_raw_fd()]) == [false; 2] {}
        let first = raw::receive(handle.link.as_raw_fd(), libc::MSG_DONTWAIT)
            .ok()
            .flatten();
        if first.is_none() {
            // A change of ids hangs up the link too, and the process may then still be using `argument`.
            handle.exited_by_itself();
        }
        Ok((handle, first))
    }

    pub(super) fn pid(&self) -> Pid {
        self.pid
    }

    /// Waits for the exit, and says whether it was the process's own doing.
    pub(super) fn exited_by_itself(&self) -> bool {
        let peek = WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT | WaitPidFlag::__WALL;
        loop {
            match waitid(Id::Pid(self.pid), peek) {
                Err(Errno::EINTR) => {}
                status => return matches!(status, Ok(WaitStatus::Exited(..))),
            }
        }
    }
}

impl Drop for SharedVmProcess {
    fn drop(&mut self) {
        // Unlike closing, this is noticed even if a fork of the host holds a copy of the link.
        let _ = socket::shutdown(self.link.as_raw_fd(), Shutdown::Both);
        if let Some(keepers) = &self.keepers {
            // It stays listed while it runs, and its id stays ours while it is listed.
            if !self.exited_by_itself() && self.has_view {
                // Its process 1 is being killed, and nothing tells us when that is over.
                std::mem::forget(self.stack.take());
            }
            let _blocked = signals::Blocked::all();
            keepers.lock().remove(&self.pid);
        }
        while waitpid(self.pid, Some(WaitPidFlag::__WALL)) == Err(Errno::EINTR) {}
    }
}

/// Runs `entry(argument)` in a process with the host's memory and descriptors, until that ends.
///
/// # Safety
/// `entry` is from `difc-keeper`, and `argument` is what it expects.
pub(super) unsafe fn run_to_its_end(
    entry: extern "C" fn(*mut c_void) -> c_int,
    argument: *mut c_void,
    namespaces: c_int,
) -> nix::Result<WaitStatus> {
    let (stack, _blocked) = (Stack::new()?, signals::Blocked::all());
    let flags = libc::CLONE_VM | libc::CLONE_FILES | libc::CLONE_VFORK | namespaces;
    // SAFETY: this thread is suspended while the process runs on `stack`.
    let pid = Errno::result(unsafe { libc::clone(entry, stack.top(), flags, argument) })?;
    waitpid(Pid::from_raw(pid), Some(WaitPidFlag::__WALL))
}
