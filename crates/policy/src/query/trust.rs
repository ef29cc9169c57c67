//! The domains that the labels rely on.

use std::fmt;

use difc_core::labels::{Member, Subject};

use crate::models::Set;
use crate::models::categories::Category;
use crate::models::tags::{Capability, Tag};
use crate::{Analysis, Name, Selector};

/// A domain that the labels do not bind. If it misbehaves, they no longer hold.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Trust {
    /// Its name.
    pub domain: String,
    /// The secrecy tags and categories that it can take off data, or enable another to.
    pub declassifies: Vec<Selector>,
    /// The integrity tags and categories that it can put on data, or enable another to.
    pub endorses: Vec<Selector>,
    /// The domains that it may give any tags and capabilities.
    pub controls: Vec<String>,
    /// The domains to which it may pass its capabilities.
    pub delegates: Vec<String>,
}

impl Analysis {
    /// Who can declassify or endorse what, counting all that other domains could give them at run
    /// time. A host can give anything to any.
    pub fn trusted(&self) -> Vec<Trust> {
        let (parties, names) = (&self.facts.parties, &self.facts.names);
        let secrets = parties.secrets();
        let marks: Set<Tag> = parties
            .tag_labels()
            .flat_map(|label| label.integrity().iter())
            .collect();
        let selector =
            |member: Member| match (member, names.vocabulary.member_name(member).to_owned()) {
                (Member::Tag(_), name) => Selector::Tag(name),
                (Member::Category(_), name) => Selector::Category(name),
            };
        let listed = |names: &[Name]| names.iter().map(|name| name.value.clone()).collect();

        let all = (parties.domains.iter().zip(self.inheritances()))
            .zip(&self.policy().domains)
            .map(|((subject, inherited), domain)| {
                let has =
                    |capability| !subject.controls.is_empty() || inherited.has(subject, capability);
                let tags: Set<Tag> = if subject.unbounded || !subject.controls.is_empty() {
                    names.vocabulary.all_tags().collect()
                } else {
                    (subject.potential.capabilities().iter())
                        .chain(inherited.capabilities.iter())
                        .chain(parties.global.iter())
                        .map(Capability::tag)
                        .collect()
                };
                let owns = subject.categories.owns().union(&inherited.owns);
                let owned = |secrecy: bool| {
                    (owns.iter())
                        .filter(move |it| matches!(it, Category::Secrecy(_)) == secrecy)
                        .map(Member::Category)
                };
                // `t-` is no power in the hands of a domain that can neither hold the secret nor pass `t-` on.
                let passes_on =
                    !(subject.delegates.is_empty() && subject.requests.spawns.is_empty());
                let holds =
                    |tag| subject.tags.label().secrecy().contains(tag) || has(Capability::Add(tag));
                let removed = tags.iter().filter(|&tag| {
                    secrets.contains(tag)
                        && has(Capability::Remove(tag))
                        && (holds(tag) || passes_on)
                });
                let added = tags
                    .iter()
                    .filter(|&tag| marks.contains(tag) && has(Capability::Add(tag)));
                Trust {
                    domain: domain.name.value.clone(),
                    declassifies: owned(true)
                        .chain(removed.map(Member::Tag))
                        .map(selector)
                        .collect(),
                    endorses: owned(false)
                        .chain(added.map(Member::Tag))
                        .map(selector)
                        .collect(),
                    controls: listed(&domain.controls),
                    delegates: listed(&domain.delegates),
                }
            });
        all.filter(|trust| !trust.powers().is_empty()).collect()
    }

    /// By domain, what could come down to it from a domain that spawns.
    fn inheritances(&self) -> Vec<Inheritance> {
        let (domains, names) = (&self.facts.parties.domains, &self.facts.names);
        // A family's capabilities go only by the policy.
        let declared = names.vocabulary.all_tags().filter(|tag| {
            !names
                .vocabulary
                .member_name(Member::Tag(*tag))
                .contains(':')
        });
        let passable = Vec::from_iter(
            declared.flat_map(|tag| [Capability::Add(tag), Capability::Remove(tag)]),
        );
        let mut all = vec![Inheritance::default(); domains.len()];
        let spawns = |domain: &usize| !domains[*domain].requests.spawns.is_empty();
        let mut pending = Vec::from_iter((0..domains.len()).filter(spawns));
        while let Some(giver) = pending.pop() {
            let subject = &domains[giver];
            let capabilities = passable
                .iter()
                .copied()
                .filter(|it| all[giver].has(subject, *it));
            let (capabilities, none) = (Set::from_iter(capabilities), Set::default());
            let owns = subject.categories.owns().union(&all[giver].owns);
            let children = subject.requests.spawns.iter().map(|child| (**child, &owns));
            for (heir, owns) in children.chain(subject.delegates.iter().map(|it| (**it, &none))) {
                let grown = Inheritance {
                    capabilities: all[heir].capabilities.union(&capabilities),
                    owns: all[heir].owns.union(owns),
                };
                if grown != all[heir] {
                    all[heir] = grown;
                    pending.push(heir);
                }
            }
        }
        all
    }
}

/// Privileges that a parent may give at a spawn, and that its child may pass on. They add no right to
/// a declared region, so the flow graph does without them.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
struct Inheritance {
    capabilities: Set<Capability>,
    owns: Set<Category>,
}

impl Inheritance {
    /// Whether the heir could come to have a capability, in this way or another.
    fn has(&self, heir: &Subject, capability: Capability) -> bool {
        heir.potential.has(capability) || self.capabilities.contains(capability)
    }
}

impl Trust {
    /// What it can do, in phrases such as "declassifies pii".
    pub fn powers(&self) -> Vec<String> {
        let bare = |selectors: &[Selector]| {
            let names = selectors.iter().map(|selector| match selector {
                Selector::Tag(name) | Selector::Category(name) => name.clone(),
                other => other.to_string(),
            });
            names.collect::<Vec<String>>()
        };
        let powers = [
            ("declassifies", bare(&self.declassifies)),
            ("endorses", bare(&self.endorses)),
            ("controls", self.controls.clone()),
            ("delegates to", self.delegates.clone()),
        ];
        let held = powers.into_iter().filter(|(_, what)| !what.is_empty());
        held.map(|(verb, what)| format!("{verb} {}", what.join(", ")))
            .collect()
    }
}

impl fmt::Display for Trust {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` {}", self.domain, self.powers().join("; "))
    }
}
