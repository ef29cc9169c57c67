//! What a change to a policy gives and takes away.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt;
use std::path::{Path, PathBuf};

use difc_core::flows::Place;
use difc_core::paths::is_in;

use super::claims;
use super::permits::{Permit, SYSTEM};
use crate::{Address, Analysis, Endpoint, Never, Node};

/// That data can get from one node to another, in any number of steps.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Flow {
    /// Where it starts.
    pub from: Node,
    /// Where it can arrive.
    pub to: Node,
}

impl fmt::Display for Flow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} -> {}", self.from, self.to)
    }
}

/// The difference between two policies in what they allow, however each is written.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Diff {
    /// Rights that only the new policy gives.
    pub rights_gained: Vec<Permit>,
    /// Rights that only the old one gives.
    pub rights_lost: Vec<Permit>,
    /// Flows that only the new one allows.
    pub flows_gained: Vec<Flow>,
    /// Flows that only the old one allows.
    pub flows_lost: Vec<Flow>,
    /// The old one's claims of which the new one says less, or nothing.
    pub claims_weakened: Vec<Never>,
    /// How the program, arguments, pin, `env` or `cwd` of a trusted domain differ, or an `auth`.
    pub trust_changed: Vec<String>,
}

impl Diff {
    /// Compares two policies. Domains and regions are matched by name, and files by real path.
    pub fn new(old: &Analysis, new: &Analysis) -> Self {
        let (before, after) = (old.permits(), new.permits());
        let mut diff = Self {
            rights_gained: beyond(&after, &before, old),
            rights_lost: beyond(&before, &after, new),
            ..Self::default()
        };
        diff.rights_gained.extend(undenied(old, new));
        diff.rights_lost.extend(undenied(new, old));

        let mut nodes = claims::Nodes::new();
        for (side, analysis) in [old, new].into_iter().enumerate() {
            for (vertex, &place) in analysis.graph().places.iter().enumerate() {
                if !matches!(
                    place,
                    Place::Cell(_) | Place::Processes | Place::Scratch | Place::Hub
                ) {
                    nodes.entry(analysis.facts.node(place)).or_default()[side] = Some(vertex);
                }
            }
            // To a policy that does not name it, an endpoint is just part of the network.
            for site in &analysis.facts.parties.sites {
                let vertices = [old, new].map(|it| {
                    let (graph, known) = (it.graph(), it.facts.site(&site.endpoint));
                    Some(known.map_or(graph.net(), |known| graph.site(known)))
                });
                nodes.insert(
                    Node::Endpoint(Endpoint {
                        core: site.endpoint.clone(),
                    }),
                    vertices,
                );
            }
            for path in analysis.named_files() {
                let cells = [old, new].map(|it| Some(it.graph().cell(it.graph().files.cell(path))));
                nodes.insert(Node::File(new.layout().shorten(path).into()), cells);
            }
        }
        for (from, starts) in &nodes {
            let reach = [(old, starts[0]), (new, starts[1])]
                .map(|(it, start)| it.graph().reach(Vec::from_iter(start)));
            for (to, ends) in nodes.iter().filter(|&(to, _)| to != from) {
                if is_network(from) && is_network(to) {
                    continue;
                }
                let flow = || Flow {
                    from: from.clone(),
                    to: to.clone(),
                };
                match [0, 1].map(|side| ends[side].is_some_and(|end| reach[side][end])) {
                    [false, true] => diff.flows_gained.push(flow()),
                    [true, false] => diff.flows_lost.push(flow()),
                    _ => {}
                }
            }
        }
        // The root stands for every file that has no node, which `*` includes.
        let roots = [old, new].map(|it| Some(it.graph().cell(0)));
        nodes.insert(Node::File("/".into()), roots);
        let direct = claims::stated(old, false).zip(claims::kept(old, new, &nodes));
        diff.claims_weakened.extend(
            direct
                .filter(|(_, is_kept)| !is_kept)
                .map(|(it, _)| it.clone()),
        );
        diff.trust_changed = claims::changed_code(old, new);

        let between = old
            .pair
            .as_ref()
            .zip(new.pair.as_ref())
            .map(|(old, new)| Self::new(old, new));
        let as_pair = old.pair.iter().flat_map(|pair| &pair.policy().never);
        for (claim, as_pair) in claims::stated(old, true).zip(as_pair) {
            if between
                .as_ref()
                .is_none_or(|it| it.claims_weakened.contains(as_pair))
            {
                diff.claims_weakened.push(claim.clone());
            }
        }
        // With all tenants folded into one, `family:${id}` and `family:*` look the same.
        if let Some(between) = between {
            if diff.rights_gained.is_empty() && diff.flows_gained.is_empty() {
                (diff.rights_gained, diff.flows_gained) =
                    (between.rights_gained, between.flows_gained);
            }
            if diff.rights_lost.is_empty() && diff.flows_lost.is_empty() {
                (diff.rights_lost, diff.flows_lost) = (between.rights_lost, between.flows_lost);
            }
        }
        diff
    }

