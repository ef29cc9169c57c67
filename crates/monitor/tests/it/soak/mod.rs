//! Random faults against a busy host. `scripts/soak` runs more of them.
//!
//! The test starts a driver, which is the subreaper of one host after another. Each host injects
//! faults into its own application, until it shuts down or the driver kills it. The seed fixes which
//! faults come in which order, but not what is going on at the moment that each strikes.

mod churn;
mod faults;
mod guest;
mod host;
mod process;
mod shortages;
mod traffic;

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use difc_guest_sys::wire::DOMAIN_VAR;
use fastrand::Rng;
use nix::errno::Errno;
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sched::{CloneFlags, unshare};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};

use self::host::Life;
use crate::not_run::not_run;
use crate::support::LONG;

const SLICE: usize = 300;

// A host's domains come first, so that it knows of them.
difc_guest::dispatch![
    ("steady", guest::serve),
    ("pool", guest::serve),
    ("porter", guest::serve),
    ("fresh", guest::serve),
    ("memo", guest::serve),
    ("child", guest::serve),
    ("rogue", guest::serve),
    ("churner", churn::serve),
    ("spectator", churn::serve),
    ("soak-churn", churn::live),
    ("soak-host", host::live),
    ("soak-driver", drive),
];

#[test]
fn faults_cause_no_hang_no_wrong_reply_and_no_leak() {
    assert!(this_binary_as("soak-driver").status().unwrap().success());
}

#[test]
fn churn_leaves_nothing_behind() {
    assert!(this_binary_as("soak-churn").status().unwrap().success());
}

fn this_binary_as(role: &str) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.env(DOMAIN_VAR, role).stdin(Stdio::null());
    command
}

fn setting<T: std::str::FromStr>(name: &str) -> Option<T> {
    let text = env::var(name).ok()?;
    let value = text.parse().ok();
    Some(value.unwrap_or_else(|| panic!("{name} cannot be `{text}`")))
}

fn drive() {
    let seed = setting("SOAK_SEED").unwrap_or(1);
    let wanted = setting("SOAK_FAULTS").unwrap_or(SLICE);
    println!("soak: seed {seed}");
    nix::sys::prctl::set_child_subreaper(true).unwrap();
    let disk = Disk::new();
    let (mut dice, start) = (Rng::with_seed(seed), Instant::now());
    let mut counts = BTreeMap::<String, usize>::new();
    while let left @ 1.. = wanted.saturating_sub(counts.values().sum()) {
        // Most lives are short and end in a kill. The long ones let a leak build up.
        let is_killed = dice.u8(..8) > 0;
        let faults = if is_killed { 0..24 } else { 50..200 };
        let life = Life {
            seed: dice.u64(..),
            faults: dice.usize(faults).min(left),
            is_killed,
            has_own_disk: disk.is_own,
        };
        for fault in follow(&life, disk.folder.path(), &mut dice) {
            *counts.entry(fault).or_default() += 1;
        }
    }
    for (fault, count) in &counts {
        println!("{count:>7}  {fault}");
    }
    let (total, time) = (counts.values().sum::<usize>(), start.elapsed().as_secs());
    println!("{total:>7}  faults in {time} s with seed {seed}");
}

/// Runs one host, sees that it leaves nothing behind, and gives the faults that it came through.
fn follow(life: &Life, folder: &Path, dice: &mut Rng) -> Vec<String> {
    let mut command = life.command(this_binary_as("soak-host"), folder);
    let mut host = command.stdout(Stdio::piped()).spawn().unwrap();
    let (sender, lines) = mpsc::channel();
    let output = BufReader::new(host.stdout.take().unwrap());
    thread::spawn(move || output.lines().try_for_each(|it| sender.send(it.unwrap())));

    let mut faults = Vec::new();
    let mut has_hung = false;
    while !(life.is_killed && faults.len() == life.faults) {
        match lines.recv_timeout(2 * LONG) {
            Ok(fault) => faults.push(fault),
            Err(error) => {
                has_hung = error == RecvTimeoutError::Timeout;
                break;
            }
        }
    }
    if life.is_killed || has_hung {
        // With no fault to wait for, this falls into the launch.
        thread::sleep(Duration::from_micros(dice.u64(..30_000)));
        host.kill().unwrap();
    }
    let status = host.wait().unwrap();
    faults.extend(lines);
    assert!(reap_all(), "processes outlived their host: {life:?}");
    assert!(!has_hung, "the host hung after {faults:?}: {life:?}");
    if life.is_killed {
        let signal = std::os::unix::process::ExitStatusExt::signal(&status);
        assert_eq!(signal, Some(libc::SIGKILL), "{status}: {life:?}");
        faults.push("kill the monitor".into());
    } else {
        assert!(status.success(), "{status}: {life:?}");
    }
    let left = process::scratch_folders(folder);
    assert!(left.is_empty(), "{left:?} outlived their host: {life:?}");
    let _ = fs::remove_dir_all(folder.join(shortages::FILLER));
    faults
}

/// False if a descendant does not end by itself. It is killed then.
fn reap_all() -> bool {
    let (start, mut by_themselves) = (Instant::now(), true);
    loop {
        match waitpid(None, Some(WaitPidFlag::WNOHANG | WaitPidFlag::__WALL)) {
            Err(Errno::ECHILD) => return by_themselves,
            Ok(WaitStatus::StillAlive) if start.elapsed() > LONG => {
                by_themselves = false;
                for child in process::Process::this().children() {
                    eprintln!("left running: {}", child.name());
                    child.signal(libc::SIGKILL);
                }
            }
            Ok(WaitStatus::StillAlive) => thread::sleep(Duration::from_millis(1)),
            _ => {}
        }
    }
}

/// The hosts' folder: where that is allowed, a tiny file system that only they can see.
struct Disk {
    folder: tempfile::TempDir,
    is_own: bool,
}

impl Disk {
    fn new() -> Self {
        let (folder, none) = (tempfile::tempdir().unwrap(), None::<&str>);
        let (tmpfs, size) = (Some("tmpfs"), Some("size=1m,nr_inodes=400"));
        let is_own = unshare(CloneFlags::CLONE_NEWNS)
            .and_then(|()| mount(none, "/", none, MsFlags::MS_REC | MsFlags::MS_PRIVATE, none))
            .and_then(|()| mount(tmpfs, folder.path(), tmpfs, MsFlags::empty(), size))
            .is_ok();
        if !is_own {
            not_run("it takes root to mount a small disk, so file sizes stood in");
        }
        Self { folder, is_own }
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        if self.is_own {
            umount2(self.folder.path(), MntFlags::MNT_DETACH).unwrap();
        }
    }
}
