//! From the analysis's decisions about each domain to its plan.

use std::collections::{BTreeMap, HashMap};
use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::sync::Arc;

use difc_policy::{
    Analysis, Diagnostic, Diagnostics, Domain, DomainView, Exec, Feed, Name, PathGrant, Ready,
    Restart, Sink, Start, SyscallBase,
};
use syscalls::Sysno;

use super::{Inlet, Outlet, Plan};
use crate::confine::calls::{self, Named};
use crate::confine::filter::Filter;
use crate::decision::Watch;
use crate::net::Network;
use crate::resolve::{Place, Resolution};
use crate::service::Service;
use crate::tenancy::Tenancy;

/// A plan for each domain of a sound policy, in its order.
pub(super) fn all(analysis: &Analysis, resolution: &Resolution) -> Result<Vec<Plan>, Diagnostics> {
    let inherited = std::env::vars_os()
        .filter(|(name, _)| is_always_passed(name))
        .collect();
    let positions = analysis.domains().map(DomainView::name).zip(0..).collect();
    let planner = Planner {
        analysis,
        resolution,
        inherited,
        positions,
    };
    analysis
        .domains()
        .map(|view| {
            let domain = view.stated();
            planner.plan(view, syscalls(domain)?).ok_or_else(|| {
                let message = format!(
                    "this version of difc cannot enforce all of domain `{}`",
                    view.name()
                );
                Diagnostic::error(message).at(domain.name.span, "").into()
            })
        })
        .collect()
}

fn is_always_passed(name: &OsStr) -> bool {
    ["PATH", "TERM", "TZ", "LANG"]
        .iter()
        .any(|known| name == *known)
        || name.as_encoded_bytes().starts_with(b"LC_")
}

struct Planner<'a> {
    analysis: &'a Analysis,
    resolution: &'a Resolution,
    inherited: BTreeMap<OsString, OsString>,
    positions: HashMap<&'a str, usize>,
}

