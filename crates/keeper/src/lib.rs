//! What runs in a process that shares the host's memory, and is not a thread of it.
//!
//! That is the [`keeper`] of each instance, the instance's first process [until `exec`](child), the
//! helpers of a private [`view`], and the [`sentinel`]. Such a process has the thread-local storage of the thread that started it, and
//! may outlive a host that held any lock. So this crate has no `std` and no allocator, and calls
//! libc only for `clone`. It makes its own system calls, since a build can switch rustix to libc.
//!
//! It serves `difc-sandbox`, and may change with it in any release.

#![no_std]
#![expect(unsafe_code, reason = "this crate is a boundary with the kernel")]
#![expect(missing_docs, reason = "only where a name says it all")]
#![deny(clippy::indexing_slicing, clippy::unreachable, clippy::string_slice)]

pub mod raw;

pub mod signals;

pub mod landlock;
pub mod seccomp;

mod own_proc;
pub mod placement;
pub mod sweep;

mod init;
pub mod view;

pub mod child;

pub mod keeper;
pub mod sentinel;

pub use syscalls::{Errno, Sysno};

pub type Result<T, E = Errno> = core::result::Result<T, E>;
