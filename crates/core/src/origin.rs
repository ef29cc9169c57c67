//! Where in a policy's text something comes from.

use std::ops::{Deref, Range};

/// A range of bytes in a policy's text. What was built in code has [`Span::NONE`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span(Option<(u32, u32)>);

impl Span {
    /// No position.
    pub const NONE: Self = Self(None);

    /// This position, or `other` if there is none.
    #[doc(hidden)]
    pub fn or(self, other: Self) -> Self {
        Self(self.0.or(other.0))
    }

    /// The bytes covered, if there is a position.
    pub fn range(self) -> Option<Range<usize>> {
        self.0.map(|(start, end)| start as usize..end as usize)
    }
}

impl From<Range<usize>> for Span {
    fn from(range: Range<usize>) -> Self {
        let start = u32::try_from(range.start).ok();
        Self(start.zip(u32::try_from(range.end).ok()))
    }
}

/// A value and where it was written. Equality ignores the position.
#[derive(Debug, Clone, Copy, Default, Eq)]
pub struct Spanned<T> {
    /// The value.
    pub value: T,
    /// Where it was written.
    pub span: Span,
}

impl<T> Spanned<T> {
    /// A value given in code, which has no position.
    pub fn new(value: impl Into<T>) -> Self {
        Self::at(value.into(), Span::NONE)
    }

    /// A value written at `span`.
    pub fn at(value: T, span: Span) -> Self {
        Self { value, span }
    }

    #[doc(hidden)]
    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Spanned<U> {
        Spanned::at(convert(self.value), self.span)
    }
}

impl<T> From<T> for Spanned<T> {
    fn from(value: T) -> Self {
        Self::new(value)
    }
}

impl From<&str> for Spanned<String> {
    fn from(value: &str) -> Self {
        Self::new(value)
    }
}

impl<T: PartialEq> PartialEq for Spanned<T> {
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value
    }
}

impl<T> Deref for Spanned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

/// The name of something that a policy declares.
pub type Name = Spanned<String>;
