//! What one domain may do to another: control it, call it and spawn it.

use std::ops::Range;

use super::{Direction, Member, Mode, Parties, Reason, Subject};
use crate::models::Verdict;
use crate::models::categories;
use crate::models::compartments::Listing;
use crate::models::tags;
use crate::origin::Spanned;

impl Parties {
    /// A controller may set any tag, so only categories can stand between it and what it controls.
    pub fn may_control(
        &self,
        controller: usize,
        domain: usize,
    ) -> impl Iterator<Item = Verdict<Reason>> {
        self.controlling(&self.domains[controller], &self.domains[domain])
    }

    /// The same, between two instances as they are.
    pub fn controlling<'a>(
        &'a self,
        controller: &'a Subject,
        other: &'a Subject,
    ) -> impl Iterator<Item = Verdict<Reason>> {
        let [this, other] = [controller, other].map(Subject::at_launch);
        self.findings(this, Mode::Both, other).filter(|verdict| {
            matches!(verdict.reason(), Some(Reason::Flow(_, it)) if matches!(it.member(), Member::Category(_)))
        })
    }

    /// Whether a domain, or with `None` the host, is let in at an entry, categories and tags aside.
    /// [`Verdict::Privileged`] means that the entry's `auth` decides.
    pub fn admits(&self, caller: Option<usize>, callee: usize, entry: usize) -> Verdict<Reason> {
        self.admission(caller, callee, entry).into_iter().collect()
    }

    /// The two halves of [`admits`](Self::admits): identity, then level.
    pub fn admission(
        &self,
        caller: Option<usize>,
        callee: usize,
        entry: usize,
    ) -> [Verdict<Reason>; 2] {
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
            return [listing.agrees().map(Reason::Compartment), Verdict::Allowed];
        };
        let level = self.order.may_call(
            caller.level,
            gate.level.unwrap_or(target.level),
            gate.has_auth,
        );
        let identity = caller.compartment.may_call(&target.compartment, listing);
        [identity.map(Reason::Compartment), level.map(Reason::Level)]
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

    /// Whether a domain with the tags `held` may start another, as that is declared.
    pub fn may_spawn(
        &self,
        parent: usize,
        held: &tags::Principal,
        child: usize,
    ) -> Verdict<Reason> {
        self.spawning(&self.domains[parent], held, &self.domains[child])
    }

    /// The same, for a parent and a child with any labels.
    pub fn spawning(
        &self,
        parent: &Subject,
        held: &tags::Principal,
        child: &Subject,
    ) -> Verdict<Reason> {
        let categories =
            parent
                .categories
                .may_spawn(&child.categories)
                .map(|denial| match denial {
                    categories::Denial::Flow(crossing) => {
                        Reason::Flow(Direction::Out, crossing.map(Member::Category))
                    }
                    categories::Denial::NotOwned(category) => {
                        Reason::Unheld(Member::Category(category))
                    }
                });
        let tags = held.may_spawn(&child.tags).map(|denial| match denial {
            tags::Denial::Lacks(capability) => Reason::Lacks(capability),
            other => Reason::of_own(other),
        });
        self.order
            .may_access(parent.level, child.level)
            .map(Reason::Level)
            .and(categories)
            .and(tags)
    }
}
