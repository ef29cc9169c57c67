//! The labels of a run as they change: what a monitor asks before it grants anything at run time.
//!
//! A [`Run`] knows each instance's labels and what it holds. Its verdicts come from the
//! [models](crate::models), and it opens no way for data that the flow graph lacks. An operation
//! that is refused changes nothing.

mod authority;
mod changes;
mod communicators;
mod endpoints;
mod files;
mod names;
mod peers;
mod regions;
mod tenants;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt;
use std::sync::{Arc, OnceLock};

use self::communicators::Communicator;
pub use self::communicators::{Delivery, End};
pub use self::files::FilePermit;
use self::names::Minted;
pub use self::names::{Kind, Privileges};
use self::regions::Made;
use crate::Verified;
use crate::flows::Flows;
use crate::labels::{Party, Reason, Subject};
use crate::models::tags::Capability;
use crate::models::{Right, Verdict};
use crate::spec::MAX_INSTANCES;

/// The most that all instances of one domain may have made, and that is still in use. The host has
/// no quotas.
pub mod quota {
    /// Tags and categories.
    pub const TAGS: usize = 1024;
    /// Regions.
    pub const REGIONS: usize = 256;
    /// The sizes of those regions together.
    pub const REGION_BYTES: usize = 16 << 30;
    /// Instances that run, or have not been joined.
    pub const INSTANCES: usize = 256;
    /// The input of those instances, and the output that they may print.
    pub const INSTANCE_BYTES: usize = 512 << 20;
    /// The copies of the measured plug-ins that those instances run.
    pub const PROGRAM_BYTES: usize = 512 << 20;
    /// Communicators.
    pub const COMMUNICATORS: usize = 64;
    /// Messages that wait at one end of a communicator.
    pub const MESSAGES: usize = 256;
    /// The sizes of those messages together, with each label that they were sent under.
    pub const MESSAGE_BYTES: usize = 512 << 10;
}

/// Why an operation was not performed.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Refusal {
    /// The policy or the labels forbid it.
    Denied(String),
    /// It would pass a [`quota`].
    Quota(String),
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Denied(why) | Self::Quota(why)) = self;
        f.write_str(why)
    }
}

impl std::error::Error for Refusal {}

type Outcome<T = ()> = Result<T, Refusal>;

fn denied<T>(why: impl Into<String>) -> Outcome<T> {
    Err(Refusal::Denied(why.into()))
}

/// The labels and privileges of an instance at one moment, or the host, which needs none.
#[derive(Debug, Clone)]
pub struct Standing(Option<(usize, Arc<Subject>)>);

impl Standing {
    /// The position of its domain, or `None` for the host.
    pub fn domain(&self) -> Option<usize> {
        self.0.as_ref().map(|(domain, _)| *domain)
    }

    fn subject(&self) -> Option<&Subject> {
        self.0.as_ref().map(|(_, subject)| &**subject)
    }

    fn party(&self) -> Option<Party<'_>> {
        self.subject().map(Subject::at_launch)
    }

    /// About how many bytes its names take, unless it shares them with `other`.
    fn size_beyond(&self, other: Option<&Self>) -> usize {
        let other = other.and_then(Self::subject);
        let own = self
            .subject()
            .filter(|it| !other.is_some_and(|other| std::ptr::eq(*it, other)));
        own.map_or(0, |it| {
            let privileges =
                it.categories.owns().iter().count() + it.tags.capabilities().iter().count();
            (it.at_launch().members().count() + privileges) * size_of::<Capability>()
        })
    }

    /// A copy with `change` made to it. The host stays as it is.
    fn with(&self, change: impl FnOnce(&mut Subject)) -> Self {
        let mut next = self.clone();
        if let Some((_, subject)) = &mut next.0 {
            change(Arc::make_mut(subject));
        }
        next
    }
}

/// An instance, with all that it was handed and that nobody can take back.
#[derive(Debug)]
struct Live {
    standing: Standing,
    regions: BTreeMap<usize, Right>,
    /// The cells of labelled paths in which it has opened a file, and whether for writing.
    files: BTreeSet<(usize, bool)>,
    /// Those with which it shares a channel.
    peers: BTreeSet<u64>,
}

