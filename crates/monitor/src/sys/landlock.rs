//! The Landlock system calls.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use super::raw::call;

pub(crate) const READ_FILE: u64 = 1 << 2;
pub(crate) const READ_DIR: u64 = 1 << 3;

/// Abstract Unix sockets and signals.
pub(crate) const SCOPES: u64 = 0b11;

const QUERY_VERSION: u32 = 1;
const QUERY_ERRATA: u32 = 2;
const RULE_PATH_BENEATH: u32 = 1;
const RULE_NET_PORT: u32 = 2;

/// The kinds of access that a ruleset denies unless a rule allows them.
#[repr(C)]
#[derive(Debug)]
pub(crate) struct Handled {
    pub files: u64,
    pub network: u64,
    pub scopes: u64,
}

pub(crate) fn abi() -> nix::Result<i32> {
    // SAFETY: a query takes no pointer.
    unsafe { call!(landlock_create_ruleset, 0, 0, QUERY_VERSION) }
}

/// Whether the kernel says that it has mended the erratum with this number.
pub(crate) fn has_mended(erratum: u32) -> bool {
    // SAFETY: a query takes no pointer.
    let mended = unsafe { call!(landlock_create_ruleset, 0, 0, QUERY_ERRATA) };
    mended.is_ok_and(|bits| bits >> (erratum - 1) & 1 == 1)
}

/// Confines the calling thread, and says whether that keeps its signals from `outsider`, a process
/// of the same user. Some kernels report an ABI that has this scope, and lack it.
pub(super) fn restrict(ruleset: RawFd, outsider: i32) -> nix::Result<bool> {
    // SAFETY: both take only numbers, and signal 0 is only a question.
    unsafe {
        call!(landlock_restrict_self, ruleset, 0)?;
        Ok(call!(kill, outsider, 0) == Err(nix::Error::EPERM))
    }
}

/// Tries that on a thread that then ends.
pub(crate) fn scopes_signals() -> nix::Result<bool> {
    let outsider = super::witness::Witness::start()?;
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
        restrict(ruleset.as_raw_fd(), pid.as_raw())
    };
    std::thread::scope(|scope| scope.spawn(attempt).join()).unwrap_or(Ok(false))
}

pub(crate) fn create(handled: &Handled) -> nix::Result<OwnedFd> {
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

pub(crate) fn allow_beneath(ruleset: RawFd, place: RawFd, rights: u64) -> nix::Result<()> {
    #[repr(C, packed)]
    struct Rule(u64, RawFd);
    let rule = Rule(rights, place);
    // SAFETY: the rule has the layout of its type.
    unsafe {
        call!(
            landlock_add_rule,
            ruleset,
            RULE_PATH_BENEATH,
            &raw const rule,
            0
        )
    }
    .map(drop)
}

pub(crate) fn allow_port(ruleset: RawFd, port: u16, rights: u64) -> nix::Result<()> {
    let rule = [rights, port.into()];
    // SAFETY: the rule has the layout of its type.
    unsafe { call!(landlock_add_rule, ruleset, RULE_NET_PORT, rule.as_ptr(), 0) }.map(drop)
}
