//! The same operations in the policy crate's simulator, which knows only the declared tags.

use difc_policy::models::tags::{Capability, Label, Principal, Tag};
use difc_policy::testing::{Operation, Simulation};
use difc_policy::{Node, Via};

use super::oracle::{Names, Party};
use super::world::World;
use crate::run_time::puppet::{Op, Seen};

const TAGS: [(&str, Tag); 2] = [("a", Tag(0)), ("b", Tag(1))];

/// What an operation is to the simulator.
pub enum Replay {
    /// It is about a name that was made at run time, or two instances of one domain.
    Unknown,
    Exactly(Operation),
    /// The simulator may allow more: it goes by edges, and not by who lists whom under which key.
    Loosely(Operation),
    /// A move by whichever of these the policy has.
    Access(Node, Node, [Via; 2]),
    Spawn(Party),
}

/// Its declared tags and their capabilities.
pub fn declared(party: &Party) -> Principal {
    let side = |names: &Names| {
        Vec::from_iter(TAGS.iter().filter(|it| names.contains(it.0)).map(|it| it.1))
    };
    let capabilities = TAGS.into_iter().flat_map(|(name, tag)| {
        [
            (format!("{name}+"), Capability::Add(tag)),
            (format!("{name}-"), Capability::Remove(tag)),
        ]
    });
    let held = capabilities.filter(|(name, _)| party.privileges.contains(name));
    let label = Label::new(side(&party.secrecy), side(&party.integrity));
    Principal::new(label, held.map(|it| it.1))
}

impl<'a> World<'a> {
    pub fn node(&self, who: usize) -> Node {
        Node::Domain(self.name(who))
    }

    /// The simulation, with these instances in their domains' places. It has only one of each, so a
    /// spawned instance has to be put back.
    pub fn seated(&self, instances: [usize; 2]) -> Simulation<'a> {
        let mut simulation = self.simulation.clone();
        for who in instances {
            if let Some(tags) = self.spawned.get(&who) {
                simulation.resume("kid", tags.clone());
            }
        }
        simulation
    }

    /// Has `who` try something for real and in the simulator. That has to allow all that the monitor
    /// does, and to refuse the rest, unless the monitor's reason is one that it does not know: an
    /// endpoint, or a name that was made at run time.
    pub fn attempt_both(
        &mut self,
        [who, other]: [usize; 2],
        op: Op,
        allowed: bool,
        replay: Replay,
    ) -> Option<Seen> {
        let kind = Self::kind(&op);
        let outcome = self.judge(who, op, allowed);
        let (mut next, mut unknown) = (self.seated([who, other]), vec!["in the way", "#"]);
        let simulated = match &replay {
            _ if who != other && self.name(who) == self.name(other) => return outcome.ok(),
            Replay::Unknown => return outcome.ok(),
            Replay::Exactly(operation) => next.apply(operation),
            Replay::Loosely(operation) => {
                unknown.extend(["does not list", "starts on demand"]);
                next.apply(operation)
            }
            Replay::Access(from, to, ways) => ways.iter().any(|&via| {
                let (from, to) = (from.clone(), to.clone());
                next.apply(&Operation::Move { from, to, via })
            }),
            Replay::Spawn(child) => next.spawn(&self.name(who), "kid", declared(child)),
        };
        let is_beyond = |why: &String| unknown.iter().any(|it| why.contains(it));
        let agrees = outcome
            .as_ref()
            .map_or_else(|why| !simulated || is_beyond(why), |_| simulated);
        assert!(agrees, "the simulator says {simulated}\n{}", self.story);
        if simulated == allowed {
            self.count(&format!("simulated {kind}"), allowed);
        }
        if allowed {
            let kid = match replay {
                Replay::Spawn(_) => Some(self.actors.len()),
                _ => [who, other]
                    .into_iter()
                    .find(|it| self.spawned.contains_key(it)),
            };
            self.spawned.extend(kid.zip(next.tags("kid").cloned()));
            self.simulation = next;
        }
        outcome.ok()
    }
}
