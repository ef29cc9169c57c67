//! The view of an instance that runs.

use std::collections::{BTreeSet, HashSet};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};
use nix::unistd::Pid;
use rustix::fs::{AtFlags, StatxFlags, statx};

use super::follow::Followed;
use super::handles::Handles;
use crate::error::Error;
use crate::files::current_path;
use crate::sys::script::{Op, Script};
use crate::sys::{from_rustix, namespaces, process};

/// The socket option that tells network namespaces apart.
const NAMESPACE: (i32, i32) = (libc::SOL_SOCKET, libc::SO_NETNS_COOKIE);

#[derive(Debug)]
pub struct View {
    handles: Handles,
    followed: Mutex<Followed>,
    /// The folders with a hidden file that some domain can write. A watch on one would report those writes.
    unwatchable: BTreeSet<PathBuf>,
    /// The ids, which are never reused, of mounts that have been found to be its own.
    known_mounts: Mutex<HashSet<u64>>,
    /// That option of its sockets.
    cookie: OnceLock<Vec<u8>>,
    uncovered: OnceLock<(PathBuf, Errno)>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl View {
    pub(super) fn new(
        handles: Handles,
        followed: Followed,
        unwatchable: BTreeSet<PathBuf>,
    ) -> Self {
        followed.show_sockets(&handles);
        Self {
            handles,
            followed: Mutex::new(followed),
            unwatchable,
            known_mounts: Mutex::default(),
            cookie: OnceLock::new(),
            uncovered: OnceLock::new(),
        }
    }

    /// A handle on what `path` leads to in the view, from the folder `base` if it is relative.
    pub(crate) fn open(
        &self,
        base: Option<BorrowedFd<'_>>,
        path: &Path,
        flags: OFlag,
    ) -> nix::Result<OwnedFd> {
        let plain = ResolveFlag::RESOLVE_NO_MAGICLINKS;
        let Some(base) = base else {
            return self.handles.open(path, flags, plain);
        };
        let how = OpenHow::new()
            .flags(OFlag::O_PATH | OFlag::O_CLOEXEC | flags)
            .resolve(plain | ResolveFlag::RESOLVE_BENEATH);
        match openat2(base, path, how) {
            // From `base`, an absolute link would lead to our root and not to the view's.
            Err(Errno::EXDEV | Errno::EAGAIN) => {
                self.handles
                    .open(&current_path(base)?.join(path), flags, plain)
            }
            opened => opened,
        }
    }

    /// Whether `object` was reached through one of its mounts, which then says whether it can be changed.
    pub(crate) fn holds(&self, object: BorrowedFd<'_>, thread: Pid) -> nix::Result<bool> {
        const UNIQUE_ID: StatxFlags = StatxFlags::from_bits_retain(0x4000);
        let ask = |kind| statx(object, "", AtFlags::EMPTY_PATH, kind).map_err(from_rustix);
        // Before Linux 6.8 there are only ids that are reused.
        let file = ask(UNIQUE_ID)?;
        let unique = (file.stx_mask & UNIQUE_ID.bits() != 0).then_some(file.stx_mnt_id);
        if unique.is_some_and(|id| lock(&self.known_mounts).contains(&id)) {
            return Ok(true);
        }
        let (table, wanted) = (
            std::fs::read(format!("/proc/{thread}/mountinfo")),
            format!("{} ", ask(StatxFlags::MNT_ID)?.stx_mnt_id),
        );
        let is_listed = table.is_ok_and(|table| {
            table
                .split(|&byte| byte == b'\n')
                .any(|line| line.starts_with(wanted.as_bytes()))
        });
        lock(&self.known_mounts).extend(unique.filter(|_| is_listed));
        Ok(is_listed)
    }

    /// Whether a watch on `object` tells nothing about a hidden file that a domain can write.
    pub(crate) fn may_watch(&self, object: BorrowedFd<'_>) -> nix::Result<bool> {
        let file = nix::sys::stat::fstat(object)?;
        let is_it = |folder: &PathBuf| {
            nix::sys::stat::lstat(folder)
                .is_ok_and(|other| (other.st_dev, other.st_ino) == (file.st_dev, file.st_ino))
        };
        Ok(!self.unwatchable.iter().any(is_it))
    }

    /// A new socket of its network namespace.
    pub(crate) fn socket(&self, family: i32, kind: i32) -> nix::Result<OwnedFd> {
        let network = self.handles.network.as_ref().ok_or(Errno::EACCES)?;
        let (script, slot) = self.handles.run(|script| {
            script.push(Op::Join(network.as_raw_fd()));
            script.push_opening(|slot| Op::Socket {
                family,
                kind,
                port: None,
                slot,
            })
        })?;
        script.take(slot).ok_or(Errno::EBADF)
    }

    /// Binds a Unix socket by a path of the view, which starts from `cwd` if it is relative.
    pub(crate) fn bind(
        &self,
        socket: &OwnedFd,
        cwd: &Path,
        path: &Path,
        ruleset: &OwnedFd,
    ) -> nix::Result<()> {
        let family = rustix::net::AddressFamily::UNIX.as_raw().to_ne_bytes();
        let write = |script: &mut Script| {
            script.push(Op::Join(self.handles.mounts.as_raw_fd()));
            if path.is_relative() {
                let cwd = script.text(cwd);
                script.push(Op::Enter(cwd));
            }
            let address = script.bytes(&[&family, path.as_os_str().as_encoded_bytes()].concat());
            script.push(Op::Bind {
                socket: socket.as_raw_fd(),
                address,
                ruleset: ruleset.as_raw_fd(),
            });
        };
        self.handles.run(write).map(drop)
    }

    /// Whether `socket` is of its network namespace, and so can reach nothing outside by an address.
    pub(crate) fn owns(&self, socket: BorrowedFd<'_>) -> nix::Result<bool> {
        if self.cookie.get().is_none() {
            let _ = self.cookie.set(namespaces::option(
                self.socket(libc::AF_UNIX, libc::SOCK_STREAM)?.as_fd(),
                NAMESPACE,
            )?);
        }
        Ok(Some(&namespaces::option(socket, NAMESPACE)?) == self.cookie.get())
    }

    /// The bytes that its own folders hold. Only for a view whose folders are limited.
    pub fn folder_bytes(&self) -> u64 {
        super::usage::of_folders(self.handles.skeleton.as_fd())
    }

    /// The bytes that its System V objects take.
    pub fn ipc_bytes(&self) -> u64 {
        super::usage::of_ipc(&self.handles.ipc_tables)
    }

    pub(crate) fn show_sockets(&self) {
        lock(&self.followed).show_sockets(&self.handles);
    }

    pub(super) fn has_covers(&self) -> bool {
        lock(&self.followed).has_covers()
    }

    pub(super) fn followed_paths(&self) -> BTreeSet<PathBuf> {
        lock(&self.followed).paths()
    }

    /// Catches up with the files outside. If a cover cannot be put back, the instance is killed.
    pub(super) fn refresh(&self) {
        if let Err(uncovered) = lock(&self.followed).refresh(&self.handles) {
            let _ = self.uncovered.set(uncovered);
            let _ = process::signal(self.handles.first.as_fd(), libc::SIGKILL);
        }
    }

    /// Why the instance was killed, if it was for that reason.
    pub fn failure(&self) -> Option<Error> {
        let (path, errno) = self.uncovered.get()?;
        Some(Error::cannot(
            format!(
                "keep `{}` from a domain after it was replaced",
                path.display()
            ),
            *errno,
        ))
    }
}
