//! Starts an application's domains and watches them, in one epoll loop that never blocks on one.

mod copies;
mod event;
mod inspect;
mod instance;
mod launch;
mod lifecycle;
mod lines;
mod order;
mod placement;
mod poller;
mod readiness;
mod resources;
mod slots;
mod template;
mod workers;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use difc_broker::{Broker, Finding, HOST};
use difc_core::run::InstanceId;
use difc_policy::Ready;
use difc_sandbox::observe::Watch;

pub use self::event::Offence;
pub(crate) use self::event::{Event, Exit};
use self::instance::Change;
pub(crate) use self::instance::Instance;
use self::launch::Launcher;
pub(crate) use self::launch::Start;
pub use self::lines::Line;
use self::order::StartOrder;
pub(crate) use self::order::reachable;
use self::poller::{Poller, Token};
use self::slots::Slots;
use self::workers::Workers;
use crate::decision::{Act, Decision};
use crate::error::Error;
use crate::mirror::Mirrors;
use crate::plan::Blueprint;

/// How long output that nobody reads is waited for, once the end of the run has been asked for.
pub(crate) const DELIVERY: Duration = Duration::from_secs(2);

/// The running domains of one application. Dropping it ends them, and waits until they are gone.
#[derive(Debug)]
pub(crate) struct Supervisor {
    blueprint: Arc<Blueprint>,
    /// In order of id, until all their processes are gone.
    instances: Vec<Instance>,
    last_id: InstanceId,
    slots: Slots,
    order: StartOrder,
    broker: Broker<Blueprint>,
    mirrors: Mirrors,
    launcher: Launcher,
    workers: Workers,
    poller: Poller,
    packet: Vec<u8>,
    events: Vec<Event>,
    /// The first instances start from the very files that the launcher checked.
    has_launched: bool,
}

impl Supervisor {
    /// Starts every domain that starts with the run and waits for no other, or else none stays.
    pub(crate) fn start(blueprint: Arc<Blueprint>, start: Start) -> Result<Self, Error> {
        let (launcher, (broker, mirrors)) = Launcher::new(&blueprint, start, || {
            let (mut mirrors, sizes) = Mirrors::open(&blueprint.bindings)?;
            let mut broker = Broker::new(
                &blueprint.rights,
                Arc::clone(&blueprint),
                &sizes,
                blueprint.authenticators.clone(),
            )?;
            mirrors.load(|region| broker.region(region))?;
            Ok((broker, mirrors))
        })?;
        let mut poller = Poller::new()?;
        poller.add(broker.as_fd(), Token::Requests)?;
        poller.add(launcher.alarms.as_fd(), Token::Alarm)?;
        let mut this = Self {
            instances: Vec::new(),
            last_id: HOST,
            slots: Slots::new(&blueprint.plans),
            order: StartOrder::new(&blueprint),
            broker,
            mirrors,
            launcher,
            workers: Workers::new(&mut poller)?,
            poller,
            packet: Vec::new(),
            events: Vec::new(),
            has_launched: false,
            blueprint,
        };
        this.start_due().map_err(|(_, error)| error)?;
        this.has_launched = true;
        this.launcher.truncate_outputs()?;
        this.trim_wiring();
        this.stop_unspawnable();
        Ok(this)
    }

    /// The embedding program's end of its control socket.
    pub(crate) fn admit_host(&mut self) -> Result<OwnedFd, Error> {
        self.broker
            .enter(HOST, (None, 0), &Default::default(), Default::default());
        let socket = self.broker.open_control_socket(HOST);
        socket.map_err(|error| Error::cannot("make the host's control socket", error))
    }

    /// Has [`Self::wait`] report when `fd` can be read.
    pub(crate) fn watch(&mut self, fd: BorrowedFd<'_>) -> Result<(), Error> {
        self.poller.add(fd, Token::Owner)
    }

    /// The numbers of the launcher's descriptors that domains have been given.
    pub(crate) fn passed_on(&self) -> &[RawFd] {
        self.launcher.passed_on()
    }

    pub(crate) fn instances(&self) -> &[Instance] {
        &self.instances
    }

    fn index(&self, id: InstanceId) -> Option<usize> {
        self.instances
            .binary_search_by_key(&id, |instance| instance.who().instance)
            .ok()
    }

    /// Kills an instance after `delay`, if it still runs then.
    pub(crate) fn kill(&mut self, id: InstanceId, delay: Duration, offence: Option<Offence>) {
        if let Some(index) = self.index(id) {
            self.instances[index].kill(delay, offence);
        }
    }

    fn next_id(&mut self) -> InstanceId {
        self.last_id.0 += 1;
        self.last_id
    }

    /// Kills an instance, for a clean one to take its slot.
    pub(crate) fn restore(&mut self, id: InstanceId) {
        if let Some(index) = self.index(id) {
            self.broker.withdraw(id);
            self.instances[index].restore();
        }
    }

