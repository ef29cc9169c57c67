//! The four label models: every rule, as a small pure function that needs no policy.
//!
//! Each model has its own types, so a label of one cannot be passed to another:
//!
//! ```compile_fail,E0308
//! use difc_policy::models::{categories, tags};
//!
//! let reader = categories::Principal::default();
//! reader.may_read(&tags::Label::default());
//! ```
//!
//! No flow check allocates, whatever the size of the labels.

pub mod categories;
pub mod compartments;
mod label;
pub mod levels;
mod set;
pub mod tags;
mod verdict;

pub use label::{Crossing, Label};
pub(crate) use label::{Holder, flow};
pub use set::Set;
pub use verdict::{Right, Verdict};
