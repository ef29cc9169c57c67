//! Tags and categories by name: those that the policy declares, and those made at run time.

use std::collections::BTreeMap;
use std::collections::BTreeSet;
use std::sync::Arc;

use super::context::InstanceId;
use super::instances::Instances;
use super::refusal::{Outcome, denied, quota};
use super::rules::Rules;
use super::serials::Serials;
use super::tenants;
use crate::labels::{Labels, MINTED, Member, Object, minted_name};
use crate::models::Crossing;
use crate::models::categories::Category;
use crate::models::tags::{self, Authority, Capability, Tag};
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

#[derive(Debug)]
struct Minted {
    member: Member,
    /// Whose quota it counts against.
    domain: Option<usize>,
    authority: Authority,
}

#[derive(Debug)]
pub struct Names {
    rules: Arc<Rules>,
    /// Those that domains have made, and those of the host's whose authority has changed.
    minted: BTreeMap<u64, Minted>,
    /// The host's, by [`Kind`].
    serials: [Serials; 3],
    host: InstanceId,
}

impl Kind {
    const ALL: [Self; 3] = [Self::Tag, Self::Secrecy, Self::Integrity];

    fn member(self, value: u64) -> Member {
        match self {
            Self::Tag => Member::Tag(Tag(value)),
            Self::Secrecy => Member::Category(Category::Secrecy(value)),
            Self::Integrity => Member::Category(Category::Integrity(value)),
        }
    }
}

impl Names {
    pub(super) fn new(rules: &Arc<Rules>) -> Self {
        Self {
            rules: Arc::clone(rules),
            minted: BTreeMap::new(),
            serials: Default::default(),
            host: InstanceId(0),
        }
    }

    /// `labelled` are the names that regions carry.
    pub(super) fn mint(
        &mut self,
        instances: &Instances,
        labelled: impl Iterator<Item = Member>,
        id: InstanceId,
        kind: Kind,
        random: u64,
    ) -> Outcome<Member> {
        let (domain, value) = (instances.context(id)?.domain(), random | MINTED);
        if domain.is_none() {
            self.host = id;
            let value = self.serials[kind as usize].issue(random);
            let kinds = self
                .serials
                .iter()
                .filter(|serials| serials.has_issued(value))
                .count();
            return if kinds > 1 || self.minted.contains_key(&value) {
                denied("the same name was drawn twice")
            } else {
                Ok(kind.member(value))
            };
        }
        let count = |names: &Self| {
            names
                .minted
                .values()
                .filter(|minted| minted.domain == domain)
                .count()
        };
        if count(self) >= quota::TAGS {
            self.forget_unused(instances, labelled);
        }
        self.rules
            .within(domain, count(self) + 1, quota::TAGS, "tags and categories")?;
        if self.member(value).is_some() {
            return denied("the same name was drawn twice");
        }
        let member = kind.member(value);
        self.minted.insert(
            value,
            Minted {
                member,
                domain,
                authority: Authority::new(id.into()),
            },
        );
        Ok(member)
    }

    /// Forgets the names that no instance and no region has any more. A copy of one that is left
    /// elsewhere goes on guarding what it labels.
    fn forget_unused(&mut self, instances: &Instances, labelled: impl Iterator<Item = Member>) {
        let mut used = BTreeSet::from_iter(labelled);
        for subject in instances
            .iter()
            .filter_map(|(_, context)| context.subject())
        {
            used.extend(subject.at_launch().members().map(Crossing::member));
            used.extend(subject.categories.owns().iter().map(Member::Category));
            let capabilities = subject.tags.capabilities().iter();
            used.extend(capabilities.map(|capability| Member::Tag(capability.tag())));
        }

        self.minted
            .retain(|_, minted| minted.domain.is_none() || used.contains(&minted.member));
    }

    fn minted(&self, name: &str) -> Option<Member> {
        self.member(u64::from_str_radix(name.strip_prefix('#')?, 16).ok()?)
    }

    fn member(&self, value: u64) -> Option<Member> {
        let of_host = || {
            Kind::ALL
                .into_iter()
                .find(|kind| self.serials[*kind as usize].has_issued(value))
        };
        self.minted
            .get(&value)
            .map(|minted| minted.member)
            .or_else(|| Some(of_host()?.member(value)))
    }

    pub(super) fn tag(&self, name: &str) -> Outcome<Tag> {
        if name.contains(':') {
            return denied(format!(
                "only the policy gives out `{name}`, which is a tenant's tag"
            ));
        }
        let declared = self.rules.flows.vocabulary.tag(name);
        match (declared, self.minted(name)) {
            (Some(tag), _) | (_, Some(Member::Tag(tag))) => Ok(tag),
            _ => denied(format!("there is no tag `{name}`")),
        }
    }

    fn category(&self, name: &str) -> Outcome<Category> {
        let declared = || self.rules.flows.vocabulary.category(name);
        match self.minted(name) {
            Some(Member::Category(category)) => Ok(category),
            _ => declared().map_or_else(|| denied(format!("there is no category `{name}`")), Ok),
        }
    }

    pub(super) fn object(&self, labels: &Labels) -> Outcome<Object> {
        let level = |name: &Name| {
            let level = self.rules.flows.vocabulary.level(name);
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

    pub(super) fn capabilities(&self, names: &[String]) -> Outcome<Vec<tags::Capability>> {
        match self.privileges(names)? {
            (owned, capabilities) if owned.is_empty() => Ok(capabilities),
            _ => denied("the ownership of a category is given only by a spawn"),
        }
    }

    /// The tags in `labels`, if the rest is absent or as the instance has it.
    pub(super) fn new_tags(
        &self,
        instances: &Instances,
        id: InstanceId,
        labels: &Labels,
    ) -> Outcome<tags::Label> {
        let (context, subject) = instances.labelled(id)?;
        let (labels, kept) = tenants::split_off_families(
            &self.rules.flows,
            context,
            &self.rules.describe(context).0,
            labels,
        );
        let object = self.object(&labels)?;
        let same = labels.label.is_empty() || object.categories == *subject.categories.label();
        if same && object.levels.iter().all(|level| level == subject.level) {
            Ok(object.tags.union(&kept))
        } else {
            denied("an instance's level and categories never change")
        }
    }

    pub(super) fn authority(&self, name: &str) -> Outcome<(Tag, Authority)> {
        let tag = self.tag(name)?;
        match self.minted.get(&tag.0) {
            Some(minted) => Ok((tag, minted.authority.clone())),
            None if self.member(tag.0).is_some() => Ok((tag, Authority::new(self.host.into()))),
            None => denied("a declared tag has no creator"),
        }
    }

    pub(super) fn set_authority(&mut self, tag: Tag, authority: Authority) {
        let domain = self.minted.get(&tag.0).and_then(|minted| minted.domain);
        self.minted.insert(
            tag.0,
            Minted {
                member: Member::Tag(tag),
                domain,
                authority,
            },
        );
    }

    /// Refuses a right that the creator of one of these tags withholds from `id`.
    pub(super) fn within_ceilings(
        &self,
        id: InstanceId,
        tags: &tags::Label,
        right: crate::models::Right,
    ) -> Outcome {
        for Tag(tag) in tags.members().map(Crossing::member) {
            let most = self
                .minted
                .get(&tag)
                .map_or(right, |minted| minted.authority.limit(id.into(), right));
            if most < right {
                return denied(format!(
                    "the creator of `{}` has limited others to `{most}`",
                    minted_name(tag)
                ));
            }
        }
        Ok(())
    }
}
