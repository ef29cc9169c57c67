//! The one object that difc both proves and enforces. Pure: no I/O, no `unsafe`, no dependency.
//!
//! A [`Spec`](spec::Spec) lists all that each domain can touch. [`Flows`](flows::Flows) works out
//! where data can move by those grants, and [`verify`] holds that against the labels and the claims.
//! It alone makes a [`Verified`], which is all that the sandbox and the broker accept.
//!
//! This crate serves difc's other crates, and may change with them in any release. `difc-policy`
//! re-exports the parts that are stable.

#![forbid(unsafe_code)]
#![expect(missing_docs, reason = "only where a name says it all")]

// Each module uses only those above it.
pub mod origin;

pub mod models;

pub mod net;

pub mod paths;

pub mod labels;

pub mod spec;

pub mod flows;

mod verify;

pub mod run;

pub use verify::{Verified, Violation, verify};
