//! What a template does to make a copy of itself, and what the copy does to leave it behind.

use std::ffi::{c_int, c_long};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::ptr;

use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::stat::Mode;

/// Gives the child's id, or `None` in the child. Handlers from `pthread_atfork` run.
///
/// # Safety
/// The process must have one thread.
pub unsafe fn fork() -> io::Result<Option<i32>> {
    // SAFETY: with one thread, no lock is held by a thread that the child lacks.
    let pid = Errno::result(unsafe { libc::fork() })?;
    Ok((pid != 0).then_some(pid))
}

/// Signals one child that has not been reaped.
pub fn signal_child(pid: i32, signal: c_int) {
    if pid > 0 {
        // SAFETY: takes only numbers.
        unsafe { libc::kill(pid, signal) };
    }
}

/// Collects a child that has ended, with its wait status. ECHILD means that there is no child.
pub fn reap(wait: bool) -> nix::Result<Option<(i32, i32)>> {
    let (mut status, hang) = (0, if wait { 0 } else { libc::WNOHANG });
    // SAFETY: the pointer is to an int.
    let pid = Errno::result(unsafe { libc::waitpid(-1, &raw mut status, hang | libc::__WALL) })?;
    Ok((pid != 0).then_some((pid, status)))
}

/// Writes out what C and Rust have buffered for their streams.
pub fn flush_streams() {
    let _ = io::stdout().flush();
    // SAFETY: null stands for every stream.
    unsafe { libc::fflush(ptr::null_mut()) };
}

/// Ends the process without running exit handlers, which belong to the template.
pub fn exit(code: c_int) -> ! {
    // SAFETY: touches no memory.
    unsafe { libc::_exit(code) }
}

/// The signals of a template, which it reads instead of taking them.
#[derive(Debug)]
pub struct Diverted {
    /// Where they arrive.
    pub signals: SignalFd,
    mask: SigSet,
    on_child: SigAction,
}

impl Diverted {
    /// Diverts all but those that stop a job, until this is dropped.
    pub fn new() -> io::Result<Self> {
        let mut all = SigSet::all();
        for stop in [Signal::SIGTSTP, Signal::SIGTTIN, Signal::SIGTTOU] {
            all.remove(stop);
        }
        let signals = SignalFd::with_flags(&all, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        let mask = all.thread_swap_mask(nix::sys::signal::SigmaskHow::SIG_SETMASK)?;
        // While SIGCHLD is ignored, the kernel discards exit statuses.
        let default = SigAction::new(SigHandler::SigDfl, SaFlags::empty(), SigSet::empty());
        // SAFETY: installs no code.
        let on_child = unsafe { sigaction(Signal::SIGCHLD, &default) }?;
        Ok(Self {
            signals,
            mask,
            on_child,
        })
    }
}

impl Drop for Diverted {
    fn drop(&mut self) {
        // SAFETY: puts back what the program had installed.
        let _ = unsafe { sigaction(Signal::SIGCHLD, &self.on_child) };
        let _ = self.mask.thread_set_mask();
    }
}

/// A Landlock ruleset that takes no file or port away. Each process that enters it gets a layer of
/// its own, from which it can neither signal nor inspect any process outside.
#[derive(Debug)]
pub struct Layer(OwnedFd);

impl Layer {
    /// Makes the ruleset.
    pub fn new() -> io::Result<Self> {
        // A layer that does not grant this right keeps files from moving between folders.
        const REFER: u64 = 1 << 13;
        const SCOPES: u64 = 0b11;
        const PATH_BENEATH: c_int = 1;
        #[repr(C, packed)]
        struct Rule(u64, RawFd);
        let root = open("/", OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())?;
        let (handled, rule) = ([REFER, 0, SCOPES], Rule(REFER, root.as_raw_fd()));
        // SAFETY: both structures have the kernel's layout, and the first call makes a descriptor.
        unsafe {
            let create = |size: usize| {
                Errno::result(libc::syscall(
                    libc::SYS_landlock_create_ruleset,
                    &raw const handled,
                    size,
                    0,
                ))
            };
            let fd = match create(size_of_val(&handled)) {
                // On a kernel with no scopes, the monitor keeps a copy's signals from its template.
                Err(Errno::E2BIG | Errno::EINVAL) => create(size_of_val(&REFER)),
                created => created,
            };
            let fd = RawFd::try_from(fd?).map_err(io::Error::other)?;
            let layer = Self(OwnedFd::from_raw_fd(fd));
            let rule = &raw const rule;
            Errno::result(libc::syscall(
                libc::SYS_landlock_add_rule,
                fd,
                PATH_BENEATH,
                rule,
                0,
            ))?;
            Ok(layer)
        }
    }

    /// Confines the calling thread, and all that it starts.
    pub fn enter(&self) -> io::Result<()> {
        // SAFETY: takes only numbers.
        check(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, self.0.as_raw_fd(), 0) })
    }
}

/// Seeds `rand`, `random` and `drand48` from the kernel.
pub fn reseed() -> io::Result<()> {
    unsafe extern "C" {
        fn srandom(seed: libc::c_uint);
    }
    let mut seeds = [0_u32; 2];
    // SAFETY: the pointer and length describe `seeds`, and the rest take only numbers.
    unsafe {
        Errno::result(libc::getrandom(
            seeds.as_mut_ptr().cast(),
            size_of_val(&seeds),
            0,
        ))?;
        // Also `rand`, in glibc.
        srandom(seeds[0]);
        libc::srand48(seeds[1].into());
    }
    Ok(())
}

/// Makes the standard stream `number` refer to `stream`.
pub fn replace_stream(number: RawFd, stream: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: nothing owns a standard stream, and it stays open.
    check(unsafe { libc::dup2(stream.as_raw_fd(), number.clamp(0, 2)) }.into())
}

/// Gives descriptor `number`, which is open only for reading, an offset and flags of its own.
pub fn unshare_descriptor(number: RawFd) -> io::Result<()> {
    // SAFETY: these take only numbers, and `number` goes on referring to the same file.
    unsafe {
        let flags = Errno::result(libc::fcntl(number, libc::F_GETFL))? & !libc::O_NOFOLLOW;
        let link = format!("/proc/self/fd/{number}");
        let own = open(link.as_str(), OFlag::from_bits_retain(flags), Mode::empty())?;
        // Devices have no offset.
        if let offset @ 1.. = libc::lseek(number, 0, libc::SEEK_CUR) {
            Errno::result(libc::lseek(own.as_raw_fd(), offset, libc::SEEK_SET))?;
        }
        let closes = libc::fcntl(number, libc::F_GETFD) & libc::FD_CLOEXEC != 0;
        let flags = if closes { libc::O_CLOEXEC } else { 0 };
        check(libc::dup3(own.as_raw_fd(), number, flags).into())
    }
}

/// Whether a folder is empty. No name from it stays in memory.
pub fn is_empty(folder: BorrowedFd<'_>) -> io::Result<bool> {
    /// The records of `.` and `..`.
    const DOTS: c_long = 48;
    let mut records = [0_u64; 64];
    // SAFETY: the pointer and length describe `records`.
    unsafe {
        Errno::result(libc::lseek(folder.as_raw_fd(), 0, libc::SEEK_SET))?;
        let (room, size) = (records.as_mut_ptr(), size_of_val(&records));
        let len = libc::syscall(libc::SYS_getdents64, folder.as_raw_fd(), room, size);
        ptr::write_volatile(&raw mut records, [0; 64]);
        Ok(Errno::result(len)? <= DOTS)
    }
}

fn check(result: c_long) -> io::Result<()> {
    Ok(Errno::result(result).map(drop)?)
}
