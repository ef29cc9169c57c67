//! The keeper: parent of an instance's first process, and subreaper of all the others.
//!
//! When the first process ends, or the host hangs up or dies, it ends whatever is left and removes
//! the scratch folder. It is a process, not a thread, so the spawning thread may end at any time.

use core::cell::Cell;
use core::ffi::{CStr, c_int, c_void};
use core::mem::ManuallyDrop;

use crate::child::{self, Failure, Image, Step};
use crate::raw::{self, Fd, RawFd, call};
use crate::{Errno, Result, init, landlock, own_proc, signals, sweep};

/// Its first message, with the first process's id.
pub const STARTED: i32 = 0;
/// The first process has stopped or ended, with this wait status.
pub const CHANGED: i32 = 1;
/// Other processes outlived the first, and are killed.
pub const LEFT_BEHIND: i32 = 2;
/// Far more than the frames of `start_child` and `clone` take, even where the first is inlined.
const OWN_STACK: usize = 32 << 10;
/// How much of the stack the keeper and the first process have. Below that is the stack of a view's process 1.
const ABOVE_INIT: usize = 160 << 10;

/// What the keeper may read until its first message.
#[derive(Debug)]
pub struct Setup<'a> {
    pub image: Image<'a>,
    /// The keeper's end of its socket to the host.
    pub link: RawFd,
    pub host: i32,
    /// The folder to make. The keeper reads this path until it ends.
    pub scratch: Option<&'a CStr>,
    /// The rights to that folder, which the keeper adds to the ruleset once it has made it.
    pub scratch_rights: Option<u64>,
    /// Whether the host stops when the first process does.
    pub foreground: bool,
    /// Of the first process, in the host's descriptor table, or -1.
    pub pidfd: Cell<RawFd>,
}

impl Setup<'_> {
    /// The first failure is the one that counts.
    fn fail(&self, failure: Failure) {
        let slot = &self.image.results.failure;
        slot.set(slot.get().or(Some(failure)));
    }
}

