//! What a change to a policy gives and takes away.

mod claims;
mod flows;
mod reach;
mod rights;

pub use flows::Flow;

use self::flows::FlowChanges;
use self::rights::RightChanges;
use super::Permit;
use crate::{Analysis, Never, Node};

/// The difference between two policies in what they allow, however each is written.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Diff {
    /// Rights that only the new policy gives.
    pub rights_gained: Vec<Permit>,
    /// Rights that only the old one gives.
    pub rights_lost: Vec<Permit>,
    /// Flows that only the new one allows.
    pub flows_gained: Vec<Flow>,
    /// Flows that only the old one allows.
    pub flows_lost: Vec<Flow>,
    /// The old one's claims of which the new one says less, or nothing.
    pub claims_weakened: Vec<Never>,
    /// How the program, arguments, pin, `env` or `cwd` of a trusted domain differ, or an `auth`.
    pub trust_changed: Vec<String>,
}

impl Diff {
    /// Compares two policies. Domains and regions are matched by name, and files by real path.
    pub fn new(old: &Analysis, new: &Analysis) -> Self {
        let comparison = Comparison::new(old, new);
        Self {
            rights_gained: comparison.rights(Side::New).collect(),
            rights_lost: comparison.rights(Side::Old).collect(),
            flows_gained: comparison.flows(Side::New).collect(),
            flows_lost: comparison.flows(Side::Old).collect(),
            claims_weakened: comparison.claims_weakened,
            trust_changed: comparison.trust_changed,
        }
    }

    /// Whether the new policy allows anything that the old one does not, claims less, or trusts other code.
    pub fn has_gains(&self) -> bool {
        !(self.rights_gained.is_empty()
            && self.flows_gained.is_empty()
            && self.claims_weakened.is_empty()
            && self.trust_changed.is_empty())
    }
}

/// One of the two policies of a [`Comparison`].
#[derive(Debug, Clone, Copy)]
pub enum Side {
    /// What only it has is lost.
    Old,
    /// What only it has is gained.
    New,
}

/// A [`Diff`] that lists rights and flows as they are asked for, since they might not fit in memory.
#[derive(Debug)]
pub struct Comparison<'a> {
    /// As in a [`Diff`].
    pub claims_weakened: Vec<Never>,
    /// As in a [`Diff`].
    pub trust_changed: Vec<String>,
    rights: RightChanges<'a>,
    flows: FlowChanges,
    /// By side, whether `rights` or `flows` has anything.
    differs: [bool; 2],
    /// The same for two tenants.
    between: Option<Box<Self>>,
}

impl<'a> Comparison<'a> {
    /// See [`Diff::new`].
    pub fn new(old: &'a Analysis, new: &'a Analysis) -> Self {
        let mut nodes = flows::nodes(old, new);
        let (rights, flows) = (
            RightChanges::new(old, new),
            FlowChanges::new(old, new, &nodes),
        );
        let differs = [0, 1].map(|side| {
            flows.only_in(side).next().is_some() || rights.only_in(side).next().is_some()
        });
        let pairs = old.pair.as_ref().zip(new.pair.as_ref());
        let between = pairs.map(|(old, new)| Box::new(Self::new(old, new)));

        // The root stands for every file that has no node, which `*` includes.
        let roots = [old, new].map(|it| Some(it.graph().cell(0)));
        nodes.insert(Node::File("/".into()), roots);
        let direct = claims::stated(old, false).zip(claims::kept(old, new, &nodes));
        let as_pair = old.pair.iter().flat_map(|pair| &pair.policy().never);
        let is_kept = |claim| {
            let mut between = between.iter();
            between.any(|between| !between.claims_weakened.contains(claim))
        };
        let judged = direct.chain(claims::stated(old, true).zip(as_pair.map(is_kept)));
        let weakened = judged.filter(|(_, is_kept)| !is_kept);
        Self {
            claims_weakened: weakened.map(|(claim, _)| claim.clone()).collect(),
            trust_changed: claims::changed_code(old, new),
            rights,
            flows,
            differs,
            between,
        }
    }

    /// The rights that only `side` gives.
    pub fn rights(&self, side: Side) -> impl Iterator<Item = Permit> {
        let differing = self.differing(side).into_iter();
        differing.flat_map(move |it| it.rights.only_in(side as usize))
    }

    /// The flows that only `side` allows.
    pub fn flows(&self, side: Side) -> impl Iterator<Item = Flow> {
        let differing = self.differing(side).into_iter();
        differing.flat_map(move |it| it.flows.only_in(side as usize))
    }

    /// Whether `side` has a right or a flow that the other lacks.
    pub fn has_more(&self, side: Side) -> bool {
        self.differing(side).is_some()
    }

    /// See [`Diff::has_gains`].
    pub fn has_gains(&self) -> bool {
        self.has_more(Side::New)
            || !self.claims_weakened.is_empty()
            || !self.trust_changed.is_empty()
    }

    /// With all tenants folded into one, `family:${id}` and `family:*` look the same. So where the
    /// folded policies do not differ, their forms for two tenants may.
    fn differing(&self, side: Side) -> Option<&Self> {
        let mut both = [self].into_iter().chain(self.between.as_deref());
        both.find(|it| it.differs[side as usize])
    }
}
