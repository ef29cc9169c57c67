//! What the checked policy says about calls and regions, in the terms of the wire.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use difc_core::run::Run;
use difc_guest_sys::sys::socket::MAX_FDS;
use difc_guest_sys::wire;
use difc_policy::{Admission, Analysis, Caller, Domain, MAX_DOMAINS, Name, Policy, Start};

use super::Party;
use super::labels::wire_label;
use crate::resolve::{Place, Resolution};

/// With no deadline at all, a hostile callee could hang its caller by doing nothing.
const DEFAULT_DEADLINE: Duration = Duration::from_secs(60);
const DEFAULT_MAX_MESSAGE: usize = 16 << 20;

#[derive(Debug)]
pub(crate) struct Rights {
    checked: Arc<Analysis>,
    positions: HashMap<String, usize>,
    /// By the callee's position, those who name it in their `calls`.
    callers: Vec<BTreeSet<Party>>,
    /// By position, whether the domain has anything to ask of the monitor.
    linked: Vec<bool>,
    /// The grants that are `on_request`.
    pub(super) requestable: Vec<Arc<Place>>,
}

impl Rights {
    pub(crate) fn new(checked: Arc<Analysis>, resolution: &Resolution) -> Self {
        let policy = checked.policy();
        let names = policy
            .domains
            .iter()
            .map(|domain| domain.name.value.clone());
        let positions: HashMap<String, usize> = names.zip(0..).collect();

        let mut callers = vec![BTreeSet::new(); policy.domains.len()];
        for caller in (0..policy.domains.len()).map(Some).chain([None]) {
            for callee in calls_of(policy, caller)
                .iter()
                .filter_map(|call| positions.get(callee_of(call)))
            {
                callers[*callee].insert(caller);
            }
        }

        let calls = |domain: &Domain| {
            !domain.entries.is_empty() || !domain.calls.is_empty() || *domain.checkpoint
        };
        let mut linked: Vec<bool> = policy.domains.iter().map(calls).collect();
        let mut requestable = Vec::new();
        for (position, domain) in policy.domains.iter().enumerate() {
            for grant in domain
                .read
                .iter()
                .chain(&domain.write)
                .filter(|it| it.on_request)
            {
                requestable.extend(resolution.places.get(&grant.path.value).cloned());
                linked[position] = true;
            }
            let lists = [&domain.spawns, &domain.caps, &policy.tags.global];
            linked[position] |= lists.iter().any(|it| !it.is_empty());
            for other in domain.controls.iter().chain(&domain.delegates) {
                (linked[position], linked[positions[other.as_str()]]) = (true, true);
            }
        }
        for region in &policy.regions {
            if linked.contains(&false) {
                checked
                    .holders(&region.name)
                    .for_each(|(holder, _)| linked[positions[holder.name()]] = true);
            }
        }
        Self {
            checked,
            positions,
            callers,
            linked,
            requestable,
        }
    }

    pub(super) fn domains(&self) -> usize {
        self.callers.len()
    }

    pub(super) fn start_run(&self) -> Run {
        Run::unverified(Arc::clone(self.checked.spec()))
    }

    /// The domains that `party` lists in `spawns`.
    pub(crate) fn spawns(&self, party: Party) -> impl Iterator<Item = usize> {
        let host = self.checked.policy().host.as_ref();
        let names = party.map_or(host.map(|it| &it.spawns), |it| {
            Some(&self.domain(it).spawns)
        });
        names
            .into_iter()
            .flatten()
            .filter_map(|name| self.position(name))
    }

    pub(crate) fn position(&self, domain: &str) -> Option<usize> {
        self.positions.get(domain).copied()
    }

    pub(crate) fn domain(&self, position: usize) -> &Domain {
        &self.checked.policy().domains[position]
    }

    pub(crate) fn instances(&self, position: usize) -> usize {
        self.domain(position).instances.value as usize
    }

    /// Whether the domain's instances get a control socket.
    pub(crate) fn is_linked(&self, position: usize) -> bool {
        self.linked[position]
    }

    /// Fails unless there is someone to ask for a clean instance, and a seat for it to take.
    pub(crate) fn may_be_restored(&self, position: usize) -> Result<(), String> {
        let (policy, domain) = (self.checked.policy(), self.domain(position));
        let name = &domain.name;
        if *domain.start != Start::Launch {
            Err(format!(
                "`{}` starts on demand: end it and start another",
                name.value
            ))
        } else if self.linked[position] || policy.host.is_some() {
            Ok(())
        } else {
            Err(format!("nothing can restore `{}`", name.value))
        }
    }

