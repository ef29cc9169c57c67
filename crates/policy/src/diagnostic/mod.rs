//! Errors and warnings: one plain line, the places that it is about, and a separate help.

mod render;
mod text;

use std::fmt;

pub use render::Source;
pub use text::{ascii_json, did_you_mean, printable};
pub(crate) use text::{quoted, suggest};

use crate::Span;

/// How many diagnostics are rendered, and how many get a spelling suggestion. Both cost time in
/// proportion to the policy, so without a bound a large broken file would take quadratic time.
const MAX_DETAILED: usize = 100;

/// Whether a diagnostic stops the policy from running.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Severity {
    /// The policy must not run.
    Error,
    /// The policy may run, but probably does not say what its author meant.
    Warning,
}

/// A place in the source, and what it has to do with a diagnostic.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Annotation {
    /// The place.
    pub span: Span,
    /// The text beside the underline. It may be empty.
    pub text: String,
}

/// One error or warning.
///
/// ```
/// use difc_policy::{Diagnostic, Source, Span};
///
/// let text = "read = [\"dta\"]";
/// let error = Diagnostic::error("`dta` does not exist")
///     .at(Span::from(8..13), "no such file or folder")
///     .help("paths are relative to the policy file");
/// assert!(error.render(&Source::new("app.toml", text)).contains("^^^^^ no such file"));
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct Diagnostic {
    /// Error or warning.
    pub severity: Severity,
    /// What is wrong, in one line.
    pub message: String,
    /// The places involved. The first is the one at fault.
    pub annotations: Vec<Annotation>,
    /// Background.
    pub notes: Vec<String>,
    /// What to do about it.
    pub help: Option<String>,
    /// Whether a launch repeats this warning, which otherwise only a check shows.
    #[doc(hidden)]
    pub urgent: bool,
    /// Whether it is about a broken claim, and its annotations after the first are the path's steps.
    #[doc(hidden)]
    pub is_leak: bool,
}

impl Diagnostic {
    /// An error with no place yet.
    pub fn error(message: impl Into<String>) -> Self {
        Self {
            severity: Severity::Error,
            message: message.into(),
            annotations: Vec::new(),
            notes: Vec::new(),
            help: None,
            urgent: false,
            is_leak: false,
        }
    }

    /// A warning with no place yet.
    pub fn warning(message: impl Into<String>) -> Self {
        Self {
            severity: Severity::Warning,
            ..Self::error(message)
        }
    }

    /// Underlines `span`. The first call marks the fault, later ones its context.
    pub fn at(mut self, span: Span, text: impl Into<String>) -> Self {
        self.annotations.push(Annotation {
            span,
            text: text.into(),
        });
        self
    }

    /// Adds a line of background.
    pub fn note(mut self, note: impl Into<String>) -> Self {
        self.notes.push(note.into());
        self
    }

    /// Says what to do about it.
    pub fn help(mut self, help: impl Into<String>) -> Self {
        self.help = Some(help.into());
        self
    }

    /// Makes a warning one that a launch repeats.
    #[doc(hidden)]
    pub fn urgent(self) -> Self {
        Self {
            urgent: true,
            ..self
        }
    }

    /// Replaces the help with "did you mean", if one of `known` is close to `name`.
    #[doc(hidden)]
    pub fn suggest<'a>(self, name: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        match did_you_mean(name, known) {
            Some(close) => self.help(format!("did you mean `{close}`?")),
            None => self,
        }
    }

    /// The place at fault.
    pub fn span(&self) -> Span {
        self.annotations
            .first()
            .map_or(Span::NONE, |first| first.span)
    }

    /// Whether this stops the policy from running.
    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.render(&Source::none()))
    }
}

impl std::error::Error for Diagnostic {}

/// Everything that was found wrong with a policy.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Diagnostics(Vec<Diagnostic>);

impl Diagnostics {
    /// An empty list.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds one.
    pub fn push(&mut self, diagnostic: Diagnostic) {
        self.0.push(diagnostic);
    }

    /// Whether any of them stops the policy from running.
    pub fn has_errors(&self) -> bool {
        self.iter().any(Diagnostic::is_error)
    }

    /// Whether the next one is still worth a search for a suggestion.
    pub(crate) fn wants_detail(&self) -> bool {
        self.len() < MAX_DETAILED
    }

    /// Puts errors before warnings, and each in the order of the source.
    pub fn sort(&mut self) {
        self.0.sort_by_key(|each| (each.severity, each.span()));
    }
}

impl std::ops::Deref for Diagnostics {
    type Target = [Diagnostic];

    fn deref(&self) -> &[Diagnostic] {
        &self.0
    }
}

impl From<Diagnostic> for Diagnostics {
    fn from(diagnostic: Diagnostic) -> Self {
        Self(vec![diagnostic])
    }
}

impl Extend<Diagnostic> for Diagnostics {
    fn extend<I: IntoIterator<Item = Diagnostic>>(&mut self, more: I) {
        self.0.extend(more);
    }
}

impl FromIterator<Diagnostic> for Diagnostics {
    fn from_iter<I: IntoIterator<Item = Diagnostic>>(all: I) -> Self {
        Self(Vec::from_iter(all))
    }
}

impl IntoIterator for Diagnostics {
    type Item = Diagnostic;
    type IntoIter = std::vec::IntoIter<Diagnostic>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.render(&Source::none()))
    }
}

impl std::error::Error for Diagnostics {}
