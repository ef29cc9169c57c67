//! Why an application could not be loaded or run.

use std::fmt;
use std::io;

use difc_policy::{Diagnostic, Diagnostics, Source};
pub(crate) use difc_sandbox::reason;

/// Who or what is to blame for an [`Error`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The policy is unreadable, invalid or unsound.
    Policy,
    /// A program, or its interpreter, does not exist.
    NotFound,
    /// A program exists but cannot be run.
    NotExecutable,
    /// This kernel, or this version of difc, cannot enforce what the policy needs.
    Unsupported,
    /// The operating system refused something that difc needed.
    System,
    /// The policy does not allow what the host asked for.
    Denied,
    /// A command ran for too long, or printed too much.
    Limit,
    /// The run has ended.
    Ended,
}

/// One or more diagnostics, displayed with the policy's text underlined.
#[derive(Debug)]
pub struct Error(Box<Details>);

#[derive(Debug)]
struct Details {
    kind: ErrorKind,
    diagnostics: Diagnostics,
    text: Source,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, diagnostics: impl Into<Diagnostics>) -> Self {
        Self(Box::new(Details {
            kind,
            diagnostics: diagnostics.into(),
            text: Source::none(),
        }))
    }

    /// The operating system's refusal of an attempt to do `what`.
    pub(crate) fn cannot(what: impl fmt::Display, cause: impl Into<io::Error>) -> Self {
        difc_sandbox::Error::cannot(what, cause).into()
    }

    pub(crate) fn ended() -> Self {
        Self::new(ErrorKind::Ended, Diagnostic::error("the run has ended"))
    }

    /// Its messages on one line, for a guest.
    pub(crate) fn summary(&self) -> String {
        Vec::from_iter(
            self.diagnostics()
                .iter()
                .map(|problem| problem.message.as_str()),
        )
        .join("; ")
    }

    pub(crate) fn in_text(mut self, text: Source) -> Self {
        self.0.text = text;
        self
    }

    /// Who or what is to blame.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Everything that was found.
    pub fn diagnostics(&self) -> &Diagnostics {
        &self.0.diagnostics
    }

    /// The text that the diagnostics point into.
    pub fn text(&self) -> &Source {
        &self.0.text
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.diagnostics.render(&self.0.text))
    }
}

impl std::error::Error for Error {}

impl From<difc_sandbox::Error> for Error {
    fn from(error: difc_sandbox::Error) -> Self {
        let kind = match error.kind {
            difc_sandbox::ErrorKind::Denied => ErrorKind::Denied,
            difc_sandbox::ErrorKind::NotFound => ErrorKind::NotFound,
            difc_sandbox::ErrorKind::NotExecutable => ErrorKind::NotExecutable,
            difc_sandbox::ErrorKind::Unsupported => ErrorKind::Unsupported,
            difc_sandbox::ErrorKind::System => ErrorKind::System,
        };
        let mut problem = Diagnostic::error(error.message);
        problem.help = error.help.map(Into::into);
        let is_located = error.origin.range().is_some();
        Self::new(
            kind,
            if is_located {
                problem.at(error.origin, "")
            } else {
                problem
            },
        )
    }
}
