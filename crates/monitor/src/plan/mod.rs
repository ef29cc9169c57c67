//! What the supervisor starts: each domain's sandbox, with its program and its life cycle.

mod inputs;
mod name_services;
mod plug_in;
mod renewal;

use std::path::PathBuf;
use std::sync::Arc;

use difc_broker::{Authenticators, Bind, NotBound, Requester, Rights};
use difc_core::Verified;
use difc_core::paths::Params;
use difc_core::spec::{Domain, Stream};
use difc_guest_sys::wire::Provenance;
use difc_policy::{Analysis, Diagnostic, DomainView, Exec, Name, Restart, Sink};
use difc_sandbox::{Bindings, Sandbox, limits};

pub(crate) use self::inputs::Inputs;
use self::plug_in::PlugIn;
pub(crate) use self::renewal::Origin;
use self::renewal::{Renewal, Unfollowed};
use crate::auth::{self, Callback};
use crate::error::{Error, ErrorKind};

use crate::attest::{Attestation, Room};
use crate::resolve::Resolution;
use crate::service::Service;

#[derive(Clone, Debug)]
pub(crate) struct Plan {
    pub name: Name,
    pub sandbox: Sandbox,
    /// What to execute.
    pub program: PathBuf,
    /// If the program is measured, the copy that runs in its place.
    pub attestation: Option<Arc<Attestation>>,
    plug_in: Option<Arc<PlugIn>>,
    pub service: Service,
    /// Which outputs are discarded, and why.
    pub discarded: Vec<String>,
    /// How many instances start with the run.
    pub instances: usize,
    pub restart: bool,
    pub is_host_binary: bool,
    pub inputs: Arc<Inputs>,
    /// That of its `Spec`, if that was verified after the launch.
    pub spec_hash: Option<Arc<str>>,
}

/// All that a run is made from.
#[derive(Debug)]
pub(crate) struct Blueprint {
    pub spec: Verified,
    /// By the domain's position, as they were at the launch.
    pub plans: Vec<Plan>,
    pub renewal: Arc<Renewal>,
    pub main: Option<usize>,
    pub pipefail: bool,
    pub bindings: Arc<Bindings>,
    /// By the domain that spawned them, what the copies of plug-ins take.
    rooms: Vec<Arc<Room>>,
    pub rights: Arc<Rights>,
    pub authenticators: Authenticators,
    /// The program that gateways run, unless that is the `difc` in PATH.
    pub gateway: Option<PathBuf>,
}

impl Blueprint {
    pub(crate) fn new(origin: Origin, host: Option<&Callback>) -> Result<Self, Error> {
        let Origin {
            analysis,
            resolution,
            kept,
            ..
        } = &origin;
        let spec = &renewal::verified(analysis, kept).ok_or_else(|| {
            Error::new(
                ErrorKind::Policy,
                Diagnostic::error("the policy is unsound with the descriptors that are kept"),
            )
        })?;
        let (policy, rights) = (analysis.policy(), Rights::new(spec));
        let bindings = Arc::new(Bindings::new(spec, resolution.files()));
        let plan = |(index, view): (usize, DomainView<'_>)| {
            let sandbox = Sandbox::new(&bindings, index)?;
            let inputs = Inputs::new(spec, index, view.stated(), resolution);
            Plan::new(view, sandbox, inputs, analysis, resolution, &|name| {
                rights.position(name)
            })
            .ok_or_else(|| {
                let message = format!(
                    "this version of difc cannot enforce all of domain `{}`",
                    view.name()
                );
                Error::new(
                    ErrorKind::Policy,
                    Diagnostic::error(message).at(view.stated().name.span, ""),
                )
            })
        };
        name_services::check(spec).map_err(|found| Error::new(ErrorKind::Unsupported, found))?;
        let authenticators = auth::prepare(analysis, resolution, host)
            .map_err(|found| Error::new(ErrorKind::Policy, found))?;
        Ok(Self {
            spec: spec.clone(),
            plans: analysis
                .domains()
                .enumerate()
                .map(plan)
                .collect::<Result<_, _>>()?,
            main: policy.main.as_ref().and_then(|main| rights.position(main)),
            rooms: spec.domains.iter().map(|_| Arc::default()).collect(),
            rights: Arc::new(rights),
            gateway: None,
            pipefail: *policy.pipefail,
            authenticators,
            renewal: Arc::new(Renewal::new(origin, &bindings)),
            bindings,
        })
    }

