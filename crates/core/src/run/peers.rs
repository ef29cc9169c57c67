//! What passes between two instances: a spawn, its result, and calls.

use std::collections::BTreeSet;

use super::changes::lists;
use super::{Outcome, Run, Standing, denied, prefixed};
use crate::flows::Place;
use crate::labels::{Labels, Mode};
use crate::models::{categories, tags};

impl Run {
    /// Decides whether `id` may start an instance of `domain` with these labels and privileges on
    /// top of the declared ones, and gives what to [enter it as](Self::enter_as).
    ///
    /// # Errors
    /// If it does not list the domain in `spawns`, cannot give what the child would have, or the
    /// child's own grants would be unsafe under those labels.
    pub fn may_spawn(
        &self,
        id: u64,
        domain: usize,
        labels: &Labels,
        privileges: &[String],
    ) -> Outcome<Standing> {
        let (parent, declared) = (self.standing(id)?, &self.declared[domain]);
        let (this, that) = (self.noun(parent.domain()), self.noun(Some(domain)));
        let parties = &self.flows.parties;
        let decide = || {
            if !lists(&parties.requests(parent.domain()).spawns, declared) {
                return denied(format!("{this} does not list it in `spawns`"));
            }
            let (added, (owned, capabilities)) =
                (self.object(labels)?, self.privileges(privileges)?);
            if added
                .levels
                .iter()
                .any(|it| it != parties.domains[domain].level)
            {
                return denied("an instance has the level of its domain");
            }
            let child = declared.with(|it| {
                let label = it.categories.label().union(&added.categories);
                let owns = it.categories.owns().iter().chain(owned);
                it.categories = categories::Principal::new(label, owns);
                let label = it.tags.label().union(&added.tags);
                let held = it.tags.capabilities().iter().chain(capabilities);
                it.tags = tags::Principal::new(label, held).with_global(parties.global.clone());
            });
            if let Some((parent, child)) = parent.subject().zip(child.subject()) {
                self.require(
                    parties.spawning(parent, &parent.tags, child),
                    &this,
                    "the child",
                )?;
            }
            // More privilege makes nothing unsafe.
            if added != Default::default() {
                self.grants_stay_safe(None, &child)?;
            }
            Ok(child)
        };
        decide().map_err(prefixed(format!("cannot spawn {that}")))
    }

    /// Whether `id` may learn how its child has ended, and what it printed.
    ///
    /// # Errors
    /// If the child's labels do not let it send to its parent.
    pub fn may_join(&self, id: u64, child: &Standing) -> Outcome {
        let what = format!("cannot join {}", self.noun(child.domain()));
        (self.may_exchange(self.standing(id)?, Mode::Read, child)).map_err(prefixed(what))
    }

    /// Whether the present labels of two instances allow a channel between them.
    ///
    /// # Errors
    /// Unless data may move both ways.
    pub fn may_link(&self, caller: u64, callee: u64) -> Outcome {
        let (this, that) = (self.standing(caller)?, self.standing(callee)?);
        let what = format!("cannot call {}", self.noun(that.domain()));
        (self.may_exchange(this, Mode::Both, that)).map_err(prefixed(what))
    }

    /// Records a channel, which has a say in both ends' labels until one of them ends.
    pub fn link(&mut self, caller: u64, callee: u64) {
        for (one, other) in [(caller, callee), (callee, caller)] {
            if let Some(live) = self.instances.get_mut(&one).filter(|_| one != other) {
                live.peers.insert(other);
            }
        }
    }

    /// Refuses unless the flow graph lets data go from one domain to another directly, or through a
    /// shared region. A path through a third domain does not count: a `never` may rest on that one.
    pub(super) fn require_edge(&self, from: Option<usize>, to: Option<usize>) -> Outcome {
        let graph = self.flows.graph();
        let vertex = |domain: Option<usize>| domain.unwrap_or(graph.host());
        let reached = self.edges[from.unwrap_or(self.declared.len())].get_or_init(|| {
            let (mut reached, mut pending) = (BTreeSet::new(), vec![vertex(from)]);
            while let Some(at) = pending.pop() {
                for next in graph.edges[at].iter().map(|edge| edge.to) {
                    let leads_on = match graph.places[next] {
                        Place::Region(region) => !self.flows.regions[region].per_instance,
                        place => place == Place::Hub,
                    };
                    if reached.insert(next) && leads_on {
                        pending.push(next);
                    }
                }
            }
            reached.retain(|at| matches!(graph.places[*at], Place::Domain(_) | Place::Host));
            reached
        });
        if reached.contains(&vertex(to)) {
            return Ok(());
        }
        let (from, to) = (self.noun(from), self.noun(to));
        denied(format!("the flow graph has no edge from {from} to {to}"))
    }
}
