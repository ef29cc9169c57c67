//! From a policy to its `Spec`. Whatever a domain gets without the policy saying so is added here.

mod grants;
mod programs;
mod streams;
mod view;

use std::path::{Path, PathBuf};
use std::time::Duration;

use difc_core::labels::{Object, Parties};
use difc_core::paths::{Folders, ParamPath, PathTree, Subtree};
use difc_core::spec::{self, Spec};

pub use streams::{Feed, Sink, Streams};

use crate::check::names::Names;
use crate::policy::params::tenant;
use crate::{
    Diagnostics, Domain, Layout, Policy, Secret, SecretSource, Spanned, Start, SyscallBase,
};

/// With no deadline at all, a hostile callee could hang its caller by doing nothing.
const DEFAULT_DEADLINE: Duration = Duration::from_secs(60);
const DEFAULT_MAX_MESSAGE: u64 = 16 << 20;

/// A policy whose names and paths are all known.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Lowering<'a> {
    pub policy: &'a Policy,
    pub layout: &'a Layout,
    pub names: &'a Names,
}

impl<'a> Lowering<'a> {
    /// The `Spec`, and each domain's streams as the public API describes them.
    pub fn spec(
        self,
        parties: Parties,
        folders: Folders,
        found: &mut Diagnostics,
    ) -> (Spec, Vec<Streams>) {
        let Self {
            policy,
            layout,
            names,
        } = self;
        let (zones, zone_labels) = self.zones(&parties);
        let regions = policy.regions.iter().map(|region| spec::Region {
            name: region.name.clone(),
            size: region.size.map(|size| size.value),
            file: region
                .file
                .as_ref()
                .map(|file| Spanned::at(self.real(file).into(), file.span)),
            per_instance: *region.per_instance,
        });
        // Unknown names have been reported already.
        let claims = policy.never.iter().map(|never| {
            names
                .claim(policy, never, |path| self.real(path).into())
                .unwrap_or_default()
        });
        let system = layout.system.iter().map(|root| Subtree {
            holes: Vec::from_iter(
                layout
                    .system_holes
                    .iter()
                    .filter(|hole| hole.starts_with(root))
                    .cloned(),
            ),
            ..Subtree::whole(root)
        });
        let mut spec = Spec {
            domains: policy
                .domains
                .iter()
                .map(|domain| self.domain(domain))
                .collect(),
            regions: regions.collect(),
            secrets: policy
                .secrets
                .iter()
                .map(|secret| self.secret(secret))
                .collect(),
            host: policy.host.as_ref().map(|host| host.declared.span),
            claims: claims.collect(),
            max_instances: policy
                .max_instances
                .map_or(crate::MAX_DOMAINS, |most| *most as usize),
            parties,
            vocabulary: names.vocabulary.clone(),
            zones,
            zone_labels,
            folders,
            system: system.collect(),
            scratch: layout.scratch.clone(),
            absent: layout.absent.clone(),
            folder: layout.folder.clone(),
        };
        let streams = streams::decide(self, &spec, found);
        for ((lowered, domain), streams) in
            spec.domains.iter_mut().zip(&policy.domains).zip(&streams)
        {
            lowered.grants = grants::of(self, domain, streams);
        }
        grants::add_control_sockets(&mut spec);
        (spec, streams)
    }

    fn secret(self, secret: &'a Secret) -> spec::Secret {
        spec::Secret {
            name: secret.name.clone(),
            source: match &*secret.source {
                SecretSource::Env(name) => spec::SecretSource::Variable(name.clone()),
                SecretSource::File(path) => spec::SecretSource::File(self.real(path).into()),
            },
        }
    }

    fn real(self, named: &'a Path) -> &'a Path {
        self.layout.real(named).unwrap_or(named)
    }

    /// `None` unless one of the domain's parameters is in `named`.
    fn param_path(self, domain: &Domain, named: &'a Path, create: bool) -> Option<ParamPath> {
        let (folder, rest) = domain.split_at_param(named)?;
        Some(ParamPath {
            folder: self.real(folder).into(),
            rest: rest.into(),
            create,
        })
    }

    fn zones(self, parties: &Parties) -> (PathTree, Vec<Object>) {
        let labelled = || self.policy.files.iter().map(|file| self.real(&file.path));
        let zones = PathTree::new(labelled());
        let mut labels = vec![Object::default(); zones.len()];
        for (path, own) in labelled().zip(&parties.files) {
            let zone = zones.cell(path);
            labels[zone] = labels[zone].union(own);
        }
        for zone in 0..zones.len() {
            if let Some(parent) = zones.parent(zone) {
                labels[zone] = labels[zone].union(&labels[parent]);
            }
        }
        (zones, labels)
    }

    /// With no grants yet, since where its streams lead depends on the labels of the whole `Spec`.
    fn domain(self, domain: &'a Domain) -> spec::Domain {
        let plain =
            |names: &[crate::Name]| Vec::from_iter(names.iter().map(|name| name.value.clone()));
        let entries = domain.entries.iter().map(|entry| spec::Entry {
            name: entry.name.value.clone(),
            deadline: entry
                .deadline
                .map_or(DEFAULT_DEADLINE, |deadline| deadline.value),
            max_message: entry
                .max_message
                .map_or(DEFAULT_MAX_MESSAGE, |size| size.value),
        });
        let tags = domain
            .labels
            .secrecy
            .iter()
            .chain(&domain.labels.integrity)
            .chain(&domain.caps);
        let tenants = tags
            .filter_map(|tag| tenant(tag.trim_end_matches(['+', '-'])))
            .filter_map(|(family, param)| {
                let (_, tag) = self
                    .names
                    .vocabulary
                    .families()
                    .find(|(name, _)| *name == family)?;
                Some((tag, param.to_owned()))
            });
        let for_all = domain
            .caps
            .iter()
            .filter(|capability| capability.contains(":*"));
        let cwd = domain.cwd.as_deref().map(PathBuf::as_path);
        spec::Domain {
            name: domain.name.clone(),
            grants: Vec::new(),
            view: self.view(domain),
            syscalls: spec::Syscalls {
                compute: *domain.syscalls.base != SyscallBase::Default,
                allow: plain(&domain.syscalls.allow),
                deny: plain(&domain.syscalls.deny),
                single_process: domain.limits.processes.is_some_and(|most| *most == 1),
                checkpoint: *domain.checkpoint,
            },
            command: spec::Command {
                cwd: cwd
                    .map_or(&*self.layout.folder, |cwd| self.real(cwd))
                    .into(),
                tenant_cwd: cwd.and_then(|cwd| self.param_path(domain, cwd, false)),
                ..programs::command(domain, self.layout, self.own_temporary(domain))
            },
            entries: entries.collect(),
            recycle: match *domain.recycle {
                crate::Recycle::Never => spec::Recycle::Never,
                crate::Recycle::Session => spec::Recycle::Session,
                crate::Recycle::Call => spec::Recycle::Call,
            },
            keyed: domain.pool.map(|pool| spec::Keyed {
                idle: pool.idle,
                max_instances: pool.max_instances as usize,
            }),
            has_time_limit: domain
                .limits
                .wall
                .or(domain.limits.cpu)
                .or(domain.limits.total_cpu)
                .is_some(),
            instances: if *domain.start == Start::Launch {
                *domain.instances as usize
            } else {
                0
            },
            params: plain(&domain.params),
            tenants: tenants.collect(),
            for_all_tenants: for_all
                .filter_map(|text| self.names.capability(text, &mut Diagnostics::new()))
                .collect(),
        }
    }
}
