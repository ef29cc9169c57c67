//! Takes the terminal back from a shell in a view, which has no id for our process group and so cannot return it.

use std::fs::File;

use difc_sandbox::sys::signals;
use nix::errno::Errno;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::{getpgrp, tcgetpgrp, tcsetpgrp};

/// Acts only if the terminal's foreground is a group that no longer exists.
pub(super) fn reclaim() -> Option<()> {
    let terminal = File::open("/dev/tty").ok()?;
    let group = tcgetpgrp(&terminal)
        .ok()
        .filter(|group| group.as_raw() > 1)?;
    (killpg(group, None) == Err(Errno::ESRCH)).then_some(())?;
    // From the background, the call would stop us.
    let _blocked = signals::block(Signal::SIGTTOU.into());
    tcsetpgrp(&terminal, getpgrp()).ok()
}
