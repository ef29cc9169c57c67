//! The thread that supervises on a host's behalf.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::{Duration, Instant};

use difc_broker::Demand;
use difc_core::run::InstanceId;
use difc_guest::__private::Session;
use difc_guest_sys::sys::forks::Owner;
use difc_policy::Diagnostic;
use nix::sys::eventfd::{EfdFlags, EventFd};

use super::logging::{Logger, Record};
use super::{EventKind, Log, Monitor};
use crate::decision::Who;
use crate::error::{Error, ErrorKind};
use crate::plan::{Blueprint, Plan};
use crate::supervise::{DELIVERY, Event, Exit, Start, Supervisor};
use difc_sandbox::background;

/// How often a shutdown looks whether the calls in progress have ended, since the monitor is not on their path.
const LOOK_AGAIN: Duration = Duration::from_millis(2);

/// What the host's threads ask of the supervisor's.
pub(super) enum HostRequest {
    Run {
        demand: Box<Demand<Plan>>,
        started: mpsc::Sender<Result<InstanceId, Error>>,
        exited: mpsc::Sender<Exit>,
    },
    Kill(InstanceId),
    /// Each instance is reported once it is gone. The sender is dropped after the last.
    Restore {
        domain: usize,
        only: Option<u64>,
        gone: mpsc::Sender<u64>,
    },
    Signal(i32),
    End,
}

/// A way to give orders, which are lost once the run has ended.
#[derive(Clone, Debug)]
pub(super) struct Remote {
    owner: Owner,
    pub blueprint: Arc<Blueprint>,
    requests: mpsc::Sender<HostRequest>,
    bell: Arc<EventFd>,
}

impl Remote {
    /// Fails in a fork of the host, which lacks the supervisor's thread.
    pub(super) fn check_owner(&self) -> Result<(), Error> {
        if self.owner.has_forked() {
            return Err(Error::new(
                ErrorKind::Ended,
                Diagnostic::error(difc_guest::Error::Forked.to_string()),
            ));
        }
        Ok(())
    }

    pub(super) fn send(&self, request: HostRequest) {
        if !self.owner.has_forked() && self.requests.send(request).is_ok() {
            let _ = self.bell.write(1);
        }
    }
}

struct Run {
    blueprint: Arc<Blueprint>,
    requests: mpsc::Receiver<HostRequest>,
    bell: Arc<EventFd>,
    log: Arc<Log>,
    logger: Logger,
    /// Set once this thread has answered the host's greeting.
    session: Arc<OnceLock<Arc<Session>>>,
    /// Who waits for the exit of which instance.
    commands: HashMap<InstanceId, mpsc::Sender<Exit>>,
    /// Who waits for which instance to be gone.
    restores: Vec<(InstanceId, mpsc::Sender<u64>)>,
    /// When the host made its last call, until the calls in progress have ended.
    draining: Option<Instant>,
    ending: bool,
    first_failure: Option<Error>,
}

pub(super) fn start(blueprint: Blueprint) -> Result<Monitor, Error> {
    let bell = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK);
    let bell = Arc::new(bell.map_err(|errno| Error::cannot("create an eventfd", errno))?);
    let (sender, requests) = mpsc::channel();
    let remote = Remote {
        owner: Owner::this(),
        blueprint: Arc::new(blueprint),
        requests: sender,
        bell: Arc::clone(&bell),
    };
    let (log, shared_session) = (Arc::<Log>::default(), Arc::<OnceLock<_>>::default());
    let run = Run {
        blueprint: Arc::clone(&remote.blueprint),
        requests,
        bell,
        log: Arc::clone(&log),
        logger: Logger::new(),
        session: Arc::clone(&shared_session),
        commands: HashMap::new(),
        restores: Vec::new(),
        draining: None,
        ending: false,
        first_failure: None,
    };
    let (launched, socket) = mpsc::channel();
    let supervise = move || run.supervise(&launched);
    let thread = background::spawn("difc-monitor", None, supervise);
    let thread = thread.map_err(|error| Error::cannot("start a thread", error))?;

    match socket.recv().map(Session::of_host) {
        Ok(Ok(session)) => {
            let session = Arc::clone(shared_session.get_or_init(|| Arc::new(session)));
            Ok(Monitor {
                session,
                remote,
                log,
                thread: Some(thread),
            })
        }
        failure => {
            remote.send(HostRequest::End);
            let greeting = failure.ok().and_then(Result::err).map(io::Error::other);
            let greeting = greeting.map_or_else(Error::ended, |error| {
                Error::cannot("reach the monitor", error)
            });
            Err(thread.join().ok().and_then(Result::err).unwrap_or(greeting))
        }
    }
}