    /// Has `serve` return, after the calls in progress, wherever only the host was left to call.
    pub(crate) fn retire_host(&mut self) {
        self.broker.retire_host();
    }

    /// Whether a call may still be running, `elapsed` after the host's last, in an instance whose grace is not over.
    pub(crate) fn has_calls_to_finish(&self, elapsed: Duration) -> bool {
        let has_grace = |id| {
            self.index(id).is_some_and(|index| {
                elapsed
                    < self.blueprint.plans[self.instances[index].who().domain]
                        .service
                        .grace
            })
        };
        // A call that has been sent shows only once its callee has woken.
        let may_wake = |instance: &Instance| {
            instance.is_running() && self.broker.had_callers(instance.who().instance)
        };
        self.broker.busy().any(has_grace)
            || elapsed < lifecycle::TIME_TO_EXIT && self.instances.iter().any(may_wake)
    }

    /// Ends every domain.
    pub(crate) fn end_all(&mut self) {
        self.broker.retire_host();
        self.end_domains(|_| true);
    }

    /// Signals the instances of the domains that list this signal.
    pub(crate) fn signal_listers(&self, signal: i32) {
        let lists = |domain: usize| self.blueprint.plans[domain].service.lists(signal);
        let listers = self
            .instances
            .iter()
            .filter(|instance| lists(instance.who().domain));
        listers.for_each(|instance| instance.signal(signal));
    }

    /// Whether a domain has still to be started.
    pub(crate) fn is_waiting(&self, domain: usize) -> bool {
        self.order.is_waiting(domain)
    }

    /// The domains that have started, and for which another still waits.
    pub(crate) fn awaited(&self) -> impl Iterator<Item = usize> + use<> {
        self.order.awaited().into_iter()
    }

    /// How many of a domain's slots have an instance, or will get one.
    pub(crate) fn slots_of(&self, domain: usize) -> usize {
        self.slots.occupied(domain)
    }

    /// Whether an instance that ends could be replaced.
    pub(crate) fn is_renewable(&self, domain: usize) -> bool {
        self.slots.is_renewable(domain)
    }

    /// Gives an instance no new callers, and says whether it is in a call.
    pub(crate) fn withdraw(&mut self, id: InstanceId) -> bool {
        self.broker.withdraw(id);
        self.broker.busy().any(|busy| busy == id)
    }

    /// Why new instances of a domain would not get the files that have been put there for them.
    pub(crate) fn obstacle_to_restart(&self, domain: usize) -> Option<String> {
        self.blueprint.renewal.forget_refusals();
        match self.blueprint.current(domain) {
            Ok((_, unfollowed)) => unfollowed
                .into_iter()
                .find(|change| !change.is_distrusted)
                .map(|change| format!("a new instance {}", change.message)),
            Err(error) => Some(error.summary()),
        }
    }

    /// Stops an instance as its `stop` says, for a new one to take its slot.
    pub(crate) fn restart(&mut self, id: InstanceId) {
        if let Some(instance) = self
            .index(id)
            .map(|index| &mut self.instances[index])
            .filter(|instance| !instance.is_ending())
        {
            instance.is_restarting = true;
            instance.end(
                Duration::ZERO,
                &self.blueprint.plans[instance.who().domain].service,
            );
        }
    }

    /// Whether every domain that starts with the run has been ready.
    pub(crate) fn is_ready(&self) -> bool {
        self.order.is_ready()
    }

    /// Whether a domain with `ready = "exit"` has exited, and is about to be ready.
    pub(crate) fn is_settling(&self) -> bool {
        self.order.is_settling()
    }

    /// Whether every process is gone for good, and all that they wrote has been delivered.
    pub(crate) fn is_finished(&self) -> bool {
        self.is_deserted() && self.workers.is_idle() && self.events.is_empty()
    }

    /// Whether every process is gone for good.
    pub(crate) fn is_deserted(&self) -> bool {
        self.instances.is_empty() && self.slots.pending_restarts() == 0 && self.order.is_done()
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
        self.launcher.check_ids()?;
        for (token, flags) in ready {
            match token {
                Token::Keeper(id) => self
                    .index(id)
                    .into_iter()
                    .for_each(|index| self.on_keeper(index)),
                Token::Service(id) => self
                    .index(id)
                    .into_iter()
                    .for_each(|index| self.on_service(index)),
                Token::Template(id) => self
                    .index(id)
                    .into_iter()
                    .for_each(|index| self.on_template(index)),
                Token::Alarm => {
                    let _ = self.launcher.alarms.read();
                    for index in 0..self.instances.len() {
                        if self.instances[index].resources.has_reached_a_limit() {
                            self.on_service(index);
                        }
                    }
                }
                Token::Job(key) => self.workers.wake(key, flags, &self.poller),
                Token::WorkerDone => {
                    self.events.extend(self.workers.collect(&mut self.poller));
                    self.on_decisions();
                }
                Token::Requests => {
                    self.broker.serve();
                    while let Some((pending, demand)) = self.broker.next_spawn() {
                        let started = self.start_on_demand(demand);
                        self.broker
                            .on_spawned(pending, started.map_err(|error| error.summary()));
                    }
                }
                Token::Owner => self.events.push(Event::Readable),
            }
            self.take_findings();
        }
        // The run may end before the next tick.
        if self.is_deserted() && self.is_settling() {
            self.start_late();
        }
        Ok(std::mem::take(&mut self.events))
    }

