//! One running copy of a domain, from its start until its keeper is gone.

use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use difc_policy::{Diagnostic, Name};
use nix::unistd::{self, Pid};

use super::{Event, Poller};
use crate::error::{Error, ErrorKind};
use crate::spawn::Spawned;
use crate::sys::keeper::{Keeper, Report};

/// How long a domain has between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub(crate) struct Instance {
    name: Name,
    /// Absent once every process of it is gone.
    spawned: Option<Spawned>,
    exited: bool,
    foreground: bool,
    /// The next step in ending it.
    due: Option<(Instant, i32)>,
    told_to_end: bool,
}

impl Instance {
    pub(super) fn new(name: &Name, spawned: Spawned, foreground: bool) -> Self {
        Self {
            name: name.clone(),
            spawned: Some(spawned),
            exited: false,
            foreground,
            due: None,
            told_to_end: false,
        }
    }

    fn keeper(&self) -> Option<&Keeper> {
        self.spawned.as_ref().map(|spawned| &spawned.keeper)
    }

    /// Whether its first process has not been seen to end.
    pub(crate) fn is_running(&self) -> bool {
        !self.exited
    }

    pub(super) fn is_gone(&self) -> bool {
        self.spawned.is_none()
    }

    /// Whether it was started in the launcher's process group.
    pub(crate) fn is_foreground(&self) -> bool {
        self.foreground
    }

    /// Whether its first process is in that group now.
    pub(crate) fn is_in_our_group(&self) -> bool {
        self.keeper()
            .is_some_and(|keeper| unistd::getpgid(Some(keeper.first())) == Ok(unistd::getpgrp()))
    }

    pub(crate) fn is_kept_by(&self, pid: Pid) -> bool {
        self.keeper().is_some_and(|keeper| keeper.pid() == pid)
    }

    /// Whether its first process is stopped at this moment, whatever was last reported.
    pub(crate) fn is_stopped(&self) -> bool {
        let stat = self
            .keeper()
            .and_then(|keeper| std::fs::read(format!("/proc/{}/stat", keeper.first())).ok());
        // The state follows the name, which is in brackets and can hold anything.
        stat.is_some_and(|stat| {
            stat.rsplit(|&byte| byte == b')')
                .next()
                .is_some_and(|rest| rest.starts_with(b" T"))
        })
    }

    /// Whether [`Self::end`] has signalled it, so that how it ends is no fault of its own.
    pub(crate) fn was_told_to_end(&self) -> bool {
        self.told_to_end
    }

    /// Signals its first process.
    pub(crate) fn signal(&self, signal: i32) {
        if let Some(keeper) = self.keeper() {
            keeper.signal(signal);
        }
    }

    /// Sends SIGTERM after `delay`, and SIGKILL if that is not enough.
    pub(crate) fn end(&mut self, delay: Duration) {
        self.due
            .get_or_insert((Instant::now() + delay, libc::SIGTERM));
    }

    /// Does what is due, and says when the next thing will be.
    pub(super) fn tick(&mut self, now: Instant) -> Option<Instant> {
        let (when, signal) = self.due.filter(|_| !self.exited)?;
        if when <= now {
            self.signal(signal);
            self.signal(libc::SIGCONT);
            self.told_to_end = true;
            self.due = (signal == libc::SIGTERM).then_some((now + GRACE, libc::SIGKILL));
        }
        self.due.map(|(when, _)| when)
    }

    pub(super) fn read_reports(
        &mut self,
        position: usize,
        poller: &Poller,
        events: &mut Vec<Event>,
    ) {
        // One at a time, so that a process that keeps stopping cannot hold up the loop.
        match self.keeper().and_then(Keeper::report) {
            None => {}
            Some(Report::Stopped(signal)) => events.push(Event::Stopped(signal)),
            Some(Report::Exited(status)) => {
                self.exited = true;
                events.push(Event::Exited(position, status));
            }
            Some(Report::Gone) => {
                let Some(Spawned { keeper, .. }) = self.spawned.take() else {
                    return;
                };
                poller.remove(keeper.as_fd());
                if !keeper.finish() {
                    events.push(Event::Failed(self.keeper_killed()));
                }
                if !std::mem::replace(&mut self.exited, true) {
                    events.push(Event::Exited(position, ExitStatus::from_raw(libc::SIGKILL)));
                }
            }
        }
    }

    fn keeper_killed(&self) -> Error {
        let problem = Diagnostic::error(format!(
            "the keeper of domain `{}` was killed",
            self.name.value
        ))
        .note("processes that the domain started may still be running, confined as before");
        Error::new(ErrorKind::System, problem)
    }
}
