//! Strategies for [`proptest`], and a simulator that looks for leaks in a policy.
//!
//! ```
//! use difc_policy::testing::Simulator;
//! use difc_policy::{Analysis, Layout, Never, Node, Policy, Selector, Vars};
//!
//! let text = r#"
//!     version = 1
//!     tags.names = ["key"]
//!     regions.vault = { size = "4KiB", secrecy = ["key"] }
//!     domains.signer = { exec = ["signer"], secrecy = ["key"], caps = ["key-"] }
//!     domains.web = { exec = ["web"], listen = [8080] }
//!     regions.outbox = { size = "4KiB" }
//! "#;
//! let policy = Policy::parse(text, &Vars::new())?;
//! let layout = Layout::lexical(&policy, "/app");
//! let analysis = Analysis::new(policy, layout)?;
//!
//! let claim = Never::new(Selector::Tag("key".into()), Node::Net);
//! let leak = Simulator::new(&analysis, &claim)?.find_leak(100, 0).unwrap();
//! assert_eq!(leak.operations[0].to_string(), "`signer` removes `key` from its secrecy");
//! assert_eq!(leak.operations.len(), 4);
//! # Ok::<(), difc_policy::Diagnostics>(())
//! ```

mod labels;
mod operation;
mod policies;
mod simulation;
mod simulator;

pub use labels::{
    capability, category, category_label, category_principal, endpoint, order, tag, tag_label,
    tag_principal,
};
pub use operation::{Operation, Side};
pub use policies::policy;
pub use simulation::Simulation;
pub use simulator::{Leak, Simulator};
