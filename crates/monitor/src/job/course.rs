//! The course of a job: its domains run, end, and have their output delivered. No step waits for an
//! output, and a failure of difc's own stops the domains as the end of `main` would.

use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::{Duration, Instant};

use difc_core::spec::Resource;
use difc_policy::{Diagnostic, Ready};

use super::operator::Operator;
use super::signals::Forwarder;
use super::systemd::{Notifier, Phase};
use super::{RunOptions, foreground, status};
use crate::error::{Error, ErrorKind};
use crate::observer::Observer;
use crate::plan::Blueprint;
use crate::spool::Spool;
use crate::supervise::{DELIVERY, Event, Instance, Start, Supervisor};
use difc_sandbox::sys::process;

/// How often signals are looked for while the last messages are written.
const GLANCE: Duration = Duration::from_millis(20);

/// After this long, a domain that is slow to become ready is named.
const SLOW: Duration = Duration::from_secs(10);
/// How many times in a row a replacement may fail to start, where the run cannot do without it.
const FAILED_STARTS: u32 = 12;

pub(super) struct Job<'a, 'o> {
    blueprint: Arc<Blueprint>,
    observers: &'a mut [&'o mut dyn Observer],
    messages: &'a Spool<Diagnostic>,
    signals: Forwarder,
    /// Until every process is gone, and its output delivered or given up.
    supervisor: Option<Supervisor>,
    systemd: Notifier,
    status: ExitStatus,
    failure: Option<Error>,
    /// When output that nobody reads is given up, once a signal has asked for the end.
    give_up: Option<Instant>,
    returns_when_interrupted: bool,
    operator: Option<Operator>,
    /// See [`status::of_a_stage`].
    stage: Option<ExitStatus>,
    /// Whether every domain is being stopped, for an operator or because an essential one is gone.
    is_stopping: bool,
    /// When the domains that are still waited for are named.
    slow_at: Option<Instant>,
    failed_starts: u32,
    has_lost_main: bool,
}

