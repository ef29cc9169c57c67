//! The domains that the labels rely on.

use std::fmt;

use crate::check::names::Member;
use crate::check::parties::Subject;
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
    /// Who can declassify or endorse what, counting all that they could come to have at run time.
    pub fn trusted(&self) -> Vec<Trust> {
        let (parties, names) = (&self.facts.parties, &self.facts.names);
        let secrets = parties.secrets();
        let marks: Set<Tag> = parties
            .tag_labels()
            .flat_map(|label| label.integrity().iter())
            .collect();
        let selector = |member: Member| match (member, names.member_name(member).to_owned()) {
            (Member::Tag(_), name) => Selector::Tag(name),
            (Member::Category(_), name) => Selector::Category(name),
        };
        let listed = |names: &[Name]| names.iter().map(|name| name.value.clone()).collect();

        let all = parties
            .domains
            .iter()
            .zip(&self.policy().domains)
            .map(|(subject, domain)| {
                let tags: Set<Tag> = if subject.unbounded || !subject.controls.is_empty() {
                    names.all_tags().collect()
                } else {
                    subject
                        .potential
                        .capabilities()
                        .iter()
                        .chain(parties.global.iter())
                        .map(Capability::tag)
                        .collect()
                };
                let owned = |secrecy: bool| {
                    let owns = subject.categories.owns().iter();
                    owns.filter(move |it| matches!(it, Category::Secrecy(_)) == secrecy)
                        .map(Member::Category)
                };
                let removed = tags
                    .iter()
                    .filter(|&tag| secrets.contains(tag) && declassifies(subject, tag));
                let added = tags
                    .iter()
                    .filter(|&tag| marks.contains(tag) && wields(subject, Capability::Add(tag)));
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
}

fn wields(subject: &Subject, capability: Capability) -> bool {
    !subject.controls.is_empty() || subject.potential.has(capability)
}

/// `t-` is no power in the hands of a domain that can neither hold the secret nor pass `t-` on.
fn declassifies(subject: &Subject, tag: Tag) -> bool {
    let holds =
        subject.tags.label().secrecy().contains(tag) || wields(subject, Capability::Add(tag));
    wields(subject, Capability::Remove(tag)) && (holds || !subject.delegates.is_empty())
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
