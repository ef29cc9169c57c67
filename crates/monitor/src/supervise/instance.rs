//! One running copy of a domain, from its start until its keeper is gone.

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::{Duration, Instant};

use difc_policy::{Diagnostic, Name};
use nix::unistd::{self, Pid};

use super::Who;
use super::template::Template;
use crate::decision::Reporter;
use crate::error::{Error, ErrorKind};
use crate::requests::Offence;
use crate::service::Service;
use difc_sandbox::Spawned;
use difc_sandbox::procfs;
use difc_sandbox::routed::Grants;
use difc_sandbox::sys::keeper::Report;

/// How long a template has to kill its copy.
const TEMPLATE_GRACE: Duration = Duration::from_secs(2);

/// A place in a domain's pool, which one instance after another takes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Seat {
    pub domain: usize,
    pub slot: usize,
    /// How long it stays empty after the next failure.
    pub delay: Duration,
}

/// Each has a budget of its own, so that a flood of the one hides none of the other.
#[derive(Debug)]
pub(super) struct Reporters {
    pub calls: Arc<Reporter>,
    pub requests: Reporter,
}

/// What has become of an instance. `Exited` comes once, and before `Gone`.
pub(super) enum Change {
    Stopped(i32),
    Exited(ExitStatus),
    LeftBehind,
    Gone,
}

#[derive(Debug)]
pub(crate) struct Instance {
    name: Name,
    id: u64,

    pub(super) reporters: Reporters,
    seat: Seat,
    spawned: Spawned,
    started: Instant,
    exited: bool,
    foreground: bool,
    /// The next step in ending it.
    due: Option<(Instant, i32)>,
    /// How long it has between the first step and SIGKILL.
    grace: Duration,
    told_to_end: bool,
    /// Whether its stop signal was not enough.
    outlived_grace: bool,
    /// When it is to be killed, and for what.
    sentence: Option<(Instant, Option<Offence>)>,
    offence: Option<Offence>,
    /// Whether it is being ended to make way for a clean one.
    restoring: bool,
    pub(super) template: Option<Template>,
    /// When the template is killed, if it has not seen to its copy by then.
    template_due: Option<Instant>,
}

impl Instance {
    pub(super) fn new(
        name: &Name,
        id: u64,
        seat: Seat,
        spawned: Spawned,
        foreground: bool,
        reporters: Reporters,
    ) -> Self {
        Self {
            name: name.clone(),
            id,
            reporters,
            seat,
            spawned,
            started: Instant::now(),
            exited: false,
            foreground,
            due: None,
            grace: Duration::ZERO,
            told_to_end: false,
            outlived_grace: false,
            sentence: None,
            offence: None,
            restoring: false,
            template: None,
            template_due: None,
        }
    }

    pub(crate) fn who(&self) -> Who {
        Who {
            instance: self.id,
            domain: self.seat.domain,
        }
    }

    pub(super) fn seat(&self) -> Seat {
        self.seat
    }

    pub(super) fn age(&self) -> Duration {
        self.started.elapsed()
    }

    /// Whether its first process has not been seen to end.
    pub(crate) fn is_running(&self) -> bool {
        !self.exited
    }

    /// Whether it stops and goes on with the launcher, as part of one job.
    pub(crate) fn is_foreground(&self) -> bool {
        self.foreground
    }

    /// Whether its first process is in the launcher's process group now.
    pub(crate) fn is_in_our_group(&self) -> bool {
        unistd::getpgid(Some(self.spawned.keeper.first())) == Ok(unistd::getpgrp())
    }

    /// Passes on a signal that was sent to the launcher's whole group.
    pub(crate) fn signal_group(&self, signal: i32) {
        self.spawned.keeper.signal_group(signal);
    }

    pub(crate) fn is_kept_by(&self, pid: Pid) -> bool {
        self.spawned.keeper.pid() == pid
    }

    /// Whether its first process is stopped at this moment, whatever was last reported.
    pub(crate) fn is_stopped(&self) -> bool {
        procfs::status(self.spawned.keeper.first(), "State")
            .is_some_and(|state| state.starts_with('T'))
    }

    /// Whether its keeper, which blocks every signal, has ever been sent this one.
    pub(crate) fn keeper_was_sent(&self, signal: i32) -> bool {
        procfs::is_pending(self.spawned.keeper.pid(), signal)
    }

    /// Whether [`Self::end`] has signalled it, so that how it ends is no fault of its own.
    pub(super) fn was_told_to_end(&self) -> bool {
        self.told_to_end
    }

    /// Whether [`Self::end`] has been called.
    pub(super) fn is_ending(&self) -> bool {
        self.told_to_end || self.due.is_some()
    }

    pub(super) fn outlived_grace(&self) -> bool {
        self.outlived_grace
    }

    /// What it was killed for.
    pub(super) fn offence(&self) -> Option<Offence> {
        self.offence
    }

