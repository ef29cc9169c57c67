//! Unix sockets that a grant names. They are found by real path and used through a handle, so a
//! symbolic link that a domain plants leads nowhere.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use difc_core::net::Address;
use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, openat};
use nix::sys::socket::{self, AddressFamily, SockFlag, SockType, UnixAddr};
use nix::sys::stat::{self, FileStat, Mode};
use nix::unistd::{UnlinkatFlags, unlinkat};

use super::address::Where;
use super::caller::Caller;
use super::copies::{Use, remember};
use super::sockets::{is_own, leave_to_landlock};
use super::{Grants, State, connecting, rights, stand_ins};
use crate::files::{FileTree, PathFd, own_link};
use crate::observe::{Attempt, Denial};
use crate::procfs;
use crate::sys::notify::Answer;
use crate::sys::{landlock, namespaces};
use crate::view::View;

/// The sockets that an instance serves. Those that the monitor made go when this does.
#[derive(Debug, Default)]
pub(crate) struct Sockets(Mutex<Served>);

#[derive(Debug, Default)]
struct Served {
    made: Vec<Made>,
    /// What the instance bound by itself, and so may connect to.
    own: VecDeque<Where>,
    /// The files of the sockets at which it listens in its view.
    files: VecDeque<OwnedFd>,
}

#[derive(Debug)]
struct Made {
    folder: OwnedFd,
    real: PathBuf,
    socket: u64,
    file: u64,
}

fn real_path(handle: &OwnedFd) -> nix::Result<PathBuf> {
    nix::fcntl::readlink(&own_link(handle.as_fd())).map(PathBuf::from)
}

fn socket_file(folder: &OwnedFd, name: &OsStr) -> Option<FileStat> {
    let file = stat::fstatat(folder, name, AtFlags::AT_SYMLINK_NOFOLLOW).ok()?;
    (file.st_mode & libc::S_IFMT == libc::S_IFSOCK).then_some(file)
}

/// The folder of a path that the caller gave, and the path's real form.
fn entry(caller: &Caller<'_>, path: &Path) -> nix::Result<(OwnedFd, PathBuf)> {
    let name = path.file_name().ok_or(Errno::EADDRINUSE)?;
    let folder = caller.follow(&Path::new(".").join(path).with_file_name("."))?;
    let real = real_path(&folder)?.join(name);
    Ok((folder, real))
}

/// The socket that the caller means by `path`, and its real path.
fn find(caller: &Caller<'_>, grants: &Grants, path: &Path) -> nix::Result<(PathBuf, OwnedFd)> {
    let found = caller
        .follow(path)
        .and_then(|file| Ok((real_path(&file)?, file)));
    if caller.view.is_none() {
        return found;
    }
    // A view has at most a stand-in for a granted socket.
    let real = found
        .as_ref()
        .map(|(real, _)| real.clone())
        .or_else(|_| entry(caller, path).map(|(_, real)| real));
    match real {
        Ok(real) if grants.network.connect.sockets.contains(&real) => {
            Ok((real.clone(), PathFd::at_real_path(&real, false)?.into()))
        }
        _ => found.inspect_err(|_| {
            let outside = PathFd::open(&caller.as_seen_here(libc::AT_FDCWD, path))
                .ok()
                .filter(|_| caller.is_traced());
            outside.into_iter().for_each(|socket| {
                caller
                    .observer
                    .denied(Attempt::Connect(Address::Unix(socket.real)).into())
            });
        }),
    }
}

/// Binds by the path that the caller gave, so that `getsockname` returns it. The caller could have that lead
/// elsewhere by now, so it is done by a thread that can make a socket in `folder` alone.
fn bind_as_named(
    socket: &OwnedFd,
    folder: &OwnedFd,
    (cwd, path): (&Path, &Path),
    view: Option<&View>,
) -> nix::Result<()> {
    let ruleset = landlock::sockets_only_in(folder.as_fd())?;
    if let Some(view) = view {
        return view.bind(socket, cwd, path, &ruleset);
    }
    namespaces::on_a_thread(|| {
        nix::sched::unshare(nix::sched::CloneFlags::CLONE_FS)?;
        stat::umask(Mode::empty());
        if path.is_relative() {
            nix::unistd::chdir(cwd)?;
        }
        landlock::enter(&ruleset)?;
        socket::bind(socket.as_raw_fd(), &UnixAddr::new(path)?)
    })
}

