//! The rules a second time, on plain sets of names, sharing no code with the policy crate.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use difc_guest::Right;

pub type Names = BTreeSet<String>;

/// An instance or an object. Categories lie among the tags, on their own side.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Party {
    /// Its node in the flow graph.
    pub node: String,
    pub secrecy: Names,
    pub integrity: Names,
    pub privileges: Names,
}

impl Party {
    pub fn waives(&self, name: &str) -> bool {
        let has = |sign: &str| self.privileges.contains(&format!("{name}{sign}"));
        has("") || (has("+") && has("-"))
    }

    /// What stands in the way of a flow to `to`.
    pub fn obstacles<'a>(&'a self, to: &'a Self) -> impl Iterator<Item = &'a String> {
        let crossed =
            (self.secrecy.difference(&to.secrecy)).chain(to.integrity.difference(&self.integrity));
        crossed.filter(|name| !self.waives(name) && !to.waives(name))
    }

    pub fn sends(&self, to: &Self) -> bool {
        self.obstacles(to).next().is_none()
    }

    pub fn uses(&self, other: &Self, writes: bool) -> bool {
        other.sends(self) && (!writes || self.sends(other))
    }
}

#[derive(Default)]
pub struct Instance {
    pub party: Party,
    pub parent: Option<usize>,
    pub ended: bool,
    pub has_network: bool,
    /// By position, and whether for writing.
    pub regions: BTreeMap<usize, bool>,
    pub files: BTreeSet<(usize, bool)>,
    pub peers: BTreeSet<usize>,
}

/// A region or a file. Its content has a bit for each instance that has written it.
#[derive(Default)]
pub struct Store {
    pub name: String,
    pub party: Party,
    pub content: u64,
    /// Absent if the policy declares it.
    pub creator: Option<usize>,
    pub writers: BTreeSet<usize>,
    pub destroyed: bool,
}

#[derive(Clone, Copy)]
pub struct Authority {
    pub creator: usize,
    pub delegate: Option<usize>,
    pub ceiling: Right,
}

impl Authority {
    pub fn includes(self, who: usize) -> bool {
        who == self.creator || Some(who) == self.delegate
    }

    pub fn allows(self, who: usize, writes: bool) -> bool {
        self.includes(who)
            || self.ceiling
                >= if writes {
                    Right::ReadWrite
                } else {
                    Right::Read
                }
    }
}

/// A communicator. Its writing end comes first.
#[derive(Default)]
pub struct Queue {
    pub name: String,
    pub two_way: bool,
    pub creator: usize,
    pub holders: [Option<usize>; 2],
    pub closed: [Option<Party>; 2],
    pub inboxes: [VecDeque<(Party, u64)>; 2],
    pub cut: bool,
}

impl Queue {
    pub fn open_by(&self, end: usize) -> Option<usize> {
        self.holders[end].filter(|_| self.closed[end].is_none())
    }
}

#[derive(Default)]
pub struct Oracle {
    /// What `difc graph` draws.
    pub arrows: BTreeSet<(String, String)>,
    pub instances: Vec<Instance>,
    pub regions: Vec<Store>,
    pub files: Vec<Store>,
    pub authorities: BTreeMap<String, Authority>,
    /// Whether each is a secrecy category.
    pub categories: BTreeMap<String, bool>,
    pub queues: Vec<Queue>,
}

impl Oracle {
    pub fn party(&self, who: usize) -> &Party {
        &self.instances[who].party
    }

    fn arrow(&self, from: &str, to: &str) -> bool {
        self.arrows.contains(&(from.to_owned(), to.to_owned()))
    }

    pub fn edge(&self, from: &Party, to: &Party) -> bool {
        let through = |it: &Store| {
            self.arrow(&from.node, &it.party.node) && self.arrow(&it.party.node, &to.node)
        };
        self.arrow(&from.node, &to.node) || self.regions.iter().any(through)
    }

    pub fn passes(&self, from: &Party, to: &Party) -> bool {
        self.edge(from, to) && from.sends(to)
    }

    /// The endpoint rule.
    pub fn is_safe(&self, who: usize, next: &Party) -> bool {
        let it = &self.instances[who];
        let mut peers = it.peers.iter().filter(|peer| !self.instances[**peer].ended);
        (!it.has_network || next.uses(&Party::default(), true))
            && it
                .regions
                .iter()
                .all(|(at, writes)| next.uses(&self.regions[*at].party, *writes))
            && it
                .files
                .iter()
                .all(|(at, writes)| next.uses(&self.files[*at].party, *writes))
            && peers.all(|peer| next.uses(self.party(*peer), true))
    }

