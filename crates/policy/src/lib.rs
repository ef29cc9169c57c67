//! Information-flow labels, policies and flow analysis. Pure: no I/O.
//!
//! Data goes one way. Text becomes a [`Policy`], which can also be built in code. Whoever has a
//! file system resolves the paths that it names into a [`Layout`]. [`check()`] turns the two into
//! decisions, or into every error at once.
//!
//! ```
//! use difc_policy::{Layout, Policy, Sink, Vars, check};
//!
//! let text = r#"
//!     version = 1
//!     tags.names = ["pii"]
//!     files.records.secrecy = ["pii"]
//!     domains.reader = { exec = ["cat", "records/a.csv"], read = ["records"], secrecy = ["pii"] }
//! "#;
//! let policy = Policy::parse(text, &Vars::new())?;
//! let layout = Layout::lexical(&policy, "/app");
//! let checked = check(policy, layout)?;
//!
//! // The terminal is not cleared for what the reader holds.
//! let reader = checked.domain("reader").unwrap();
//! assert!(matches!(reader.streams().stdout, Sink::Discarded(_)));
//! # Ok::<(), difc_policy::Diagnostics>(())
//! ```
//!
//! The rules themselves are in [`models`], and need no policy.

#![forbid(unsafe_code)]

mod check;
mod claims;
mod diagnostic;

mod layout;
mod look_alikes;
mod lower;
pub mod models;
mod parse;
mod picture;
mod policy;
mod print;
mod query;
mod spec_hash;
mod url_path;

#[cfg(feature = "proptest")]
pub mod testing;

pub use check::{Analysis, Checked, DomainView, check};
pub use diagnostic::{Annotation, Diagnostic, Diagnostics, Severity, Source};
#[doc(inline)]
pub use difc_core::{
    labels::Labels,
    origin::{Name, Span, Spanned},
    spec::Via,
};
pub use lower::{Feed, Sink, Streams};

pub use layout::Layout;
pub use models::Right;
pub use parse::Vars;
pub use picture::{Arrow, Figure, Picture};
pub use policy::*;
pub use query::{Action, Diff, Edit, Explanation, Fix, Flow, Permit, Question, Step, Trust};

// Whatever is hidden serves difc's other crates, and may change with them in any release.
#[doc(hidden)]
pub use {
    check::{Admission, Caller},
    claims::{Alias, Claim, FileAccess, Proof, claim_warnings},
    diagnostic::{ascii_json, did_you_mean, printable},
    difc_core::paths::{Glob, Match, Params},
    layout::{Machine, NamedPath, PathRole, Resolved},
    look_alikes::look_alikes,
    picture::{Drawing, Outline, Reach},
    query::{Comparison, Permits, Side},
    url_path::path_segments,
};

/// The JSON Schema of the policy format, for editors. It describes keys and types; only
/// [`check()`] can tell whether a policy is sound.
pub const SCHEMA: &str = include_str!("schema.json");
