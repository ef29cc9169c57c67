//! Generated requests, put to a `Run` in the way that the broker puts them.

use std::sync::Arc;

use difc_core::flows::Flows;
use difc_core::labels::{MINTED, Member, Object};
use difc_core::models::Right;
use difc_core::models::categories::Category;
use difc_core::models::tags::{self, Capability, Tag};
use difc_core::origin::Spanned;
use difc_core::run::{InstanceId, Kind, Refusal, Run, files};

use crate::actors::{self, Actor};
use crate::case::Case;
use crate::encode::{Words, list, words};
use crate::labels::{CATEGORIES, TAGS, both};
use crate::random::Random;
use crate::{grants, names};

const REQUESTS: u64 = 24;

/// The kind of a request, its arguments, and whether it was granted.
type Answered = (&'static str, Words, bool);

struct Driver<'a> {
    random: &'a mut Random,
    flows: &'a Flows,
    run: Run,
    /// Those that have ended stay, to be refused.
    actors: Vec<Actor>,
    tags: Vec<Tag>,
    categories: Vec<Category>,
    made: Vec<usize>,
    /// Names whatever the next request makes. It is above the number of every declared name.
    serial: u64,
}

pub fn compare(random: &mut Random, flows: &Arc<Flows>, case: &mut Case) {
    let mut driver = Driver {
        random,
        flows,
        run: Run::unverified(Arc::clone(flows)),
        actors: Vec::new(),
        tags: TAGS.into(),
        categories: CATEGORIES.into(),
        made: Vec::new(),
        serial: 100,
    };
    let mut answers = driver.launch();
    for _ in 0..REQUESTS {
        answers.extend(driver.request());
    }
    case.ask(list(
        answers.iter().map(|(kind, arguments, _)| (kind, arguments)),
    ));
    for (index, (kind, _, is_granted)) in answers.into_iter().enumerate() {
        case.verdict(kind, format!("granted:{index}"), is_granted);
    }
    actors::compare(&mut driver.run, &driver.actors, case);
}