    /// Gives an instance new labels, and cuts the communicators that this makes unsafe.
    pub fn change(&mut self, who: usize, next: Party) {
        let before = Vec::from_iter(self.queues.iter().map(|it| self.carries(it)));
        self.instances[who].party = next;
        for (at, carried) in before.into_iter().enumerate() {
            self.queues[at].cut |= carried && !self.carries(&self.queues[at]);
        }
    }

    fn carries(&self, queue: &Queue) -> bool {
        queue
            .open_by(0)
            .zip(queue.open_by(1))
            .is_some_and(|(writer, reader)| {
                let (writer, reader) = (self.party(writer), self.party(reader));
                self.passes(writer, reader) && (!queue.two_way || self.passes(reader, writer))
            })
    }

    pub fn face<'a>(&'a self, queue: &'a Queue, end: usize) -> Option<&'a Party> {
        (queue.closed[end].as_ref()).or(queue.holders[end].map(|who| self.party(who)))
    }

    pub fn close(&mut self, queue: usize, end: usize, who: usize) {
        self.queues[queue].closed[end] = Some(self.party(who).clone());
    }

    pub fn end(&mut self, who: usize) {
        for (queue, end) in (0..self.queues.len()).flat_map(|it| [(it, 0), (it, 1)]) {
            if self.queues[queue].open_by(end) == Some(who) {
                self.close(queue, end, who);
            }
        }
        self.instances[who].ended = true;
    }

    pub fn may_spawn(&self, parent: &Party, child: &Party) -> bool {
        let tags = child.secrecy.difference(&parent.secrecy);
        let mut foreign = tags.filter(|name| !self.categories.contains_key(*name));
        child.privileges.is_subset(&parent.privileges)
            && foreign.all(|tag| parent.waives(tag))
            && parent.sends(child)
    }

    /// A controller can set any tag, but no category.
    pub fn may_control(&self, one: &Party, other: &Party) -> bool {
        let mut obstacles = one.obstacles(other).chain(other.obstacles(one));
        obstacles.all(|name| !self.categories.contains_key(name))
    }

    pub fn holders(&self, region: usize) -> impl Iterator<Item = (usize, bool)> {
        let running = self
            .instances
            .iter()
            .enumerate()
            .filter(|(_, it)| !it.ended);
        running.filter_map(move |(who, it)| Some((who, *it.regions.get(&region)?)))
    }

    pub fn exists(&self, region: usize) -> bool {
        let it = &self.regions[region];
        let has_creator = it.creator.is_none_or(|who| !self.instances[who].ended);
        !it.destroyed && (has_creator || self.holders(region).next().is_some())
    }

    pub fn regions_with(&self, tag: &str) -> Vec<usize> {
        let carries = |it: &Party| it.secrecy.contains(tag) || it.integrity.contains(tag);
        let all = 0..self.regions.len();
        Vec::from_iter(all.filter(|at| self.exists(*at) && carries(&self.regions[*at].party)))
    }

    /// Whether all who have a region mapped may hear from `who`.
    pub fn reaches_holders(&self, who: usize, region: usize) -> bool {
        let mut others = self.holders(region).filter(|(other, _)| *other != who);
        others.all(|(other, _)| self.edge(self.party(who), self.party(other)))
    }

    pub fn may_map(&self, who: usize, region: usize, writes: bool) -> bool {
        let (this, store) = (self.party(who), &self.regions[region]);
        let node = &store.party.node;
        let in_graph = if store.creator.is_none() {
            self.arrow(node, &this.node) && (!writes || self.arrow(&this.node, node))
        } else {
            let mut writers = store.writers.iter().filter(|other| **other != who);
            writers.all(|other| self.edge(self.party(*other), this))
                && (!writes || self.reaches_holders(who, region))
        };
        let mut ceilings = self.authorities.iter();
        self.exists(region)
            && in_graph
            && this.uses(&store.party, writes)
            && ceilings.all(|(tag, it)| {
                it.allows(who, writes) || !self.regions_with(tag).contains(&region)
            })
    }
}
