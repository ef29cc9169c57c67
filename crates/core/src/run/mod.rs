//! The labels of a run as they change: what a monitor asks before it grants anything at run time.
//!
//! A [`Run`] knows each instance's labels and what it holds. Its verdicts come from the
//! [models](crate::models), and it opens no way for data that the flow graph lacks. An operation
//! that is refused changes nothing.

// Each module uses only those above it.
mod context;
mod refusal;

mod serials;
mod tenants;

mod rules;

pub mod files;

mod instances;

mod names;

mod communicators;
mod regions;

mod endpoints;

mod changes;

pub mod authority;

pub use changes::Run;
pub use communicators::{Communicators, Delivery, End};
pub use context::{InstanceId, SecurityContext};
pub use instances::Instances;
pub use names::{Kind, Names};
pub use refusal::{Refusal, quota};
pub use regions::Regions;
pub use rules::{Privileges, Rules};
