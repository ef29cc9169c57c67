//! What the `Spec` says about calls and spawns, in the terms of the wire.

use std::collections::{BTreeSet, HashMap};

use difc_core::Verified;
use difc_core::labels::Peer;
use difc_core::models::{Right, Verdict};
use difc_core::run::InstanceId;
use difc_core::spec::{Domain, Resource};
use difc_guest_sys::sys::socket::MAX_FDS;
use difc_guest_sys::wire;

use crate::answer::{Refusal, denied};

/// The host's instance id. Those of guests count up from it.
pub const HOST: InstanceId = InstanceId(1);

/// Who is at the other end of a control socket: the position of a domain, or `None` for the host.
pub type Requester = Option<usize>;

#[derive(Debug)]
pub struct Rights {
    pub(crate) spec: Verified,
    positions: HashMap<String, usize>,
    /// By the callee's position, those who name it in their `calls`.
    callers: Vec<BTreeSet<Requester>>,
}

impl Rights {
    pub fn new(spec: &Verified) -> Self {
        let mut callers = vec![BTreeSet::new(); spec.domains.len()];
        for caller in (0..spec.domains.len()).map(Some).chain([None]) {
            for (callee, _) in spec.parties.requests(caller).calls.keys() {
                callers[*callee].insert(caller);
            }
        }
        let positions = spec
            .domains
            .iter()
            .map(|domain| domain.name.value.clone())
            .zip(0..)
            .collect();
        Self {
            spec: spec.clone(),
            positions,
            callers,
        }
    }

    pub fn position(&self, domain: &str) -> Option<usize> {
        self.positions.get(domain).copied()
    }

    pub(crate) fn named(&self, domain: &str) -> Result<usize, Refusal> {
        self.position(domain)
            .map_or_else(|| denied(format!("there is no domain `{domain}`")), Ok)
    }

    pub(crate) fn domain(&self, position: usize) -> &Domain {
        &self.spec.domains[position]
    }

    pub(crate) fn name(&self, party: Requester) -> Option<&str> {
        party.map(|position| self.spec.domain_name(position))
    }

    pub(crate) fn callers(&self, callee: usize) -> &BTreeSet<Requester> {
        &self.callers[callee]
    }

    /// The domains that `caller` names in `calls`.
    pub fn callees(&self, caller: Requester) -> BTreeSet<usize> {
        self.spec
            .parties
            .requests(caller)
            .calls
            .keys()
            .map(|(callee, _)| *callee)
            .collect()
    }

    /// The domains that `party` lists in `spawns`.
    pub fn spawns(&self, party: Requester) -> impl Iterator<Item = usize> {
        self.spec
            .parties
            .requests(party)
            .spawns
            .iter()
            .map(|child| child.value)
    }

    /// The domains that `party` may spawn, and all that those may in turn.
    pub(crate) fn offspring(&self, party: Requester) -> BTreeSet<usize> {
        let (mut found, mut pending) = (BTreeSet::new(), vec![party]);
        while let Some(parent) = pending.pop() {
            pending.extend(
                self.spawns(parent)
                    .filter(|child| found.insert(*child))
                    .map(Some),
            );
        }
        found
    }

    /// Whether every instance of the domain gets a control socket.
    pub fn has_control_socket(&self, domain: usize) -> bool {
        self.domain(domain)
            .has(&Resource::ControlSocket { always: true })
    }

    /// Fails unless there is someone to ask for a clean instance, and a slot for it to take.
    pub fn may_be_restored(&self, domain: usize) -> Result<(), String> {
        let name = self.spec.domain_name(domain);
        if self.domain(domain).is_on_demand() {
            Err(format!(
                "`{name}` starts on demand: end it and start another"
            ))
        } else if self.has_control_socket(domain) || self.spec.host.is_some() {
            Ok(())
        } else {
            Err(format!("nothing can restore `{name}`"))
        }
    }

    /// The entries of `callee` that `caller` may enter, or why there are none.
    pub(crate) fn entries(
        &self,
        caller: Requester,
        callee: usize,
    ) -> Result<Vec<wire::Entry>, Refusal> {
        let (spec, mut allowed, mut first_denial) = (&self.spec, Vec::new(), None);
        for (index, entry) in self.domain(callee).entries.iter().enumerate() {
            match spec.may_call(caller, callee, index) {
                Verdict::Denied(reason) => first_denial = first_denial.or(Some(reason)),
                verdict => allowed.push(wire::Entry {
                    needs_auth: matches!(verdict, Verdict::Privileged(_)),
                    name: entry.name.clone(),
                    deadline: entry.deadline,
                    max_message: usize::try_from(entry.max_message).unwrap_or(usize::MAX),
                }),
            }
        }
        if allowed.is_empty() {
            let why = first_denial.map(|reason| {
                spec.because(
                    caller.map(Peer::Domain),
                    Peer::Domain(callee).into(),
                    reason,
                )
            });
            return denied(format!(
                "cannot call `{}`: {}",
                spec.domain_name(callee),
                why.as_deref().unwrap_or("it has no entries")
            ));
        }
        Ok(allowed)
    }

    /// The positions of a domain and of its entry of this name.
    pub(crate) fn entry(&self, domain: usize, name: &str) -> Result<(usize, usize), Refusal> {
        let index = self
            .domain(domain)
            .entries
            .iter()
            .position(|entry| entry.name == name);
        Ok((domain, index.ok_or(Refusal::Illegal)?))
    }

    pub(crate) fn level(&self, (domain, entry): (usize, usize)) -> Option<&str> {
        let subject = &self.spec.parties.domains[domain];
        self.spec
            .vocabulary
            .level_name(subject.gates[entry].level.unwrap_or(subject.level))
    }

    /// How many descriptors an instance of a domain may need for the ends of its channels.
    pub fn channel_descriptors(&self, domain: usize) -> usize {
        let calling = |caller: &Requester| match caller.map(|caller| self.domain(caller)) {
            Some(caller) if caller.is_on_demand() => self.spec.max_instances,
            Some(caller) => caller.instances,
            None => 1,
        };
        let called = self.callees(Some(domain)).into_iter().map(|callee| {
            self.domain(callee)
                .keyed
                .map_or(self.slots(callee), |keyed| keyed.max_instances)
        });
        2 * self.callers[domain].iter().map(calling).sum::<usize>() + 3 * called.sum::<usize>()
    }

    /// How many slots its pool starts with.
    pub(crate) fn slots(&self, domain: usize) -> usize {
        self.domain(domain).instances.max(1)
    }

    /// About how many descriptors control sockets, channels and regions may come to take.
    pub fn descriptors(&self) -> usize {
        // A channel's lifeline, and an end that the host holds or the callee has yet to fetch.
        const PER_CHANNEL: usize = 4;
        let all = || 0..self.spec.domains.len();
        let domains = all()
            .filter(|domain| self.has_control_socket(*domain))
            .map(|domain| {
                let channels: usize = self.callers[domain]
                    .iter()
                    .map(|caller| caller.map_or(1, |caller| self.slots(caller)))
                    .sum();
                self.slots(domain) * (2 + channels * PER_CHANNEL)
            });
        let copies = |region: usize| match self.spec.regions[region].per_instance {
            true => all()
                .filter(|domain| self.spec.audiences().attainable(*domain, region) > Right::None)
                .map(|domain| self.slots(domain))
                .sum(),
            false => 1,
        };
        let regions: usize = (0..self.spec.regions.len()).map(copies).sum();
        domains.sum::<usize>() + regions + regions.min(MAX_FDS)
    }
}
