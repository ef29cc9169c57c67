//! Starts one instance, and connects it to its streams and to the monitor.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::sync::Arc;

use difc_broker::{Broker, Demand};
use difc_core::paths::Params;
use difc_core::spec::Stream;
use difc_guest_sys::sys::socket::describe_inherited;
use difc_guest_sys::template::TEMPLATE_VAR;
use difc_guest_sys::wire::{CONTROL_VAR, DOMAIN_VAR};
use difc_policy::Diagnostic;
use difc_sandbox::kernel::Kernel;
use difc_sandbox::streams::Wiring;
use difc_sandbox::sys::credentials::IdWatch;
use nix::sys::eventfd::{EfdFlags, EventFd};

use difc_sandbox::sys::signals::SignalState;
use difc_sandbox::{Host, Launch, deferred_close, limits};

use super::instance::{Instance, Parts, Reporters};
use super::lines::LineReader;
use super::placement;
use super::poller::Poller;
use super::readiness::Readiness;
use super::resources::LimitResources;
use super::slots::Slot;
use super::template::Template;
use super::workers::{Job, Workers};
use crate::decision::Who;
use crate::error::{Error, ErrorKind};
use crate::gateway::{self, Gateway, Reports};
use crate::plan::{Blueprint, Plan};
use crate::service::{Meters, Passed};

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
    /// Whether an operator may restart any domain.
    pub is_operated: bool,
    /// Whether each instance's totals are read, for [`Event::Used`](super::Event::Used).
    pub is_measured: bool,
}

/// All that instances are started from. It has to outlast every one of them.
#[derive(Debug)]
pub(super) struct Launcher {
    blueprint: Arc<Blueprint>,
    start: Start,
    kernel: Kernel,
    descriptor_limit: libc::rlimit64,
    host: Host,
    passed: Passed,
    wiring: Wiring,
    meters: Meters,
    /// By domain.
    gateways: Vec<Option<Gateway>>,
    /// Rung when any instance reaches a limit.
    pub alarms: Arc<EventFd>,
    _id_watch: Option<IdWatch>,
}

/// Where the work that an instance causes is done.
pub(super) struct Services<'a> {
    pub broker: &'a mut Broker<Blueprint>,
    pub workers: &'a mut Workers,
    pub poller: &'a mut Poller,
}