    /// Signals its first process.
    pub(crate) fn signal(&self, signal: i32) {
        self.spawned.keeper.signal(signal);
    }

    /// Sends its `stop` signal after `delay`, and SIGKILL if that is not enough.
    pub(super) fn end(&mut self, delay: Duration, service: &Service) {
        self.grace = service.grace;
        self.due
            .get_or_insert((Instant::now() + delay, service.stop_signal));
    }

    /// Sends SIGKILL after `delay`, unless that is due sooner.
    pub(super) fn kill(&mut self, delay: Duration, offence: Option<Offence>) {
        let now = Instant::now();
        let new = now.checked_add(delay).map(|when| (when, offence));
        self.sentence = self
            .sentence
            .into_iter()
            .chain(new)
            .min_by_key(|(when, _)| *when);
        self.tick(now);
    }

    /// Kills it, for a clean one to take its place.
    pub(super) fn restore(&mut self) {
        self.restoring = true;
        self.kill(Duration::ZERO, None);
    }

    pub(super) fn is_restoring(&self) -> bool {
        self.restoring
    }

    /// Kills it now, with its template.
    pub(super) fn abort(&mut self, offence: Option<Offence>) {
        self.offence = self.offence.or(offence);
        self.signal(libc::SIGKILL);
    }

    /// Kills it now, through no fault of its own.
    pub(super) fn dismiss(&mut self) {
        self.told_to_end = true;
        self.abort(None);
    }

    /// Makes it stand for its template's next copy.
    pub(super) fn renew(&mut self, id: u64) {
        (self.id, self.started, self.restoring) = (id, Instant::now(), false);
        (self.sentence, self.offence, self.template_due) = (None, None, None);
        self.reporters.calls.renew(self.who());
        self.reporters.requests.renew(self.who());
    }

    pub(super) fn first(&self) -> Pid {
        self.spawned.keeper.first()
    }

    pub(super) fn grants(&self) -> &Grants {
        &self.spawned.grants
    }

    /// Does what is due, and says when the next thing will be.
    pub(super) fn tick(&mut self, now: Instant) -> Option<Instant> {
        if self.exited {
            return None;
        }
        if let Some((_, offence)) = self.sentence.take_if(|(when, _)| *when <= now) {
            let spares_template = self.template.as_mut().is_some_and(Template::kill_copy);
            let delay = if spares_template {
                TEMPLATE_GRACE
            } else {
                Duration::ZERO
            };
            self.template_due = Some(
                self.template_due
                    .map_or(now + delay, |due| due.min(now + delay)),
            );
            self.offence = self.offence.or(offence);
        }
        if self.template_due.take_if(|when| *when <= now).is_some() {
            self.signal(libc::SIGKILL);
        }
        if let Some((_, signal)) = self.due.filter(|(when, _)| *when <= now) {
            self.signal(signal);
            self.signal(libc::SIGCONT);
            self.outlived_grace =
                std::mem::replace(&mut self.told_to_end, true) && self.offence.is_none();
            let next = now
                .checked_add(self.grace)
                .filter(|_| signal != libc::SIGKILL);
            self.due = next.map(|when| (when, libc::SIGKILL));
        }
        self.due
            .map(|(when, _)| when)
            .into_iter()
            .chain(self.sentence.map(|(when, _)| when))
            .chain(self.template_due)
            .min()
    }

    pub(super) fn read_report(&mut self) -> Option<Change> {
        let status = match self.spawned.keeper.report()? {
            Report::Stopped(signal) => return Some(Change::Stopped(signal)),
            Report::Exited(status) => status,
            Report::LeftBehind => return (!self.told_to_end).then_some(Change::LeftBehind),
            Report::Gone if self.exited => return Some(Change::Gone),
            // The keeper was killed. It goes on reporting that it is gone.
            Report::Gone => ExitStatus::from_raw(libc::SIGKILL),
        };
        self.exited = true;
        let of_copy = self.template.as_ref().and_then(Template::last_status);
        Some(Change::Exited(of_copy.unwrap_or(status)))
    }

    /// After [`Change::Gone`], what all its processes have used.
    pub(super) fn usage(&self) -> Option<libc::rusage> {
        difc_sandbox::sys::process::usage(self.spawned.keeper.pid()).ok()
    }

    /// After [`Change::Gone`], fails if the keeper did not do its work.
    pub(super) fn finish(self) -> Result<(), Error> {
        if self.spawned.keeper.finish() {
            return Ok(());
        }
        let problem = Diagnostic::error(format!(
            "the keeper of domain `{}` was killed",
            self.name.value
        ))
        .note("processes that the domain started may still be running, confined as before");
        Err(Error::new(ErrorKind::System, problem))
    }
}

/// Readable when there is a report.
impl AsFd for Instance {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.spawned.keeper.as_fd()
    }
}
