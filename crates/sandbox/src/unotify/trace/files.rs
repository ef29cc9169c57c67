//! What Landlock will say to a call that names a file.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use difc_core::spec::is_own_entry;
use nix::errno::Errno;
use nix::unistd::{AccessFlags, Pid, access};
use syscalls::Sysno;

use crate::confine::shadow::{Need, ShadowRuleset};
use crate::files::{PathFd, own_link};
use crate::observe::Attempt;
use crate::procfs;
use crate::unotify::Caller;

/// What a call does with one of its paths.
#[derive(Clone, Copy, Debug)]
enum Use {
    Open(i32),
    Run,
    /// Asking whether it is there.
    Ask,
    Create,
    Remove,
    /// The new name of a rename, which may or may not be taken.
    Replace,
}

/// Each path of a call: the folder that it starts from, the argument that holds it, and its use.
fn paths(caller: &Caller<'_>) -> Vec<(RawFd, usize, Use)> {
    let at = |index: usize, how: Use| (caller.int(index), index + 1, how);
    let here = |index: usize, how: Use| (libc::AT_FDCWD, index, how);
    match caller.call {
        Sysno::openat => vec![at(0, Use::Open(caller.int(2)))],
        Sysno::execve => vec![here(0, Use::Run)],
        Sysno::execveat => vec![at(0, Use::Run)],
        Sysno::statx | Sysno::faccessat | Sysno::faccessat2 => vec![at(0, Use::Ask)],
        Sysno::chdir => vec![here(0, Use::Ask)],
        #[cfg(target_arch = "aarch64")]
        Sysno::fstatat => vec![at(0, Use::Ask)],
        Sysno::truncate => vec![here(0, Use::Open(libc::O_WRONLY))],
        Sysno::mkdirat | Sysno::mknodat => vec![at(0, Use::Create)],
        Sysno::symlinkat => vec![at(1, Use::Create)],
        Sysno::unlinkat => vec![at(0, Use::Remove)],
        // Landlock treats a new link to a file as it does a move.
        Sysno::linkat => vec![at(0, Use::Remove), at(2, Use::Create)],
        Sysno::renameat | Sysno::renameat2 => vec![at(0, Use::Remove), at(2, Use::Replace)],
        #[cfg(target_arch = "x86_64")]
        call => match call {
            Sysno::open => vec![here(0, Use::Open(caller.int(1)))],
            Sysno::creat => vec![here(0, Use::Open(libc::O_WRONLY | libc::O_CREAT))],
            Sysno::stat | Sysno::lstat | Sysno::access => vec![here(0, Use::Ask)],
            Sysno::newfstatat => vec![at(0, Use::Ask)],
            Sysno::mkdir | Sysno::mknod => vec![here(0, Use::Create)],
            Sysno::symlink => vec![here(1, Use::Create)],
            Sysno::unlink | Sysno::rmdir => vec![here(0, Use::Remove)],
            Sysno::link => vec![here(0, Use::Remove), here(1, Use::Create)],
            Sysno::rename => vec![here(0, Use::Remove), here(1, Use::Replace)],
            _ => Vec::new(),
        },
        #[cfg(not(target_arch = "x86_64"))]
        _ => Vec::new(),
    }
}

/// Reports what Landlock will deny. A call that fails for another reason is no denial.
pub(super) fn observe(caller: &Caller<'_>, shadow: &ShadowRuleset, first: Option<Pid>) {
    let judge = Judge {
        caller,
        shadow,
        first,
    };
    for (from, index, how) in paths(caller) {
        let Ok(path) = caller.path(caller.pointer(index)) else {
            return;
        };
        if caller.view.is_some() && is_given_by_view(caller, from, &path, how) {
            if let (Use::Run, Ok(program)) =
                (how, caller.open_path(from, &path, libc::AT_EMPTY_PATH))
            {
                judge.interpreter(program.as_fd());
            }
            continue;
        }
        let path = caller.as_seen_here(from, &path);
        let is_there = || path.symlink_metadata().is_ok();
        match how {
            Use::Open(flags) => judge.open(&path, flags),
            Use::Run => judge.run(&path),
            Use::Ask => judge.ask(&path),
            Use::Create if is_there() => return,
            Use::Remove if !is_there() => return,
            Use::Create | Use::Remove | Use::Replace => judge.entry(&path),
        };
    }
}

/// Whether the view lets a call do this. If not, what the real file would have allowed is a denial.
fn is_given_by_view(caller: &Caller<'_>, from: RawFd, path: &Path, how: Use) -> bool {
    let may = |path: &Path, mode: AccessFlags| {
        let file = caller.open_path(from, path, libc::AT_EMPTY_PATH)?;
        // Root's capabilities, which this thread lacks, would pass a cover.
        nix::unistd::eaccess(&own_link(file.as_fd()), mode)
    };
    let may_change_folder = || may(path.parent().unwrap_or(path), AccessFlags::W_OK).is_ok();
    let found = match how {
        _ if path.starts_with("/proc") || path.starts_with("/dev/fd") => return true,
        Use::Ask => may(path, AccessFlags::F_OK),
        Use::Run => may(path, AccessFlags::X_OK),
        Use::Open(flags) if flags & libc::O_ACCMODE == libc::O_RDONLY => {
            may(path, AccessFlags::R_OK)
        }
        Use::Open(_) => may(path, AccessFlags::W_OK),
        Use::Create | Use::Remove | Use::Replace => return may_change_folder(),
    };
    found.is_ok()
        || matches!(how, Use::Open(flags) if flags & libc::O_CREAT != 0 && found == Err(Errno::ENOENT) && may_change_folder())
}