impl<'a, 'o> Job<'a, 'o> {
    pub(super) fn start(
        blueprint: Blueprint,
        options: &RunOptions,
        observers: &'a mut [&'o mut dyn Observer],
        messages: &'a Spool<Diagnostic>,
    ) -> Result<Self, Error> {
        let mut job = Self {
            blueprint: Arc::new(blueprint),
            observers,
            messages,
            signals: Forwarder::new()?,
            supervisor: None,
            systemd: Notifier::new(),
            operator: options.name.as_deref().map(Operator::new).transpose()?,
            stage: None,
            is_stopping: false,
            slow_at: Some(Instant::now() + SLOW),
            failed_starts: 0,
            has_lost_main: false,
            status: ExitStatus::default(),
            failure: None,
            give_up: None,
            returns_when_interrupted: options.returns_when_interrupted,
        };
        match job.launch(options) {
            Ok(supervisor) => job.supervisor = Some(supervisor),
            Err(error) => {
                job.failure = Some(error);
                job.conclude();
            }
        }
        Ok(job)
    }

    fn launch(&mut self, options: &RunOptions) -> Result<Supervisor, Error> {
        let start = Start {
            args: options.args.clone(),
            kept: options.kept().collect(),
            job: Some(self.signals.inherited),
            is_operated: self.operator.is_some(),
            is_measured: options.usage.is_some(),
        };
        let mut supervisor = Supervisor::start(Arc::clone(&self.blueprint), start)?;
        self.signals.launched()?;
        // Or a program that closes a stream would not be seen to. Standard error is still ours to use.
        for &fd in [0, 1].iter().chain(supervisor.passed_on()) {
            process::release_descriptor(fd)
                .map_err(|errno| Error::cannot(format!("close descriptor {fd}"), errno))?;
        }
        let bells = self.observers.iter().filter_map(|observer| observer.bell());
        for fd in bells
            .chain([self.signals.as_fd()])
            .chain(self.operator.as_ref().map(AsFd::as_fd))
        {
            supervisor.watch(fd)?;
        }
        self.operator.iter().try_for_each(Operator::start)?;
        Ok(supervisor)
    }

    /// Whether no process is left.
    pub(super) fn has_ended(&self) -> bool {
        self.supervisor.is_none()
    }

    /// Waits for something to happen, and deals with it. False once there is nothing left to do.
    pub(super) fn advance(&mut self) -> bool {
        let Some(mut supervisor) = self.supervisor.take() else {
            return !self.flush();
        };
        match self.supervise(&mut supervisor) {
            Ok(()) if !supervisor.is_finished() => self.supervisor = Some(supervisor),
            result => {
                self.note(result);
                self.note(supervisor.finish());
                drop(supervisor);
                let mut domains = self.blueprint.spec.domains.iter();
                if domains.any(|domain| domain.view.is_some() && domain.has(&Resource::Terminal)) {
                    foreground::reclaim();
                }
                self.conclude();
            }
        }
        true
    }

    pub(super) fn outcome(self) -> Result<ExitStatus, Error> {
        if let Some(error) = self.failure {
            // Its caller prints it, perhaps to an output that has stalled.
            self.signals.release();
            return Err(error);
        }
        if self.status.signal() == Some(libc::SIGINT) && !self.returns_when_interrupted {
            self.signals.follow_interrupt();
        }
        Ok(self.status)
    }

    fn say(&self, message: Diagnostic) {
        self.messages.push(message);
    }

    /// Keeps the first failure for the outcome. A later one is usually its echo.
    fn note(&mut self, result: Result<(), Error>) {
        match (result, &self.failure) {
            (Ok(()), _) => {}
            (Err(error), None) => self.failure = Some(error),
            (Err(error), Some(first)) if error.diagnostics() == first.diagnostics() => {}
            (Err(error), Some(_)) => error
                .diagnostics()
                .iter()
                .for_each(|problem| self.say(problem.clone())),
        }
    }

    fn supervise(&mut self, supervisor: &mut Supervisor) -> Result<(), Error> {
        self.follow_phase(supervisor);
        let retry = self
            .systemd
            .send(&mut |warning| _ = self.messages.push(warning));
        let patience = self.patience().filter(|_| supervisor.is_deserted());
        let patience =
            patience.map(|patience| *self.give_up.get_or_insert(Instant::now() + patience));
        let left = patience.map(|until| until.saturating_duration_since(Instant::now()));
        if left == Some(Duration::ZERO) && supervisor.abandon_output() {
            self.say(Diagnostic::warning(
                "some output was lost, because nobody read it",
            ));
            if self.status.success() {
                self.status = ExitStatus::from_raw(self.signals.ended_by.unwrap_or(libc::SIGTERM));
            }
        }
        if self
            .slow_at
            .take_if(|when| *when <= Instant::now())
            .is_some()
        {
            // A step that has to finish may well take long.
            self.name_the_awaited(supervisor, "is still waiting for", |ready| {
                ready != Ready::Exit
            });
        }
        let slow = self
            .slow_at
            .filter(|_| !supervisor.is_ready())
            .map(|when| when.saturating_duration_since(Instant::now()));
        let restart = self
            .operator
            .as_mut()
            .and_then(|operator| operator.advance(supervisor, &self.blueprint.plans));
        for event in supervisor.wait([left, retry, slow, restart].into_iter().flatten().min())? {
            self.handle(event, supervisor);
            self.wind_down(supervisor);
        }
        self.follow_phase(supervisor);
        Ok(())
    }

    fn follow_phase(&mut self, supervisor: &Supervisor) {
        if supervisor.is_ready() {
            self.systemd.reach(Phase::Ready);
        }
        // The exit of `main` may be just what makes the run ready.
        if self.has_lost_main && !supervisor.is_settling() {
            self.systemd.reach(Phase::Stopping);
        }
    }

    fn name_the_awaited(&self, supervisor: &Supervisor, verb: &str, is_named: fn(Ready) -> bool) {
        for plan in supervisor
            .awaited()
            .map(|domain| &self.blueprint.plans[domain])
            .filter(|plan| is_named(plan.service.ready))
        {
            let (name, ready) = (&plan.name.value, plan.service.ready);
            self.say(Diagnostic::warning(format!(
                "difc {verb} domain `{name}`, which has `ready = \"{ready}\"`"
            )));
        }
    }

    /// Ends the run if it cannot go on without the domain that `event` is about.
    fn follow_essentials(&mut self, event: &Event, supervisor: &Supervisor) {
        let Blueprint { plans, main, .. } = &*Arc::clone(&self.blueprint);
        let (domain, status) = match *event {
            Event::Started(_) => return self.failed_starts = 0,
            Event::NotReplaced(who, _) => {
                self.failed_starts += 1;
                let is_needed = plans[who.domain].service.is_essential || *main == Some(who.domain);
                let mut running = supervisor
                    .instances()
                    .iter()
                    .filter(|instance| instance.is_running());
                if self.failed_starts >= FAILED_STARTS
                    && !running.any(|instance| !is_needed || instance.who().domain == who.domain)
                {
                    let problem = format!(
                        "the run ends, since domain `{}` can no longer start",
                        plans[who.domain].name.value
                    );
                    self.note(Err(Error::new(
                        ErrorKind::System,
                        Diagnostic::error(problem),
                    )));
                }
                return;
            }
            Event::Retired(who, exit) => (who.domain, exit.status),
            Event::Stranded(_, exit, domain) => (domain, exit.status),
            _ => return,
        };
        let has_main = main.is_none_or(|main| supervisor.slots_of(main) > 0);
        if plans[domain].service.is_essential && supervisor.slots_of(domain) == 0 && has_main {
            self.say(Diagnostic::warning(format!(
                "the run ends, since the essential domain `{}` is gone",
                plans[domain].name.value
            )));
            self.is_stopping = true;
            self.status = if self.status.success() {
                status
            } else {
                self.status
            };
        }
    }

    /// How long output may take once the domains are gone, unless that is for as long as it takes.
    fn patience(&self) -> Option<Duration> {
        // Many programs take Ctrl-C and go on, and their reader may be a pager.
        let is_survived = self.status.signal() != Some(libc::SIGINT) && self.give_up.is_none();
        let signal = self.signals.ended_by?;
        (signal != libc::SIGINT || !is_survived).then_some(DELIVERY)
    }

    fn handle(&mut self, event: Event, supervisor: &mut Supervisor) {
        let (blueprint, messages) = (Arc::clone(&self.blueprint), self.messages);
        for index in 0..self.observers.len() {
            let say = &mut |message| _ = messages.push(message);
            let seen = self.observers[index].see(&event, &blueprint.plans, say);
            self.note(seen);
        }
        // Ctrl-C reaches a domain and us together, and either may be heard of first.
        if matches!(
            event,
            Event::Stopped(_) | Event::Readable | Event::Exited(..)
        ) {
            let was_over = !supervisor.instances().iter().any(Instance::is_running);
            let is_asked = self.signals.forward(supervisor, &blueprint);
            if is_asked && was_over && matches!(event, Event::Readable) {
                // Only a reader that does not read is left to wait for.
                self.give_up.get_or_insert(Instant::now() + DELIVERY);
            }
        }
        if let Some(operator) = &mut self.operator {
            operator.see(&event);
            if matches!(event, Event::Readable) && operator.obey(supervisor, &blueprint.plans) {
                (self.is_stopping, self.signals.ended_by) = (true, Some(libc::SIGTERM));
            }
        }
        let is_ending =
            self.signals.ended_by.is_some() || self.failure.is_some() || self.is_stopping;
        self.stage = self.stage.or(status::of_a_stage(&event, &blueprint));
        status::remarks(&event, &blueprint, is_ending)
            .into_iter()
            .for_each(|remark| self.say(remark));
        if self.status.success() {
            self.status = status::after(&event, &blueprint).unwrap_or(self.status);
        }
        if !is_ending {
            self.follow_essentials(&event, supervisor);
        }
        match event {
            Event::Failed(error) => self.note(Err(error)),
            Event::Stopped(signal) => {
                self.signals
                    .follow_stop(signal, supervisor.instances(), &blueprint.plans);
            }
            Event::Retired(who, _)
                if blueprint.main == Some(who.domain)
                    && blueprint.plans[who.domain].instances == 1 =>
            {
                self.has_lost_main = true
            }
            _ => {}
        }
    }

    /// Stops what a failure or a signal calls for.
    fn wind_down(&mut self, supervisor: &mut Supervisor) {
        if self.failure.is_some() || self.is_stopping {
            self.systemd.reach(Phase::Stopping);
            supervisor.end_domains(|_| true);
        } else if let Some(signal) = self.signals.ended_by {
            self.systemd.reach(Phase::Stopping);
            let Blueprint { plans, main, .. } = &*self.blueprint;
            let mut deciding =
                (0..plans.len()).filter(|domain| main.is_none_or(|main| main == *domain));
            if self.status.success() && deciding.any(|domain| supervisor.is_waiting(domain)) {
                self.status = ExitStatus::from_raw(signal);
            }
            self.name_the_awaited(supervisor, "was still waiting for", |_| true);
            self.signals.release_held(supervisor.instances(), plans);
            let to_stop = std::mem::take(&mut self.signals.to_stop);
            supervisor.end_domains(|domain| to_stop.contains(&domain));
            supervisor.stop_renewing(|_| true);
        }
    }

    /// Tells the observers of the end.
    fn conclude(&mut self) {
        let messages = self.messages;
        let say = &mut |message| _ = messages.push(message);
        self.systemd.send(say);
        self.status = self
            .stage
            .filter(|_| self.status.success())
            .unwrap_or(self.status);
        for index in 0..self.observers.len() {
            match &self.failure {
                Some(error) => self.observers[index].fail(error),
                None => {
                    let ended = self.observers[index].end(self.status, say);
                    self.note(ended);
                }
            }
        }
        self.give_up = self.patience().map(|patience| Instant::now() + patience);
    }

    /// Waits a moment for the last messages and records, and says whether they are written. If a
    /// signal has asked for the end and they stall, the process ends here.
    fn flush(&mut self) -> bool {
        let mut is_flushed = true;
        for index in 0..self.observers.len() {
            let flushed = self.observers[index].flush(GLANCE);
            is_flushed &= matches!(flushed, Ok(true));
            self.note(flushed.map(drop));
        }
        if self.messages.flush(GLANCE) && is_flushed {
            return true;
        }
        if self.signals.poll_for_end() {
            self.give_up.get_or_insert(Instant::now() + DELIVERY);
        }
        if self.give_up.is_some_and(|until| Instant::now() >= until) {
            self.signals.exit();
        }
        false
    }
}
