//! The keeper: parent of an instance's first process, and subreaper of all the others.
//!
//! When the first process ends, or the host hangs up or dies, it ends whatever is left and removes
//! the scratch folder. It is a process, not a thread, so the spawning thread may end at any time.

use std::ffi::{CStr, CString, c_int, c_void};

use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::atomic::{AtomicI32, Ordering};

use nix::errno::Errno;
use nix::unistd::{self, Pid};

use super::child::{self, Failure, Image, Launch, Step};
use super::landing::Landing;
use super::raw::{self, Fd, call};
use super::twin::{self, Twin};
use super::{landlock, own_proc, process, signals, sweep};

const STARTED: i32 = 0;
const CHANGED: i32 = 1;
const LEFT_BEHIND: i32 = 2;
/// Far more than the frames of `start_child` and `clone` take, even where the first is inlined.
const OWN_STACK: usize = 32 << 10;

/// What a keeper has to say.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Report {
    /// The first process was stopped by this signal.
    Stopped(i32),
    /// The first process ended. Others may still be running.
    Exited(ExitStatus),
    /// The others did not finish in time, and are killed.
    LeftBehind,
    /// The keeper has finished, or was killed. Nothing follows.
    Gone,
}

/// The monitor's handle on a keeper. Dropping it ends the instance, and waits for that.
#[derive(Debug)]
pub(crate) struct Keeper {
    twin: Twin,
    first: Pid,
    pidfd: OwnedFd,
    /// The keeper reads this until it ends, so it is declared, and dropped, after `twin`.
    scratch: Option<CString>,
}

/// A keeper whose child has executed its program.
#[derive(Debug)]
pub(crate) struct Started {
    pub keeper: Keeper,
    /// The child's seccomp listener, if it has one.
    pub listener: Option<OwnedFd>,
    /// The scratch folder, opened before the child could touch it.
    pub scratch: Option<OwnedFd>,
}

/// What the keeper may read until its first message.
struct Orders<'a> {
    launch: Launch<'a>,
    link: RawFd,
    host: i32,
    scratch: Option<&'a CStr>,
    /// Of the first process, in the host's descriptor table, or -1.
    pidfd: AtomicI32,
    /// The scratch folder, likewise.
    folder: AtomicI32,
}

impl Keeper {
    /// Starts a keeper, which makes the folder `scratch` and starts its confined child.
    pub(crate) fn spawn(
        image: &Image<'_>,
        scratch: Option<CString>,
        landing: &mut Landing,
    ) -> Result<Started, Failure> {
        let (ours, theirs) = twin::link().map_err(Step::Process.failed())?;
        let sources = image.descriptors.iter().map(|(_, fd)| *fd);
        let landed = landing.hold(std::iter::once(theirs.as_fd()).chain(sources));
        let orders = Orders {
            launch: Launch::new(image, &landed.numbers[1..]),
            link: landed.numbers[0],
            host: Pid::this().as_raw(),
            scratch: scratch.as_deref(),
            pidfd: AtomicI32::new(-1),
            folder: AtomicI32::new(-1),
        };
        let argument = (&raw const orders).cast_mut().cast();
        // SAFETY: `run` follows the protocol. Of `orders` it keeps only the scratch path, whose
        // bytes stay where they are until the twin has been dropped.
        let started = unsafe { Twin::start(run, argument, ours) };
        let (twin, message) = started.map_err(Step::Process.failed())?;
        let adopt = |slot: &AtomicI32| match slot.load(Ordering::Acquire) {
            -1 => None,
            // SAFETY: the kernel put it in our table, and nothing else owns it.
            fd => Some(unsafe { OwnedFd::from_raw_fd(fd) }),
        };
        let pidfd = adopt(&orders.pidfd);
        if let (None, Some(pidfd)) = (message, &pidfd) {
            // The keeper was killed, and its child may still be reading `orders`.
            let _ = process::signal(pidfd.as_fd(), libc::SIGKILL);
            while raw::readable([pidfd.as_raw_fd()]) == [false] {}
        }
        let (listener, folder) = (adopt(&orders.launch.listener), adopt(&orders.folder));
        match (orders.launch.failure.get().copied(), message, pidfd) {
            (None, Some([STARTED, first]), Some(pidfd)) => Ok(Started {
                keeper: Self {
                    twin,
                    first: Pid::from_raw(first),
                    pidfd,
                    scratch,
                },
                listener,
                scratch: folder,
            }),
            (failure, ..) => Err(failure.unwrap_or(Step::Process.failed()(Errno::ESRCH))),
        }
    }

