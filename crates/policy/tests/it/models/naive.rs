//! The rules once more, as the set formulas of the papers. It shares no code with the real ones.

use std::collections::BTreeSet;

use difc_policy::models::categories::{self, Category};
use difc_policy::models::tags::{self, Capability, Tag};

pub type Categories = BTreeSet<Category>;
pub type Tags = BTreeSet<Tag>;

pub fn members(label: &categories::Label) -> Categories {
    label
        .secrecy()
        .iter()
        .chain(label.integrity().iter())
        .collect()
}

pub fn owned(principal: &categories::Principal) -> Categories {
    principal.owns().iter().collect()
}

/// A ⊑_O B.
pub fn below(a: &categories::Label, b: &categories::Label, owned: &Categories) -> bool {
    let (a, b) = (&members(a) - owned, &members(b) - owned);
    a.iter()
        .all(|it| matches!(it, Category::Integrity(_)) || b.contains(it))
        && b.iter()
            .all(|it| matches!(it, Category::Secrecy(_)) || a.contains(it))
}

/// Secrecy, integrity, and the tags that may be added and removed.
#[derive(Debug, Clone, Default)]
pub struct Flume {
    pub s: Tags,
    pub i: Tags,
    pub plus: Tags,
    pub minus: Tags,
}

impl Flume {
    pub fn object(label: &tags::Label) -> Self {
        Self {
            s: label.secrecy().iter().collect(),
            i: label.integrity().iter().collect(),
            ..Self::default()
        }
    }

    pub fn domain(principal: &tags::Principal, global: &[Capability]) -> Self {
        let mut flume = Self::object(principal.label());
        for capability in principal
            .capabilities()
            .iter()
            .chain(global.iter().copied())
        {
            match capability {
                Capability::Add(tag) => flume.plus.insert(tag),
                Capability::Remove(tag) => flume.minus.insert(tag),
            };
        }
        flume
    }

    pub fn d(&self) -> Tags {
        &self.plus & &self.minus
    }

    pub fn sends(&self, q: &Self) -> bool {
        (&self.s - &self.d()).is_subset(&(&q.s | &q.d()))
            && (&q.i - &q.d()).is_subset(&(&self.i | &self.d()))
    }

    pub fn becomes(&self, new: &Self) -> bool {
        (&(&new.s - &self.s) | &(&new.i - &self.i)).is_subset(&self.plus)
            && (&(&self.s - &new.s) | &(&self.i - &new.i)).is_subset(&self.minus)
    }

    pub fn safe_to_read(&self, e: &Self) -> bool {
        (&(&e.s - &self.s) | &(&self.i - &e.i)).is_subset(&self.d())
    }

    pub fn safe_to_write(&self, e: &Self) -> bool {
        (&(&self.s - &e.s) | &(&e.i - &self.i)).is_subset(&self.d())
    }

    pub fn creates(&self, c: &Self) -> bool {
        c.s.is_subset(&(&self.s | &self.d()))
            && c.i.is_subset(&(&self.i | &self.d()))
            && c.plus.is_subset(&self.plus)
            && c.minus.is_subset(&self.minus)
            && self.sends(c)
    }
}