/// # Safety
/// `setup` points to [`Setup`] that live until the first message. The process shares the host's
/// memory and descriptors, and has every signal blocked.
pub unsafe extern "C" fn run(setup: *mut c_void) -> c_int {
    // SAFETY: the caller's contract.
    let setup = unsafe { &*setup.cast::<Setup<'_>>() };
    let (link, scratch) = (setup.link, setup.scratch);
    let own_entries = setup.image.own_proc;
    // SAFETY: the path is a C string.
    let make = |path: &CStr| unsafe { call!(mkdirat, libc::AT_FDCWD, path.as_ptr(), 0o700) };
    if let Some(Err(errno)) = scratch.map(make) {
        setup.fail(Step::Scratch.failed()(errno));
        return 0;
    }
    // If the host ignores SIGCHLD, the kernel would discard the exit statuses.
    signals::reset(libc::SIGCHLD);
    let started = setup.image.view.map(|_| start_init()).transpose();
    let init = started
        .inspect_err(|errno| setup.fail(Step::Namespaces.failed()(*errno)))
        .unwrap_or_default();
    setup.image.results.init.set(init);
    let first = started
        .and_then(|_| grant_scratch(setup))
        .and_then(|()| start_child(setup));
    match first.and_then(|first| Watch::new(setup, first, init)) {
        Ok(watch) => {
            raw::send(link, [STARTED, watch.first]);
            if !own_entries.is_empty() {
                own_proc::pin(watch.first, own_entries);
            }
            // The host may give up its own, and the first process has shown that this works.
            let _ = child::drop_capabilities();
            watch.until_the_end();
        }
        // The host learns of this from the exit, after the cleaning up.
        Err(errno) => setup.fail(Step::Process.failed()(errno)),
    }
    init.map_or_else(sweep::end_descendants, init::end);
    if let Some(scratch) = scratch {
        sweep::remove_folder(scratch, usize::MAX);
    }
    0
}

fn grant_scratch(setup: &Setup<'_>) -> Result<()> {
    let Some(path) = setup.scratch else {
        return Ok(());
    };
    let flags = libc::O_PATH | libc::O_DIRECTORY | libc::O_NOFOLLOW;
    let folder = ManuallyDrop::new(raw::open(libc::AT_FDCWD, path, flags)?).0;
    setup.image.results.scratch.set(Some(folder));
    let allow = |rights| landlock::allow_beneath(setup.image.ruleset, folder, rights);
    setup.scratch_rights.map_or(Ok(()), allow)
}

/// Every later child of the keeper is in the new PID namespace too.
fn start_init() -> Result<i32> {
    let mut here = 0_u128;
    let top = (&raw mut here).wrapping_byte_sub(ABOVE_INIT).cast();
    // SAFETY: nothing else uses that part of the stack, and `init::run` takes a number.
    unsafe {
        call!(unshare, libc::CLONE_NEWPID)?;
        let keeper = core::ptr::without_provenance_mut(call!(getpid)?.unsigned_abs() as usize);
        raw::cloned(libc::clone(
            init::run,
            top,
            libc::CLONE_VM | libc::CLONE_FILES | libc::SIGCHLD,
            keeper,
        ))
    }
}

fn start_child(setup: &Setup<'_>) -> Result<i32> {
    // The child borrows the rest of our stack, since we are suspended until it execs. An array
    // would do, but Rust touches each of its pages.
    let mut here = 0_u128;
    let top = (&raw mut here).wrapping_byte_sub(OWN_STACK).cast();
    let shared = libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_FILES;
    let namespaces = setup.image.view.map_or(0, |_| {
        libc::CLONE_NEWNS | libc::CLONE_NEWIPC | libc::CLONE_NEWNET
    });
    let flags = shared | namespaces | libc::CLONE_PIDFD | libc::SIGCHLD;
    let image = (&raw const setup.image).cast_mut().cast();
    // The kernel fills this in before the child runs, so the host has it even if we are killed.
    let pidfd = setup.pidfd.as_ptr();
    // SAFETY: the name is a C string, and `child::run` gets the `Image` that it expects.
    unsafe {
        call!(prctl, libc::PR_SET_NAME, c"keeper".as_ptr())?;
        call!(prctl, libc::PR_SET_CHILD_SUBREAPER, 1)?;
        raw::cloned(libc::clone(child::run, top, flags, image, pidfd))
    }
}

/// The keeper's state while the instance runs.
struct Watch {
    first: i32,
    init: Option<i32>,
    link: RawFd,
    host: Fd,
    host_pid: i32,
    sigchld: Fd,
    foreground: bool,
}

impl Watch {
    fn new(setup: &Setup<'_>, first: i32, init: Option<i32>) -> Result<Self> {
        // SAFETY: this process owns no descriptor but the link, and the other calls take numbers or a C string.
        let host = unsafe {
            raw::unshare_all_but(setup.link)?;
            // Out of reach of what is sent to the host's group, SIGKILL included.
            call!(setsid)?;
            call!(chdir, c"/".as_ptr())?;
            let host = Fd(call!(pidfd_open, setup.host, 0)?);
            if call!(getppid)? != setup.host {
                return Err(Errno::ESRCH);
            }
            host
        };
        Ok(Self {
            first,
            init,
            link: setup.link,
            host,
            host_pid: setup.host,
            sigchld: signals::descriptor(libc::SIGCHLD)?,
            foreground: setup.foreground,
        })
    }

    /// Reaps and reports until the first process ends or the host is gone.
    fn until_the_end(&self) {
        let mut has_stopped = false;
        loop {
            let [_, hung_up, host_died] = raw::readable([self.sigchld.0, self.link, self.host.0]);
            if hung_up || host_died {
                return;
            }
            signals::take_pending(libc::SIGCHLD);
            let changes = libc::WUNTRACED | libc::WCONTINUED;
            while let Ok(Some((pid, status))) = sweep::reap(changes) {
                if pid != self.first {
                    continue;
                }
                // A foreground host stops when its program does, and cannot see it go on. A needless
                // SIGCONT would cancel a SIGTSTP on its way, which only stops mattering at the end.
                if libc::WIFSTOPPED(status) {
                    has_stopped = true;
                } else if has_stopped
                    && self.foreground
                    && (!libc::WIFCONTINUED(status) || is_stopped(self.host_pid))
                {
                    // SAFETY: takes only numbers.
                    let _ = unsafe { call!(pidfd_send_signal, self.host.0, libc::SIGCONT, 0, 0) };
                }
                if !libc::WIFCONTINUED(status) {
                    raw::send(self.link, [CHANGED, status]);
                }
                if libc::WIFEXITED(status)
                    && !self
                        .init
                        .map_or_else(sweep::let_descendants_finish, init::let_descendants_finish)
                {
                    raw::send(self.link, [LEFT_BEHIND, 0]);
                }
                if libc::WIFEXITED(status) || libc::WIFSIGNALED(status) {
                    return;
                }
            }
        }
    }
}

fn is_stopped(pid: i32) -> bool {
    matches!(
        raw::status(raw::numbered(&mut [0; 32], "/proc/", pid)),
        Some((b'T', _))
    )
}
