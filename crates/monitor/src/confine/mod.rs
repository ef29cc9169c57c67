//! Turns a plan into what the kernel enforces: a Landlock ruleset and a seccomp filter.

pub(crate) mod bpf;
pub(crate) mod calls;
pub(crate) mod filter;
pub(crate) mod ledger;
pub(crate) mod ruleset;
