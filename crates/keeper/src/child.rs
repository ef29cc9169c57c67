//! The first process of an instance, from its creation to `exec`: it confines itself.

use core::cell::Cell;
use core::convert::Infallible;
use core::ffi::{CStr, c_char, c_int, c_void};

use crate::placement::Placement;
use crate::raw::{self, Arg as _, RawFd, call};
use crate::signals::SignalState;
use crate::view::{Script, Slot};
use crate::{Errno, Result, Sysno, landlock, own_proc, seccomp};

/// The calls made between installing the filter and `exec`. The filter has to pass them when
/// they carry the launch key, even if the policy denies them.
pub const LAUNCH_CALLS: [Sysno; 6] = [
    Sysno::close_range,
    Sysno::fcntl,
    Sysno::dup3,
    Sysno::prlimit64,
    Sysno::execve,
    Sysno::exit,
];

/// A random value for the last two argument registers. `exec` clears them, and a guest cannot
/// read its filter, so the program never learns it.
pub type LaunchKey = [usize; 2];

/// A placeholder in a filter, which the first process replaces by its own id. No process has this id.
pub const OWN_PID: i32 = 0x7fff_fffe;

/// Everything that the first process needs, prepared by the host. The cells are the process's to write.
#[derive(Debug)]
pub struct Image<'a> {
    pub program: &'a CStr,
    /// C strings, and then a null pointer.
    pub argv: &'a [*const c_char],
    /// The same, after two spare entries for its own id, which nobody knows beforehand.
    pub envp: &'a [Cell<*const c_char>],
    /// The starts of the variables that get that id, such as `LISTEN_PID=`.
    pub pid_variables: [Option<&'static str>; 2],
    /// What builds its private view, and enters its working folder there.
    pub view: Option<&'a Script<'a>>,
    /// Its working folder without a view.
    pub cwd: RawFd,
    pub descriptors: &'a [Descriptor],
    pub ruleset: RawFd,
    /// Whether that is meant to keep its signals inside the instance.
    pub is_scoped: bool,
    /// The entries of its own folder in /proc that it may read. They exist only once the process does.
    pub own_proc: &'static [&'static CStr],
    pub filter: &'a [Cell<libc::sock_filter>],
    pub key: LaunchKey,
    /// Whether the filter routes calls to the monitor.
    pub has_listener: bool,
    pub placement: Placement,
    pub signals: SignalState,
    pub descriptor_limit: libc::rlimit64,
    /// Further limits, each with its resource.
    pub rlimits: &'a [(i32, libc::rlimit64)],
    /// The `cgroup.procs` of a cgroup to join.
    pub cgroup: Option<RawFd>,
    pub results: Results,
}

/// A descriptor that the program starts with.
#[derive(Debug)]
pub struct Descriptor {
    pub number: RawFd,
    /// Its number in the host's table, which the process replaces by that of a copy.
    pub source: Cell<RawFd>,
    /// The slot in which its view has the same device, opened through a read-only mount.
    pub reopened: Option<Slot>,
}

/// What the new processes leave in the host's memory. Only one of the three runs at a time.
#[derive(Debug, Default)]
pub struct Results {
    /// These descriptors are in the host's table.
    pub listener: Cell<Option<RawFd>>,
    pub scratch: Cell<Option<RawFd>>,
    /// The id of the process 1 of its view.
    pub init: Cell<Option<i32>>,
    pub failure: Cell<Option<Failure>>,
}

/// The part of a launch that can fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Process,
    Scratch,
    Namespaces,
    View,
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
pub struct Failure {
    pub step: Step,
    pub errno: Errno,
}

impl Step {
    pub fn failed(self) -> impl Fn(Errno) -> Failure {
        move |errno| Failure { step: self, errno }
    }
}

