//! A `Spec`: all that each domain of an application can touch, as plain data.
//!
//! It is symbolic where an instance is not known yet ("its own scratch folder", "this tenant's
//! folder"). It is made by `difc-policy`, and any change to it has to be verified again.

mod command;
mod gateway;
mod grant;
mod http;
mod own;
mod via;
mod view;
mod wording;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use command::{CERTIFICATES, Command, Hint, SCRATCH, Variable};
pub use grant::{
    Access, Files, Grant, NOTIFY_PATH, OWN_PROC, Opened, Resource, Stream, is_own_entry,
};
pub use http::{HeaderPart, HttpRule, Secret, SecretSource};
pub use own::{MASKED_PROC, Own};
pub use via::Via;
pub use view::View;
pub use wording::Other;

use crate::labels::{Member, Object, Parties, Party, Peer, Vocabulary};
use crate::models::Set;
use crate::models::tags::{Capability, Tag};
use crate::net::Endpoint;
use crate::origin::{Name, Span, Spanned};
use crate::paths::{Folders, PathTree, Subtree};

/// The most instances that run at once, unless the policy says otherwise.
pub const MAX_INSTANCES: usize = 1_000;

#[derive(Debug, Clone)]
pub struct Spec {
    pub domains: Vec<Domain>,
    pub regions: Vec<Region>,
    pub secrets: Vec<Secret>,
    /// Where the policy declares the program that embeds the monitor, if it does.
    pub host: Option<Span>,
    pub claims: Vec<Claim>,
    /// The most instances that run at once.
    pub max_instances: usize,
    /// The labels of all of those, and who may call, spawn and control whom.
    pub parties: Parties,
    pub vocabulary: Vocabulary,
    /// The labelled paths. Every file of a cell has the same labels.
    pub zones: PathTree,
    /// By cell of `zones`, its labels together with those of the folders above.
    pub zone_labels: Vec<Object>,
    /// The folders whose entries are named by tenants.
    pub folders: Folders,
    /// What [`Resource::System`] gives.
    pub system: Vec<Subtree>,
    /// The folder in which scratch folders are made.
    pub scratch: Option<PathBuf>,
    /// The real paths that the policy names, and at which nothing is when the run starts.
    pub absent: BTreeSet<PathBuf>,
    /// The policy's folder. Messages show paths relative to it.
    pub folder: PathBuf,
}

/// One confined process, or a pool or a type of them. Its labels are at the same position in
/// [`Parties::domains`].
#[derive(Debug, Clone)]
pub struct Domain {
    pub name: Name,
    /// All that it can touch, but for regions and other domains' entries, which follow from labels.
    pub grants: Vec<Grant>,
    pub view: Option<View>,
    pub syscalls: Syscalls,
    pub command: Command,
    pub entries: Vec<Entry>,
    /// How many start with the run. With none, it starts on demand.
    pub instances: usize,
    pub recycle: Recycle,
    pub keyed: Option<Keyed>,
    /// Whether an instance is ended after some wall or CPU time.
    pub has_time_limit: bool,
    /// The parameters that each instance is started with.
    pub params: Vec<String>,
    /// Each family in which it has one tenant, with the parameter that names the tenant.
    pub tenants: Vec<(Tag, String)>,
    /// Those of its capabilities that are for every tenant of their family.
    pub for_all_tenants: Set<Capability>,
}

/// That a spawner may keep one warm instance for each value of the domain's parameter.
#[derive(Debug, Clone, Copy)]
pub struct Keyed {
    pub idle: Duration,
    pub max_instances: usize,
}

/// When an instance makes way for a clean one. Until then it has one caller.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Recycle {
    Never,
    Session,
    Call,
}

/// A class of system calls, and the calls that are added to it and taken from it, by name.
#[derive(Debug, Clone, Default)]
pub struct Syscalls {
    /// No files, sockets or new processes. Otherwise, what ordinary programs need.
    pub compute: bool,
    pub allow: Vec<String>,
    pub deny: Vec<String>,
    /// It may start threads, and no second process.
    pub single_process: bool,
    /// Its first process may fork clean copies of itself, even if those may not fork.
    pub checkpoint: bool,
}

/// A point at which a domain can be called. Who may call it is in [`Subject::gates`](crate::labels::Subject::gates).
#[derive(Debug, Clone)]
pub struct Entry {
    pub name: String,
    pub deadline: Duration,
    /// In bytes.
    pub max_message: u64,
}

