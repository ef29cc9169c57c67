//! Categories, after Arbiter and HiStar: labels that never change, and owners who may disregard
//! them.
//!
//! ```
//! use difc_core::models::categories::{Category, Label, Principal};
//! use difc_core::models::{Crossing, Right, Verdict};
//!
//! let (private, authentic) = (Category::Secrecy(1), Category::Integrity(2));
//! let diary = Label::from_iter([private, authentic]);
//! let author = Principal::new(Label::default(), [private, authentic]);
//! let friend = Principal::new(Label::from_iter([private]), []);
//!
//! assert_eq!(author.right(&diary), Right::ReadWrite);
//! assert_eq!(friend.right(&diary), Right::Read);
//! assert_eq!(friend.may_write(&diary), Verdict::Denied(Crossing::Integrity(authentic)));
//! ```

use super::{Crossing, Holder, Right, Set, Verdict, flow};

/// A category. Its kind is fixed when it is made.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Category {
    /// One that limits who may read.
    Secrecy(u64),
    /// One that limits who may write.
    Integrity(u64),
}

/// A set of categories. Collect one from them.
pub type Label = super::Label<Category>;

impl FromIterator<Category> for Label {
    fn from_iter<I: IntoIterator<Item = Category>>(categories: I) -> Self {
        let (secrecy, integrity): (Vec<_>, Vec<_>) = categories
            .into_iter()
            .partition(|category| matches!(category, Category::Secrecy(_)));
        Self {
            secrecy: Set::from_iter(secrecy),
            integrity: Set::from_iter(integrity),
        }
    }
}

/// Why a principal may not spawn another.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Denial {
    /// The parent's data may not flow to the child's label.
    Flow(Crossing<Category>),
    /// The child would own this, and the parent does not.
    NotOwned(Category),
}

/// A domain, as this model sees it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Principal {
    label: Label,
    owns: Set<Category>,
}

impl Principal {
    /// A principal with `label` that owns `owns`.
    pub fn new(label: Label, owns: impl IntoIterator<Item = Category>) -> Self {
        Self {
            label,
            owns: Set::from_iter(owns),
        }
    }

    /// Its label.
    pub fn label(&self) -> &Label {
        &self.label
    }

    /// The categories that it may disregard.
    pub fn owns(&self) -> &Set<Category> {
        &self.owns
    }

    /// Records that it made `fresh`, and so owns it. The caller vouches that `fresh` is new.
    pub fn create(&mut self, fresh: Category) {
        self.owns.insert(fresh);
    }

    /// Whether it may read an object.
    pub fn may_read(&self, object: &Label) -> Verdict<Crossing<Category>> {
        flow(object, self).collect()
    }

    /// Whether it may write an object, or allocate one with this label.
    pub fn may_write(&self, object: &Label) -> Verdict<Crossing<Category>> {
        flow(self, object).collect()
    }

    /// How an object may be mapped for it. A callee that asks this about its caller, before it acts
    /// on an address for that caller, is no confused deputy.
    pub fn right(&self, object: &Label) -> Right {
        Right::new(
            self.may_read(object).is_allowed(),
            self.may_write(object).is_allowed(),
        )
    }

    /// Whether it may send to `receiver`. What either owns counts.
    pub fn may_send(&self, receiver: &Self) -> Verdict<Crossing<Category>> {
        flow(self, receiver).collect()
    }

    /// Whether it may start `child`. Only what the parent owns counts.
    pub fn may_spawn(&self, child: &Self) -> Verdict<Denial> {
        let unowned = child.owns.difference(&self.owns).map(Denial::NotOwned);
        let ownership: Verdict<Denial> = unowned.map(Verdict::Denied).collect();
        self.may_write(&child.label)
            .map(Denial::Flow)
            .and(ownership)
    }
}

impl Holder<Category> for Principal {
    fn held(&self) -> &Label {
        &self.label
    }

    fn waives(&self, category: Category) -> bool {
        self.owns.contains(category)
    }
}