/// The labels of one run. Instances are known by the monitor's ids, domains and declared regions
/// by their positions in the policy.
#[derive(Debug)]
pub struct Run {
    flows: Arc<Flows>,
    /// By domain, how its instances start.
    declared: Vec<Standing>,
    /// By domain and then for the host, the vertices of the flow graph that it reaches directly.
    edges: Vec<OnceLock<BTreeSet<usize>>>,
    instances: BTreeMap<u64, Live>,
    /// The last to end, whose final messages may still be on their way.
    departed: VecDeque<(u64, Live)>,
    minted: BTreeMap<u64, Minted>,
    /// By an index that follows those of the declared regions.
    regions: BTreeMap<usize, Made>,
    next_region: usize,
    communicators: BTreeMap<String, Communicator>,
    /// The ends of communicators that have something new to tell.
    news: Vec<(String, End)>,
}

impl Run {
    /// A run with no instances yet.
    pub fn new(verified: &Verified) -> Self {
        Self::unverified(verified.flows())
    }

    /// The same for a `Spec` that may be unsound, to ask what a run would do.
    pub fn unverified(flows: Arc<Flows>) -> Self {
        let subjects = flows.parties.domains.iter().cloned().map(Arc::new);
        let declared = Vec::from_iter(subjects.enumerate().map(|it| Standing(Some(it))));
        Self {
            edges: vec![OnceLock::new(); declared.len() + 1],
            declared,
            instances: BTreeMap::new(),
            departed: VecDeque::new(),
            minted: BTreeMap::new(),
            regions: BTreeMap::new(),
            next_region: flows.regions.len(),
            communicators: BTreeMap::new(),
            news: Vec::new(),
            flows,
        }
    }

    /// Records a new instance of a domain with its declared labels, or with `None` the host.
    pub fn enter(&mut self, id: u64, domain: Option<usize>) {
        let standing = domain.map_or(Standing(None), |domain| self.declared[domain].clone());
        self.enter_as(id, standing);
    }

    /// Records a new instance that [`may_spawn`](Self::may_spawn) has allowed.
    pub fn enter_as(&mut self, id: u64, standing: Standing) {
        let (regions, files, peers) = Default::default();
        let live = Live {
            standing,
            regions,
            files,
            peers,
        };
        self.instances.insert(id, live);
    }

    /// Forgets an instance, all of whose processes have ended, and gives its last labels.
    pub fn leave(&mut self, id: u64) -> Option<Standing> {
        self.close_all(id);
        let live = self.instances.remove(&id)?;
        for peer in &live.peers {
            if let Some(peer) = self.instances.get_mut(peer) {
                peer.peers.remove(&id);
            }
        }
        let standing = live.standing.clone();
        self.departed.truncate(MAX_INSTANCES);
        self.departed.push_front((id, live));
        Some(standing)
    }

    /// The present labels of an instance.
    ///
    /// # Errors
    /// If it does not run.
    pub fn standing(&self, id: u64) -> Outcome<&Standing> {
        self.live(id).map(|live| &live.standing)
    }

    fn live(&self, id: u64) -> Outcome<&Live> {
        let live = self.instances.get(&id);
        live.map_or_else(|| denied(format!("instance {id} is not running")), Ok)
    }

    /// "`worker`", or "the host".
    fn noun(&self, domain: Option<usize>) -> String {
        domain.map_or("the host".into(), |domain| {
            format!("`{}`", self.flows.domain_name(domain))
        })
    }

    /// A denial in words. The rule was asked about `this`, and `that` is the other party.
    fn require(&self, verdict: Verdict<Reason>, this: &str, that: &str) -> Outcome {
        let clause = |reason| denied(self.flows.clause(this, that, reason));
        verdict.denial().map_or(Ok(()), clause)
    }

    /// Refuses if a domain's use of something would come to more than `limit`.
    ///
    /// # Errors
    /// [`Refusal::Quota`], naming `what` is counted.
    pub fn within(&self, domain: Option<usize>, total: usize, limit: usize, what: &str) -> Outcome {
        if domain.is_none() || total <= limit {
            return Ok(());
        }
        let name = self.noun(domain);
        Err(Refusal::Quota(format!(
            "{name} would pass its quota of {limit} {what}"
        )))
    }
}

/// Puts what was tried, or what is in the way, before a refusal's reason.
fn prefixed(what: impl fmt::Display) -> impl FnOnce(Refusal) -> Refusal {
    move |refusal| match refusal {
        Refusal::Denied(why) => Refusal::Denied(format!("{what}: {why}")),
        quota => quota,
    }
}
