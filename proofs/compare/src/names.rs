//! A `Run` takes and gives names where the model has numbers.

use difc_core::labels::{Labels, MINTED, Member, Object, Vocabulary};
use difc_core::models::categories::Category;
use difc_core::models::tags::Capability;
use difc_core::origin::Name;

pub fn labels(names: &Vocabulary, object: &Object) -> Labels {
    let name = |member| Name::new(names.member_name(member));
    let categories = object
        .categories
        .secrecy()
        .union(object.categories.integrity());
    let mut labels = Labels::default();
    labels.level = object
        .levels
        .iter()
        .find_map(|level| names.level_name(level))
        .map(Name::new);
    labels.label = categories.iter().map(Member::Category).map(name).collect();
    labels.secrecy = object
        .tags
        .secrecy()
        .iter()
        .map(Member::Tag)
        .map(name)
        .collect();
    labels.integrity = object
        .tags
        .integrity()
        .iter()
        .map(Member::Tag)
        .map(name)
        .collect();
    labels
}

pub fn privileges(
    names: &Vocabulary,
    owned: &[Category],
    capabilities: &[Capability],
) -> Vec<String> {
    let owned = owned
        .iter()
        .map(|category| names.member_name(Member::Category(*category)));
    owned
        .chain(capabilities.iter().map(|it| names.capability_name(*it)))
        .collect()
}

/// A tag, category or capability as the model writes it. A declared name is its number already.
pub fn numbered(name: &str) -> String {
    let minted = name.strip_prefix('#').and_then(|rest| {
        let (digits, sign) = rest.split_at_checked(16)?;
        Some(format!(
            "{}{sign}",
            u64::from_str_radix(digits, 16).ok()? & !MINTED
        ))
    });
    minted.unwrap_or_else(|| name.into())
}
