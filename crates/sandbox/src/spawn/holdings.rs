//! What an instance in a view can hold from outside it. A descriptor keeps the mount and the network that it was
//! opened in, so calls on one have to be checked as if there were no view.

use std::io::IsTerminal;
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::path::Path;

use difc_core::net::Address;
use difc_core::spec::{Domain, Resource, Stream};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::socket::{SockType, SockaddrIn, SockaddrIn6, getsockname, getsockopt, sockopt};
use nix::sys::stat::{fstat, makedev};
use nix::unistd::{AccessFlags, access};

use crate::files::{PathFd, current_path};
use crate::sandbox::Sandbox;
use crate::view::CONSOLE;

#[derive(Debug, Default)]
pub(super) struct Holdings {
    /// A file whose mode no read-only mount protects.
    pub files: bool,
    /// A folder, from which paths would lead round the view's covers.
    pub folders: bool,
    /// A socket of the real network.
    pub sockets: bool,
    /// Such a socket for UDP.
    pub datagrams: bool,
    /// The launcher's terminal, if the view can have a mount of it.
    pub terminal: Option<PathFd>,
    /// The descriptors that are opened again in the view, each with its path there and its flags.
    pub reopened: Vec<(RawFd, &'static str, i32)>,
}

fn has_unix_grant(domain: &Domain) -> bool {
    domain
        .addresses()
        .any(|(address, _)| matches!(address, Address::Unix(_)))
}

impl Holdings {
    pub(super) fn of(
        sandbox: &Sandbox,
        program: &Path,
        descriptors: &[(RawFd, BorrowedFd<'_>)],
        control: Option<RawFd>,
    ) -> nix::Result<Self> {
        let (domain, spec) = (sandbox.domain(), sandbox.bindings().spec());
        let is_sent_anything = has_unix_grant(domain);
        let mut this = Self {
            files: is_sent_anything
                || control.is_some()
                || program.starts_with("/proc")
                || sandbox
                    .writable
                    .iter()
                    .any(|tree| tree.root.is_folder() && tree.may_hold_devices()),
            // A peer with a view has only folders in which it sees no more than it could pass on anyway.
            folders: is_sent_anything
                && spec
                    .domains
                    .iter()
                    .any(|peer| peer.view.is_none() && has_unix_grant(peer)),
            sockets: is_sent_anything
                || domain
                    .resources()
                    .any(|resource| matches!(resource, Resource::Accept(_))),
            ..Self::default()
        };
        let has_real_dev = sandbox
            .readable
            .iter()
            .chain(&sandbox.writable)
            .any(|tree| tree.root.real == Path::new("/dev"));
        for &(number, fd) in descriptors
            .iter()
            .filter(|(number, _)| Some(*number) != control)
        {
            let (file, flags) = (
                fstat(fd)?,
                OFlag::from_bits_retain(fcntl(fd, FcntlArg::F_GETFL)?),
            );
            let flags = (flags & (OFlag::O_ACCMODE | OFlag::O_NONBLOCK) | OFlag::O_NOCTTY).bits();
            match file.st_mode & libc::S_IFMT {
                libc::S_IFCHR if file.st_rdev == makedev(1, 3) => {
                    this.reopened.push((number, "/dev/null", flags))
                }
                libc::S_IFCHR
                    if domain.has(&Resource::Terminal)
                        && number <= 2
                        && !has_real_dev
                        && this.adopt_terminal(fd) =>
                {
                    this.reopened.push((number, CONSOLE, flags));
                }
                // Only its mode keeps the reader of a pipe from writing to it, for another instance.
                libc::S_IFIFO
                    if current_path(fd)?.is_relative()
                        && (file.st_mode & libc::S_IWUSR != 0
                            || *domain.stream(number) == Stream::Terminal) => {}
                kind => {
                    this.files = true;
                    this.folders |= kind == libc::S_IFDIR;
                    this.sockets |= kind == libc::S_IFSOCK;
                    this.datagrams |= is_udp(fd);
                }
            }
        }
        Ok(this)
    }

    /// Whether `fd` is the one terminal that the view is to have, and can be opened by its path.
    fn adopt_terminal(&mut self, fd: BorrowedFd<'_>) -> bool {
        let find = || {
            let (file, found) = (fstat(fd).ok()?, PathFd::open(&current_path(fd).ok()?).ok()?);
            access(&found.real, AccessFlags::R_OK | AccessFlags::W_OK).ok()?;
            // Opening the master side of a pseudo-terminal again would make a new one.
            let is_same =
                found.identity() == (file.st_dev, file.st_ino) && file.st_rdev != makedev(5, 2);
            (fd.is_terminal() && is_same && !found.takes_privilege(6)).then_some(found)
        };
        find().is_some_and(|found| {
            let identity = found.identity();
            self.terminal.get_or_insert(found).identity() == identity
        })
    }
}

fn is_udp(fd: BorrowedFd<'_>) -> bool {
    let number = std::os::fd::AsRawFd::as_raw_fd(&fd);
    getsockopt(&fd.as_fd(), sockopt::SockType) == Ok(SockType::Datagram)
        && (getsockname::<SockaddrIn>(number).is_ok() || getsockname::<SockaddrIn6>(number).is_ok())
}