    /// The keeper's own process id, which stays reserved while this handle lives.
    pub(crate) fn pid(&self) -> Pid {
        self.twin.pid()
    }

    /// The id of the first process, for display and look-ups: it may be reused after its end.
    pub(crate) fn first(&self) -> Pid {
        self.first
    }

    /// Signals the first process, if it still runs. When that ends, so does the instance.
    pub(crate) fn signal(&self, signal: i32) {
        let _ = process::signal(self.pidfd.as_fd(), signal);
    }

    /// Signals the first process's group, unless that is the host's.
    pub(crate) fn signal_group(&self, signal: i32) {
        let group = unistd::getpgid(Some(self.first()));
        // While the process is there, its id was not another's.
        if let (Ok(group), Ok(())) = (group, process::signal(self.pidfd.as_fd(), 0))
            && group != unistd::getpgrp()
            // To `kill`, the lower ones mean other things.
            && group.as_raw() > 1
        {
            // SAFETY: takes only numbers.
            let _ = unsafe { call!(kill, -group.as_raw(), signal) };
        }
    }

    /// The next report, if one is waiting. The handle's descriptor is readable when one is.
    pub(crate) fn report(&self) -> Option<Report> {
        match raw::receive(self.twin.link.as_raw_fd(), libc::MSG_DONTWAIT) {
            Ok(Some([LEFT_BEHIND, _])) => Some(Report::LeftBehind),
            Ok(Some([_, status])) => {
                let status = ExitStatus::from_raw(status);
                Some(
                    status
                        .stopped_signal()
                        .map_or(Report::Exited(status), Report::Stopped),
                )
            }
            Err(Errno::EAGAIN) => None,
            Ok(None) | Err(_) => Some(Report::Gone),
        }
    }

    /// After [`Report::Gone`], says whether the keeper did its work. If it was killed instead,
    /// this does as much of it as can be done from here.
    pub(crate) fn finish(self) -> bool {
        let finished = self.twin.exited_by_itself();
        if !finished {
            self.signal(libc::SIGKILL);
            // Bounded, because a survivor could go on filling the folder.
            self.scratch
                .iter()
                .for_each(|scratch| sweep::remove_folder(scratch, 64));
        }
        finished
    }
}

impl AsFd for Keeper {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.twin.link.as_fd()
    }
}

