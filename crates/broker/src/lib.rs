//! Answers what guests, and the host, ask on their control sockets: calls, regions and spawns.
//!
//! The [`Broker`] decides by a verified `Spec`, hands over descriptors, and is then off the path. It
//! only ever answers, so it never waits for a guest, and has at most one answer outstanding to each.
//! Start reading at `table`, which lists every request and when it is legal.
//!
//! This crate serves difc's other crates, and may change with them in any release.

#![forbid(unsafe_code)]
#![expect(missing_docs, reason = "only where a name says it all")]

// Each module uses only those above it.
mod answer;
pub mod capture;
pub mod control;
mod findings;
mod rights;

mod convert;
mod endings;
mod later;
mod record;

// The parts of an instance, and then the table of them.
mod child;
mod identity;
mod server;

mod instances;

mod memory;
mod pools;
mod relays;
mod tasks;

mod restore;
mod watchdog;

// What answers each kind of request.
mod attachments;
mod auth;
mod calls;
mod communicators;
mod connections;
mod files;
mod forks;
mod passed_files;
mod regions;
mod spawns;

mod table;

mod broker;

pub use auth::{AuthRequest, Authenticator, Authenticators};
pub use broker::Broker;
pub use findings::{Act, Authentication, Ending, Fault, Finding, Violation};
pub use memory::regions_fit;
pub use rights::{HOST, Requester, Rights};
pub use spawns::{Bind, Demand, NotBound, PendingSpawn};
