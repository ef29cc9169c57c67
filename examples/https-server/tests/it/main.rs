//! The server against real clients, and its policy against a worker that has been taken over.

#![allow(clippy::unwrap_used, clippy::panic)]

mod memory;
mod rogue;
mod serving;
mod support;
