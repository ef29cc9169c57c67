//! One running copy of a domain, from its start until its keeper is gone.

use std::cell::Cell;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::{Duration, Instant};

use difc_core::run::InstanceId;
use difc_policy::{Diagnostic, Name};
use nix::unistd::{self, Pid};

use super::event::{Event, Offence, Usage};
use super::poller::Token;
use super::readiness::Readiness;
use super::resources::LimitResources;
use super::slots::Slot;
use super::template::{News, Template};
use crate::attest::Attestation;
use crate::decision::{Decision, Reporter, Who};
use crate::error::{Error, ErrorKind};
use crate::plan::{Inputs, Plan};

use crate::service::Service;
use difc_sandbox::Spawned;
use difc_sandbox::procfs;

use difc_sandbox::sys::keeper::{Keeper, KeeperEvent};

/// How long a template has to kill its copy.
const TEMPLATE_GRACE: Duration = Duration::from_secs(2);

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
    id: InstanceId,

    pub(super) reporters: Reporters,
    slot: Slot,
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
    kill_at: Option<(Instant, Option<Offence>)>,
    offence: Option<Offence>,
    /// Whether it is being ended to make way for a clean one.
    restoring: bool,
    /// Whether an operator has asked for that, so that it is stopped gracefully.
    pub(super) is_restarting: bool,
    /// When it is killed unless it has become ready.
    pub(super) ready_due: Option<Instant>,
    pub(super) template: Option<Template>,
    /// When the template is killed, if it has not seen to its copy by then.
    template_due: Option<Instant>,
    /// Declared after `spawned`, since a cgroup can be removed only once it is empty.
    pub(super) resources: LimitResources,
    pub(super) readiness: Readiness,
    /// The copy of a plug-in counts against a quota for as long as this is held.
    _attestation: Option<Arc<Attestation>>,
    inputs: Arc<Inputs>,
    /// Whether it has been sent a signal on which programs read their files again, and we have yet to look at those.
    pub(super) was_told_to_reload: Cell<bool>,
}

/// What a launch has made.
pub(super) struct Parts {
    pub spawned: Spawned,
    pub foreground: bool,
    pub reporters: Reporters,
    pub template: Option<Template>,
    pub resources: LimitResources,
    pub readiness: Readiness,
}

impl Instance {
    pub(super) fn new(plan: &Plan, id: InstanceId, slot: Slot, parts: Parts) -> Self {
        let Parts {
            spawned,
            foreground,
            reporters,
            template,
            resources,
            readiness,
        } = parts;
        Self {
            name: plan.name.clone(),
            id,
            reporters,
            slot,
            spawned,
            started: Instant::now(),
            exited: false,
            foreground,
            due: None,
            grace: Duration::ZERO,
            told_to_end: false,
            outlived_grace: false,
            kill_at: None,
            offence: None,
            restoring: false,
            is_restarting: false,
            ready_due: plan
                .service
                .ready_timeout
                .and_then(|timeout| Instant::now().checked_add(timeout)),
            template,
            template_due: None,
            resources,
            readiness,
            _attestation: plan.attestation.clone(),
            inputs: Arc::clone(&plan.inputs),
            was_told_to_reload: Cell::new(false),
        }
    }

    pub(crate) fn who(&self) -> Who {
        Who {
            instance: self.id,
            domain: self.slot.domain,
        }
    }

    pub(super) fn slot(&self) -> Slot {
        self.slot
    }

    pub(crate) fn age(&self) -> Duration {
        self.started.elapsed()
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.readiness.is_reached()
    }

