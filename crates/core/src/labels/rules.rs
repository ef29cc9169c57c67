//! Every model's say on one access. All decisions about labels are made here.

use super::names::Member;
use super::parties::{Object, Parties, Subject};
use crate::models::categories::Category;
use crate::models::compartments;
use crate::models::tags::{self, Capability, Tag};
use crate::models::{Crossing, Holder, Right, Set, Verdict, flow, levels};

/// Which way data moves, as the domain sees it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    In,
    Out,
}

impl Direction {
    /// Whether it is the peer, and not the domain, that has the member which is in the way.
    pub fn finds_on_peer(self, crossing: Crossing<Member>) -> bool {
        (self == Self::In) == matches!(crossing, Crossing::Secrecy(_))
    }
}

/// What a domain does with the other party.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Read,
    /// Reading its own program or the system set, which is exempt from integrity.
    Load,
    /// Writing with no way to read back.
    Send,
    Both,
}

impl Mode {
    pub fn moves(self, direction: Direction) -> bool {
        match direction {
            Direction::In => self != Self::Send,
            Direction::Out => matches!(self, Self::Send | Self::Both),
        }
    }
}

/// What a rule objects to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    Level(levels::Denial),
    Flow(Direction, Crossing<Member>),
    Compartment(compartments::Denial),
    /// A child would own this category, or have this tag, and its parent cannot give it.
    Unheld(Member),
    /// A child would have this capability, and its parent does not.
    Lacks(Capability),
    /// What a domain does at run time takes this capability.
    Needs(Capability),
}

impl Reason {
    /// Why a domain may not change its label, or pass a capability.
    pub fn of_own(denial: tags::Denial) -> Self {
        match denial {
            tags::Denial::Flow(crossing) => Self::Flow(Direction::Out, crossing.map(Member::Tag)),
            tags::Denial::Lacks(capability) => Self::Needs(capability),
            tags::Denial::Foreign(tag) | tags::Denial::Endpoint { tag, .. } => {
                Self::Unheld(Member::Tag(tag))
            }
        }
    }
}

/// One end of an access.
#[derive(Debug, Clone, Copy)]
pub enum Party<'a> {
    /// A domain, with its tags as they are at the time.
    Domain(&'a Subject, &'a tags::Principal),
    Object(&'a Object),
}

impl Subject {
    pub fn at_launch(&self) -> Party<'_> {
        Party::Domain(self, &self.tags)
    }
}

impl<'a> Party<'a> {
    fn holders(self) -> (&'a dyn Holder<Category>, &'a dyn Holder<Tag>) {
        match self {
            Self::Domain(subject, tags) => (&subject.categories, tags),
            Self::Object(object) => (&object.categories, &object.tags),
        }
    }

    /// The members of its labels, each on its side.
    pub fn members(self) -> impl Iterator<Item = Crossing<Member>> {
        let (categories, tags) = self.holders();
        let categories = categories
            .held()
            .members()
            .map(|crossing| crossing.map(Member::Category));
        categories.chain(
            tags.held()
                .members()
                .map(|crossing| crossing.map(Member::Tag)),
        )
    }

    pub fn levels(self) -> impl Iterator<Item = levels::Level> {
        let (own, inherited) = match self {
            Self::Domain(subject, _) => (Some(subject.level), None),
            Self::Object(object) => (None, Some(object.levels.iter())),
        };
        own.into_iter().chain(inherited.into_iter().flatten())
    }

    /// Whether it has the privilege to disregard `member`.
    pub fn waives(self, member: Member) -> bool {
        match member {
            Member::Category(category) => self.holders().0.waives(category),
            Member::Tag(tag) => self.holders().1.waives(tag),
        }
    }

    /// Whether its label has `member`, as a category or as a secrecy tag.
    pub fn carries(self, member: Member) -> bool {
        let (categories, tags) = self.holders();
        match member {
            Member::Category(it @ Category::Secrecy(_)) => categories.held().secrecy().contains(it),
            Member::Category(category) => categories.held().integrity().contains(category),
            Member::Tag(tag) => tags.held().secrecy().contains(tag),
        }
    }
}

