//! Why a request went no further.

use std::fmt::{self, Display};

use difc_policy::printable;

/// A client chooses most of the text.
const MOST_CHARS: usize = 500;

#[derive(Debug)]
pub struct Refusal {
    pub(crate) request: String,
    pub(crate) reason: String,
    /// The line of a policy that would allow it.
    pub(crate) remedy: Option<String>,
}

fn tame(text: impl Display) -> String {
    printable(&text.to_string())
        .chars()
        .take(MOST_CHARS)
        .collect()
}

impl Refusal {
    pub(crate) fn new(request: impl Display, reason: impl Display) -> Self {
        Self {
            request: tame(request),
            reason: tame(reason),
            remedy: None,
        }
    }

    pub(crate) fn mended_by(self, line: impl Display) -> Self {
        Self {
            remedy: Some(tame(line)),
            ..self
        }
    }
}

impl Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "difc: refused {}: {}", self.request, self.reason)?;
        self.remedy
            .iter()
            .try_for_each(|line| writeln!(f, "To allow it, add to the domain: {line}"))
    }
}
