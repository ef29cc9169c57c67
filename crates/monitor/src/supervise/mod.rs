//! Starts an application's domains and watches them, in one epoll loop that never blocks on one.

mod inspect;
mod instance;
mod launch;
mod order;
mod placement;
mod poller;
mod succession;
mod template;
mod tending;
mod workers;

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::{Duration, Instant};

use difc_policy::Diagnostic;

pub(crate) use self::instance::Instance;
use self::instance::{Change, Seat};
pub(crate) use self::launch::Demand;
use self::order::Order;
use self::poller::{Poller, Token};
use self::succession::Restart;
use self::tending::Tended;
use self::workers::Workers;
use crate::decision::Decision;
pub(crate) use crate::decision::Who;
use crate::error::{Error, ErrorKind};
use crate::plan::Blueprint;
use crate::requests::{Authentication, Broker, Finding, HOST, Offence, Violation};
use crate::service::{Fittings, Limit, Passed};
use difc_sandbox::kernel::Kernel;
use difc_sandbox::limits;
use difc_sandbox::observe::Watch;
use difc_sandbox::streams::Wiring;
use difc_sandbox::sys::credentials::IdWatch;
use difc_sandbox::sys::keeper::Host;
use difc_sandbox::sys::signals::SignalState;

/// How long output that nobody reads is waited for, once the end of the run has been asked for.
pub(crate) const DELIVERY: Duration = Duration::from_secs(2);

/// What the launcher adds to the plans.
#[derive(Debug, Default)]
pub(crate) struct Start {
    /// For `main`.
    pub args: Vec<OsString>,
    /// The launcher's descriptors that the `Spec` gives `main` on top of its policy.
    pub kept: Vec<RawFd>,
    /// Present if the run stands in for its programs as a shell's job. They then inherit this
    /// state, and the terminal's signals reach `main`, or every domain if there is none.
    pub job: Option<SignalState>,
}

/// How an instance's first process ended.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Exit {
    pub status: ExitStatus,
    /// Whether that was neither a success nor what it was told to do.
    pub failed: bool,
    /// Whether it ended only to make way for a clean one.
    pub restored: bool,
    /// Why the monitor ended it, if it did.
    pub offence: Option<Offence>,
}

/// Something that the supervisor's owner may want to act on.
#[derive(Debug)]
pub(crate) enum Event {
    Started(Who),
    /// It has done what its `ready` says, which is more than starting.
    Ready(Who),
    /// It ended so before it was ready, and the domain at this position will never start.
    Stranded(Who, Exit, usize),
    /// It has run into a limit that does not end it.
    Reached(Who, Limit),
    Serving(Who),
    Violation(Who, Violation),
    Authentication(Who, Authentication),
    Decided(Who, Decision),
    /// All its processes are gone, and have used this. Only a run that is watched is told.
    Used(Who, Box<libc::rusage>),
    /// A domain's first process was stopped by this signal.
    Stopped(i32),
    Exited(Who, Exit),
    /// After that exit, which was its own doing, processes of the instance had to be killed.
    LeftBehind(Who),
    /// After that exit, all of the instance's processes have ended.
    Gone(Who),
    /// After that exit, the instance will not be replaced.
    Retired(Who, Exit),
    /// The instance's replacement could not be started, and will be tried again.
    NotReplaced(Who, Error),
    /// Part of difc's own work failed, so the run cannot be trusted to have done its job.
    Failed(Error),
    /// The descriptor given to [`Supervisor::watch`] can be read.
    Readable,
}

/// The running domains of one application. Dropping it ends them, and waits until they are gone.
#[derive(Debug)]
pub(crate) struct Supervisor {
    blueprint: Arc<Blueprint>,
    start: Start,
    kernel: Kernel,
    descriptor_limit: libc::rlimit64,
    host: Host,
    /// In order of id, until all their processes are gone.
    instances: Vec<Instance>,
    last_id: u64,
    restarts: Vec<Restart>,
    /// By position, how many of a domain's seats have, or will get, a running instance.
    occupied: Vec<usize>,
    /// By position, whether a domain can get any further instance.
    renewable: Vec<bool>,
    broker: Broker,
    order: Order,
    /// By instance.
    tended: HashMap<u64, Tended>,
    passed: Passed,
    wiring: Wiring,
    workers: Workers,
    poller: Poller,
    packet: Vec<u8>,
    events: Vec<Event>,
    /// Declared last, so that it outlasts every keeper.
    _id_watch: Option<IdWatch>,
}

