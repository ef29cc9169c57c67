//! libdifc-host: all of libdifc, and `difc-monitor` for C. libdifc's `include/difc.h` documents each
//! function, and what it requires of its pointers.
//!
//! It is a library of its own, so that a guest does not load the monitor's code.

#![expect(unsafe_code, reason = "the whole crate is the boundary with C")]

mod events;
mod monitor;
mod process;
