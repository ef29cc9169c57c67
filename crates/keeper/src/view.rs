//! The steps that build a private view, or mend one. The host works them out beforehand, as a [`Script`].

use core::cell::Cell;
use core::ffi::{CStr, c_int, c_void};
use core::mem::{ManuallyDrop, zeroed};

use crate::raw::{self, Fd, RawFd, call};
use crate::{Errno, Result, landlock};

/// Where a C string, or a message, lies in [`Script::text`].
#[derive(Clone, Copy, Debug)]
pub struct Text {
    pub start: usize,
    /// With the final zero.
    pub length: usize,
}

/// A position in [`Script::slots`].
pub type Slot = usize;

#[derive(Clone, Copy, Debug)]
pub enum Op {
    Write {
        path: Text,
        content: Text,
    },
    /// Enters the namespace that a descriptor refers to.
    Join(RawFd),
    /// Takes a copy of the mount namespace.
    UnshareMounts,
    /// `mount(2)`.
    Mount {
        kind: Text,
        path: Text,
        flags: u64,
        options: Text,
    },
    /// Makes a folder, or an empty file of the type in `mode`.
    Make {
        path: Text,
        mode: u32,
    },
    Link {
        path: Text,
        target: Text,
    },
    /// Clones the mounts at `path`. That has to be the file with this device and inode, or else be
    /// reached through no symbolic link.
    Clone {
        path: Text,
        identity: Option<(u64, u64)>,
        attributes: u64,
    },
    /// Attaches the last clone, through no symbolic link.
    Attach {
        path: Text,
    },
    /// Attaches it in place of the mount on `name` in `folder`. Before Linux 6.5, neither is there for a moment.
    Replace {
        folder: Text,
        name: Text,
    },
    /// Adds a Landlock rule.
    Allow {
        path: Text,
        rights: u64,
    },
    /// Sends requests to the kernel's routing socket.
    Netlink(Text),
    /// With a `port`, the socket is bound to that on every IPv4 address.
    Socket {
        family: i32,
        kind: i32,
        port: Option<u16>,
        slot: Slot,
    },
    Open {
        path: Text,
        flags: i32,
        slot: Slot,
    },
    /// Binds a socket of the host's with no umask, and under a Landlock ruleset. Both stay in force.
    Bind {
        socket: RawFd,
        address: Text,
        ruleset: RawFd,
    },
    Enter(Text),
    /// Makes the working folder the root, and lets go of the old one.
    Pivot,
}

#[derive(Debug)]
pub struct Script<'a> {
    pub ops: &'a [Op],
    pub text: &'a [u8],
    /// The descriptors that it opens. They are in the host's table.
    pub slots: &'a [Cell<Option<RawFd>>],
    /// The position of the step that failed, and why.
    pub failure: Cell<Option<(usize, Errno)>>,
}

const HERE: RawFd = libc::AT_FDCWD;
const EMPTY: *const core::ffi::c_char = c"".as_ptr();

