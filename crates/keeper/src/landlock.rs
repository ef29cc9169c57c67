//! The Landlock calls that a new process makes for itself.

use crate::Result;
use crate::raw::{RawFd, call};

pub const READ_FILE: u64 = 1 << 2;
pub const READ_DIR: u64 = 1 << 3;
const RULE_PATH_BENEATH: u32 = 1;

/// Confines the calling thread.
pub fn restrict(ruleset: RawFd) -> Result<()> {
    // SAFETY: takes only numbers.
    unsafe { call!(landlock_restrict_self, ruleset, 0) }.map(drop)
}

/// Whether the caller's signals are kept from `outsider`, a process of the same user.
pub fn is_out_of_scope(outsider: i32) -> bool {
    // SAFETY: takes only numbers, and signal 0 is only a question.
    unsafe { call!(kill, outsider, 0) == Err(crate::Errno::EPERM) }
}

pub fn allow_beneath(ruleset: RawFd, place: RawFd, rights: u64) -> Result<()> {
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
