//! The names of levels, categories and tags. The models know them by their positions.

use std::collections::HashMap;

use crate::models::categories::Category;
use crate::models::levels::Level;
use crate::models::tags::{Capability, Tag};
use crate::origin::Name;

/// Set in every tag and category that is made at run time, so that none is a declared one.
pub const MINTED: u64 = 1 << 63;

/// The name of something that is made at run time. No declared name has a `#`.
pub fn minted_name(value: u64) -> String {
    format!("#{value:016x}")
}

/// A category or a tag.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Member {
    Category(Category),
    Tag(Tag),
}

/// The labels of a domain or an object, by name, in every model.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Labels {
    /// Its level.
    pub level: Option<Name>,
    /// Its categories.
    pub label: Vec<Name>,
    /// Its secrecy tags.
    pub secrecy: Vec<Name>,
    /// Its integrity tags.
    pub integrity: Vec<Name>,
}

/// Names in the order of their declaration.
#[derive(Debug, Clone, Default)]
pub struct NameTable {
    names: Vec<String>,
    positions: HashMap<String, usize>,
}

impl NameTable {
    /// Gives the position of an earlier entry of the same name, if there is one.
    pub fn push(&mut self, name: String) -> Option<usize> {
        self.names.push(name.clone());
        self.positions.insert(name, self.names.len() - 1)
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.positions.get(name).copied()
    }

    pub fn names(&self) -> &[String] {
        &self.names
    }
}

#[derive(Debug, Clone, Default)]
pub struct Vocabulary {
    pub levels: NameTable,
    /// The secrecy categories, then the integrity ones.
    pub categories: NameTable,
    pub secrecy_categories: usize,
    /// The plain tags, then one for each family, called `FAMILY:*`, which stands for all its tenants.
    pub tags: NameTable,
    pub plain_tags: usize,
}

impl Vocabulary {
    pub fn level(&self, name: &str) -> Option<Level> {
        u8::try_from(self.levels.position(name)?).ok().map(Level)
    }

    pub fn category(&self, name: &str) -> Option<Category> {
        Some(match self.categories.position(name)? {
            position if position < self.secrecy_categories => Category::Secrecy(position as u64),
            position => Category::Integrity(position as u64),
        })
    }

    pub fn tag(&self, name: &str) -> Option<Tag> {
        self.tags
            .position(name)
            .map(|position| Tag(position as u64))
    }

    pub fn all_tags(&self) -> impl Iterator<Item = Tag> + use<> {
        (0..self.tags.names.len() as u64).map(Tag)
    }

    /// Each family's name, with the tag that stands for its tenants.
    pub fn families(&self) -> impl Iterator<Item = (&str, Tag)> {
        let tags = self
            .tags
            .names
            .iter()
            .zip(self.all_tags())
            .skip(self.plain_tags);
        tags.filter_map(|(name, tag)| Some((name.split_once(':')?.0, tag)))
    }

    /// `None` for the bottom that an order gets when it has no lowest level.
    pub fn level_name(&self, level: Level) -> Option<&str> {
        self.levels
            .names
            .get(usize::from(level.0))
            .map(String::as_str)
    }

    pub fn member_name(&self, member: Member) -> String {
        let (table, id) = match member {
            Member::Category(Category::Secrecy(id) | Category::Integrity(id)) => {
                (&self.categories, id)
            }
            Member::Tag(Tag(id)) => (&self.tags, id),
        };
        let declared = usize::try_from(id)
            .ok()
            .and_then(|position| table.names.get(position));
        declared.cloned().unwrap_or_else(|| minted_name(id))
    }

    pub fn capability_name(&self, capability: Capability) -> String {
        let sign = if matches!(capability, Capability::Add(_)) {
            '+'
        } else {
            '-'
        };
        format!("{}{sign}", self.member_name(Member::Tag(capability.tag())))
    }
}
