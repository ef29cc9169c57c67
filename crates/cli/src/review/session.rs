//! Runs `difc shell` on a review's copies. They are mounted over the project, so its paths and its policy stay the same.

use std::ffi::OsString;
use std::fs;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::unistd::{Pid, getegid, geteuid};

use super::store::Review;
use crate::state::about;

#[derive(Debug, clap::Args)]
pub struct Enter {
    /// A copy, and the folder that it is to cover
    #[arg(long, num_args = 2)]
    mount: Vec<PathBuf>,
    /// What to run `difc` with then
    #[arg(last = true)]
    words: Vec<OsString>,
}

/// With this process's own arguments, but for `--review`.
pub fn run(review: &Review) -> io::Result<ExitStatus> {
    let mut words = Vec::from_iter(std::env::args_os().skip(1));
    words
        .iter()
        .position(|word| word == "--review")
        .map(|at| words.remove(at));
    let mut command = Command::new(std::env::current_exe()?);
    command.arg("enter-review");
    for pair in review.pairs() {
        command.arg("--mount").args([pair.copy, pair.real]);
    }
    let mut child = command.arg("--").args(words).spawn()?;
    // The terminal sends the first two to the child as well.
    let signals = SigSet::from_iter([
        Signal::SIGINT,
        Signal::SIGQUIT,
        Signal::SIGTERM,
        Signal::SIGHUP,
        Signal::SIGCHLD,
    ]);
    signals.thread_block()?;
    let status = loop {
        if let Some(status) = child.try_wait()? {
            break status;
        } else if let signal @ (Signal::SIGTERM | Signal::SIGHUP) = signals.wait()? {
            kill(Pid::from_raw(child.id().cast_signed()), signal)?;
        }
    };
    // One that came with the child's end is not for us.
    let pending = nix::sys::signalfd::SignalFd::with_flags(
        &signals,
        nix::sys::signalfd::SfdFlags::SFD_NONBLOCK,
    )?;
    pending.for_each(drop);
    signals.thread_unblock()?;
    Ok(status)
}

/// Returns only if it fails.
pub fn enter(args: &Enter) -> io::Error {
    let mount_all = || {
        let (user, group, cwd) = (geteuid(), getegid(), std::env::current_dir()?);
        let apart = unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS)
            .map_err(io::Error::from)
            .and_then(|()| {
                fs::write("/proc/self/setgroups", "deny")?;
                fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
                fs::write("/proc/self/gid_map", format!("{group} {group} 1"))
            });
        apart.map_err(|error| {
            io::Error::other(format!(
                "there is no private view here: {error}; `difc doctor` names the cure"
            ))
        })?;
        for pair in args.mount.chunks_exact(2) {
            mount(
                Some(&pair[0]),
                &pair[1],
                None::<&Path>,
                MsFlags::MS_BIND,
                None::<&Path>,
            )
            .map_err(about("mount a copy over", &pair[1]))?;
        }
        nix::sys::prctl::set_pdeathsig(Signal::SIGTERM)?;
        std::env::set_current_dir(cwd)?;
        std::env::current_exe()
    };
    mount_all().map_or_else(
        |error| error,
        |this| Command::new(this).args(&args.words).exec(),
    )
}
