//! New processes.

use std::env;
use std::hint::black_box;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::unistd::ForkResult;

use crate::calls::round_trips;
use crate::domain::{CalleeClient, launch};
use crate::{Subject, repeat, time};

/// The command of these words, which hold no spaces.
pub fn command(words: &str) -> Command {
    let mut words = words.split_whitespace();
    let mut command = Command::new(words.next().unwrap_or_default());
    // Cargo's library path would make the loader search several more folders.
    command.args(words).env_remove("LD_LIBRARY_PATH");
    command
}

pub fn run(command: &mut Command) -> Result<()> {
    let status = command
        .status()
        .with_context(|| format!("cannot run {command:?}"))?;
    ensure!(status.success(), "{command:?} ended with {status}");
    Ok(())
}

/// The first folder of PATH that has `file`.
pub fn folder_with(file: &str) -> Result<PathBuf> {
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .find(|folder| folder.join(file).exists())
        .with_context(|| format!("{file} is in no folder of PATH"))
}

/// Runs a command that times itself, and prints the result.
pub fn nanoseconds(command: &mut Command) -> Result<Duration> {
    let output = command.output()?;
    ensure!(output.status.success(), "{command:?} gave {output:?}");
    let printed = String::from_utf8(output.stdout)?;
    Ok(Duration::from_nanos(printed.parse()?))
}

/// Has `launcher` run a program that does nothing.
pub fn of_true(launcher: &str) -> Result<Subject> {
    let (folder, mut command) = (tempfile::tempdir()?, command(launcher));
    command.arg("/bin/true");
    repeat(move || run(command.current_dir(&folder)))
}

pub fn bubblewrap() -> Result<Subject> {
    of_true(
        "bwrap --unshare-all --die-with-parent --ro-bind /usr /usr --symlink usr/bin /bin
        --symlink usr/lib /lib --symlink usr/lib64 /lib64 --proc /proc --dev /dev --tmpfs /tmp",
    )
}

/// The time from asking for a process to its first reply, in a host that has 1 GiB in use. `step`
/// gives what is still to be cleared away.
fn from_a_large_host<T: 'static>(
    step: impl Fn() -> Result<T> + 'static,
    clear: fn(T) -> Result<()>,
) -> Result<Subject> {
    let heap = vec![1_u8; 1 << 30];
    Ok(Box::new(move |count| {
        black_box(&heap);
        let once = |_| -> Result<Duration> {
            let start = Instant::now();
            let process = step()?;
            let elapsed = start.elapsed();
            clear(process).map(|()| elapsed)
        };
        (0..count).map(once).sum()
    }))
}

pub fn spawn() -> Result<Subject> {
    let monitor = launch("host.spawns = ['callee']", "start = 'on-demand'")?;
    let step = move || {
        let child = monitor.runtime().spawn("callee").start()?;
        ensure!(child.client::<CalleeClient>()?.next(1)? == 2);
        Ok(child)
    };
    from_a_large_host(step, |child| Ok(child.join().map(drop)?))
}

pub fn procspawn() -> Result<Subject> {
    let step = || {
        ensure!(procspawn::spawn(1_u64, |number| number + 1).join()? == 2);
        Ok(())
    };
    from_a_large_host(step, Ok)
}

/// Calls that each get a clean instance. A turn is far longer than the pool, so the rate is sustained.
pub fn restore(keys: &str) -> Result<Subject> {
    repeat(round_trips(&format!(
        "recycle = 'call'\ninstances = 4\n{keys}"
    ))?)
}

/// In a fresh process, as small as a template. This one has the other side's monitor in it.
pub fn fork() -> Result<Subject> {
    fn once() -> Result<()> {
        // SAFETY: the child only exits.
        match unsafe { nix::unistd::fork() }? {
            // SAFETY: takes only a number.
            ForkResult::Child => unsafe { libc::_exit(0) },
            ForkResult::Parent { child } => Ok(nix::sys::wait::waitpid(child, None).map(drop)?),
        }
    }
    Ok(Box::new(|count| {
        let elapsed = procspawn::spawn(count, |count| time(count, once).ok()).join()?;
        elapsed.context("cannot fork")
    }))
}
