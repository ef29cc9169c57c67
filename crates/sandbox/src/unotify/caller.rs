//! The guest thread behind a routed call. Whatever is read from it is copied once and then used,
//! so that the guest's other threads cannot change it between the check and the act.

use std::ffi::OsStr;
use std::io::IoSliceMut;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{self, OFlag};
use nix::sys::stat::{Mode, fstat, stat};
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;
use syscalls::Sysno;

use crate::files::{PathFd, open_without_magic_links};
use crate::observe::{Attempt, Observer, Watch};
use crate::procfs;
use crate::sys::notify::{Answer, Listener};
use crate::sys::process;
use crate::view::View;

const PATH_MAX: usize = 4096;

/// Not for the guest: the call is to be made again from the start, on a thread that may wait.
pub(super) const MUST_WAIT: Errno = Errno::ENOTRECOVERABLE;

#[derive(Debug)]
pub(crate) struct Caller<'a> {
    pub call: Sysno,
    pub thread: Pid,
    pub observer: &'a dyn Observer,
    pub view: Option<&'a View>,
    watch: Watch,
    may_wait: bool,
    args: [u64; 6],
    id: u64,
    listener: &'a Listener,
}

/// A file as a system call names it.
#[derive(Debug)]
pub(super) enum Target {
    Descriptor(RawFd),
    Path {
        from: RawFd,
        address: u64,
        flags: i32,
    },
}

