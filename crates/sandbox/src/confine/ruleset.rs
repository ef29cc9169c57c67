//! The Landlock ruleset: which files and ports an instance may open.

use std::cell::RefCell;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use difc_core::net::DNS_PORT;
use nix::errno::Errno;

use super::shadow::ShadowRuleset;
use crate::files::PathFd;
use crate::kernel::Kernel;
use crate::net::Network;
use crate::sys::landlock::{
    self, BIND_TCP, CONNECT_TCP, Handled, IOCTL_DEV, READ_DIR, READ_FILE, REFER, SCOPES, TCP,
    TRUNCATE,
};

const EXECUTE: u64 = 1 << 0;
const WRITE_FILE: u64 = 1 << 1;
const MAKE_CHAR: u64 = 1 << 6;
const MAKE_FIFO: u64 = 1 << 10;
const MAKE_BLOCK: u64 = 1 << 11;

/// Handled and never granted, which leaves an instance only the sockets that it serves itself.
const RESOLVE_UNIX: u64 = 1 << 16;

/// Every right of Landlock ABI 6.
const FILE_SYSTEM: u64 = RESOLVE_UNIX - 1;
/// The rights that a rule on anything but a folder may carry.
const ON_A_FILE: u64 = EXECUTE | WRITE_FILE | READ_FILE | TRUNCATE | IOCTL_DEV;

const BIND_UDP: u64 = 1 << 2;
const SEND_UDP: u64 = 1 << 3;

/// What may be done at or beneath a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    /// Read, list and run.
    Read,
    /// Only list.
    List,
    /// Everything but making device nodes.
    Write,
    /// The same, but for making named pipes.
    WriteButFifos,
    /// Open again a stream that is already held, as `/dev/stdin` and `/dev/stdout` do.
    Stream { read: bool, write: bool },
}

impl Access {
    pub(crate) fn rights(self) -> u64 {
        match self {
            Self::Read => EXECUTE | READ_FILE | READ_DIR,
            Self::List => READ_DIR,
            Self::Write => FILE_SYSTEM & !(MAKE_CHAR | MAKE_BLOCK),
            // Without capabilities this right makes nothing. But Landlock refuses a move by which a folder
            // would gain a right, and so no pipe arrives in one from a scratch folder.
            Self::WriteButFifos => Self::Write.rights() & !MAKE_FIFO | MAKE_BLOCK,
            Self::Stream { read, write } => {
                let reading = if read { READ_FILE } else { 0 };
                let writing = if write { WRITE_FILE | TRUNCATE } else { 0 };
                reading | writing | IOCTL_DEV
            }
        }
    }
}

/// Denies everything that the kernel can, until told otherwise.
#[derive(Debug)]
pub(crate) struct Ruleset {
    fd: OwnedFd,
    kernel: Kernel,
    /// Kept only for an instance that is traced.
    shadow: Option<RefCell<ShadowRuleset>>,
}

impl Ruleset {
    /// `limits` says of TCP and of UDP whether the instance can hold such a socket of the real network.
    pub(crate) fn new(
        kernel: Kernel,
        traced: bool,
        [limits_tcp, limits_udp]: [bool; 2],
    ) -> nix::Result<Self> {
        let unix = if kernel.limits_unix_sockets() {
            RESOLVE_UNIX
        } else {
            0
        };
        let tcp = if limits_tcp && kernel.limits_tcp {
            TCP
        } else {
            0
        };
        let udp = if limits_udp && kernel.limits_udp() {
            BIND_UDP | SEND_UDP
        } else {
            0
        };
        let handled = Handled {
            files: kernel.file_rights() | unix,
            network: tcp | udp,
            scopes: if kernel.has_scopes { SCOPES } else { 0 },
        };
        Ok(Self {
            fd: landlock::create(&handled)?,
            kernel,
            shadow: traced.then(RefCell::default),
        })
    }

    /// For `learn`: the same record of file rules, with no rule on files or ports in force.
    pub(crate) fn lifted(self) -> nix::Result<Self> {
        if !self.kernel.has_scopes {
            // A ruleset has to handle something, and it still keeps the instance from tracing others.
            let (fd, root) = (landlock::for_files(REFER)?, PathFd::open("/".as_ref())?);
            landlock::allow_beneath(fd.as_raw_fd(), root.as_fd().as_raw_fd(), REFER)?;
            return Ok(Self { fd, ..self });
        }
        let handled = Handled {
            files: 0,
            network: 0,
            scopes: SCOPES,
        };
        Ok(Self {
            fd: landlock::create(&handled)?,
            ..self
        })
    }

    pub(crate) fn into_shadow(self) -> Option<ShadowRuleset> {
        self.shadow.map(RefCell::into_inner)
    }

    pub(crate) fn allow(
        &self,
        object: BorrowedFd<'_>,
        is_folder: bool,
        access: Access,
    ) -> nix::Result<()> {
        let rights = access.rights() & if is_folder { FILE_SYSTEM } else { ON_A_FILE };
        if let Some(shadow) = &self.shadow {
            shadow.borrow_mut().note(object, rights);
        }
        let rights = rights & self.kernel.file_rights();
        match landlock::allow_beneath(self.fd.as_raw_fd(), object.as_raw_fd(), rights) {
            // No right is left.
            Err(Errno::ENOMSG) => Ok(()),
            // Pipes, sockets and memfds are on no mounted file system, and need no rule.
            Err(Errno::EBADFD) => Ok(()),
            result => result,
        }
    }

    /// Landlock knows only ports. Where every connection has to be seen, the monitor makes them all, and
    /// Landlock allows none: a guest could otherwise turn a call that was let through into one, unrecorded.
    pub(crate) fn allow_ports(
        &self,
        network: &Network,
        udp: bool,
        is_watched: bool,
    ) -> nix::Result<()> {
        if !self.kernel.limits_tcp {
            return Ok(());
        }
        let allow =
            |port: u16, rights: u64| landlock::allow_port(self.fd.as_raw_fd(), port, rights);
        let dns = network.name_servers.then_some(&DNS_PORT);
        for &port in network
            .connect
            .ports
            .iter()
            .chain(dns)
            .filter(|_| !is_watched)
        {
            allow(port, CONNECT_TCP)?;
        }
        for &port in network
            .listen
            .ports
            .iter()
            .chain(network.ephemeral_port.then_some(&0))
        {
            allow(port, BIND_TCP)?;
        }
        if udp && network.name_servers {
            allow(DNS_PORT, SEND_UDP)?;
            allow(0, BIND_UDP)?;
        }
        Ok(())
    }
}

impl AsFd for Ruleset {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
