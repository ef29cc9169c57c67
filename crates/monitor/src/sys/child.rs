//! The first process of an instance, from its creation to `exec`: it confines itself.

use std::cell::Cell;
use std::convert::Infallible;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI32, AtomicPtr, Ordering};

use nix::errno::Errno;
use syscalls::Sysno;

use super::placement::Placement;
use super::raw::{self, Arg as _, call};
use super::signals::SignalState;
use super::{landlock, notify, own_proc, process};

/// The calls made between installing the filter and `exec`. The filter has to pass them when
/// they carry the launch key, even if the policy denies them.
pub(crate) const LAUNCH_CALLS: [Sysno; 6] = [
    Sysno::close_range,
    Sysno::fcntl,
    Sysno::dup3,
    Sysno::prlimit64,
    Sysno::execve,
    Sysno::exit,
];

/// A random value for the last two argument registers. `exec` clears them, and a guest cannot
/// read its filter, so the program never learns it.
pub(crate) type LaunchKey = [usize; 2];

/// Stands in a filter for the first process's id, which that puts in. No process has this one.
pub(crate) const OWN_PID: i32 = 0x7fff_fffe;

/// Everything that the first process needs, prepared so that it allocates nothing.
#[derive(Debug)]
pub(crate) struct Image<'a> {
    pub program: &'a CStr,
    pub args: &'a [CString],
    pub env: &'a [CString],
    pub cwd: BorrowedFd<'a>,
    /// Each number in the guest, with what it is to refer to.
    pub descriptors: &'a [(RawFd, BorrowedFd<'a>)],
    pub ruleset: BorrowedFd<'a>,
    /// What the keeper adds to that for the scratch folder, once it has made it.
    pub scratch_rights: Option<u64>,
    /// Whether it may read its own entries in /proc, which do not exist before the process does.
    pub own_proc: bool,
    pub filter: &'a [libc::sock_filter],
    pub key: LaunchKey,
    /// Whether the filter routes calls to the monitor.
    pub listener: bool,
    /// Whether the host stops when this process does.
    pub foreground: bool,
    pub placement: Placement,
    pub signals: SignalState,
    pub descriptor_limit: libc::rlimit64,
    pub cpu_limit: Option<libc::rlimit64>,
    /// The `cgroup.procs` of a cgroup to join.
    pub cgroup: Option<BorrowedFd<'a>>,
    /// Whether it gets its own id, which nobody knows beforehand, as LISTEN_PID.
    pub listen_pid: bool,
}

/// The part of a launch that can fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Process,
    Scratch,
    Folder,
    Limits,
    Capabilities,
    Landlock,
    Scope,
    Seccomp,
    Descriptors,
    Exec,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Failure {
    pub step: Step,
    pub errno: Errno,
}

impl Step {
    pub(crate) fn failed(self) -> impl Fn(Errno) -> Failure {
        move |errno| Failure { step: self, errno }
    }
}

/// An [`Image`], and where the new processes leave their results in the host's memory.
#[derive(Debug)]
pub(super) struct Launch<'a> {
    pub image: &'a Image<'a>,
    argv: Vec<*const c_char>,
    filter: Vec<Cell<libc::sock_filter>>,
    /// Where the image's descriptors are in the host's table.
    sources: &'a [RawFd],
    /// The first is for LISTEN_PID.
    envp: Vec<AtomicPtr<c_char>>,
    /// Copies of the descriptors, above every number that is about to be overwritten.
    staged: Vec<AtomicI32>,
    /// In the host's descriptor table, or -1.
    pub listener: AtomicI32,
    /// Only ever set by one process at a time, so it never waits.
    pub failure: OnceLock<Failure>,
}

impl<'a> Launch<'a> {
    pub(super) fn new(image: &'a Image<'a>, sources: &'a [RawFd]) -> Self {
        let pointers = |strings: &[CString]| -> Vec<*const c_char> {
            strings
                .iter()
                .map(|text| text.as_ptr())
                .chain([std::ptr::null()])
                .collect()
        };
        Self {
            image,
            argv: pointers(image.args),
            filter: image.filter.iter().copied().map(Cell::new).collect(),
            sources,
            envp: std::iter::once(std::ptr::null())
                .chain(pointers(image.env))
                .map(|text| AtomicPtr::new(text.cast_mut()))
                .collect(),
            staged: image
                .descriptors
                .iter()
                .map(|_| AtomicI32::new(-1))
                .collect(),
            listener: AtomicI32::new(-1),
            failure: OnceLock::new(),
        }
    }

