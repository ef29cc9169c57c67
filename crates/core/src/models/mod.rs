//! The four label models: every rule, as a small pure function that needs no policy.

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