impl Supervisor {
    /// Starts every domain that starts with the run and waits for no other, or else none stays.
    pub(crate) fn start(blueprint: Arc<Blueprint>, start: Start) -> Result<Self, Error> {
        let kernel = Kernel::probe()?;
        let descriptor_limit = limits::make_room(blueprint.descriptors() + Host::DESCRIPTORS)?;
        let host = Host::new().map_err(|error| Error::cannot("reserve descriptors", error))?;
        // A launcher has no other code that could change its ids.
        let id_watch = start
            .job
            .is_none()
            .then(|| IdWatch::start(&host.keepers))
            .transpose();
        let id_watch = id_watch
            .map_err(|error| Error::cannot("start a thread", error))?
            .flatten();
        let broker = Broker::new(
            Arc::clone(&blueprint.rights),
            &blueprint.regions,
            &blueprint.authenticators,
        )?;
        let mut poller = Poller::new()?;
        poller.add(broker.as_fd(), Token::Requests)?;
        let plans = &blueprint.plans;
        plans.iter().try_for_each(Fittings::probe)?;
        let mut this = Self {
            kernel,
            descriptor_limit,
            host,
            _id_watch: id_watch,
            instances: Vec::new(),
            last_id: HOST,
            restarts: Vec::new(),
            occupied: plans.iter().map(|plan| plan.instances).collect(),
            renewable: vec![true; plans.len()],
            broker,
            order: Order::new(plans),
            tended: HashMap::new(),
            passed: Passed::take(&blueprint.spec, &start.kept, kernel)?,
            start,
            wiring: Wiring::new(&blueprint.spec)?,
            workers: Workers::new(&mut poller)?,
            poller,
            packet: Vec::new(),
            events: Vec::new(),
            blueprint: Arc::clone(&blueprint),
        };
        this.start_due().map_err(|(_, error)| error)?;
        this.wiring.truncate_files()?;
        this.trim_wiring();
        this.stop_unspawnable();
        Ok(this)
    }

    /// The embedding program's end of its control socket.
    pub(crate) fn admit_host(&mut self) -> Result<OwnedFd, Error> {
        let socket = self.broker.admit(HOST, None, 0);
        socket.map_err(|error| Error::cannot("make the host's control socket", error))
    }

    /// Has [`Self::wait`] report when `fd` can be read.
    pub(crate) fn watch(&mut self, fd: BorrowedFd<'_>) -> Result<(), Error> {
        self.poller.add(fd, Token::Owner)
    }

    /// The numbers of the launcher's descriptors that domains have been given.
    pub(crate) fn passed_on(&self) -> &[RawFd] {
        &self.passed.originals
    }

    pub(crate) fn instances(&self) -> &[Instance] {
        &self.instances
    }

    fn index(&self, id: u64) -> Option<usize> {
        self.instances
            .binary_search_by_key(&id, |instance| instance.who().instance)
            .ok()
    }

    /// Kills an instance after `delay`, if it still runs then.
    pub(crate) fn kill(&mut self, id: u64, delay: Duration, offence: Option<Offence>) {
        if let Some(index) = self.index(id) {
            self.instances[index].kill(delay, offence);
        }
    }

    /// Whether every process is gone for good, and all that they wrote has been delivered.
    pub(crate) fn is_finished(&self) -> bool {
        self.is_deserted() && self.workers.is_idle() && self.events.is_empty()
    }

    /// Whether every process is gone for good.
    pub(crate) fn is_deserted(&self) -> bool {
        self.instances.is_empty() && self.restarts.is_empty() && self.order.is_done()
    }

    /// Stops waiting for output that is still on its way, and says whether there was any.
    pub(crate) fn abandon_output(&mut self) -> bool {
        self.workers.abandon()
    }

    /// Waits until something happens, at most for `limit`, deals with it, and returns what the
    /// owner should know.
    pub(crate) fn wait(&mut self, limit: Option<Duration>) -> Result<Vec<Event>, Error> {
        let timeout = self.tick().into_iter().chain(limit).min();
        let timeout = if self.events.is_empty() {
            timeout
        } else {
            Some(Duration::ZERO)
        };
        let ready = self.poller.wait(timeout)?;
        self.check_ids()?;
        for (token, flags) in ready {
            match token {
                Token::Keeper(id) => self.hear_keeper(id),
                Token::Service(id) => self.hear_service(id),
                Token::Template(id) => self.hear_template(id),
                Token::Job(key) => self.workers.wake(key, flags, &self.poller),
                Token::WorkerDone => {
                    self.events
                        .extend(self.workers.collect().map(Event::Failed));
                    self.hear_decisions();
                }
                Token::Requests => {
                    self.broker.serve();
                    self.start_children();
                }
                Token::Owner => self.events.push(Event::Readable),
            }
            self.take_findings();
        }
        Ok(std::mem::take(&mut self.events))
    }

