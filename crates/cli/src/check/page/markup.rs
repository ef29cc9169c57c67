//! A policy's text on its way into the page. maud escapes HTML, and `printable` what could hide or
//! reorder characters.

use difc_policy::{Node, Outline, Source, Span, printable};
use maud::{Markup, html};

/// One of difc's sentences, with what it has in backticks as code.
pub fn sentence(text: &str) -> Markup {
    let text = printable(text);
    let (mut parts, mut rest) = (Vec::new(), &*text);
    while let Some((before, after)) = rest.split_once('`') {
        // A backtick within a name does not end it.
        let ends_word = |at: &usize| {
            after[at + 1..]
                .chars()
                .next()
                .is_none_or(|it| " ,.:;)'".contains(it))
        };
        let Some(end) = after.match_indices('`').map(|(at, _)| at).find(ends_word) else {
            break;
        };
        parts.push((before, &after[..end]));
        rest = &after[end + 1..];
    }
    html! { @for (words, name) in parts { (words) code { (name) } } (rest) }
}

/// `text`, which chooses `node` in the graph if it is there.
pub fn node_link(outline: &Outline<'_>, node: &Node, text: &str) -> Markup {
    match outline.groups_of(node).first() {
        Some(group) => {
            html! { a.node href="#graph" data-choice={ "node-" (group) } { (printable(text)) } }
        }
        None => html! { span.node { (printable(text)) } },
    }
}

pub fn line(source: &Source, span: Span) -> Markup {
    html! { @if let Some((line, _)) = source.position(span) { " " span.aside { "line " (line) } } }
}

pub fn joined(separator: &str, items: impl IntoIterator<Item = Markup>) -> Markup {
    html! { @for (index, item) in items.into_iter().enumerate() { @if index > 0 { (separator) } (item) } }
}