    /// Does what is due, and says how long it is until the next thing.
    fn tick(&mut self) -> Option<Duration> {
        let review = self.broker.tick();
        self.take_findings();
        let reloading = self
            .instances
            .iter()
            .filter(|instance| instance.was_told_to_reload.take());
        self.events.extend(reloading.filter_map(Instance::outdated));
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
                Finding::Decided(act, reason) => {
                    self.instances[index]
                        .reporters
                        .requests
                        .report(Decision::of_request(act, reason));
                    self.on_decisions();
                }
                Finding::Stop => {
                    let service = &self.blueprint.plans[who.domain].service;
                    self.instances[index].end(Duration::ZERO, service);
                    // At once, or it might be the next copy of a checkpoint that is signalled.
                    self.instances[index].tick(Instant::now());
                }

                Finding::Restore => self.restore(id),
                Finding::Retire => {
                    let service = &self.blueprint.plans[who.domain].service;
                    self.instances[index].end(service.grace, service);
                }
                Finding::Kill(fault) => self.kill(id, Duration::ZERO, fault.map(Offence::of)),
            }
        }
    }

    /// Passes on what the threads that answer system calls have decided.
    fn on_decisions(&mut self) {
        for (who, mut decision) in self.workers.decisions() {
            self.index(who.instance)
                .inspect(|index| self.instances[*index].explain(&mut decision));
            let plan = &self.blueprint.plans[who.domain];
            let listens_everywhere = match (&decision.act, self.index(who.instance)) {
                (Act::Listen(address), Some(index)) if decision.allowed => self.instances[index]
                    .readiness
                    .on_listen(plan, &address.lower(Path::to_owned)),
                _ => false,
            };
            self.events.push(Event::Decided(who, decision));
            if listens_everywhere {
                self.ready_by(who.instance, Ready::Listen);
            }
        }
    }

    /// Hears of an instance's readiness, and of the limits that it has reached.
    fn on_service(&mut self, index: usize) {
        let instance = &mut self.instances[index];
        let (who, reached) = (instance.who(), instance.resources.reached());
        if let Some(notices) = &mut instance.resources.notices {
            let received = notices.receive();
            if received.is_last {
                self.poller.remove(notices.socket());
            }
            if received.is_ready {
                self.ready_by(who.instance, Ready::Notify);
            }
        }
        for limit in reached {
            match limit.is_fatal() {
                // With its template, which may be to blame, and whose alarm would not ring again.
                true => self.instances[index].abort(Some(Offence::Exceeded(limit))),
                false => self.events.push(Event::Reached(who, limit)),
            }
        }
    }

    /// For an instance that has exited. Its last requests may say what it died of.
    fn collect_last_news(&mut self, index: usize) {
        self.broker.drain(self.instances[index].who().instance);
        self.take_findings();
        self.on_service(index);
        self.on_decisions();
    }

    fn on_keeper(&mut self, index: usize) {
        let who = self.instances[index].who();
        // One report at a time, so that a process that keeps stopping cannot hold up the loop.
        match self.instances[index].read_report() {
            None => {}
            Some(Change::Stopped(signal)) => self.events.push(Event::Stopped(signal)),
            Some(Change::LeftBehind) => self.events.push(Event::LeftBehind(who)),
            Some(Change::Exited(status)) => {
                self.collect_last_news(index);
                self.on_exit(index, status);
            }
            Some(Change::Gone) => {
                self.on_decisions();
                let instance = self.instances.remove(index);
                instance
                    .watched()
                    .for_each(|(fd, _)| self.poller.remove(fd));
                if self.blueprint.plans[who.domain].sandbox.watch() != Watch::Needed
                    || self.launcher.is_measured()
                {
                    self.events.extend(
                        instance
                            .usage()
                            .map(|usage| Event::Used(who, Box::new(usage))),
                    );
                }
                self.on_gone(&instance);
                self.events.push(Event::Gone(who));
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
        self.mirrors.save()
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        // Here, before the wiring is dropped, so that no domain takes a failed launch for the end
        // of its input. An owner that did not call this has another error to report.
        let _ = self.finish();
    }
}