/// Shared memory. Its labels are at the same position in [`Parties::regions`].
#[derive(Debug, Clone)]
pub struct Region {
    pub name: Name,
    /// In bytes. Without one it has the size of its file.
    pub size: Option<u64>,
    /// The real path of the file that it is filled from, and saved to if a domain may write it.
    pub file: Option<Spanned<PathBuf>>,
    pub per_instance: bool,
}

/// That data cannot get from some places to others, unless through those that are trusted.
#[derive(Debug, Clone, Default)]
pub struct Claim {
    pub from: Vec<Selection>,
    pub to: Vec<Selection>,
    pub except_through: Vec<Selection>,
}

/// Some vertices of the flow graph.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Selection {
    Domain(usize),
    Region(usize),
    Secret(usize),
    /// All at or beneath a real path.
    File(PathBuf),
    Net,
    Endpoint(Endpoint),
    Terminal,
    Host,
    Labelled(Member),
    /// The network, the terminal, the host, and every file that is not a source.
    Outside,
}

impl Spec {
    pub fn domain_name(&self, domain: usize) -> &str {
        &self.domains[domain].name
    }

    /// The labels of a peer at launch.
    pub fn party(&self, peer: Peer) -> Party<'_> {
        let parties = &self.parties;
        Party::Object(match peer {
            Peer::Domain(domain) => return parties.domains[domain].at_launch(),
            Peer::Region(region) => &parties.regions[region],
            Peer::Zone(zone) => &self.zone_labels[zone],
            Peer::Net => &parties.net,
            Peer::Site(site) => parties.sites[site].own.as_ref().unwrap_or(&parties.net),
            Peer::Terminal => &parties.terminal,
        })
    }

    /// The grants that give a domain an access, labels aside.
    pub fn grants_for(&self, domain: usize, access: Access<'_>) -> impl Iterator<Item = &Grant> {
        let domain = &self.domains[domain];
        domain
            .grants
            .iter()
            .filter(move |grant| grant.resource.covers(access, domain, self))
    }

    pub fn is_in_system(&self, real: &Path) -> bool {
        self.system.iter().any(|tree| tree.covers(real))
    }

    pub fn has_tenants(&self) -> bool {
        self.vocabulary.families().next().is_some()
            || self.domains.iter().any(|domain| !domain.params.is_empty())
    }

    /// By domain, whether a run can have an instance of it.
    pub fn startable(&self) -> Vec<bool> {
        let mut pending = Vec::from_iter(
            (0..self.domains.len()).filter(|domain| !self.domains[*domain].is_on_demand()),
        );
        pending.extend(self.parties.host.spawns.iter().map(|child| child.value));
        let mut starts = vec![false; self.domains.len()];
        while let Some(domain) = pending.pop() {
            if !std::mem::replace(&mut starts[domain], true) {
                pending.extend(
                    self.parties.domains[domain]
                        .requests
                        .spawns
                        .iter()
                        .map(|child| child.value),
                );
            }
        }
        starts
    }
}

impl Domain {
    pub fn is_on_demand(&self) -> bool {
        self.instances == 0
    }

    pub fn resources(&self) -> impl Iterator<Item = &Resource> + Clone {
        self.grants.iter().map(|grant| &grant.resource)
    }

    pub fn has(&self, resource: &Resource) -> bool {
        self.resources().any(|granted| granted == resource)
    }

    pub fn files(&self) -> impl Iterator<Item = &Files> + Clone {
        self.resources().filter_map(|resource| match resource {
            Resource::Files(files) => Some(files),
            _ => None,
        })
    }

    pub fn stream(&self, number: i32) -> &Stream {
        let mut streams = self.streams();
        streams
            .find(|(other, _)| *other == number)
            .map_or(&Stream::Null, |(_, stream)| stream)
    }

    /// The positions of the domains that it pipes into.
    pub fn readers(&self) -> impl Iterator<Item = usize> {
        self.streams().filter_map(|(_, stream)| match stream {
            Stream::ToPipe(reader) => Some(*reader),
            _ => None,
        })
    }

    /// The descriptors that it starts with, by number.
    pub fn streams(&self) -> impl Iterator<Item = (i32, &Stream)> {
        self.resources().filter_map(|resource| match resource {
            Resource::Descriptor(number, stream) => Some((*number, stream)),
            _ => None,
        })
    }
}
