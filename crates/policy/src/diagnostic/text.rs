//! Users' text on its way into a message.

use std::borrow::Cow;
use std::fmt::Display;

use super::{Diagnostic, Diagnostics};

/// Longer words are not compared, because the comparison takes quadratic time.
const MAX_COMPARED_BYTES: usize = 128;

/// The one of `known` that `name` is most likely a misspelling of.
pub fn did_you_mean<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    if name.len() > MAX_COMPARED_BYTES {
        return None;
    }
    let name = name.to_lowercase();
    let most = name.chars().count().max(3) / 3;
    known
        .into_iter()
        .filter(|other| other.len().abs_diff(name.len()) <= 2 * most)
        .map(|other| (strsim::osa_distance(&name, &other.to_lowercase()), other))
        .filter(|&(distance, _)| distance <= most)
        .min_by_key(|&(distance, _)| distance)
        .map(|(_, other)| other)
}

/// Adds `error` to `found`, with a suggestion for as long as those are worth their cost.
pub(crate) fn suggest<'a>(
    found: &mut Diagnostics,
    error: Diagnostic,
    name: &str,
    known: impl IntoIterator<Item = &'a str>,
) {
    let detailed = found.wants_detail();
    found.push(if detailed {
        error.suggest(name, known)
    } else {
        error
    });
}

/// Whether a terminal would act on `c`, or reorder the text around it, rather than show it.
pub(super) fn is_unprintable(c: char) -> bool {
    c.is_control()
        || matches!(
            c,
            '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}'
        )
        || matches!(c, '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}

/// `text` as one line that is safe to write to a terminal: control characters become escapes.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unprintable) {
        return Cow::Borrowed(text);
    }
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unprintable(c) {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
    }
    Cow::Owned(safe)
}

/// The same JSON text in ASCII. JSON leaves some control characters as they are, and a terminal
/// would act on those.
pub fn ascii_json(json: &str) -> String {
    let mut safe = String::with_capacity(json.len());
    for unit in json.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ ..0x7f) => safe.push(byte.into()),
            _ => safe += &format!("\\u{unit:04x}"),
        }
    }
    safe
}

/// "`a`, `b`, `c`".
pub(crate) fn quoted(items: impl IntoIterator<Item = impl Display>) -> String {
    let items: Vec<String> = items.into_iter().map(|item| format!("`{item}`")).collect();
    items.join(", ")
}
