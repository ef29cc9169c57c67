//! Every model's say on one access. All decisions about labels are made here.

use std::ops::Range;

use super::names::Member;
use super::parties::{Object, Parties, Subject};
use crate::Spanned;
use crate::models::categories::{self, Category};
use crate::models::compartments::{self, Listing};
use crate::models::tags::{self, Capability, Tag};
use crate::models::{Crossing, Holder, Right, Set, Verdict, flow, levels};

/// Which way data moves, as the domain sees it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    In,
    Out,
}

/// What a domain does with the other party.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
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
pub(crate) enum Reason {
    Level(levels::Denial),
    Flow(Direction, Crossing<Member>),
    Compartment(compartments::Denial),
    /// A child would own this category, or have this tag, and its parent cannot give it.
    Unheld(Member),
    /// A child would have this capability, and its parent does not.
    Lacks(Capability),
}

/// The other party to an access.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Party<'a> {
    Domain(&'a Subject),
    Object(&'a Object),
}

impl<'a> Party<'a> {
    fn holders(self) -> (&'a dyn Holder<Category>, &'a dyn Holder<Tag>) {
        match self {
            Self::Domain(subject) => (&subject.categories, &subject.tags),
            Self::Object(object) => (&object.categories, &object.tags),
        }
    }

    /// Whether its label has `member`, as a category or as a secrecy tag.
    pub fn carries(self, member: Member) -> bool {
        let (categories, tags) = self.holders();
        match member {
            Member::Category(it @ Category::Secrecy(_)) => categories.held().secrecy().contains(it),
            Member::Category(it) => categories.held().integrity().contains(it),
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
    let categories =
        flow(from_categories, to_categories).map(|each| each.map(|it| it.map(Member::Category)));
    categories.chain(flow(from_tags, to_tags).map(|each| each.map(|it| it.map(Member::Tag))))
}

impl Parties {
    /// Each thing that stands in the way of an access, denied or waived. Collect it for the verdict.
    pub fn findings<'a>(
        &'a self,
        domain: usize,
        mode: Mode,
        other: Party<'a>,
    ) -> impl Iterator<Item = Verdict<Reason>> {
        let subject = &self.domains[domain];
        let this = Party::Domain(subject);
        let needed = match other {
            Party::Object(object) => Some(object.levels.iter()),
            Party::Domain(_) => None,
        };
        let levels = needed
            .into_iter()
            .flatten()
            .map(|needed| self.order.may_access(subject.level, needed));
        let exempt = move |verdict: &Verdict<Crossing<Member>>| {
            use {Crossing::Integrity, Verdict::*};
            mode == Mode::Load && matches!(verdict, Denied(Integrity(_)) | Privileged(Integrity(_)))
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

    /// Whether a domain, or with `None` the host, is let in at an entry, labels aside.
    /// [`Verdict::Privileged`] means that the entry's `auth` decides.
    pub fn admits(&self, caller: Option<usize>, callee: usize, entry: usize) -> Verdict<Reason> {
        let target = &self.domains[callee];
        let gate = &target.gates[entry];
        let calls = &self.requests(caller).calls;
        let listing = Listing {
            by_caller: calls.contains_key(&(callee, None))
                || calls.contains_key(&(callee, Some(entry))),
            by_entry: gate
                .callers
                .as_ref()
                .is_none_or(|callers| callers.contains(caller)),
        };
        let Some(caller) = caller.map(|caller| &self.domains[caller]) else {
            return listing.agrees().map(Reason::Compartment);
        };
        let level = self.order.may_call(
            caller.level,
            gate.level.unwrap_or(target.level),
            gate.has_auth,
        );
        let identity = caller.compartment.may_call(&target.compartment, listing);
        identity
            .map(Reason::Compartment)
            .and(level.map(Reason::Level))
    }

    /// The entries of `callee` that an item of `calls` stands for.
    pub fn entries(&self, callee: usize, entry: Option<usize>) -> Range<usize> {
        entry.map_or(0..self.domains[callee].gates.len(), |entry| {
            entry..entry + 1
        })
    }

    /// The domains that let `caller` in at some entry, each with an item of `calls` that does it.
    pub fn callees(&self, caller: Option<usize>) -> Vec<Spanned<usize>> {
        let admitted = self
            .requests(caller)
            .calls
            .iter()
            .filter(|&(&(callee, entry), _)| {
                self.entries(callee, entry)
                    .any(|entry| self.admits(caller, callee, entry).is_allowed())
            });
        let mut callees: Vec<_> = admitted
            .map(|(&(callee, _), &span)| Spanned::at(callee, span))
            .collect();
        callees.dedup();
        callees
    }

    /// Whether one domain may start another with the labels and privileges declared for it.
    pub fn may_spawn(&self, parent: usize, child: usize) -> Verdict<Reason> {
        let (parent, child) = (&self.domains[parent], &self.domains[child]);
        let categories =
            parent
                .categories
                .may_spawn(&child.categories)
                .map(|denial| match denial {
                    categories::Denial::Flow(it) => {
                        Reason::Flow(Direction::Out, it.map(Member::Category))
                    }
                    categories::Denial::NotOwned(category) => {
                        Reason::Unheld(Member::Category(category))
                    }
                });
        let tags = parent
            .tags
            .may_spawn(&child.tags)
            .map(|denial| match denial {
                tags::Denial::Flow(it) => Reason::Flow(Direction::Out, it.map(Member::Tag)),
                tags::Denial::Lacks(capability) => Reason::Lacks(capability),
                tags::Denial::Foreign(tag) | tags::Denial::Endpoint { tag, .. } => {
                    Reason::Unheld(Member::Tag(tag))
                }
            });
        self.order
            .may_access(parent.level, child.level)
            .map(Reason::Level)
            .and(categories)
            .and(tags)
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
        let flows = flows.map(|verdict| verdict.map(|it| Reason::Flow(Direction::Out, it)));
        levels
            .map(|verdict| verdict.map(Reason::Level))
            .chain(flows)
            .collect()
    }
}