impl Planner<'_> {
    /// `None` for any value of a key that this monitor does not know.
    fn plan(&self, view: DomainView<'_>, syscalls: Filter) -> Option<Plan> {
        let (domain, streams, resolution) = (view.stated(), view.streams(), self.resolution);
        let args = match &*domain.exec {
            Exec::Command(words) => words.iter().map(|word| word.value.clone()).collect(),
            Exec::HostBinary => vec![view.name().into()],
            _ => return None,
        };
        let on_demand = *domain.start != Start::Launch;
        let unstated = [
            domain.stdin.is_none() && streams.stdin == Feed::Null,
            domain.stdout.is_none(),
            domain.stderr.is_none(),
        ];
        let captured = unstated.map(|unstated| unstated && on_demand);
        let outlet = |sink: &Sink, captured: bool| {
            if captured {
                Some(Outlet::Null)
            } else {
                self.outlet(sink)
            }
        };
        let mut env = self.inherited.clone();
        env.extend(
            domain
                .pass_env
                .iter()
                .filter_map(|name| Some((name.value.clone(), std::env::var_os(&name.value)?))),
        );
        env.extend(
            domain
                .env
                .iter()
                .map(|(name, value)| (name.value.clone(), value.value.clone())),
        );
        let discarded = [("stdout", &streams.stdout), ("stderr", &streams.stderr)]
            .into_iter()
            .filter_map(|(name, sink)| match sink {
                Sink::Discarded(why) => Some(format!("its {name} was discarded: {why}")),
                _ => None,
            });
        Some(Plan {
            name: domain.name.clone(),
            program: Arc::clone(resolution.programs.get(view.name())?),
            attestation: match domain.is_measured() && domain.chosen_program().is_none() {
                true => Some(Arc::clone(resolution.attested.get(view.name())?)),
                false => None,
            },
            args,
            env,
            cwd: domain
                .cwd
                .as_ref()
                .filter(|cwd| domain.split_at_param(cwd).is_none())
                .map_or(Some(Arc::clone(&resolution.folder)), |cwd| self.place(cwd))?,
            read: self.places(domain, &domain.read)?,
            write: self.places(domain, &domain.write)?,
            system: domain.has_system().then(|| Arc::clone(&resolution.system)),
            scratch_base: resolution.layout.scratch.clone(),
            network: Arc::new(Network::new(domain, self.analysis)?),
            watch: Watch::Needed,
            syscalls,
            input: match streams.stdin {
                Feed::Terminal => Inlet::Terminal,
                Feed::Null => Inlet::Null,
                Feed::Pipe(_) => Inlet::Pipe,
                _ => return None,
            },
            outputs: [
                outlet(&streams.stdout, captured[1])?,
                outlet(&streams.stderr, captured[2])?,
            ],
            further: streams
                .further
                .iter()
                .map(|(number, sink)| Some(((*number).into(), self.outlet(sink)?)))
                .collect::<Option<_>>()?,
            service: Service::new(domain, |name| self.positions.get(name).copied())?,
            captured,
            instances: if on_demand {
                0
            } else {
                *domain.instances as usize
            },
            restart: *domain.restart == Restart::OnFailure,
            tenancy: match domain.params.is_empty() {
                true => None,
                false => Some(Tenancy::new(domain, self.analysis.policy(), resolution)?),
            },
            is_host_binary: *domain.exec == Exec::HostBinary,
            discarded: discarded.collect(),
        })
    }

    fn place(&self, named: &Path) -> Option<Arc<Place>> {
        self.resolution.places.get(named).cloned()
    }

    fn places(&self, domain: &Domain, grants: &[PathGrant]) -> Option<Vec<Arc<Place>>> {
        let present = grants
            .iter()
            .filter(|grant| !grant.on_request && domain.split_at_param(&grant.path).is_none())
            .filter(|grant| !grant.optional || self.place(&grant.path).is_some());
        let place = |grant: &PathGrant| match &self.resolution.layout.subtree(grant).holes[..] {
            [] => self.place(&grant.path),
            holes => self
                .place(&grant.path)?
                .without(holes, self.resolution.layout.subtree(grant).globs)
                .ok()
                .map(Arc::new),
        };
        present.map(place).collect()
    }

    fn outlet(&self, sink: &Sink) -> Option<Outlet> {
        Some(match sink {
            Sink::Terminal => Outlet::Terminal,
            Sink::Null | Sink::Discarded(_) => Outlet::Null,
            Sink::Pipe(reader) => Outlet::Domain(*self.positions.get(reader.as_str())?),
            Sink::File { path, append } => Outlet::File {
                path: path.clone(),
                append: *append,
            },
            _ => return None,
        })
    }
}

/// Reads a domain's `syscalls` table.
pub(crate) fn syscalls(domain: &Domain) -> Result<Filter, Diagnostics> {
    let mut found = Diagnostics::new();
    let mut look_up = |names: &[Name], allowing: bool| -> Vec<Sysno> {
        let known = names.iter().filter_map(|name| {
            let problem = match calls::lookup(name) {
                Named::Call(call) if !allowing || Filter::can_allow(call) => return Some(call),
                Named::Elsewhere => return None,
                Named::Call(_) => Diagnostic::error(format!("`{}` cannot be allowed", name.value))
                    .help("confinement rests on difc's own rule for this call; files and ports have grants"),
                Named::Unknown => Diagnostic::error(format!("unknown system call `{}`", name.value))
                    .help("use the kernel's name for it, as `strace` prints it")
                    .suggest(name, Sysno::iter().map(|call| call.name())),
            };
            found.push(problem.at(name.span, ""));
            None
        });
        known.collect()
    };
    let filter = Filter {
        compute: *domain.syscalls.base != SyscallBase::Default,
        checkpoint: *domain.checkpoint,
        alone: domain.limits.processes.is_some_and(|most| *most == 1),
        notifies: *domain.ready == Ready::Notify,
        allow: look_up(&domain.syscalls.allow, true),
        deny: look_up(&domain.syscalls.deny, false),
        ..Filter::default()
    };
    if found.is_empty() {
        Ok(filter)
    } else {
        Err(found)
    }
}
