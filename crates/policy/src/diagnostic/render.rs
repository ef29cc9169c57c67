//! Diagnostics as text for people.

use std::borrow::Cow;
use std::ops::Range;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

use super::text::{is_unprintable, printable};
use super::{Annotation, Diagnostic, Diagnostics, MAX_DETAILED, Severity};
use crate::Span;

/// A message may quote a value of any size, so it is cut after this many characters.
const MAX_LINE_CHARS: usize = 400;

/// A policy's text, prepared for showing diagnostics in.
#[derive(Debug, Clone)]
pub struct Source {
    name: String,
    text: String,
    line_starts: Vec<usize>,
    color: bool,
}

impl Source {
    /// The `text` that spans refer to, and the `name` of its file.
    pub fn new(name: &str, text: &str) -> Self {
        let breaks = text.match_indices('\n').map(|(at, _)| at + 1);
        let first = text.len() - text.trim_start_matches('\u{feff}').len();
        Self {
            name: printable(name).into_owned(),
            text: defuse(text),
            line_starts: std::iter::once(first).chain(breaks).collect(),
            color: false,
        }
    }

    /// For a policy that was built in code.
    pub fn none() -> Self {
        Self::new("", "")
    }

    /// Turns ANSI colours on or off. They start off.
    #[must_use]
    pub fn color(self, color: bool) -> Self {
        Self { color, ..self }
    }

    /// The line and column, both from 1, at which `span` starts.
    pub fn position(&self, span: Span) -> Option<(usize, usize)> {
        let start = self.range(span)?.start;
        let line = self.line_of(start);
        let column = self.text[self.line_starts[line]..start].chars().count();
        Some((line + 1, column + 1))
    }

    /// The text at `span`, or none.
    pub(crate) fn slice(&self, span: Span) -> &str {
        self.range(span).map_or("", |range| &self.text[range])
    }

    /// The bytes of `span`, unless it belongs to some other text.
    fn range(&self, span: Span) -> Option<Range<usize>> {
        span.range().filter(|range| {
            range.start >= self.line_starts[0] && self.text.get(range.clone()).is_some()
        })
    }

    fn line_of(&self, offset: usize) -> usize {
        self.line_starts.partition_point(|&start| start <= offset) - 1
    }

    /// The lines that `annotations` touch, underlined. `None` if they have no place in this text.
    fn snippet<'a>(
        &'a self,
        annotations: &'a [Annotation],
    ) -> Option<Snippet<'a, annotate_snippets::Annotation<'a>>> {
        let ranges = || annotations.iter().filter_map(|each| self.range(each.span));
        let first = self.line_of(ranges().map(|range| range.start).min()?);
        let last = self.line_of(ranges().map(|range| range.end).max()?);
        let start = self.line_starts[first];
        let end = self
            .line_starts
            .get(last + 1)
            .copied()
            .unwrap_or(self.text.len());

        let marks = annotations.iter().enumerate().filter_map(|(index, each)| {
            let range = self.range(each.span)?;
            let kind = if index == 0 {
                AnnotationKind::Primary
            } else {
                AnnotationKind::Context
            };
            let mark = kind.span(range.start - start..range.end - start);
            Some(mark.label((!each.text.is_empty()).then(|| line(&each.text))))
        });
        let snippet = Snippet::source(&self.text[start..end]).line_start(first + 1);
        Some(snippet.path(self.name.as_str()).annotations(marks))
    }
}

/// Replaces what a terminal would act on by characters of the same size, so that spans still fit.
fn defuse(text: &str) -> String {
    let replace = |(at, c): (usize, char)| match c {
        '\n' | '\t' => c,
        '\r' if text[at..].starts_with("\r\n") => c,
        _ if !is_unprintable(c) => c,
        _ if c.len_utf8() == 1 => '?',
        _ if c.len_utf8() == 2 => '¿',
        _ => char::REPLACEMENT_CHARACTER,
    };
    text.char_indices().map(replace).collect()
}

fn line(text: &str) -> Cow<'_, str> {
    match text.char_indices().nth(MAX_LINE_CHARS) {
        Some((cut, _)) => Cow::Owned(format!("{}…", printable(&text[..cut]))),
        None => printable(text),
    }
}

impl Diagnostic {
    /// The diagnostic as rustc would show it, with no final newline. It is safe for a terminal.
    pub fn render(&self, source: &Source) -> String {
        let level = match self.severity {
            Severity::Error => Level::ERROR,
            Severity::Warning => Level::WARNING,
        };
        // What cannot be underlined still has to be said.
        let unplaced = self
            .annotations
            .iter()
            .filter(|each| !each.text.is_empty() && source.range(each.span).is_none())
            .map(|each| &each.text);
        let notes = unplaced
            .chain(&self.notes)
            .map(|note| Level::NOTE.message(line(note)));
        let group = Group::with_title(level.primary_title(line(&self.message)))
            .elements(source.snippet(&self.annotations))
            .elements(notes)
            .elements(self.help.iter().map(|help| Level::HELP.message(line(help))));
        let renderer = if source.color {
            Renderer::styled()
        } else {
            Renderer::plain()
        };
        renderer.render(&[group])
    }
}

impl Diagnostics {
    /// The first hundred diagnostics and a count of the rest, with no final newline.
    pub fn render(&self, source: &Source) -> String {
        let shown = self.iter().take(MAX_DETAILED);
        let mut parts: Vec<String> = shown.map(|each| each.render(source)).collect();
        if self.len() > MAX_DETAILED {
            parts.push(format!("and {} more", self.len() - MAX_DETAILED));
        }
        parts.join("\n\n")
    }
}
