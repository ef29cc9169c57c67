//! From a verified `Spec` to a confined process.
//!
//! A [`Sandbox`] binds the grants of one domain to open files. [`Sandbox::spawn`] turns them into a
//! Landlock ruleset and a seccomp filter, and starts the program beneath a keeper. The calls that the
//! kernel cannot judge alone are answered in [`unotify`]. Nothing here adds a grant of its own.
//!
//! This crate serves difc's other crates, and may change with them in any release.

#![expect(missing_docs, reason = "only where a name says it all")]

#[cfg(not(all(
    target_os = "linux",
    target_endian = "little",
    target_pointer_width = "64",
    any(target_arch = "x86_64", target_arch = "aarch64"),
)))]
compile_error!("difc runs on Linux, on x86-64 and AArch64");

// Each module uses only those above it.
mod error;
pub mod procfs;
pub mod sys;

pub mod background;
pub mod kernel;
pub mod limits;

pub mod deferred_close;
pub mod files;
pub mod net;

pub mod confine;
pub mod observe;

pub mod view;

pub mod streams;
pub mod unotify;

mod sandbox;

mod spawn;

pub use error::{Error, ErrorKind, reason};
pub use sandbox::{Bindings, Latest, Sandbox};
pub use spawn::{Host, Launch, Spawned};
