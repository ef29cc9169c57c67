//! Labels at run time, in real domains.

mod puppet;
mod spawning;
