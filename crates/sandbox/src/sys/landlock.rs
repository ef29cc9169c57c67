//! The Landlock system calls.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

pub use difc_keeper::landlock::{READ_DIR, READ_FILE};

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
    let attempt = || {
        nix::sys::prctl::set_no_new_privs()?;
        difc_keeper::landlock::restrict(ruleset.as_raw_fd(), pid.as_raw()).map_err(super::errno)
    };
    std::thread::scope(|scope| scope.spawn(attempt).join()).unwrap_or(Ok(false))
}

/// Keeps the calling thread from making a socket file anywhere but beneath `folder`.
pub fn make_sockets_only_in(folder: std::os::fd::BorrowedFd<'_>) -> nix::Result<()> {
    const MAKE_SOCK: u64 = 1 << 9;
    let ruleset = create(&Handled {
        files: MAKE_SOCK,
        network: 0,
        scopes: 0,
    })?;
    allow_beneath(ruleset.as_raw_fd(), folder.as_raw_fd(), MAKE_SOCK)?;
    nix::sys::prctl::set_no_new_privs()?;
    // SAFETY: takes only numbers.
    unsafe { call!(landlock_restrict_self, ruleset.as_raw_fd(), 0) }.map(drop)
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