impl Run {
    fn supervise(mut self, launched: &mpsc::Sender<OwnedFd>) -> Result<(), Error> {
        let mut supervisor = Supervisor::start(Arc::clone(&self.blueprint), Start::default())?;
        supervisor.watch(self.bell.as_fd())?;
        let _ = launched.send(supervisor.admit_host()?);

        // The host is served until it lets go, though `main` and every other domain may end first.
        let mut give_up = None;
        while !(self.ending && supervisor.is_finished()) {
            let now = Instant::now();
            if self
                .draining
                .take_if(|since| !supervisor.has_calls_to_finish(now - *since))
                .is_some()
            {
                self.ending = true;
                supervisor.end_all();
                continue;
            }
            let delivering = self.ending && supervisor.is_deserted();
            let limit = delivering.then(|| *give_up.get_or_insert(now + DELIVERY) - now);
            if limit == Some(Duration::ZERO) && supervisor.abandon_output() {
                let cause = io::Error::other("nobody read it");
                self.handle(
                    Event::Failed(Error::cannot("deliver all output", cause)),
                    &mut supervisor,
                );
            }
            for event in supervisor.wait(limit.or(self.draining.map(|_| LOOK_AGAIN)))? {
                self.handle(event, &mut supervisor);
            }
        }
        supervisor.finish()?;
        self.first_failure.take().map_or(Ok(()), Err)
    }

    fn handle(&mut self, event: Event, supervisor: &mut Supervisor) {
        match event {
            Event::Started(who) => self.publish(who, EventKind::Started),
            Event::Ready(who) => self.publish(who, EventKind::Ready),
            Event::Stranded(who, _, domain) => {
                let name = self.blueprint.plans[domain].name.value.clone();
                self.publish(who, EventKind::Stranded(name));
            }
            Event::LeftBehind(who) => self.publish(who, EventKind::LeftBehind),
            Event::Reached(who, limit) => self.publish(who, EventKind::Reached(limit)),
            Event::OutputCut(who) => self.publish(who, EventKind::Reached(crate::Limit::FileSize)),
            Event::Serving(who) => {
                self.session
                    .get()
                    .inspect(|session| session.nudge(self.name(who), who.instance.0));
                self.publish(who, EventKind::Serving);
            }
            Event::Decided(who, decision) => self.publish(who, EventKind::Decided(decision)),
            Event::Violation(who, violation) => self.publish(who, EventKind::Violation(violation)),
            Event::Authentication(who, record) => {
                self.publish(who, EventKind::Authentication(record))
            }
            Event::Exited(who, exit) if exit.restored => self.publish(who, EventKind::Restored),
            Event::Printed(who, line) => self.publish(who, EventKind::Printed(line)),
            Event::Gone(who) => {
                self.session
                    .get()
                    .inspect(|session| session.on_gone(Some(who.instance.0)));
                for (id, waiting) in self.restores.extract_if(.., |(id, _)| *id == who.instance) {
                    let _ = waiting.send(id.0);
                }
            }
            Event::Exited(who, exit) => {
                self.publish(
                    who,
                    EventKind::Ended {
                        status: exit.status,
                        offence: exit.offence,
                    },
                );
                self.commands
                    .remove(&who.instance)
                    .map(|waiting| waiting.send(exit));
            }
            Event::Outdated(who, warning) => self.publish(who, EventKind::Outdated(warning)),
            Event::Reverified(..) => {}
            Event::NotReplaced(who, error) => {
                self.publish(who, EventKind::NotReplaced(Arc::new(error)))
            }
            Event::Failed(error) => {
                self.logger.log(|| Record::Failure(error.to_string()));
                self.first_failure.get_or_insert(error);
            }
            Event::Readable => {
                let _ = self.bell.read();
                while let Ok(request) = self.requests.try_recv() {
                    self.on_request(request, supervisor);
                }
            }
            Event::Stopped(_) | Event::Used(..) | Event::Retired(..) => {}
        }
    }

    fn on_request(&mut self, request: HostRequest, supervisor: &mut Supervisor) {
        match request {
            HostRequest::Run {
                demand,
                started,
                exited,
            } => {
                let id = supervisor.start_on_demand(*demand);
                if let Ok(id) = id {
                    self.commands.insert(id, exited);
                }
                let _ = started.send(id);
            }
            HostRequest::Kill(id) => supervisor.kill(id, Duration::ZERO, None),
            HostRequest::Signal(signal) => supervisor.signal_listers(signal),
            HostRequest::Restore { domain, only, gone } => {
                let instances = supervisor.instances().iter().map(|instance| instance.who());
                let chosen =
                    |who: &Who| who.domain == domain && only.is_none_or(|id| id == who.instance.0);
                for who in Vec::from_iter(instances.filter(chosen)) {
                    supervisor.restore(who.instance);
                    self.restores.push((who.instance, gone.clone()));
                }
            }
            HostRequest::End => {
                self.draining = Some(Instant::now());
                supervisor.retire_host();
            }
        }
    }

    fn name(&self, who: Who) -> &str {
        &self.blueprint.plans[who.domain].name
    }

    fn publish(&mut self, who: Who, kind: EventKind) {
        let event = super::Event {
            domain: self.name(who).into(),
            instance: who.instance.0,
            kind,
        };
        self.logger.log(|| Record::Event(event.clone()));
        self.log.publish(event);
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.log.close();
        self.session.get().inspect(|session| session.on_gone(None));
    }
}
