//! What each domain gets, as data: the analysis's decisions joined to the places that they name.

mod planner;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::fd::RawFd;
use std::path::PathBuf;
use std::sync::Arc;

use difc_policy::{Analysis, Diagnostics, Name, Region, Right};

pub(crate) use self::planner::syscalls;
use crate::auth::{self, Authenticators, Callback};
use crate::confine::filter::Filter;
use crate::decision::Watch;
use crate::limits;
use crate::net::Network;
use crate::requests::{RegionPlan, Rights};
use crate::resolve::{Place, Program, Resolution, System};
use crate::service::Service;
use crate::signing::Attestation;
use crate::tenancy::Tenancy;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Inlet {
    Terminal,
    Null,
    Pipe,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Outlet {
    Terminal,
    Null,
    /// The domain at this position.
    Domain(usize),
    File {
        path: PathBuf,
        append: bool,
    },
}

#[derive(Clone, Debug)]
pub(crate) struct Plan {
    pub name: Name,
    pub program: Arc<Program>,
    /// If the program is measured, the copy that runs in its place.
    pub attestation: Option<Arc<Attestation>>,
    pub args: Vec<OsString>,
    /// HOME and TMPDIR default to the instance's scratch folder.
    pub env: BTreeMap<OsString, OsString>,
    pub cwd: Arc<Place>,
    pub read: Vec<Arc<Place>>,
    pub write: Vec<Arc<Place>>,
    pub system: Option<Arc<System>>,
    pub scratch_base: Option<PathBuf>,
    pub network: Arc<Network>,
    pub watch: Watch,
    /// The part of the filter that the policy states.
    pub syscalls: Filter,
    pub input: Inlet,
    pub outputs: [Outlet; 2],
    /// Those of `fds` that only lead out.
    pub further: Vec<(RawFd, Outlet)>,
    pub service: Service,
    /// Which outputs are discarded, and why.
    pub discarded: Vec<String>,
    /// Which standard streams lead to the host that starts it, in place of what the above say.
    pub captured: [bool; 3],
    /// How many instances start with the run.
    pub instances: usize,
    pub restart: bool,
    pub is_host_binary: bool,
    /// If it has parameters, the paths that the above leave out.
    pub tenancy: Option<Tenancy>,
}

/// All that a run is made from.
#[derive(Debug)]
pub(crate) struct Blueprint {
    /// By the domain's position.
    pub plans: Vec<Plan>,
    pub main: Option<usize>,
    pub regions: Arc<[RegionPlan]>,
    pub rights: Arc<Rights>,
    pub authenticators: Arc<Authenticators>,
}

impl Blueprint {
    /// For a sound policy.
    pub(crate) fn new(
        analysis: &Arc<Analysis>,
        resolution: &Resolution,
        host: Option<&Callback>,
    ) -> Result<Self, Diagnostics> {
        let (policy, rights) = (
            analysis.policy(),
            Rights::new(Arc::clone(analysis), resolution),
        );
        let region = |region: &Region| {
            let file = region
                .file
                .as_ref()
                .and_then(|file| resolution.places.get(&file.value));
            let is_written = || {
                analysis
                    .holders(&region.name)
                    .any(|(_, right)| right == Right::ReadWrite)
            };
            RegionPlan::new(region, file.map(|file| (Arc::clone(file), is_written())))
        };
        Ok(Self {
            plans: planner::all(analysis, resolution)?,
            main: policy.main.as_ref().and_then(|main| rights.position(main)),
            regions: policy.regions.iter().map(region).collect(),
            rights: Arc::new(rights),
            authenticators: Arc::new(auth::prepare(analysis, resolution, host)?),
        })
    }

    /// Has the monitor see more of what domains do than it has to.
    pub(crate) fn watch(&mut self, watch: Watch) {
        self.plans.iter_mut().for_each(|plan| plan.watch = watch);
    }

    /// About how many descriptors the monitor may come to hold.
    pub(crate) fn descriptors(&self) -> usize {
        let instances: usize = self.plans.iter().map(|plan| plan.instances).sum();
        let services = self
            .plans
            .iter()
            .map(|plan| plan.instances * plan.service.descriptors);
        instances * limits::PER_DOMAIN + services.sum::<usize>() + self.rights.descriptors()
    }
}

impl Plan {
    /// Whether data may go both ways between it and the terminal. Only then does it get the
    /// launcher's own descriptors, since none of them is reliably one-way.
    pub(crate) fn has_terminal(&self) -> bool {
        self.input == Inlet::Terminal && self.outputs.contains(&Outlet::Terminal)
    }

    pub(crate) fn is_on_demand(&self) -> bool {
        self.instances == 0
    }

    pub(crate) fn has_scratch(&self) -> bool {
        !self.syscalls.compute
    }

    /// Where each of its output streams leads.
    pub(crate) fn outlets(&self) -> impl Iterator<Item = &Outlet> {
        let further = self.further.iter().map(|(_, outlet)| outlet);
        self.outputs.iter().chain(further)
    }

    /// The positions of the domains that it pipes into.
    pub(crate) fn readers(&self) -> impl Iterator<Item = usize> {
        self.outlets().filter_map(|outlet| match outlet {
            Outlet::Domain(position) => Some(*position),
            _ => None,
        })
    }
}
