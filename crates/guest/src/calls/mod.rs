//! Calls: a `Client` borrows a `Lane` from its callee's `Pool`, and `serve` answers on each.

pub(crate) mod attachments;
mod auth;
mod call;
mod client;
mod codec;
mod hold;
mod lane;
mod local;
mod peer;
mod pool;
mod server;
#[cfg(feature = "tokio")]
mod tasks;

pub use client::Client;
pub use codec::{Bytes, decode_arguments, encode_result};
pub(crate) use peer::Peer;
pub use peer::{Caller, caller};
pub use pool::KeyedPool;
pub(crate) use pool::{Keyed, Pool};
pub use server::{Rejection, Service, expect_level, serve, stop_serving};