impl<'a> Caller<'a> {
    pub(super) fn new(
        listener: &'a Listener,
        call: &libc::seccomp_notif,
        (observer, watch): (&'a dyn Observer, Watch),
        view: Option<&'a View>,
        may_wait: bool,
    ) -> nix::Result<Self> {
        Ok(Self {
            call: call
                .data
                .nr
                .try_into()
                .ok()
                .and_then(Sysno::new)
                .ok_or(Errno::ENOSYS)?,
            thread: Pid::from_raw(call.pid.cast_signed()),
            observer,
            view,
            watch,
            may_wait,
            args: call.data.args,
            id: call.id,
            listener,
        })
    }

    pub(crate) fn args(&self) -> &[u64; 6] {
        &self.args
    }

    pub(super) fn is_traced(&self) -> bool {
        self.watch >= Watch::Denials
    }

    pub(crate) fn is_learning(&self) -> bool {
        self.watch == Watch::Learning
    }

    /// Reports a denial and fails the call. Under `learn`, what a grant would allow goes ahead.
    pub(super) fn refuse(&self, act: Attempt, errno: Errno) -> nix::Result<Answer> {
        let goes_ahead = self.is_learning() && !matches!(act, Attempt::Syscall(_));
        self.observer.denied(act.into());
        if goes_ahead {
            Ok(Answer::Continue)
        } else {
            Err(errno)
        }
    }

    /// The same for a file, which no grant would help with unless it is an ordinary one or a folder.
    pub(super) fn refuse_on(
        &self,
        object: BorrowedFd<'_>,
        act: fn(PathBuf) -> Attempt,
        errno: Errno,
    ) -> nix::Result<Answer> {
        match PathFd::open(&crate::files::own_link(object)) {
            Ok(file) if (file.is_file() || file.is_folder()) && file.real.exists() => {
                self.refuse(act(file.real), errno)
            }
            _ => Err(errno),
        }
    }

    /// To be called before each wait. It fails if this thread may not, or the caller has gone.
    pub(super) fn before_waiting(&self) -> nix::Result<()> {
        if self.may_wait {
            self.id_valid(())
        } else {
            Err(MUST_WAIT)
        }
    }

    pub(crate) fn pointer(&self, index: usize) -> u64 {
        self.args[index]
    }

    #[expect(
        clippy::cast_possible_truncation,
        reason = "the kernel ignores the upper half too"
    )]
    pub(crate) fn int(&self, index: usize) -> i32 {
        self.args[index] as i32
    }

    /// Passes on what was got through the thread's id, once sure that the id was still its own.
    pub(super) fn id_valid<T>(&self, value: T) -> nix::Result<T> {
        self.listener.still_waiting(self.id).map(|()| value)
    }

    /// Reads as much of `buffer` as is mapped.
    pub(super) fn read(&self, address: u64, buffer: &mut [u8]) -> nix::Result<usize> {
        let base = address.try_into().map_err(|_| Errno::EFAULT)?;
        let remote = [RemoteIoVec {
            base,
            len: buffer.len(),
        }];
        match process_vm_readv(self.thread, &mut [IoSliceMut::new(buffer)], &remote) {
            // Docker 20.10 and its contemporaries refuse that call. This file takes the same right.
            Err(Errno::EPERM | Errno::ENOSYS) => {
                let path = format!("/proc/{}/mem", self.thread);
                let memory = fcntl::open(
                    path.as_str(),
                    OFlag::O_RDONLY | OFlag::O_CLOEXEC,
                    Mode::empty(),
                )
                .map_err(|_| Errno::EPERM)?;
                let offset = address.try_into().map_err(|_| Errno::EFAULT)?;
                nix::sys::uio::pread(memory, buffer, offset).map_err(|_| Errno::EFAULT)
            }
            read => read,
        }
    }

    pub(crate) fn bytes(&self, address: u64, length: usize) -> nix::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        let is_whole = self.read(address, &mut bytes)? == length;
        is_whole.then_some(bytes).ok_or(Errno::EFAULT)
    }

    /// Copies a result to the caller. The file stays that of its memory, even if its id is reused.
    pub(super) fn write(&self, address: u64, bytes: &[u8]) -> nix::Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        let path = format!("/proc/{}/mem", self.thread);
        let memory = fcntl::open(
            path.as_str(),
            OFlag::O_WRONLY | OFlag::O_CLOEXEC,
            Mode::empty(),
        )?;
        let offset = address.try_into().map_err(|_| Errno::EFAULT)?;
        let written = nix::sys::uio::pwrite(self.id_valid(memory)?, bytes, offset);
        (written == Ok(bytes.len()))
            .then_some(())
            .ok_or(Errno::EFAULT)
    }

    /// An array of `long`, or `None` for a null pointer. Opening the target checks that the id is still valid.
    pub(super) fn longs<const N: usize>(&self, index: usize) -> nix::Result<Option<[i64; N]>> {
        if self.pointer(index) == 0 {
            return Ok(None);
        }
        let mut longs = [[0; 8]; N];
        let bytes = longs.as_flattened_mut();
        if self.read(self.pointer(index), bytes)? < bytes.len() {
            return Err(Errno::EFAULT);
        }
        Ok(Some(longs.map(i64::from_ne_bytes)))
    }

    pub(crate) fn path(&self, address: u64) -> nix::Result<PathBuf> {
        let mut buffer = [0; PATH_MAX];
        let filled = self.read(address, &mut buffer)?;
        match buffer[..filled].iter().position(|&byte| byte == 0) {
            Some(end) => Ok(OsStr::from_bytes(&buffer[..end]).into()),
            None if filled == PATH_MAX => Err(Errno::ENAMETOOLONG),
            None => Err(Errno::EFAULT),
        }
    }

    /// Where /proc shows one of the caller's descriptors, or its working folder.
    pub(crate) fn link(&self, fd: RawFd) -> String {
        match fd {
            libc::AT_FDCWD => format!("/proc/{}/cwd", self.thread),
            _ => format!("/proc/{}/fd/{fd}", self.thread),
        }
    }

    fn handle(&self, fd: RawFd) -> nix::Result<OwnedFd> {
        fcntl::open(
            self.link(fd).as_str(),
            OFlag::O_PATH | OFlag::O_CLOEXEC,
            Mode::empty(),
        )
        .map_err(|errno| {
            if errno == Errno::ENOENT {
                Errno::EBADF
            } else {
                errno
            }
        })
    }

    /// A handle on the file that the caller means, resolved as the kernel would for the caller.
    pub(super) fn open(&self, target: &Target) -> nix::Result<OwnedFd> {
        let object = match *target {
            Target::Descriptor(..0) => Err(Errno::EBADF),
            Target::Descriptor(fd) => self.handle(fd),
            Target::Path {
                from,
                address,
                flags,
            } => self.open_path(from, &self.path(address)?, flags),
        };
        self.id_valid(object?)
    }

    /// A handle on what a path leads to from the caller's working folder.
    pub(super) fn follow(&self, path: &Path) -> nix::Result<OwnedFd> {
        self.id_valid(self.open_path(libc::AT_FDCWD, path, 0)?)
    }

    /// A path by which we reach what the caller names. It is good for reports, not for decisions.
    pub(crate) fn as_seen_here(&self, from: RawFd, path: &Path) -> PathBuf {
        let (from, path) = through_descriptor(path).unwrap_or((from, path));
        let mut whole = PathBuf::from(self.link(from));
        if self.view.is_some() {
            // That link would lead into the view.
            whole = whole.read_link().unwrap_or_default();
        }
        whole.extend(path);
        whole
    }

    pub(crate) fn open_path(&self, from: RawFd, path: &Path, flags: i32) -> nix::Result<OwnedFd> {
        if flags & !(libc::AT_SYMLINK_NOFOLLOW | libc::AT_EMPTY_PATH) != 0 {
            return Err(Errno::EINVAL);
        }
        let follow = flags & libc::AT_SYMLINK_NOFOLLOW == 0;
        let (from, path, may_be_empty) = match through_descriptor(path) {
            // Unfollowed, this is the link in /proc, which no grant covers.
            Some((_, rest)) if !follow && rest.as_os_str().is_empty() => return Err(Errno::EPERM),
            Some((fd, rest)) => (fd, rest, true),
            None => (from, path, flags & libc::AT_EMPTY_PATH != 0),
        };
        if path.as_os_str().is_empty() {
            return if may_be_empty {
                self.handle(from)
            } else {
                Err(Errno::ENOENT)
            };
        }
        let base = path.is_relative().then(|| self.handle(from)).transpose()?;
        let last = if follow {
            OFlag::empty()
        } else {
            OFlag::O_NOFOLLOW
        };
        if let Some(view) = self.view {
            return view.open(base.as_ref().map(AsFd::as_fd), path, last);
        }
        // Any other way into /proc/self would lead to the monitor's descriptors.
        open_without_magic_links(
            base.as_ref().map_or(fcntl::AT_FDCWD, AsFd::as_fd),
            path,
            last,
        )
    }

    /// One of the caller's open files itself, where the host lets us take it.
    pub(super) fn borrow(&self, fd: RawFd) -> nix::Result<OwnedFd> {
        let copy = |pidfd: OwnedFd| process::copy_descriptor(self.id_valid(pidfd)?.as_fd(), fd);
        match process::open_thread(self.thread) {
            Err(Errno::EINVAL) => {}
            pidfd => return copy(pidfd?),
        }
        // An older kernel lends only the first thread's, and this thread may have a table of its own.
        let file = copy(process::open(
            procfs::process_of(self.thread).ok_or(Errno::ESRCH)?,
        )?)?;
        let (lent, meant) = (fstat(&file)?, stat(self.link(fd).as_str())?);
        ((lent.st_dev, lent.st_ino) == (meant.st_dev, meant.st_ino))
            .then_some(file)
            .ok_or(Errno::EPERM)
    }

    /// Puts `fd` in the place of one of the caller's descriptors.
    pub(super) fn replace(
        &self,
        number: RawFd,
        fd: BorrowedFd<'_>,
        cloexec: bool,
    ) -> nix::Result<()> {
        self.listener
            .install(self.id, fd, Some(number), cloexec)
            .map(drop)
    }

    /// Ends the call by giving the caller `fd`, and returns its number there.
    pub(crate) fn give(&self, fd: BorrowedFd<'_>, cloexec: bool) -> nix::Result<RawFd> {
        self.listener.answer_with(self.id, fd, cloexec)
    }
}

/// Splits a path that starts at one of the caller's descriptors, as libc's own often do.
fn through_descriptor(path: &Path) -> Option<(RawFd, &Path)> {
    let streams = ["/dev/stdin", "/dev/stdout", "/dev/stderr"];
    if let Some((fd, _)) = (0..).zip(streams).find(|(_, name)| path == Path::new(name)) {
        return Some((fd, Path::new("")));
    }
    let folders = ["/proc/self/fd", "/proc/thread-self/fd", "/dev/fd"];
    let mut rest = folders
        .iter()
        .find_map(|folder| path.strip_prefix(folder).ok())?
        .components();
    let fd = rest.next()?.as_os_str().to_str()?.parse::<RawFd>().ok()?;
    (fd >= 0).then_some((fd, rest.as_path()))
}
