//! Each operation: drawn at random, judged by the oracle, and tried for real.

use difc_guest::Right;
use difc_policy::testing::{Operation, Side};
use difc_policy::{Name, Via};

use super::oracle::{Authority, Party};
use super::replay::Replay;
use super::world::World;
use crate::run_time::puppet::{Actor, Op, Seen};
use crate::support::eventually;

impl World<'_> {
    pub fn step(&mut self) {
        let running = self.running();
        let who = self.dice.pick(running.clone()).unwrap();
        let other = self
            .dice
            .pick(running.into_iter().filter(|it| *it != who))
            .unwrap();
        // `None` if it was refused, or could not be drawn.
        let _ = match self.dice.below(33) {
            0 => self.create(who),
            1..=4 => self.relabel(who, who),
            5 => self.relabel(who, other),
            6 => {
                let name = self.privilege(who);
                self.give_up(who, name)
            }
            7 | 8 => self.give(who, other),
            9 | 10 => self.spawn(who),
            11 => self.join(who),
            12 => self.call(who, other),
            13 => self.create_region(who),
            14..=18 => self.touch(who),
            19 => self.touch_file(who),
            20 | 21 => self.govern(who, other),
            22..=24 => self.open(who),
            25 => self.restore(who, other),
            _ => self.communicate(who),
        };
        let running = self.running();
        [who, other]
            .into_iter()
            .filter(|it| running.contains(it))
            .for_each(|it| self.compare(it));
    }

    fn running(&self) -> Vec<usize> {
        Vec::from_iter((0..self.actors.len()).filter(|it| !self.oracle.instances[*it].ended))
    }

    fn lists(&self, list: &[Name], other: usize) -> bool {
        list.contains(&self.domain(other).name)
    }

    pub(super) fn name(&self, who: usize) -> String {
        self.domain(who).name.value.clone()
    }

    fn tag(&mut self) -> String {
        let made = self.by_age(self.oracle.authorities.keys());
        let tags = ["a", "b", "a", "b"]
            .map(String::from)
            .into_iter()
            .chain(made);
        self.dice.pick(tags).unwrap()
    }

    /// Mostly one that the instance has.
    fn privilege(&mut self, who: usize) -> String {
        let own = self
            .dice
            .pick(self.by_age(&self.oracle.party(who).privileges));
        let any = self.tag() + self.dice.pick(["+", "-"]).unwrap();
        own.filter(|_| !self.dice.one_in(4)).unwrap_or(any)
    }

    /// A label near the instance's own.
    pub(super) fn near(&mut self, who: usize) -> Party {
        let (own, mut party) = (self.oracle.party(who).clone(), Party::default());
        party.secrecy.extend(
            self.by_age(&own.secrecy)
                .into_iter()
                .filter(|_| !self.dice.one_in(6)),
        );
        party
            .integrity
            .extend(self.dice.some(2, self.by_age(&own.integrity)));
        party
            .secrecy
            .extend(self.dice.one_in(2).then(|| self.tag()));
        party
            .integrity
            .extend(self.dice.one_in(6).then(|| self.tag()));
        for name in self
            .dice
            .some(6, self.by_age(self.oracle.categories.keys()))
        {
            let side = if self.oracle.categories[&name] {
                &mut party.secrecy
            } else {
                &mut party.integrity
            };
            side.insert(name);
        }
        party
    }

    fn create(&mut self, who: usize) -> Option<()> {
        let mut next = self.oracle.party(who).clone();
        if self.dice.one_in(3) {
            let secrecy = self.dice.one_in(2);
            let name = self.make(who, Op::CreateCategory { secrecy }, true)?;
            self.oracle.categories.insert(name.clone(), secrecy);
            next.privileges.insert(name);
        } else {
            let name = self.make(who, Op::CreateTag, true)?;
            next.privileges
                .extend(["+", "-"].map(|sign| format!("{name}{sign}")));
            let authority = Authority {
                creator: who,
                delegate: None,
                ceiling: Right::ReadWrite,
            };
            self.oracle.authorities.insert(name, authority);
        }
        self.oracle.change(who, next);
        Some(())
    }

    /// Adds or removes one tag of `target`.
    fn relabel(&mut self, who: usize, target: usize) -> Option<()> {
        let (tag, mut next) = (self.tag(), self.oracle.party(target).clone());
        let (side, set) = match self.dice.one_in(3) {
            true => (Side::Integrity, &mut next.integrity),
            false => (Side::Secrecy, &mut next.secrecy),
        };
        let adds = !set.remove(&tag) && set.insert(tag.clone());
        let change = format!("{tag}{}", if adds { '+' } else { '-' });
        let (op, legal) = if who == target {
            (
                Op::SetLabel(self.label(&next)),
                next.privileges.contains(&change),
            )
        } else {
            let capabilities = next.privileges.iter().filter(|it| it.ends_with(['+', '-']));
            let op = Op::Assign(
                self.actors[target].id,
                self.label(&next),
                capabilities.cloned().collect(),
            );
            (op, self.lists(&self.domain(who).controls, target))
        };
        let allowed = legal
            && self.oracle.may_control(self.oracle.party(who), &next)
            && self.oracle.is_safe(target, &next);
        let (actor, domain) = (self.name(who), self.name(target));
        let simulated = Operation::Relabel {
            actor,
            domain,
            side,
            change,
        };
        let replay = if tag.starts_with('#') {
            Replay::Unknown
        } else {
            Replay::Exactly(simulated)
        };
        self.attempt_both([who, target], op, allowed, replay)?;
        self.oracle.change(target, next);
        Some(())
    }

    fn give_up(&mut self, who: usize, name: String) -> Option<()> {
        let mut next = self.oracle.party(who).clone();
        let legal = next.privileges.remove(&name);
        let allowed = legal && self.oracle.is_safe(who, &next);
        let simulated = Operation::Drop {
            domain: self.name(who),
            capability: name.clone(),
        };
        let replay = if name.starts_with('#') {
            Replay::Unknown
        } else {
            Replay::Exactly(simulated)
        };
        self.attempt_both([who; 2], Op::Drop(name), allowed, replay)?;
        self.oracle.change(who, next);
        Some(())
    }

    pub(super) fn may_delegate(&self, who: usize, other: usize) -> bool {
        self.lists(&self.domain(who).delegates, other)
            && self.oracle.party(who).sends(self.oracle.party(other))
    }

    fn give(&mut self, who: usize, other: usize) -> Option<()> {
        let (name, mut next) = (self.privilege(who), self.oracle.party(other).clone());
        let has = self.oracle.party(who).privileges.contains(&name) && name.ends_with(['+', '-']);
        let allowed = has && self.may_delegate(who, other);
        let (actor, domain, capability) = (self.name(who), self.name(other), name.clone());
        let simulated = Operation::Give {
            actor,
            domain,
            capability,
        };
        // To the simulator, a controller confers capabilities by the same operation.
        let confers = self.lists(&self.domain(who).controls, other);
        let replay = if name.starts_with('#') || (confers && !allowed) {
            Replay::Unknown
        } else {
            Replay::Exactly(simulated)
        };
        let op = Op::Pass(self.actors[other].id, name.clone());
        self.attempt_both([who, other], op, allowed, replay)?;
        next.privileges.insert(name);
        self.oracle.change(other, next);
        Some(())
    }

    fn spawn(&mut self, who: usize) -> Option<()> {
        // Each instance needs a bit of its own.
        (self.running().len() < 6 && self.actors.len() < 64).then_some(())?;
        let mut child = Party {
            node: self.declared("kid").node,
            ..self.near(who)
        };
        child
            .privileges
            .extend((0..self.dice.below(4)).map(|_| self.privilege(who)));
        // A secret of the parent's, from which that may later be cut off.
        let waived = ["a", "b"]
            .into_iter()
            .filter(|it| self.oracle.party(who).waives(it));
        child
            .secrecy
            .extend(self.dice.some(2, waived).into_iter().map(String::from));
        let allowed = !self.domain(who).spawns.is_empty()
            && self.oracle.may_spawn(self.oracle.party(who), &child)
            && (self.stated(&child).connect.is_empty() || child.uses(&Party::default(), true));
        let op = Op::Spawn(
            "kid".into(),
            self.label(&child),
            Vec::from_iter(child.privileges.clone()),
        );
        let replay = Replay::Spawn(child.clone());
        if let Seen::Number(id) = self.attempt_both([who; 2], op, allowed, replay)? {
            self.adopt(Actor::at(&self.monitor, id), child, Some(who));
        }
        Some(())
    }

    /// The child ends whatever the verdict.
    fn join(&mut self, who: usize) -> Option<()> {
        let children = self
            .running()
            .into_iter()
            .filter(|it| self.oracle.instances[*it].parent == Some(who));
        let child = self.dice.pick(children)?;
        // Few parents would otherwise have lost the right to the result.
        for tag in self.by_age(&self.oracle.party(child).secrecy) {
            if !tag.starts_with('#') {
                self.give_up(who, format!("{tag}+"));
            }
        }
        let (id, allowed) = (
            self.actors[child].id,
            self.oracle.party(child).sends(self.oracle.party(who)),
        );
        let replay = Replay::Exactly(self.movement(child, who, Via::Spawn));
        self.attempt_both([who, child], Op::Join(id), allowed, replay);
        self.await_end(child);
        Some(())
    }

    /// Its children end with it.
    fn await_end(&mut self, who: usize) {
        let id = self.actors[who].id;
        eventually(|| self.monitor.runtime().instance(id).label().is_err());
        self.oracle.end(who);
        for child in self.running() {
            if self.oracle.instances[child].parent == Some(who) {
                self.await_end(child);
            }
        }
    }

    /// By its controller, or now and then by itself.
    fn restore(&mut self, who: usize, other: usize) -> Option<()> {
        (self.actors.len() < 64).then_some(())?;
        let (domain, is_spawned) = (self.name(other), self.spawned.contains_key(&other));
        if !is_spawned && self.dice.one_in(12) {
            self.story += &format!("\ninstance {} restores itself", self.actors[other].id);
            self.actors[other].dies_of(Op::RestoreItself);
        } else {
            let allowed = !is_spawned
                && self.lists(&self.domain(who).controls, other)
                && self
                    .oracle
                    .may_control(self.oracle.party(who), self.oracle.party(other));
            let replay = Replay::Loosely(self.movement(who, other, Via::Control));
            self.attempt_both(
                [who, other],
                Op::Restore(self.actors[other].id),
                allowed,
                replay,
            )?;
        }
        self.await_end(other);
        let (actor, party) = (Actor::of(&self.monitor, &domain), self.declared(&domain));
        assert!(self.simulation.apply(&Operation::Restore { domain }));
        self.adopt(actor, party, None);
        Some(())
    }

    fn movement(&self, from: usize, to: usize, via: Via) -> Operation {
        let (from, to) = (self.node(from), self.node(to));
        Operation::Move { from, to, via }
    }

    fn call(&mut self, who: usize, other: usize) -> Option<()> {
        let allowed = self.lists(&self.domain(who).calls, other)
            && self.oracle.party(who).uses(self.oracle.party(other), true);
        let op = match self.spawned.contains_key(&other) {
            false => Op::Call(self.name(other)),
            true => Op::CallInstance(self.actors[other].id),
        };
        let replay = Replay::Loosely(self.movement(who, other, Via::Call));
        assert_eq!(
            self.attempt_both([who, other], op, allowed, replay)?,
            Seen::Number(self.actors[other].id)
        );
        self.oracle.instances[who].peers.insert(other);
        self.oracle.instances[other].peers.insert(who);
        Some(())
    }
}