extern "C" fn run(orders: *mut c_void) -> c_int {
    // SAFETY: `spawn` passes `Orders`, which live until the first message.
    let orders = unsafe { &*orders.cast::<Orders<'_>>() };
    let (link, scratch) = (orders.link, orders.scratch);
    let reads_own_proc = orders.launch.image.own_proc;
    // SAFETY: the path is a C string.
    let make = |path: &CStr| unsafe { call!(mkdirat, libc::AT_FDCWD, path.as_ptr(), 0o700) };
    if let Some(Err(errno)) = scratch.map(make) {
        let _ = orders.launch.failure.set(Step::Scratch.failed()(errno));
        return 0;
    }
    let first = grant_scratch(orders).and_then(|()| start_child(orders));
    match first.and_then(|first| Watch::new(orders, first)) {
        Ok(watch) => {
            raw::send(link, [STARTED, watch.first]);
            if reads_own_proc {
                own_proc::pin(watch.first);
            }
            watch.until_the_end();
        }
        // The host learns of this from the exit, after the cleaning up.
        Err(errno) => drop(orders.launch.failure.set(Step::Process.failed()(errno))),
    }
    sweep::end_descendants();
    if let Some(scratch) = scratch {
        sweep::remove_folder(scratch, usize::MAX);
    }
    0
}

fn grant_scratch(orders: &Orders<'_>) -> nix::Result<()> {
    let Some(path) = orders.scratch else {
        return Ok(());
    };
    let flags = libc::O_PATH | libc::O_DIRECTORY | libc::O_NOFOLLOW;
    let folder = ManuallyDrop::new(raw::open(libc::AT_FDCWD, path, flags)?).0;
    orders.folder.store(folder, Ordering::Release);
    let image = orders.launch.image;
    let allow = |rights| landlock::allow_beneath(image.ruleset.as_raw_fd(), folder, rights);
    image.scratch_rights.map_or(Ok(()), allow)
}

fn start_child(orders: &Orders<'_>) -> nix::Result<i32> {
    // If the host ignores SIGCHLD, the kernel would discard the exit statuses.
    signals::reset(libc::SIGCHLD);
    // The child borrows the rest of our stack, since we are suspended until it execs. An array
    // would do, but Rust touches each of its pages.
    let mut here = 0_u128;
    let top = (&raw mut here).wrapping_byte_sub(OWN_STACK).cast();
    let shared = libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_FILES;
    let flags = shared | libc::CLONE_PIDFD | libc::SIGCHLD;
    let launch = (&raw const orders.launch).cast_mut().cast();
    // SAFETY: the name is a C string. `child::run` keeps to the rules of this module. A failing
    // `clone` sets the `errno` of the spawning thread, which is waiting for us and not using it.
    unsafe {
        call!(prctl, libc::PR_SET_NAME, c"keeper".as_ptr())?;
        call!(prctl, libc::PR_SET_CHILD_SUBREAPER, 1)?;
        Errno::result(libc::clone(
            child::run,
            top,
            flags,
            launch,
            orders.pidfd.as_ptr(),
        ))
    }
}

/// The keeper's state while the instance runs.
struct Watch {
    first: i32,
    link: RawFd,
    host: Fd,
    host_pid: i32,
    sigchld: Fd,
    foreground: bool,
}

impl Watch {
    fn new(orders: &Orders<'_>, first: i32) -> nix::Result<Self> {
        // SAFETY: this process was made by `Twin`, and the other calls take numbers or a C string.
        let host = unsafe {
            raw::unshare_all_but(orders.link)?;
            // Out of reach of what is sent to the host's group, SIGKILL included.
            call!(setsid)?;
            call!(chdir, c"/".as_ptr())?;
            let host = Fd(call!(pidfd_open, orders.host, 0)?);
            if call!(getppid)? != orders.host {
                return Err(Errno::ESRCH);
            }
            host
        };
        Ok(Self {
            first,
            link: orders.link,
            host,
            host_pid: orders.host,
            sigchld: signals::descriptor(libc::SIGCHLD)?,
            foreground: orders.launch.image.foreground,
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
                if libc::WIFEXITED(status) && !sweep::let_descendants_finish() {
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
    let (mut name, mut text) = ([0; 32], [0_u8; 128]);
    let folder = raw::open(
        libc::AT_FDCWD,
        raw::numbered(&mut name, "/proc/", pid),
        libc::O_PATH,
    );
    if let Ok(stat) = folder.and_then(|folder| raw::open(folder.0, c"stat", libc::O_RDONLY)) {
        // SAFETY: the pointer and length describe `text`.
        let _ = unsafe { call!(read, stat.0, text.as_mut_ptr(), text.len()) };
    }
    // The state follows the name, which is in brackets and can hold anything.
    text.rsplit(|&byte| byte == b')')
        .next()
        .is_some_and(|rest| rest.starts_with(b" T"))
}
