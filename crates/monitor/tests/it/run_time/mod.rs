//! Labels at run time, in real domains.

mod changes;
mod communicators;
mod decisions;
mod meetings;
mod memory;
mod model;
mod puppet;
mod spawning;
