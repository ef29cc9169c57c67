//! One run of the real monitor, beside what the oracle makes of it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use difc_guest::Label;
use difc_monitor::{Application, Monitor};
use difc_policy::models::tags::Principal;
use difc_policy::testing::Simulation;
use difc_policy::{Analysis, Domain, Name, Never, Node};

use super::oracle::{Instance, Names, Oracle, Party, Store};
use super::replay::declared;
use super::{Dice, LAUNCHED, Tally};
use crate::run_time::puppet::{Actor, Op, Seen};

/// Regions are told apart in the kernel's list by their sizes.
pub fn size_of_region(position: usize) -> usize {
    (position + 1) << 16
}

pub struct World<'a> {
    pub monitor: Monitor,
    analysis: &'a Analysis,
    pub simulation: Simulation<'a>,
    /// The tags that the simulator has given each spawned instance.
    pub spawned: BTreeMap<usize, Principal>,
    pub folder: PathBuf,
    pub dice: Dice,
    pub oracle: Oracle,
    /// By the oracle's positions.
    pub actors: Vec<Actor>,
    pub tally: Tally,
    /// The names that were made at run time, oldest first.
    made: Vec<String>,
    /// All that has happened, for a failure to print.
    pub story: String,
}

fn names(names: &[Name]) -> Names {
    names.iter().map(|name| name.value.clone()).collect()
}

fn party(node: Node, labels: &difc_policy::Labels, privileges: &[Name]) -> Party {
    Party {
        node: node.to_string(),
        secrecy: names(&labels.secrecy),
        integrity: names(&labels.integrity),
        privileges: names(privileges),
    }
}

impl<'a> World<'a> {
    pub fn new(
        application: &'a Application,
        simulation: Simulation<'a>,
        folder: &Path,
        dice: Dice,
        story: String,
    ) -> Self {
        let (analysis, mut oracle) = (application.analysis(), Oracle::default());
        let picture = analysis.picture();
        for arrow in &picture.arrows {
            let [from, to] = [arrow.from, arrow.to].map(|at| picture.figures[at].node.to_string());
            oracle
                .arrows
                .extend(arrow.both_ways.then(|| (to.clone(), from.clone())));
            oracle.arrows.insert((from, to));
        }
        oracle
            .regions
            .extend(analysis.policy().regions.iter().map(|it| Store {
                name: it.name.value.clone(),
                party: party(Node::Region(it.name.value.clone()), &it.labels, &[]),
                ..Store::default()
            }));
        oracle.files.resize_with(3, Store::default);
        oracle.files[1].party.secrecy.insert("a".into());
        oracle.files[2].party.integrity.insert("b".into());
        let mut world = Self {
            monitor: Monitor::start(application).unwrap(),
            analysis,
            simulation,
            spawned: BTreeMap::new(),
            folder: folder.to_owned(),
            dice,
            oracle,
            actors: Vec::new(),
            tally: Tally::new(),
            made: Vec::new(),
            story,
        };
        for name in LAUNCHED {
            world.adopt(Actor::of(&world.monitor, name), world.declared(name), None);
        }
        world
    }

    pub fn declared(&self, domain: &str) -> Party {
        let stated = self.analysis.domain(domain).unwrap().stated();
        party(Node::Domain(domain.into()), &stated.labels, &stated.caps)
    }

