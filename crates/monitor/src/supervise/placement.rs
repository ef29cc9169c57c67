//! Chooses an instance's process group and session.
//!
//! The kernel sends some signals to a whole group by itself, and Landlock does not see those.

use nix::errno::Errno;

use nix::unistd::{getpgid, getpgrp, getppid, getsid};

use difc_sandbox::procfs;
use difc_sandbox::sys::{keeper::Placement, process::find_terminal};

/// `terminal_is_set` says whether any domain can control the terminal.
pub(super) fn choose(foreground: bool, terminal_is_set: bool) -> Placement {
    if foreground && (is_anchored() || find_terminal().is_ok()) {
        Placement::Shared
    } else if terminal_is_set && find_terminal() != Err(Errno::ENXIO) {
        // That domain could aim the terminal's signals at any group of the session.
        Placement::Session
    } else if foreground {
        Placement::Member
    } else {
        Placement::Leader
    }
}

/// Whether an ancestor, such as a shell, keeps our group from being orphaned. If none does, a member
/// can adopt the group and orphan it again, and the kernel then sends SIGHUP to all of it.
fn is_anchored() -> bool {
    std::iter::successors(Some(getppid()), |&pid| procfs::parent(pid))
        .take_while(|pid| pid.as_raw() > 0)
        .find(|&pid| getpgid(Some(pid)) != Ok(getpgrp()))
        .is_some_and(|pid| getsid(Some(pid)) == getsid(None))
}
