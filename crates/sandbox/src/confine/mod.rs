//! Turns a sandbox into what the kernel enforces: a Landlock ruleset and a seccomp filter.

pub(crate) mod bpf;
pub mod calls;
pub mod filter;
pub(crate) mod ruleset;
pub(crate) mod shadow;
