//! What this kernel, and whatever already confines difc, lets difc enforce.

use std::os::fd::{AsFd, AsRawFd};
use std::path::Path;

use nix::errno::Errno;
use nix::unistd::{self, Pid};

use crate::error::{Error, ErrorKind, reason};
use crate::sys::{landlock, process};

/// The first version of Landlock that keeps signals inside a domain. It came with Linux 6.12.
const REQUIRED_ABI: i32 = 6;

/// The erratum by which a folder that is moved out of the source of a bind mount, while it is open
/// through that mount, gives more rights than either place has.
pub const DISCONNECTED_FOLDERS: u32 = 3;

/// A kernel that has what difc requires.
#[derive(Clone, Copy, Debug)]
pub struct Kernel {
    pub landlock_abi: i32,
}

impl Kernel {
    pub fn probe() -> Result<Self, Error> {
        let landlock_abi = landlock_abi()?;
        own_proc()?;
        Ok(Self { landlock_abi })
    }

    pub fn limits_unix_sockets(self) -> bool {
        self.landlock_abi >= 9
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
                "this kernel's Landlock has ABI {abi}, which cannot keep signals inside a domain"
            ),
            "difc needs Landlock ABI 6, which came with Linux 6.12",
        ),
        Err(Errno::EOPNOTSUPP) => (
            "Landlock is turned off in this kernel".to_owned(),
            "add `landlock` to the `lsm=` list on the kernel's command line",
        ),
        Err(errno) => (
            format!("Landlock is not available: {}", reason(errno)),
            "difc needs Linux 6.12 or later with Landlock; in a container, the seccomp profile \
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
    can_inspect_guests()
        && process::open_thread(unistd::gettid())
            .and_then(copy)
            .is_ok()
}