impl Launcher {
    /// `prepare` runs once the kernel is known to do, and before any output is opened.
    pub(super) fn new<T>(
        blueprint: &Arc<Blueprint>,
        start: Start,
        prepare: impl FnOnce() -> Result<T, Error>,
    ) -> Result<(Self, T), Error> {
        let kernel = Kernel::probe()?;
        let descriptor_limit = limits::make_room(blueprint.descriptors() + Host::DESCRIPTORS)?;
        let host = Host::new().map_err(|error| Error::cannot("reserve descriptors", error))?;
        // A launcher has no other code that could change its ids.
        let id_watch = start
            .job
            .is_none()
            .then(|| IdWatch::start(&host.keepers.running))
            .transpose();
        let _id_watch = id_watch
            .map_err(|error| Error::cannot("start a thread", error))?
            .flatten();
        let alarms = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)
            .map_err(|errno| Error::cannot("create an eventfd", errno))?;
        let gateways = gateway::start_all(&blueprint.spec, blueprint.gateway.as_deref())?;
        let prepared = prepare()?;
        blueprint.plans.iter().try_for_each(LimitResources::probe)?;
        let (passed, wiring) = (
            Passed::take(&blueprint.spec, &start.kept, kernel)?,
            Wiring::new(&blueprint.spec)?,
        );
        Ok((
            Self {
                blueprint: Arc::clone(blueprint),
                start,
                kernel,
                descriptor_limit,
                host,
                passed,
                wiring,
                meters: Meters::default(),
                gateways,
                alarms: Arc::new(alarms),
                _id_watch,
            },
            prepared,
        ))
    }

    pub(super) fn truncate_outputs(&mut self) -> Result<(), Error> {
        Ok(self.wiring.truncate_files()?)
    }

    pub(super) fn is_operated(&self) -> bool {
        self.start.is_operated
    }

    pub(super) fn is_measured(&self) -> bool {
        self.start.is_measured
    }

    pub(super) fn passed_on(&self) -> &[RawFd] {
        &self.passed.originals
    }

    /// Closes the descriptors that no instance to come will need, so that readers see their input end.
    pub(super) fn keep_for(&mut self, is_renewable: impl Fn(usize) -> bool) {
        self.passed.keep_for(&is_renewable);
        self.wiring
            .keep_for((0..self.blueprint.plans.len()).filter(|domain| is_renewable(*domain)));
    }

    pub(super) fn check_ids(&self) -> Result<(), Error> {
        let problem = || {
            Diagnostic::error("the host changed its user or group ids, which ended every domain")
                .help("give up privileges first, and start the monitor afterwards")
        };
        if self.host.keepers.running.ids_changed() {
            Err(Error::new(ErrorKind::Ended, problem()))
        } else {
            Ok(())
        }
    }

    /// The broker has entered the instance.
    pub(super) fn spawn(
        &mut self,
        who: Who,
        slot: Slot,
        plan: &Plan,
        demand: Option<Demand<Plan>>,
        services: Services<'_>,
    ) -> Result<Instance, Error> {
        let Services {
            broker,
            workers,
            poller,
        } = services;
        let name = &plan.name.value;
        let failed =
            |error: io::Error| Error::cannot(format!("make the streams of domain `{name}`"), error);
        let mut streams = self.wiring.connect(slot.domain).map_err(failed)?;
        let is_main = self.blueprint.main == Some(slot.domain);
        let mut args = if is_main {
            self.start.args.clone()
        } else {
            Vec::new()
        };
        let mut is_linked = self.blueprint.rights.has_control_socket(slot.domain);
        let (mut renounced, mut params) = (Vec::new(), Params::default());
        if let Some(demand) = demand {
            is_linked |= demand.linked;
            args = demand.args;
            (renounced, params) = (demand.renounced, demand.params);
            for (number, (stream, spawners)) in
                (0..).zip(streams.stdio.iter_mut().zip(demand.stdio))
            {
                if *plan.domain().stream(number) == Stream::Spawner {
                    *stream = spawners;
                }
            }
        }

        let mut descriptors = Vec::from_iter(self.passed.of(slot.domain));
        descriptors.extend(
            streams
                .further
                .iter()
                .map(|(number, file)| (*number, file.as_fd())),
        );
        let (mut resources, files) = (
            LimitResources::new(plan, &self.alarms, self.start.is_measured)?,
            streams.files(),
        );
        let mut env = Vec::new();
        let mut template = None;
        let control = is_linked.then(|| {
            if !plan.domain().syscalls.checkpoint {
                return broker.open_control_socket(who.instance);
            }
            env.push((TEMPLATE_VAR, "1".to_owned()));
            let (ours, theirs) = Template::new()?;
            template = Some(ours);
            Ok(theirs)
        });
        let control = control.transpose().map_err(failed)?;

        let number = descriptors
            .iter()
            .map(|(number, _)| number + 1)
            .fold(3, RawFd::max);
        if let Some(control) = &control {
            env.push((
                CONTROL_VAR,
                describe_inherited(number, control).map_err(failed)?,
            ));
        }
        if is_linked || plan.is_host_binary {
            env.push((DOMAIN_VAR, name.clone()));
        }

        // Channels come on top of the descriptors that the program would have had.
        let mut descriptor_limit = self.descriptor_limit;
        let wanted = descriptor_limit
            .rlim_cur
            .saturating_add(self.blueprint.rights.channel_descriptors(slot.domain) as u64);
        descriptor_limit.rlim_cur = wanted.min(descriptor_limit.rlim_max);

        let in_job = self.start.job.is_some() && (is_main || self.blueprint.main.is_none());
        // Else what is sent to the group would reach it past its `signals` and `stop`.
        let foreground =
            in_job && !plan.service.is_managed || *plan.domain().stream(0) == Stream::Terminal;
        let sealed = plan
            .attestation
            .as_ref()
            .map(|attestation| attestation.open())
            .transpose()
            .map_err(failed)?;
        let gateway = self.gateways[slot.domain].as_ref();
        let way_out = gateway.map(Gateway::admit).transpose().map_err(failed)?;
        let launch = Launch {
            kernel: self.kernel,
            program: &plan.program,
            sealed: sealed.as_ref().map(AsFd::as_fd),
            args: &args,
            renounced: &renounced,
            env: &env,
            stdio: &streams.stdio,
            descriptors: &descriptors,
            control: control.as_ref().map(|socket| (number, socket.as_fd())),
            foreground,
            placement: placement::choose(foreground, self.wiring.terminal_is_set),
            signals: self.start.job.unwrap_or_default(),
            descriptor_limit: plan.service.descriptor_limit(descriptor_limit),
            rlimits: &resources.rlimits(),
            cgroup: resources.cgroup(),
            own_folder_bytes: resources.own_folder_bytes(),
            hooks: resources.hooks(plan, &descriptors),
            latest: Arc::clone(&self.blueprint.renewal) as _,
            gateway: way_out.as_ref().map(AsFd::as_fd),
            certificates: gateway.map(|gateway| &gateway.certificates),
        };
        let spawned = plan.sandbox.spawn(&launch, &mut self.host);
        self.check_ids()?;
        let mut spawned = spawned?;
        if streams.input.is_some()
            || !streams.outputs.is_empty()
            || !streams.logs.is_empty()
            || plan.is_on_demand()
        {
            deferred_close::close((streams.stdio, streams.further));
        }
        resources.watch(plan, &spawned, &mut self.meters)?;
        let reporters = Reporters {
            calls: Arc::new(workers.reporter(who, plan.sandbox.watch())),
            requests: workers.reporter(who, plan.sandbox.watch()),
        };
        let calls = spawned.listener.take().map(|listener| {
            Job::calls(
                listener,
                &spawned.grants,
                &reporters.calls,
                plan.domain().keyed.is_some(),
            )
        });
        let bound = |relay| Job::Output(resources.bound(plan, relay, workers.on_cut(who)));
        let relays = Vec::from_iter(streams.outputs.into_iter().map(bound))
            .into_iter()
            .chain(streams.input.map(Job::Input))
            .chain(lines(who, streams.logs, &params));
        if spawned.name_server.is_some() {
            workers.drop_unused(poller);
        }
        let names = spawned
            .name_server
            .take()
            .map(|server| Job::Names(server, Arc::clone(&reporters.calls)));
        let refusals = way_out.map(|socket| {
            Job::Refusals(Reports {
                socket,
                reporter: Arc::clone(&reporters.calls),
            })
        });
        for job in relays.chain(calls).chain(names).chain(refusals) {
            workers.add(name, job, poller)?;
        }
        let instance = Instance::new(
            plan,
            who.instance,
            slot,
            Parts {
                spawned,
                foreground,
                reporters,
                template,
                resources,
                readiness: Readiness::new(files),
            },
        );
        instance
            .watched()
            .try_for_each(|(fd, token)| poller.add(fd, token))?;
        Ok(instance)
    }

    /// Has a template make its next copy, which the broker has entered.
    pub(super) fn copy(
        &mut self,
        who: Who,
        (template, resources): (&mut Template, &LimitResources),
        services: Services<'_>,
    ) -> io::Result<()> {
        let plan = &self.blueprint.plans[who.domain];
        let streams = self.wiring.connect(who.domain)?;
        let control = services.broker.open_control_socket(who.instance)?;
        services.broker.welcome(who.instance);
        let bound = |relay| Job::Output(resources.bound(plan, relay, services.workers.on_cut(who)));
        for job in Vec::from_iter(streams.outputs.into_iter().map(bound))
            .into_iter()
            .chain(lines(who, streams.logs, &Params::default()))
        {
            services
                .workers
                .add(&plan.name, job, services.poller)
                .map_err(io::Error::other)?;
        }
        let [stdin, stdout, stderr] = streams.stdio.map(OwnedFd::from);
        let mut fds = vec![control, stderr, stdout];
        // A second relay of the launcher's input would take data from the first.
        fds.extend(streams.input.is_none().then_some(stdin));
        let sent = template.copy(&fds);
        if (0..3).any(|number| *plan.domain().stream(number) != Stream::Null) {
            deferred_close::close(fds);
        }
        sent
    }
}

fn lines(
    who: Who,
    logs: Vec<(RawFd, std::fs::File)>,
    params: &Params,
) -> impl Iterator<Item = Job> {
    logs.into_iter()
        .map(move |log| Job::Lines(Box::new(LineReader::new(who, log, params))))
}
