//! The three domains of [`POLICY`]. The host is in `main.rs`.

mod files;
pub mod logger;
pub mod signer;
mod tls;
pub mod worker;

/// The text of `app.toml`.
pub const POLICY: &str = include_str!("../app.toml");