impl Script<'_> {
    /// Stops at the first step that fails.
    pub(crate) fn run(&self, ruleset: RawFd) -> Result<()> {
        let mut clone = None;
        self.ops.iter().enumerate().try_for_each(|(position, op)| {
            self.step(*op, &mut clone, ruleset)
                .inspect_err(|errno| self.failure.set(Some((position, *errno))))
        })
    }

    fn bytes(&self, Text { start, length }: Text) -> Result<&[u8]> {
        self.text.get(start..start + length).ok_or(Errno::EINVAL)
    }

    fn string(&self, text: Text) -> Result<&CStr> {
        CStr::from_bytes_with_nul(self.bytes(text)?).map_err(|_| Errno::EINVAL)
    }

    fn keep(&self, slot: Slot, fd: Fd) -> Result<i32> {
        self.slots
            .get(slot)
            .ok_or(Errno::EINVAL)?
            .set(Some(ManuallyDrop::new(fd).0));
        Ok(0)
    }

    fn step(&self, op: Op, clone: &mut Option<Fd>, ruleset: RawFd) -> Result<()> {
        let pointer = |text| self.string(text).map(CStr::as_ptr);
        // SAFETY: every pointer is to a C string, or comes with the length of its bytes.
        unsafe {
            match op {
                Op::Write { path, content } => {
                    let (file, content) = (
                        raw::open(HERE, self.string(path)?, libc::O_WRONLY)?,
                        self.string(content)?,
                    );
                    call!(write, file.0, content.as_ptr(), content.count_bytes())
                }
                Op::Join(namespace) => call!(setns, namespace, 0),
                Op::UnshareMounts => call!(unshare, libc::CLONE_NEWNS),
                Op::Mount {
                    kind,
                    path,
                    flags,
                    options,
                } => {
                    call!(
                        mount,
                        pointer(kind)?,
                        pointer(path)?,
                        pointer(kind)?,
                        flags,
                        pointer(options)?
                    )
                }
                Op::Make { path, mode } if mode & libc::S_IFMT == libc::S_IFDIR => {
                    call!(mkdirat, HERE, pointer(path)?, mode)
                }
                Op::Make { path, mode } => call!(mknodat, HERE, pointer(path)?, mode, 0),
                Op::Link { path, target } => {
                    call!(symlinkat, pointer(target)?, HERE, pointer(path)?)
                }
                Op::Clone {
                    path,
                    identity,
                    attributes,
                } => {
                    *clone = Some(clone_mounts(self.string(path)?, identity, attributes)?);
                    Ok(0)
                }
                Op::Attach { path } => {
                    attach(clone.take().as_ref(), &locate(HERE, self.string(path)?)?, 0)
                }
                Op::Replace { folder, name } => {
                    let (folder, name) = (locate(HERE, self.string(folder)?)?, self.string(name)?);
                    let put = |flags| attach(clone.as_ref(), &locate(folder.0, name)?, flags);
                    let how = libc::MNT_DETACH | libc::UMOUNT_NOFOLLOW;
                    let remove = || call!(umount2, name.as_ptr(), how);
                    call!(fchdir, folder.0)?;
                    match put(libc::MOVE_MOUNT_BENEATH) {
                        Err(Errno::EINVAL) => {
                            let _ = remove();
                            put(0)
                        }
                        beneath => beneath.and_then(|_| remove()),
                    }
                }
                Op::Allow { path, rights } => {
                    landlock::allow_beneath(ruleset, locate(HERE, self.string(path)?)?.0, rights)
                        .map(|()| 0)
                }
                Op::Netlink(requests) => configure(self.bytes(requests)?),
                Op::Socket {
                    family,
                    kind,
                    port,
                    slot,
                } => self.keep(slot, socket(family, kind, port)?),
                Op::Open { path, flags, slot } => {
                    self.keep(slot, raw::open(HERE, self.string(path)?, flags)?)
                }
                Op::Bind {
                    socket,
                    address,
                    ruleset,
                } => {
                    let address = self.bytes(address)?;
                    landlock::restrict(ruleset)?;
                    call!(umask, 0)?;
                    call!(bind, socket, address.as_ptr(), address.len())
                }
                Op::Enter(path) => call!(fchdir, locate(HERE, self.string(path)?)?.0),
                Op::Pivot => {
                    call!(pivot_root, c".".as_ptr(), c".".as_ptr())?;
                    call!(umount2, c".".as_ptr(), libc::MNT_DETACH)
                }
            }
        }
        .map(drop)
    }
}

/// A handle on what is at `path`, be it a symbolic link, by way of no other.
fn locate(folder: RawFd, path: &CStr) -> Result<Fd> {
    let flags = libc::O_PATH | libc::O_NOFOLLOW | libc::O_CLOEXEC;
    let how = [flags.unsigned_abs().into(), 0, libc::RESOLVE_NO_SYMLINKS];
    // SAFETY: the path is a C string, and `how` has the layout of `open_how`.
    unsafe {
        call!(
            openat2,
            folder,
            path.as_ptr(),
            how.as_ptr(),
            size_of_val(&how)
        )
    }
    .map(Fd)
}