    pub fn stated(&self, party: &Party) -> &'a Domain {
        let name = party.node.strip_prefix("domain:").unwrap();
        self.analysis.domain(name).unwrap().stated()
    }

    pub fn domain(&self, who: usize) -> &'a Domain {
        self.stated(self.oracle.party(who))
    }

    /// Takes in a new instance, with the declared regions that it has mapped unasked.
    pub fn adopt(&mut self, actor: Actor, party: Party, parent: Option<usize>) {
        let (who, mapped) = (self.actors.len(), actor.does(Op::Mappings));
        self.actors.push(actor);
        self.oracle.instances.push(Instance {
            has_network: !self.stated(&party).connect.is_empty(),
            party,
            parent,
            ..Instance::default()
        });
        let Seen::Mappings(mapped) = mapped else {
            panic!("{mapped:?}")
        };
        for (size, writes) in mapped {
            let region = size / size_of_region(0) - 1;
            assert!(self.oracle.may_map(who, region, writes), "{}", self.story);
            self.oracle.instances[who].regions.insert(region, writes);
        }
        self.compare(who);
    }

    pub fn label(&self, party: &Party) -> Label {
        let mut label = Label::default();
        let sides = [
            (&party.secrecy, &mut label.secrecy),
            (&party.integrity, &mut label.integrity),
        ];
        for (names, tags) in sides {
            for name in names {
                match self.oracle.categories.contains_key(name) {
                    true => label.categories.push(name.clone()),
                    false => tags.push(name.clone()),
                }
            }
        }
        label.categories.sort();
        label
    }

    /// Has an instance try something, and gives what it saw if that was `allowed`.
    pub fn attempt(&mut self, who: usize, op: Op, allowed: bool) -> Option<Seen> {
        self.judge(who, op, allowed).ok()
    }

    pub fn kind(op: &Op) -> String {
        format!("{op:?}").split(['(', ' ']).next().unwrap().into()
    }

    /// The same, with the reason for a refusal.
    pub fn judge(&mut self, who: usize, op: Op, allowed: bool) -> Result<Seen, String> {
        let (kind, text, outcome) = (
            Self::kind(&op),
            format!("{op:?}"),
            self.actors[who].tries(op),
        );
        self.story += &format!("\ninstance {}: {text} -> {outcome:?}", self.actors[who].id);
        assert_eq!(outcome.is_ok(), allowed, "{}", self.story);
        assert!(
            outcome
                .as_ref()
                .err()
                .is_none_or(|why| why.starts_with("denied: ")),
            "{}",
            self.story
        );
        self.count(&kind, allowed);
        outcome
    }

    pub fn make(&mut self, who: usize, op: Op, allowed: bool) -> Option<String> {
        match self.attempt(who, op, allowed)? {
            Seen::Text(name) => {
                self.made.push(name.clone());
                Some(name)
            }
            other => panic!("{other:?}"),
        }
    }

    /// Names or capabilities by age. The monitor draws names at random, so in any order of the names
    /// themselves a seed would not decide the run.
    pub fn by_age<'n>(&self, names: impl IntoIterator<Item = &'n String>) -> Vec<String> {
        let mut names = Vec::from_iter(names.into_iter().cloned());
        names.sort_by_key(|name| self.made.iter().position(|it| name.starts_with(it)));
        names
    }

    pub fn count(&mut self, kind: &str, allowed: bool) {
        self.tally.entry(kind.into()).or_default()[usize::from(allowed)] += 1;
    }

    /// Holds an instance's label, and its mappings as the kernel lists them, against the oracle
    /// and the simulator.
    pub fn compare(&self, who: usize) {
        let (actor, expected) = (&self.actors[who], &self.oracle.instances[who]);
        let Seen::Standing(mut label, privileges) = actor.does(Op::Standing(None)) else {
            panic!("no label");
        };
        for names in [
            &mut label.categories,
            &mut label.secrecy,
            &mut label.integrity,
        ] {
            names.sort();
        }
        assert_eq!(label, self.label(&expected.party), "{}", self.story);
        assert_eq!(
            Names::from_iter(privileges),
            expected.party.privileges,
            "{}",
            self.story
        );
        let simulation = self.seated([who; 2]);
        assert_eq!(
            simulation.tags(&self.name(who)),
            Some(&declared(&expected.party)),
            "{}",
            self.story
        );
        let Seen::Mappings(seen) = actor.does(Op::Mappings) else {
            panic!("{}", self.story)
        };
        // A destroyed region is unmapped once the guest has heard of it.
        let mapped = expected.regions.iter().filter_map(|(at, writes)| {
            let mapping = (size_of_region(*at), *writes);
            (!self.oracle.regions[*at].destroyed || seen.contains(&mapping)).then_some(mapping)
        });
        assert_eq!(seen, Vec::from_iter(mapped), "{}", self.story);
    }

    /// Checks what an instance has read, which has a bit for each instance that wrote it.
    pub fn observe(&mut self, who: usize, medium: &str, seen: &Seen, expected: &Seen) {
        assert_eq!(seen, expected, "{}", self.story);
        let Seen::Number(marks) = *seen else { return };
        let to = &self.domain(who).name.value;
        for writer in (0..self.actors.len()).filter(|writer| marks >> writer & 1 == 1) {
            let from = &self.domain(writer).name.value;
            if from == to {
                continue;
            }
            // The strongest claim: it trusts everyone else, so only a direct way breaks it.
            let mut claim = Never::new(Node::Domain(from.clone()), Node::Domain(to.clone()));
            let others = self
                .analysis
                .domains()
                .map(|it| it.name())
                .filter(|it| it != from && it != to);
            let trusted = others.map(|it| Node::Domain(it.into())).chain([Node::Host]);
            claim
                .except_through
                .extend(trusted.map(difc_policy::Spanned::new));
            let paths = self.analysis.flows(&claim, 1).unwrap();
            assert!(
                !paths.is_empty(),
                "`{from}` reached `{to}` off the graph\n{}",
                self.story
            );
            self.count(medium, true);
        }
    }
}