/// A verdict on each category and tag that data would cross.
fn crossings<'a>(
    from: Party<'a>,
    to: Party<'a>,
) -> impl Iterator<Item = Verdict<Crossing<Member>>> {
    let ((from_categories, from_tags), (to_categories, to_tags)) = (from.holders(), to.holders());
    let categories = flow(from_categories, to_categories)
        .map(|each| each.map(|crossing| crossing.map(Member::Category)));
    categories
        .chain(flow(from_tags, to_tags).map(|each| each.map(|crossing| crossing.map(Member::Tag))))
}

impl Parties {
    /// Each thing that stands in the way of an access, denied or waived. Collect it for the verdict.
    pub fn findings<'a>(
        &'a self,
        this: Party<'a>,
        mode: Mode,
        other: Party<'a>,
    ) -> impl Iterator<Item = Verdict<Reason>> {
        // Levels guard objects. They say nothing about data that passes between domains.
        let levels = match (this, other) {
            (Party::Domain(subject, _), Party::Object(object)) => Some(
                object
                    .levels
                    .iter()
                    .map(|needed| self.order.may_access(subject.level, needed)),
            ),
            _ => None,
        };
        let levels = levels.into_iter().flatten();
        let exempt = move |verdict: &Verdict<Crossing<Member>>| {
            mode == Mode::Load && matches!(verdict.reason(), Some(Crossing::Integrity(_)))
        };
        let ways = [(Direction::In, other, this), (Direction::Out, this, other)];
        let flows = ways
            .into_iter()
            .filter(move |way| mode.moves(way.0))
            .flat_map(move |(way, from, to)| {
                let counted = crossings(from, to).filter(move |verdict| !exempt(verdict));
                counted.map(move |verdict| verdict.map(|crossing| Reason::Flow(way, crossing)))
            });
        levels
            .map(|verdict| verdict.map(Reason::Level))
            .chain(flows)
    }

    /// Whether a region may map a file. Whoever the region's labels let in must be one whom the
    /// file's would, so the check is between the two objects.
    pub fn may_map(&self, region: &Object, file: &Object, written: bool) -> Verdict<Reason> {
        let held = region.levels.iter().next().unwrap_or(self.order.bottom());
        let levels = file
            .levels
            .iter()
            .map(|needed| self.order.may_access(held, needed).map(Reason::Level));
        let mode = if written { Mode::Both } else { Mode::Read };
        levels
            .chain(self.findings(Party::Object(region), mode, Party::Object(file)))
            .collect()
    }

    /// A domain's right to memory at launch, and the best that it could ever attain.
    pub fn rights(&self, domain: usize, object: &Object) -> (Right, Right) {
        let subject = &self.domains[domain];
        let in_reach = object
            .levels
            .iter()
            .all(|needed| self.order.le(needed, subject.level));
        let fixed =
            Right::new(in_reach, in_reach).min(subject.categories.right(&object.categories));
        (
            fixed.min(subject.tags.right(&object.tags)),
            fixed.min(subject.potential.attainable_right(&object.tags)),
        )
    }

    /// Whether all that a domain could ever hold may go to `object` without any privilege. It could
    /// come to hold those `secrets` that it could ever add to its label.
    pub fn may_spill(&self, domain: usize, object: &Object, secrets: &Set<Tag>) -> Verdict<Reason> {
        let subject = &self.domains[domain];
        let (label, owns) = (subject.categories.label(), subject.categories.owns());
        let readable = owns
            .iter()
            .filter(|owned| matches!(owned, Category::Secrecy(_)));
        let kept = label.integrity().difference(owns);
        let (label_now, power) = (subject.tags.label(), &subject.potential);
        let worst = Object {
            categories: label.secrecy().iter().chain(readable).chain(kept).collect(),
            tags: tags::Label::new(
                label_now.secrecy().iter().chain(
                    secrets
                        .iter()
                        .filter(|&tag| power.has(Capability::Add(tag))),
                ),
                label_now
                    .integrity()
                    .iter()
                    .filter(|&tag| !power.has(Capability::Remove(tag))),
            ),
            ..Object::default()
        };
        let levels = object
            .levels
            .iter()
            .map(|needed| self.order.may_access(subject.level, needed));
        let flows = crossings(Party::Object(&worst), Party::Object(object));
        let flows =
            flows.map(|verdict| verdict.map(|crossing| Reason::Flow(Direction::Out, crossing)));
        levels
            .map(|verdict| verdict.map(Reason::Level))
            .chain(flows)
            .collect()
    }
}
