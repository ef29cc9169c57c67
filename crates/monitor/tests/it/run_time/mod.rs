//! Labels at run time, in real domains.

mod changes;
mod communicators;
mod memory;
mod model;
mod puppet;
mod spawning;