    pub(crate) fn check_ids(&self) -> Result<(), Error> {
        let problem = || {
            Diagnostic::error("the host changed its user or group ids, which ended every domain")
                .help("give up privileges first, and start the monitor afterwards")
        };
        if self.host.keepers.ids_changed() {
            Err(Error::new(ErrorKind::Ended, problem()))
        } else {
            Ok(())
        }
    }

    /// Does what is due, and says how long it is until the next thing.
    fn tick(&mut self) -> Option<Duration> {
        let review = self.broker.tick();
        self.take_findings();
        let settling = self.start_late();
        let now = Instant::now();
        let restart = self.restart_due(now);
        let signals = self
            .instances
            .iter_mut()
            .filter_map(|instance| instance.tick(now));
        signals
            .chain(restart)
            .map(|when| when - now)
            .chain(review)
            .chain(settling)
            .chain(self.workers.tick())
            .min()
    }

    fn take_findings(&mut self) {
        for (id, finding) in self.broker.take_findings() {
            let Some(index) = self.index(id) else {
                continue;
            };
            let who = self.instances[index].who();
            match finding {
                Finding::Serving => self.events.push(Event::Serving(who)),
                Finding::Violation(violation) => self.events.push(Event::Violation(who, violation)),
                Finding::Authentication(record) => {
                    self.events.push(Event::Authentication(who, record))
                }
                Finding::Decided(decision) => {
                    self.instances[index].reporters.requests.report(decision);
                    self.hear_decisions();
                }
                Finding::Dismissed => {
                    let service = &self.blueprint.plans[who.domain].service;
                    self.instances[index].end(Duration::ZERO, service);
                    // At once, or it might be the next copy of a checkpoint that is signalled.
                    self.instances[index].tick(Instant::now());
                }
                Finding::Abandoned => self.kill(id, Duration::ZERO, None),
                Finding::Restore => self.restore(id),
                Finding::Condemned(offence) => self.kill(id, Duration::ZERO, Some(offence)),
            }
        }
    }

    fn hear_keeper(&mut self, id: u64) {
        let Some(index) = self.index(id) else { return };
        // One report at a time, so that a process that keeps stopping cannot hold up the loop.
        match self.instances[index].read_report() {
            None => {}
            Some(Change::Stopped(signal)) => self.events.push(Event::Stopped(signal)),
            Some(Change::LeftBehind) => self
                .events
                .push(Event::LeftBehind(self.instances[index].who())),
            Some(Change::Exited(status)) => {
                // Its last words may say what it died of.
                self.broker.drain(id);
                self.take_findings();
                self.hear_service(id);
                self.hear_decisions();
                self.exited(index, status);
            }
            Some(Change::Gone) => {
                let instance = self.instances.remove(index);
                self.poller.remove(instance.as_fd());
                self.hear_decisions();
                let who = instance.who();
                if self.blueprint.plans[who.domain].sandbox.watch() != Watch::Needed {
                    self.events
                        .extend(instance.usage().map(|it| Event::Used(who, Box::new(it))));
                }
                self.untend(id);
                instance
                    .template
                    .iter()
                    .for_each(|it| self.poller.remove(it.as_fd()));
                self.gone(&instance);
                self.events.push(Event::Gone(instance.who()));
                self.events
                    .extend(instance.finish().err().map(Event::Failed));
                self.resume_copies();
            }
        }
    }

    /// Ends whatever still runs, and writes regions back to their files.
    pub(crate) fn finish(&mut self) -> Result<(), Error> {
        // All at once, before the instances wait for their keepers one by one.
        self.instances
            .iter()
            .for_each(|instance| instance.signal(libc::SIGKILL));
        self.instances.clear();
        self.broker.save()
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        // Here, before the wiring is dropped, so that no domain takes a failed launch for the end
        // of its input. An owner that did not call this has another error to report.
        let _ = self.finish();
    }
}