fn clone_mounts(path: &CStr, identity: Option<(u64, u64)>, attributes: u64) -> Result<Fd> {
    let flags = libc::OPEN_TREE_CLONE.cast_signed() | libc::O_CLOEXEC | libc::AT_RECURSIVE;
    // Private, or what is mounted outside later would appear here without these attributes.
    let change = [attributes, 0, libc::MS_PRIVATE, 0];
    // SAFETY: the paths are C strings, `stat` is plain integers, and `change` has the layout of `mount_attr`.
    unsafe {
        let tree = Fd(match identity {
            Some(_) => call!(open_tree, HERE, path.as_ptr(), flags),
            None => call!(
                open_tree,
                locate(HERE, path)?.0,
                EMPTY,
                flags | libc::AT_EMPTY_PATH
            ),
        }?);
        if let Some(identity) = identity {
            let mut file = zeroed::<libc::stat>();
            call!(fstat, tree.0, &raw mut file)?;
            if (file.st_dev, file.st_ino) != identity {
                return Err(Errno::ESTALE);
            }
        }
        let whole = libc::AT_EMPTY_PATH | libc::AT_RECURSIVE;
        call!(
            mount_setattr,
            tree.0,
            EMPTY,
            whole,
            change.as_ptr(),
            size_of_val(&change)
        )?;
        Ok(tree)
    }
}

fn attach(tree: Option<&Fd>, place: &Fd, flags: u32) -> Result<i32> {
    let (tree, by_handles) = (
        tree.ok_or(Errno::EINVAL)?,
        libc::MOVE_MOUNT_F_EMPTY_PATH | libc::MOVE_MOUNT_T_EMPTY_PATH,
    );
    // SAFETY: the paths are C strings.
    unsafe {
        call!(
            move_mount,
            tree.0,
            EMPTY,
            place.0,
            EMPTY,
            by_handles | flags
        )
    }
}

fn socket(family: i32, kind: i32, port: Option<u16>) -> Result<Fd> {
    // SAFETY: the address is plain integers, and comes with its size.
    unsafe {
        let socket = Fd(call!(socket, family, kind | libc::SOCK_CLOEXEC, 0)?);
        if let Some(port) = port {
            let sin_family = family.try_into().map_err(|_| Errno::EINVAL)?;
            let address = libc::sockaddr_in {
                sin_family,
                sin_port: port.to_be(),
                ..zeroed()
            };
            call!(bind, socket.0, &raw const address, size_of_val(&address))?;
        }
        Ok(socket)
    }
}

/// The kernel carries the requests out as they are sent, and answers only those that fail.
fn configure(requests: &[u8]) -> Result<i32> {
    let (socket, mut answer) = (socket(libc::AF_NETLINK, libc::SOCK_RAW, None)?, [0_i32; 5]);
    // SAFETY: both pointers come with their sizes.
    unsafe {
        call!(write, socket.0, requests.as_ptr(), requests.len())?;
        match (
            call!(
                recvfrom,
                socket.0,
                answer.as_mut_ptr(),
                size_of_val(&answer),
                libc::MSG_DONTWAIT
            ),
            answer,
        ) {
            (Err(Errno::EAGAIN), _) => Ok(0),
            (received, [.., error]) => received.and(Err(Errno::new(-error))),
        }
    }
}

/// The entry point of a process that runs one [`Script`] and ends. The host cannot enter a user
/// namespace itself, since it has threads.
pub extern "C" fn run(script: *mut c_void) -> c_int {
    // SAFETY: the host passes a `Script`, and waits until this process has ended.
    let script = unsafe { &*script.cast::<Script<'_>>() };
    script.run(-1).is_err().into()
}
