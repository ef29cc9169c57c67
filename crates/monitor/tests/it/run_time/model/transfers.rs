//! The operations by which data moves: regions, files and communicators.

use std::time::Duration;

use difc_guest::{End, Right};
use difc_policy::{Node, Via};

use super::oracle::{Party, Queue, Store};
use super::replay::Replay;
use super::world::{World, size_of_region};
use crate::run_time::puppet::{Op, Seen, touch};

const ENDS: [End; 2] = [End::Write, End::Read];

impl World<'_> {
    pub(super) fn create_region(&mut self, who: usize) -> Option<()> {
        let party = self.near(who);
        let op = Op::CreateRegion(
            size_of_region(self.oracle.regions.len()),
            self.label(&party),
        );
        let name = self.make(who, op, self.oracle.party(who).sends(&party))?;
        let (creator, writers) = (Some(who), [who].into());
        self.oracle.regions.push(Store {
            name,
            party,
            creator,
            writers,
            ..Store::default()
        });
        Some(())
    }

    fn access(&self, who: usize, object: Node, writes: bool, ways: [Via; 2]) -> Replay {
        match writes {
            true => Replay::Access(self.node(who), object, ways),
            false => Replay::Access(object, self.node(who), ways),
        }
    }

    pub(super) fn touch(&mut self, who: usize) -> Option<()> {
        let (at, writes) = (
            self.dice.below(self.oracle.regions.len()),
            self.dice.one_in(2),
        );
        let right = if writes {
            Right::ReadWrite
        } else {
            Right::Read
        };
        let op = touch(&self.oracle.regions[at].name, right, 1 << who);
        let store = &self.oracle.regions[at];
        let replay = match store.creator {
            None => self.access(
                who,
                Node::Region(store.name.clone()),
                writes,
                [Via::Region, Via::Relabel],
            ),
            Some(_) => Replay::Unknown,
        };
        let seen = self.attempt_both([who; 2], op, self.oracle.may_map(who, at, writes), replay)?;
        *self.oracle.instances[who].regions.entry(at).or_default() |= writes;
        let store = &mut self.oracle.regions[at];
        store.content |= u64::from(writes) << who;
        store.writers.extend(writes.then_some(who));
        let medium = store
            .creator
            .map_or("a declared region", |_| "a new region");
        let expected = Seen::Number(store.content);
        self.observe(who, medium, &seen, &expected);
        Some(())
    }

    pub(super) fn touch_file(&mut self, who: usize) -> Option<()> {
        let (at, write) = (
            self.dice.below(self.oracle.files.len()),
            self.dice.one_in(2),
        );
        let allowed = (!write || !self.domain(who).write.is_empty())
            && self
                .oracle
                .party(who)
                .uses(&self.oracle.files[at].party, write);
        let (path, mark) = (self.folder.join(format!("data/{at}")), 1 << who);
        // The graph names a file that has no label by its folder.
        let node = Node::File(["data", "data/1", "data/2"][at].into());
        let replay = self.access(who, node, write, [Via::Read, Via::Write]);
        let seen = self.attempt_both(
            [who; 2],
            Op::TouchFile { path, write, mark },
            allowed,
            replay,
        )?;
        self.oracle.instances[who].files.insert((at, write));
        self.oracle.files[at].content |= u64::from(write) << who;
        self.observe(
            who,
            "a file",
            &seen,
            &Seen::Number(self.oracle.files[at].content),
        );
        Some(())
    }

    /// Limits, lends, takes back or destroys a tag.
    pub(super) fn govern(&mut self, who: usize, other: usize) -> Option<()> {
        let tag = self
            .dice
            .pick(self.by_age(self.oracle.authorities.keys()))?;
        let mut next = self.oracle.authorities[&tag];
        let regions = self.oracle.regions_with(&tag);
        let (op, legal) = match self.dice.below(4) {
            0 => {
                let erasable = |at: &usize| {
                    self.oracle
                        .party(who)
                        .sends(&self.oracle.regions[*at].party)
                        && self.oracle.reaches_holders(who, *at)
                };
                let allowed = next.includes(who) && regions.iter().all(erasable);
                self.attempt(who, Op::DestroyTag(tag), allowed)?;
                regions
                    .iter()
                    .for_each(|at| self.oracle.regions[*at].destroyed = true);
                return Some(());
            }
            1 => {
                next.delegate = Some(other).filter(|_| !self.dice.one_in(3));
                let legal = who == next.creator
                    && next.delegate.is_none_or(|it| self.may_delegate(who, it));
                (
                    Op::Lend(tag.clone(), next.delegate.map(|it| self.actors[it].id)),
                    legal,
                )
            }
            _ => {
                next.ceiling = self
                    .dice
                    .pick([Right::None, Right::Read, Right::ReadWrite])?;
                (Op::Limit(tag.clone(), next.ceiling), next.includes(who))
            }
        };
        let fits = (regions.iter().flat_map(|at| self.oracle.holders(*at)))
            .all(|(it, writes)| next.allows(it, writes));
        self.attempt(who, op, legal && fits)?;
        self.oracle.authorities.insert(tag, next);
        Some(())
    }

    /// Opens an end of the newest communicator, or makes another.
    pub(super) fn open(&mut self, who: usize) -> Option<()> {
        let newest = self.oracle.queues.last();
        let Some(queue) = newest.filter(|it| it.holders.contains(&None) && !self.dice.one_in(8))
        else {
            let two_way = self.dice.one_in(2);
            let name = self.make(who, Op::CreateCommunicator { two_way }, true)?;
            self.oracle.queues.push(Queue {
                name,
                two_way,
                creator: who,
                ..Queue::default()
            });
            return Some(());
        };
        let (oracle, end) = (&self.oracle, self.dice.below(2));
        let (this, far) = (
            oracle.party(who),
            oracle.face(queue, 1 - end).filter(|_| queue.two_way),
        );
        let allowed = queue.holders[end].is_none()
            && (!oracle.instances[queue.creator].ended || queue.open_by(1 - end).is_some())
            && far.is_none_or(|that| oracle.passes(this, that) && oracle.passes(that, this));
        self.attempt(who, Op::Open(queue.name.clone(), ENDS[end]), allowed)?;
        self.oracle.queues.last_mut()?.holders[end] = Some(who);
        Some(())
    }

    pub(super) fn communicate(&mut self, who: usize) -> Option<()> {
        let oracle = &self.oracle;
        let ends = (0..oracle.queues.len()).flat_map(|at| [(at, 0), (at, 1)]);
        let (at, end) = self
            .dice
            .pick(ends.filter(|(at, end)| oracle.queues[*at].open_by(*end) == Some(who)))?;
        let (queue, this) = (&oracle.queues[at], oracle.party(who).clone());
        let (name, far) = (queue.name.clone(), oracle.face(queue, 1 - end));
        if self.dice.one_in(12) {
            self.attempt(who, Op::Close(name, ENDS[end]), true);
            self.oracle.close(at, end, who);
        } else if (queue.two_way && self.dice.one_in(2)) || (!queue.two_way && end == 0) {
            let passes = !queue.cut
                && queue.closed[1 - end].is_none()
                && far.is_none_or(|it| oracle.passes(&this, it));
            self.attempt(
                who,
                Op::Send(name, ENDS[end], 1 << who),
                passes || !queue.two_way,
            )?;
            self.oracle.queues[at].inboxes[1 - end].extend(passes.then_some((this, 1 << who)));
        } else {
            let flows = |sender: &Party| oracle.passes(sender, &this);
            let is_over = queue.cut || queue.closed[1 - end].as_ref().is_some_and(flows);
            let mut inbox = queue.inboxes[end]
                .iter()
                .skip_while(|(sender, _)| !flows(sender));
            let otherwise = if is_over { Seen::Closed } else { Seen::Nothing };
            let expected = inbox
                .next()
                .map_or(otherwise, |(_, mark)| Seen::Number(*mark));
            self.oracle.queues[at].inboxes[end] = inbox.cloned().collect();
            let seen = self.attempt(who, Op::Receive(name, ENDS[end], Duration::ZERO), true)?;
            self.observe(who, "a communicator", &seen, &expected);
        }
        Some(())
    }
}
