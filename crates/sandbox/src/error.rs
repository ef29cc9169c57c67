//! Why something could not be confined or started.

use std::{fmt, io};

use difc_core::origin::Span;

/// Who or what is to blame.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorKind {
    /// The `Spec` does not allow it.
    Denied,
    /// A program, or its interpreter, does not exist.
    NotFound,
    NotExecutable,
    /// This kernel cannot enforce what the `Spec` needs.
    Unsupported,
    /// The operating system refused something.
    System,
}

#[derive(Debug)]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    pub help: Option<&'static str>,
    /// The part of the policy that it is about.
    pub origin: Span,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            help: None,
            origin: Span::NONE,
        }
    }

    /// The operating system's refusal of an attempt to do `what`.
    pub fn cannot(what: impl fmt::Display, cause: impl Into<io::Error>) -> Self {
        Self::new(
            ErrorKind::System,
            format!("cannot {what}: {}", reason(cause)),
        )
    }

    #[must_use]
    pub fn help(self, help: &'static str) -> Self {
        Self {
            help: Some(help),
            ..self
        }
    }
}

/// An error's description, without its number.
pub fn reason(cause: impl Into<io::Error>) -> String {
    let cause = cause.into();
    match cause.raw_os_error() {
        Some(number) => nix::errno::Errno::from_raw(number).desc().to_lowercase(),
        None => cause.to_string(),
    }
}