    fn become_guest(&self) -> Result<Infallible, Failure> {
        let image = self.image;
        // SAFETY: these take only numbers, and change only this process.
        unsafe {
            call!(prctl, libc::PR_SET_PDEATHSIG, libc::SIGKILL).map_err(Step::Process.failed())?;
            image.placement.enter().map_err(Step::Process.failed())?;
            call!(fchdir, image.cwd.as_raw_fd()).map_err(Step::Folder.failed())?;
        }
        self.enter_limits().map_err(Step::Limits.failed())?;
        let mut listen_pid = [0; 32];
        // SAFETY: takes nothing.
        let pid = unsafe { call!(getpid) }.map_err(Step::Process.failed())?;
        let envp = self.environment(&mut listen_pid, pid);
        process::renounce_privileges().map_err(Step::Capabilities.failed())?;
        if !self.enter_landlock().map_err(Step::Landlock.failed())? {
            return Err(Step::Scope.failed()(Errno::EOPNOTSUPP));
        }
        image.signals.install();
        // The descriptor table is still the host's, so the listener appears there with no hand-over.
        let listener = notify::install_filter(self.filter(pid), image.listener);
        if let Some(listener) = listener.map_err(Step::Seccomp.failed())? {
            self.listener.store(listener, Ordering::Release);
        }
        self.arrange_descriptors()
            .map_err(Step::Descriptors.failed())?;
        let (argv, envp) = (self.argv.as_ptr(), envp.as_ptr());
        let args = [image.program.as_ptr().word(), argv.word(), envp.word(), 0];
        // SAFETY: a C string and two null-terminated arrays of them.
        let errno = unsafe { self.keyed(Sysno::execve, args) }.err();
        Err(Step::Exec.failed()(errno.unwrap_or(Errno::UnknownErrno)))
    }

    fn enter_limits(&self) -> nix::Result<()> {
        // SAFETY: the pointers are to one byte and to limits.
        unsafe {
            if let Some(procs) = self.image.cgroup {
                call!(write, procs.as_raw_fd(), c"0".as_ptr(), 1)?;
            }
            let Some(limit) = &self.image.cpu_limit else {
                return Ok(());
            };
            call!(prlimit64, 0, libc::RLIMIT_CPU, std::ptr::from_ref(limit), 0).map(drop)
        }
    }

    /// The array for `exec`, which may point into `buffer`.
    fn environment<'b>(&'b self, buffer: &'b mut [u8; 32], pid: i32) -> &'b [AtomicPtr<c_char>] {
        if !self.image.listen_pid {
            return &self.envp[1..];
        }
        let variable = raw::numbered(buffer, "LISTEN_PID=", pid);
        self.envp[0].store(variable.as_ptr().cast_mut(), Ordering::Relaxed);
        &self.envp
    }

    fn filter(&self, pid: i32) -> &[libc::sock_filter] {
        let k = pid.cast_unsigned();
        for cell in self
            .filter
            .iter()
            .filter(|it| it.get().k == OWN_PID.cast_unsigned())
        {
            cell.set(libc::sock_filter { k, ..cell.get() });
        }
        // SAFETY: a cell is laid out as its content, and nothing sets these again.
        unsafe { std::slice::from_raw_parts(self.filter.as_ptr().cast(), self.filter.len()) }
    }

    /// False if its signals could still reach its keeper.
    fn enter_landlock(&self) -> nix::Result<bool> {
        let ruleset = self.image.ruleset.as_raw_fd();
        if self.image.own_proc {
            own_proc::allow(ruleset)?;
        }
        // SAFETY: takes nothing.
        landlock::restrict(ruleset, unsafe { call!(getppid) }?)
    }

    fn arrange_descriptors(&self) -> nix::Result<()> {
        let wanted = self.image.descriptors;
        let above_targets = wanted
            .iter()
            .map(|(target, _)| target + 1)
            .max()
            .unwrap_or(0);
        let above_sources = self.sources.iter().max().map_or(0, |fd| fd + 1);
        let close_from = |first: RawFd, how: u32| [first.word(), u32::MAX.word(), how.word(), 0];
        let limit = (&raw const self.image.descriptor_limit).word();
        // SAFETY: the first call makes the table private, so the rest cannot touch the host's
        // descriptors. The only pointer is to a limit.
        unsafe {
            self.keyed(
                Sysno::close_range,
                close_from(above_sources, libc::CLOSE_RANGE_UNSHARE),
            )?;
            self.keyed(Sysno::close_range, close_from(0, libc::CLOSE_RANGE_CLOEXEC))?;
            for (source, staged) in self.sources.iter().zip(&self.staged) {
                let args = [*source, libc::F_DUPFD_CLOEXEC, above_targets, 0];
                staged.store(
                    self.keyed(Sysno::fcntl, args.map(i32::word))?,
                    Ordering::Relaxed,
                );
            }
            for ((target, _), staged) in wanted.iter().zip(&self.staged) {
                let args = [staged.load(Ordering::Relaxed), *target, 0, 0];
                self.keyed(Sysno::dup3, args.map(i32::word))?;
            }
            self.keyed(Sysno::prlimit64, [0, libc::RLIMIT_NOFILE.word(), limit, 0])?;
        }
        Ok(())
    }

    /// Makes one of the [`LAUNCH_CALLS`].
    ///
    /// # Safety
    /// As for [`raw::invoke`].
    unsafe fn keyed(&self, number: Sysno, [a, b, c, d]: [usize; 4]) -> nix::Result<i32> {
        let [e, f] = self.image.key;
        // SAFETY: the caller's contract. None of these calls reads the last two arguments.
        unsafe { raw::invoke(number, &[a, b, c, d, e, f]) }
    }
}

/// The entry point of the first process, which gets a [`Launch`].
pub(super) extern "C" fn run(launch: *mut c_void) -> c_int {
    // SAFETY: the keeper passes a `Launch`, which lives until this process execs or ends.
    let launch = unsafe { &*launch.cast::<Launch<'_>>() };
    let Err(failure) = launch.become_guest();
    let _ = launch.failure.set(failure);
    // SAFETY: ends this process alone.
    let _ = unsafe { launch.keyed(Sysno::exit, [127, 0, 0, 0]) };
    127
}