    pub(super) fn name(&self, party: Party) -> Option<&str> {
        party.map(|position| self.domain(position).name.as_str())
    }

    pub(super) fn callers(&self, callee: usize) -> &BTreeSet<Party> {
        &self.callers[callee]
    }

    pub(crate) fn callees(&self, caller: Party) -> impl Iterator<Item = usize> {
        calls_of(self.checked.policy(), caller)
            .iter()
            .filter_map(|call| self.position(callee_of(call)))
    }

    /// The callee's position and the entries that `caller` may enter, or why there are none.
    pub(super) fn entries(
        &self,
        caller: Party,
        callee: &str,
    ) -> Result<(usize, Vec<wire::Entry>), String> {
        let position = self
            .position(callee)
            .ok_or_else(|| format!("there is no domain `{callee}`"))?;
        let caller = self.name(caller).map_or(Caller::Host, Caller::Domain);
        let (mut allowed, mut refusal) = (Vec::new(), None);
        for entry in &self.domain(position).entries {
            match self.checked.call(caller, callee, &entry.name) {
                admission @ (Admission::Allowed | Admission::Authenticate) => {
                    allowed.push(wire::Entry {
                        needs_auth: admission == Admission::Authenticate,
                        name: entry.name.value.clone(),
                        deadline: entry
                            .deadline
                            .map_or(DEFAULT_DEADLINE, |deadline| deadline.value),
                        max_message: entry
                            .max_message
                            .map_or(DEFAULT_MAX_MESSAGE, |size| in_memory(size.value)),
                    })
                }
                Admission::Denied(reason) => drop(refusal.get_or_insert(reason)),
                _ => {}
            }
        }
        if allowed.is_empty() {
            let why = refusal.unwrap_or_else(|| "it has no entries".into());
            return Err(format!("cannot call `{callee}`: {why}"));
        }
        Ok((position, allowed))
    }

    /// The level of an entry, given by the positions of its domain and itself.
    pub(super) fn level(&self, (domain, entry): (usize, usize)) -> Option<&str> {
        let domain = self.domain(domain);
        let stated = domain.entries[entry]
            .level
            .as_ref()
            .map(|level| level.as_str());
        stated.or_else(|| self.checked.domain(&domain.name)?.level())
    }

    /// The label of a declared region.
    pub(super) fn label(&self, region: usize) -> Option<wire::Label> {
        Some(wire_label(
            &self.checked.policy().regions.get(region)?.labels,
        ))
    }

    /// How many descriptors an instance of a domain may need for the ends of its channels.
    pub(crate) fn channel_descriptors(&self, position: usize) -> usize {
        let calling = |caller: &Party| match caller {
            Some(caller) if *self.domain(*caller).start != Start::Launch => MAX_DOMAINS,
            Some(caller) => self.instances(*caller),
            None => 1,
        };
        let callees = BTreeSet::from_iter(self.callees(Some(position)));
        2 * self.callers[position].iter().map(calling).sum::<usize>()
            + 3 * callees
                .into_iter()
                .map(|callee| self.instances(callee))
                .sum::<usize>()
    }

    /// About how many descriptors control sockets, channels and regions may come to take.
    pub(crate) fn descriptors(&self) -> usize {
        // A channel's lifeline, and an end that the host holds or the callee has yet to fetch.
        const PER_CHANNEL: usize = 4;
        let calling = |caller: &Party| caller.map_or(1, |position| self.instances(position));
        let domains = (0..self.domains())
            .filter(|position| self.linked[*position])
            .map(|position| {
                let channels: usize = self.callers[position].iter().map(calling).sum();
                self.instances(position) * (2 + channels * PER_CHANNEL)
            });
        let regions =
            self.checked
                .policy()
                .regions
                .iter()
                .map(|region| match region.per_instance.value {
                    true => self
                        .checked
                        .holders(&region.name)
                        .map(|(it, _)| *it.stated().instances as usize)
                        .sum(),
                    false => 1,
                });
        let regions: usize = regions.sum();
        domains.sum::<usize>() + regions + regions.min(MAX_FDS)
    }
}

pub(super) fn in_memory(size: u64) -> usize {
    usize::try_from(size).unwrap_or(usize::MAX)
}

/// The domain in `domain` or `domain.entry`.
fn callee_of(call: &str) -> &str {
    call.split_once('.').map_or(call, |(domain, _)| domain)
}

fn calls_of(policy: &Policy, caller: Party) -> &[Name] {
    match caller {
        Some(position) => &policy.domains[position].calls,
        None => policy.host.as_ref().map_or(&[], |host| &host.calls),
    }
}
