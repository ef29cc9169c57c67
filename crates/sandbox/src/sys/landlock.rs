//! The Landlock system calls.

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

pub use difc_keeper::landlock::{READ_DIR, READ_FILE};

pub const REFER: u64 = 1 << 13;
pub const TRUNCATE: u64 = 1 << 14;
pub const IOCTL_DEV: u64 = 1 << 15;
pub const BIND_TCP: u64 = 1 << 0;
pub const CONNECT_TCP: u64 = 1 << 1;
pub const TCP: u64 = BIND_TCP | CONNECT_TCP;
/// Abstract Unix sockets and signals.
pub const SCOPES: u64 = 0b11;

const QUERY_VERSION: u32 = 1;
const QUERY_ERRATA: u32 = 2;

const RULE_NET_PORT: u32 = 2;

/// The kinds of access that a ruleset denies unless a rule allows them.
#[repr(C)]
#[derive(Debug)]
pub struct Handled {
    pub files: u64,
    pub network: u64,
    pub scopes: u64,
}

/// The kernel's version, or a lower one in DIFC_MAX_LANDLOCK_ABI, with which difc does as on an older kernel.
/// That only takes features away: their stand-ins confine as much.
pub fn abi() -> nix::Result<i32> {
    let most = std::env::var("DIFC_MAX_LANDLOCK_ABI")
        .ok()
        .and_then(|most| most.parse().ok());
    // SAFETY: a query takes no pointer.
    unsafe { call!(landlock_create_ruleset, 0, 0, QUERY_VERSION) }
        .map(|abi| abi.min(most.unwrap_or(abi)))
}

/// Whether the kernel says that it has mended the erratum with this number.
pub fn has_mended(erratum: u32) -> bool {
    // SAFETY: a query takes no pointer.
    let mended = unsafe { call!(landlock_create_ruleset, 0, 0, QUERY_ERRATA) };
    mended.is_ok_and(|bits| bits >> (erratum - 1) & 1 == 1)
}

/// Whether the scope for signals works, which is tried on a thread that then ends.
pub fn scopes_signals() -> nix::Result<bool> {
    let outsider = super::sentinel::PgrpSentinel::start()?;
    let (ruleset, pid) = (
        create(&Handled {
            files: 0,
            network: 0,
            scopes: SCOPES,
        })?,
        outsider.pid(),
    );
    let attempt = || enter(&ruleset).map(|()| difc_keeper::landlock::is_out_of_scope(pid.as_raw()));
    std::thread::scope(|scope| scope.spawn(attempt).join()).unwrap_or(Ok(false))
}

/// Whether a ruleset with no rule keeps a folder from being listed, which is tried on a thread that then ends.
pub fn denies_files() -> nix::Result<bool> {
    let list = || std::fs::File::open("/").is_ok();
    let attempt = || enter(&for_files(READ_DIR)?).map(|()| !list());
    std::thread::scope(|scope| scope.spawn(attempt).join()).unwrap_or(Ok(false))
}

/// A ruleset under which a socket file can be made nowhere but beneath `folder`.
pub fn sockets_only_in(folder: BorrowedFd<'_>) -> nix::Result<OwnedFd> {
    const MAKE_SOCK: u64 = 1 << 9;
    let ruleset = for_files(MAKE_SOCK)?;
    allow_beneath(ruleset.as_raw_fd(), folder.as_raw_fd(), MAKE_SOCK).map(|()| ruleset)
}

pub fn for_files(files: u64) -> nix::Result<OwnedFd> {
    create(&Handled {
        files,
        network: 0,
        scopes: 0,
    })
}

/// Confines the calling thread.
pub fn enter(ruleset: &OwnedFd) -> nix::Result<()> {
    nix::sys::prctl::set_no_new_privs()?;
    difc_keeper::landlock::restrict(ruleset.as_raw_fd()).map_err(super::errno)
}

pub fn create(handled: &Handled) -> nix::Result<OwnedFd> {
    // SAFETY: the pointer and size describe `handled`, and the result is a new descriptor.
    unsafe {
        call!(
            landlock_create_ruleset,
            &raw const *handled,
            size_of::<Handled>(),
            0
        )
        .map(|fd| OwnedFd::from_raw_fd(fd))
    }
}

pub fn allow_beneath(ruleset: RawFd, place: RawFd, rights: u64) -> nix::Result<()> {
    difc_keeper::landlock::allow_beneath(ruleset, place, rights).map_err(super::errno)
}

pub fn allow_port(ruleset: RawFd, port: u16, rights: u64) -> nix::Result<()> {
    let rule = [rights, port.into()];
    // SAFETY: the rule has the layout of its type.
    unsafe { call!(landlock_add_rule, ruleset, RULE_NET_PORT, rule.as_ptr(), 0) }.map(drop)
}