    pub(crate) fn keeper(&self) -> &Keeper {
        &self.spawned.keeper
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
    pub(crate) fn is_ending(&self) -> bool {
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
        if [libc::SIGHUP, libc::SIGUSR1, libc::SIGUSR2].contains(&signal) {
            self.was_told_to_reload.set(true);
        }
        self.spawned.keeper.signal(signal);
    }

    /// A warning, if a file that it was granted has been replaced since it started.
    pub(super) fn outdated(&self) -> Option<Event> {
        let warning = format!(
            "cannot open the new `{}`, since its grant is on the one that was replaced",
            self.inputs.lost()?
        );
        Some(Event::Outdated(self.who(), warning))
    }

    /// Mends the advice on a denial that no further grant would prevent.
    pub(super) fn explain(&self, decision: &mut Decision) {
        if let Some((key, path)) = decision.act.grant().filter(|_| !decision.allowed)
            && self.inputs.has_replaced(path, key == "write")
        {
            decision.remedy = None;
            decision.reason =
                Some("it has been replaced, and this instance's grant is on the old one".into());
        }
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
        self.kill_at = self
            .kill_at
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
        self.restoring || self.is_restarting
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
    pub(super) fn renew(&mut self, id: InstanceId) {
        (self.id, self.started, self.restoring) = (id, Instant::now(), false);
        (self.kill_at, self.offence, self.template_due) = (None, None, None);
        self.reporters.calls.renew(self.who());
        self.reporters.requests.renew(self.who());
    }

    /// Its descriptors, each with what it means when that can be read.
    pub(super) fn watched(&self) -> impl Iterator<Item = (BorrowedFd<'_>, Token)> {
        let template = self
            .template
            .iter()
            .map(|template| (template.as_fd(), Token::Template(self.id)));
        let resources = self
            .resources
            .watched()
            .map(|fd| (fd, Token::Service(self.id)));
        template
            .chain(resources)
            .chain([(self.spawned.keeper.as_fd(), Token::Keeper(self.id))])
    }

    pub(super) fn read_template(&mut self, packet: &mut Vec<u8>) -> News {
        let process = (!self.exited).then_some(&self.spawned);
        self.template
            .as_mut()
            .map_or(News::Nothing, |template| template.receive(packet, process))
    }

    /// Does what is due, and says when the next thing will be.
    pub(super) fn tick(&mut self, now: Instant) -> Option<Instant> {
        if self.exited {
            return None;
        }
        if let Some((_, offence)) = self.kill_at.take_if(|(when, _)| *when <= now) {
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
        if self.ready_due.take_if(|when| *when <= now).is_some() {
            self.abort(Some(Offence::NotReady));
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
            .chain(self.kill_at.map(|(when, _)| when))
            .chain(self.template_due)
            .chain(self.ready_due)
            .min()
    }

    pub(super) fn read_report(&mut self) -> Option<Change> {
        let status = match self.spawned.keeper.report()? {
            KeeperEvent::Stopped(signal) => return Some(Change::Stopped(signal)),
            KeeperEvent::Exited(status) => status,
            KeeperEvent::LeftBehind => return (!self.told_to_end).then_some(Change::LeftBehind),
            KeeperEvent::Gone if self.exited => return Some(Change::Gone),
            // The keeper was killed. It goes on reporting that it is gone.
            KeeperEvent::Gone => ExitStatus::from_raw(libc::SIGKILL),
        };
        self.exited = true;
        let of_copy = self.template.as_ref().and_then(Template::last_status);
        Some(Change::Exited(of_copy.unwrap_or(status)))
    }

    /// After [`Change::Gone`], what all its processes have used.
    pub(super) fn usage(&self) -> Option<Usage> {
        let kernel = difc_sandbox::sys::process::usage(self.spawned.keeper.pid());
        Some(self.resources.usage(kernel.ok()?))
    }

    /// After [`Change::Gone`], fails if the keeper did not do its work.
    pub(super) fn finish(self) -> Result<(), Error> {
        let uncovered = self
            .spawned
            .grants
            .view
            .as_ref()
            .and_then(|view| view.failure());
        if self.spawned.keeper.finish() {
            return uncovered.map_or(Ok(()), |error| Err(error.into()));
        }
        let problem = Diagnostic::error(format!(
            "the keeper of domain `{}` was killed",
            self.name.value
        ))
        .note("processes that the domain started may still be running, confined as before");
        Err(Error::new(ErrorKind::System, problem))
    }
}
