//! The ABI that difc's monitor and its guests share.
//!
//! Programs use `difc-guest` or `difc-monitor`. The Rust items here serve those two crates, and may
//! change in any release, except as `difc-guest` re-exports them. What stays fixed is the bytes in
//! [`wire`] and the layout in [`channel`].

#[cfg(not(all(
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64"),
    target_endian = "little"
)))]
compile_error!("difc needs little-endian Linux on x86-64 or AArch64");

pub mod bell;
pub mod channel;
pub mod extents;
mod mailbox;
pub mod run;
pub mod status;
pub mod stream;
#[expect(unsafe_code, reason = "the crate's one boundary with the kernel")]
pub mod sys;
pub mod template;
pub mod wait;
pub mod wire;