struct Judge<'a> {
    caller: &'a Caller<'a>,
    shadow: &'a ShadowRuleset,
    first: Option<Pid>,
}

impl Judge<'_> {
    fn open(&self, path: &Path, flags: i32) -> Option<()> {
        const ONLY_NEW: i32 = libc::O_CREAT | libc::O_EXCL;
        if flags & libc::O_PATH != 0 {
            return None;
        }
        let Ok(place) = PathFd::open(path) else {
            return (flags & libc::O_CREAT != 0).then(|| self.entry(path))?;
        };
        let mode = flags & libc::O_ACCMODE;
        if flags & libc::O_TMPFILE == libc::O_TMPFILE {
            // The monitor serves C's `tmpfile` from the scratch folder.
            let is_served = flags & libc::O_EXCL != 0 && path == Path::new("/tmp");
            (!is_served).then(|| self.check(&place, Need::Entry, Attempt::Write))?
        } else if flags & ONLY_NEW == ONLY_NEW {
            None
        } else if place.is_folder() {
            (mode == libc::O_RDONLY).then(|| self.check(&place, Need::List, Attempt::Read))?
        } else if flags & libc::O_DIRECTORY != 0 {
            None
        } else if mode == libc::O_RDONLY && flags & libc::O_TRUNC == 0 {
            self.check(&place, Need::Read, Attempt::Read)
        } else {
            self.check(&place, Need::Write, Attempt::Write)
        }
    }

    fn ask(&self, path: &Path) -> Option<()> {
        self.check(&PathFd::open(path).ok()?, Need::Read, Attempt::Read)
    }

    fn run(&self, path: &Path) -> Option<()> {
        let program = PathFd::open(path).ok().filter(PathFd::is_file)?;
        access(&program.real, AccessFlags::X_OK).ok()?;
        self.check(&program, Need::Run, Attempt::Read);
        // Or the report would quote a file that the domain cannot read.
        let may_read = self.caller.view.is_none() && self.shadow.allows(&program.real, Need::Run);
        (self.caller.is_learning() || may_read).then(|| self.interpreter(program.as_fd()))?
    }

    /// The kernel opens a script's interpreter without a call that we could see.
    fn interpreter(&self, program: BorrowedFd<'_>) -> Option<()> {
        // By its handle, since its name may lead elsewhere by now.
        let mut options = File::options();
        let file = options
            .read(true)
            .custom_flags(libc::O_NONBLOCK)
            .open(own_link(program));
        let mut head = Vec::new();
        file.ok()?.take(256).read_to_end(&mut head).ok()?;
        let mut words = head.strip_prefix(b"#!")?.split(u8::is_ascii_whitespace);
        let interpreter = Path::new(OsStr::from_bytes(words.find(|word| !word.is_empty())?));
        if self.caller.view.is_some()
            && is_given_by_view(self.caller, libc::AT_FDCWD, interpreter, Use::Run)
        {
            return None;
        }
        let interpreter = self.caller.as_seen_here(libc::AT_FDCWD, interpreter);
        self.check(&PathFd::open(&interpreter).ok()?, Need::Run, Attempt::Read)
    }

    fn entry(&self, path: &Path) -> Option<()> {
        let (folder, name) = (PathFd::open(path.parent()?).ok()?, path.file_name()?);
        let is_possible = folder.is_folder() && !folder.real.starts_with("/proc");
        is_possible.then(|| {
            self.check(&folder, Need::Entry, |parent| {
                Attempt::CreateOrRemove(parent.join(name))
            })
        })?
    }

    fn check(
        &self,
        place: &PathFd,
        need: Need,
        act: impl FnOnce(PathBuf) -> Attempt,
    ) -> Option<()> {
        let mode = match need {
            Need::Write | Need::Entry => AccessFlags::W_OK,
            Need::Read | Need::List | Need::Run => AccessFlags::R_OK,
        };
        // This also passes over what is on no file system, such as a memfd.
        if self.caller.view.is_none() && self.shadow.allows(&place.real, need)
            || access(&place.real, mode).is_err()
        {
            return None;
        }
        let path = self.outside_own_proc(place)?;
        self.caller.observer.denied(act(path).into());
        Some(())
    }

    /// The path to report, unless it is a part of /proc that the caller has without a grant.
    fn outside_own_proc(&self, place: &PathFd) -> Option<PathBuf> {
        let Ok(beneath) = place.real.strip_prefix("/proc") else {
            return Some(place.real.clone());
        };
        let process = procfs::status(self.caller.thread, "Tgid")?;
        // We resolved /proc/self as ourselves.
        let ids = [
            &process,
            &Pid::this().to_string(),
            &self.caller.thread.to_string(),
        ];
        let Some(rest) = ids.iter().find_map(|id| beneath.strip_prefix(id).ok()) else {
            return Some(place.real.clone());
        };
        let is_first = self.first.is_some_and(|first| first.to_string() == process);
        let is_given = is_first && (place.is_folder() || is_own_entry(rest));
        let is_pipe = rest.starts_with("fd") && !place.is_folder();
        (!is_given && !is_pipe).then(|| Path::new("/proc/self").join(rest))
    }
}