    /// What an instance starts from now that files may have been replaced, unless that is its plan of the
    /// launch. With it come the changes that are not followed.
    pub(crate) fn current(
        &self,
        domain: usize,
    ) -> Result<(Option<Arc<Plan>>, Vec<Unfollowed>), Error> {
        self.renewal.current(domain, &self.plans[domain])
    }

    /// A domain's plan with its parameters filled in and their paths opened, if it has any. A guest can
    /// make that slow. [`ErrorKind::Limit`] means that a plug-in does not fit the `room`.
    pub(crate) fn for_params(
        &self,
        domain: usize,
        params: &Params,
        room: Option<Arc<Room>>,
    ) -> Result<Option<Plan>, Error> {
        if *params == Params::default() {
            return Ok(None);
        }
        let current = self.current(domain)?.0;
        current
            .as_deref()
            .unwrap_or(&self.plans[domain])
            .for_params(params, room)
            .map(Some)
    }

    /// About how many descriptors the monitor may come to hold.
    pub(crate) fn descriptors(&self) -> usize {
        let instances: usize = self.plans.iter().map(|plan| plan.instances).sum();
        let services = self.plans.iter().map(|plan| {
            plan.instances
                * (plan.service.descriptors
                    + 2 * usize::from(plan.domain().has_gateway())
                    + plan.domain().view.as_ref().map_or(0, |_| limits::PER_VIEW))
        });
        instances * limits::PER_DOMAIN + services.sum::<usize>() + self.rights.descriptors()
    }
}

impl Bind for Blueprint {
    type Plan = Plan;

    fn bindings(&self) -> &Bindings {
        &self.bindings
    }

    fn bind(
        &self,
        parent: Requester,
        domain: usize,
        params: &Params,
    ) -> Result<Option<Plan>, NotBound> {
        let bound = self.for_params(
            domain,
            params,
            parent.map(|parent| Arc::clone(&self.rooms[parent])),
        );
        bound.map_err(|error| {
            if error.kind() == ErrorKind::Limit {
                NotBound::Quota
            } else {
                NotBound::Failed(error.summary())
            }
        })
    }
}

impl Plan {
    /// `None` for any value of a key that this monitor does not know.
    fn new(
        view: DomainView<'_>,
        sandbox: Sandbox,
        inputs: Inputs,
        analysis: &Analysis,
        resolution: &Resolution,
        position: &dyn Fn(&str) -> Option<usize>,
    ) -> Option<Self> {
        let (domain, streams) = (view.stated(), view.streams());
        let discarded = [("stdout", &streams.stdout), ("stderr", &streams.stderr)]
            .into_iter()
            .filter_map(|(name, sink)| match sink {
                Sink::Discarded(why) => Some(format!("its {name} was discarded: {why}")),
                _ => None,
            });
        let plug_in = PlugIn::new(domain, analysis.policy(), analysis.layout());
        Some(Self {
            name: domain.name.clone(),
            program: resolution.programs.get(view.name())?.path.clone(),
            attestation: match domain.is_measured() && plug_in.is_none() {
                true => Some(Arc::clone(resolution.attested.get(view.name())?)),
                false => None,
            },
            plug_in: plug_in.map(Arc::new),
            service: Service::new(domain, position)?,
            discarded: discarded.collect(),
            instances: sandbox.domain().instances,
            restart: *domain.restart != Restart::Never,
            is_host_binary: *domain.exec == Exec::HostBinary,
            inputs: Arc::new(inputs),
            spec_hash: None,
            sandbox,
        })
    }

    pub(crate) fn domain(&self) -> &Domain {
        self.sandbox.domain()
    }

    /// Whether its standard input comes from whoever spawns it.
    pub(crate) fn takes_input(&self) -> bool {
        *self.domain().stream(0) == Stream::Spawner
    }

    /// What its peers are told of its program.
    pub(crate) fn provenance(&self) -> Provenance {
        self.attestation
            .as_ref()
            .map(|attestation| attestation.provenance.clone())
            .unwrap_or_default()
    }

    pub(crate) fn is_on_demand(&self) -> bool {
        self.instances == 0
    }

    /// The positions of the domains that it pipes into.
    pub(crate) fn readers(&self) -> impl Iterator<Item = usize> {
        self.domain().readers()
    }

    fn for_params(&self, params: &Params, room: Option<Arc<Room>>) -> Result<Self, Error> {
        let mut plan = Self {
            sandbox: self.sandbox.for_tenant(params)?,
            ..self.clone()
        };
        if let Some(plug_in) = &self.plug_in {
            plug_in.load(params, &mut plan, room)?;
        }
        Ok(plan)
    }
}
