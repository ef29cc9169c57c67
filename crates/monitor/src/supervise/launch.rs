//! Starts one instance, and connects it to its streams and to the monitor.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use difc_guest_sys::sys::socket::describe_inherited;
use difc_guest_sys::template::TEMPLATE_VAR;
use difc_guest_sys::wire::{CONTROL_VAR, DOMAIN_VAR};
use difc_policy::{Diagnostic, MAX_DOMAINS, Params};

use super::instance::Reporters;
use super::poller::Token;
use super::template::Template;
use super::workers::Job;
use super::{Event, Instance, Seat, Supervisor, Who, placement};
use crate::error::{Error, ErrorKind};
use crate::plan::Plan;
use crate::requests::Offence;
use crate::service::Fittings;
use difc_core::spec::Stream;
use difc_sandbox::Launch;
use difc_sandbox::aside;
use difc_sandbox::limits;

/// What an instance gets from whoever starts it.
#[derive(Debug)]
pub(crate) struct Demand {
    pub args: Vec<OsString>,
    pub params: Params,
    /// The plan [for those](Plan::for_params), which can take long to make.
    pub bound: Option<Plan>,
    /// For the standard streams that the policy leaves to the host.
    pub stdio: [File; 3],
    /// Whether it gets a control socket even if its policy gives it nothing to ask for.
    pub linked: bool,
    /// The system calls that its parent has given up.
    pub renounced: Vec<syscalls::Sysno>,
}

impl Supervisor {
    /// Starts an instance of an on-demand domain, and gives its id.
    pub(crate) fn start_on_demand(&mut self, domain: usize, demand: Demand) -> Result<u64, Error> {
        let refuse = |kind: ErrorKind, why: String| Err(Error::new(kind, Diagnostic::error(why)));
        if !self.renewable[domain] {
            return refuse(ErrorKind::Ended, "the run has ended".into());
        }
        if self.instances.len() + self.restarts.len() >= MAX_DOMAINS {
            return refuse(
                ErrorKind::System,
                format!("the limit of {MAX_DOMAINS} running instances has been reached"),
            );
        }
        limits::make_room(limits::PER_DOMAIN)?;
        let id = self.launch(
            Seat {
                domain,
                slot: 0,
                delay: Duration::ZERO,
            },
            Some(demand),
        )?;
        self.occupied[domain] += 1;
        Ok(id)
    }

    /// Starts the instances that guests have asked for and may have.
    pub(super) fn start_children(&mut self) {
        while let Some((birth, demand)) = self.broker.next_birth(&self.blueprint.plans) {
            let started = self.start_on_demand(birth.domain, demand);
            if let Some((id, timeout)) = started.as_ref().ok().zip(birth.timeout) {
                self.kill(*id, timeout, Some(Offence::MissedDeadline));
            }
            self.broker.born(birth, started);
        }
    }

    pub(super) fn launch(&mut self, seat: Seat, mut demand: Option<Demand>) -> Result<u64, Error> {
        self.last_id += 1;
        let who = Who {
            instance: self.last_id,
            domain: seat.domain,
        };
        let blueprint = Arc::clone(&self.blueprint);
        let params = demand
            .as_ref()
            .map(|it| it.params.clone())
            .unwrap_or_default();
        let plan = &blueprint.plans[seat.domain];
        let bound = match demand.as_mut().and_then(|it| it.bound.take()) {
            None => plan.for_params(&params, None)?,
            bound => bound,
        };
        self.broker.enter(who.instance, Some(seat.domain));
        let started = self.spawn(who, seat, bound.as_ref().unwrap_or(plan), demand);
        self.broker.set_params(who.instance, &params);
        match started {
            Ok(()) => self.events.push(Event::Started(who)),
            Err(_) => drop(self.broker.dismiss(who.instance)),
        }
        started.map(|()| who.instance)
    }

    fn spawn(
        &mut self,
        who: Who,
        seat: Seat,
        plan: &Plan,
        demand: Option<Demand>,
    ) -> Result<(), Error> {
        let name = &plan.name.value;
        let failed =
            |error: io::Error| Error::cannot(format!("make the streams of domain `{name}`"), error);
        let mut streams = self.wiring.connect(seat.domain).map_err(failed)?;
        let is_main = self.blueprint.main == Some(seat.domain);
        let mut args = if is_main {
            self.start.args.clone()
        } else {
            Vec::new()
        };
        let mut is_linked = self.blueprint.rights.is_linked(seat.domain);
        let mut renounced = Vec::new();
        if let Some(demand) = demand {
            is_linked |= demand.linked;
            args = demand.args;
            renounced = demand.renounced;
            for (number, (stream, spawners)) in
                (0..).zip(streams.stdio.iter_mut().zip(demand.stdio))
            {
                if *plan.domain().stream(number) == Stream::Spawner {
                    *stream = spawners;
                }
            }
        }

        let mut descriptors = Vec::from_iter(self.passed.of(seat.domain));
        descriptors.extend(
            streams
                .further
                .iter()
                .map(|(number, it)| (*number, it.as_fd())),
        );
        let (fittings, files) = (Fittings::new(plan)?, streams.files());
        let mut env = Vec::new();
        let mut template = None;
        let control = is_linked.then(|| {
            if !*self.blueprint.rights.domain(seat.domain).checkpoint {
                return self
                    .broker
                    .admit(who.instance, Some(seat.domain), seat.slot);
            }
            env.push((TEMPLATE_VAR, "1".to_owned()));
            let (ours, theirs) = Template::new()?;
            template = Some(ours);
            Ok(theirs)
        });
        let control = control.transpose().map_err(failed)?;
        self.broker.vouch(who.instance, plan.attestation.as_ref());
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
            .saturating_add(self.blueprint.rights.channel_descriptors(seat.domain) as u64);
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
            cpu_limit: plan.service.cpu_backstop(),
            cgroup: fittings.cgroup(),
            hooks: fittings.hooks(plan, &descriptors),
        };
        let spawned = plan.sandbox.spawn(&launch, &mut self.host);
        self.check_ids()?;
        let mut spawned = spawned?;
        if streams.input.is_some() || !streams.outputs.is_empty() || plan.is_on_demand() {
            aside::close((streams.stdio, streams.further));
        }
        fittings.watch(plan, &spawned.keeper)?;
        let reporters = Reporters {
            calls: Arc::new(self.workers.reporter(who, plan.sandbox.watch())),
            requests: self.workers.reporter(who, plan.sandbox.watch()),
        };
        let calls = spawned
            .listener
            .take()
            .map(|listener| Job::calls(listener, &spawned.grants, &reporters.calls));
        let relays = streams
            .outputs
            .into_iter()
            .map(Job::Output)
            .chain(streams.input.map(Job::Input));
        for job in relays.chain(calls) {
            self.workers.add(name, job, &mut self.poller)?;
        }
        self.poller
            .add(spawned.keeper.as_fd(), Token::Keeper(who.instance))?;
        if let Some(template) = &template {
            self.poller
                .add(template.as_fd(), Token::Template(who.instance))?;
        }
        let mut instance = Instance::new(
            &plan.name,
            who.instance,
            seat,
            spawned,
            foreground,
            reporters,
        );
        instance.template = template;
        self.instances.push(instance);
        self.tend(who, seat, fittings, files)
    }
}
