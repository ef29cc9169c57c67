//! Information-flow labels, policies and flow analysis. Pure: no I/O.

#![forbid(unsafe_code)]

mod diagnostic;
mod layout;
mod parse;
mod policy;
mod span;

pub use diagnostic::{
    Annotation, Diagnostic, Diagnostics, Severity, Source, did_you_mean, printable,
};
pub use layout::{Layout, NamedPath, PathRole, Resolved};
pub use parse::Vars;
pub use policy::*;
pub use span::{Span, Spanned};
