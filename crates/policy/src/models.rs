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

#[doc(inline)]
pub use difc_core::models::{
    Crossing, Label, Right, Set, Verdict, categories, compartments, levels, tags,
};
