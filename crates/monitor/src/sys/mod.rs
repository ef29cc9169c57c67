//! Every `unsafe` line of the monitor.
//!
//! [`keeper`], [`child`] and [`witness`] run in processes that share the host's memory but are
//! not threads of it. There, and in the modules that they call, code must not allocate,
//! lock, panic or touch thread-local storage (so no `errno`, and no libc but `clone`).

#![expect(unsafe_code, reason = "this module is the boundary with the kernel")]

pub(crate) mod child;
pub(crate) mod keeper;
pub(crate) mod landing;
pub(crate) mod landlock;
pub(crate) mod notify;
pub(crate) mod own_proc;
pub(crate) mod pam;
pub(crate) mod placement;
pub(crate) mod process;
mod raw;
pub(crate) mod signals;
mod sweep;
mod twin;
pub(crate) mod witness;
