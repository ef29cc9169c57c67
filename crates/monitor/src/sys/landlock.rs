//! The Landlock system calls.

use std::os::fd::{FromRawFd, OwnedFd, RawFd};

use super::raw::call;

pub(crate) const READ_FILE: u64 = 1 << 2;
pub(crate) const READ_DIR: u64 = 1 << 3;

const QUERY_VERSION: u32 = 1;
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