impl Sockets {
    fn lock(&self) -> MutexGuard<'_, Served> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn connect(
        &self,
        caller: &Caller<'_>,
        grants: &Grants,
        state: &State,
        given: &Where,
    ) -> nix::Result<Answer> {
        let (real, file) = match given {
            Where::Path(path) => {
                let (real, file) = find(caller, grants, path)?;
                (Where::Path(real), Some(file))
            }
            other => (other.clone(), None),
        };
        let act = match (&real, &file) {
            (Where::Path(path), Some(file)) if grants.network.connect.sockets.contains(path) => {
                if state.copies.released(caller, Use::Connecting).is_some() {
                    return Err(Errno::EISCONN);
                }
                caller
                    .observer
                    .allowed(Attempt::Connect(Address::Unix(path.clone())));
                let address = UnixAddr::new(&own_link(file.as_fd()))?;
                let socket = state.copies.get(caller)?;
                return connecting::connect(caller, (grants, state), &socket, &address);
            }
            (Where::Path(path), _) => Attempt::Connect(Address::Unix(path.clone())),
            (Where::Abstract(name), _) => {
                let name = OsStr::from_bytes(name).display();
                Attempt::Syscall(format!("connect, to the abstract socket {name}"))
            }
            _ => return Err(Errno::EINVAL),
        };
        if grants.own_loopback && !grants.landlock_sees_connect {
            let socket = state.copies.get(caller)?;
            let own = match (&real, &file) {
                (Where::Abstract(name), _) if is_own(caller, &socket)? => {
                    Some(UnixAddr::new_abstract(name)?)
                }
                (_, Some(file)) if self.serves(file) => {
                    Some(UnixAddr::new(&own_link(file.as_fd()))?)
                }
                _ => None,
            };
            if let Some(address) = own {
                return connecting::connect(caller, (grants, state), &socket, &address);
            }
        }
        state.copies.release(caller, Use::Connecting);
        if self.lock().own.contains(&real) {
            return leave_to_landlock(grants);
        }
        let denial = Denial::from(act);
        // Such as the name service's cache, through which `learn` would not see the look-ups.
        let is_probe = denial.is_probe;
        caller.observer.denied(denial);
        if caller.is_learning() && is_probe {
            Err(Errno::EACCES)
        } else {
            leave_to_landlock(grants)
        }
    }

    pub(super) fn bind(
        &self,
        caller: &Caller<'_>,
        grants: &Grants,
        state: &State,
        given: &Where,
    ) -> nix::Result<Answer> {
        let Where::Path(path) = given else {
            remember(&mut self.lock().own, given.clone());
            return stand_ins::bind(caller, (grants, state), given, false);
        };
        let (mut folder, real) = entry(caller, path)?;
        remember(&mut self.lock().own, Where::Path(real.clone()));
        // A grant wins over a folder of its own.
        let is_granted = grants.network.listen.sockets.contains(&real);
        if let (Some(_), true, Some(parent)) = (caller.view, is_granted, real.parent()) {
            folder = PathFd::at_real_path(parent, false)?.into();
        }
        let is_writable = match is_granted {
            true => FileTree::any_holds(grants.writable().iter(), folder.as_fd())?,
            false => rights::may_change(caller, grants, folder.as_fd())?,
        };
        if is_writable && !grants.stand_ins.ports {
            return Ok(Answer::Continue);
        }
        if !is_writable && !is_granted {
            return caller.refuse(Attempt::Listen(Address::Unix(real)), Errno::EACCES);
        }

        let name = real.file_name().ok_or(Errno::EINVAL)?;
        let address = UnixAddr::new(&own_link(folder.as_fd()).join(name))?;
        // With no write grant, the program could not clear away what a crash has left.
        if !is_writable && socket_file(&folder, name).is_some() && is_abandoned(&address)? {
            unlinkat(&folder, name, UnlinkatFlags::NoRemoveDir)?;
        }
        let socket = state.copies.get(caller)?;
        // The file takes its mode from the socket.
        let mask = procfs::status(caller.thread, "Umask");
        let mask = mask.and_then(|mask| u32::from_str_radix(&mask, 8).ok());
        let inode = stat::fstat(&*socket)?;
        if inode.st_mode & libc::S_IFMT != libc::S_IFSOCK {
            return Err(Errno::ENOTSOCK);
        }
        socket::getsockname::<UnixAddr>(socket.as_raw_fd())?;
        stat::fchmod(
            &*socket,
            Mode::from_bits_truncate(0o777 & !mask.unwrap_or(0o077)),
        )?;
        let cwd = caller.as_seen_here(libc::AT_FDCWD, Path::new(""));
        bind_as_named(
            &socket,
            &folder,
            (&cwd, path),
            caller.view.filter(|_| is_writable),
        )
        .or_else(|_| socket::bind(socket.as_raw_fd(), &address))?;
        if is_writable {
            return Ok(Answer::Value(0));
        }
        caller.view.into_iter().for_each(View::show_sockets);

        let file = socket_file(&folder, name).map_or(0, |file| file.st_ino);
        let mut served = self.lock();
        served.made.retain(|made| made.real != real);
        served.made.push(Made {
            folder,
            real,
            socket: inode.st_ino,
            file,
        });
        Ok(Answer::Value(0))
    }

    /// The file of a socket that the monitor made for the instance, if `object` is that or a view's stand-in for it.
    pub(super) fn made_at(&self, caller: &Caller<'_>, object: &OwnedFd) -> Option<OwnedFd> {
        let served = self.lock();
        let real = served.made.first().and_then(|_| real_path(object).ok())?;
        let made = served.made.iter().find(|made| made.real == real)?;
        let file = openat(
            &made.folder,
            real.file_name()?,
            OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC,
            Mode::empty(),
        )
        .ok()?;
        let found = stat::fstat(&file).ok()?;
        caller
            .id_valid(file)
            .ok()
            .filter(|_| found.st_ino == made.file && found.st_mode & libc::S_IFMT == libc::S_IFSOCK)
    }

    /// Remembers the file of a socket that listens in the view, if it is a Unix socket with one.
    pub(super) fn note_served(&self, socket: &OwnedFd) {
        namespaces::file_of(socket.as_fd())
            .into_iter()
            .for_each(|file| remember(&mut self.lock().files, file));
    }

    fn serves(&self, file: &OwnedFd) -> bool {
        let identity = |file: &OwnedFd| {
            stat::fstat(file)
                .ok()
                .map(|file| (file.st_dev, file.st_ino))
        };
        self.lock()
            .files
            .iter()
            .any(|own| identity(own).is_some() && identity(own) == identity(file))
    }

    /// Where a socket is that says it is bound to `path`.
    pub(super) fn path_of(&self, caller: &Caller<'_>, socket: &OwnedFd, path: &Path) -> PathBuf {
        let inode = stat::fstat(socket).map(|stat| stat.st_ino);
        let served = self.lock();
        match served.made.iter().find(|made| Ok(made.socket) == inode) {
            Some(made) => made.real.clone(),
            None => entry(caller, path).map_or_else(|_| path.into(), |(_, real)| real),
        }
    }
}

/// Asks with a datagram socket, which a live server of streams turns away without noticing.
fn is_abandoned(address: &UnixAddr) -> nix::Result<bool> {
    let (family, flags) = (AddressFamily::Unix, SockFlag::SOCK_CLOEXEC);
    let probe = socket::socket(family, SockType::Datagram, flags, None)?;
    Ok(socket::connect(probe.as_raw_fd(), address) == Err(Errno::ECONNREFUSED))
}

impl Drop for Sockets {
    fn drop(&mut self) {
        for made in &self.lock().made {
            let name = made.real.file_name().unwrap_or_default();
            if socket_file(&made.folder, name).is_some_and(|file| file.st_ino == made.file) {
                let _ = unlinkat(&made.folder, name, UnlinkatFlags::NoRemoveDir);
            }
        }
    }
}