    /// Whether the new policy allows anything that the old one does not, claims less, or trusts other code.
    pub fn has_gains(&self) -> bool {
        !(self.rights_gained.is_empty()
            && self.flows_gained.is_empty()
            && self.claims_weakened.is_empty()
            && self.trust_changed.is_empty())
    }
}

fn is_network(node: &Node) -> bool {
    matches!(node, Node::Net | Node::Endpoint(_))
}

/// Those of `permits` that `others`, the permits of `analysis`, do not imply.
fn beyond(permits: &[Permit], others: &[Permit], analysis: &Analysis) -> Vec<Permit> {
    let (mut named, mut paths) = (HashSet::new(), HashMap::<_, Vec<_>>::new());
    for other in others {
        match &other.path {
            Some(path) => paths
                .entry((other.holder.as_str(), other.action, path.as_path()))
                .or_default()
                .push(other),
            None => named.extend([(other.holder.as_str(), other.action, other.target.as_str())]),
        }
    }
    let system: HashSet<&Path> = analysis.layout().system.iter().map(AsRef::as_ref).collect();
    let is_implied = |permit: &Permit| {
        let (holder, action) = (permit.holder.as_str(), permit.action);
        let Some(path) = &permit.path else {
            if let ("connect" | "listen", Ok(Address::Endpoint(it))) =
                (action, permit.target.parse())
                && named.contains(&(holder, action, &Address::Port(it.port()).to_string()))
            {
                return true;
            }
            let stronger = if action == "call-with-auth" {
                "call"
            } else {
                action
            };
            return [action, stronger]
                .iter()
                .any(|&it| named.contains(&(holder, it, &permit.target)));
        };
        let has_system = named.contains(&(holder, action, SYSTEM));
        let is_spared = |hole: &PathBuf| {
            is_in(&permit.holes, hole) || !(hole.starts_with(path) || path.starts_with(hole))
        };
        // An ordinary grant also lists folders, and makes, runs and removes files.
        let covers = |grant: &&Permit| {
            (permit.on_request || !grant.on_request) && grant.holes.iter().all(is_spared)
        };
        path.ancestors().any(|above| {
            let mut grants = paths.get(&(holder, action, above)).into_iter().flatten();
            grants.any(covers) || has_system && system.contains(above)
        })
    };
    permits
        .iter()
        .filter(|permit| !is_implied(permit))
        .cloned()
        .collect()
}

/// The system calls that a domain is denied by name in `strict` and no longer in `lax`, and the
/// limits that `lax` raises or lifts.
fn undenied(strict: &Analysis, lax: &Analysis) -> Vec<Permit> {
    let mut permits = Vec::new();
    for domain in &strict.policy().domains {
        let Some(other) = lax.domain(&domain.name) else {
            continue;
        };
        let denied: BTreeSet<&str> = other
            .stated()
            .syscalls
            .deny
            .iter()
            .map(|it| it.as_str())
            .collect();
        let freed = domain
            .syscalls
            .deny
            .iter()
            .filter(|call| !denied.contains(call.as_str()));
        let limits = domain
            .limits
            .amounts()
            .into_iter()
            .zip(other.stated().limits.amounts());
        let raised = limits.filter_map(|((key, tight), (_, loose))| {
            let tight = *tight?;
            loose
                .is_none_or(|loose| *loose > tight)
                .then(|| ("exceed", format!("limits.{key}")))
        });
        let freed = freed.map(|call| ("syscall", call.value.clone()));
        permits.extend(freed.chain(raised).map(|(action, target)| Permit {
            holder: domain.name.value.clone(),
            action,
            target,
            path: None,
            holes: Vec::new(),
            on_request: false,
        }));
    }
    permits
}
