//! The cache against real clients, against memcached, and with a domain that has been taken over.

#![expect(clippy::unwrap_used, reason = "the helpers of tests fail as tests do")]

mod like_memcached;
mod rogues;
mod server;
mod serving;