impl Driver<'_> {
    fn launch(&mut self) -> Vec<Answered> {
        if self.flows.host.is_some() {
            let host = self.fresh(None);
            self.run
                .instances
                .enter(host.id, self.run.rules.at_launch(None));
            self.actors.push(host);
        }
        (0..self.flows.domains.len())
            .filter_map(|domain| self.start(domain))
            .collect()
    }

    fn request(&mut self) -> Option<Answered> {
        let this = *self
            .actors
            .get(self.random.below(self.actors.len().max(1)))?;
        let parties = &self.flows.parties;
        let subject = this.domain.map(|domain| &parties.domains[domain]);
        self.serial += 1;
        Some(match self.random.below(36) {
            0 => {
                let domain = self.random.below(parties.domains.len());
                self.start(domain)?
            }
            1 if this.domain.is_none() => return None,
            1 => ("exit", words!(this), self.run.leave(this.id).is_some()),
            2..6 => self.spawn(this),
            6..12 => self.set_label(this),
            12..14 => self.drop_privileges(this),
            14..16 => {
                let receiver = self.likely_of(subject.map_or(&[], |it| &it.delegates));
                self.pass(this, receiver)
            }
            16..18 => {
                let target = self.likely_of(subject.map_or(&[], |it| &it.controls));
                self.assign(this, target)
            }
            18 => self.create_name(this),
            19..22 => {
                let callee = self.likely_of(&parties.callees(this.domain));
                self.call(this, callee)?
            }
            22..25 => self.open_file(this),
            25..28 if !parties.regions.is_empty() => {
                let region = self.random.below(parties.regions.len());
                self.map("map", this, region)
            }
            28..35 if !self.made.is_empty() => {
                let region = self.random.pick(&self.made);
                self.map("map-made", this, region)
            }
            _ => self.create_region(this),
        })
    }

    fn fresh(&mut self, domain: Option<usize>) -> Actor {
        self.serial += 1;
        let id = InstanceId(self.serial);
        Actor { id, domain }
    }

    /// Usually an instance of one of the `listed` domains, if there is one.
    fn likely_of(&mut self, listed: &[Spanned<usize>]) -> Actor {
        let is_listed = |actor: &Actor| {
            listed
                .iter()
                .any(|domain| actor.domain == Some(domain.value))
        };
        let fitting = Vec::from_iter(self.actors.iter().copied().filter(is_listed));
        let is_any = fitting.is_empty() || self.random.percent(15);
        self.random
            .pick(if is_any { &self.actors } else { &fitting })
    }

    fn some_capabilities(&mut self, chance: usize) -> Vec<Capability> {
        self.random
            .subset(chance, self.tags.iter().copied().flat_map(both))
    }

    fn some_labels(&mut self, chance: usize) -> Object {
        let [secrecy, integrity] =
            [chance, chance / 2].map(|chance| self.random.subset(chance, self.tags.clone()));
        Object {
            categories: self
                .random
                .subset(chance / 2, self.categories.clone())
                .into_iter()
                .collect(),
            tags: tags::Label::new(secrecy, integrity),
            ..Object::default()
        }
    }

    /// The tags of `actor`, with a few added or removed.
    fn nearby_tags(&mut self, actor: Actor) -> Object {
        let context = self.run.instances.context(actor.id);
        let now = context
            .map(|it| self.run.rules.describe(it).0)
            .unwrap_or_default();
        let [secrecy, integrity] =
            [(now.secrecy, 25), (now.integrity, 10)].map(|(side, chance)| {
                let has = |tag| {
                    side.iter().any(|name| {
                        name.value == self.flows.vocabulary.member_name(Member::Tag(tag))
                    })
                };
                Vec::from_iter(
                    self.tags
                        .iter()
                        .copied()
                        .filter(|tag| has(*tag) != self.random.percent(chance)),
                )
            });
        Object {
            tags: tags::Label::new(secrecy, integrity),
            ..Object::default()
        }
    }

    fn start(&mut self, domain: usize) -> Option<Answered> {
        if self.flows.domains[domain].is_on_demand() {
            return None;
        }
        let actor = self.fresh(Some(domain));
        self.run
            .instances
            .enter(actor.id, self.run.rules.at_launch(actor.domain));
        self.actors.push(actor);
        Some(("start", words!(domain, actor.id.0), true))
    }

    fn spawn(&mut self, parent: Actor) -> Answered {
        let (flows, chance) = (self.flows, self.random.pick(&[0, 10, 25]));
        let listed = &flows.parties.requests(parent.domain).spawns;
        let domain = match listed.is_empty() || self.random.percent(10) {
            true => self.random.below(flows.domains.len()),
            false => self.random.pick(listed).value,
        };
        let (child, added) = (self.fresh(Some(domain)), self.some_labels(chance));
        let (owned, capabilities) = (
            self.random.subset(8, self.categories.clone()),
            self.some_capabilities(10),
        );
        let privileges = names::privileges(&flows.vocabulary, &owned, &capabilities);
        let context = self.run.may_spawn(
            parent.id,
            domain,
            &names::labels(&flows.vocabulary, &added),
            &privileges,
        );
        let entered = context.map(|context| {
            self.run.instances.enter(child.id, context);
            self.actors.push(child);
        });
        let arguments = words!(
            parent,
            domain,
            child.id.0,
            added.categories,
            owned,
            added.tags,
            capabilities
        );
        ("spawn", arguments, entered.is_ok())
    }

    fn set_label(&mut self, this: Actor) -> Answered {
        let next = self.nearby_tags(this);
        let outcome = self
            .run
            .set_label(this.id, &names::labels(&self.flows.vocabulary, &next));
        ("set-label", words!(this, next.tags), outcome.is_ok())
    }

    fn drop_privileges(&mut self, this: Actor) -> Answered {
        let (owned, capabilities) = (
            self.random.subset(12, self.categories.clone()),
            self.some_capabilities(20),
        );
        let privileges = names::privileges(&self.flows.vocabulary, &owned, &capabilities);
        let outcome = self.run.drop_privileges(this.id, &privileges);
        ("drop", words!(this, owned, capabilities), outcome.is_ok())
    }

    fn pass(&mut self, giver: Actor, receiver: Actor) -> Answered {
        let capabilities = self.some_capabilities(25);
        let privileges = names::privileges(&self.flows.vocabulary, &[], &capabilities);
        let outcome = self.run.pass(giver.id, receiver.id, &privileges);
        (
            "pass",
            words!(giver, receiver, capabilities),
            outcome.is_ok(),
        )
    }

    fn assign(&mut self, controller: Actor, target: Actor) -> Answered {
        let (next, capabilities, vocabulary) = (
            self.nearby_tags(target),
            self.some_capabilities(40),
            &self.flows.vocabulary,
        );
        let (labels, privileges) = (
            names::labels(vocabulary, &next),
            names::privileges(vocabulary, &[], &capabilities),
        );
        let outcome = self
            .run
            .assign(controller.id, target.id, &labels, &privileges);
        (
            "assign",
            words!(controller, target, next.tags, capabilities),
            outcome.is_ok(),
        )
    }

    fn create_name(&mut self, this: Actor) -> Answered {
        let (kind, value) = (
            self.random
                .pick(&[Kind::Tag, Kind::Tag, Kind::Secrecy, Kind::Integrity]),
            self.serial | MINTED,
        );
        // The host does not get the value that it draws, but one derived from it.
        let made = self.run.create(this.id, kind, value).ok();
        let made = made.and_then(|name| u64::from_str_radix(name.strip_prefix('#')?, 16).ok());
        let (is_made, value) = (made.is_some(), made.unwrap_or(value));
        match kind {
            _ if !is_made => {}
            Kind::Tag => self.tags.push(Tag(value)),
            Kind::Secrecy => self.categories.push(Category::Secrecy(value)),
            Kind::Integrity => self.categories.push(Category::Integrity(value)),
        }
        let request = if kind == Kind::Tag {
            "create-tag"
        } else {
            "create-category"
        };
        (request, words!(this, value & !MINTED), is_made)
    }

    fn call(&mut self, caller: Actor, callee: Actor) -> Option<Answered> {
        let entry = self.random.below(2);
        let is_granted = self
            .flows
            .parties
            .admits(caller.domain, callee.domain?, entry)
            .is_allowed()
            && self.run.instances.may_link(caller.id, callee.id).is_ok();
        if is_granted {
            self.run.instances.link(caller.id, callee.id);
        }
        Some(("call", words!(caller, callee, entry), is_granted))
    }

    fn open_file(&mut self, this: Actor) -> Answered {
        let granted = this
            .domain
            .into_iter()
            .flat_map(|domain| self.flows.domains[domain].files());
        let roots = Vec::from_iter(
            granted
                .map(|files| files.tree.root.clone())
                .chain([grants::path(self.random)]),
        );
        let path = self
            .random
            .pick(&roots)
            .join(self.random.pick(&["x", "y", "z"]));
        let writes = self.random.percent(40);
        let context = self.run.instances.context(this.id);
        let permit =
            context.and_then(|context| files::may_open(&self.run.rules, context, &path, writes));
        let held = permit.map(|permit| self.run.instances.hold_file(this.id, &permit));
        ("open-file", words!(this, path, writes), held.is_ok())
    }

    fn map(&mut self, kind: &'static str, this: Actor, region: usize) -> Answered {
        let (right, run) = (
            self.random.pick(&[Right::Read, Right::ReadWrite]),
            &mut self.run,
        );
        let outcome = run
            .regions
            .may_map(&run.instances, &run.names, this.id, region, right);
        let held = outcome.map(|()| run.regions.hold(&mut run.instances, this.id, region, right));
        (
            kind,
            words!(this, region, right == Right::ReadWrite),
            held.is_ok(),
        )
    }

    fn create_region(&mut self, this: Actor) -> Answered {
        let (mut object, vocabulary) = (self.some_labels(15), &self.flows.vocabulary);
        let level = self.random.pick(&["0", "1", "2", "", "", ""]);
        object.levels = vocabulary.level(level).into_iter().collect();
        let (run, labels) = (&mut self.run, names::labels(vocabulary, &object));
        let index = self.flows.regions.len() + self.made.len();
        let outcome = run.regions.create(
            &run.instances,
            &run.names,
            this.id,
            (&labels, 1),
            self.serial,
            |at, _| {
                self.made.push(at);
                Ok::<(), Refusal>(())
            },
        );
        (
            "create-region",
            words!(this, index, object),
            outcome.is_ok(),
        )
    }
}