impl Image<'_> {
    fn become_guest(&self) -> Result<Infallible, Failure> {
        // SAFETY: these take only numbers, and change only this process.
        unsafe {
            call!(prctl, libc::PR_SET_PDEATHSIG, libc::SIGKILL).map_err(Step::Process.failed())?;
            self.placement.enter().map_err(Step::Process.failed())?;
            if self.view.is_none() {
                call!(fchdir, self.cwd).map_err(Step::Folder.failed())?;
            }
        }
        self.enter_view().map_err(Step::View.failed())?;
        self.enter_limits().map_err(Step::Limits.failed())?;
        let mut variables = [[0; 32]; 2];
        // SAFETY: takes nothing.
        let pid = unsafe { call!(getpid) }.map_err(Step::Process.failed())?;
        let envp = self.environment(&mut variables, pid);
        renounce_privileges().map_err(Step::Capabilities.failed())?;
        if !self.enter_landlock().map_err(Step::Landlock.failed())? {
            return Err(Step::Scope.failed()(Errno::EOPNOTSUPP));
        }
        self.signals.install();
        // The descriptor table is still the host's, so the listener appears there with no hand-over.
        let listener = seccomp::install_filter(self.filter(pid), self.has_listener);
        self.results
            .listener
            .set(listener.map_err(Step::Seccomp.failed())?);
        self.arrange_descriptors()
            .map_err(Step::Descriptors.failed())?;
        let (argv, envp) = (self.argv.as_ptr(), envp.as_ptr());
        let args = [self.program.as_ptr().word(), argv.word(), envp.word(), 0];
        // SAFETY: a C string and two null-terminated arrays of them.
        let errno = unsafe { self.keyed(Sysno::execve, args) }.err();
        Err(Step::Exec.failed()(errno.unwrap_or(Errno::EINVAL)))
    }

    fn enter_view(&self) -> Result<()> {
        let Some(view) = self.view else { return Ok(()) };
        view.run(self.ruleset)?;
        for descriptor in self.descriptors {
            if let Some(slot) = descriptor.reopened {
                descriptor.source.set(
                    view.slots
                        .get(slot)
                        .and_then(Cell::get)
                        .ok_or(Errno::EBADF)?,
                );
            }
        }
        Ok(())
    }

    fn enter_limits(&self) -> Result<()> {
        // SAFETY: the pointers are to one byte and to limits.
        unsafe {
            if let Some(procs) = self.cgroup {
                call!(write, procs, c"0".as_ptr(), 1)?;
            }
            for (resource, limit) in self.rlimits {
                call!(prlimit64, 0, *resource, core::ptr::from_ref(limit), 0)?;
            }
        }
        Ok(())
    }

    /// The array for `exec`, which may point into `buffers`.
    fn environment<'b>(
        &'b self,
        buffers: &'b mut [[u8; 32]; 2],
        pid: i32,
    ) -> &'b [Cell<*const c_char>] {
        let wanted = self.pid_variables.iter().flatten();
        let envp = self
            .envp
            .get(buffers.len() - wanted.clone().count()..)
            .unwrap_or(self.envp);
        for ((start, buffer), spare) in wanted.zip(buffers).zip(envp) {
            spare.set(raw::numbered(buffer, start, pid).as_ptr());
        }
        envp
    }

    fn filter(&self, pid: i32) -> &[libc::sock_filter] {
        let k = pid.cast_unsigned();
        for cell in self
            .filter
            .iter()
            .filter(|cell| cell.get().k == OWN_PID.cast_unsigned())
        {
            cell.set(libc::sock_filter { k, ..cell.get() });
        }
        // SAFETY: a cell is laid out as its content, and nothing sets these again.
        unsafe { core::slice::from_raw_parts(self.filter.as_ptr().cast(), self.filter.len()) }
    }

    /// False if its signals could still reach its keeper, or in a view process 1.
    fn enter_landlock(&self) -> Result<bool> {
        let ruleset = self.ruleset;
        if !self.own_proc.is_empty() {
            own_proc::allow(ruleset, self.own_proc)?;
        }
        // SAFETY: takes nothing.
        let outsider = self
            .view
            .map_or_else(|| unsafe { call!(getppid) }, |_| Ok(1))?;
        landlock::restrict(ruleset)?;
        Ok(!self.is_scoped || landlock::is_out_of_scope(outsider))
    }

    fn arrange_descriptors(&self) -> Result<()> {
        let above = |number: fn(&Descriptor) -> RawFd| {
            self.descriptors
                .iter()
                .map(|fd| number(fd) + 1)
                .max()
                .unwrap_or(0)
        };
        let (above_targets, above_sources) = (above(|fd| fd.number), above(|fd| fd.source.get()));
        let close_from = |first: RawFd, how: u32| [first.word(), u32::MAX.word(), how.word(), 0];
        let limit = (&raw const self.descriptor_limit).word();
        // SAFETY: the first call makes the table private, so the rest cannot touch the host's
        // descriptors. The only pointer is to a limit.
        unsafe {
            self.keyed(
                Sysno::close_range,
                close_from(above_sources, libc::CLOSE_RANGE_UNSHARE),
            )?;
            self.keyed(Sysno::close_range, close_from(0, libc::CLOSE_RANGE_CLOEXEC))?;
            // First above every number that is about to be overwritten.
            for fd in self.descriptors {
                let args = [fd.source.get(), libc::F_DUPFD_CLOEXEC, above_targets, 0];
                fd.source
                    .set(self.keyed(Sysno::fcntl, args.map(i32::word))?);
            }
            for fd in self.descriptors {
                self.keyed(
                    Sysno::dup3,
                    [fd.source.get(), fd.number, 0, 0].map(i32::word),
                )?;
            }
            self.keyed(Sysno::prlimit64, [0, libc::RLIMIT_NOFILE.word(), limit, 0])?;
        }
        Ok(())
    }

    /// Makes one of the [`LAUNCH_CALLS`].
    ///
    /// # Safety
    /// As for [`raw::invoke`].
    unsafe fn keyed(&self, number: Sysno, [a, b, c, d]: [usize; 4]) -> Result<i32> {
        let [e, f] = self.key;
        // SAFETY: the caller's contract. None of these calls reads the last two arguments.
        unsafe { raw::invoke(number, &[a, b, c, d, e, f]) }
    }
}

/// Leaves the calling process with no capability and no way to gain one, even as root.
fn renounce_privileges() -> Result<()> {
    // SAFETY: these take only numbers.
    unsafe {
        call!(prctl, libc::PR_SET_NO_NEW_PRIVS, 1)?;
        // Ends at the last capability, or at once without CAP_SETPCAP. No-new-privs suffices then.
        let _ =
            (0..64).try_for_each(|number| call!(prctl, libc::PR_CAPBSET_DROP, number).map(drop));
    }
    drop_capabilities()
}

pub(crate) fn drop_capabilities() -> Result<()> {
    const VERSION_3: u32 = 0x2008_0522;
    let (mut header, sets) = ([VERSION_3, 0], [0_u32; 6]);
    // SAFETY: the pointers are to a header, and to the two triples of sets that version 3 reads.
    unsafe { call!(capset, header.as_mut_ptr(), sets.as_ptr()) }.map(drop)
}

/// The entry point of the first process, which gets an [`Image`].
pub(crate) extern "C" fn run(image: *mut c_void) -> c_int {
    // SAFETY: the keeper passes an `Image`, which lives until this process execs or ends.
    let image = unsafe { &*image.cast::<Image<'_>>() };
    let Err(failure) = image.become_guest();
    image.results.failure.set(Some(failure));
    // SAFETY: ends this process alone.
    let _ = unsafe { image.keyed(Sysno::exit, [127, 0, 0, 0]) };
    127
}
