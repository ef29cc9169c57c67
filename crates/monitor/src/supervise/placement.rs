//! Chooses an instance's process group and session.
//!
//! The kernel sends some signals to a whole group by itself, and Landlock does not see those.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;

use nix::unistd::{getpgid, getpgrp, getppid, getsid};

use crate::plan::{Inlet, Plan};
use crate::procfs;
use crate::sys::process::Placement;

/// `terminal_is_set` says whether any domain can control the terminal.
pub(super) fn choose(plan: &Plan, foreground: bool, terminal_is_set: bool) -> Placement {
    if foreground && (is_anchored() || plan.input == Inlet::Terminal && may_have_terminal()) {
        Placement::Shared
    } else if terminal_is_set && may_have_terminal() {
        // That domain could aim the terminal's signals at any group of the session.
        Placement::Session
    } else {
        Placement::Group
    }
}

/// Whether an ancestor, such as a shell, keeps our group from being orphaned. If none does, a member
/// can adopt the group and orphan it again, and the kernel then sends SIGHUP to all of it.
fn is_anchored() -> bool {
    std::iter::successors(Some(getppid()), |&it| procfs::parent(it))
        // The kernel does not count init.
        .take_while(|it| it.as_raw() > 1)
        .find(|&it| getpgid(Some(it)) != Ok(getpgrp()))
        .is_some_and(|it| getsid(Some(it)) == getsid(None))
}

fn may_have_terminal() -> bool {
    let opened = File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open("/dev/tty");
    !opened.is_err_and(|error| error.raw_os_error() == Some(libc::ENXIO))
}
