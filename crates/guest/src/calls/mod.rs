//! Calls: a `Client` borrows a `Lane` from its callee's `Pool`, and `serve` answers on each.

mod auth;
mod client;
mod codec;
mod hold;
mod lane;
mod peer;
mod pool;
mod server;
#[cfg(feature = "tokio")]
mod tasks;

pub use client::Client;
pub use codec::{Bytes, decode_arguments, encode_result};
pub(crate) use peer::Peer;
pub use peer::{Caller, caller};
pub(crate) use pool::Pool;
pub use server::{Rejection, Service, expect_level, serve, stop_serving};
