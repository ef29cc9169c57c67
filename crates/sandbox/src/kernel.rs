//! What this kernel, and whatever already confines difc, lets difc enforce.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::path::Path;

use nix::errno::Errno;
use nix::sys::socket::{SockType, UnixAddr, getpeername, getsockname, getsockopt, sockopt};
use nix::unistd::Pid;

use crate::error::{Error, ErrorKind, reason};
use crate::sys::landlock::{self, Handled, IOCTL_DEV, SCOPES, TCP, TRUNCATE};
use crate::sys::process;

/// The first version of Landlock under which a file can move between folders. It came with Linux 5.19.
const REQUIRED_ABI: i32 = 2;

/// The erratum by which a folder that is moved out of the source of a bind mount, while it is open
/// through that mount, gives more rights than either place has.
pub const DISCONNECTED_FOLDERS: u32 = 3;

/// What this kernel's Landlock can limit. Where it cannot, seccomp and the monitor stand in.
#[derive(Clone, Copy, Debug)]
pub struct Kernel {
    pub landlock_abi: i32,
    pub limits_truncation: bool,
    pub limits_tcp: bool,
    pub limits_device_ioctls: bool,
    /// Signals, and abstract Unix sockets.
    pub has_scopes: bool,
}

impl Kernel {
    /// A kernel that has what difc requires.
    pub fn probe() -> Result<Self, Error> {
        let this = Self::with_abi(landlock_abi()?);
        own_proc()?;
        // With scopes, each launch finds this out by a signal that has to fail.
        if !this.has_scopes && landlock::denies_files() != Ok(true) {
            let problem = "this kernel reports Landlock, and does not enforce it";
            return Err(Error::new(ErrorKind::Unsupported, problem));
        }
        Ok(this)
    }

    /// Tries each feature, since some kernels report an ABI and lack a part of it.
    pub fn with_abi(landlock_abi: i32) -> Self {
        let takes = |files: u64, network: u64, scopes: u64| {
            landlock::create(&Handled {
                files,
                network,
                scopes,
            })
            .is_ok()
        };
        let has_all = takes(TRUNCATE | IOCTL_DEV, TCP, SCOPES);
        let has = |since: i32, files: u64, network: u64, scopes: u64| {
            landlock_abi >= since && (has_all || takes(files, network, scopes))
        };
        Self {
            landlock_abi,
            limits_truncation: has(3, TRUNCATE, 0, 0),
            limits_tcp: has(4, 0, TCP, 0),
            limits_device_ioctls: has(5, IOCTL_DEV, 0, 0),
            has_scopes: has(6, 0, 0, SCOPES),
        }
    }

    /// The rights to files that a rule may name.
    pub(crate) fn file_rights(self) -> u64 {
        let right = |is_known: bool, right: u64| if is_known { right } else { 0 };
        (TRUNCATE - 1)
            | right(self.limits_truncation, TRUNCATE)
            | right(self.limits_device_ioctls, IOCTL_DEV)
    }

    pub fn limits_unix_sockets(self) -> bool {
        self.landlock_abi >= 9 && self.has_scopes
    }

    pub fn limits_udp(self) -> bool {
        self.landlock_abi >= 10
    }
}

pub fn landlock_abi() -> Result<i32, Error> {
    let (problem, help) = match landlock::abi() {
        Ok(abi @ REQUIRED_ABI..) => return Ok(abi),
        Ok(abi) => (
            format!(
                "this kernel's Landlock has ABI {abi}, under which no file can move between folders"
            ),
            "difc needs Landlock ABI 2, as in Linux 6.1",
        ),
        Err(Errno::EOPNOTSUPP) => (
            "Landlock is turned off in this kernel".to_owned(),
            "add `landlock` to the `lsm=` list on the kernel's command line",
        ),
        Err(errno) => (
            format!("Landlock is not available: {}", reason(errno)),
            "difc needs Linux 6.1 or later with Landlock; in a container, the seccomp profile \
             has to allow the three landlock_* system calls",
        ),
    };
    Err(Error::new(ErrorKind::Unsupported, problem).help(help))
}

/// The monitor finds guests in /proc by their ids, so those must mean the same there.
pub fn own_proc() -> Result<(), Error> {
    match std::fs::read_link("/proc/self") {
        Ok(own) if own == Path::new(&Pid::this().to_string()) => Ok(()),
        _ => Err(Error::new(
            ErrorKind::Unsupported,
            "/proc is not mounted for this PID namespace",
        )
        .help("mount it, for instance with `unshare --mount-proc`")),
    }
}

/// Whether Yama lets a process without capabilities look into its descendants.
pub fn can_inspect_guests() -> bool {
    let scope = std::fs::read("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    !matches!(scope.first(), Some(b'2' | b'3'))
}

pub fn can_borrow_descriptors() -> bool {
    let copy = |own: std::os::fd::OwnedFd| process::copy_descriptor(own.as_fd(), own.as_raw_fd());
    can_inspect_guests() && process::open(Pid::this()).and_then(copy).is_ok()
}

/// What `fd` is, if it is a Unix socket that its holder can aim at any address.
pub fn steerable_unix_socket(fd: BorrowedFd<'_>) -> Option<&'static str> {
    getsockname::<UnixAddr>(fd.as_raw_fd()).ok()?;
    if getsockopt(&fd, sockopt::SockType) == Ok(SockType::Datagram) {
        return Some("a Unix datagram socket");
    }
    let is_in_use = getpeername::<UnixAddr>(fd.as_raw_fd()).is_ok()
        || getsockopt(&fd, sockopt::AcceptConn) == Ok(true);
    (!is_in_use).then_some("a Unix socket that neither listens nor is connected")
}
