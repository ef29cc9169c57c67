//! Tags and categories by name: those that the policy declares, and those made at run time.

use std::collections::BTreeSet;

use super::{Outcome, Run, Standing, denied, quota};
use crate::labels::{Labels, MINTED, Member, Object, minted_name};
use crate::models::categories::{self, Category};
use crate::models::levels::Level;
use crate::models::tags::{self, Authority, Capability, Tag};
use crate::models::{Crossing, Label, compartments};
use crate::origin::Name;

/// What an instance can create to build labels from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// A tag.
    Tag,
    /// A secrecy category.
    Secrecy,
    /// An integrity category.
    Integrity,
}

/// Categories that are owned and capabilities, written as in a policy: `c`, `t+`, `t-`.
pub type Privileges = Vec<String>;

#[derive(Debug)]
pub(super) struct Minted {
    member: Member,
    /// Whose quota it counts against.
    domain: Option<usize>,
    pub authority: Authority,
}

impl Run {
    /// Makes a tag or a category, gives its creator every privilege over it, and gives its name.
    /// `random` has to be unpredictable.
    ///
    /// # Errors
    /// At the quota.
    pub fn create(&mut self, id: u64, kind: Kind, random: u64) -> Outcome<String> {
        let standing = self.standing(id)?.clone();
        let (domain, value) = (standing.domain(), random | MINTED);
        let count = |run: &Self| run.minted.values().filter(|it| it.domain == domain).count();
        if domain.is_some() && count(self) >= quota::TAGS {
            self.forget_unused();
        }
        self.within(domain, count(self) + 1, quota::TAGS, "tags and categories")?;
        if self.minted.contains_key(&value) {
            return denied("the same name was drawn twice");
        }
        let member = match kind {
            Kind::Tag => Member::Tag(Tag(value)),
            Kind::Secrecy => Member::Category(Category::Secrecy(value)),
            Kind::Integrity => Member::Category(Category::Integrity(value)),
        };
        let authority = Authority::new(compartments::Instance(id));
        let minted = Minted {
            member,
            domain,
            authority,
        };
        self.minted.insert(value, minted);
        let next = standing.with(|subject| match member {
            Member::Tag(tag) => subject.tags.create(tag),
            Member::Category(category) => subject.categories.create(category),
        });
        self.become_(id, next);
        Ok(minted_name(value))
    }

    /// Forgets the names that no instance and no region has any more. A copy of one that is left
    /// elsewhere goes on guarding what it labels.
    fn forget_unused(&mut self) {
        let mut used = BTreeSet::new();
        for live in self.instances.values() {
            let Some(subject) = live.standing.subject() else {
                continue;
            };
            used.extend(subject.at_launch().members().map(Crossing::member));
            used.extend(subject.categories.owns().iter().map(Member::Category));
            let capabilities = subject.tags.capabilities().iter();
            used.extend(capabilities.map(|it| Member::Tag(it.tag())));
        }
        let labelled = self.regions.values().flat_map(|it| it.party().members());
        used.extend(labelled.map(Crossing::member));
        self.minted
            .retain(|_, it| it.domain.is_none() || used.contains(&it.member));
    }

    fn minted(&self, name: &str) -> Option<Member> {
        let value = u64::from_str_radix(name.strip_prefix('#')?, 16).ok()?;
        self.minted.get(&value).map(|minted| minted.member)
    }

    pub(super) fn tag(&self, name: &str) -> Outcome<Tag> {
        if name.contains(':') {
            return denied(format!(
                "only the policy gives out `{name}`, which is a tenant's tag"
            ));
        }
        let declared = self.flows.vocabulary.tag(name);
        match (declared, self.minted(name)) {
            (Some(tag), _) | (_, Some(Member::Tag(tag))) => Ok(tag),
            _ => denied(format!("there is no tag `{name}`")),
        }
    }

    fn category(&self, name: &str) -> Outcome<Category> {
        let declared = || self.flows.vocabulary.category(name);
        match self.minted(name) {
            Some(Member::Category(category)) => Ok(category),
            _ => declared().map_or_else(|| denied(format!("there is no category `{name}`")), Ok),
        }
    }

    pub(super) fn object(&self, labels: &Labels) -> Outcome<Object> {
        let level = |name: &Name| {
            let level = self.flows.vocabulary.level(name);
            level.map_or_else(|| denied(format!("there is no level `{}`", name.value)), Ok)
        };
        let tags = |names: &[Name]| -> Outcome<Vec<Tag>> {
            names.iter().map(|name| self.tag(name)).collect()
        };
        let categories = labels.label.iter().map(|name| self.category(name));
        Ok(Object {
            levels: labels.level.iter().map(level).collect::<Outcome<_>>()?,
            categories: categories.collect::<Outcome<_>>()?,
            tags: tags::Label::new(tags(&labels.secrecy)?, tags(&labels.integrity)?),
        })
    }

    pub(super) fn privileges(&self, names: &[String]) -> Outcome<(Vec<Category>, Vec<Capability>)> {
        let (mut owned, mut capabilities) = (Vec::new(), Vec::new());
        for name in names {
            let signed = |sign| name.strip_suffix(sign).map(|tag| self.tag(tag));
            match (signed('+'), signed('-')) {
                (Some(tag), _) => capabilities.push(Capability::Add(tag?)),
                (_, Some(Ok(tag))) => capabilities.push(Capability::Remove(tag)),
                // The name of a category may end in `-` too.
                (_, Some(Err(unknown))) => owned.push(self.category(name).or(Err(unknown))?),
                _ if self.tag(name).is_ok() && self.category(name).is_err() => {
                    return denied(format!("write `{name}+` or `{name}-` for a capability"));
                }
                _ => owned.push(self.category(name)?),
            }
        }
        Ok((owned, capabilities))
    }

    pub(super) fn labels(
        &self,
        level: Option<Level>,
        categories: &categories::Label,
        tags: &Label<Tag>,
    ) -> Labels {
        let names = &self.flows.vocabulary;
        let name = |member| Name::new(names.member_name(member));
        let tag = |tag| name(Member::Tag(tag));
        Labels {
            level: level.and_then(|it| names.level_name(it)).map(Name::new),
            label: Vec::from_iter(
                categories
                    .members()
                    .map(|it| name(Member::Category(it.member()))),
            ),
            secrecy: tags.secrecy().iter().map(tag).collect(),
            integrity: tags.integrity().iter().map(tag).collect(),
        }
    }

    /// Labels and privileges by name. Global capabilities are left out, and the host has neither.
    pub fn describe(&self, standing: &Standing) -> (Labels, Privileges) {
        let Some(subject) = standing.subject() else {
            return Default::default();
        };
        let (names, categories) = (&self.flows.vocabulary, &subject.categories);
        let owned = categories.owns().iter();
        let owned = owned.map(|it| names.member_name(Member::Category(it)));
        let capabilities = subject.tags.capabilities().iter();
        let capabilities = capabilities.map(|it| names.capability_name(it));
        let mut labels = self.labels(
            Some(subject.level),
            categories.label(),
            subject.tags.label(),
        );
        let mut privileges = Vec::from_iter(owned.chain(capabilities));
        let tags = labels.secrecy.iter_mut().chain(&mut labels.integrity);
        for name in tags.map(|it| &mut it.value).chain(&mut privileges) {
            self.unfold(standing, name);
        }
        (labels, privileges)
    }
}
